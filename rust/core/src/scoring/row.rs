//! One examinee's row of results, from a posterior.
//!
//! The labels are the profile, a bit for each undetermined skill, the class, and each skill's level. With a
//! scale, each trait's performance level follows.
//!
//! The numbers are the probability of the profile, its consistency, and the probability of the class; then
//! for each skill its mean (with two levels, the probability of the higher), standard deviation and percent
//! correct. With an estimator, each trait's estimate and its error follow; and with a scale, each trait's
//! scale score, its error, the probability of the performance level given, and that of every level.

use crate::math::simd::vectors;
use crate::model::Model;
use crate::model::tables::Tables;
use crate::scoring::moments::Weights;
use crate::scoring::rule::{CLASS, Classifier, PROFILE, Rule, SKILLS};
use crate::scoring::scale::Scale;
use crate::scoring::traits::{Answers, Estimate, Examinee, TraitEstimator, Workspace};
use crate::scoring::wang::Sums;

/// A label that was not given.
pub const NO_LABEL: u32 = u32::MAX;

/// Counts the points earned and possible on each skill's items, eight skills at a time.
struct Points {
    /// For each eight skills and each item, a full mask for the skills that it needs.
    needs: Vec<Vec<[u64; 8]>>,
    /// For each item, its highest score in the upper half of a word.
    possible: Vec<u64>,
}

impl Points {
    fn new(model: &Model) -> Self {
        let items = 0..model.items.len();
        let need = |item: usize, skill: usize| {
            if model.design(item).axes.contains(&(skill + 1)) { u64::MAX } else { 0 }
        };
        let eight =
            |first: usize| items.clone().map(|item| std::array::from_fn(|k| need(item, first + k))).collect();
        let needs = (0..model.lattice.skills()).step_by(8).map(eight).collect();
        Self { needs, possible: items.map(|item| (model.categories(item) as u64 - 1) << 32).collect() }
    }

    #[inline(always)]
    fn percent_correct(&self, answers: Answers, percents: &mut [f64]) {
        for (needs, percents) in self.needs.iter().zip(percents.chunks_mut(8)) {
            let mut sums = [0u64; 8];
            let mut rest = answers.scores;
            for &[first, length] in answers.runs {
                let run = rest.split_off(..length as usize).expect("a score for each item");
                for ((&score, needs), possible) in
                    run.iter().zip(&needs[first as usize..]).zip(&self.possible[first as usize..])
                {
                    (0..8).for_each(|k| sums[k] += (u64::from(score) | possible) & needs[k]);
                }
            }
            for (percent, sum) in percents.iter_mut().zip(sums) {
                *percent = 100.0 * f64::from(sum as u32) / f64::from((sum >> 32) as u32);
            }
        }
    }
}

/// What a row holds.
pub struct Columns {
    skills: usize,
    points: Points,
    estimator: Option<TraitEstimator>,
    /// Only with an estimator.
    pub scale: Option<Scale>,
}

impl Columns {
    pub fn new(model: &Model, estimator: Option<TraitEstimator>, scale: Option<Scale>) -> Self {
        let scale = scale.filter(|_| estimator.is_some());
        Self { skills: model.lattice.skills(), points: Points::new(model), estimator, scale }
    }

    pub fn labels(&self) -> usize {
        3 + self.skills * (1 + usize::from(self.scale.is_some()))
    }

    pub fn numbers(&self) -> usize {
        let of_estimator = if self.estimator.is_some() { 2 } else { 0 };
        let of_scale = self.scale.as_ref().map_or(0, |scale| 4 + scale.cuts.len());
        3 + self.skills * (3 + of_estimator + of_scale)
    }
}

/// Makes one row after another, and keeps the last.
pub struct Row<'a> {
    tables: &'a Tables<'a>,
    rule: &'a Rule,
    columns: &'a Columns,
    classifier: Classifier<'a>,
    workspace: Workspace,
    percents: Vec<f64>,
    estimates: Vec<Estimate>,
    /// For each trait, the posterior of each performance level.
    chances: Vec<Vec<f64>>,
    pub labels: Vec<u32>,
    pub numbers: Vec<f64>,
}

impl<'a> Row<'a> {
    pub fn new(tables: &'a Tables<'a>, rule: &'a Rule, columns: &'a Columns) -> Self {
        Self {
            tables,
            rule,
            columns,
            classifier: Classifier::new(tables, rule),
            workspace: Workspace::default(),
            percents: vec![0.0; columns.skills],
            estimates: vec![Estimate { theta: 0.0, se: 0.0 }; columns.skills],
            chances: vec![Vec::new(); columns.skills],
            labels: Vec::with_capacity(columns.labels()),
            numbers: Vec::with_capacity(columns.numbers()),
        }
    }

    pub fn fill(&mut self, group: usize, answers: Answers, posterior: &[f64]) {
        let columns = self.columns;
        self.classifier.classify(group, posterior);
        vectors().dispatch(
            #[inline(always)]
            || columns.points.percent_correct(answers, &mut self.percents),
        );
        self.fill_classification();
        let Some(estimator) = &columns.estimator else { return };
        let examinee =
            Examinee { tables: self.tables, classifier: &self.classifier, group, answers, posterior };
        estimator.estimate(&examinee, &mut self.workspace, &mut self.estimates);
        let finite = |value: f64| if value.is_finite() { value } else { f64::NAN };
        self.numbers.extend(self.estimates.iter().flat_map(|estimate| [finite(estimate.theta), estimate.se]));
        let Some(scale) = &columns.scale else { return };
        for (k, (estimate, chances)) in self.estimates.iter().zip(&mut self.chances).enumerate() {
            let score = scale.score(estimate.theta);
            let level = scale.level(score);
            scale.chances(k, &self.classifier.margins[k + 1], chances);
            self.labels.push(level.map_or(NO_LABEL, |level| level as u32));
            let probability = level.map_or(f64::NAN, |level| chances[level]);
            self.numbers.extend([finite(score), scale.sd * estimate.se, probability]);
            self.numbers.extend_from_slice(chances);
        }
    }

    fn fill_classification(&mut self) {
        let Self { classifier, labels, numbers, percents, .. } = self;
        let profile = classifier.decisions[PROFILE];
        let class = classifier.decisions[CLASS];
        labels.clear();
        labels.extend([profile.label as u32, classifier.undetermined, class.label as u32]);
        let probability = if profile.withheld { f64::NAN } else { profile.probability };
        numbers.clear();
        numbers.extend([probability, profile.consistency, class.probability]);
        for (skill, decision) in classifier.decisions[SKILLS..].iter().enumerate() {
            labels.push(if decision.withheld { NO_LABEL } else { decision.label as u32 });
            let (mean, variance) = match classifier.margins[skill + 1][..] {
                [_, high] => (high.min(1.0), 0.0),
                _ => classifier.moments(skill),
            };
            numbers.extend([mean, variance.sqrt(), percents[skill]]);
        }
    }

    /// Empty sums. With a scale, each trait's targets of performance follow those of classification.
    pub fn zero(&self) -> Sums {
        let mut sums = Sums::zero(&self.tables.model.lattice, self.rule);
        if let Some(scale) = &self.columns.scale {
            sums.targets.extend((0..self.columns.skills).flat_map(|_| scale.zero()));
        }
        sums
    }

    pub fn record(&mut self, sums: &mut Sums, posterior: &[f64], weights: Weights) {
        sums.record(&self.classifier, self.rule, posterior, weights);
        let Some(scale) = &self.columns.scale else { return };
        let first = SKILLS + self.columns.skills;
        let of_traits = sums.targets[first..].chunks_exact_mut(scale.cuts.len() + 1);
        for ((sums, chances), &label) in of_traits.zip(&mut self.chances).zip(&self.labels[first..]) {
            Scale::record(sums, (label != NO_LABEL).then_some(label as usize), chances, weights);
        }
    }
}
