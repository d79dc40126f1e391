//! Distributions whose logarithm is linear in products of one-skill functions (Xu and von Davier, 2008).
//!
//! Such a product is a row function times a column function of the lattice seen as a matrix, and few
//! column functions are distinct. No table of profiles × terms is ever made.

use pulp::Simd;

use crate::math::simd::{add_scaled, dot, exp_relative, product, vectors};
use crate::model::lattice::{Lattice, Split};

/// A product of factors, each a skill and a value for each of its levels.
pub type Term = Vec<(usize, Vec<f64>)>;

#[derive(Debug)]
pub(super) struct Features {
    halves: Split,
    /// For each term, its row function and the index of its column function.
    terms: Vec<(Vec<f64>, usize)>,
    columns: Vec<Vec<f64>>,
}

impl Features {
    pub fn new(lattice: &Lattice, terms: &[Term]) -> Self {
        let halves = lattice.halves();
        let mut features = Self { halves, terms: Vec::new(), columns: Vec::new() };
        for term in terms {
            let part = |profile: usize, leading: bool| {
                let factors = term.iter().filter(|(skill, _)| (skill + 1 < halves.axis) == leading);
                factors.map(|(skill, values)| values[lattice.level(profile, skill + 1)]).product()
            };
            let column: Vec<f64> = (0..halves.columns).map(|column| part(column, false)).collect();
            let index = features.columns.iter().position(|known| *known == column).unwrap_or_else(|| {
                features.columns.push(column);
                features.columns.len() - 1
            });
            features
                .terms
                .push(((0..halves.rows).map(|row| part(row * halves.columns, true)).collect(), index));
        }
        features
    }

    /// Numbers proportional to the probabilities.
    pub fn weights(&self, coefficients: &[f64], lattice: &Lattice) -> Vec<f64> {
        weights(self, coefficients, &lattice.admissible)
    }

    /// The gradient of Σ totals × log p in the coefficients, Σ totals × term − N E[term], and the
    /// information N Cov[terms] as a square matrix. N is Σ totals.
    pub fn derivatives(&self, p: &[f64], totals: &[f64]) -> (Vec<f64>, Vec<f64>) {
        derivatives(self, p, totals)
    }

    /// Σ table × term, for each term.
    #[inline(always)]
    fn sums<S: Simd>(&self, simd: S, table: &[f64]) -> Vec<f64> {
        let mut sums = vec![0.0; self.terms.len()];
        let mut by_column = vec![0.0; self.columns.len()];
        for (row, table) in table.chunks_exact(self.halves.columns).enumerate() {
            for (sum, column) in by_column.iter_mut().zip(&self.columns) {
                *sum = dot(simd, table, column);
            }
            for (sum, (rows, column)) in sums.iter_mut().zip(&self.terms) {
                *sum += rows[row] * by_column[*column];
            }
        }
        sums
    }
}

#[pulp::with_simd(weights = vectors())]
#[inline(always)]
fn weights_with<'a, S: Simd>(
    simd: S,
    features: &'a Features,
    coefficients: &'a [f64],
    admissible: &'a [bool],
) -> Vec<f64> {
    let mut logs: Vec<f64> = admissible.iter().map(|&ok| if ok { 0.0 } else { f64::NEG_INFINITY }).collect();
    for (row, logs) in logs.chunks_exact_mut(features.halves.columns).enumerate() {
        let mut by_column = vec![0.0; features.columns.len()];
        for ((rows, column), coefficient) in features.terms.iter().zip(coefficients) {
            by_column[*column] += coefficient * rows[row];
        }
        for (&factor, column) in by_column.iter().zip(&features.columns) {
            add_scaled(simd, logs, factor, column);
        }
    }
    exp_relative(simd, &mut logs);
    logs
}

#[pulp::with_simd(derivatives = vectors())]
#[inline(always)]
fn derivatives_with<'a, S: Simd>(
    simd: S,
    features: &'a Features,
    p: &'a [f64],
    totals: &'a [f64],
) -> (Vec<f64>, Vec<f64>) {
    let size = features.terms.len();
    let kinds = features.columns.len();
    let examinees = totals.iter().sum::<f64>();
    let observed = features.sums(simd, totals);
    let means = features.sums(simd, p);
    let mut information = vec![0.0; size * size];
    let mut weighted = vec![0.0; features.halves.columns];
    let mut pairs = vec![0.0; kinds * kinds];
    for (row, p) in p.chunks_exact(features.halves.columns).enumerate() {
        for (a, column) in features.columns.iter().enumerate() {
            product(simd, &mut weighted, 1.0, p, column);
            for b in 0..=a {
                pairs[a * kinds + b] = dot(simd, &weighted, &features.columns[b]);
                pairs[b * kinds + a] = pairs[a * kinds + b];
            }
        }
        let terms: Vec<(f64, usize)> =
            features.terms.iter().map(|(rows, column)| (rows[row], *column)).collect();
        for (line, &(left, a)) in information.chunks_exact_mut(size).zip(&terms) {
            line.iter_mut()
                .zip(&terms)
                .for_each(|(sum, &(right, b))| *sum += left * right * pairs[a * kinds + b]);
        }
    }
    for (line, mean) in information.chunks_exact_mut(size).zip(&means) {
        line.iter_mut()
            .zip(&means)
            .for_each(|(moment, other)| *moment = examinees * (*moment - mean * other));
    }
    (observed.iter().zip(&means).map(|(sum, mean)| sum - examinees * mean).collect(), information)
}
