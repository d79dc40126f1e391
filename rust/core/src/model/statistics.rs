//! What the M-step needs. Sums over examinees, so they add across threads and machines.

use crate::math::add;
use crate::math::error::{Error, Result, require};
use crate::model::Model;

#[derive(Clone, Debug)]
pub struct Statistics {
    pub log_likelihood: f64,
    /// Posterior totals, groups × profiles. The last group is the unknown one.
    pub totals: Vec<f64>,
    /// Expected counts of each item's cells × categories. The factorised kernel knows only their sums
    /// over the columns of an additive design, and gives signed stand-ins with those sums.
    pub counts: Vec<f64>,
}

/// One block's share, for the groups and items that it holds.
#[derive(Debug, Default)]
pub(crate) struct Partial {
    pub log_likelihood: f64,
    pub totals: Vec<(usize, Vec<f64>)>,
    pub counts: Vec<(usize, Vec<f64>)>,
}

impl Statistics {
    pub fn zero(model: &Model) -> Self {
        let totals = vec![0.0; (model.groups() + 1) * model.lattice.size()];
        Self { log_likelihood: 0.0, totals, counts: vec![0.0; model.count_size()] }
    }

    /// The total weight of the examinees.
    pub fn examinees(&self) -> f64 {
        self.totals.iter().sum()
    }

    pub fn is_finite(&self) -> bool {
        self.log_likelihood.is_finite() && self.totals.iter().chain(&self.counts).all(|sum| sum.is_finite())
    }

    pub(crate) fn add(&mut self, model: &Model, partial: &Partial) {
        self.log_likelihood += partial.log_likelihood;
        for (group, totals) in &partial.totals {
            add(&mut self.totals[group * model.lattice.size()..], totals);
        }
        for (item, counts) in &partial.counts {
            add(&mut self.counts[model.count_range(*item)], counts);
        }
    }

    /// One vector, for adding and sending.
    pub fn flatten(&self) -> Vec<f64> {
        [&[self.log_likelihood][..], &self.totals, &self.counts].concat()
    }

    pub fn unflatten(model: &Model, values: &[f64]) -> Result<Self> {
        let totals = (model.groups() + 1) * model.lattice.size();
        require(values.len() == 1 + totals + model.count_size(), Error::Model("the statistics' length"))?;
        let (totals, counts) = values[1..].split_at(totals);
        Ok(Self { log_likelihood: values[0], totals: totals.to_vec(), counts: counts.to_vec() })
    }
}
