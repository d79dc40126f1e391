//! The tabulated kernel's sums, for wide tables.
//!
//! A batch of examinees passes over the tables one band of columns at a time, since that much of every row
//! stays in the cache. On a trait's grid many bands of a posterior are negligible, and are not counted.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Simd;

use super::codes::CodeTable;
use super::{Packing, SAFE};
use crate::kernel::block::Block;
use crate::math::simd::{Aligned, add_scaled, ln, multiply, scale, sum, zeros};

/// A band with less than this share of a posterior is lost in the rounding of any count that matters.
const NEGLIGIBLE: f64 = 1e-14;
/// A batch's posteriors should stay in the cache too, but it must be long enough to reuse a band's rows.
const BATCH_BYTES: usize = 1 << 18;
const SHORTEST_BATCH: usize = 128;
/// The columns in a band.
pub(super) const BAND: usize = 16;
/// A table of no more columns stays in the cache as it is.
pub(super) const NARROW: usize = 2 * BAND;

pub(super) struct Batches {
    /// Where each chunk's rows start.
    starts: Vec<usize>,
    /// The number of rows in a table, and the most examinees in a batch.
    rows: usize,
    length: usize,
    /// Bands × rows.
    likelihoods: Aligned,
    counts: Aligned,
    /// Bands × examinees: the prior times the likelihood, and that band's sum.
    joint: Aligned,
    masses: Aligned,
    normalisers: Aligned,
    /// Weight / normaliser.
    scales: Aligned,
    kept: Vec<usize>,
}

/// From rows × columns of bands to columns × rows.
fn transpose_bands(matrix: &[f64], columns: usize, transposed: &mut [f64]) {
    let matrix = matrix.as_chunks::<BAND>().0;
    let rows = matrix.len() / columns;
    for (column, out) in transposed.as_chunks_mut::<BAND>().0.chunks_exact_mut(rows).enumerate() {
        out.iter_mut().zip(matrix[column..].iter().step_by(columns)).for_each(|(out, band)| *out = *band);
    }
}

impl Batches {
    /// None if the table is too narrow to gain by them.
    pub fn new(packing: &Packing, table: &CodeTable, examinees: usize) -> Option<Self> {
        let width = Some(table.width).filter(|&width| width > NARROW)?;
        let length = (BATCH_BYTES / size_of::<f64>() / width)
            .max(SHORTEST_BATCH)
            .min(examinees.max(1))
            .next_multiple_of(BAND);
        let mut likelihoods = zeros(table.values.len());
        transpose_bands(&table.values, width / BAND, &mut likelihoods);
        Some(Self {
            starts: packing.chunks.iter().map(|chunk| chunk.codes.start).collect(),
            rows: packing.codes(),
            length,
            counts: zeros(likelihoods.len()),
            likelihoods,
            joint: zeros(width * length),
            masses: zeros(width / BAND * length),
            normalisers: zeros(length),
            scales: zeros(length),
            kept: vec![0; length],
        })
    }

    /// Adds these places' posteriors to the counts and to `totals`, and returns their log-likelihood. The
    /// prior sums to `headroom`.
    #[inline(always)]
    pub fn add<S: Simd>(
        &mut self,
        simd: S,
        (block, places): (&Block, Range<usize>),
        (prior, headroom): (&[f64], f64),
        totals: &mut [f64],
        underflowed: &mut Vec<usize>,
    ) -> f64 {
        let chunks = self.starts.len();
        let mut log_likelihood = 0.0;
        for first in places.clone().step_by(self.length) {
            let batch = first..places.end.min(first + self.length);
            let codes = &block.packed.codes[batch.start * chunks..batch.end * chunks];
            self.gather(simd, codes, prior);
            let padded = batch.len().next_multiple_of(BAND);
            self.scales[..batch.len()].copy_from_slice(&block.weights[batch.clone()]);
            self.scales[batch.len()..padded].fill(0.0);
            self.normalisers[batch.len()..padded].fill(headroom);
            for (n, place) in batch.enumerate() {
                if self.normalisers[n] < SAFE {
                    underflowed.push(place);
                    self.normalisers[n] = headroom;
                    self.scales[n] = 0.0;
                }
            }
            let shift = simd.splat_f64s(headroom.ln());
            let mut total = simd.splat_f64s(0.0);
            let scales: &mut [S::f64s] = cast_slice_mut(&mut self.scales[..padded]);
            for (weight, &normaliser) in scales.iter_mut().zip(cast_slice(&self.normalisers)) {
                total = simd.mul_add_e_f64s(*weight, simd.sub_f64s(ln(simd, normaliser), shift), total);
                *weight = simd.div_f64s(*weight, normaliser);
            }
            log_likelihood += simd.reduce_sum_f64s(total);
            self.scatter(simd, codes, totals);
        }
        log_likelihood
    }

    #[inline(always)]
    fn gather<S: Simd>(&mut self, simd: S, codes: &[u8], prior: &[f64]) {
        let starts = &self.starts[..];
        let examinees = codes.len() / starts.len();
        let normalisers = &mut self.normalisers[..examinees];
        normalisers.fill(0.0);
        for (at, prior) in prior.as_chunks::<BAND>().0.iter().enumerate() {
            let table = &self.likelihoods.as_chunks::<BAND>().0[at * self.rows..][..self.rows];
            let joint = &mut self.joint.as_chunks_mut::<BAND>().0[at * self.length..];
            let masses = &mut self.masses[at * self.length..][..examinees];
            for ((codes, joint), mass) in codes.chunks_exact(starts.len()).zip(joint).zip(&mut *masses) {
                let mut band = *prior;
                for (&start, &code) in starts.iter().zip(codes) {
                    multiply(simd, &mut band, &table[start + code as usize]);
                }
                *mass = sum(simd, &band);
                *joint = band;
            }
            add_scaled(simd, normalisers, 1.0, masses);
        }
    }

    #[inline(always)]
    fn scatter<S: Simd>(&mut self, simd: S, codes: &[u8], totals: &mut [f64]) {
        let starts = &self.starts[..];
        let examinees = codes.len() / starts.len();
        let scales = &self.scales[..examinees];
        let normalisers = &self.normalisers[..examinees];
        for (at, totals) in totals.as_chunks_mut::<BAND>().0.iter_mut().enumerate() {
            let table = &mut self.counts.as_chunks_mut::<BAND>().0[at * self.rows..][..self.rows];
            let joint = &self.joint.as_chunks::<BAND>().0[at * self.length..][..examinees];
            let masses = &self.masses[at * self.length..][..examinees];
            // A list, since a branch on each examinee could not be predicted.
            let mut count = 0;
            let mut total = *totals;
            for n in 0..examinees {
                add_scaled(simd, &mut total, scales[n], &joint[n]);
                self.kept[count] = n;
                count += usize::from(masses[n] > NEGLIGIBLE * normalisers[n]);
            }
            *totals = total;
            for &n in &self.kept[..count] {
                let mut band = joint[n];
                scale(simd, &mut band, scales[n]);
                for (&start, &code) in starts.iter().zip(&codes[n * starts.len()..][..starts.len()]) {
                    let sums: &mut [S::f64s] = cast_slice_mut(&mut table[start + code as usize]);
                    for (sum, &p) in sums.iter_mut().zip(S::as_simd_f64s(&band).0) {
                        *sum = simd.add_f64s(*sum, p);
                    }
                }
            }
        }
    }

    pub fn write_counts(&self, table: &mut CodeTable) {
        transpose_bands(&self.counts, self.rows, &mut table.values);
    }
}
