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
    #[inline]
    pub fn width(&self) -> usize {
        self.matrix.len() / self.offset.len()
    }

    #[inline]
    pub fn predictors_per_cell(&self) -> usize {
        self.link.predictors(self.categories)
    }

    #[inline]
    pub fn cell_count(&self) -> usize {
        self.offset.len() / self.predictors_per_cell()
    }

    pub(crate) fn row(&self, predictor: usize) -> &[f64] {
        let width = self.width();
        &self.matrix[predictor * width..][..width]
    }

    pub(crate) fn predictors(&self, values: &[f64]) -> Vec<f64> {
        let predictor = |(at, offset): (usize, &f64)| {
            let row = &self.matrix[at * values.len()..][..values.len()];
            offset + row.iter().zip(values).map(|(a, b)| a * b).sum::<f64>()
        };
        self.offset.iter().enumerate().map(predictor).collect()
    }

    pub fn curves(&self, values: &[f64]) -> Curves {
        self.curves_at(self.predictors(values))
    }

    pub(crate) fn curves_at(&self, predictors: Vec<f64>) -> Curves {
        let count = self.predictors_per_cell();
        let categories = self.categories;
        let cells = self.cell_count();
        let mut p = vec![0.0; cells * categories];
        let mut log_p = p.clone();
        for cell in 0..cells {
            let of_cell = cell * categories..(cell + 1) * categories;
            let predictors = &predictors[cell * count..][..count];
            self.link.probabilities(predictors, &mut p[of_cell.clone()], &mut log_p[of_cell]);
        }
        Curves { predictors, p, log_p }
    }

    #[inline]
    pub(crate) fn cells_at<'a>(&'a self, curves: &'a Curves) -> impl Iterator<Item = Cell<'a>> {
        let count = self.predictors_per_cell();
        let width = self.width();
        (0..self.cell_count()).map(move |cell| Cell {
            predictors: &curves.predictors[cell * count..][..count],
            p: &curves.p[cell * self.categories..][..self.categories],
            design: &self.matrix[cell * count * width..][..count * width],
            width,
        })
    }

    /// The gradient of Σ counts × log p. The counts are cells × categories.
    pub(crate) fn gradient(&self, curves: &Curves, counts: &[f64]) -> Vec<f64> {
        let mut gradient = vec![0.0; self.width()];
        for (at, cell) in self.cells_at(curves).enumerate() {
            self.link.add_gradient(cell, &counts[at * self.categories..][..self.categories], &mut gradient);
        }
        gradient
    }

    /// Minus the Hessian of Σ counts × log p, or its expectation: the lower triangle of a square matrix.
    pub(crate) fn curvature(&self, curves: &Curves, counts: &[f64]) -> Vec<f64> {
        let width = self.width();
        // One allocation, since they are much of the time that a small fit takes.
        let mut room = vec![0.0; width * (width + 2)];
        let (curvature, scratch) = room.split_at_mut(width * width);
        let mut add_outer = |weight: f64, row: &[f64]| {
            for (i, &entry) in row.iter().enumerate().filter(|(_, entry)| **entry != 0.0) {
                let line = &mut curvature[i * width..=i * width + i];
                line.iter_mut().zip(row).for_each(|(sum, other)| *sum += weight * entry * other);
            }
        };
        for (at, cell) in self.cells_at(curves).enumerate() {
            let counts = &counts[at * self.categories..][..self.categories];
            self.link.curvature(cell, counts, scratch, &mut add_outer);
        }
        room.truncate(width * width);
        room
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
