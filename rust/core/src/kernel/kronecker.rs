//! Kronecker products over half the skills, for a tile of examinees side by side in vectors.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Simd;

use super::bits::{Line, TILE, lines_mut};
use crate::math::simd::{Aligned, add_scaled, exp, multiply, product, zeros};
use crate::model::additive::Additive;
use crate::model::lattice::Lattice;

pub(super) struct Half {
    /// The number of levels and the features of each axis.
    axes: Vec<(usize, Range<usize>)>,
    pub size: usize,
    /// A line for each combination of levels, at most 1, and then lines of zeros.
    pub factors: Aligned,
    /// The posterior of each combination, for `expect` to consume.
    pub margins: Aligned,
    by_level: Aligned,
}

impl Half {
    pub fn new(lattice: &Lattice, additive: &Additive, axes: Range<usize>) -> Self {
        let axes = axes.map(|axis| (lattice.shape[axis], additive.of_axis(axis)));
        let axes: Vec<_> = axes.filter(|(levels, _)| *levels > 1).collect();
        let size: usize = axes.iter().map(|axis| axis.0).product();
        let padded = size.next_multiple_of(4) * TILE;
        let most = axes.iter().map(|axis| axis.0).max().unwrap_or(0);
        Self { axes, size, factors: zeros(padded), margins: zeros(padded), by_level: zeros(most * TILE) }
    }

    /// Sets the factors to exp(Σ sums × features − shift), and adds that shift to `shifts`.
    #[inline(always)]
    pub fn expand<S: Simd>(&mut self, simd: S, sums: &[Line], shifts: &mut Line) {
        let factors = lines_mut(&mut self.factors);
        factors[0] = [1.0; TILE];
        let mut filled = 1;
        for (levels, features) in self.axes.iter().rev() {
            let by_level = &mut lines_mut(&mut self.by_level)[..*levels];
            match &sums[features.clone()] {
                [sums] => powers(simd, sums, by_level, shifts),
                sums => exponentials(simd, sums, by_level, shifts),
            }
            let (known, rest) = factors.split_at_mut(filled);
            for (level, lines) in by_level[1..].iter().zip(rest.chunks_exact_mut(filled)) {
                for (line, known) in lines.iter_mut().zip(known.iter()) {
                    product(simd, line, 1.0, known, level);
                }
            }
            for known in known {
                multiply(simd, known, &by_level[0]);
            }
            filled *= levels;
        }
    }

    /// Writes the sum of each feature over the margins.
    #[inline(always)]
    pub fn expect<S: Simd>(&mut self, simd: S, expectations: &mut [Line]) {
        let mut length = self.size;
        for (levels, features) in &self.axes {
            length /= levels;
            let (kept, rest) = lines_mut(&mut self.margins).split_at_mut(length);
            let expectations = &mut expectations[features.clone()];
            expectations.fill([0.0; TILE]);
            for (level, lines) in (1..*levels).zip(rest.chunks_exact(length)) {
                let (feature, value) =
                    if expectations.len() == 1 { (0, level as f64) } else { (level - 1, 1.0) };
                let mut total = expectations[feature];
                for (kept, line) in kept.iter_mut().zip(lines) {
                    add_scaled(simd, &mut total, value, line);
                    add_scaled(simd, kept, 1.0, line);
                }
                expectations[feature] = total;
            }
        }
    }
}

/// exp(level × sum) relative to the largest: powers of one exponential, from whichever end is higher.
#[inline(always)]
fn powers<S: Simd>(simd: S, sums: &Line, by_level: &mut [Line], shifts: &mut Line) {
    let vectors = TILE / S::F64_LANES;
    let top = by_level.len() - 1;
    let zero = simd.splat_f64s(0.0);
    let sums: &[S::f64s] = cast_slice(sums);
    let shifts: &mut [S::f64s] = cast_slice_mut(shifts);
    let by_level: &mut [S::f64s] = cast_slice_mut(by_level);
    for i in 0..vectors {
        let rising = simd.greater_than_f64s(sums[i], zero);
        let ratio = exp(simd, simd.neg_f64s(simd.abs_f64s(sums[i])));
        shifts[i] = simd.mul_add_e_f64s(simd.max_f64s(sums[i], zero), simd.splat_f64s(top as f64), shifts[i]);
        let mut power = simd.splat_f64s(1.0);
        for level in 0..=top {
            by_level[level * vectors + i] = power;
            power = simd.mul_f64s(power, ratio);
        }
        for level in 0..top.div_ceil(2) {
            let low = level * vectors + i;
            let high = (top - level) * vectors + i;
            let a = by_level[low];
            let b = by_level[high];
            by_level[low] = simd.select_f64s(rising, b, a);
            by_level[high] = simd.select_f64s(rising, a, b);
        }
    }
}

/// exp(0) and exp(sum) for each higher level, relative to the largest.
#[inline(always)]
fn exponentials<S: Simd>(simd: S, sums: &[Line], by_level: &mut [Line], shifts: &mut Line) {
    let vectors = TILE / S::F64_LANES;
    let levels = by_level.len();
    let zero = simd.splat_f64s(0.0);
    let sums: &[S::f64s] = cast_slice(sums);
    let shifts: &mut [S::f64s] = cast_slice_mut(shifts);
    let by_level: &mut [S::f64s] = cast_slice_mut(by_level);
    for i in 0..vectors {
        let mut largest = zero;
        for level in 1..levels {
            largest = simd.max_f64s(largest, sums[(level - 1) * vectors + i]);
        }
        shifts[i] = simd.add_f64s(shifts[i], largest);
        for level in 0..levels {
            let sum = if level == 0 { zero } else { sums[(level - 1) * vectors + i] };
            by_level[level * vectors + i] = exp(simd, simd.sub_f64s(sum, largest));
        }
    }
}
