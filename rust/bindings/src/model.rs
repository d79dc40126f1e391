//! The compiled model.

use gdmkit_core::{
    self as engine, Constraints, Definition, Design, Family, Item, Lattice, Penalty, Regression, Step, Term,
    update_group,
};
use numpy::{IntoPyArray, IxDyn, PyArray1, PyArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::{Array, Input, Vector};
use crate::link::Link;
use crate::run::here;

#[derive(FromPyObject)]
struct DesignFields<'py> {
    link: Bound<'py, Link>,
    categories: usize,
    axes: Vec<usize>,
    cells: Input<'py, u32>,
    matrix: Input<'py, f64, IxDyn>,
    offset: Input<'py, f64, IxDyn>,
    inequalities: Input<'py, f64, IxDyn>,
}

impl DesignFields<'_> {
    fn design(self) -> PyResult<Design> {
        Ok(Design {
            link: self.link.get().0,
            categories: self.categories,
            axes: self.axes,
            cells: self.cells.to_vec()?,
            matrix: self.matrix.to_vec()?,
            offset: self.offset.to_vec()?,
            inequalities: self.inequalities.to_vec()?,
        })
    }
}

#[derive(FromPyObject)]
struct RegressionFields<'py> {
    covariates: usize,
    of_means: bool,
    cross_products: Vector<'py>,
}

#[derive(FromPyObject)]
pub struct DefinitionFields<'py> {
    classes: usize,
    scores: Vec<Vec<f64>>,
    admissible: Input<'py, bool>,
    designs: Vec<DesignFields<'py>>,
    items: Vec<(usize, Vec<usize>)>,
    family: String,
    terms: Vec<Term>,
    group_shares: Vec<f64>,
    lower: Vector<'py>,
    upper: Vector<'py>,
    equalities: Vec<(Vec<(usize, f64)>, f64)>,
    /// A parameter, and the mean and the SD of its prior.
    penalties: Vec<(usize, f64, f64)>,
    regression: Option<RegressionFields<'py>>,
}

#[pyclass(frozen, name = "CoreModel")]
pub struct Model(pub engine::Model);

#[pymethods]
impl Model {
    #[new]
    fn new(fields: DefinitionFields) -> PyResult<Self> {
        let family = match fields.family.as_str() {
            "saturated" => Family::Saturated,
            "loglinear" => Family::Loglinear(fields.terms),
            "normal" => Family::Normal,
            "higher-order" => Family::HigherOrder,
            other => return Err(PyValueError::new_err(format!("no family is called {other}"))),
        };
        let admissible = fields.admissible.to_vec()?;
        let penalty =
            |(parameter, mean, sd): (usize, f64, f64)| Penalty { parameter, mean, precision: sd.powi(-2) };
        let definition = Definition {
            lattice: here(|| Lattice::new(fields.classes, fields.scores, admissible))?,
            designs: fields.designs.into_iter().map(DesignFields::design).collect::<PyResult<_>>()?,
            items: fields.items.into_iter().map(|(design, parameters)| Item { design, parameters }).collect(),
            family,
            group_shares: fields.group_shares,
            constraints: Constraints {
                lower: fields.lower.to_vec()?,
                upper: fields.upper.to_vec()?,
                equalities: fields.equalities,
                penalties: fields.penalties.into_iter().map(penalty).collect(),
            },
        };
        let model = here(|| engine::Model::new(definition))?;
        let Some(RegressionFields { covariates, of_means, cross_products }) = fields.regression else {
            return Ok(Self(model));
        };
        let regression = Regression { covariates, of_means, cross_products: cross_products.to_vec()? };
        here(|| model.with_regression(regression)).map(Self)
    }

    fn equivalence_classes<'py>(&self, py: Python<'py>) -> Array<'py, u32> {
        PyArray1::from_slice(py, &self.0.equivalence.class)
    }

    fn prior<'py>(&self, py: Python<'py>, parameters: Vector, group: usize) -> PyResult<Array<'py>> {
        let parameters = parameters.as_slice()?;
        Ok(here(|| self.0.prior(parameters, group))?.into_pyarray(py))
    }

    /// Each item's probabilities, cells × categories, end to end.
    fn probabilities<'py>(&self, py: Python<'py>, parameters: Vector) -> PyResult<Array<'py>> {
        let parameters = parameters.as_slice()?;
        let curves = self
            .0
            .items
            .iter()
            .flat_map(|item| self.0.designs[item.design].curves(&item.values(parameters)).p);
        Ok(here(|| Ok(curves.collect::<Vec<_>>()))?.into_pyarray(py))
    }

    /// The parameters after one M-step on a group's distribution.
    fn update_group<'py>(
        &self,
        py: Python<'py>,
        parameters: Vector,
        group: usize,
        totals: Vector,
    ) -> PyResult<Array<'py>> {
        let mut step = Step { parameters: parameters.to_vec()?, gradient: vec![0.0; self.0.size()] };
        let totals = totals.to_vec()?;
        here(|| {
            update_group(&self.0, group, totals, &mut step);
            Ok(())
        })?;
        Ok(step.parameters.into_pyarray(py))
    }
}
