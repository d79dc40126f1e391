//! The sums behind the diagnostics, and their tail probabilities.

use std::collections::BTreeMap;

use gdmkit_core::{
    self as engine, Blocks, ProductsRequest, Selection, SplitsRequest, Tables, answered, items_of,
    noncentral_chi_square_sf, sample,
};
use numpy::IntoPyArray;
use pyo3::prelude::*;

use crate::arrays::{Array, Input, Vector, range};
use crate::model::Model;
use crate::responses::{Responses, Sittings};
use crate::run::{here, run};

#[pyfunction]
#[pyo3(signature = (statistic, df, noncentrality = 0.0))]
pub fn chi_square_sf(statistic: f64, df: f64, noncentrality: f64) -> f64 {
    noncentral_chi_square_sf(statistic, df, noncentrality)
}

#[pyfunction]
pub fn t_tail<'py>(py: Python<'py>, statistics: Vector, df: f64) -> PyResult<Array<'py>> {
    let tails = statistics.as_slice()?.iter().map(|&statistic| engine::t_tail(statistic, df));
    Ok(tails.collect::<Vec<_>>().into_pyarray(py))
}

#[pyfunction]
#[pyo3(signature = (df, level = 0.05))]
pub fn t_critical(df: f64, level: f64) -> f64 {
    engine::t_critical(df, level)
}

/// A model, its parameters, and the priors that stand in for its own: groups × profiles, the unknown last.
#[derive(FromPyObject)]
pub struct Evaluated<'py>(PyRef<'py, Model>, Vector<'py>, Vector<'py>);

impl Evaluated<'_> {
    fn tables(&self) -> PyResult<Tables<'_>> {
        let Self(model, parameters, priors) = self;
        let parameters = parameters.as_slice()?;
        let mut tables = here(|| Tables::new(&model.0, parameters))?;
        for (prior, given) in tables.priors.iter_mut().zip(priors.as_slice()?.chunks(model.0.lattice.size()))
        {
            prior.copy_from_slice(given);
        }
        Ok(tables)
    }
}

#[pyfunction]
pub fn expected_counts<'py>(
    py: Python<'py>,
    model: Evaluated,
    responses: &Responses,
    items: (usize, usize),
) -> PyResult<Array<'py>> {
    let tables = model.tables()?;
    let counts = run(py, |interrupt| {
        let blocks = Blocks::new(tables.model, responses.0.clone(), &Selection::Share(1.0))?;
        engine::expected_counts(&tables, &blocks, range(items), interrupt)
    })?;
    Ok(counts.into_pyarray(py))
}

#[pyfunction]
pub fn cross_table<'py>(
    py: Python<'py>,
    model: &Model,
    responses: &Responses,
    group: usize,
) -> PyResult<Array<'py>> {
    Ok(run(py, |interrupt| engine::cross_table(&model.0, &responses.0, group, interrupt))?.into_pyarray(py))
}

/// One group's sittings × items, true where answered, and their weights. More than `most` are sampled.
#[pyfunction]
pub fn answered_items<'py>(
    py: Python<'py>,
    sittings: &Sittings,
    group: usize,
    items: usize,
    most: usize,
) -> PyResult<(Array<'py, bool>, Array<'py>)> {
    let mut masks = Vec::new();
    let mut weights = Vec::new();
    here(|| {
        let first = |group: usize| sittings.0.partition_point(|sitting| sitting.group < group);
        let of_group = &sittings.0[first(group)..first(group + 1)];
        let chosen: Vec<_> = if of_group.len() > most {
            sample(of_group, most).map(|(sitting, hits)| (sitting, hits as f64)).collect()
        } else {
            of_group.iter().map(|sitting| (sitting, sitting.weight)).collect()
        };
        masks.resize(chosen.len() * items, false);
        for ((sitting, weight), mask) in chosen.into_iter().zip(masks.chunks_exact_mut(items)) {
            items_of(&sitting.runs).for_each(|item| mask[item] = true);
            weights.push(weight);
        }
        Ok(())
    })?;
    Ok((masks.into_pyarray(py), weights.into_pyarray(py)))
}

#[pyfunction]
pub fn item_products<'py>(
    py: Python<'py>,
    model: Evaluated,
    responses: &Responses,
    share: f64,
    derivatives: Vec<Vector>,
    directions: Vector,
) -> PyResult<BTreeMap<usize, Array<'py>>> {
    let tables = model.tables()?;
    let directions = directions.as_slice()?;
    let derivatives = derivatives.iter().map(|of_item| of_item.as_slice()).collect::<Result<_, _>>()?;
    let products = run(py, |interrupt| {
        let blocks = Blocks::new(tables.model, responses.0.clone(), &Selection::Thinned(share))?;
        ProductsRequest { tables: &tables, derivatives, directions }.products(&blocks, interrupt)
    })?;
    Ok(products.into_iter().map(|(group, sums)| (group, sums.into_pyarray(py))).collect())
}

#[pyfunction]
pub fn split_variances<'py>(
    py: Python<'py>,
    model: Evaluated,
    responses: &Responses,
    share: f64,
    cells: Vec<Input<u32>>,
    levels: Vec<Input<u32>>,
) -> PyResult<Array<'py>> {
    let tables = model.tables()?;
    let cells = cells.iter().map(|of_item| of_item.as_slice()).collect::<Result<_, _>>()?;
    let levels = levels.iter().map(|of_skill| of_skill.as_slice()).collect::<Result<_, _>>()?;
    let variances = run(py, |interrupt| {
        let blocks = Blocks::new(tables.model, responses.0.clone(), &Selection::Thinned(share))?;
        SplitsRequest { tables: &tables, cells, levels }.variances(&blocks, interrupt)
    })?;
    Ok(variances.into_pyarray(py))
}

#[pyfunction]
pub fn residual_products<'py>(
    py: Python<'py>,
    model: Evaluated,
    responses: &Responses,
) -> PyResult<Array<'py>> {
    let tables = model.tables()?;
    let products = run(py, |interrupt| {
        let blocks = Blocks::new(tables.model, responses.0.clone(), &Selection::Thinned(1.0))?;
        engine::residual_products(&tables, &blocks, interrupt)
    })?;
    Ok(products.into_pyarray(py))
}

#[pyfunction]
pub fn person_fit<'py>(
    py: Python<'py>,
    model: &Model,
    parameters: Vector,
    responses: &Responses,
    rows: (usize, usize),
) -> PyResult<Array<'py>> {
    let parameters = parameters.as_slice()?;
    let statistics = run(py, |interrupt| {
        let tables = Tables::new(&model.0, parameters)?;
        engine::person_fit(&tables, responses.0.clone(), range(rows), interrupt)
    })?;
    Ok(statistics.into_pyarray(py))
}

/// The number of responses and the person-fit statistic of examinees who are drawn from the model,
/// with `curves` for its items' probabilities: each item's cells × scores, end to end.
#[pyfunction]
pub fn conforming_fit<'py>(
    py: Python<'py>,
    model: &Model,
    parameters: Vector,
    curves: Vector,
    sittings: &Sittings,
    draws: usize,
    seed: u64,
) -> PyResult<(Array<'py, u32>, Array<'py>)> {
    let parameters = parameters.as_slice()?;
    let curves = curves.as_slice()?;
    let (lengths, statistics) = run(py, |interrupt| {
        let tables = Tables::new(&model.0, parameters)?;
        let mut source = Tables::new(&model.0, parameters)?;
        source
            .curves
            .iter_mut()
            .flat_map(|of_item| &mut of_item.p)
            .zip(curves)
            .for_each(|(p, &given)| *p = given);
        let drawn = engine::conforming_responses(&source, &sittings.0, draws, seed)?;
        let rows = 0..drawn.rows();
        let lengths: Vec<u32> = rows.clone().map(|row| answered(drawn.record(row).runs()) as u32).collect();
        Ok((lengths, engine::person_fit(&tables, drawn.into(), rows, interrupt)?))
    })?;
    Ok((lengths.into_pyarray(py), statistics.into_pyarray(py)))
}
