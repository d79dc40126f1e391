//! The likelihood of each total of points, by the recursion of Lord and Wingersky (1984, Applied
//! Psychological Measurement 8, 453–461), and the posterior of a model's only trait given that total.

use pulp::Simd;

use crate::math::simd::vectors;
use crate::math::solve::dot;
use crate::model::tables::Tables;
use crate::scoring::traits::Estimate;

#[derive(Default)]
pub struct PointsLikelihood {
    /// Totals × profiles.
    pub values: Vec<f64>,
    profiles: usize,
}

pub struct GivenPoints {
    /// The share of the population that earns the total.
    pub proportion: f64,
    pub estimate: Estimate,
}

/// An item's probabilities, categories × profiles.
pub fn chances(tables: &Tables, item: usize) -> Vec<f64> {
    let profiles = 0..tables.model.lattice.size();
    let of_category = |x: usize| profiles.clone().map(move |profile| tables.probabilities(item, profile)[x]);
    (0..tables.model.categories(item)).flat_map(of_category).collect()
}

/// In place from the highest total down, so that the lower ones still lack the item.
#[pulp::with_simd(add_item = vectors())]
#[inline(always)]
fn add_item_with<'a, S: Simd>(_simd: S, values: &'a mut Vec<f64>, chances: &'a [f64], profiles: usize) {
    let (of_zero, of_others) = chances.split_at(profiles);
    let highest = of_others.len() / profiles;
    values.resize(values.len() + of_others.len(), 0.0);
    for total in (0..values.len() / profiles).rev() {
        let (lower, rest) = values.split_at_mut(total * profiles);
        let sums = &mut rest[..profiles];
        for (sum, p) in sums.iter_mut().zip(of_zero) {
            *sum *= p;
        }
        for x in 1..=total.min(highest) {
            let terms = lower[(total - x) * profiles..].iter().zip(&of_others[(x - 1) * profiles..]);
            for (sum, (before, p)) in sums.iter_mut().zip(terms) {
                *sum += before * p;
            }
        }
    }
}

impl PointsLikelihood {
    pub fn new(tables: &Tables, items: impl Iterator<Item = usize>) -> Self {
        let mut this = Self::default();
        this.recur(tables.model.lattice.size(), items.map(|item| chances(tables, item)));
        this
    }

    /// Starts again, with the `chances` of other items.
    pub(super) fn recur(&mut self, profiles: usize, items: impl Iterator<Item = impl AsRef<[f64]>>) {
        self.profiles = profiles;
        self.values.clear();
        self.values.resize(profiles, 1.0);
        items.for_each(|chances| add_item(&mut self.values, chances.as_ref(), profiles));
    }

    pub fn most_points(&self) -> usize {
        self.values.len() / self.profiles - 1
    }

    pub fn given(&self, tables: &Tables, group: usize, points: usize) -> GivenPoints {
        let likelihood = &self.values[points * self.profiles..][..self.profiles];
        let prior = &tables.priors[group];
        let proportion = dot(likelihood, prior);
        // A mixture repeats the grid for each class.
        let grid = tables.model.lattice.scores[0].iter().cycle();
        let posterior = || likelihood.iter().zip(prior).map(|(l, p)| l * p / proportion).zip(grid.clone());
        let theta: f64 = posterior().map(|(p, value)| p * value).sum();
        let variance: f64 = posterior().map(|(p, value)| p * (value - theta).powi(2)).sum();
        GivenPoints { proportion, estimate: Estimate { theta, se: variance.sqrt() } }
    }
}
