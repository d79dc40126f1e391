//! Draws of the items, given the profiles, under priors that the items learn from each other.
//!
//! Among the curves of one link, number of categories and latent class, the spread is normal around a line
//! in the number of skills, and the low end around a line in the spread. The deviations are normal, by a
//! common share of the spread. The fit's inequalities hold. A parameter that several curves share is far better
//! known than the others, and stays at its estimate, as a fixed or anchored one does. So does a guess that has
//! a prior of its own.

use std::ops::Range;

use rand_pcg::Pcg64Mcg;

use super::curve::{Curve, Draft, Line, Shape, abilities, allowed_steps};
use super::draws::{chi_square, normal, slice_step};
use crate::math::solve::dot;
use crate::model::Model;
use crate::model::item::Curves;
use crate::model::link::Link;
use crate::model::tables::Tables;

/// The prior of the deviations' standard deviation is worth two that are this share of their spread.
const DEVIATION_SD: f64 = 0.2;
/// In units of an ordinary spread: below this a spread no longer narrows the deviations.
const LEAST_SPREAD: f64 = 0.1;
/// The prior of a residual standard deviation is worth two items that lie this many units from the line.
const RESIDUAL_SD: f64 = 0.15;

pub struct ItemModel<'a> {
    model: &'a Model,
    curves: Vec<Curve>,
    /// The places in `curves` of those that share a prior.
    pools: Vec<Vec<usize>>,
    start: Items,
}

#[derive(Clone)]
pub struct Items {
    pub curves: Vec<Curves>,
    slacks: Vec<f64>,
    shapes: Vec<Shape>,
}

/// The cells of an item in each latent class that it tells apart.
fn cells_by_class(model: &Model, item: usize) -> impl Iterator<Item = Range<usize>> {
    let design = model.design(item);
    let classes = if design.axes.first() == Some(&0) { model.lattice.classes() } else { 1 };
    let size = design.cell_count() / classes;
    (0..classes).map(move |class| class * size..(class + 1) * size)
}

/// The columns of an item's design that bear on these cells.
fn columns_of(model: &Model, item: usize, cells: &Range<usize>) -> impl Iterator<Item = usize> {
    let design = model.design(item);
    let rows = cells.start * design.predictors_per_cell()..cells.end * design.predictors_per_cell();
    (0..design.width()).filter(move |&column| rows.clone().any(|row| design.row(row)[column] != 0.0))
}

impl<'a> ItemModel<'a> {
    /// `counts` are the items' cells × categories under some draw of the profiles.
    pub fn new(fit: &Tables<'a>, parameters: &[f64], counts: &[f64], levels: &[Vec<u16>]) -> Self {
        let model = fit.model;
        let mut slacks = Vec::new();
        let mut inequalities = vec![Vec::new(); model.item_parameters()];
        for component in &model.components {
            let values = component.values(parameters);
            for row in component.rows.iter().filter(|row| !row.equality) {
                for &(place, coefficient) in &row.terms {
                    inequalities[component.parameters[place]].push((slacks.len(), coefficient));
                }
                slacks.push(row.slack(&values));
            }
        }
        let mut uses = vec![0; model.item_parameters()];
        for (item, definition) in model.items.iter().enumerate() {
            for cells in cells_by_class(model, item) {
                columns_of(model, item, &cells).for_each(|column| uses[definition.parameters[column]] += 1);
            }
        }
        model.constraints.penalties.iter().for_each(|penalty| uses[penalty.parameter] += 1);

        let mut start = Items { curves: fit.curves.clone(), slacks, shapes: Vec::new() };
        let mut by_map = vec![None; model.maps.len()];
        let mut curves = Vec::new();
        for item in 0..model.items.len() {
            let design = model.design(item);
            let abilities =
                by_map[model.map_index(item)].get_or_insert_with(|| abilities(model, item, levels));
            let counts = &counts[model.count_range(item)];
            for (class, cells) in cells_by_class(model, item).enumerate() {
                let movable = columns_of(model, item, &cells).filter_map(|column| {
                    let index = model.items[item].parameters[column];
                    (uses[index] == 1 && model.constraints.is_free(index))
                        .then(|| (column, &inequalities[index][..]))
                });
                let columns: Vec<_> = movable.collect();
                if columns.is_empty() || counts.iter().all(|&count| count == 0.0) {
                    continue;
                }
                let width = design.predictors_per_cell();
                let predictors = &mut start.curves[item].predictors[cells.start * width..cells.end * width];
                let counts = &counts[cells.start * design.categories..cells.end * design.categories];
                let abilities = &abilities[cells.clone()];
                let draft = Draft { design, item, class, cells, abilities, counts, columns };
                let curve = draft.finish(predictors, &mut start.slacks);
                let mut shape = Shape::default();
                curve.shape(predictors, &mut shape);
                start.shapes.push(shape);
                curves.push(curve);
            }
        }
        Self { pools: pools(model, &curves), model, curves, start }
    }

    pub fn start(&self) -> Items {
        self.start.clone()
    }

    /// How many cells a sweep moves, counting each once for every line.
    pub fn moves(&self) -> usize {
        self.curves.iter().flat_map(|curve| &curve.lines).map(|line| line.cells.len()).sum()
    }

    /// The variance of a deviation, over the square of its curve's spread.
    fn draw_relative_variance(&self, pool: &[usize], shapes: &[Shape], rng: &mut Pcg64Mcg) -> f64 {
        let mut squares = 2.0 * DEVIATION_SD.powi(2);
        let mut bends = 2;
        for &at in pool {
            let Shape { spread, deviations, .. } = &shapes[at];
            let curve = &self.curves[at];
            squares += bend_product(curve, deviations, deviations) / squared_spread(curve, *spread);
            bends += curve.bends;
        }
        squares / chi_square(bends, rng)
    }

    /// One draw along every line, by steps of up to `width`. Without `learn` the ends have flat priors,
    /// and the deviations a fixed one.
    pub fn update(&self, items: &mut Items, counts: &[f64], width: f64, learn: bool, rng: &mut Pcg64Mcg) {
        for pool in &self.pools {
            let unit = self.curves[pool[0]].unit;
            let skills = |at: usize| self.model.design(self.curves[at].item).axes.len() as f64;
            let shapes = &items.shapes;
            let spread = Regression::draw(pool, |at| [skills(at), shapes[at].spread], unit, unit, rng);
            let low = Regression::draw(pool, |at| [shapes[at].spread, shapes[at].low], 1.0, unit, rng);
            let relative_variance =
                if learn { self.draw_relative_variance(pool, shapes, rng) } else { DEVIATION_SD.powi(2) };
            let mut scratch = Scratch::new(self.model, self.curves[pool[0]].item);
            for &at in pool {
                let ends = |low_end: f64, rise: f64| {
                    if learn {
                        spread.log_density(skills(at), rise) + low.log_density(rise, low_end)
                    } else {
                        0.0
                    }
                };
                let curve = &self.curves[at];
                let categories = self.model.categories(curve.item);
                let cells = curve.cells.start * categories..curve.cells.end * categories;
                let counts = &counts[self.model.count_range(curve.item)][cells.clone()];
                let Curves { predictors, p, log_p } = &mut items.curves[curve.item];
                let predictors = &mut predictors[curve.predictors()];
                let shape = &mut items.shapes[at];
                for line in &curve.lines {
                    let bends = bend_prior(curve, shape, &line.shape, relative_variance);
                    let allowed = allowed_steps(line.slacks.iter().copied(), &items.slacks);
                    let step = slice_step(rng, allowed, width, |step| {
                        let rise = shape.spread + step * line.shape.spread;
                        scratch.log_likelihood(predictors, line, step, counts)
                            + ends(shape.low + step * line.shape.low, rise)
                            + bends(step, rise)
                    });
                    line.step(step, predictors, &mut items.slacks);
                    shape.step(step, &line.shape);
                }
                let tables = p[cells.clone()]
                    .chunks_exact_mut(categories)
                    .zip(log_p[cells].chunks_exact_mut(categories));
                for (predictors, (p, log_p)) in
                    predictors.chunks_exact(curve.predictors_per_cell()).zip(tables)
                {
                    scratch.link.probabilities(predictors, p, log_p);
                }
            }
        }
    }
}

fn pools(model: &Model, curves: &[Curve]) -> Vec<Vec<usize>> {
    let kind = |at: usize| {
        let design = model.design(curves[at].item);
        (design.link, design.categories, curves[at].class, curves[at].rises())
    };
    let mut pools: Vec<Vec<usize>> = Vec::new();
    for at in 0..curves.len() {
        match pools.iter_mut().find(|pool| kind(pool[0]) == kind(at)) {
            Some(pool) => pool.push(at),
            None => pools.push(vec![at]),
        }
    }
    pools
}

/// The mean product of two lists of deviations between the curve's ends, times its number of bends.
fn bend_product(curve: &Curve, first: &[f64], second: &[f64]) -> f64 {
    let between_ends = (first.len() - curve.predictors_per_cell()).saturating_sub(1).max(1);
    dot(first, second) * curve.bends as f64 / between_ends as f64
}

fn squared_spread(curve: &Curve, spread: f64) -> f64 {
    spread * spread + (LEAST_SPREAD * curve.unit).powi(2)
}

/// The log prior of the deviations, as a function of the step along a line and of the spread there.
fn bend_prior<'c>(
    curve: &'c Curve,
    shape: &Shape,
    along: &Shape,
    relative_variance: f64,
) -> impl Fn(f64, f64) -> f64 + use<'c> {
    let constant = bend_product(curve, &shape.deviations, &shape.deviations);
    let linear = 2.0 * bend_product(curve, &shape.deviations, &along.deviations);
    let quadratic = bend_product(curve, &along.deviations, &along.deviations);
    move |step, spread| {
        if curve.bends == 0 {
            return 0.0;
        }
        let variance = relative_variance * squared_spread(curve, spread);
        -(curve.bends as f64 * variance.ln() + (constant + step * (linear + step * quadratic)) / variance)
            / 2.0
    }
}

struct Scratch {
    link: Link,
    predictors: Vec<f64>,
    p: Vec<f64>,
    log_p: Vec<f64>,
}

impl Scratch {
    fn new(model: &Model, item: usize) -> Self {
        let design = model.design(item);
        Self {
            link: design.link,
            predictors: vec![0.0; design.predictors_per_cell()],
            p: vec![0.0; design.categories],
            log_p: vec![0.0; design.categories],
        }
    }

    /// Of the cells that the line moves, after a step along it.
    fn log_likelihood(&mut self, predictors: &[f64], line: &Line, step: f64, counts: &[f64]) -> f64 {
        let width = self.predictors.len();
        let mut sum = 0.0;
        for &cell in &line.cells {
            let counts = &counts[cell * self.p.len()..][..self.p.len()];
            if counts.iter().any(|&count| count > 1e-9) {
                for (k, moved) in self.predictors.iter_mut().enumerate() {
                    *moved = predictors[cell * width + k] + step * line.predictors[cell * width + k];
                }
                self.link.probabilities(&self.predictors, &mut self.p, &mut self.log_p);
                sum += dot(counts, &self.log_p);
            }
        }
        sum
    }
}

/// y is normal around intercept + slope × x.
struct Regression {
    intercept: f64,
    slope: f64,
    variance: f64,
}

impl Regression {
    /// A draw given each member's [x, y]. The mean has a flat prior, and the slope a normal one around 0.
    fn draw(
        members: &[usize],
        point: impl Fn(usize) -> [f64; 2],
        slope_sd: f64,
        unit: f64,
        rng: &mut Pcg64Mcg,
    ) -> Self {
        let count = members.len() as f64;
        let mean = [0, 1].map(|i| members.iter().map(|&at| point(at)[i]).sum::<f64>() / count);
        let product = |i: usize, j: usize| -> f64 {
            members.iter().map(|&at| (point(at)[i] - mean[i]) * (point(at)[j] - mean[j])).sum()
        };
        let prior_variance = (RESIDUAL_SD * unit).powi(2);
        // The slope's prior scales with the residual variance, which makes the whole conjugate.
        let precision = product(0, 0) + prior_variance / (slope_sd * slope_sd);
        let slope = product(0, 1) / precision;
        let squares = product(1, 1) - slope * product(0, 1) + 2.0 * prior_variance;
        let variance = squares / chi_square(members.len() + 1, rng);
        let slope = slope + normal(rng) * (variance / precision).sqrt();
        let intercept = mean[1] + normal(rng) * (variance / count).sqrt() - slope * mean[0];
        Self { intercept, slope, variance }
    }

    fn log_density(&self, x: f64, y: f64) -> f64 {
        -(y - self.intercept - self.slope * x).powi(2) / (2.0 * self.variance)
    }
}
