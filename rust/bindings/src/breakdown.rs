//! The passes behind `--by`.

use gdmkit_core::{Tables, UnitMeans, UnitPriors, UnitRows};
use numpy::{IntoPyArray, Ix2, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::arrays::{Array, Input, Vector};
use crate::model::Model;
use crate::responses::Responses;
use crate::run::run;

/// The population's prior, the units' factors and the features.
type Priors<'py> = (Vector<'py>, Input<'py, f64, Ix2>, Vec<(usize, Vec<f64>)>);

/// `chosen` is the rows, their units and their weights.
#[pyfunction]
pub fn unit_posteriors<'py>(
    py: Python<'py>,
    model: &Model,
    parameters: Vector,
    responses: &Responses,
    priors: Priors,
    chosen: (Input<u32>, Input<u32>, Option<Vector>),
) -> PyResult<(Array<'py, f32>, Array<'py>)> {
    let parameters = parameters.as_slice()?;
    let priors =
        UnitPriors { population: priors.0.as_slice()?, factors: priors.1.as_slice()?, features: &priors.2 };
    let chosen = UnitRows {
        rows: chosen.0.as_slice()?,
        units: chosen.1.as_slice()?,
        weights: chosen.2.as_ref().map(|weights| weights.as_slice()).transpose()?,
    };
    let moments = run(py, |interrupt| {
        priors.posteriors(Tables::new(&model.0, parameters)?, &responses.0.scores, &chosen, interrupt)
    })?;
    Ok((moments.means.into_pyarray(py), moments.products.into_pyarray(py)))
}

/// The posterior means, the weights, and where each unit starts.
type Examinees<'py> = (Input<'py, f32, Ix2>, Option<Vector<'py>>, Input<'py, u32>);

fn by_unit<'a>((means, weights, starts): &'a Examinees) -> PyResult<UnitMeans<'a>> {
    Ok(UnitMeans {
        means: means.as_slice()?,
        features: means.shape()[1],
        weights: weights.as_ref().map(|weights| weights.as_slice()).transpose()?,
        starts: starts.as_slice()?,
    })
}

#[pyfunction]
pub fn unit_products<'py>(py: Python<'py>, examinees: Examinees, units: Input<u32>) -> PyResult<Array<'py>> {
    let examinees = by_unit(&examinees)?;
    let units = units.as_slice()?;
    Ok(run(py, |_| Ok(examinees.products(units)))?.into_pyarray(py))
}

/// Three numbers for each unit and feature that is given, at its rate.
#[pyfunction]
pub fn rate_likelihoods<'py>(
    py: Python<'py>,
    examinees: Examinees,
    units: Input<u32>,
    features: Input<u32>,
    prior_rates: Vector,
    rates: Vector,
) -> PyResult<Array<'py>> {
    let examinees = by_unit(&examinees)?;
    let places = units.as_slice()?.iter().zip(features.as_slice()?);
    let points = places.zip(prior_rates.as_slice()?.iter().zip(rates.as_slice()?));
    let sums = run(py, |interrupt| {
        let mut sums = Vec::with_capacity(3 * points.len());
        for ((&unit, &feature), (&prior_rate, &rate)) in points {
            interrupt.check()?;
            sums.extend(examinees.rate_likelihood(unit as usize, feature as usize, prior_rate, rate));
        }
        Ok(sums)
    })?;
    Ok(sums.into_pyarray(py))
}
