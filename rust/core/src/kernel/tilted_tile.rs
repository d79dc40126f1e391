//! The factorised kernel under a tilt.
//!
//! The shifts join the sums of the scores, so W stays shared. Each examinee's Z, the prior's expected
//! features and its totals come from the same products, run with no items. No cost multiplies covariates
//! by profiles.

use std::ops::Range;

use bytemuck::cast_slice;
use pulp::Simd;

use super::Packing;
use super::bits::{Line, TILE, lines, lines_mut};
use super::factorised::{Sums, transpose};
use super::tile::Tile;
use crate::data::responses::Responses;
use crate::math::simd::{Aligned, Strided, add_scaled, dot, ln, matmul, zeros};
use crate::math::solve::Square;
use crate::model::statistics::{GroupTilt, Partial};
use crate::model::tables::Tables;
use crate::model::tilt::{Loading, Tilt, TiltTables};

/// Z cannot underflow if the shifts move the log prior by less than this from end to end.
const WIDEST_SHIFT: f64 = 550.0;

pub(super) struct TiltedTile<'a> {
    tilt: &'a Tilt,
    values: &'a TiltTables,
    loadings: Vec<Loading>,
    group: usize,
    /// The length of a row of `covariates`, `coefficients` and `gradient`.
    width: usize,
    covariates: Aligned,
    coefficients: Aligned,
    gradient: Aligned,
    /// A line for each skill: Γ z, and weight × the prior's expected feature.
    predicted: Aligned,
    prior_means: Aligned,
    /// Likewise weight × (the posterior's expected feature − the prior's).
    gaps: Aligned,
    /// Those lines times the precision.
    scaled: Aligned,
    /// The shifts, as a line for each of the additive model's features.
    pub offsets: Aligned,
    prior: Tile<'a>,
    prior_sums: Sums,
    w_transposed: Vec<f64>,
    products: Square,
    groups: Vec<GroupTilt>,
    log_normalisers: f64,
}

impl<'a> TiltedTile<'a> {
    /// None for a model without covariates.
    #[inline(always)]
    pub fn new<S: Simd>(simd: S, tables: &'a Tables<'a>) -> Option<Self> {
        let (tilt, values) = tables.model.tilt.as_ref().zip(tables.tilt.as_ref())?;
        let prior = Tile::new(simd, tables, &Packing::new(tables.model, &[], false));
        let width = tilt.covariates.next_multiple_of(2 * S::F64_LANES);
        let skills = tilt.skills();
        let mut coefficients = zeros(skills * width);
        let rows = values.coefficients.chunks_exact(tilt.covariates);
        for (padded, row) in coefficients.chunks_exact_mut(width).zip(rows) {
            padded[..row.len()].copy_from_slice(row);
        }
        Some(Self {
            tilt,
            values,
            loadings: tilt.loadings(prior.additive).expect("the kernel suits the tilt"),
            group: 0,
            width,
            covariates: zeros(TILE * width),
            coefficients,
            gradient: zeros(skills.next_multiple_of(4) * width),
            predicted: zeros(skills * TILE),
            prior_means: zeros(skills * TILE),
            gaps: zeros(skills * TILE),
            scaled: zeros(skills.next_multiple_of(4) * TILE),
            offsets: zeros(prior.features.len()),
            prior_sums: Sums::new(&prior, 0),
            w_transposed: vec![0.0; prior.width * prior.u.size],
            prior,
            products: Square::zero(skills),
            groups: Vec::new(),
            log_normalisers: 0.0,
        })
    }

    #[inline(always)]
    pub fn enter_group<S: Simd>(&mut self, simd: S, group: usize) {
        self.group = group;
        self.prior.enter_group(simd, group);
        let width = self.prior.width;
        transpose(&self.prior.w[..self.prior.u.size * width], width, &mut self.w_transposed);
        self.prior_sums.restart(&self.prior);
    }

    /// Sets the offsets. An examinee whose shifts are too large gets the weight 0, and is left to the
    /// itemwise kernel.
    #[inline(always)]
    pub fn load<S: Simd>(
        &mut self,
        simd: S,
        (responses, rows): (&Responses, &[u32]),
        places: Range<usize>,
        weights: &mut Line,
        underflowed: &mut Vec<usize>,
    ) {
        for (padded, &row) in self.covariates.chunks_exact_mut(self.width).zip(&rows[places.clone()]) {
            let stored = responses.covariates(row as usize);
            padded.iter_mut().zip(stored).for_each(|(z, &stored)| *z = stored.into());
        }
        let by_skill = self.coefficients.chunks_exact(self.width);
        for (line, coefficients) in lines_mut(&mut self.predicted).iter_mut().zip(by_skill) {
            for (predicted, covariates) in line.iter_mut().zip(self.covariates.chunks_exact(self.width)) {
                *predicted = dot(simd, coefficients, covariates);
            }
        }
        scale_lines(simd, self.values.precision(self.group), &self.predicted, &mut self.scaled);
        let mut spans = [0.0; TILE];
        for (shifts, features) in lines(&self.scaled).iter().zip(&self.tilt.features) {
            let range = features[features.len() - 1];
            spans.iter_mut().zip(shifts).for_each(|(span, shift)| *span += range * shift.abs());
        }
        if spans.iter().fold(false, |any, &span| any | (span > WIDEST_SHIFT)) {
            for n in (0..TILE).filter(|&n| spans[n] > WIDEST_SHIFT) {
                underflowed.extend(places.clone().nth(n));
                weights[n] = 0.0;
                lines_mut(&mut self.scaled).iter_mut().for_each(|shifts| shifts[n] = 0.0);
            }
        }
        self.offsets.fill(0.0);
        for &(feature, skill, loading) in &self.loadings {
            add_scaled(
                simd,
                &mut lines_mut(&mut self.offsets)[feature],
                loading,
                &lines(&self.scaled)[skill],
            );
        }
    }

    /// Adds the tile that was loaded, given weight × the posterior's expectation of each additive feature.
    #[inline(always)]
    pub fn add<S: Simd>(&mut self, simd: S, mut weights: Line, expectations: &[Line]) {
        let prior = &mut self.prior;
        prior.load_shifted(simd, &[], &self.offsets);
        let normalisers = self.prior_sums.multiply(simd, prior, &self.w_transposed, 0..0, &mut weights);
        let mut total = simd.splat_f64s(0.0);
        let logarithms = cast_slice(&normalisers).iter().zip(cast_slice(&prior.shifts));
        for ((&normaliser, &shift), &weight) in logarithms.zip(cast_slice(&weights)) {
            total = simd.mul_add_e_f64s(weight, simd.add_f64s(ln(simd, normaliser), shift), total);
        }
        self.log_normalisers += simd.reduce_sum_f64s(total);
        prior.u.expect(simd, lines_mut(&mut prior.features));
        prior.v.expect(simd, lines_mut(&mut prior.features));

        self.prior_means.fill(0.0);
        self.gaps.fill(0.0);
        for &(feature, skill, loading) in &self.loadings {
            let of_prior = &lines(&prior.features)[feature];
            add_scaled(simd, &mut lines_mut(&mut self.prior_means)[skill], loading, of_prior);
            add_scaled(simd, &mut lines_mut(&mut self.gaps)[skill], loading, &expectations[feature]);
        }
        add_scaled(simd, &mut self.gaps, -1.0, &self.prior_means);
        for skill in 0..self.tilt.skills() {
            let (left, right) = if self.tilt.of_means {
                (lines(&self.predicted)[skill], lines(&self.gaps))
            } else {
                let weighted = &lines(&self.prior_means)[skill];
                let means = std::array::from_fn(|n| weighted[n] / weights[n].max(f64::MIN_POSITIVE));
                (means, lines(&self.prior_means))
            };
            for (other, right) in right.iter().enumerate() {
                self.products[(skill, other)] += dot(simd, &left, right);
            }
        }
        scale_lines(simd, self.values.precision(self.group), &self.gaps, &mut self.scaled);
        let scores = Strided { values: &self.scaled, strides: [TILE, 1] };
        matmul::<S, true>(simd, &mut self.gradient, scores, &self.covariates, self.width);
    }

    #[inline(always)]
    pub fn leave_group<S: Simd>(&mut self, simd: S) {
        let prior_totals = self.prior_sums.totals(simd, &self.prior);
        let products = std::mem::replace(&mut self.products, Square::zero(self.tilt.skills()));
        self.groups.push(GroupTilt { group: self.group, prior_totals, products });
    }

    pub fn finish(self, partial: &mut Partial) {
        let rows = self.gradient.chunks_exact(self.width).take(self.tilt.skills());
        let gradient: Vec<f64> = rows.flat_map(|row| &row[..self.tilt.covariates]).copied().collect();
        partial.log_likelihood -= self.log_normalisers;
        partial.add_tilt(self.groups, &gradient);
    }
}

/// `scaled` = precision × the lines, or a copy of them.
#[inline(always)]
fn scale_lines<S: Simd>(simd: S, precision: Option<&Square>, values: &[f64], scaled: &mut [f64]) {
    let scaled = &mut scaled[..values.len()];
    let Some(precision) = precision else { return scaled.copy_from_slice(values) };
    scaled.fill(0.0);
    for (skill, scaled) in lines_mut(scaled).iter_mut().enumerate() {
        for (other, line) in lines(values).iter().enumerate() {
            add_scaled(simd, scaled, precision[(skill, other)], line);
        }
    }
}
