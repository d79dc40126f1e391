//! Random designs with responses drawn from them, for the property tests.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::data::responses::Responses;
use crate::data::scores::{MISSING, Scores};
use crate::model::constraints::Constraints;
use crate::model::item::{Design, Item};
use crate::model::lattice::Lattice;
use crate::model::link::Link;
use crate::model::structure::Family;
use crate::model::tables::Tables;
use crate::model::{Definition, Model};

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub additive: bool,
    /// So many of an additive model's items may have any design.
    pub exceptions: usize,
    pub skills: usize,
    pub most_levels: usize,
    pub items: usize,
    pub examinees: usize,
    /// The size of the slopes.
    pub steepness: f64,
}

pub struct Case {
    pub model: Model,
    pub parameters: Vec<f64>,
    pub responses: Arc<Responses>,
}

impl Shape {
    pub fn small(seed: u64) -> Self {
        let mut rng = Pcg64Mcg::seed_from_u64(!seed);
        let (skills, most_levels) = [(1, 21), (2, 9), (3, 4), (5, 2), (8, 2)][rng.random_range(0..5)];
        let items = rng.random_range(1..40);
        let examinees = rng.random_range(1..300);
        Self {
            additive: !seed.is_multiple_of(3),
            exceptions: 0,
            skills,
            most_levels,
            items,
            examinees,
            steepness: 1.0,
        }
    }
}

impl Case {
    pub fn new(seed: u64, shape: Shape) -> Self {
        let rng = &mut Pcg64Mcg::seed_from_u64(seed);
        let levels = |_| (0..rng.random_range(2..=shape.most_levels)).map(|level| level as f64).collect();
        let scores: Vec<Vec<f64>> = (0..shape.skills).map(levels).collect();
        let profiles = scores.iter().map(Vec::len).product();
        let barred = [0.0, 0.2][rng.random_range(0..2)];
        let admissible = (0..profiles).map(|profile| profile == 0 || !rng.random_bool(barred)).collect();
        let lattice = Lattice::new(1 + usize::from(rng.random_bool(0.2)), scores, admissible).unwrap();

        let linear = rng.random_bool(0.6);
        let most_categories = [2, 2, 4][rng.random_range(0..3)];
        let mut designs = Vec::new();
        let mut items = Vec::new();
        let mut parameters = Vec::new();
        for design in 0..shape.items {
            let categories = rng.random_range(2..=most_categories);
            let first = parameters.len();
            let mut axes: Vec<usize> =
                (0..rng.random_range(0..4)).map(|_| rng.random_range(0..=shape.skills)).collect();
            axes.sort_unstable();
            axes.dedup();
            // An item of one skill is additive under any link.
            let any_link = !linear && matches!(axes[..], [axis] if lattice.shape[axis] > 2);
            designs.push(if shape.additive && !any_link && design >= shape.exceptions {
                additive(&lattice, axes, categories, linear)
            } else {
                saturated(rng, &lattice, axes, categories)
            });
            let Design { link, offset, .. } = &designs[design];
            if link.is_canonical() {
                parameters.extend(
                    (0..designs[design].width()).map(|_| shape.steepness * rng.random_range(-1.5..1.5)),
                );
            } else {
                parameters.resize(first + offset.len(), 0.0);
                for predictors in parameters[first..].chunks_mut(link.predictors(categories)) {
                    let log_odds: Vec<f64> = (1..categories).map(|_| rng.random_range(-4.0..4.0)).collect();
                    link.start(&log_odds, predictors);
                }
            }
            items.push(Item { design, parameters: (first..parameters.len()).collect() });
        }

        let groups = rng.random_range(1..4);
        let item_parameters = parameters.len();
        for _ in 0..groups {
            parameters.extend(vec![1.0 / lattice.classes() as f64; lattice.classes()]);
            for _ in 0..lattice.classes() {
                let chance = |&admitted: &bool| f64::from(admitted) * rng.random_range(0.01..1.0);
                let chances: Vec<f64> = lattice.admissible.iter().map(chance).collect();
                let total: f64 = chances.iter().sum();
                parameters.extend(chances.iter().map(|chance| chance / total));
            }
        }
        let bounds = |items: f64, groups: f64| {
            (0..parameters.len()).map(|i| if i < item_parameters { items } else { groups }).collect()
        };
        let constraints =
            Constraints { lower: bounds(-30.0, 0.0), upper: bounds(30.0, 1.0), ..Constraints::default() };
        let family = Family::Saturated;
        let group_shares = vec![1.0 / groups as f64; groups];
        let model =
            Model::new(Definition { lattice, designs, items, family, group_shares, constraints }).unwrap();
        let responses = Arc::new(responses(rng, &Tables::new(&model, &parameters).unwrap(), shape.examinees));
        Self { model, parameters, responses }
    }
}

/// An intercept for each category, and for each axis one slope or else one for each level and category.
fn additive(lattice: &Lattice, axes: Vec<usize>, categories: usize, linear: bool) -> Design {
    let cells: usize = axes.iter().map(|&axis| lattice.shape[axis]).product();
    let mut matrix = Vec::new();
    for (cell, x) in (0..cells).flat_map(|cell| (1..categories).map(move |x| (cell, x))) {
        let in_category = |weight: f64| (1..categories).map(move |y| weight * f64::from(y == x));
        let mut stride = cells;
        matrix.extend(in_category(1.0));
        for levels in axes.iter().map(|&axis| lattice.shape[axis]) {
            stride /= levels;
            let level = cell / stride % levels;
            if linear {
                matrix.push((x * 2 * level) as f64 / levels as f64);
            } else {
                matrix.extend((1..levels).flat_map(|other| in_category(f64::from(other == level))));
            }
        }
    }
    let offset = vec![0.0; cells * (categories - 1)];
    let cells = (0..cells as u32).collect();
    let link = Link::named("logit").unwrap();
    Design { link, categories, axes, cells, matrix, offset, inequalities: Vec::new() }
}

/// Arbitrary cells, each with parameters of its in_category.
fn saturated(rng: &mut Pcg64Mcg, lattice: &Lattice, axes: Vec<usize>, categories: usize) -> Design {
    let combinations: u32 = axes.iter().map(|&axis| lattice.shape[axis] as u32).product();
    let count = rng.random_range(1..=combinations.min(5));
    let cells = (0..combinations).map(|i| if i < count { i } else { rng.random_range(0..count) }).collect();
    let links: Vec<Link> =
        Link::ALL.iter().map(|&(_, link)| link).filter(|link| link.admits(categories)).collect();
    let link = links[rng.random_range(0..links.len())];
    let size = count as usize * link.predictors(categories);
    let matrix = (0..size * size).map(|i| f64::from(i / size == i % size)).collect();
    Design { link, categories, axes, cells, matrix, offset: vec![0.0; size], inequalities: Vec::new() }
}

/// Complete or in booklets, with few or many omissions, weights, frequencies and unknown groups.
fn responses(rng: &mut Pcg64Mcg, tables: &Tables, examinees: usize) -> Responses {
    fn draw(rng: &mut Pcg64Mcg, chances: &[f64]) -> usize {
        let mut left: f64 = rng.random();
        chances
            .iter()
            .position(|chance| {
                left -= chance;
                left < 0.0
            })
            .unwrap_or(0)
    }
    let items = tables.model.items.len();
    let booklets = rng.random_range(1..4);
    let omissions = [0.0, 0.0, 0.03, 0.3][rng.random_range(0..4)];
    let groups: Vec<u16> = (0..examinees).map(|_| rng.random_range(0..tables.priors.len() as u16)).collect();
    let mut dense = Vec::new();
    for &group in &groups {
        let profile = draw(rng, &tables.priors[group as usize]);
        let booklet = rng.random_range(0..booklets);
        dense.extend((0..items).map(|item| {
            let given = (booklets == 1 || item * booklets / items != booklet) && !rng.random_bool(omissions);
            if given { draw(rng, tables.probabilities(item, profile)) as u8 } else { MISSING }
        }));
    }
    let mut scores = Scores::default();
    scores.extend_dense(&dense, items, false).unwrap();
    let weight = |rng: &mut Pcg64Mcg| rng.random_range(-0.2..2.0_f64).max(0.0);
    Responses {
        scores: Arc::new(scores),
        groups: Some(groups),
        weights: rng.random_bool(0.5).then(|| (0..examinees).map(|_| weight(rng)).collect()),
        frequencies: rng.random_bool(0.3).then(|| (0..examinees).map(|n| (1 + n % 3) as f64).collect()),
        covariates: None,
    }
}
