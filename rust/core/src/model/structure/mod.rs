//! Distributions of skill profiles. Each is updated from its profile totals alone.

mod higher_order;
mod loglinear;
mod normal;
#[cfg(test)]
mod tests;

pub use loglinear::Term;

use crate::math::solve::{Concave, Row, Skyline, Square, dot, maximise};
use crate::model::lattice::Lattice;
use loglinear::Features;

/// No admissible profile gets less, so that every response pattern keeps a posterior.
pub(crate) const LEAST: f64 = 1e-100;

/// The family of every group's distribution, and the meaning of its parameters.
#[derive(Clone, Debug)]
pub enum Family {
    /// The probability of each profile.
    Saturated,
    /// The coefficient of each term in the log-probabilities.
    Loglinear(Vec<Term>),
    /// The means, the standard deviations, then the correlations (1, 0), (2, 0), (2, 1), ...
    Normal,
    /// For each skill its slope on the trait, then an intercept for each level above the lowest.
    HigherOrder,
}

/// What a parametric distribution p is fitted to. It maximises Σ totals × log p, unless covariates tilt it.
#[derive(Debug, Default)]
pub(crate) struct Target {
    pub totals: Vec<f64>,
    /// If given, p is multiplied by these and normalised again. With the ratios of the examinees' mean prior
    /// to p, Jensen's inequality makes that a minorant of the expected log-likelihood.
    pub ratios: Vec<f64>,
    /// If given, a normal distribution's log-linear coefficients times these are added.
    pub pull: Vec<f64>,
}

/// A family on a lattice.
#[derive(Debug)]
pub(crate) struct Structure {
    pub family: Family,
    /// The number of parameters of one distribution.
    pub size: usize,
    lattice: Lattice,
    features: Features,
}

impl Structure {
    pub fn new(family: Family, lattice: &Lattice) -> Self {
        let lattice =
            Lattice::new(1, lattice.scores.clone(), lattice.admissible.clone()).expect("it was valid");
        let terms = match &family {
            Family::Loglinear(terms) => terms.clone(),
            Family::Normal => normal::terms(&lattice),
            Family::Saturated | Family::HigherOrder => Vec::new(),
        };
        let size = match family {
            Family::Saturated => lattice.size(),
            Family::HigherOrder => lattice.shape[1..].iter().sum(),
            Family::Loglinear(_) | Family::Normal => terms.len(),
        };
        Self { features: Features::new(&lattice, &terms), family, size, lattice }
    }

    pub fn is_saturated(&self) -> bool {
        matches!(self.family, Family::Saturated)
    }

    /// The probability of each skill profile. None if the parameters describe no distribution.
    pub fn probabilities(&self, parameters: &[f64]) -> Option<Vec<f64>> {
        self.probabilities_above(parameters, LEAST)
    }

    pub fn probabilities_above(&self, parameters: &[f64], floor: f64) -> Option<Vec<f64>> {
        let mut weights = match self.family {
            Family::Saturated => parameters.to_vec(),
            Family::Loglinear(_) => self.features.weights(parameters, &self.lattice),
            Family::Normal => self
                .features
                .weights(&normal::Normal::new(parameters, &self.lattice)?.natural(), &self.lattice),
            Family::HigherOrder => higher_order::weights(parameters, &self.lattice),
        };
        let admissible = || self.lattice.admissible.iter();
        let total: f64 = weights.iter().zip(admissible()).filter(|(_, ok)| **ok).map(|(w, _)| w).sum();
        for (weight, &ok) in weights.iter_mut().zip(admissible()) {
            *weight = if ok { (*weight / total).max(floor) } else { 0.0 };
        }
        (total > 0.0 && total.is_finite()).then_some(weights)
    }

    /// The means and the covariance that a normal distribution's parameters stand for.
    pub fn normal_moments(&self, parameters: &[f64]) -> Option<(Vec<f64>, Square)> {
        Some(normal::Normal::new(parameters, &self.lattice)?.moments())
    }

    /// The `Target::pull` of signed totals at the distribution `p`, and of further sums of the traits and of
    /// their products.
    pub fn normal_pull(&self, p: &[f64], gaps: &[f64], sums: &[f64], products: &Square) -> Vec<f64> {
        let further = sums.iter().copied().chain(normal::pairs(sums.len()).map(|pair| products[pair]));
        self.features.derivatives(p, gaps).0.iter().zip(further).map(|(a, b)| a + b).collect()
    }

    /// Improves a parametric distribution within its bounds. Returns the gradient at the start.
    pub fn improve(&self, parameters: &mut [f64], lower: &[f64], upper: &[f64], target: &Target) -> Vec<f64> {
        let free: Vec<usize> = (0..self.size).filter(|&i| lower[i] < upper[i]).collect();
        let mut gradient = vec![0.0; self.size];
        if free.is_empty() {
            return gradient;
        }
        let rows: Vec<Row> =
            free.iter().enumerate().flat_map(|(at, &i)| Row::bounds(at, lower[i], upper[i])).collect();
        let mut x: Vec<f64> = free.iter().map(|&i| parameters[i]).collect();
        let fit = Fit { structure: self, start: parameters, free: &free, target };
        let Some(start) = fit.evaluate(&x) else { return gradient };
        let slopes = maximise(&fit, &mut x, start, &rows);
        for (at, &i) in free.iter().enumerate() {
            parameters[i] = x[at];
            gradient[i] = slopes[at];
        }
        gradient
    }
}

/// A target's value, as a function of the free parameters.
struct Fit<'a> {
    structure: &'a Structure,
    start: &'a [f64],
    free: &'a [usize],
    target: &'a Target,
}

impl Fit<'_> {
    fn parameters(&self, x: &[f64]) -> Vec<f64> {
        let mut parameters = self.start.to_vec();
        self.free.iter().zip(x).for_each(|(&i, &x)| parameters[i] = x);
        parameters
    }
}

impl Concave for Fit<'_> {
    type Point = Vec<f64>;

    fn evaluate(&self, x: &[f64]) -> Option<(f64, Vec<f64>)> {
        let Target { totals, ratios, pull } = self.target;
        let parameters = self.parameters(x);
        let mut p = self.structure.probabilities(&parameters)?;
        if !ratios.is_empty() {
            let total = dot(&p, ratios);
            p.iter_mut().zip(ratios).for_each(|(p, ratio)| *p *= ratio / total);
        }
        let mut value = totals.iter().zip(&p).filter(|(_, p)| **p > 0.0).map(|(n, p)| n * p.ln()).sum();
        if !pull.is_empty() {
            value += dot(&normal::Normal::new(&parameters, &self.structure.lattice)?.natural(), pull);
        }
        Some((value, p))
    }

    fn derivatives(&self, x: &[f64], p: &Vec<f64>) -> (Vec<f64>, Skyline) {
        let Structure { family, lattice, features, size } = self.structure;
        let parameters = self.parameters(x);
        let Target { totals, pull, .. } = self.target;
        let (mut gradient, information) = match family {
            Family::HigherOrder => higher_order::derivatives(&parameters, lattice, p, totals),
            _ => features.derivatives(p, totals),
        };
        crate::math::add(&mut gradient, pull);
        let mut curvature = Skyline::dense(x.len());
        if let Family::Normal = family {
            let normal = normal::Normal::new(&parameters, lattice).expect("it was evaluated");
            let tangents: Vec<Vec<f64>> = self.free.iter().map(|&i| normal.tangent(i)).collect();
            for (i, tangent) in tangents.iter().enumerate() {
                let image: Vec<f64> = information.chunks(*size).map(|row| dot(row, tangent)).collect();
                (0..=i).for_each(|j| *curvature.at(i, j) = dot(&image, &tangents[j]));
            }
            return (tangents.iter().map(|tangent| dot(tangent, &gradient)).collect(), curvature);
        }
        for (i, &row) in self.free.iter().enumerate() {
            (0..=i).for_each(|j| *curvature.at(i, j) = information[row * size + self.free[j]]);
        }
        (self.free.iter().map(|&i| gradient[i]).collect(), curvature)
    }
}
