//! What an examinee adds to the totals of the posterior indices, and how that moves with the posterior.
//!
//! The first term is 1. Each target follows, with P the posterior of its labels:
//! - a profile or a class: 1, P(the label given) and Σ P², or zeros if the label is withheld;
//! - a skill: for each level whether it is given, then its P, then their product; and Σ P². Zeros likewise;
//! - a continuous trait: its posterior mean, the square of that, and its posterior variance.

use crate::inference::information::InformationRequest;
use crate::inference::information::boundaries::Crossing;
use crate::math::add;
use crate::scoring::rule::{CLASS, Classifier, EQUIVALENCE_CLASS, PROFILE, SKILLS, truth};

/// By target, the label given, unless it is withheld.
pub(super) type Labels = Vec<Option<usize>>;

/// Classifies one examinee after another, and keeps the last one's results.
pub(super) struct Terms<'a> {
    pub request: &'a InformationRequest<'a>,
    pub classifier: Classifier<'a>,
    pub labels: Labels,
    /// In a mixture, the posterior of the skill profiles over all the latent classes.
    pooled: Vec<f64>,
    equivalence_classes: Vec<f64>,
}

impl InformationRequest<'_> {
    fn is_trait(&self, target: usize) -> bool {
        target >= SKILLS && self.rule.continuous
    }

    fn terms_of(&self, target: usize) -> usize {
        if target < SKILLS || self.is_trait(target) {
            return 3;
        }
        3 * self.tables.model.lattice.shape[target - CLASS] + 1
    }

    pub fn terms(&self) -> usize {
        1 + self.targets.iter().map(|&target| self.terms_of(target)).sum::<usize>()
    }
}

impl<'a> Terms<'a> {
    pub fn new(request: &'a InformationRequest<'a>) -> Self {
        Self {
            request,
            classifier: Classifier::new(request.tables, request.rule),
            labels: Vec::new(),
            pooled: Vec::new(),
            equivalence_classes: Vec::new(),
        }
    }

    pub fn classify(&mut self, group: usize, posterior: &[f64]) {
        let model = self.request.tables.model;
        self.classifier.classify(group, posterior);
        self.labels.clear();
        self.labels.extend(self.classifier.decisions.iter().map(|d| (!d.withheld).then_some(d.label)));
        if self.request.targets.contains(&PROFILE) && model.lattice.classes() > 1 {
            let size = model.lattice.skill_profiles();
            self.pooled.clear();
            self.pooled.extend_from_slice(&posterior[..size]);
            posterior[size..].chunks_exact(size).for_each(|class| add(&mut self.pooled, class));
        }
        if self.request.targets.contains(&EQUIVALENCE_CLASS) {
            self.equivalence_classes = model.equivalence.totals(self.profiles(posterior));
        }
    }

    /// The posterior of the skill profiles. Here and below `posterior` is the one last classified.
    pub fn profiles<'p>(&'p self, posterior: &'p [f64]) -> &'p [f64] {
        if self.pooled.is_empty() { posterior } else { &self.pooled }
    }

    fn posterior_of<'p>(&'p self, target: usize, posterior: &'p [f64]) -> &'p [f64] {
        match target {
            PROFILE => self.profiles(posterior),
            EQUIVALENCE_CLASS => &self.equivalence_classes,
            _ => &self.classifier.margins[target - CLASS],
        }
    }

    /// Zeroes the terms, and shows `fill` each target with its own.
    #[inline(always)]
    fn by_target(&self, terms: &mut [f64], mut fill: impl FnMut(usize, &mut [f64])) {
        terms.fill(0.0);
        let mut start = 1;
        for &target in self.request.targets {
            let count = self.request.terms_of(target);
            fill(target, &mut terms[start..start + count]);
            start += count;
        }
    }

    /// The terms, if the examinee were given these labels.
    pub fn values(&self, posterior: &[f64], labels: &Labels, terms: &mut [f64]) {
        self.by_target(terms, |target, terms| {
            if self.request.is_trait(target) {
                let (mean, variance) = self.classifier.moments(target - SKILLS);
                return terms.copy_from_slice(&[mean, mean * mean, variance]);
            }
            let Some(label) = labels[target] else { return };
            let posterior = self.posterior_of(target, posterior);
            let consistency = self.classifier.decisions[target].consistency;
            if target < SKILLS {
                return terms.copy_from_slice(&[1.0, posterior[label], consistency]);
            }
            let levels = posterior.len();
            terms[label] = 1.0;
            terms[levels..2 * levels].copy_from_slice(posterior);
            terms[2 * levels + label] = posterior[label];
            terms[3 * levels] = consistency;
        });
        terms[0] = 1.0;
    }

    /// The derivative of each term in one profile's posterior, less its posterior mean, with the labels
    /// held. Its posterior covariance with the score given the profile is the term's gradient.
    /// `moments` are the traits' posterior means and variances.
    pub fn slopes(
        &self,
        posterior: &[f64],
        labels: &Labels,
        profile: usize,
        moments: &[(f64, f64)],
        terms: &mut [f64],
    ) {
        let model = self.request.tables.model;
        self.by_target(terms, |target, terms| {
            let actual = truth(model, target, profile);
            if self.request.is_trait(target) {
                let (mean, variance) = moments[target - SKILLS];
                let deviation = model.lattice.scores[target - SKILLS][actual] - mean;
                let slopes = [deviation, 2.0 * mean * deviation, deviation * deviation - variance];
                return terms.copy_from_slice(&slopes);
            }
            let Some(label) = labels[target] else { return };
            let posterior = self.posterior_of(target, posterior);
            let of_label = |label: usize| f64::from(actual == label) - posterior[label];
            let of_squares = 2.0 * (posterior[actual] - self.classifier.decisions[target].consistency);
            if target < SKILLS {
                return terms.copy_from_slice(&[0.0, of_label(label), of_squares]);
            }
            let levels = posterior.len();
            (0..levels).for_each(|level| terms[levels + level] = of_label(level));
            terms[2 * levels + label] = of_label(label);
            terms[3 * levels] = of_squares;
        });
    }

    /// How the terms jump when the examinee, moved to the threshold, crosses it.
    pub fn jumps(&self, posterior: &[f64], crossing: &Crossing) -> Vec<f64> {
        let moments = self.trait_moments();
        let mut jumps = vec![0.0; self.request.terms()];
        let mut terms = jumps.clone();
        for (sign, labels) in [(1.0, &crossing.labels), (-1.0, &self.labels)] {
            self.values(posterior, labels, &mut terms);
            let mut at_threshold = terms.clone();
            for &(profile, coefficient) in &crossing.contrast {
                self.slopes(posterior, labels, profile, &moments, &mut terms);
                let change = crossing.odds.moved * coefficient;
                at_threshold.iter_mut().zip(&terms).for_each(|(term, slope)| *term += change * slope);
            }
            jumps.iter_mut().zip(at_threshold).for_each(|(jump, term)| *jump += sign * term);
        }
        jumps
    }

    pub fn trait_moments(&self) -> Vec<(f64, f64)> {
        let traits =
            if self.request.rule.continuous { self.request.tables.model.lattice.skills() } else { 0 };
        (0..traits).map(|skill| self.classifier.moments(skill)).collect()
    }
}
