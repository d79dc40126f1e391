//! Weighted sums of a short vector and of its outer product: enough for any index that is a function
//! of means, and for its standard error by the delta method.

use crate::math::add;

/// What a row counts for in a sum, and in the variance of that sum.
#[derive(Clone, Copy, Debug)]
pub struct Weights {
    pub sum: f64,
    pub variance: f64,
}

/// For each outcome, Σ weights.sum × z and then the rows of Σ weights.variance × z zᵀ.
#[derive(Clone, Debug)]
pub struct Moments {
    pub outcomes: usize,
    pub length: usize,
    pub values: Vec<f64>,
}

impl Moments {
    pub fn zero(outcomes: usize, length: usize) -> Self {
        Self { outcomes, length, values: vec![0.0; outcomes * (length + 1) * length] }
    }

    #[inline]
    pub fn record<const N: usize>(&mut self, outcome: usize, weights: Weights, z: [f64; N]) {
        let rows = &mut self.values.as_chunks_mut::<N>().0[outcome * (N + 1)..][..N + 1];
        for i in 0..N {
            rows[0][i] += weights.sum * z[i];
            (0..N).for_each(|j| rows[i + 1][j] += weights.variance * z[i] * z[j]);
        }
    }

    pub fn record_slice(&mut self, outcome: usize, weights: Weights, z: &[f64]) {
        let factors = [weights.sum].into_iter().chain(z.iter().map(|entry| weights.variance * entry));
        for (row, factor) in
            self.values[outcome * (z.len() + 1) * z.len()..].chunks_exact_mut(z.len()).zip(factors)
        {
            row.iter_mut().zip(z).for_each(|(sum, entry)| *sum += factor * entry);
        }
    }
}

/// Adds one list of targets to another.
pub(crate) fn merge(into: &mut [Moments], other: &[Moments]) {
    into.iter_mut().zip(other).for_each(|(into, other)| add(&mut into.values, &other.values));
}
