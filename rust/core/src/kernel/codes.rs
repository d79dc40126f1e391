//! Tables with a row for each code of each chunk.

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Simd;

use super::Packing;
use super::batches::{BAND, NARROW};
use crate::math::simd::{Aligned, zeros};

pub(super) struct CodeTable<'a> {
    packing: &'a Packing,
    /// A whole number of vectors and, if it is wide enough for batches, of their bands.
    pub width: usize,
    pub values: Aligned,
}

/// Runs the body over a row of vectors in strips of `N`, as long as the registers allow.
macro_rules! in_strips {
    ($vectors:expr, |$at:ident, $n:ident| $body:expr) => {{
        let mut $at = 0;
        in_strips!(@ $vectors, $at, $n, $body, 8 4 2 1);
    }};
    (@ $vectors:expr, $at:ident, $n:ident, $body:expr, $($length:literal)*) => {$(
        while $vectors - $at >= $length {
            const $n: usize = $length;
            $body;
            $at += $length;
        }
    )*};
}

impl<'a> CodeTable<'a> {
    #[inline(always)]
    pub fn zero<S: Simd>(packing: &'a Packing, width: usize) -> Self {
        let width = width.max(1).next_multiple_of(if width > NARROW { BAND } else { S::F64_LANES });
        Self { packing, width, values: zeros(packing.codes() * width) }
    }

    /// Each row is the product of its items' rows. `fill` writes the row of an item's
    /// place and digit over one that changes nothing.
    #[inline(always)]
    pub fn build<S: Simd>(
        simd: S,
        packing: &'a Packing,
        width: usize,
        fill: impl Fn(usize, usize, &mut [f64]),
    ) -> Self {
        let mut table = Self::zero::<S>(packing, width);
        let width = table.width;
        let vectors = table.width / S::F64_LANES;
        let mut row = zeros(width);
        for chunk in &packing.chunks {
            let rows = &mut table.values[chunk.codes.start * width..chunk.codes.end * width];
            rows[..width].fill(1.0);
            let rows: &mut [S::f64s] = cast_slice_mut(rows);
            let mut filled = vectors;
            for place in chunk.places.clone() {
                for digit in (0..packing.radices[place]).rev() {
                    row.fill(1.0);
                    fill(place, digit, &mut row);
                    for start in (0..filled).step_by(vectors) {
                        for (i, &value) in cast_slice::<_, S::f64s>(&row).iter().enumerate() {
                            rows[digit * filled + start + i] = simd.mul_f64s(rows[start + i], value);
                        }
                    }
                }
                filled *= packing.radices[place];
            }
        }
        table
    }

    /// `out` = `first` times these rows.
    #[inline(always)]
    pub fn gather<S: Simd>(
        &self,
        simd: S,
        rows: impl Iterator<Item = usize> + Clone,
        first: &[f64],
        out: &mut [f64],
    ) {
        let values: &[S::f64s] = cast_slice(&self.values);
        let first: &[S::f64s] = cast_slice(first);
        let out: &mut [S::f64s] = cast_slice_mut(out);
        let vectors = self.width / S::F64_LANES;
        in_strips!(vectors, |at, N| {
            let mut strip: [S::f64s; N] = *first[at..].first_chunk().expect("as wide as the table");
            for row in rows.clone() {
                let row = &values[row * vectors + at..][..N];
                for i in 0..N {
                    strip[i] = simd.mul_f64s(strip[i], row[i]);
                }
            }
            out[at..at + N].copy_from_slice(&strip)
        });
    }

    /// Adds a posterior to these rows.
    #[inline(always)]
    pub fn scatter<S: Simd>(
        &mut self,
        simd: S,
        rows: impl Iterator<Item = usize> + Clone,
        posterior: &[f64],
    ) {
        let values: &mut [S::f64s] = cast_slice_mut(&mut self.values);
        let posterior: &[S::f64s] = cast_slice(posterior);
        let vectors = self.width / S::F64_LANES;
        in_strips!(vectors, |at, N| {
            let strip: [S::f64s; N] = *posterior[at..].first_chunk().expect("as wide as the table");
            for row in rows.clone() {
                let sums = &mut values[row * vectors + at..][..N];
                for i in 0..N {
                    sums[i] = simd.add_f64s(sums[i], strip[i]);
                }
            }
        });
    }

    /// For each item's place, the sum of the rows in which it has each digit: digits × width.
    #[inline(always)]
    pub fn fold<S: Simd>(mut self, simd: S) -> Vec<Vec<f64>> {
        let width = self.width;
        let vectors = self.width / S::F64_LANES;
        let mut folded: Vec<Vec<f64>> =
            self.packing.radices.iter().map(|radix| vec![0.0; radix * width]).collect();
        for chunk in &self.packing.chunks {
            let rows: &mut [S::f64s] = cast_slice_mut(&mut self.values[chunk.codes.start * width..]);
            let mut length = chunk.codes.len() * vectors;
            for place in chunk.places.clone().rev() {
                length /= self.packing.radices[place];
                let sums = S::as_mut_simd_f64s(&mut folded[place]).0;
                for (digit, sums) in sums.chunks_exact_mut(vectors).enumerate() {
                    for start in (0..length).step_by(vectors) {
                        for (i, sum) in sums.iter_mut().enumerate() {
                            let value = rows[digit * length + start + i];
                            *sum = simd.add_f64s(*sum, value);
                            if digit > 0 {
                                rows[start + i] = simd.add_f64s(rows[start + i], value);
                            }
                        }
                    }
                }
            }
        }
        folded
    }
}
