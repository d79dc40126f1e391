//! Latent regression: an examinee's covariates z tilt their group's distribution of profiles c.
//!
//! ```text
//! log prior(c) = log prior_group(c) + shift · features(c) − log Z
//! ```
//!
//! Each skill has one feature. For a discrete skill it is the level and shift = Γ z, so the log odds of a
//! step up are linear in z. For a normal trait it is the score and shift = Σ⁻¹ Γ z, so the mean is linear
//! in z and the group's covariance Σ is that of the residuals (Mislevy, 1984).

use std::ops::Range;

use crate::math::add;
use crate::math::error::{Error, Result, require};
use crate::math::solve::{Skyline, Square};
use crate::model::Model;
use crate::model::additive::Additive;
use crate::model::lattice::Lattice;

/// What the caller decides. The coefficients are the last parameters before the groups'.
#[derive(Clone, Debug)]
pub struct Regression {
    pub covariates: usize,
    /// The skills are normal traits, whose means the covariates predict.
    pub of_means: bool,
    /// The mean of z zᵀ, row by row. Only the M-step needs it; empty stands for the identity.
    pub cross_products: Vec<f64>,
}

#[derive(Debug)]
pub struct Tilt {
    pub covariates: usize,
    pub of_means: bool,
    /// Each skill's feature at each of its levels, less that at the lowest.
    pub features: Vec<Vec<f64>>,
    /// The place of Γ, skills × covariates.
    pub coefficients: Range<usize>,
    /// Factored.
    pub(crate) cross_products: Skyline,
}

/// An additive model's feature, the skill whose shift it takes, and the multiple.
pub(crate) type Loading = (usize, usize, f64);

impl Tilt {
    /// `end` is where the groups' parameters start.
    pub(crate) fn new(regression: Regression, lattice: &Lattice, end: usize) -> Result<Self> {
        let Regression { covariates, of_means, cross_products: given } = regression;
        let count = covariates * lattice.skills();
        require(lattice.classes() == 1 && (1..=end).contains(&count), Error::Model("the regression"))?;
        let mut cross_products = Skyline::identity(covariates);
        if !given.is_empty() {
            require(given.len() == covariates * covariates, Error::Model("the cross-products' size"))?;
            cross_products = Square::from_rows(given, covariates).lower();
        }
        require(cross_products.factor(), Error::Model("the covariates are collinear"))?;
        let of_skill = |scores: &Vec<f64>| {
            let value =
                |(level, score): (usize, &f64)| if of_means { score - scores[0] } else { level as f64 };
            scores.iter().enumerate().map(value).collect()
        };
        let features = lattice.scores.iter().map(of_skill).collect();
        Ok(Self { covariates, of_means, features, coefficients: end - count..end, cross_products })
    }

    pub fn skills(&self) -> usize {
        self.features.len()
    }

    /// The features of one profile.
    pub(crate) fn features_of(&self, mut profile: usize, values: &mut [f64]) {
        for (value, by_level) in values.iter_mut().zip(&self.features).rev() {
            *value = by_level[profile % by_level.len()];
            profile /= by_level.len();
        }
    }

    /// The features as sums of an additive model's. None if they are no such sums.
    pub(crate) fn loadings(&self, additive: &Additive) -> Option<Vec<Loading>> {
        let mut loadings = Vec::new();
        for (skill, values) in self.features.iter().enumerate() {
            let features = additive.of_axis(skill + 1);
            if features.len() > 1 {
                loadings.extend(features.zip(&values[1..]).map(|(feature, &value)| (feature, skill, value)));
                continue;
            }
            let step = values[values.len() - 1] / (values.len() - 1) as f64;
            let even = values.iter().enumerate().all(|(l, value)| (value - l as f64 * step).abs() < 1e-11);
            even.then_some(())?;
            loadings.push((features.start, skill, step));
        }
        Some(loadings)
    }
}

/// A group's normal distribution, or the moments of the groups' mixture.
#[derive(Clone, Debug)]
pub(crate) struct Residuals {
    pub means: Vec<f64>,
    pub covariance: Square,
    pub precision: Square,
}

/// A tilt at some parameters.
#[derive(Clone, Debug)]
pub(crate) struct TiltTables {
    /// Skills × covariates.
    pub coefficients: Vec<f64>,
    /// For traits: of each group, and last of their mixture.
    pub residuals: Vec<Residuals>,
}

impl TiltTables {
    pub fn new(model: &Model, tilt: &Tilt, parameters: &[f64]) -> Result<Self> {
        let coefficients = parameters[tilt.coefficients.clone()].to_vec();
        if !tilt.of_means {
            return Ok(Self { coefficients, residuals: Vec::new() });
        }
        let residuals_of = |means: Vec<f64>, covariance: Square| {
            let precision = covariance.inverse().ok_or(Error::Distribution)?;
            Ok(Residuals { means, covariance, precision })
        };
        let mut residuals = Vec::with_capacity(model.groups() + 1);
        let mut grand_means = vec![0.0; tilt.skills()];
        for (group, share) in model.group_shares.iter().enumerate() {
            let moments = model.structure.normal_moments(&parameters[model.distribution(group, 0)]);
            let (means, covariance) = moments.ok_or(Error::Distribution)?;
            add(&mut grand_means, &means.iter().map(|mean| share * mean).collect::<Vec<_>>());
            residuals.push(residuals_of(means, covariance)?);
        }
        let mut total = Square::zero(tilt.skills());
        for (group, &share) in residuals.iter().zip(&model.group_shares) {
            let between: Vec<f64> = group.means.iter().zip(&grand_means).map(|(a, b)| a - b).collect();
            total.add_scaled(share, &group.covariance);
            total.add_outer(share, &between, &between);
        }
        residuals.push(residuals_of(grand_means, total)?);
        Ok(Self { coefficients, residuals })
    }

    /// What turns Γ z into the shifts, unless they are the same.
    #[inline(always)]
    pub fn precision(&self, group: usize) -> Option<&Square> {
        self.residuals.get(group).map(|residuals| &residuals.precision)
    }
}
