//! The sums behind standard errors and intervals.

use std::collections::BTreeMap;

use gdmkit_core::{
    self as engine, Arrow, Blocks, DirectionValues, Directions, InformationRequest, Interrupt, Rule,
    Selection, Tables,
};
use numpy::{IntoPyArray, Ix2, PyArray2, PyArrayMethods};
use pyo3::prelude::*;

use crate::arrays::{Array, Input, Vector};
use crate::model::Model;
use crate::responses::{Responses, Sittings};
use crate::run::{here, run};
use crate::scoring::RuleFields;

type Matrix<'py> = Bound<'py, PyArray2<f64>>;

#[derive(FromPyObject)]
struct DirectionFields<'py> {
    centre: Vector<'py>,
    indicators: Option<Input<'py, u32>>,
    rows: Input<'py, f64, Ix2>,
    columns: Input<'py, f64, Ix2>,
    precisions: Vector<'py>,
}

impl DirectionFields<'_> {
    fn directions(&self) -> PyResult<Directions<'_>> {
        let values = match &self.indicators {
            Some(indicators) => DirectionValues::Indicators(indicators.as_slice()?),
            None => {
                DirectionValues::Products { rows: self.rows.as_slice()?, columns: self.columns.as_slice()? }
            }
        };
        Ok(Directions { values, centre: self.centre.as_slice()?, precisions: self.precisions.as_slice()? })
    }
}

#[derive(FromPyObject)]
pub struct RequestFields<'py> {
    parameters: Vector<'py>,
    columns: Vec<Option<usize>>,
    directions: Vec<DirectionFields<'py>>,
    rule: RuleFields,
    targets: Vec<usize>,
    fine_step: f64,
    coarse_step: f64,
    origins: Vec<f64>,
}

impl RequestFields<'_> {
    fn run<T: Send>(
        self,
        model: &Model,
        work: impl FnOnce(&InformationRequest, &Interrupt) -> engine::Result<T> + Send,
    ) -> PyResult<T> {
        let Self { parameters, columns, directions, rule, targets, fine_step, coarse_step, origins } = self;
        let py = parameters.py();
        let parameters = parameters.as_slice()?;
        let directions = &directions.iter().map(DirectionFields::directions).collect::<PyResult<Vec<_>>>()?;
        let rule = &Rule::try_from(rule)?;
        let (columns, targets, origins) = (&columns, &targets, &origins);
        run(py, |interrupt| {
            let tables = &Tables::new(&model.0, parameters)?;
            work(
                &InformationRequest {
                    tables,
                    columns,
                    directions,
                    rule,
                    targets,
                    fine_step,
                    coarse_step,
                    origins,
                },
                interrupt,
            )
        })
    }
}

fn matrix(py: Python<'_>, values: Vec<f64>, rows: usize) -> PyResult<Matrix<'_>> {
    let columns = values.len() / rows.max(1);
    values.into_pyarray(py).reshape([rows, columns])
}

type ArrowParts<'py> = (Matrix<'py>, BTreeMap<usize, Matrix<'py>>);

fn parts(py: Python<'_>, arrow: Arrow) -> PyResult<ArrowParts<'_>> {
    let groups = arrow.groups.into_iter().map(|(group, (own, border))| Ok((group, matrix(py, border, own)?)));
    Ok((matrix(py, arrow.items, arrow.shared)?, groups.collect::<PyResult<_>>()?))
}

/// The derivatives, the cross-products, and with sampling weights the cross-products under their squares.
#[pyfunction]
pub fn information<'py>(
    py: Python<'py>,
    model: &Model,
    request: RequestFields,
    responses: &Responses,
    share: f64,
) -> PyResult<Vec<ArrowParts<'py>>> {
    let sums = request.run(model, |request, interrupt| {
        request
            .information(&Blocks::new(&model.0, responses.0.clone(), &Selection::Thinned(share))?, interrupt)
    })?;
    let arrows = [sums.derivatives, sums.products].into_iter().chain(sums.squared_products);
    arrows.map(|arrow| parts(py, arrow)).collect()
}

#[pyfunction]
pub fn unit_totals<'py>(
    py: Python<'py>,
    model: &Model,
    request: RequestFields,
    responses: &Responses,
    units: Input<u32>,
) -> PyResult<Matrix<'py>> {
    let units = units.as_slice()?;
    let (totals, width) = request.run(model, |request, interrupt| {
        let directions = request.directions.iter().map(Directions::count).max().unwrap_or(0);
        let width = request.item_columns() + request.terms() + directions;
        let blocks = Blocks::new(&model.0, responses.0.clone(), &Selection::Rows(0..units.len()))?;
        Ok((request.unit_totals(&blocks, units, width, interrupt)?, width))
    })?;
    let rows = totals.len() / width;
    totals.into_pyarray(py).reshape([rows, width])
}

#[pyfunction]
pub fn retest_gradients<'py>(
    py: Python<'py>,
    model: &Model,
    request: RequestFields,
    sittings: &Sittings,
    draws: Vec<usize>,
    seed: u64,
) -> PyResult<BTreeMap<usize, (Array<'py>, Matrix<'py>)>> {
    let sums =
        request.run(model, |request, interrupt| request.retest(&sittings.0, &draws, seed, interrupt))?;
    let groups = sums.into_iter().map(|(group, sums)| {
        let gradients = matrix(py, sums.gradients, sums.totals.len())?;
        Ok((group, (sums.totals.into_pyarray(py), gradients)))
    });
    groups.collect()
}

#[pyfunction]
pub fn prior_information<'py>(
    py: Python<'py>,
    model: &Model,
    request: RequestFields,
    strength: f64,
) -> PyResult<Matrix<'py>> {
    let (information, size) =
        request.run(model, |request, _| Ok((request.prior_information(strength), request.item_columns())))?;
    matrix(py, information, size)
}

type Constraint = (Vec<(usize, f64)>, bool);

/// The terms of each equality and active bound, and whether it is an equality.
#[pyfunction]
pub fn held_constraints(model: &Model, parameters: Vector) -> PyResult<Vec<Constraint>> {
    let parameters = parameters.as_slice()?;
    let held = here(|| Ok(engine::held_constraints(&model.0, parameters)))?;
    Ok(held.into_iter().map(|constraint| (constraint.terms, constraint.equality)).collect())
}
