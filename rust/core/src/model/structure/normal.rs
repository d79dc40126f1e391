//! The normal density at the grid points, as a log-linear distribution in the scores and their products.

use super::Term;
use crate::math::solve::{Skyline, Square, dot};
use crate::model::lattice::Lattice;

pub(super) fn pairs(skills: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..skills).flat_map(|k| (0..=k).map(move |l| (k, l)))
}

/// Each score, then each product of two scores.
pub(super) fn terms(lattice: &Lattice) -> Vec<Term> {
    let factor = |skill: usize| (skill, lattice.scores[skill].clone());
    let products = pairs(lattice.skills()).map(|(k, l)| vec![factor(k), factor(l)]);
    (0..lattice.skills()).map(|k| vec![factor(k)]).chain(products).collect()
}

pub(super) struct Normal<'a> {
    means: &'a [f64],
    deviations: &'a [f64],
    correlations: &'a [f64],
    precision: Vec<Vec<f64>>,
}

impl<'a> Normal<'a> {
    /// None unless the covariance is positive definite.
    pub fn new(parameters: &'a [f64], lattice: &Lattice) -> Option<Self> {
        let skills = lattice.skills();
        let (means, rest) = parameters.split_at(skills);
        let (deviations, correlations) = rest.split_at(skills);
        let mut normal = Self { means, deviations, correlations, precision: Vec::new() };
        let mut covariance = Skyline::dense(skills);
        for (k, l) in pairs(skills) {
            *covariance.at(k, l) = deviations[k] * deviations[l] * normal.correlation(k, l);
        }
        covariance.factor().then_some(())?;
        for k in 0..skills {
            let mut column: Vec<f64> = (0..skills).map(|l| f64::from(k == l)).collect();
            covariance.solve(&mut column);
            normal.precision.push(column);
        }
        Some(normal)
    }

    pub fn moments(&self) -> (Vec<f64>, Square) {
        let covariance =
            |k: usize, l: usize| self.deviations[k] * self.deviations[l] * self.correlation(k, l);
        (self.means.to_vec(), Square::from_fn(self.means.len(), covariance))
    }

    fn correlation(&self, k: usize, l: usize) -> f64 {
        let high = k.max(l);
        let low = k.min(l);
        if k == l { 1.0 } else { self.correlations[high * (high - 1) / 2 + low] }
    }

    /// The coefficients of `terms` for the log density aᵀ·linear − aᵀ·precision·a / 2.
    fn coefficients(linear: Vec<f64>, precision: &[Vec<f64>]) -> Vec<f64> {
        let products = pairs(linear.len()).map(|(k, l)| -precision[k][l] / if k == l { 2.0 } else { 1.0 });
        linear.into_iter().chain(products).collect()
    }

    pub fn natural(&self) -> Vec<f64> {
        Self::coefficients(self.precision.iter().map(|row| dot(row, self.means)).collect(), &self.precision)
    }

    /// The derivative of `natural` in one parameter.
    pub fn tangent(&self, parameter: usize) -> Vec<f64> {
        let skills = self.means.len();
        let precision = &self.precision;
        if parameter < skills {
            return Self::coefficients(precision[parameter].clone(), &vec![vec![0.0; skills]; skills]);
        }
        // The covariance changes by e vᵀ + v eᵀ for a unit vector e, and its inverse P by −P (that) P.
        let (unit, v): (usize, Vec<f64>) = if parameter < 2 * skills {
            let k = parameter - skills;
            (k, (0..skills).map(|l| self.deviations[l] * self.correlation(k, l)).collect())
        } else {
            let (k, l) = pairs(skills).filter(|(k, l)| k != l).nth(parameter - 2 * skills).expect("a pair");
            (k, (0..skills).map(|m| f64::from(m == l) * self.deviations[k] * self.deviations[l]).collect())
        };
        let a: &[f64] = &precision[unit];
        let b: Vec<f64> = precision.iter().map(|row| dot(row, &v)).collect();
        let change: Vec<Vec<f64>> =
            (0..skills).map(|k| (0..skills).map(|l| -a[k] * b[l] - b[k] * a[l]).collect()).collect();
        Self::coefficients(change.iter().map(|row| dot(row, self.means)).collect(), &change)
    }
}
