use std::sync::Arc;

use super::*;
use crate::fit::estep::e_step;
use crate::fit::mstep::step;
use crate::kernel::block::{Blocks, Selection};
use crate::kernel::random_case::{Case, Shape};
use crate::math::tasks::Interrupt;
use crate::scoring::rule::Method;

/// The log-likelihood's gradient in the item parameters.
fn gradient(case: &Case, parameters: &[f64]) -> Vec<f64> {
    let tables = Tables::new(&case.model, parameters).unwrap();
    let blocks = Blocks::new(&case.model, Arc::clone(&case.responses), &Selection::Share(1.0)).unwrap();
    let statistics = e_step(&tables, &blocks, &Interrupt::default()).unwrap();
    step(&tables, parameters, &statistics).gradient[..case.model.item_parameters()].to_vec()
}

#[test]
fn the_hessian_is_the_derivative_of_the_gradient() {
    let rule = Rule {
        method: Method::Map,
        cutoffs: Vec::new(),
        indifference: 0.0,
        continuous: false,
        shrinkages: Vec::new(),
    };
    let shape = |seed| Shape { skills: 2, most_levels: 4, ..Shape::small(seed) };
    let tilted = (0..8).filter_map(|seed| Case::tilted(seed, shape(seed), 0.4));
    for (seed, case) in (0..12).map(|seed| Case::new(seed, Shape::small(seed))).chain(tilted).enumerate() {
        let size = case.model.item_parameters();
        let tables = Tables::new(&case.model, &case.parameters).unwrap();
        let columns: Vec<Option<usize>> = (0..size).map(Some).collect();
        let none = |_| Directions { values: DirectionValues::Indicators(&[]), centre: &[], precisions: &[] };
        let directions: Vec<Directions> = (0..=case.model.groups()).map(none).collect();
        let request = InformationRequest {
            tables: &tables,
            columns: &columns,
            directions: &directions,
            rule: &rule,
            targets: &[],
            fine_step: 1e-14,
            coarse_step: 1e-14,
            origins: &[],
        };
        let blocks = Blocks::new(&case.model, Arc::clone(&case.responses), &Selection::Thinned(1.0)).unwrap();
        let hessian = request.information(&blocks, &Interrupt::default()).unwrap().derivatives.items;
        for index in (0..size).step_by(size / 4 + 1).chain([size - 1]) {
            let [above, below] = [1e-6, -1e-6].map(|change| {
                let mut moved = case.parameters.clone();
                moved[index] += change;
                gradient(&case, &moved)
            });
            let row = &hessian[index * size..][..size];
            let scale = row.iter().fold(1.0, |largest: f64, entry| largest.max(entry.abs()));
            for (other, entry) in row.iter().enumerate() {
                let expected = (above[other] - below[other]) / 2e-6;
                assert!((entry - expected).abs() < 1e-4 * scale, "seed {seed}: {entry} against {expected}");
            }
        }
    }
}
