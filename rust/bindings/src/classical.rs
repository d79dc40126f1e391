//! What the responses show without a model.

use gdmkit_core as engine;
use numpy::IntoPyArray;
use pyo3::prelude::*;

use crate::arrays::Array;
use crate::responses::Responses;
use crate::run::run;

#[pyfunction]
pub fn item_moments<'py>(
    py: Python<'py>,
    responses: &Responses,
    highest: Vec<f64>,
    complete: usize,
) -> PyResult<Array<'py>> {
    let moments = run(py, |interrupt| engine::item_moments(&responses.0, &highest, complete, interrupt))?;
    Ok(moments.into_flattened().into_pyarray(py))
}

#[pyfunction]
pub fn booklets(
    py: Python<'_>,
    responses: &Responses,
    items: usize,
) -> PyResult<Vec<(Vec<usize>, f64, f64)>> {
    let tallies = run(py, |_| Ok(engine::booklets(&responses.0, items)))?;
    Ok(tallies.into_iter().map(|tally| (tally.items, tally.examinees, tally.responses)).collect())
}
