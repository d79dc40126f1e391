//! Decision rules: from a posterior to a profile, an equivalence class, a latent class and levels.

use std::ops::Range;

use pulp::Simd;

use crate::math::error::Result;
use crate::math::simd::{add_scaled, dot, max, sum, vectors};
use crate::model::Model;
use crate::model::tables::Tables;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// The profile of highest posterior.
    Map,
    /// Each skill by its own posterior.
    Marginal,
    /// The profile of highest likelihood.
    Mle,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub method: Method,
    /// Under `Marginal`, for each skill the probability of a level or more that earns that level.
    /// Without one a skill gets its most probable level.
    pub cutoffs: Vec<Option<f64>>,
    /// A skill is withheld if a probability is nearer than this to its cut-off.
    pub indifference: f64,
    /// The skills are grids for continuous traits: only a latent class is assigned.
    pub continuous: bool,
    /// For each group, the share of the pooled distribution in the prior that classifies it.
    pub shrinkages: Vec<f64>,
}

impl Rule {
    /// The model with the priors that classify. Whatever applies a rule takes its tables from here.
    pub fn tables<'a>(&self, model: &'a Model, parameters: &[f64]) -> Result<Tables<'a>> {
        let mut tables = Tables::new(model, parameters)?;
        let (pooled, priors) = tables.priors.split_last_mut().expect("the mixture comes last");
        for (prior, shrinkage) in priors.iter_mut().zip(&self.shrinkages) {
            prior.iter_mut().zip(&*pooled).for_each(|(p, m)| *p = (1.0 - shrinkage) * *p + shrinkage * m);
        }
        Ok(tables)
    }
}

/// The places of the targets of classification. Skill k is at `SKILLS + k`.
pub const PROFILE: usize = 0;
pub const EQUIVALENCE_CLASS: usize = 1;
pub const CLASS: usize = 2;
pub const SKILLS: usize = 3;

/// Values within this relative distance are tied.
const TIE: f64 = 1e-9;
/// So many profiles stay in the first cache.
const LONGEST_ROW: usize = 1024;

#[derive(Clone, Copy, Debug, Default)]
pub struct Decision {
    pub label: usize,
    /// The region of indifference applies, and the label is not issued.
    pub withheld: bool,
    /// The posterior of the label.
    pub probability: f64,
    /// The sum over all labels of their squared posteriors.
    pub consistency: f64,
}

/// What is true of each target for someone with this profile.
pub fn truth(model: &Model, target: usize, profile: usize) -> usize {
    let skills = profile % model.lattice.skill_profiles();
    match target {
        PROFILE => skills,
        EQUIVALENCE_CLASS => model.equivalence.class[skills] as usize,
        _ => model.lattice.level(profile, target - CLASS),
    }
}

/// Classifies one examinee after another, and keeps the last one's results.
pub struct Classifier<'a> {
    tables: &'a Tables<'a>,
    rule: &'a Rule,
    pub decisions: Vec<Decision>,
    /// A bit for each skill on which the best answers tie, or which is withheld.
    pub undetermined: u32,
    /// The posterior of each level of each axis.
    pub margins: Vec<Vec<f64>>,
    /// In a mixture, the posterior of the skill profiles over all the classes.
    pooled: Vec<f64>,
    scratch: Vec<f64>,
    /// With the skill profiles as a matrix: how many skills number its rows, and the sums of the posterior.
    /// A small lattice is one row, whose sum is not taken.
    row_skills: usize,
    row_sums: Vec<f64>,
    column_sums: Vec<f64>,
    /// The prior of the skill profiles in the group last seen.
    prior: Vec<f64>,
    prior_group: Option<usize>,
    merges: bool,
}

impl<'a> Classifier<'a> {
    pub fn new(tables: &'a Tables<'a>, rule: &'a Rule) -> Self {
        let lattice = &tables.model.lattice;
        let row_skills = (0..lattice.skills()).filter(|&axis| lattice.stride(axis) > LONGEST_ROW).count();
        let columns = lattice.stride(row_skills);
        Self {
            tables,
            rule,
            row_skills,
            row_sums: vec![f64::INFINITY; lattice.skill_profiles() / columns],
            column_sums: vec![0.0; columns],
            decisions: vec![Decision::default(); SKILLS + lattice.skills()],
            undetermined: 0,
            margins: lattice.shape.iter().map(|&levels| vec![1.0; levels]).collect(),
            pooled: Vec::new(),
            scratch: vec![0.0; lattice.skill_profiles()],
            prior: Vec::new(),
            prior_group: None,
            merges: tables.model.equivalence.merges(),
        }
    }

    pub fn classify(&mut self, group: usize, posterior: &[f64]) {
        classify(self, group, posterior);
    }

    /// Whether the examinee table would show the same levels and class for the two that were classified.
    pub fn same_labels(&self, other: &Classifier) -> bool {
        let issued = |decision: &Decision| (!decision.withheld).then_some(decision.label);
        self.decisions[CLASS..].iter().map(issued).eq(other.decisions[CLASS..].iter().map(issued))
    }

    /// The posterior mean and variance of a skill's score.
    pub fn moments(&self, skill: usize) -> (f64, f64) {
        let levels = || self.tables.model.lattice.scores[skill].iter().zip(&self.margins[skill + 1]);
        let mean: f64 = levels().map(|(score, p)| score * p).sum();
        (mean, levels().map(|(score, p)| (score - mean).powi(2) * p).sum())
    }

    /// Sets each skill's margin, and returns Σ posterior². A large lattice is read just once, a row at a time.
    #[inline(always)]
    fn marginalise<S: Simd>(&mut self, simd: S, profiles: &[f64]) -> f64 {
        let (of_rows, of_columns) = self.margins[1..].split_at_mut(self.row_skills);
        if of_rows.is_empty() {
            sum_away(simd, profiles, of_columns, &mut self.scratch);
            return dot(simd, profiles, profiles);
        }
        let mut squares = 0.0;
        self.column_sums.fill(0.0);
        for (row_sum, row) in self.row_sums.iter_mut().zip(profiles.chunks_exact(self.column_sums.len())) {
            *row_sum = sum(simd, row);
            squares += dot(simd, row, row);
            add_scaled(simd, &mut self.column_sums, 1.0, row);
        }
        sum_away(simd, &self.row_sums, of_rows, &mut self.scratch);
        sum_away(simd, &self.column_sums, of_columns, &mut self.scratch);
        squares
    }

    /// The stretches of the skill profiles in which the rule's merit, a posterior or a likelihood, may reach
    /// this bound.
    #[inline(always)]
    pub fn stretches_reaching(&self, bound: f64) -> impl Iterator<Item = Range<usize>> {
        let width = self.column_sums.len();
        let possible = move |&row: &usize| self.rule.method == Method::Mle || self.row_sums[row] >= bound;
        (0..self.row_sums.len()).filter(possible).map(move |row| row * width..(row + 1) * width)
    }

    /// Leaves in `scratch` what is proportional to each profile's likelihood.
    fn likelihoods(&mut self, group: usize, profiles: &[f64]) {
        if self.prior_group != Some(group) {
            let prior = &self.tables.priors[group];
            let size = profiles.len();
            self.prior = (0..size).map(|c| prior[c..].iter().step_by(size).sum()).collect();
            self.prior_group = Some(group);
        }
        for ((likelihood, posterior), prior) in self.scratch.iter_mut().zip(profiles).zip(&self.prior) {
            *likelihood = posterior / prior.max(f64::MIN_POSITIVE);
        }
    }

    /// Among ties, the smallest sum of levels and then the first profile.
    #[inline(always)]
    fn best_profile<S: Simd>(&mut self, simd: S, group: usize, profiles: &[f64]) -> usize {
        let merits = if self.rule.method == Method::Mle {
            self.likelihoods(group, profiles);
            &self.scratch
        } else {
            profiles
        };
        let lattice = &self.tables.model.lattice;
        // The best profile has at least the mean of the fullest row.
        let least =
            if self.row_skills > 0 { max(simd, &self.row_sums) / self.column_sums.len() as f64 } else { 0.0 };
        let mut highest = 0.0;
        for stretch in self.stretches_reaching(least * (1.0 - TIE)) {
            highest = max(simd, &merits[stretch]).max(highest);
        }
        let enough = highest * (1.0 - TIE);
        let mut best: Option<usize> = None;
        let mut undetermined = 0;
        for stretch in self.stretches_reaching(enough) {
            for (first, merits) in stretch.clone().step_by(16).zip(merits[stretch].chunks(16)) {
                if merits.iter().fold(false, |any, &merit| any | (merit >= enough)) {
                    for tied in (0..merits.len()).filter(|&j| merits[j] >= enough).map(|j| first + j) {
                        let Some(known) = best.replace(tied) else { continue };
                        let (differing, rise) = lattice.compare(known, tied);
                        undetermined |= differing;
                        best = Some(if rise < 0 { tied } else { known });
                    }
                }
            }
        }
        self.undetermined = undetermined;
        best.unwrap_or(0)
    }

    /// Decides each skill by its own margin, and returns the profile that they make.
    fn by_margins(&mut self) -> usize {
        let mut profile = 0;
        for (skill, margin) in self.margins[1..].iter().enumerate() {
            let Mode { label: mut level, mut tied } = mode(margin);
            let mut withheld = false;
            if let Some(cutoff) = self.rule.cutoffs.get(skill).copied().flatten() {
                let excesses = || (1..margin.len()).map(|l| margin[l..].iter().sum::<f64>() - cutoff);
                level = excesses().filter(|&excess| excess > TIE * cutoff).count();
                tied = excesses().any(|excess| excess.abs() <= TIE * cutoff);
                withheld = excesses().any(|excess| excess.abs() < self.rule.indifference);
            }
            self.decisions[SKILLS + skill].withheld = withheld;
            self.undetermined |= u32::from(tied || withheld) << skill;
            profile = profile * margin.len() + level;
        }
        profile
    }

    /// Decides all but the latent class, from the posterior of the skill profiles.
    #[inline(always)]
    fn decide<S: Simd>(&mut self, simd: S, group: usize, profiles: &[f64]) {
        let consistency = self.marginalise(simd, profiles).min(1.0);
        self.undetermined = 0;
        if self.rule.continuous {
            return;
        }
        let label = match self.rule.method {
            Method::Marginal => self.by_margins(),
            _ => self.best_profile(simd, group, profiles),
        };
        let mut rest = label as u32;
        let mut any_withheld = false;
        for (skill, margin) in self.decisions[SKILLS..].iter_mut().zip(&self.margins[1..]).rev() {
            *skill = Decision { withheld: skill.withheld, ..decision(rest as usize % margin.len(), margin) };
            rest /= margin.len() as u32;
            any_withheld |= skill.withheld;
        }
        let probability = profiles[label].min(1.0);
        self.decisions[PROFILE] = Decision { label, withheld: any_withheld, probability, consistency };
        if self.merges {
            self.decisions[EQUIVALENCE_CLASS] = self.equivalence_class(profiles);
        }
    }

    fn equivalence_class(&self, profiles: &[f64]) -> Decision {
        let equivalence = &self.tables.model.equivalence;
        let classes = equivalence.first.partition_point(|&first| (first as usize) < profiles.len());
        let totals = &equivalence.totals(profiles)[..classes];
        if self.rule.method != Method::Mle {
            return decision(mode(totals).label, totals);
        }
        let priors = equivalence.totals(&self.prior);
        let likelihoods: Vec<f64> =
            totals.iter().zip(priors).map(|(total, p)| total / p.max(f64::MIN_POSITIVE)).collect();
        decision(mode(&likelihoods).label, totals)
    }
}

/// The margins of a table. Summing its axes away one by one keeps the work in proportion to its size.
#[inline(always)]
fn sum_away<S: Simd>(simd: S, table: &[f64], margins: &mut [Vec<f64>], scratch: &mut [f64]) {
    let mut length = table.len();
    for (axis, margins) in margins.iter_mut().enumerate() {
        length /= margins.len();
        let (kept, rest) = scratch.split_at_mut(length);
        let rest = if axis == 0 {
            kept.copy_from_slice(&table[..length]);
            &table[length..]
        } else {
            rest
        };
        if length == 1 {
            let higher = margins.len() - 1;
            margins[0] = kept[0];
            margins[1..].copy_from_slice(&rest[..higher]);
            continue;
        }
        margins[0] = sum(simd, kept);
        for (margin, part) in margins[1..].iter_mut().zip(rest.chunks_exact(length)) {
            *margin = sum(simd, part);
            add_scaled(simd, kept, 1.0, part);
        }
    }
}

/// The first of the largest values, and whether another ties with it.
struct Mode {
    label: usize,
    tied: bool,
}

fn mode(values: &[f64]) -> Mode {
    let enough = values.iter().fold(0.0, |a: f64, &b| a.max(b)) * (1.0 - TIE);
    let mut best = (0..values.len()).filter(|&i| values[i] >= enough);
    Mode { label: best.next().unwrap_or(0), tied: best.next().is_some() }
}

#[inline(always)]
fn decision(label: usize, posterior: &[f64]) -> Decision {
    let consistency = posterior.iter().map(|p| p * p).sum::<f64>().min(1.0);
    Decision { label, withheld: false, probability: posterior[label].min(1.0), consistency }
}

#[pulp::with_simd(classify = vectors())]
#[inline(always)]
fn classify_with<'a, 'b, S: Simd>(simd: S, this: &'a mut Classifier<'b>, group: usize, posterior: &'a [f64]) {
    let size = this.scratch.len();
    let mut pooled = std::mem::take(&mut this.pooled);
    if posterior.len() == size {
        this.decide(simd, group, posterior);
    } else {
        pooled.clear();
        pooled.resize(size, 0.0);
        for (margin, class) in this.margins[0].iter_mut().zip(posterior.chunks_exact(size)) {
            *margin = sum(simd, class);
            add_scaled(simd, &mut pooled, 1.0, class);
        }
        this.decide(simd, group, &pooled);
    }
    this.decisions[CLASS] = decision(mode(&this.margins[0]).label, &this.margins[0]);
    this.pooled = pooled;
}

#[cfg(test)]
mod tests;
