//! The factors W, u and v of the factorised kernel, for a tile of examinees.

use pulp::Simd;

use super::bits::{Line, TILE, lines, lines_mut};
use super::itemwise::add_slabs;
use super::kronecker::Half;
use super::score_sums::Coefficients;
use super::{Packing, SAFE};
use crate::math::add;
use crate::math::simd::{
    Aligned, Strided, add_scaled, exp_relative, matmul, multiply, product, scale, sum, zeros,
};
use crate::model::additive::Additive;
use crate::model::cells::CellMap;
use crate::model::tables::Tables;

/// What the omission of an item changes: its normaliser comes back into W.
struct Omission<'a> {
    word: usize,
    map: &'a CellMap,
    /// The normaliser relative to the largest, and that logarithm.
    slab: Vec<f64>,
    largest: f64,
}

pub(super) struct Tile<'a> {
    pub tables: &'a Tables<'a>,
    pub additive: &'a Additive,
    pub coefficients: Coefficients,
    /// Minus the sum of the booklet's normalisers, for each profile.
    booklet: Vec<f64>,
    /// For each item's place, if the block has omissions.
    omissions: Vec<Omission<'a>>,
    /// The map and the place of each item that each examinee omitted.
    pub omitted: [Vec<(&'a CellMap, usize)>; TILE],
    /// The length of a row of `w` and of `v_by_examinee`.
    pub width: usize,
    pub w: Aligned,
    pub w_shift: f64,
    pub u: Half,
    pub v: Half,
    pub v_by_examinee: Aligned,
    pub shifts: Line,
    /// A line for each feature: first the sums of coefficients, later the expectations.
    pub features: Aligned,
    /// One examinee's posterior.
    pub posterior: Vec<f64>,
}

impl<'a> Tile<'a> {
    #[inline(always)]
    pub fn new<S: Simd>(simd: S, tables: &'a Tables<'a>, packing: &Packing) -> Self {
        let model = tables.model;
        let lattice = &tables.model.lattice;
        let additive = model.additive.as_ref().expect("an additive model");
        let halves = lattice.halves();
        let mut by_map = vec![Vec::new(); model.maps.len()];
        for &item in &packing.items {
            by_map[model.map_index(item)].resize(model.map(item).count, 0.0);
            add(&mut by_map[model.map_index(item)], &tables.terms(item).normaliser);
        }
        let used = model.maps.iter().zip(&by_map).filter(|(_, sums)| !sums.is_empty());
        let slabs: Vec<_> = used.map(|(map, sums)| (map, map.slab(|cell| -sums[cell]))).collect();
        let mut booklet = vec![0.0; lattice.size()];
        add_slabs(simd, &slabs.iter().map(|(map, slab)| (*map, &slab[..])).collect::<Vec<_>>(), &mut booklet);

        let omission = |(word, &(place, digit)): (usize, &(usize, usize))| {
            let item = Some(packing.items[place]).filter(|&item| digit == model.categories(item))?;
            let map = model.map(item);
            let normaliser = &tables.terms(item).normaliser;
            let largest = normaliser.iter().fold(f64::MIN, |a, &b| a.max(b));
            let factors: Vec<f64> = normaliser.iter().map(|value| (value - largest).exp()).collect();
            Some(Omission { word, map, slab: map.slab(|cell| factors[cell]), largest })
        };
        let pair = 4.max(2 * S::F64_LANES);
        // Long rows that lie a power of two apart would evict one another from the cache.
        let width = halves.columns.next_multiple_of(pair) + if halves.columns >= 256 { pair } else { 0 };
        Self {
            tables,
            additive,
            coefficients: Coefficients::new(tables, additive, packing),
            booklet,
            omissions: packing.words.iter().enumerate().filter_map(omission).collect(),
            omitted: Default::default(),
            width,
            w: zeros(halves.rows.next_multiple_of(4) * width),
            w_shift: 0.0,
            u: Half::new(lattice, additive, 0..halves.axis),
            v: Half::new(lattice, additive, halves.axis..lattice.shape.len()),
            v_by_examinee: zeros(TILE * width),
            shifts: [0.0; TILE],
            features: zeros(additive.features() * TILE),
            posterior: vec![0.0; lattice.size()],
        }
    }

    #[inline(always)]
    pub fn enter_group<S: Simd>(&mut self, simd: S, group: usize) {
        self.enter(simd, group, &[]);
    }

    /// Sets W, and leaves it in `posterior` too. It includes the curves of the `given` items and scores.
    #[inline(always)]
    pub fn enter<S: Simd>(&mut self, simd: S, group: usize, given: &[(usize, usize)]) {
        self.posterior.copy_from_slice(&self.booklet);
        for &(item, x) in given {
            let curve = (self.tables.model.map(item), &self.tables.log_slabs(item)[x][..]);
            add_slabs(simd, &[curve], &mut self.posterior);
        }
        add_scaled(simd, &mut self.posterior, 1.0, self.tables.log_prior(group));
        self.w_shift = exp_relative(simd, &mut self.posterior);
        let rows = self.w.chunks_exact_mut(self.width).zip(self.posterior.chunks_exact(self.v.size));
        rows.for_each(|(row, values)| row[..values.len()].copy_from_slice(values));
    }

    /// Computes u and v. Lanes that hold no examinee get those of scores that are all 0.
    #[inline(always)]
    pub fn load<S: Simd>(&mut self, simd: S, words: &[u32]) {
        self.load_shifted(simd, words, &[]);
    }

    /// Likewise, with `offsets` added to the sums of the features.
    #[inline(always)]
    pub fn load_shifted<S: Simd>(&mut self, simd: S, words: &[u32], offsets: &[f64]) {
        self.coefficients.sum(simd, words, lines_mut(&mut self.features));
        add_scaled(simd, &mut self.features, 1.0, offsets);
        self.shifts = [self.w_shift; TILE];
        self.u.expand(simd, lines(&self.features), &mut self.shifts);
        self.v.expand(simd, lines(&self.features), &mut self.shifts);
        for (n, rows) in self.v_by_examinee.chunks_exact_mut(4 * self.width).enumerate() {
            for (column, lines) in lines(&self.v.factors).as_chunks::<4>().0.iter().enumerate() {
                let square = [0, 1, 2, 3].map(|i| lines[i].as_chunks::<4>().0[n % (TILE / 4)]);
                for i in 0..4 {
                    rows[i * self.width + 4 * column..][..4].copy_from_slice(&square.map(|row| row[i]));
                }
            }
        }
        if !self.omissions.is_empty() {
            self.omitted.iter_mut().for_each(Vec::clear);
        }
        for (place, omission) in self.omissions.iter().enumerate() {
            let mut word = words[omission.word];
            while word != 0 {
                self.omitted[word.trailing_zeros() as usize].push((omission.map, place));
                word &= word - 1;
            }
        }
    }

    /// Each examinee's uᵀWv, from the rows' margins before u: those of `u.margins`, which are finished here.
    #[inline(always)]
    pub fn normalisers<S: Simd>(&mut self, simd: S) -> Line {
        let mut normalisers = [0.0; TILE];
        for (margin, factor) in lines_mut(&mut self.u.margins).iter_mut().zip(lines(&self.u.factors)) {
            multiply(simd, margin, factor);
            add_scaled(simd, &mut normalisers, 1.0, margin);
        }
        normalisers
    }

    /// Sets `u.margins` to W v.
    #[inline(always)]
    pub fn times_v<S: Simd>(&mut self, simd: S) {
        let w = Strided { values: &self.w, strides: [self.width, 1] };
        matmul::<S, false>(simd, &mut self.u.margins, w, &self.v.factors[..self.v.size * TILE], TILE);
    }

    /// Sets `posterior` to this multiple of W ∘ u vᵀ, for the tile's examinee `n`.
    #[inline(always)]
    pub fn spread<S: Simd>(&mut self, simd: S, n: usize, multiple: f64) {
        let v = &self.v_by_examinee[n * self.width..][..self.v.size];
        let rows = self.posterior.chunks_exact_mut(v.len()).zip(self.w.chunks_exact(self.width));
        for ((posterior, w), u) in rows.zip(lines(&self.u.factors)) {
            product(simd, posterior, multiple * u[n], &w[..v.len()], v);
        }
    }

    /// Leaves the posterior of the tile's examinee `n`, summing to `weight`, and returns its
    /// normaliser. None if that underflows.
    #[inline(always)]
    pub fn expand<S: Simd>(&mut self, simd: S, n: usize, weight: f64) -> Option<f64> {
        self.spread(simd, n, 1.0);
        for &(map, place) in &self.omitted[n] {
            let omission = &self.omissions[place];
            for (strip, posterior) in self.posterior.chunks_exact_mut(map.strips.columns).enumerate() {
                multiply(simd, posterior, &omission.slab[map.strip(strip)]);
            }
            self.shifts[n] += omission.largest;
        }
        let normaliser = sum(simd, &self.posterior);
        if normaliser < SAFE {
            return None;
        }
        scale(simd, &mut self.posterior, weight / normaliser);
        Some(normaliser)
    }
}
