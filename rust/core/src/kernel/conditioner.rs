//! The prior of one examinee after another under a tilt, and the sums that the M-step takes from it.

use pulp::Simd;

use super::SAFE;
use crate::data::responses::Responses;
use crate::math::simd::{add_scaled, dot, exp_relative, multiply, scale, sum};
use crate::math::solve::Square;
use crate::model::statistics::{GroupTilt, Partial};
use crate::model::tables::Tables;
use crate::model::tilt::{Tilt, TiltTables};

pub(crate) struct Conditioner<'a> {
    tables: &'a Tables<'a>,
    pub tilt: &'a Tilt,
    values: &'a TiltTables,
    pub group: usize,
    pub covariates: Vec<f64>,
    /// Γ z.
    pub predicted: Vec<f64>,
    shifts: Vec<f64>,
    /// shift · features, for each profile. `condition` adds the group's log prior, and takes off log Z.
    pub logarithms: Vec<f64>,
    /// The examinee's prior after `condition`, or posterior after `reweigh`.
    pub probabilities: Vec<f64>,
    scratch: Vec<f64>,
}

impl<'a> Conditioner<'a> {
    /// None for a model without covariates.
    pub fn new(tables: &'a Tables<'a>) -> Option<Self> {
        let (tilt, values) = tables.model.tilt.as_ref().zip(tables.tilt.as_ref())?;
        let profiles = tables.model.lattice.size();
        Some(Self {
            tables,
            tilt,
            values,
            group: 0,
            covariates: vec![0.0; tilt.covariates],
            predicted: vec![0.0; tilt.skills()],
            shifts: vec![0.0; tilt.skills()],
            logarithms: vec![0.0; profiles],
            probabilities: vec![0.0; profiles],
            scratch: vec![0.0; profiles],
        })
    }

    /// `image` = the derivative of the shifts in Γ z, times `vector`.
    #[inline(always)]
    pub fn scaled(&self, vector: &[f64], image: &mut [f64]) {
        match self.values.precision(self.group) {
            Some(precision) => precision.apply(vector, image),
            None => image.copy_from_slice(vector),
        }
    }

    #[inline(always)]
    fn enter<S: Simd>(&mut self, simd: S, responses: &Responses, row: usize) {
        self.group = responses.group(row);
        self.covariates.iter_mut().zip(responses.covariates(row)).for_each(|(z, &stored)| *z = stored.into());
        let rows = self.values.coefficients.chunks_exact(self.tilt.covariates);
        for (predicted, coefficients) in self.predicted.iter_mut().zip(rows) {
            *predicted = dot(simd, coefficients, &self.covariates);
        }
        let mut shifts = std::mem::take(&mut self.shifts);
        self.scaled(&self.predicted, &mut shifts);
        self.shifts = shifts;
        self.logarithms[0] = 0.0;
        let mut filled = 1;
        for (features, shift) in self.tilt.features.iter().zip(&self.shifts).rev() {
            let (lowest, rest) = self.logarithms.split_at_mut(filled);
            for (feature, higher) in features[1..].iter().zip(rest.chunks_exact_mut(filled)) {
                higher.iter_mut().zip(&*lowest).for_each(|(sum, low)| *sum = low + shift * feature);
            }
            filled *= features.len();
        }
    }

    /// Leaves the examinee's prior and its logarithms.
    #[inline(always)]
    pub fn condition<S: Simd>(&mut self, simd: S, responses: &Responses, row: usize) {
        self.enter(simd, responses, row);
        add_scaled(simd, &mut self.logarithms, 1.0, self.tables.log_prior(self.group));
        self.probabilities.copy_from_slice(&self.logarithms);
        let largest = exp_relative(simd, &mut self.probabilities);
        let total = sum(simd, &self.probabilities);
        scale(simd, &mut self.probabilities, total.recip());
        let log_normaliser = largest + total.ln();
        self.logarithms.iter_mut().for_each(|logarithm| *logarithm -= log_normaliser);
    }

    /// From the posterior under the group's prior to that under the examinee's.
    #[inline(always)]
    pub fn reweigh<S: Simd>(&mut self, simd: S, responses: &Responses, row: usize, posterior: &[f64]) {
        self.enter(simd, responses, row);
        self.probabilities.copy_from_slice(&self.logarithms);
        exp_relative(simd, &mut self.probabilities);
        multiply(simd, &mut self.probabilities, posterior);
        let mut total = sum(simd, &self.probabilities);
        if total < SAFE {
            for ((joint, logarithm), p) in self.probabilities.iter_mut().zip(&self.logarithms).zip(posterior)
            {
                *joint = logarithm + p.ln();
            }
            exp_relative(simd, &mut self.probabilities);
            total = sum(simd, &self.probabilities);
        }
        scale(simd, &mut self.probabilities, total.recip());
    }

    /// Σ table × feature for each skill, of a table over the profiles or else of `probabilities`.
    #[inline(always)]
    pub fn feature_sums<S: Simd>(&mut self, simd: S, table: Option<&[f64]>, sums: &mut [f64]) {
        self.scratch.copy_from_slice(table.unwrap_or(&self.probabilities));
        let mut length = self.scratch.len();
        for (features, total) in self.tilt.features.iter().zip(sums) {
            length /= features.len();
            if length == 1 {
                *total = dot(simd, &self.scratch[..features.len()], features);
                continue;
            }
            let (kept, rest) = self.scratch.split_at_mut(length);
            *total = 0.0;
            for (feature, higher) in features[1..].iter().zip(rest.chunks_exact(length)) {
                *total += feature * sum(simd, higher);
                add_scaled(simd, kept, 1.0, higher);
            }
        }
    }
}

/// A block's `TiltSums`, taken an examinee at a time.
pub(super) struct ExamineeSums<'a> {
    pub conditioner: Conditioner<'a>,
    groups: Vec<GroupTilt>,
    gradient: Vec<f64>,
    prior_means: Vec<f64>,
    gaps: Vec<f64>,
    scores: Vec<f64>,
}

impl<'a> ExamineeSums<'a> {
    pub fn new(tables: &'a Tables<'a>) -> Option<Self> {
        let conditioner = Conditioner::new(tables)?;
        let skills = conditioner.tilt.skills();
        Some(Self {
            groups: Vec::new(),
            gradient: vec![0.0; conditioner.tilt.coefficients.len()],
            prior_means: vec![0.0; skills],
            gaps: vec![0.0; skills],
            scores: vec![0.0; skills],
            conditioner,
        })
    }

    /// Adds the examinee who was last conditioned on. The posterior sums to the weight.
    #[inline(always)]
    pub fn add<S: Simd>(&mut self, simd: S, weight: f64, posterior: &[f64]) {
        let conditioner = &mut self.conditioner;
        conditioner.feature_sums(simd, None, &mut self.prior_means);
        conditioner.feature_sums(simd, Some(posterior), &mut self.gaps);
        self.gaps.iter_mut().zip(&self.prior_means).for_each(|(gap, mean)| *gap -= weight * mean);
        let group = conditioner.group;
        if self.groups.last().is_none_or(|sums| sums.group != group) {
            let products = Square::zero(self.gaps.len());
            self.groups.push(GroupTilt { group, prior_totals: vec![0.0; posterior.len()], products });
        }
        let sums = self.groups.last_mut().expect("it was just pushed");
        add_scaled(simd, &mut sums.prior_totals, weight, &conditioner.probabilities);
        if conditioner.tilt.of_means {
            sums.products.add_outer(1.0, &conditioner.predicted, &self.gaps);
        } else {
            sums.products.add_outer(weight, &self.prior_means, &self.prior_means);
        }
        conditioner.scaled(&self.gaps, &mut self.scores);
        for (row, &score) in self.gradient.chunks_exact_mut(conditioner.covariates.len()).zip(&self.scores) {
            add_scaled(simd, row, score, &conditioner.covariates);
        }
    }

    pub fn finish(self, partial: &mut Partial) {
        partial.add_tilt(self.groups, &self.gradient);
    }
}
