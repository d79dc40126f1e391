//! The factorised kernel for one trait in whose level every logit is linear, as under the 2PL and the GPCM.
//!
//! A posterior is then w_c r^c, where w depends on the booklet and the group, and log r is one sum of the
//! examinee's scores. So the normaliser is a polynomial in r, and the mean level its derivative. The powers
//! run outwards from the middle of the grid, which halves their range.

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Simd;

use super::bits::{TILE, lines_mut};
use super::factorised::add_counts;
use super::score_sums::Moments;
use super::tile::Tile;
use super::{Packing, SAFE};
use crate::kernel::block::Block;
use crate::math::add;
use crate::math::simd::{Aligned, exp, ln, zeros};
use crate::model::Model;
use crate::model::statistics::Partial;
use crate::model::tables::Tables;

/// No power's logarithm may exceed this.
const SPAN: f64 = 650.0;

type Four<S> = [<S as Simd>::f64s; 4];

pub(super) fn suits(model: &Model, packing: &Packing) -> bool {
    let lattice = &model.lattice;
    let linear = model.additive.as_ref().is_some_and(|additive| additive.features() == 1);
    linear && lattice.classes() == 1 && lattice.skills() == 1 && model.tilt.is_none() && !packing.omits
}

/// The levels from the middle upwards, or downwards.
struct Side {
    w: Vec<f64>,
    /// A vector for each level: Σ weight × r^level / normaliser.
    powers: Aligned,
}

impl Side {
    fn new<S: Simd>(w: impl Iterator<Item = f64>) -> Self {
        let w: Vec<f64> = w.collect();
        Self { powers: zeros(w.len() * S::F64_LANES), w }
    }

    /// Σ w_i r^i and its derivative in r, by Horner's rule.
    #[inline(always)]
    fn evaluate<S: Simd>(&self, simd: S, r: Four<S>) -> [Four<S>; 2] {
        let mut value = [simd.splat_f64s(0.0); 4];
        let mut slope = value;
        for &w in self.w.iter().rev() {
            for i in 0..4 {
                slope[i] = simd.mul_add_e_f64s(slope[i], r[i], value[i]);
                value[i] = simd.mul_add_e_f64s(value[i], r[i], simd.splat_f64s(w));
            }
        }
        [value, slope]
    }

    #[inline(always)]
    fn add<S: Simd>(&mut self, simd: S, r: Four<S>, mut power: Four<S>) {
        for total in cast_slice_mut::<_, S::f64s>(&mut self.powers) {
            let of_four = simd.add_f64s(simd.add_f64s(power[0], power[1]), simd.add_f64s(power[2], power[3]));
            *total = simd.add_f64s(*total, of_four);
            for i in 0..4 {
                power[i] = simd.mul_f64s(power[i], r[i]);
            }
        }
    }

    fn totals<S: Simd>(&self) -> impl DoubleEndedIterator<Item = f64> {
        self.powers.chunks_exact(S::F64_LANES).zip(&self.w).map(|(lanes, w)| w * lanes.iter().sum::<f64>())
    }
}

/// Returns the places that underflowed.
#[inline(always)]
pub(super) fn statistics<S: Simd>(
    simd: S,
    tables: &Tables,
    packing: &Packing,
    block: &Block,
    partial: &mut Partial,
) -> Vec<usize> {
    let mut tile = Tile::new(simd, tables, packing);
    let levels = tables.model.lattice.size();
    let middle = levels / 2;
    let zero = simd.splat_f64s(0.0);
    let reach = simd.splat_f64s(middle as f64);
    let steepest = simd.splat_f64s(SPAN / middle as f64);
    let mut all_groups = vec![0.0; levels];
    let mut moments = Moments::zero::<S>(&tile.coefficients, packing);
    let mut log_likelihood = zero;
    let mut underflowed = Vec::new();
    let mut words = block.packed.words.chunks_exact(packing.words.len());
    for segment in &block.segments {
        tile.enter_group(simd, segment.group);
        let shift = simd.splat_f64s(tile.w_shift);
        let (below, above) = tile.posterior.split_at(middle);
        let mut upper = Side::new::<S>(above.iter().copied());
        let mut lower = Side::new::<S>([0.0].into_iter().chain(below.iter().rev().copied()));
        for (places, words) in segment.tiles().zip(&mut words) {
            let mut weights = [0.0; TILE];
            weights[..places.len()].copy_from_slice(&block.weights[places.clone()]);
            // Weight × the mean level, and 1 for whoever is out of range.
            let mut means = [0.0; TILE];
            let mut lost = [0.0; TILE];
            tile.coefficients.sum(simd, words, lines_mut(&mut tile.features));
            for (at, sums) in cast_slice::<_, Four<S>>(&tile.features).iter().enumerate() {
                let mut up = *sums;
                let mut down = *sums;
                for i in 0..4 {
                    let held = simd.max_f64s(simd.min_f64s(sums[i], steepest), simd.neg_f64s(steepest));
                    up[i] = exp(simd, held);
                    down[i] = simd.div_f64s(simd.splat_f64s(1.0), up[i]);
                }
                let [of_upper, upper_slope] = upper.evaluate(simd, up);
                let [of_lower, lower_slope] = lower.evaluate(simd, down);
                let mut scales = [zero; 4];
                for i in 0..4 {
                    let normaliser =
                        simd.max_f64s(simd.add_f64s(of_upper[i], of_lower[i]), simd.splat_f64s(SAFE));
                    let logarithm = ln(simd, normaliser);
                    // What underflowed in w must be negligible even at the largest power.
                    let size = simd.abs_f64s(sums[i]);
                    let least = simd.mul_add_e_f64s(size, reach, simd.splat_f64s(SAFE.ln() + 1.0));
                    let sound = simd
                        .and_m64s(simd.less_than_f64s(size, steepest), simd.less_than_f64s(least, logarithm));
                    let vector = 4 * at + i;
                    let weight = simd.select_f64s(sound, cast_slice(&weights)[vector], zero);
                    cast_slice_mut(&mut weights)[vector] = weight;
                    cast_slice_mut(&mut lost)[vector] = simd.select_f64s(sound, zero, simd.splat_f64s(1.0));
                    let of_examinees = simd.mul_add_e_f64s(sums[i], reach, simd.add_f64s(logarithm, shift));
                    log_likelihood = simd.mul_add_e_f64s(weight, of_examinees, log_likelihood);
                    scales[i] = simd.div_f64s(weight, normaliser);
                    let rise = simd.sub_f64s(
                        simd.mul_f64s(up[i], upper_slope[i]),
                        simd.mul_f64s(down[i], lower_slope[i]),
                    );
                    cast_slice_mut(&mut means)[vector] =
                        simd.mul_add_e_f64s(scales[i], rise, simd.mul_f64s(weight, reach));
                }
                upper.add(simd, up, scales);
                lower.add(simd, down, scales);
            }
            if lost.iter().fold(false, |any, &lost| any | (lost > 0.0)) {
                underflowed.extend(places.zip(lost).filter(|&(_, lost)| lost > 0.0).map(|(place, _)| place));
            }
            moments.add(simd, &tile.coefficients, words, weights, &[means]);
        }
        let totals: Vec<f64> = lower.totals::<S>().rev().take(middle).chain(upper.totals::<S>()).collect();
        add(&mut all_groups, &totals);
        partial.totals.push((segment.group, totals));
    }
    add_counts(simd, &tile, packing, (&all_groups, &[]), &moments, partial);
    partial.log_likelihood += simd.reduce_sum_f64s(log_likelihood);
    underflowed
}
