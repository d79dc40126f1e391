//! Cholesky factors of symmetric matrices whose rows start with zeros.
//!
//! Items that share a few parameters give an arrow-shaped Hessian, which this solves in linear time.

use super::dot;

/// A lower triangle. Row i is stored from column `first[i]` to the diagonal.
#[derive(Clone, Debug)]
pub(crate) struct Skyline {
    first: Vec<usize>,
    starts: Vec<usize>,
    values: Vec<f64>,
}

impl Skyline {
    pub fn new(first: Vec<usize>) -> Self {
        let mut starts = Vec::with_capacity(first.len() + 1);
        starts.push(0);
        for (row, first) in first.iter().enumerate() {
            starts.push(starts[row] + row + 1 - first);
        }
        Self { values: vec![0.0; starts[first.len()]], first, starts }
    }

    pub fn dense(size: usize) -> Self {
        Self::new(vec![0; size])
    }

    pub fn identity(size: usize) -> Self {
        let mut identity = Self::new((0..size).collect());
        identity.values.fill(1.0);
        identity
    }

    pub fn at(&mut self, row: usize, column: usize) -> &mut f64 {
        let (row, column) = (row.max(column), row.min(column));
        &mut self.values[self.starts[row] + column - self.first[row]]
    }

    /// Adds `weight × v vᵀ` to a dense matrix.
    pub fn add_outer(&mut self, weight: f64, v: &[f64]) {
        for (row, entry) in v.iter().enumerate() {
            let line = &mut self.values[self.starts[row]..self.starts[row + 1]];
            line.iter_mut().zip(v).for_each(|(sum, other)| *sum += weight * entry * other);
        }
    }

    /// Enlarges the diagonal, so that directions without information take no step.
    pub fn add_ridge(&mut self, relative: f64, absolute: f64) {
        for &end in &self.starts[1..] {
            self.values[end - 1] += relative * self.values[end - 1].abs() + absolute;
        }
    }

    /// Replaces the matrix by its factor. False if it is not positive definite.
    pub fn factor(&mut self) -> bool {
        for i in 0..self.first.len() {
            let (above, rest) = self.values.split_at_mut(self.starts[i]);
            let first = self.first[i];
            let row = &mut rest[..i + 1 - first];
            for j in first..i {
                let other = &above[self.starts[j]..self.starts[j + 1]];
                let from = first.max(self.first[j]);
                let known = dot(&row[from - first..j - first], &other[from - self.first[j]..]);
                row[j - first] = (row[j - first] - known) / other[other.len() - 1];
            }
            let (diagonal, left) = row.split_last_mut().expect("a row holds its diagonal");
            let pivot = *diagonal - dot(left, left);
            if pivot.is_nan() || pivot <= 1e-13 * diagonal.abs() {
                return false;
            }
            *diagonal = pivot.sqrt();
        }
        true
    }

    /// Solves in place with a factored matrix.
    pub fn solve(&self, x: &mut [f64]) {
        let row =
            |i: usize| self.values[self.starts[i]..self.starts[i + 1]].split_last().expect("a diagonal");
        for i in 0..x.len() {
            let (diagonal, left) = row(i);
            x[i] = (x[i] - dot(left, &x[self.first[i]..i])) / diagonal;
        }
        for i in (0..x.len()).rev() {
            let (diagonal, left) = row(i);
            x[i] /= diagonal;
            let solved = x[i];
            x[self.first[i]..i].iter_mut().zip(left).for_each(|(x, entry)| *x -= entry * solved);
        }
    }
}
