//! The kernel for additive designs.
//!
//! With the lattice as a matrix, a posterior is W ∘ u vᵀ: W depends on the booklet and the group, and u
//! and v on a few sums of the examinee's scores. The normaliser uᵀWv, the margins and the profile totals
//! are three matrix products over a tile of examinees. Only an examinee with omissions, whose W differs,
//! is expanded profile by profile.
//!
//! A few items may be exceptions, which are not additive. The block then has a segment for each pattern of
//! their scores, whose W includes their curves, and whose profile totals are their counts.

use std::ops::Range;

use bytemuck::cast_slice;
use pulp::Simd;

use super::bits::{Line, TILE, lines, lines_mut};
use super::itemwise::add_to_slabs;
use super::score_sums::Moments;
use super::sparse::SparseW;
use super::tile::Tile;
use super::tilted_tile::TiltedTile;
use super::{Packing, SAFE, Visitor};
use crate::data::responses::Responses;
use crate::kernel::block::Block;
use crate::math::add;
use crate::math::simd::{Aligned, Strided, add_scaled, ln, matmul, multiply, sum, zeros};
use crate::math::solve::dot;
use crate::model::Model;
use crate::model::statistics::Partial;
use crate::model::tables::Tables;

/// A block's running sums.
pub(super) struct Sums {
    /// The current group's totals: Σ weight × u vᵀ / normaliser, and those expanded one by one.
    outer: Aligned,
    expanded: Vec<f64>,
    /// If given, it makes the products, and keeps `outer` until the group ends.
    sparse: Option<SparseW>,
    columns: Vec<f64>,
    /// For each item's place, a slab of the posteriors of those who omitted it.
    omitted: Vec<Vec<f64>>,
    underflowed: Vec<usize>,
}

impl Sums {
    pub fn new(tile: &Tile, items: usize) -> Self {
        Self {
            outer: zeros(tile.w.len()),
            expanded: Vec::new(),
            sparse: None,
            columns: vec![0.0; tile.v.size],
            omitted: vec![Vec::new(); items],
            underflowed: Vec::new(),
        }
    }

    /// For the next group.
    #[inline(always)]
    pub fn restart(&mut self, tile: &Tile) {
        self.outer.fill(0.0);
        self.expanded = vec![0.0; tile.u.size * tile.v.size];
    }

    /// The group's total of each profile.
    #[inline(always)]
    pub fn totals<S: Simd>(&mut self, simd: S, tile: &Tile) -> Vec<f64> {
        if let Some(sparse) = self.sparse.take() {
            sparse.write_outer::<S>(&mut self.outer, tile.width);
        }
        multiply(simd, &mut self.outer, &tile.w);
        let mut totals = std::mem::take(&mut self.expanded);
        let rows = totals.chunks_exact_mut(tile.v.size).zip(self.outer.chunks_exact(tile.width));
        rows.for_each(|(row, outer)| add(row, outer));
        totals
    }

    /// Sets the tile's margins by matrix products, and returns the normalisers. Where one underflows,
    /// it becomes 1 and the weight 0.
    #[inline(always)]
    pub fn multiply<S: Simd>(
        &mut self,
        simd: S,
        tile: &mut Tile,
        w_transposed: &[f64],
        places: Range<usize>,
        weights: &mut Line,
    ) -> Line {
        match &self.sparse {
            Some(sparse) => sparse.times_v(simd, &tile.v.factors, &mut tile.u.margins),
            None => tile.times_v(simd),
        }
        let mut normalisers = tile.normalisers(simd);
        let u = &mut tile.u;
        let v = &mut tile.v;
        if normalisers.iter().fold(false, |any, &normaliser| any | (normaliser < SAFE)) {
            for (n, place) in places.enumerate() {
                if normalisers[n] < SAFE {
                    self.underflowed.push(place);
                }
            }
            for (normaliser, weight) in normalisers.iter_mut().zip(&mut *weights) {
                if *normaliser < SAFE {
                    *normaliser = 1.0;
                    *weight = 0.0;
                }
            }
        }
        let mut scales = *weights;
        scales.iter_mut().zip(normalisers).for_each(|(scale, normaliser)| *scale /= normaliser);
        for (margin, factor) in lines_mut(&mut u.margins).iter_mut().zip(lines_mut(&mut u.factors)) {
            multiply(simd, margin, &scales);
            multiply(simd, factor, &scales);
        }
        if let Some(sparse) = &mut self.sparse {
            sparse.times_u(simd, &u.factors, &v.factors, &mut v.margins);
        } else {
            let w = Strided { values: w_transposed, strides: [u.size, 1] };
            matmul::<S, false>(simd, &mut v.margins, w, &u.factors[..u.size * TILE], TILE);
            let scaled = Strided { values: &u.factors, strides: [TILE, 1] };
            matmul::<S, true>(simd, &mut self.outer, scaled, &tile.v_by_examinee, tile.width);
        }
        multiply(simd, &mut v.margins, &v.factors);
        normalisers
    }

    /// The same, an examinee at a time.
    #[inline(always)]
    fn expand<S: Simd>(
        &mut self,
        simd: S,
        tile: &mut Tile,
        places: Range<usize>,
        weights: &mut Line,
    ) -> Line {
        let mut normalisers = [1.0; TILE];
        tile.u.margins.fill(0.0);
        tile.v.margins.fill(0.0);
        for (n, place) in (0..TILE).zip(places) {
            let Some(normaliser) = tile.expand(simd, n, weights[n]) else {
                self.underflowed.push(place);
                weights[n] = 0.0;
                continue;
            };
            normalisers[n] = normaliser;
            add_scaled(simd, &mut self.expanded, 1.0, &tile.posterior);
            add_to_slabs(simd, &tile.posterior, &tile.omitted[n], &mut self.omitted);
            self.columns.fill(0.0);
            for (row, margin) in tile.posterior.chunks_exact(tile.v.size).zip(lines_mut(&mut tile.u.margins))
            {
                margin[n] = sum(simd, row);
                add_scaled(simd, &mut self.columns, 1.0, row);
            }
            let margins = lines_mut(&mut tile.v.margins).iter_mut();
            margins.zip(&self.columns).for_each(|(margin, &total)| margin[n] = total);
        }
        normalisers
    }
}

/// Returns the places that underflowed.
#[inline(always)]
pub(super) fn statistics<S: Simd>(
    simd: S,
    tables: &Tables,
    packing: &Packing,
    (responses, block): (&Responses, &Block),
    partial: &mut Partial,
) -> Vec<usize> {
    let model = tables.model;
    let mut tile = Tile::new(simd, tables, packing);
    let rows = tile.u.size;
    let columns = tile.v.size;
    let width = tile.width;
    let mut sums = Sums::new(&tile, packing.items.len());
    let mut tilted = TiltedTile::new(simd, tables);
    let mut w_transposed = vec![0.0; width * rows];
    let mut all_groups = vec![0.0; rows * columns];
    let mut moments = Moments::zero::<S>(&tile.coefficients, packing);
    let mut log_likelihood = simd.splat_f64s(0.0);
    let mut words = block.packed.words.chunks_exact(packing.words.len());
    for segment in &block.segments {
        tile.enter(simd, segment.group, &segment.given);
        transpose(&tile.w[..rows * width], width, &mut w_transposed);
        sums.restart(&tile);
        if !packing.omits {
            sums.sparse = SparseW::new::<S>(&tile, &w_transposed);
        }
        if let Some(tilted) = &mut tilted {
            tilted.enter_group(simd, segment.group);
        }
        for (places, words) in segment.tiles().zip(&mut words) {
            let mut weights = [0.0; TILE];
            weights[..places.len()].copy_from_slice(&block.weights[places.clone()]);
            let mut offsets: &[f64] = &[];
            if let Some(tilted) = &mut tilted {
                tilted.load(
                    simd,
                    (responses, &block.rows),
                    places.clone(),
                    &mut weights,
                    &mut sums.underflowed,
                );
                offsets = &tilted.offsets;
            }
            tile.load_shifted(simd, words, offsets);
            let normalisers = if packing.omits {
                sums.expand(simd, &mut tile, places, &mut weights)
            } else {
                sums.multiply(simd, &mut tile, &w_transposed, places, &mut weights)
            };
            let logarithms = cast_slice(&normalisers).iter().zip(cast_slice(&tile.shifts));
            for ((&normaliser, &shift), &weight) in logarithms.zip(cast_slice(&weights)) {
                let of_examinees = simd.add_f64s(ln(simd, normaliser), shift);
                log_likelihood = simd.mul_add_e_f64s(weight, of_examinees, log_likelihood);
            }
            tile.u.expect(simd, lines_mut(&mut tile.features));
            tile.v.expect(simd, lines_mut(&mut tile.features));
            moments.add(simd, &tile.coefficients, words, weights, lines(&tile.features));
            if let Some(tilted) = &mut tilted {
                tilted.add(simd, weights, lines(&tile.features));
            }
        }
        if let Some(tilted) = &mut tilted {
            tilted.leave_group(simd);
        }
        let totals = sums.totals(simd, &tile);
        add(&mut all_groups, &totals);
        for &given in &segment.given {
            partial.counts.push((given.0, counts_of_score(simd, model, given, &totals)));
        }
        partial.totals.push((segment.group, totals));
    }

    add_counts(simd, &tile, packing, (&all_groups, &sums.omitted), &moments, partial);
    partial.log_likelihood += simd.reduce_sum_f64s(log_likelihood);
    if let Some(tilted) = tilted {
        tilted.finish(partial);
        // An examinee may have been set aside both for the shifts and for the posterior.
        sums.underflowed.sort_unstable();
        sums.underflowed.dedup();
    }
    sums.underflowed
}

/// Adds the additive items' stand-in counts, and their constants' part in the log-likelihood. `omitted` is
/// as in `Sums`, or empty.
#[inline(always)]
pub(super) fn add_counts<S: Simd>(
    simd: S,
    tile: &Tile,
    packing: &Packing,
    (all_groups, omitted): (&[f64], &[Vec<f64>]),
    moments: &Moments,
    partial: &mut Partial,
) {
    let tables = tile.tables;
    let model = tables.model;
    let mut used: Vec<_> =
        packing.items.iter().map(|&item| (model.map(item), model.map_index(item))).collect();
    used.sort_by_key(|&(_, index)| index);
    used.dedup_by_key(|&mut (_, index)| index);
    let mut slabs = vec![Vec::new(); model.maps.len()];
    add_to_slabs(simd, all_groups, &used, &mut slabs);
    let exposures: Vec<_> = model.maps.iter().zip(&slabs).map(|(map, slab)| map.totals(slab)).collect();
    let (mass, moments) = moments.totals(simd, &tile.coefficients);
    let examinees = sum(simd, all_groups);
    let features = moments.len() / mass.len();
    let mut first = 0;
    for (place, &item) in packing.items.iter().enumerate() {
        if tile.additive.excepts(model, item) {
            first += packing.radices[place] - 1;
            continue;
        }
        let mut exposure = model.map(item).totals(omitted.get(place).map_or(&[], Vec::as_slice));
        exposure
            .iter_mut()
            .zip(&exposures[model.map_index(item)])
            .for_each(|(omitted, all)| *omitted = all - *omitted);
        let mass = &mass[first..][..packing.radices[place] - 1];
        let moments = &moments[first * features..];
        partial.counts.push((item, tile.additive.stand_in_counts(model, item, &exposure, mass, moments)));
        let constants = &tables.terms(item).constants;
        let scoring_zero = examinees - mass.iter().sum::<f64>();
        partial.log_likelihood += constants[0] * scoring_zero + dot(&constants[1..], mass);
        first += mass.len();
    }
}

/// The counts of an item on which all those with these profile totals had the score x.
#[inline(always)]
fn counts_of_score<S: Simd>(simd: S, model: &Model, (item, x): (usize, usize), totals: &[f64]) -> Vec<f64> {
    let map = model.map(item);
    let mut slab = [Vec::new()];
    add_to_slabs(simd, totals, &[(map, 0)], &mut slab);
    let mut counts = vec![0.0; model.count_range(item).len()];
    let of_score = counts[x..].iter_mut().step_by(model.categories(item));
    of_score.zip(map.totals(&slab[0])).for_each(|(count, total)| *count = total);
    counts
}

/// By bands, so that a large matrix is not read down its columns.
pub(super) fn transpose(matrix: &[f64], width: usize, transposed: &mut [f64]) {
    let rows = matrix.len() / width;
    for (band, matrix) in matrix.chunks(8 * width).enumerate() {
        for (column, out) in transposed.chunks_exact_mut(rows).enumerate() {
            out[8 * band..]
                .iter_mut()
                .zip(matrix.chunks_exact(width))
                .for_each(|(out, row)| *out = row[column]);
        }
    }
}

/// Returns the places that underflowed.
#[inline(always)]
pub(super) fn posteriors<S: Simd>(
    simd: S,
    tables: &Tables,
    packing: &Packing,
    block: &Block,
    visit: Visitor,
) -> Vec<usize> {
    let mut tile = Tile::new(simd, tables, packing);
    let mut underflowed = Vec::new();
    let mut words = block.packed.words.chunks_exact(packing.words.len());
    for segment in &block.segments {
        tile.enter(simd, segment.group, &segment.given);
        for (places, words) in segment.tiles().zip(&mut words) {
            tile.load(simd, words);
            let mut normalisers = [0.0; TILE];
            if !packing.omits {
                tile.times_v(simd);
                normalisers = tile.normalisers(simd);
            }
            for (n, place) in places.enumerate() {
                if normalisers[n] >= SAFE {
                    tile.spread(simd, n, normalisers[n].recip());
                } else if tile.expand(simd, n, 1.0).is_none() {
                    underflowed.push(place);
                    continue;
                }
                visit(place, &tile.posterior);
            }
        }
    }
    underflowed
}
