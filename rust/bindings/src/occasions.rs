//! Examinees who were tested on several occasions.

use std::sync::Arc;

use gdmkit_core::{self as engine, Chain};
use numpy::IntoPyArray;
use pyo3::prelude::*;

use crate::arrays::{Array, Vector, range};
use crate::model::Model;
use crate::responses::Responses;
use crate::run::run;

/// The first occasion's distribution, and the transitions.
type ChainFields<'py> = (Vector<'py>, Vector<'py>);

fn chain<'a>((initial, transitions): &'a ChainFields) -> PyResult<Chain<'a>> {
    Ok(Chain { initial: initial.as_slice()?, transitions: transitions.as_slice()? })
}

#[pyclass(frozen)]
pub struct Occasions(Vec<Arc<engine::Responses>>);

impl Occasions {
    fn under<'a>(&self, model: &'a Model, parameters: &[f64]) -> engine::Result<engine::Occasions<'a>> {
        engine::Occasions::new(&model.0, parameters, self.0.clone())
    }
}

#[pymethods]
impl Occasions {
    #[new]
    fn new(responses: Vec<PyRef<Responses>>) -> Self {
        Self(responses.iter().map(|responses| responses.0.clone()).collect())
    }

    fn likelihoods<'py>(
        &self,
        py: Python<'py>,
        model: &Model,
        parameters: Vector,
        rows: (usize, usize),
    ) -> PyResult<Array<'py>> {
        let parameters = parameters.as_slice()?;
        let values = run(py, |interrupt| self.under(model, parameters)?.likelihoods(range(rows), interrupt))?;
        Ok(values.into_pyarray(py))
    }

    fn posteriors<'py>(
        &self,
        py: Python<'py>,
        model: &Model,
        parameters: Vector,
        fields: ChainFields,
        rows: (usize, usize),
    ) -> PyResult<Array<'py>> {
        let parameters = parameters.as_slice()?;
        let chain = chain(&fields)?;
        let values =
            run(py, |interrupt| self.under(model, parameters)?.posteriors(&chain, range(rows), interrupt))?;
        Ok(values.into_pyarray(py))
    }

    /// The log-likelihood, the totals of the first occasion's profiles and of the pairs, and the items' counts.
    fn statistics<'py>(
        &self,
        py: Python<'py>,
        model: &Model,
        parameters: Vector,
        fields: ChainFields,
        with_counts: bool,
    ) -> PyResult<(f64, Array<'py>, Array<'py>, Array<'py>)> {
        let parameters = parameters.as_slice()?;
        let chain = chain(&fields)?;
        let sums =
            run(py, |interrupt| self.under(model, parameters)?.statistics(&chain, with_counts, interrupt))?;
        let [initial, pairs, counts] =
            [sums.initial, sums.pairs, sums.counts].map(|sum| sum.into_pyarray(py));
        Ok((sums.log_likelihood, initial, pairs, counts))
    }
}
