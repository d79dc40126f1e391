//! The priors that classify, and the sampler of the real hit rate and retest rate.

use std::collections::BTreeMap;

use gdmkit_core::{self as engine, Interrupt, Panel, Rule, SamplerRequest, Tables};
use numpy::IntoPyArray;
use pyo3::prelude::*;

use crate::arrays::{Array, Input, Vector};
use crate::model::Model;
use crate::responses::Responses;
use crate::run::run;
use crate::scoring::RuleFields;

#[derive(IntoPyObject)]
struct GroupDepartures<'py>(f64, f64, f64, Array<'py>);

/// The sketch, and for each group its weight, squared weight, squares and sum.
#[pyfunction]
pub fn departures<'py>(
    py: Python<'py>,
    model: &Model,
    parameters: Vector,
    responses: &Responses,
) -> PyResult<impl IntoPyObject<'py> + use<'py>> {
    let parameters = parameters.as_slice()?;
    let sums = run(py, |interrupt| {
        engine::departures(&Tables::new(&model.0, parameters)?, &responses.0, interrupt)
    })?;
    let groups = sums.groups.into_iter().map(|(group, sums)| {
        (group, GroupDepartures(sums.weight, sums.squared_weight, sums.squares, sums.sum.into_pyarray(py)))
    });
    Ok((sums.sketch.into_pyarray(py), groups.collect::<BTreeMap<_, _>>()))
}

#[pyfunction]
pub fn changed_by_priors(
    py: Python,
    model: &Model,
    parameters: Vector,
    responses: &Responses,
    rule: RuleFields,
) -> PyResult<f64> {
    let parameters = parameters.as_slice()?;
    let rule = Rule::try_from(rule)?;
    run(py, |interrupt| {
        engine::changed_by_priors(&rule.tables(&model.0, parameters)?, &rule, &responses.0, interrupt)
    })
}

/// Some rows, as `append_sparse` takes them.
#[pyfunction]
pub fn sparse_rows<'py>(
    py: Python<'py>,
    responses: &Responses,
    rows: Input<i64>,
) -> PyResult<(Array<'py, u64>, Array<'py, u32>, Array<'py, u8>)> {
    let rows = rows.as_slice()?;
    let mut offsets = vec![0];
    let mut items = Vec::new();
    let mut scores = Vec::new();
    run(py, |_| {
        let mut scratch = Vec::new();
        for &row in rows {
            for (item, x) in responses.0.record(row as usize).responses(&mut scratch) {
                items.push(item as u32);
                scores.push(x as u8);
            }
            offsets.push(items.len() as u64);
        }
        Ok(())
    })?;
    Ok((offsets.into_pyarray(py), items.into_pyarray(py), scores.into_pyarray(py)))
}

/// A fit, and the examinees by whom it is judged.
#[derive(FromPyObject)]
pub struct PanelFields<'py> {
    model: Bound<'py, Model>,
    parameters: Vector<'py>,
    rule: RuleFields,
    responses: Bound<'py, Responses>,
}

fn with_panel<T: Send>(
    py: Python,
    fields: PanelFields,
    work: impl FnOnce(Panel, &[f64], &Interrupt) -> engine::Result<T> + Send,
) -> PyResult<T> {
    let model = &fields.model.get().0;
    let responses = &fields.responses.get().0;
    let parameters = fields.parameters.as_slice()?;
    let rule = Rule::try_from(fields.rule)?;
    run(py, |interrupt| {
        let fit = rule.tables(model, parameters)?;
        work(Panel::new(&fit, &rule, responses)?, parameters, interrupt)
    })
}

/// By target: the claimed hit rate, the real one, its variance and the real retest rate. Then the sweeps.
#[pyfunction]
pub fn real_rates(
    py: Python,
    panel: PanelFields,
    likeness: f64,
    draws: usize,
    seed: u64,
    effort: f64,
) -> PyResult<([Vec<f64>; 4], usize)> {
    with_panel(py, panel, |panel, parameters, interrupt| {
        let panel = panel.labelled(interrupt)?;
        let real = engine::real_rates(
            &panel,
            &SamplerRequest { parameters, likeness, draws, seed, effort },
            interrupt,
        )?;
        Ok(([panel.claimed, real.hit_rate, real.variance, real.retest_rate], real.sweeps))
    })
}

#[pyfunction]
pub fn retest_rates(
    py: Python,
    panel: PanelFields,
    truth: &Model,
    parameters: Vector,
    draws: usize,
    seed: u64,
) -> PyResult<Vec<f64>> {
    let parameters = parameters.as_slice()?;
    with_panel(py, panel, |panel, _, interrupt| {
        panel.labelled(interrupt)?.retest(&Tables::new(&truth.0, parameters)?, draws, seed, interrupt)
    })
}

#[pyfunction]
pub fn residual_dependence(py: Python, panel: PanelFields, seed: u64) -> PyResult<f64> {
    with_panel(py, panel, |panel, _, interrupt| panel.residual_dependence(seed, interrupt))
}
