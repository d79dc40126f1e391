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

#[inline(always)]
fn has_masks<S: Simd>() -> bool {
    S::F64_LANES == 8 && size_of::<S::m64s>() == 1
}

/// The bits of the tile's `i`th vector as a mask register, where the processor has those.
#[inline(always)]
fn mask<S: Simd>(word: &u32, i: usize) -> Option<S::m64s> {
    let byte = || checked::try_pod_read_unaligned(&bytemuck::bytes_of(word)[i..=i]).ok();
    has_masks::<S>().then(byte).flatten()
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

/// Adds the values of the examinees whose bit is set to a vector of running sums.
#[inline(always)]
pub(super) fn add_chosen<S: Simd>(simd: S, word: &u32, sums: &mut S::f64s, values: &Line) {
    let mut total = *sums;
    for (i, &value) in cast_slice(values).iter().enumerate() {
        total = add_where(simd, word, i, total, value);
    }
    *sums = total;
}

/// Four vectors of a tile's examinees, and their bits of every word, ready for many uses.
pub(super) struct Choices<S: Simd> {
    /// Where the processor has mask registers.
    masks: Vec<[S::m64s; 4]>,
    /// Elsewhere: the bits as zeros and ones, and their complements.
    indicators: Vec<[[S::f64s; 4]; 2]>,
}

impl<S: Simd> Choices<S> {
    #[inline(always)]
    pub fn new(simd: S, words: usize) -> Self {
        match mask::<S>(&0, 0) {
            Some(mask) => Self { masks: vec![[mask; 4]; words], indicators: Vec::new() },
            None => Self { masks: Vec::new(), indicators: vec![[[simd.splat_f64s(0.0); 4]; 2]; words] },
        }
    }

    /// Takes the tile's vectors from the `first`.
    #[inline(always)]
    pub fn unpack(&mut self, words: &[u32], first: usize) {
        for (word, masks) in words.iter().zip(&mut self.masks) {
            for (i, of_vector) in masks.iter_mut().enumerate() {
                *of_vector = mask::<S>(word, first + i).unwrap_or(*of_vector);
            }
        }
        for (&word, [set, unset]) in words.iter().zip(&mut self.indicators) {
            for i in 0..4 {
                set[i] = indicators::<S>(&word, first + i);
                unset[i] = indicators::<S>(&!word, first + i);
            }
        }
    }

    /// `product × factor` for the examinees whose bit of this word is set.
    #[inline(always)]
    pub fn multiply(&self, simd: S, word: usize, mut product: [S::f64s; 4], factor: f64) -> [S::f64s; 4] {
        let factor = simd.splat_f64s(factor);
        if has_masks::<S>() {
            for (product, &mask) in product.iter_mut().zip(&self.masks[word]) {
                *product = simd.select_f64s(mask, simd.mul_f64s(*product, factor), *product);
            }
        } else {
            let [set, unset] = &self.indicators[word];
            for i in 0..4 {
                product[i] = simd.mul_f64s(product[i], simd.mul_add_e_f64s(set[i], factor, unset[i]));
            }
        }
        product
    }

    /// Adds their values, which must be finite, to a vector of running sums.
    #[inline(always)]
    pub fn add(&self, simd: S, word: usize, mut sums: S::f64s, values: [S::f64s; 4]) -> S::f64s {
        if has_masks::<S>() {
            for (&value, &mask) in values.iter().zip(&self.masks[word]) {
                sums = simd.select_f64s(mask, simd.add_f64s(sums, value), sums);
            }
        } else {
            for (&value, &set) in values.iter().zip(&self.indicators[word][0]) {
                sums = simd.mul_add_e_f64s(set, value, sums);
            }
        }
        sums
    }
}
