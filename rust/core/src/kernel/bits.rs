//! A tile of examinees side by side in vectors, and a word with a bit for each of them.

use bytemuck::{cast_slice, checked, pod_read_unaligned};
use pulp::Simd;

/// Examinees in a tile.
pub(crate) const TILE: usize = u32::BITS as usize;

/// One number for each examinee of a tile.
pub(super) type Line = [f64; TILE];

pub(super) fn lines(values: &[f64]) -> &[Line] {
    values.as_chunks().0
}

pub(super) fn lines_mut(values: &mut [f64]) -> &mut [Line] {
    values.as_chunks_mut().0
}

/// The bits of the tile's `i`th vector as a mask register, where the processor has those.
#[inline(always)]
fn mask<S: Simd>(word: &u32, i: usize) -> Option<S::m64s> {
    let byte = || checked::try_pod_read_unaligned(&bytemuck::bytes_of(word)[i..=i]).ok();
    (S::F64_LANES == 8 && size_of::<S::m64s>() == 1).then(byte).flatten()
}

/// The same bits as zeros and ones.
#[inline(always)]
fn indicators<S: Simd>(word: &u32, i: usize) -> S::f64s {
    #[repr(align(64))]
    struct Table([[f64; 8]; 256]);
    static BYTES: Table = {
        let mut bytes = [[0.0; 8]; 256];
        let mut i = 0;
        while i < 8 * 256 {
            bytes[i / 8][i % 8] = ((i / 8) >> (i % 8) & 1) as f64;
            i += 1;
        }
        Table(bytes)
    };
    let bits = *word as usize >> (S::F64_LANES * i) & ((1 << S::F64_LANES) - 1);
    pod_read_unaligned(cast_slice(&BYTES.0[bits][..S::F64_LANES]))
}

/// `sum + value` for the examinees of the tile's `i`th vector whose bit is set. `value` must be finite.
#[inline(always)]
pub(super) fn add_where<S: Simd>(simd: S, word: &u32, i: usize, sum: S::f64s, value: S::f64s) -> S::f64s {
    match mask::<S>(word, i) {
        Some(mask) => simd.select_f64s(mask, simd.add_f64s(sum, value), sum),
        None => simd.mul_add_e_f64s(indicators::<S>(word, i), value, sum),
    }
}

#[inline(always)]
pub(super) fn multiply_where<S: Simd>(
    simd: S,
    word: &u32,
    i: usize,
    product: S::f64s,
    factor: S::f64s,
) -> S::f64s {
    match mask::<S>(word, i) {
        Some(mask) => simd.select_f64s(mask, simd.mul_f64s(product, factor), product),
        None => {
            let x = indicators::<S>(word, i);
            simd.mul_f64s(product, simd.mul_add_e_f64s(x, factor, simd.sub_f64s(simd.splat_f64s(1.0), x)))
        }
    }
}

/// Adds the values of the examinees whose bit is set to a vector of running sums.
#[inline(always)]
pub(super) fn add_chosen<S: Simd>(simd: S, word: &u32, sums: &mut S::f64s, values: &Line) {
    let mut total = *sums;
    for (i, &value) in cast_slice(values).iter().enumerate() {
        total = add_where(simd, word, i, total, value);
    }
    *sums = total;
}
