//! Packed scores, and the examinees that they belong to.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use gdmkit_core::{self as engine, MAX_CATEGORIES, MISSING, Sitting, answered, items_of, linked_items};
use numpy::{IntoPyArray, Ix2, PyArray1, PyArray2, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::{Array, Input, Vector};
use crate::run::{here, run};

#[pyclass(name = "PackedScores", module = "gdmkit._core")]
#[derive(Default)]
pub struct Scores(Arc<engine::Scores>);

#[pymethods]
impl Scores {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn __getstate__(&self) -> PyResult<Vec<u8>> {
        postcard::to_stdvec(&*self.0).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn __setstate__(&mut self, state: &[u8]) -> PyResult<()> {
        self.0 =
            Arc::new(postcard::from_bytes(state).map_err(|error| PyValueError::new_err(error.to_string()))?);
        Ok(())
    }

    fn append_dense(&mut self, py: Python, scores: &Bound<PyArray2<u8>>) -> PyResult<()> {
        let items = scores.shape()[1];
        // Readers give scores column by column, and their transpose needs no copy.
        let by_column = scores.is_fortran_contiguous() && !scores.is_c_contiguous();
        let scores: Input<u8, Ix2> =
            if by_column { scores.getattr("T")?.extract()? } else { scores.extract()? };
        let values = scores.as_slice()?;
        run(py, |_| Arc::make_mut(&mut self.0).extend_dense(values, items, by_column))
    }

    fn append_sparse(
        &mut self,
        py: Python,
        offsets: Input<u64>,
        items: Input<u32>,
        scores: Input<u8>,
    ) -> PyResult<()> {
        let offsets = offsets.as_slice()?;
        let items = items.as_slice()?;
        let scores = scores.as_slice()?;
        let row = |row: usize| {
            (offsets[row] as usize..offsets[row + 1] as usize).map(|i| (items[i] as usize, scores[i]))
        };
        run(py, |_| {
            Arc::make_mut(&mut self.0).extend(offsets.len() - 1, |mut rows, part| {
                rows.try_for_each(|n| part.push_responses(row(n)))
            })
        })
    }

    fn counts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray2<i64>>> {
        let counts = self.0.counts();
        PyArray1::from_iter(py, counts.iter().map(|&count| count as i64))
            .reshape([counts.len() / MAX_CATEGORIES, MAX_CATEGORIES])
    }

    fn answered<'py>(&self, py: Python<'py>) -> Array<'py, u32> {
        PyArray1::from_iter(py, (0..self.0.rows()).map(|row| answered(self.0.record(row).runs()) as u32))
    }

    /// For each of some rows, the points earned and the points possible on the items that it has.
    fn points<'py>(
        &self,
        py: Python<'py>,
        start: usize,
        stop: usize,
        highest: Vec<u32>,
    ) -> PyResult<Array<'py, u32>> {
        let mut scores = Vec::new();
        let of_row = |row: usize| {
            let record = self.0.record(row);
            record.unpack(&mut scores);
            let earned: u32 = scores.iter().map(|&score| u32::from(score)).sum();
            [earned, items_of(record.runs()).map(|item| highest[item]).sum()]
        };
        let points: Vec<[u32; 2]> = here(|| Ok((start..stop).map(of_row).collect()))?;
        Ok(points.into_flattened().into_pyarray(py))
    }

    /// Some rows as a matrix, row by row.
    fn dense<'py>(
        &self,
        py: Python<'py>,
        start: usize,
        stop: usize,
        items: usize,
    ) -> PyResult<Array<'py, u8>> {
        let mut matrix = vec![MISSING; (stop - start) * items];
        let mut scratch = Vec::new();
        here(|| {
            for (row, cells) in (start..stop).zip(matrix.chunks_exact_mut(items)) {
                self.0.record(row).responses(&mut scratch).for_each(|(item, x)| cells[item] = x as u8);
            }
            Ok(())
        })?;
        Ok(matrix.into_pyarray(py))
    }
}

#[pyclass(module = "gdmkit._core")]
pub struct Covariates(Arc<engine::Covariates>);

#[pymethods]
impl Covariates {
    #[new]
    #[pyo3(signature = (rows = 0, width = 0))]
    fn new(rows: usize, width: usize) -> Self {
        Self(Arc::new(engine::Covariates::new(rows, width)))
    }

    fn __getstate__(&self) -> PyResult<Vec<u8>> {
        postcard::to_stdvec(&*self.0).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn __setstate__(&mut self, state: &[u8]) -> PyResult<()> {
        self.0 =
            Arc::new(postcard::from_bytes(state).map_err(|error| PyValueError::new_err(error.to_string()))?);
        Ok(())
    }

    fn append(&mut self, rows: Input<f32, Ix2>) -> PyResult<()> {
        let rows = rows.as_slice()?;
        here(|| Arc::make_mut(&mut self.0).extend(rows))
    }
}

#[pyclass(frozen)]
pub struct Responses(pub Arc<engine::Responses>);

#[pymethods]
impl Responses {
    #[new]
    #[pyo3(signature = (scores, groups, weights, frequencies, covariates = None))]
    fn new(
        scores: &Scores,
        groups: Option<Input<u16>>,
        weights: Option<Vector>,
        frequencies: Option<Vector>,
        covariates: Option<&Covariates>,
    ) -> PyResult<Self> {
        Ok(Self(Arc::new(engine::Responses {
            scores: scores.0.clone(),
            groups: groups.map(|groups| groups.to_vec()).transpose()?,
            weights: weights.map(|weights| weights.to_vec()).transpose()?,
            frequencies: frequencies.map(|frequencies| frequencies.to_vec()).transpose()?,
            covariates: covariates.map(|covariates| covariates.0.clone()),
        })))
    }

    /// The scores under new item numbers: `by_group` for an (item, group) in it, otherwise `targets`.
    fn renumbered(
        &self,
        py: Python,
        targets: Vec<Option<usize>>,
        by_group: HashMap<(usize, usize), Option<usize>>,
    ) -> PyResult<Scores> {
        let target =
            |item: usize, group: usize| by_group.get(&(item, group)).copied().unwrap_or(targets[item]);
        run(py, |_| self.0.renumbered(target)).map(|scores| Scores(Arc::new(scores)))
    }

    fn weighted_counts<'py>(&self, py: Python<'py>, items: usize) -> PyResult<Bound<'py, PyArray2<f64>>> {
        run(py, |_| Ok(self.0.weighted_counts(items)))?.into_pyarray(py).reshape([items, MAX_CATEGORIES])
    }

    fn sittings(&self, py: Python) -> PyResult<Sittings> {
        run(py, |_| Ok(Sittings(self.0.sittings())))
    }
}

/// Who answered which items.
#[pyclass(frozen)]
pub struct Sittings(pub Vec<Sitting>);

type SittingFields = (usize, Vec<[u16; 2]>, f64);

#[pymethods]
impl Sittings {
    /// From (group, runs, weight) in any order. Equal ones are added up.
    #[new]
    fn new(list: Vec<SittingFields>) -> Self {
        let mut weights = BTreeMap::<_, f64>::new();
        for (group, runs, weight) in list {
            *weights.entry((group, runs)).or_default() += weight;
        }
        Self(weights.into_iter().map(|((group, runs), weight)| Sitting { group, runs, weight }).collect())
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn to_list(&self) -> Vec<SittingFields> {
        self.0.iter().map(|sitting| (sitting.group, sitting.runs.clone(), sitting.weight)).collect()
    }

    fn linked_items(&self, items: usize) -> PyResult<Vec<usize>> {
        here(|| Ok(linked_items(&self.0, items)))
    }

    /// The weight of those who answered each item, groups × items.
    fn exposure<'py>(&self, py: Python<'py>, groups: usize, items: usize) -> PyResult<Array<'py>> {
        let mut exposure = vec![0.0; groups * items];
        here(|| {
            for sitting in &self.0 {
                items_of(&sitting.runs)
                    .for_each(|item| exposure[sitting.group * items + item] += sitting.weight);
            }
            Ok(())
        })?;
        Ok(exposure.into_pyarray(py))
    }
}
