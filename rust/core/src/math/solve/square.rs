//! Small dense square matrices.

use std::ops::{Index, IndexMut};

use super::{Skyline, dot};

#[derive(Clone, Debug)]
pub(crate) struct Square {
    pub size: usize,
    /// Row by row.
    pub values: Vec<f64>,
}

impl Index<(usize, usize)> for Square {
    type Output = f64;

    #[inline(always)]
    fn index(&self, (row, column): (usize, usize)) -> &f64 {
        &self.values[row * self.size + column]
    }
}

impl IndexMut<(usize, usize)> for Square {
    #[inline(always)]
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut f64 {
        &mut self.values[row * self.size + column]
    }
}

impl Square {
    pub fn from_rows(values: Vec<f64>, size: usize) -> Self {
        Self { size, values }
    }

    pub fn zero(size: usize) -> Self {
        Self::from_rows(vec![0.0; size * size], size)
    }

    pub fn from_fn(size: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        Self::from_rows((0..size * size).map(|at| entry(at / size, at % size)).collect(), size)
    }

    pub fn add_scaled(&mut self, factor: f64, other: &Square) {
        self.values.iter_mut().zip(&other.values).for_each(|(sum, value)| *sum += factor * value);
    }

    /// Adds `weight × a bᵀ`.
    #[inline(always)]
    pub fn add_outer(&mut self, weight: f64, a: &[f64], b: &[f64]) {
        for (row, a) in self.values.chunks_exact_mut(self.size).zip(a) {
            row.iter_mut().zip(b).for_each(|(sum, b)| *sum += weight * a * b);
        }
    }

    /// `image` = this × `vector`.
    #[inline(always)]
    pub fn apply(&self, vector: &[f64], image: &mut [f64]) {
        self.values.chunks_exact(self.size).zip(image).for_each(|(row, entry)| *entry = dot(row, vector));
    }

    pub fn times(&self, other: &Square) -> Square {
        Self::from_fn(self.size, |i, j| (0..self.size).map(|k| self[(i, k)] * other[(k, j)]).sum())
    }

    /// The lower triangle of a symmetric matrix, ready to be factored.
    pub fn lower(&self) -> Skyline {
        let mut lower = Skyline::dense(self.size);
        (0..self.size).for_each(|i| (0..=i).for_each(|j| *lower.at(i, j) = self[(i, j)]));
        lower
    }

    /// Cholesky's L with L Lᵀ = this. None unless it is positive definite.
    pub fn root(&self) -> Option<Square> {
        let mut lower = self.lower();
        lower.factor().then_some(())?;
        let mut root = Self::zero(self.size);
        (0..self.size).for_each(|i| (0..=i).for_each(|j| root[(i, j)] = *lower.at(i, j)));
        Some(root)
    }

    /// None unless it is positive definite.
    pub fn inverse(&self) -> Option<Square> {
        let mut lower = self.lower();
        lower.factor().then_some(())?;
        let mut inverse = Self::from_fn(self.size, |i, j| f64::from(i == j));
        inverse.values.chunks_exact_mut(self.size).for_each(|row| lower.solve(row));
        Some(inverse)
    }
}
