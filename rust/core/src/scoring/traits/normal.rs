//! The prior of MAP: the normal density that has the mean and covariance of a prior on the grid.

use crate::math::solve::Skyline;
use crate::model::lattice::Lattice;

pub struct Normal {
    pub mean: Vec<f64>,
    /// The inverse of the covariance, row by row.
    pub precision: Vec<f64>,
}

impl Normal {
    pub fn like(lattice: &Lattice, prior: &[f64]) -> Self {
        let traits = lattice.skills();
        let value = |profile: usize, k: usize| lattice.scores[k][lattice.level(profile, k + 1)];
        let mean: Vec<f64> = (0..traits)
            .map(|k| prior.iter().enumerate().map(|(profile, p)| p * value(profile, k)).sum())
            .collect();
        let mut covariance = Skyline::dense(traits);
        let mut centred = vec![0.0; traits];
        for (profile, &p) in prior.iter().enumerate() {
            (0..traits).for_each(|k| centred[k] = value(profile, k) - mean[k]);
            covariance.add_outer(p, &centred);
        }
        Self { mean, precision: inverse(covariance, traits) }
    }
}

/// Row by row. A singular direction gets a vast value, and a matrix that is not finite gives NaN.
pub fn inverse(mut matrix: Skyline, size: usize) -> Vec<f64> {
    matrix.add_ridge(1e-12, 1e-12);
    if !matrix.factor() {
        return vec![f64::NAN; size * size];
    }
    let mut inverse = vec![0.0; size * size];
    for (k, row) in inverse.chunks_exact_mut(size).enumerate() {
        row[k] = 1.0;
        matrix.solve(row);
    }
    inverse
}
