//! The kernel for additive designs.
//!
//! With the lattice as a matrix, a posterior is W ∘ u vᵀ: W depends on the booklet and the group, and u
//! and v on a few sums of the examinee's scores. The normaliser uᵀWv, the margins and the profile totals
//! are three matrix products over a tile of examinees. Only an examinee with omissions, whose W differs,
//! is expanded profile by profile.

use std::ops::Range;

use pulp::Simd;

use super::codes::CodeTable;
use super::itemwise::{add_slabs, add_to_slabs};
use super::kronecker::{Half, Line, TILE, lines, lines_mut};
use super::{Additive, Packing, SAFE, Visitor};
use crate::block::Block;
use crate::cells::CellMap;
use crate::simd::{Aligned, Strided, add_scaled, exp_relative, matmul, multiply, product, scale, sum, zeros};
use crate::statistics::{Partial, add};
use crate::tables::Tables;

/// What an omission changes: the item's normaliser comes back into W.
struct Omissions {
    /// For each code, a bit for each omitted item.
    masks: Vec<u8>,
    /// For each item's place, a slab of its normaliser relative to the largest, and that logarithm.
    slabs: Vec<(Vec<f64>, f64)>,
}

struct Tile<'a> {
    tables: &'a Tables<'a>,
    additive: &'a Additive,
    packing: &'a Packing,
    block: &'a Block,
    coefficients: CodeTable<'a>,
    /// Minus the sum of the booklet's normalisers, for each profile.
    booklet: Vec<f64>,
    omissions: Option<Omissions>,
    /// The length of a row of `w` and of `v_by_examinee`.
    width: usize,
    w: Aligned,
    w_shift: f64,
    u: Half,
    v: Half,
    v_by_examinee: Aligned,
    shifts: Line,
    /// A line for each feature: first the sums of coefficients, later the expectations.
    features: Aligned,
    row: Aligned,
    no_row: Aligned,
    /// One examinee's posterior, and the items omitted.
    posterior: Vec<f64>,
    omitted: Vec<(&'a CellMap, usize)>,
}

impl<'a> Tile<'a> {
    #[inline(always)]
    fn new<S: Simd>(simd: S, tables: &'a Tables<'a>, packing: &'a Packing, block: &'a Block) -> Self {
        let (model, lattice) = (tables.model, &tables.model.lattice);
        let (additive, halves) = (model.additive.as_ref().expect("an additive model"), lattice.halves());
        let coefficients =
            CodeTable::build::<S, false>(simd, packing, additive.features(), |place, digit, row| {
                let terms = tables.terms(packing.items[place]).coefficients.iter();
                terms.filter(|term| term.0 == digit).for_each(|&(_, feature, value)| row[feature] = value);
            });
        let mut by_map = vec![Vec::new(); model.maps.len()];
        for &item in &packing.items {
            by_map[model.map_index(item)].resize(model.map(item).count, 0.0);
            add(&mut by_map[model.map_index(item)], &tables.terms(item).normaliser);
        }
        let used = model.maps.iter().zip(&by_map).filter(|(_, sums)| !sums.is_empty());
        let slabs: Vec<_> = used.map(|(map, sums)| (map, map.slab(|cell| -sums[cell]))).collect();
        let mut booklet = vec![0.0; lattice.size()];
        add_slabs(simd, &slabs.iter().map(|(map, slab)| (*map, &slab[..])).collect::<Vec<_>>(), &mut booklet);

        let relative = |&item: &usize| {
            let normaliser = &tables.terms(item).normaliser;
            let largest = normaliser.iter().fold(f64::MIN, |a, &b| a.max(b));
            let factors: Vec<f64> = normaliser.iter().map(|value| (value - largest).exp()).collect();
            (model.map(item).slab(|cell| factors[cell]), largest)
        };
        let omissions =
            || Omissions { masks: packing.omissions(), slabs: packing.items.iter().map(relative).collect() };
        let width = halves.columns.next_multiple_of(4.max(2 * S::F64_LANES));
        Self {
            tables,
            additive,
            packing,
            block,
            booklet,
            omissions: packing.omits.then(omissions),
            width,
            w: zeros(halves.rows.next_multiple_of(4) * width),
            w_shift: 0.0,
            u: Half::new(lattice, additive, 0..halves.axis),
            v: Half::new(lattice, additive, halves.axis..lattice.shape.len()),
            v_by_examinee: zeros(TILE * width),
            shifts: [0.0; TILE],
            features: zeros(coefficients.width * TILE),
            row: zeros(coefficients.width),
            no_row: zeros(coefficients.width),
            coefficients,
            posterior: vec![0.0; lattice.size()],
            omitted: Vec::new(),
        }
    }

    #[inline(always)]
    fn codes(&self, place: usize) -> &'a [u8] {
        &self.block.codes[place * self.packing.chunks.len()..][..self.packing.chunks.len()]
    }

    #[inline(always)]
    fn enter_group<S: Simd>(&mut self, simd: S, group: usize) {
        self.posterior.copy_from_slice(&self.booklet);
        add_scaled(simd, &mut self.posterior, 1.0, self.tables.log_prior(group));
        self.w_shift = exp_relative(simd, &mut self.posterior);
        for (row, values) in self.w.chunks_exact_mut(self.width).zip(self.posterior.chunks_exact(self.v.size))
        {
            row[..values.len()].copy_from_slice(values);
        }
    }

    /// Computes u and v for up to a tile of places. The lanes beyond keep harmless old values.
    #[inline(always)]
    fn load<S: Simd>(&mut self, simd: S, places: Range<usize>) {
        for (n, place) in places.enumerate() {
            self.coefficients.gather::<S, false>(simd, self.codes(place), &self.no_row, &mut self.row);
            lines_mut(&mut self.features)
                .iter_mut()
                .zip(self.row.iter())
                .for_each(|(line, &sum)| line[n % TILE] = sum);
        }
        self.shifts = [self.w_shift; TILE];
        self.u.expand(simd, lines(&self.features), &mut self.shifts);
        self.v.expand(simd, lines(&self.features), &mut self.shifts);
        let (columns, rows) =
            (lines(&self.v.factors).as_chunks::<4>().0, self.v_by_examinee.chunks_exact_mut(self.width));
        for (n, row) in (0..TILE).zip(rows) {
            for (four, lines) in row.as_chunks_mut::<4>().0.iter_mut().zip(columns) {
                *four = [lines[0][n], lines[1][n], lines[2][n], lines[3][n]];
            }
        }
    }

    /// Leaves the posterior of the tile's examinee `n`, summing to `weight`, and returns the
    /// log-likelihood less the constants. None if it underflows.
    #[inline(always)]
    fn expand<S: Simd>(&mut self, simd: S, n: usize, place: usize, weight: f64) -> Option<f64> {
        let v = &self.v_by_examinee[n * self.width..][..self.v.size];
        let rows = self.posterior.chunks_exact_mut(v.len()).zip(self.w.chunks_exact(self.width));
        for ((posterior, w), u) in rows.zip(lines(&self.u.factors)) {
            product(simd, posterior, u[n], &w[..v.len()], v);
        }
        let mut shift = self.shifts[n];
        self.omitted.clear();
        if let Some(omissions) = &self.omissions {
            for (chunk, &code) in self.packing.chunks.iter().zip(self.codes(place)) {
                let mut mask = omissions.masks[chunk.codes.start + code as usize];
                while mask != 0 {
                    let at = chunk.places.start + mask.trailing_zeros() as usize;
                    let (map, (slab, largest)) =
                        (self.tables.model.map(self.packing.items[at]), &omissions.slabs[at]);
                    for (strip, posterior) in self.posterior.chunks_exact_mut(map.strips.columns).enumerate()
                    {
                        multiply(simd, posterior, &slab[map.strip(strip)]);
                    }
                    shift += largest;
                    self.omitted.push((map, at));
                    mask &= mask - 1;
                }
            }
        }
        let normaliser = sum(simd, &self.posterior);
        if normaliser < SAFE {
            return None;
        }
        scale(simd, &mut self.posterior, weight / normaliser);
        Some(shift + normaliser.ln())
    }
}

/// A block's running sums.
struct Sums<'a> {
    log_likelihood: f64,
    /// The weight, and the weighted expectations of the features, by code.
    mass: CodeTable<'a>,
    moments: CodeTable<'a>,
    /// The current group's totals: Σ weight × u vᵀ / normaliser, and those expanded one by one.
    outer: Aligned,
    expanded: Vec<f64>,
    /// For each item's place, a slab of the posteriors of those who omitted it.
    omitted: Vec<Vec<f64>>,
    left: Vec<usize>,
}

impl Sums<'_> {
    /// Sets the tile's margins by matrix products. Returns the weights, zero where none was used.
    #[inline(always)]
    fn multiply<S: Simd>(
        &mut self,
        simd: S,
        tile: &mut Tile,
        w_transposed: &[f64],
        places: Range<usize>,
    ) -> Line {
        let (u, v) = (&mut tile.u, &mut tile.v);
        let w = Strided { values: &tile.w, strides: [tile.width, 1] };
        matmul::<S, false>(simd, &mut u.margins, w, &v.factors[..v.size * TILE], TILE);
        let mut normalisers = [0.0; TILE];
        for (margin, factor) in lines_mut(&mut u.margins).iter_mut().zip(lines(&u.factors)) {
            multiply(simd, margin, factor);
            add_scaled(simd, &mut normalisers, 1.0, margin);
        }
        let (mut weights, mut scales) = ([0.0; TILE], [0.0; TILE]);
        for (n, place) in (0..TILE).zip(places) {
            if normalisers[n] < SAFE {
                self.left.push(place);
            } else {
                weights[n] = tile.block.weights[place];
                scales[n] = weights[n] / normalisers[n];
                self.log_likelihood += weights[n] * (tile.shifts[n] + normalisers[n].ln());
            }
        }
        for (margin, factor) in lines_mut(&mut u.margins).iter_mut().zip(lines_mut(&mut u.factors)) {
            multiply(simd, margin, &scales);
            multiply(simd, factor, &scales);
        }
        let w = Strided { values: w_transposed, strides: [u.size, 1] };
        matmul::<S, false>(simd, &mut v.margins, w, &u.factors[..u.size * TILE], TILE);
        multiply(simd, &mut v.margins, &v.factors);
        let scaled = Strided { values: &u.factors, strides: [TILE, 1] };
        matmul::<S, true>(simd, &mut self.outer, scaled, &tile.v_by_examinee, tile.width);
        weights
    }

    /// Sets the tile's margins an examinee at a time. Returns the weights, zero where none was used.
    #[inline(always)]
    fn expand<S: Simd>(&mut self, simd: S, tile: &mut Tile, places: Range<usize>) -> Line {
        let (mut weights, mut columns) = ([0.0; TILE], vec![0.0; tile.v.size]);
        for (n, place) in (0..TILE).zip(places) {
            let weight = tile.block.weights[place];
            let Some(log_likelihood) = tile.expand(simd, n, place, weight) else {
                self.left.push(place);
                continue;
            };
            weights[n] = weight;
            self.log_likelihood += weight * log_likelihood;
            add_scaled(simd, &mut self.expanded, 1.0, &tile.posterior);
            add_to_slabs(simd, &tile.posterior, &tile.omitted, &mut self.omitted);
            columns.fill(0.0);
            for (row, margin) in tile.posterior.chunks_exact(tile.v.size).zip(lines_mut(&mut tile.u.margins))
            {
                margin[n] = sum(simd, row);
                add_scaled(simd, &mut columns, 1.0, row);
            }
            lines_mut(&mut tile.v.margins)
                .iter_mut()
                .zip(&columns)
                .for_each(|(margin, &total)| margin[n] = total);
        }
        weights
    }

    #[inline(always)]
    fn scatter<S: Simd>(&mut self, simd: S, tile: &mut Tile, weights: &Line, places: Range<usize>) {
        tile.u.expect(simd, lines_mut(&mut tile.features));
        tile.v.expect(simd, lines_mut(&mut tile.features));
        for (n, place) in (0..TILE).zip(places).filter(|(n, _)| weights[*n] > 0.0) {
            tile.row.iter_mut().zip(lines(&tile.features)).for_each(|(entry, line)| *entry = line[n]);
            self.moments.scatter(simd, tile.codes(place), &tile.row);
            self.mass.scatter(pulp::Scalar, tile.codes(place), &[weights[n]]);
        }
        // The lanes that the next tile leaves unused must stay finite.
        tile.features.fill(0.0);
    }
}

fn tiles(places: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
    places.clone().step_by(TILE).map(|start| start..places.end.min(start + TILE))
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
    let (model, mut tile) = (tables.model, Tile::new(simd, tables, packing, block));
    let (rows, columns, width) = (tile.u.size, tile.v.size, tile.width);
    let mut sums = Sums {
        log_likelihood: 0.0,
        mass: CodeTable::zero::<pulp::Scalar>(packing, 1),
        moments: CodeTable::zero::<S>(packing, tile.coefficients.width),
        outer: zeros(tile.w.len()),
        expanded: Vec::new(),
        omitted: vec![Vec::new(); packing.items.len()],
        left: Vec::new(),
    };
    let (mut w_transposed, mut all_groups) = (vec![0.0; width * rows], vec![0.0; rows * columns]);
    for segment in &block.segments {
        tile.enter_group(simd, segment.group);
        transpose(&tile.w[..rows * width], width, &mut w_transposed);
        sums.outer.fill(0.0);
        sums.expanded = vec![0.0; rows * columns];
        for places in tiles(&segment.places) {
            tile.load(simd, places.clone());
            let weights = match tile.omissions {
                None => sums.multiply(simd, &mut tile, &w_transposed, places.clone()),
                Some(_) => sums.expand(simd, &mut tile, places.clone()),
            };
            sums.scatter(simd, &mut tile, &weights, places);
        }
        multiply(simd, &mut sums.outer, &tile.w);
        let mut totals = std::mem::take(&mut sums.expanded);
        totals
            .chunks_exact_mut(columns)
            .zip(sums.outer.chunks_exact(width))
            .for_each(|(row, outer)| add(row, outer));
        add(&mut all_groups, &totals);
        partial.totals.push((segment.group, totals));
    }

    let mut used: Vec<_> =
        packing.items.iter().map(|&item| (model.map(item), model.map_index(item))).collect();
    used.sort_by_key(|map| map.1);
    used.dedup_by_key(|map| map.1);
    let mut slabs = vec![Vec::new(); model.maps.len()];
    add_to_slabs(simd, &all_groups, &used, &mut slabs);
    let exposures: Vec<_> = model.maps.iter().zip(&slabs).map(|(map, slab)| map.totals(slab)).collect();
    let (mass, moments) = (sums.mass.fold(pulp::Scalar), sums.moments.fold(simd));
    for (place, &item) in packing.items.iter().enumerate() {
        let mut exposure = model.map(item).totals(&sums.omitted[place]);
        exposure
            .iter_mut()
            .zip(&exposures[model.map_index(item)])
            .for_each(|(omitted, all)| *omitted = all - *omitted);
        let item_sums = (&mass[place][..], &moments[place][..], tile.coefficients.width);
        partial.counts.push((item, tile.additive.stand_in_counts(model, item, &exposure, item_sums)));
        sums.log_likelihood += crate::solve::dot(&tables.terms(item).constants, &mass[place]);
    }
    partial.log_likelihood += sums.log_likelihood;
    sums.left
}

/// By bands, so that a large matrix is not read down its columns.
fn transpose(matrix: &[f64], width: usize, transposed: &mut [f64]) {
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
    let (mut tile, mut left) = (Tile::new(simd, tables, packing, block), Vec::new());
    for segment in &block.segments {
        tile.enter_group(simd, segment.group);
        for places in tiles(&segment.places) {
            tile.load(simd, places.clone());
            for (n, place) in places.enumerate() {
                match tile.expand(simd, n, place, 1.0) {
                    Some(_) => visit(place, &tile.posterior),
                    None => left.push(place),
                }
            }
        }
    }
    left
}
