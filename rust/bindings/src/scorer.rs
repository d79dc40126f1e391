//! A model that is ready to score.

use std::collections::BTreeMap;
use std::sync::Arc;

use gdmkit_core::{self as engine, Estimator, PointsLikelihood, Rule, Scale, Scorer, Threshold, test_curves};
use numpy::{IntoPyArray, PyArray2, PyArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::{Array, Vector, range};
use crate::model::Model;
use crate::responses::{Responses, Sittings};
use crate::run::{here, run};
use crate::scoring::{RuleFields, Targets, arrays};

/// For less work than so many responses × profiles, taking the GIL back costs more than holding it.
const BRIEF: usize = 1 << 18;

#[derive(FromPyObject)]
pub struct ScaleFields {
    mean: f64,
    sd: f64,
    lowest: f64,
    highest: f64,
    cuts: Vec<f64>,
    thresholds: Vec<Vec<(f64, Vec<f64>)>>,
}

impl From<ScaleFields> for Scale {
    fn from(ScaleFields { mean, sd, lowest, highest, cuts, thresholds }: ScaleFields) -> Self {
        let of_trait =
            |cuts: Vec<_>| cuts.into_iter().map(|(place, weights)| Threshold { place, weights }).collect();
        Self { mean, sd, lowest, highest, cuts, thresholds: thresholds.into_iter().map(of_trait).collect() }
    }
}

fn estimator_named(name: &str) -> PyResult<Estimator> {
    match name {
        "eap" => Ok(Estimator::Eap),
        "map" => Ok(Estimator::Map),
        "mle" => Ok(Estimator::Mle),
        "wle" => Ok(Estimator::Warm),
        "summed" => Ok(Estimator::Summed),
        other => Err(PyValueError::new_err(format!("no estimator is called {other}"))),
    }
}

self_cell::self_cell!(
    struct WithModel {
        owner: Py<Model>,
        #[covariant]
        dependent: Scorer,
    }
);

type Matrix<'py, T> = Bound<'py, PyArray2<T>>;
type GroupSums<'py> = (Array<'py>, Targets<'py>, Array<'py>);
type Scored<'py> = (Matrix<'py, u32>, Matrix<'py, f64>, BTreeMap<usize, GroupSums<'py>>);

#[pyclass(frozen)]
pub struct CoreScorer(WithModel);

impl CoreScorer {
    fn scorer(&self) -> &Scorer<'_> {
        self.0.borrow_dependent()
    }
}

#[pymethods]
impl CoreScorer {
    #[new]
    fn new(
        model: Py<Model>,
        parameters: Vector,
        rule: RuleFields,
        estimator: Option<String>,
        scale: Option<ScaleFields>,
    ) -> PyResult<Self> {
        let parameters = parameters.as_slice()?;
        let rule = Rule::try_from(rule)?;
        let estimator = estimator.as_deref().map(estimator_named).transpose()?;
        let scale = scale.map(Scale::from);
        let made = here(|| {
            WithModel::try_new(model, |model| {
                Scorer::new(rule.tables(&model.get().0, parameters)?, rule, estimator, scale)
            })
        });
        made.map(Self)
    }

    fn tabulate(&self) {
        self.scorer().tabulate();
    }

    /// The labels and the numbers, each columns × rows, and each group's sums.
    fn rows<'py>(
        &self,
        py: Python<'py>,
        responses: &Responses,
        rows: (usize, usize),
    ) -> PyResult<Scored<'py>> {
        let scored = run(py, |interrupt| self.scorer().rows(responses.0.clone(), range(rows), interrupt))?;
        let sums = scored.sums.into_iter().map(|(group, sums)| {
            let targets = arrays(py, sums.targets)?;
            Ok((group, (sums.totals.into_pyarray(py), targets, sums.assigned.into_pyarray(py))))
        });
        let [labels, numbers] = self.scorer().widths().map(|width| [width, range(rows).len()]);
        let labels = scored.labels.into_pyarray(py).reshape(labels)?;
        let numbers = scored.numbers.into_pyarray(py).reshape(numbers)?;
        Ok((labels, numbers, sums.collect::<PyResult<_>>()?))
    }

    /// The row, the profile and the probability of each entry of the posteriors that is `least` or more.
    fn posteriors<'py>(
        &self,
        py: Python<'py>,
        responses: &Responses,
        rows: (usize, usize),
        least: f64,
    ) -> PyResult<(Array<'py, u32>, Array<'py, u32>, Array<'py>)> {
        let kept = run(py, |interrupt| {
            self.scorer().posteriors(responses.0.clone(), range(rows), least, interrupt)
        })?;
        Ok((kept.rows.into_pyarray(py), kept.profiles.into_pyarray(py), kept.probabilities.into_pyarray(py)))
    }

    fn one(
        &self,
        py: Python,
        group: usize,
        items: Vec<usize>,
        scores: &[u8],
    ) -> PyResult<(Vec<u32>, Vec<f64>)> {
        let brief = items.len() * self.scorer().tables.model.lattice.size() < BRIEF;
        let responses = items.into_iter().zip(scores.iter().copied()).collect();
        let work = || here(|| self.scorer().one(group, responses));
        if brief { work() } else { py.detach(work) }
    }

    /// The chance of each total of points on the items in each profile, totals × profiles.
    fn points_likelihood<'py>(&self, py: Python<'py>, items: Vec<usize>) -> PyResult<Array<'py>> {
        let likelihood = here(|| Ok(PointsLikelihood::new(&self.scorer().tables, items.into_iter())))?;
        Ok(likelihood.values.into_pyarray(py))
    }

    /// For each total of points on the items: its proportion, and the posterior mean and SD given it.
    fn given_points(&self, items: Vec<usize>, group: usize) -> PyResult<Vec<[f64; 3]>> {
        let tables = &self.scorer().tables;
        here(|| {
            let likelihood = PointsLikelihood::new(tables, items.into_iter());
            let totals = (0..=likelihood.most_points()).map(|points| likelihood.given(tables, group, points));
            Ok(totals.map(|given| [given.proportion, given.estimate.theta, given.estimate.se]).collect())
        })
    }

    /// At each value of the trait: the items' information, and the points expected.
    fn test_curves(&self, items: Vec<usize>, thetas: Vec<f64>) -> PyResult<Vec<[f64; 2]>> {
        here(|| test_curves(&self.scorer().tables, &items, &thetas))
    }

    /// The scale score and the performance level of a value of a trait. None without a scale.
    fn scaled(&self, theta: f64) -> Option<(f64, Option<usize>)> {
        let scale = self.scorer().scale()?;
        Some((scale.score(theta), scale.level(scale.score(theta))))
    }

    /// Four rows for each examinee drawn from a group, and each one's profile.
    fn sit_four_times<'py>(
        &self,
        py: Python<'py>,
        sittings: &Sittings,
        population: (usize, Vector),
        count: usize,
        seed: u64,
    ) -> PyResult<(Responses, Array<'py, u32>)> {
        let (group, shares) = population;
        let shares = shares.as_slice()?;
        let before = |group: usize| sittings.0.partition_point(|sitting| sitting.group < group);
        let sittings = &sittings.0[before(group)..before(group + 1)];
        let (scores, profiles) = run(py, |_| self.scorer().sit_four_times(sittings, shares, count, seed))?;
        let groups = Some(vec![group as u16; scores.rows()]);
        let responses = engine::Responses { scores: Arc::new(scores), groups, ..Default::default() };
        Ok((Responses(Arc::new(responses)), profiles.into_pyarray(py)))
    }
}
