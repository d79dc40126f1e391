//! What the M-step needs. Sums over examinees, so they add across threads and machines.

use crate::math::add;
use crate::math::error::{Error, Result, require};
use crate::math::solve::Square;
use crate::model::Model;

#[derive(Clone, Debug)]
pub struct Statistics {
    pub log_likelihood: f64,
    /// Posterior totals, groups × profiles. The last group is the unknown one.
    pub totals: Vec<f64>,
    /// Expected counts of each item's cells × categories. The factorised kernel knows only their sums
    /// over the columns of an additive design, and gives signed stand-ins with those sums.
    pub counts: Vec<f64>,
    pub tilt: TiltSums,
}

/// What a latent regression needs. All are empty in a model without one.
#[derive(Clone, Debug, Default)]
pub struct TiltSums {
    /// The totals of the examinees' priors, groups × profiles.
    pub prior_totals: Vec<f64>,
    /// Of the log-likelihood in the coefficients.
    pub gradient: Vec<f64>,
    /// Groups × skills × skills. For traits Σ weight × Γ z (posterior mean − prior mean)ᵀ, and for discrete
    /// skills Σ weight × the outer product of the prior's mean levels.
    pub products: Vec<f64>,
}

/// One group's part in a block's `TiltSums`.
#[derive(Debug)]
pub(crate) struct GroupTilt {
    pub group: usize,
    pub prior_totals: Vec<f64>,
    pub products: Square,
}

/// One block's share, for the groups and items that it holds.
#[derive(Debug, Default)]
pub(crate) struct Partial {
    pub log_likelihood: f64,
    pub totals: Vec<(usize, Vec<f64>)>,
    pub counts: Vec<(usize, Vec<f64>)>,
    tilts: Vec<GroupTilt>,
    gradient: Vec<f64>,
}

impl Partial {
    pub fn add_tilt(&mut self, groups: Vec<GroupTilt>, gradient: &[f64]) {
        self.tilts.extend(groups);
        self.gradient.resize(gradient.len(), 0.0);
        add(&mut self.gradient, gradient);
    }
}

impl Statistics {
    pub fn zero(model: &Model) -> Self {
        let totals = vec![0.0; (model.groups() + 1) * model.lattice.size()];
        let tilt = model.tilt.as_ref().map(|tilt| TiltSums {
            prior_totals: totals.clone(),
            gradient: vec![0.0; tilt.coefficients.len()],
            products: vec![0.0; (model.groups() + 1) * tilt.skills().pow(2)],
        });
        let counts = vec![0.0; model.count_size()];
        Self { log_likelihood: 0.0, totals, counts, tilt: tilt.unwrap_or_default() }
    }

    fn parts(&self) -> [&[f64]; 6] {
        let TiltSums { prior_totals, gradient, products } = &self.tilt;
        let log_likelihood = std::slice::from_ref(&self.log_likelihood);
        [log_likelihood, &self.totals, &self.counts, prior_totals, gradient, products]
    }

    /// The total weight of the examinees.
    pub fn examinees(&self) -> f64 {
        self.totals.iter().sum()
    }

    pub fn is_finite(&self) -> bool {
        self.parts().iter().all(|part| part.iter().all(|sum| sum.is_finite()))
    }

    pub(crate) fn add(&mut self, model: &Model, partial: &Partial) {
        self.log_likelihood += partial.log_likelihood;
        for (group, totals) in &partial.totals {
            add(&mut self.totals[group * model.lattice.size()..], totals);
        }
        for (item, counts) in &partial.counts {
            add(&mut self.counts[model.count_range(*item)], counts);
        }
        for GroupTilt { group, prior_totals, products } in &partial.tilts {
            add(&mut self.tilt.prior_totals[group * prior_totals.len()..], prior_totals);
            add(&mut self.tilt.products[group * products.values.len()..], &products.values);
        }
        add(&mut self.tilt.gradient, &partial.gradient);
    }

    /// One vector, for adding and sending.
    pub fn flatten(&self) -> Vec<f64> {
        self.parts().concat()
    }

    pub fn unflatten(model: &Model, values: &[f64]) -> Result<Self> {
        let mut statistics = Self::zero(model);
        let size: usize = statistics.parts().iter().map(|part| part.len()).sum();
        require(values.len() == size, Error::Model("the statistics' length"))?;
        let Self { log_likelihood, totals, counts, tilt } = &mut statistics;
        *log_likelihood = values[0];
        let mut rest = &values[1..];
        for part in [totals, counts, &mut tilt.prior_totals, &mut tilt.gradient, &mut tilt.products] {
            let sums = rest.split_off(..part.len()).expect("the length was checked");
            part.copy_from_slice(sums);
        }
        Ok(statistics)
    }
}
