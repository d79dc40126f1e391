//! The likelihood of each total of points, by the recursion of Lord and Wingersky (1984, Applied
//! Psychological Measurement 8, 453–461), and the posterior of a model's only trait given that total.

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

impl PointsLikelihood {
    pub fn new(tables: &Tables, items: impl Iterator<Item = usize>) -> Self {
        let profiles = tables.model.lattice.size();
        let mut values = vec![1.0; profiles];
        let mut next = Vec::new();
        let mut chances = Vec::new();
        for item in items {
            let categories = tables.model.categories(item);
            chances.resize(categories * profiles, 0.0);
            for profile in 0..profiles {
                for (x, &p) in tables.probabilities(item, profile).iter().enumerate() {
                    chances[x * profiles + profile] = p;
                }
            }
            next.clear();
            next.resize(values.len() + (categories - 1) * profiles, 0.0);
            for (x, chances) in chances.chunks_exact(profiles).enumerate() {
                let totals =
                    next[x * profiles..].chunks_exact_mut(profiles).zip(values.chunks_exact(profiles));
                for (after, before) in totals {
                    after.iter_mut().zip(before).zip(chances).for_each(|((sum, a), b)| *sum += a * b);
                }
            }
            std::mem::swap(&mut values, &mut next);
        }
        Self { values, profiles }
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
