//! The cross-products for standard errors.

use gdmkit_core::{Blocks, Directions, InformationRequest, Selection, Tables};
use numpy::{IntoPyArray, Ix2};
use pyo3::prelude::*;

use crate::arrays::{Array, Input, Vector};
use crate::model::Model;
use crate::responses::Responses;
use crate::run::run;

#[derive(FromPyObject)]
pub struct RequestFields<'py> {
    share: f64,
    columns: Vec<Option<usize>>,
    directions: Vec<(Vec<usize>, Input<'py, f64, Ix2>, Vector<'py>)>,
    sandwich: bool,
    /// The order of the whole matrix, or none for the blocks on its diagonal alone.
    size: Option<usize>,
}

#[pyfunction]
pub fn information<'py>(
    py: Python<'py>,
    model: &Model,
    parameters: Vector,
    responses: &Responses,
    request: RequestFields,
) -> PyResult<Array<'py>> {
    let parameters = parameters.as_slice()?;
    let RequestFields { share, columns, directions, sandwich, size } = request;
    let directions = directions.iter().map(|(columns, matrix, centre)| {
        Ok(Directions { columns: columns.clone(), matrix: matrix.as_slice()?, centre: centre.as_slice()? })
    });
    let directions = directions.collect::<PyResult<Vec<_>>>()?;
    let products = run(py, |interrupt| {
        let blocks = Blocks::new(&model.0, responses.0.clone(), &Selection::Thinned(share))?;
        let tables = Tables::new(&model.0, parameters)?;
        let request =
            InformationRequest { tables: &tables, columns: &columns, directions: &directions, sandwich };
        size.map_or_else(
            || request.separate(&blocks, interrupt),
            |size| request.joint(&blocks, size, interrupt),
        )
    })?;
    Ok(products.concat().into_pyarray(py))
}
