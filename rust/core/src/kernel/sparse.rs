//! The factorised kernel's three products, where most of W is 0: under a hierarchy, or while profiles are
//! dormant.

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Simd;

use super::bits::TILE;
use super::tile::Tile;
use crate::math::simd::{Aligned, zeros};

/// On a smaller or a fuller W the dense products are as quick.
const FEWEST_PROFILES: usize = 128;
const MOST_FILLED: f64 = 0.7;

type Four<S> = [<S as Simd>::f64s; 4];

/// The entries of W that are not 0, a row or a column at a time.
#[derive(Default)]
struct Lines {
    /// Each entry's place within its line, and its value.
    entries: Vec<(usize, f64)>,
    ends: Vec<usize>,
}

impl Lines {
    fn new(matrix: &[f64], width: usize, lines: usize) -> Self {
        let mut of_matrix = Self::default();
        for line in matrix.chunks_exact(width).take(lines) {
            of_matrix.entries.extend(line.iter().copied().enumerate().filter(|&(_, w)| w > 0.0));
            of_matrix.ends.push(of_matrix.entries.len());
        }
        of_matrix
    }

    fn iter(&self) -> impl Iterator<Item = &[(usize, f64)]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.entries[start..end])
    }
}

pub(super) struct SparseW {
    rows: Lines,
    columns: Lines,
    /// For each entry of `columns`, a vector of running sums of u v.
    outer: Aligned,
}

#[inline(always)]
fn add_multiple<S: Simd>(simd: S, sums: &mut Four<S>, factor: f64, values: &Four<S>) {
    for i in 0..4 {
        sums[i] = simd.mul_add_e_f64s(simd.splat_f64s(factor), values[i], sums[i]);
    }
}

impl SparseW {
    /// None unless it gains.
    pub fn new<S: Simd>(tile: &Tile, w_transposed: &[f64]) -> Option<Self> {
        let profiles = tile.u.size * tile.v.size;
        let filled = tile.w.iter().filter(|&&w| w > 0.0).count();
        (profiles >= FEWEST_PROFILES && filled as f64 <= MOST_FILLED * profiles as f64).then(|| Self {
            rows: Lines::new(&tile.w, tile.width, tile.u.size),
            columns: Lines::new(w_transposed, tile.u.size, tile.v.size),
            outer: zeros(filled * S::F64_LANES),
        })
    }

    /// `margins` = W v.
    #[inline(always)]
    pub fn times_v<S: Simd>(&self, simd: S, v: &[f64], margins: &mut [f64]) {
        let parts = TILE / (4 * S::F64_LANES);
        let v: &[Four<S>] = cast_slice(v);
        for (row, margins) in
            self.rows.iter().zip(cast_slice_mut::<_, Four<S>>(margins).chunks_exact_mut(parts))
        {
            // Two entries at a time, since eight sums fill the FMA pipes.
            let (pairs, rest) = row.as_chunks::<2>();
            for (part, margin) in margins.iter_mut().enumerate() {
                let v = &v[part..];
                let mut even = [simd.splat_f64s(0.0); 4];
                let mut odd = even;
                for [(first, first_w), (second, second_w)] in pairs {
                    add_multiple(simd, &mut even, *first_w, &v[first * parts]);
                    add_multiple(simd, &mut odd, *second_w, &v[second * parts]);
                }
                for (column, w) in rest {
                    add_multiple(simd, &mut even, *w, &v[column * parts]);
                }
                add_multiple(simd, &mut even, 1.0, &odd);
                *margin = even;
            }
        }
    }

    /// `margins` = Wᵀ u. It also adds u vᵀ to the running sums.
    #[inline(always)]
    pub fn times_u<S: Simd>(&mut self, simd: S, u: &[f64], v: &[f64], margins: &mut [f64]) {
        let parts = TILE / (4 * S::F64_LANES);
        let u: &[Four<S>] = cast_slice(u);
        let v = cast_slice::<_, Four<S>>(v).chunks_exact(parts);
        let margins = cast_slice_mut::<_, Four<S>>(margins).chunks_exact_mut(parts);
        let mut rest: &mut [S::f64s] = cast_slice_mut(&mut self.outer);
        for ((column, v), margins) in self.columns.iter().zip(v).zip(margins) {
            let outer = rest.split_off_mut(..column.len()).expect("a vector for each entry");
            for (part, (&v, margin)) in v.iter().zip(margins).enumerate() {
                let u = &u[part..];
                let mut sums = [simd.splat_f64s(0.0); 4];
                for (&(row, w), outer) in column.iter().zip(&mut *outer) {
                    let u = u[row * parts];
                    add_multiple(simd, &mut sums, w, &u);
                    let mut total = *outer;
                    for i in 0..4 {
                        total = simd.mul_add_e_f64s(u[i], v[i], total);
                    }
                    *outer = total;
                }
                *margin = sums;
            }
        }
    }

    /// Writes the sums of u vᵀ into a matrix laid out like W.
    pub fn write_outer<S: Simd>(&self, outer: &mut [f64], width: usize) {
        let mut sums = self.outer.chunks_exact(S::F64_LANES);
        for (column, entries) in self.columns.iter().enumerate() {
            for (&(row, _), lanes) in entries.iter().zip(&mut sums) {
                outer[row * width + column] = lanes.iter().sum();
            }
        }
    }
}
