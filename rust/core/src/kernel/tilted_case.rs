//! Random designs with covariates, for the property tests.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::random_case::{Case, Shape};
use crate::data::covariates::Covariates;
use crate::data::responses::Responses;
use crate::model::structure::Family;
use crate::model::tilt::Regression;
use crate::model::{Definition, Model};

const COVARIATES: usize = 3;

impl Case {
    /// The seed also chooses the family. `size` is that of the coefficients. None for a mixture.
    pub fn tilted(seed: u64, shape: Shape, size: f64) -> Option<Self> {
        let Case { model, mut parameters, responses } = Case::new(seed, shape);
        (model.lattice.classes() == 1).then_some(())?;
        let rng = &mut Pcg64Mcg::seed_from_u64(seed);
        let (items, groups, skills) = (model.item_parameters(), model.groups(), shape.skills);
        let distributions = parameters.split_off(items);
        parameters.extend((0..skills * COVARIATES).map(|_| size * rng.random_range(-1.0..1.0)));
        let mut bounds = vec![(-1e3, 1e3); parameters.len()];
        let family = [Family::Saturated, Family::Normal, Family::HigherOrder][seed as usize / 2 % 3].clone();
        for saturated in distributions.chunks(distributions.len() / groups) {
            let mut near = |value: f64, count: usize| -> Vec<f64> {
                (0..count).map(|_| value + rng.random_range(-0.2..0.2)).collect()
            };
            let (values, range) = match family {
                Family::Saturated => (saturated[1..].to_vec(), (0.0, 1.0)),
                Family::Normal => {
                    let parts = [near(0.6, skills), near(1.0, skills), near(0.2, skills * (skills - 1) / 2)];
                    (parts.concat(), (-20.0, 20.0))
                }
                _ => (near(0.3, model.lattice.shape[1..].iter().sum()), (-20.0, 20.0)),
            };
            parameters.push(1.0);
            bounds.push((1.0, 1.0));
            parameters.extend(values);
            bounds.resize(parameters.len(), range);
        }
        let of_means = matches!(family, Family::Normal) && seed % 12 < 6;
        let Model { lattice, designs, items, group_shares, mut constraints, .. } = model;
        (constraints.lower, constraints.upper) = bounds.into_iter().unzip();
        let model = Model::new(Definition { lattice, designs, items, family, group_shares, constraints })
            .and_then(|model| {
                model.with_regression(Regression {
                    covariates: COVARIATES,
                    of_means,
                    cross_products: Vec::new(),
                })
            })
            .unwrap();
        model.priors(&parameters).ok()?;
        // Few values, so that some rows merge.
        let values: Vec<f32> =
            (0..responses.rows() * COVARIATES).map(|_| rng.random_range(-1..=1) as f32).collect();
        let mut covariates = Covariates::new(responses.rows(), COVARIATES);
        covariates.extend(&values).unwrap();
        let responses = Responses { covariates: Some(Arc::new(covariates)), ..(*responses).clone() };
        Some(Self { model, parameters, responses: Arc::new(responses) })
    }
}
