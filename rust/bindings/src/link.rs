//! A link, applied to many cells at once. Every matrix has a row for each cell.

use gdmkit_core as engine;
use numpy::{IntoPyArray, Ix2, PyArray2, PyArray3, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::Input;

type Matrix<'py> = Bound<'py, PyArray2<f64>>;

#[pyclass(frozen, eq, hash)]
#[derive(PartialEq, Hash)]
pub struct Link(pub engine::Link);

#[pymethods]
impl Link {
    #[new]
    pub fn new(name: &str) -> PyResult<Self> {
        engine::Link::named(name)
            .map(Self)
            .ok_or_else(|| PyValueError::new_err(format!("no link is called {name}")))
    }

    /// The number of predictors in a cell.
    fn predictors(&self, categories: usize) -> PyResult<usize> {
        if !self.0.admits(categories) {
            return Err(PyValueError::new_err(format!("{:?} cannot take {categories} categories", self.0)));
        }
        Ok(self.0.predictors(categories))
    }

    fn probabilities<'py>(
        &self,
        predictors: Input<'py, f64, Ix2>,
        categories: usize,
    ) -> PyResult<Matrix<'py>> {
        let mut log_p = vec![0.0; categories];
        by_cell(&predictors, self.predictors(categories)?, categories, |predictors, p| {
            self.0.probabilities(predictors, p, &mut log_p);
        })
    }

    /// ∂ log P / ∂ predictor: cells × categories × predictors.
    fn jacobian<'py>(
        &self,
        predictors: Input<'py, f64, Ix2>,
        categories: usize,
    ) -> PyResult<Bound<'py, PyArray3<f64>>> {
        let count = self.predictors(categories)?;
        let mut p = vec![0.0; categories];
        let mut log_p = vec![0.0; categories];
        let jacobians = by_cell(&predictors, count, categories * count, |predictors, jacobian| {
            self.0.probabilities(predictors, &mut p, &mut log_p);
            self.0.jacobian(predictors, &p, jacobian);
        })?;
        jacobians.reshape([predictors.shape()[0], categories, count])
    }

    fn invert<'py>(&self, probabilities: Input<'py, f64, Ix2>) -> PyResult<Matrix<'py>> {
        let categories = probabilities.shape()[1];
        by_cell(&probabilities, categories, self.predictors(categories)?, |p, out| self.0.invert(p, out))
    }

    fn start<'py>(&self, log_odds: Input<'py, f64, Ix2>) -> PyResult<Matrix<'py>> {
        let steps = log_odds.shape()[1];
        by_cell(&log_odds, steps, self.predictors(steps + 1)?, |log_odds, out| self.0.start(log_odds, out))
    }

    /// Rows of coefficients and a bound. A cell's probabilities lie between 0 and 1 if
    /// coefficients · predictors ≥ bound in each.
    fn inequalities<'py>(&self, py: Python<'py>, categories: usize) -> PyResult<Matrix<'py>> {
        let count = self.predictors(categories)?;
        let rows = self.0.inequalities(categories, 0.0);
        let mut matrix = vec![0.0; rows.len() * (count + 1)];
        for (row, line) in rows.iter().zip(matrix.chunks_exact_mut(count + 1)) {
            row.terms.iter().for_each(|&(predictor, coefficient)| line[predictor] = coefficient);
            line[count] = row.bound;
        }
        matrix.into_pyarray(py).reshape([rows.len(), count + 1])
    }
}

/// Turns each row of `columns` numbers into one of `results`.
fn by_cell<'py>(
    matrix: &Input<'py, f64, Ix2>,
    columns: usize,
    results: usize,
    mut apply: impl FnMut(&[f64], &mut [f64]),
) -> PyResult<Matrix<'py>> {
    let cells = matrix.shape()[0];
    if matrix.shape()[1] != columns {
        return Err(PyValueError::new_err(format!("a cell needs {columns} numbers")));
    }
    let mut out = vec![0.0; cells * results];
    for (row, out) in matrix.as_slice()?.chunks_exact(columns).zip(out.chunks_exact_mut(results)) {
        apply(row, out);
    }
    out.into_pyarray(matrix.py()).reshape([cells, results])
}
