//! Blocks, and the EM loop's state.

use gdmkit_core::{self as engine, Interrupt, SearchOptions, Selection, State, Statistics, Tables, e_step};
use numpy::{IntoPyArray, PyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rayon::prelude::*;

use crate::arrays::{Array, Input, Vector};
use crate::model::Model;
use crate::responses::Responses;
use crate::run::{here, run};

/// A pass of fewer cycles ends about as soon as sleeping threads could wake.
const SHORT_PASS: f64 = 1e6;
/// Likewise an M-step on fewer counts.
const FEW_COUNTS: usize = 1800;

#[pyclass(frozen)]
pub struct Blocks(engine::Blocks);

#[pymethods]
impl Blocks {
    /// The merged rows of a share of the response patterns.
    #[new]
    fn new(py: Python, model: &Model, responses: &Responses, share: f64) -> PyResult<Self> {
        run(py, |_| engine::Blocks::new(&model.0, responses.0.clone(), &Selection::Share(share))).map(Self)
    }

    #[getter]
    fn sketch(&self) -> Vec<f64> {
        self.0.sketch.clone()
    }

    /// Roughly what a pass costs. It follows from the design, and not from the machine.
    #[getter]
    fn cycles(&self) -> f64 {
        self.0.cycles
    }

    /// The log-likelihood, the profile totals and the items' counts, end to end.
    fn statistics<'py>(&self, py: Python<'py>, model: &Model, parameters: Vector) -> PyResult<Array<'py>> {
        Ok(self.of_passes(py, model, vec![(parameters.as_slice()?, &[])])?.remove(0))
    }

    /// The same for several passes, each of parameters and the profiles to leave out.
    fn statistics_of_each<'py>(
        &self,
        py: Python<'py>,
        model: &Model,
        passes: Vec<(Vector, Input<u32>)>,
    ) -> PyResult<Vec<Array<'py>>> {
        let passes = passes.iter().map(|(point, dormant)| Ok((point.as_slice()?, dormant.as_slice()?)));
        self.of_passes(py, model, passes.collect::<PyResult<_>>()?)
    }
}

impl Blocks {
    /// The threads share out the passes too.
    fn of_passes<'py>(
        &self,
        py: Python<'py>,
        model: &Model,
        passes: Vec<(&[f64], &[u32])>,
    ) -> PyResult<Vec<Array<'py>>> {
        let sums = |(point, dormant), interrupt: &Interrupt| {
            let tables = Tables::new(&model.0, point)?.without(dormant)?;
            Ok(e_step(&tables, &self.0, interrupt)?.flatten())
        };
        let of_each: Vec<Vec<f64>> = match passes[..] {
            [pass] if self.0.cycles < SHORT_PASS => {
                vec![py.detach(|| here(|| sums(pass, &Interrupt::default())))?]
            }
            _ => run(py, |interrupt| {
                passes.into_par_iter().with_max_len(1).map(|pass| sums(pass, interrupt)).collect()
            })?,
        };
        Ok(of_each.into_iter().map(|statistics| statistics.into_pyarray(py)).collect())
    }
}

#[pyclass]
pub struct Em(engine::Em);

#[pymethods]
impl Em {
    #[new]
    fn new(model: &Model, start: Vector, tolerance: f64, prior: f64) -> PyResult<Self> {
        let start = start.as_slice()?;
        here(|| engine::Em::new(&model.0, start, SearchOptions { tolerance, prior })).map(Self)
    }

    fn copy(&self) -> Self {
        Self(self.0.clone())
    }

    fn restarted(&self, tolerance: f64, prior: f64) -> Self {
        let mut em = self.0.clone();
        em.restart(SearchOptions { tolerance, prior });
        Self(em)
    }

    fn scout(&self) -> Option<Self> {
        self.0.scout().map(Self)
    }

    #[getter]
    fn scouting(&self) -> bool {
        self.0.is_scouting()
    }

    fn follow(&mut self, scout: &Self) {
        self.0.follow(&scout.0);
    }

    fn advance(&mut self, py: Python, model: &Model, statistics: Vector) -> PyResult<()> {
        let statistics = statistics.as_slice()?;
        let mut advance = || self.0.advance(&model.0, Statistics::unflatten(&model.0, statistics)?);
        if model.0.count_size() < FEW_COUNTS { py.detach(|| here(advance)) } else { run(py, |_| advance()) }
    }

    /// Advances several runs, side by side on the threads.
    #[staticmethod]
    fn advance_each(
        py: Python,
        model: &Model,
        mut runs: Vec<PyRefMut<Self>>,
        statistics: Vec<Vector>,
    ) -> PyResult<()> {
        let statistics = statistics.iter().map(|sums| sums.as_slice()).collect::<Result<Vec<_>, _>>()?;
        let runs: Vec<&mut engine::Em> = runs.iter_mut().map(|run| &mut run.0).collect();
        run(py, |_| {
            let pairs = runs.into_par_iter().zip(statistics).with_max_len(1);
            pairs.try_for_each(|(run, sums)| run.advance(&model.0, Statistics::unflatten(&model.0, sums)?))
        })
    }

    #[getter]
    fn point<'py>(&self, py: Python<'py>) -> Array<'py> {
        PyArray1::from_slice(py, &self.0.point)
    }

    #[getter]
    fn dormant<'py>(&self, py: Python<'py>) -> Array<'py, u32> {
        PyArray1::from_slice(py, self.0.dormant())
    }

    #[getter]
    fn parameters<'py>(&self, py: Python<'py>) -> Array<'py> {
        PyArray1::from_slice(py, self.0.best().map_or(&self.0.point, |best| &best.parameters))
    }

    #[getter]
    fn log_likelihood(&self) -> f64 {
        self.0.best().map_or(f64::NEG_INFINITY, |best| best.log_likelihood)
    }

    #[getter]
    fn objective(&self) -> f64 {
        self.0.best().map_or(f64::NEG_INFINITY, |best| best.objective)
    }

    #[getter]
    fn iterations(&self) -> usize {
        self.0.iterations
    }

    #[getter]
    fn converged(&self) -> bool {
        self.0.state == State::Converged
    }

    #[getter]
    fn running(&self) -> bool {
        self.0.state == State::Running
    }

    /// Why the run has stalled, if it has.
    #[getter]
    fn stalled(&self) -> Option<String> {
        match self.0.state {
            State::Stalled(reason) => Some(reason.to_string()),
            State::Running | State::Converged => None,
        }
    }

    /// None stands for a log-likelihood that is not finite, which JSON cannot hold.
    #[getter]
    fn trace(&self) -> Vec<Option<f64>> {
        self.0.trace.iter().map(|&value| value.is_finite().then_some(value)).collect()
    }

    fn to_bytes(&self) -> PyResult<Vec<u8>> {
        postcard::to_stdvec(&self.0).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    #[staticmethod]
    fn from_bytes(bytes: &[u8]) -> PyResult<Self> {
        postcard::from_bytes(bytes).map(Self).map_err(|error| PyValueError::new_err(error.to_string()))
    }
}
