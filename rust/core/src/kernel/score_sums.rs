//! The factorised kernel's pass over the items: from scores to a sum for each feature, and from each
//! feature's expectation back to the items' moments.

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Simd;

use super::Packing;
use super::bits::{Line, TILE, add_chosen, add_where};
use crate::math::simd::{Aligned, zeros};
use crate::model::additive::Additive;
use crate::model::tables::Tables;

/// A feature's sum if every digit is 0, and what each word adds to it.
#[derive(Clone, Default)]
struct Feature {
    base: f64,
    words: Vec<(usize, f64)>,
}

pub(super) struct Coefficients(Vec<Feature>);

impl Coefficients {
    pub fn new(tables: &Tables, additive: &Additive, packing: &Packing) -> Self {
        let mut features = vec![Feature::default(); additive.features()];
        let mut first = 0;
        for (&item, &radix) in packing.items.iter().zip(&packing.radices) {
            let rows = tables.terms(item).coefficients.chunks_exact(tables.model.categories(item));
            for (feature, row) in additive.of_item(tables.model, item).zip(rows) {
                // An omission, the last digit, has no coefficient.
                let change = |x: usize| (first + x - 1, row.get(x).unwrap_or(&0.0) - row[0]);
                features[feature].base += row[0];
                features[feature].words.extend((1..radix).map(change));
            }
            first += radix - 1;
        }
        Self(features)
    }

    /// Sets a line for each feature.
    #[inline(always)]
    pub fn sum<S: Simd>(&self, simd: S, words: &[u32], sums: &mut [Line]) {
        for (feature, line) in self.0.iter().zip(sums) {
            // Eight vectors at most stay in registers.
            let vectors = (TILE / S::F64_LANES).min(8);
            for (part, line) in cast_slice_mut::<_, S::f64s>(line).chunks_exact_mut(vectors).enumerate() {
                let mut sums = [simd.splat_f64s(feature.base); 8];
                for &(word, change) in &feature.words {
                    let word = &words[word];
                    let change = simd.splat_f64s(change);
                    for (i, sum) in sums.iter_mut().enumerate().take(vectors) {
                        *sum = add_where(simd, word, part * vectors + i, *sum, change);
                    }
                }
                line.copy_from_slice(&sums[..vectors]);
            }
        }
    }
}

/// A vector of running sums for each word, and for each word of each feature.
pub(super) struct Moments {
    mass: Aligned,
    moments: Aligned,
}

impl Moments {
    pub fn zero<S: Simd>(coefficients: &Coefficients, packing: &Packing) -> Self {
        let entries: usize = coefficients.0.iter().map(|feature| feature.words.len()).sum();
        Self { mass: zeros(packing.words.len() * S::F64_LANES), moments: zeros(entries * S::F64_LANES) }
    }

    #[inline(always)]
    pub fn add<S: Simd>(
        &mut self,
        simd: S,
        coefficients: &Coefficients,
        words: &[u32],
        weights: Line,
        expectations: &[Line],
    ) {
        for (word, mass) in words.iter().zip(cast_slice_mut(&mut self.mass)) {
            add_chosen(simd, word, mass, &weights);
        }
        let mut rest: &mut [S::f64s] = cast_slice_mut(&mut self.moments);
        for (feature, &line) in coefficients.0.iter().zip(expectations) {
            let of_feature = rest.split_off_mut(..feature.words.len()).expect("one for each");
            for (&(word, _), moment) in feature.words.iter().zip(of_feature) {
                add_chosen(simd, &words[word], moment, &line);
            }
        }
    }

    /// Each word's weight, and words × features.
    #[inline(always)]
    pub fn totals<S: Simd>(&self, simd: S, coefficients: &Coefficients) -> (Vec<f64>, Vec<f64>) {
        let mut mass = Vec::with_capacity(self.mass.len() / S::F64_LANES);
        for &sums in cast_slice(&self.mass) {
            mass.push(simd.reduce_sum_f64s(sums));
        }
        let width = coefficients.0.len().max(1);
        let mut moments = vec![0.0; mass.len() * width];
        let mut sums = cast_slice(&self.moments).iter();
        for (column, feature) in coefficients.0.iter().enumerate() {
            for (&(word, _), &sums) in feature.words.iter().zip(&mut sums) {
                moments[word * width + column] = simd.reduce_sum_f64s(sums);
            }
        }
        (mass, moments)
    }
}
