//! The sums behind the posterior indices of Wang, Song, Chen, Meng and Ding (2015).
//!
//! Accuracy is the mean over examinees of P(label given | responses). Consistency, their γ, is the mean of
//! Σ P(label | responses)² over all the labels.

use crate::math::add;
use crate::math::simd::vectors;
use crate::model::lattice::Lattice;
use crate::scoring::moments::{Moments, Weights, merge};
use crate::scoring::rule::{Classifier, Rule, SKILLS};

/// With more profiles the sums for Johnson and Sinharay's (2018) consistency would slow all scoring.
const MOST_ASSIGNED_PROFILES: usize = 1024;

/// One group's sums.
#[derive(Clone, Debug)]
pub struct Sums {
    /// The weighted sum of the posteriors.
    pub totals: Vec<f64>,
    /// For a profile or a class: by whether it is withheld, (1, its probability, consistency).
    /// For a skill: by the level given or last withheld, (each level's probability, consistency).
    /// For a continuous trait: (1, mean, mean², variance).
    pub targets: Vec<Moments>,
    /// For each skill, `totals` over those who are given level 1; then, if there is a region of indifference,
    /// over those for whom it is withheld. Empty without a two-level skill, or with many profiles.
    pub assigned: Vec<f64>,
}

impl Sums {
    pub fn zero(lattice: &Lattice, rule: &Rule) -> Self {
        let skill = |&levels: &usize| {
            if rule.continuous { Moments::zero(1, 4) } else { Moments::zero(levels + 1, levels + 1) }
        };
        let targets =
            vec![Moments::zero(2, 3); SKILLS].into_iter().chain(lattice.shape[1..].iter().map(skill));
        let has_masters = !rule.continuous && lattice.shape[1..].contains(&2);
        let mut assigned = Vec::new();
        if has_masters && lattice.size() <= MOST_ASSIGNED_PROFILES {
            let outcomes = if rule.indifference > 0.0 { 2 } else { 1 };
            assigned = vec![0.0; outcomes * lattice.skills() * lattice.size()];
        }
        Self { totals: vec![0.0; lattice.size()], targets: targets.collect(), assigned }
    }

    pub fn record(&mut self, classifier: &Classifier, rule: &Rule, posterior: &[f64], weights: Weights) {
        vectors().dispatch(
            #[inline(always)]
            || {
                add_posterior(&mut self.totals, posterior, weights.sum);
                let skills = &classifier.decisions[SKILLS..];
                let mut tables = self.assigned.chunks_exact_mut(posterior.len());
                for (decision, totals) in skills.iter().zip(tables.by_ref()) {
                    if decision.label == 1 && !decision.withheld {
                        add_posterior(totals, posterior, weights.sum);
                    }
                }
                for (decision, totals) in skills.iter().zip(tables) {
                    if decision.withheld {
                        add_posterior(totals, posterior, weights.sum);
                    }
                }
            },
        );
        for (target, (moments, decision)) in self.targets.iter_mut().zip(&classifier.decisions).enumerate() {
            let Some(skill) = target.checked_sub(SKILLS) else {
                moments.record(
                    usize::from(decision.withheld),
                    weights,
                    [1.0, decision.probability, decision.consistency],
                );
                continue;
            };
            let margin = &classifier.margins[skill + 1];
            let outcome = if decision.withheld { margin.len() } else { decision.label };
            if rule.continuous {
                let (mean, variance) = classifier.moments(skill);
                moments.record(0, weights, [1.0, mean, mean * mean, variance]);
            } else if let [low, high] = margin[..] {
                moments.record(outcome, weights, [low, high, decision.consistency]);
            } else {
                moments.record_slice(outcome, weights, &[margin, &[decision.consistency][..]].concat());
            }
        }
    }

    pub fn merge(&mut self, other: &Sums) {
        add(&mut self.totals, &other.totals);
        merge(&mut self.targets, &other.targets);
        add(&mut self.assigned, &other.assigned);
    }
}

#[inline(always)]
fn add_posterior(totals: &mut [f64], posterior: &[f64], weight: f64) {
    totals.iter_mut().zip(posterior).for_each(|(total, p)| *total += weight * p);
}
