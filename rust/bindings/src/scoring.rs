//! The model-based indices, simulation and plausible values.

use gdmkit_core::{self as engine, Method, Moments, Rule, Study, Tables};
use numpy::{IntoPyArray, PyArray3, PyArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::{Array, Input, Vector, range};
use crate::model::Model;
use crate::responses::{Responses, Sittings};
use crate::run::run;

#[derive(FromPyObject)]
pub struct RuleFields {
    method: String,
    cutoffs: Vec<Option<f64>>,
    indifference: f64,
    continuous: bool,
    shrinkages: Vec<f64>,
}

impl TryFrom<RuleFields> for Rule {
    type Error = PyErr;

    fn try_from(fields: RuleFields) -> PyResult<Self> {
        let RuleFields { method, cutoffs, indifference, continuous, shrinkages } = fields;
        let method = match method.as_str() {
            "map" => Method::Map,
            "marginal" => Method::Marginal,
            "mle" => Method::Mle,
            other => return Err(PyValueError::new_err(format!("no rule is called {other}"))),
        };
        Ok(Rule { method, cutoffs, indifference, continuous, shrinkages })
    }
}

pub type Targets<'py> = Vec<Bound<'py, PyArray3<f64>>>;

pub fn arrays(py: Python<'_>, targets: Vec<Moments>) -> PyResult<Targets<'_>> {
    targets
        .into_iter()
        .map(|m| m.values.into_pyarray(py).reshape([m.outcomes, m.length + 1, m.length]))
        .collect()
}

#[derive(FromPyObject)]
pub struct Sampling {
    draws: usize,
    seed: u64,
    /// Simulate even a test that is short enough to enumerate.
    always: bool,
}

#[pyfunction]
pub fn cui<'py>(
    py: Python<'py>,
    model: &Model,
    parameters: Vector,
    sittings: &Sittings,
    populations: Vector,
    rule: RuleFields,
    sampling: Sampling,
) -> PyResult<Vec<Targets<'py>>> {
    let parameters = parameters.as_slice()?;
    let populations = populations.as_slice()?;
    let rule = Rule::try_from(rule)?;
    let sums = run(py, |interrupt| {
        let tables = rule.tables(&model.0, parameters)?;
        let study = Study { tables: &tables, rule: &rule, sittings: &sittings.0, populations };
        if study.is_short() && !sampling.always {
            study.enumerate(interrupt)
        } else {
            study.simulate(sampling.draws, sampling.seed, interrupt)
        }
    })?;
    sums.into_iter().map(|targets| arrays(py, targets)).collect()
}

#[pyfunction]
pub fn simulate<'py>(
    py: Python<'py>,
    model: &Model,
    parameters: Vector,
    profiles: Input<u32>,
    seed: u64,
) -> PyResult<Array<'py, u8>> {
    let parameters = parameters.as_slice()?;
    let profiles = profiles.as_slice()?;
    let scores =
        run(py, |_| Ok(engine::simulate_scores(&Tables::new(&model.0, parameters)?, profiles, seed)))?;
    Ok(scores.into_pyarray(py))
}

#[pyfunction]
pub fn plausible<'py>(
    py: Python<'py>,
    model: &Model,
    parameters: Vector,
    responses: &Responses,
    rows: (usize, usize),
    continuous: bool,
    seed: u64,
) -> PyResult<Array<'py>> {
    let parameters = parameters.as_slice()?;
    let values = run(py, |interrupt| {
        let tables = Tables::new(&model.0, parameters)?;
        engine::plausible_values(&tables, responses.0.clone(), range(rows), continuous, seed, interrupt)
    })?;
    Ok(values.into_pyarray(py))
}
