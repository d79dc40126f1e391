//! Items: a design, a link, and indices into the parameter vector.

use crate::model::link::{Cell, Link};

/// What items of one kind share. Each cell has as many predictors as the link takes.
#[derive(Clone, Debug)]
pub struct Design {
    pub link: Link,
    pub categories: usize,
    /// The lattice axes that the item depends on, ascending.
    pub axes: Vec<usize>,
    /// The cell of each combination of those axes' levels.
    pub cells: Vec<u32>,
    /// Predictors × parameters, row-major.
    pub matrix: Vec<f64>,
    pub offset: Vec<f64>,
    /// Rows of coefficients and a bound, each requiring coefficients · parameters ≥ bound.
    pub inequalities: Vec<f64>,
}

#[derive(Clone, Debug)]
pub struct Item {
    pub design: usize,
    /// Where each column of the design finds its value. Equal parameters share an index.
    pub parameters: Vec<usize>,
}

impl Design {
    pub fn width(&self) -> usize {
        self.matrix.len() / self.offset.len()
    }

    pub fn predictors_per_cell(&self) -> usize {
        self.link.predictors(self.categories)
    }

    pub fn cell_count(&self) -> usize {
        self.offset.len() / self.predictors_per_cell()
    }

    pub(crate) fn row(&self, predictor: usize) -> &[f64] {
        let width = self.width();
        &self.matrix[predictor * width..][..width]
    }

    pub(crate) fn predictors(&self, values: &[f64]) -> Vec<f64> {
        let mut predictors = self.offset.clone();
        if !values.is_empty() {
            for (predictor, row) in predictors.iter_mut().zip(self.matrix.chunks_exact(values.len())) {
                *predictor += row.iter().zip(values).map(|(a, b)| a * b).sum::<f64>();
            }
        }
        predictors
    }

    pub fn curves(&self, values: &[f64]) -> Curves {
        self.curves_at(self.predictors(values))
    }

    pub(crate) fn curves_at(&self, predictors: Vec<f64>) -> Curves {
        let mut p = vec![0.0; self.cell_count() * self.categories];
        let mut log_p = p.clone();
        let cells = p.chunks_exact_mut(self.categories).zip(log_p.chunks_exact_mut(self.categories));
        for (predictors, (p, log_p)) in predictors.chunks_exact(self.predictors_per_cell()).zip(cells) {
            self.link.probabilities(predictors, p, log_p);
        }
        Curves { predictors, p, log_p }
    }

    pub(crate) fn cells_at<'a>(&'a self, curves: &'a Curves) -> impl Iterator<Item = Cell<'a>> {
        let count = self.predictors_per_cell();
        let entries = count * self.width();
        let cells = curves.predictors.chunks_exact(count).zip(curves.p.chunks_exact(self.categories));
        cells.enumerate().map(move |(cell, (predictors, p))| Cell {
            predictors,
            p,
            design: &self.matrix[cell * entries..][..entries],
        })
    }

    /// The gradient of Σ counts × log p. The counts are cells × categories.
    pub(crate) fn gradient(&self, curves: &Curves, counts: &[f64]) -> Vec<f64> {
        let mut gradient = vec![0.0; self.width()];
        for (cell, counts) in self.cells_at(curves).zip(counts.chunks_exact(self.categories)) {
            self.link.add_gradient(cell, counts, &mut gradient);
        }
        gradient
    }

    /// Minus the Hessian of Σ counts × log p, or its expectation: the lower triangle of a square matrix.
    pub(crate) fn curvature(&self, curves: &Curves, counts: &[f64]) -> Vec<f64> {
        let width = self.width();
        let mut curvature = vec![0.0; width * width];
        let mut scratch = vec![0.0; 2 * width];
        let mut add_outer = |weight: f64, row: &[f64]| {
            for (i, &entry) in row.iter().enumerate().filter(|(_, entry)| **entry != 0.0) {
                let line = &mut curvature[i * width..=i * width + i];
                line.iter_mut().zip(row).for_each(|(sum, other)| *sum += weight * entry * other);
            }
        };
        for (cell, counts) in self.cells_at(curves).zip(counts.chunks_exact(self.categories)) {
            self.link.curvature(cell, counts, &mut scratch, &mut add_outer);
        }
        curvature
    }
}

/// An item at some parameters.
#[derive(Clone, Debug)]
pub struct Curves {
    /// Cells × predictors.
    pub predictors: Vec<f64>,
    /// The response probabilities and their logarithms, cells × categories.
    pub p: Vec<f64>,
    pub log_p: Vec<f64>,
}

impl Item {
    pub fn values(&self, parameters: &[f64]) -> Vec<f64> {
        self.parameters.iter().map(|&index| parameters[index]).collect()
    }
}
