//! The M-step. Its cost does not depend on the number of examinees.

use crate::fit::regression;
use crate::math::add;
use crate::math::solve::{Concave, Skyline, dot, maximise};
use crate::math::tasks::map_in_pool;
use crate::model::Model;
use crate::model::constraints::{Component, Constraints};
use crate::model::item::{Curves, Design};
use crate::model::link::FLOOR;
use crate::model::statistics::Statistics;
use crate::model::structure::{Family, LEAST, Target};
use crate::model::tables::Tables;

/// A cell that expects fewer examinees keeps its probabilities.
const EMPTY_CELL: f64 = 1e-9;

pub struct Step {
    pub parameters: Vec<f64>,
    /// The gradient of the log-likelihood before the step. On a simplex, in the square roots.
    pub gradient: Vec<f64>,
}

/// Adds a prior as imagined data, and returns its log density. Each item gets `strength` responses for
/// each of its free parameters, spread evenly over its cells and categories (Clogg et al., 1991), and each
/// group `strength` examinees, spread evenly over the profiles.
pub fn add_prior(tables: &Tables, statistics: &mut Statistics, strength: f64) -> f64 {
    let model = tables.model;
    let mut density = 0.0;
    if strength == 0.0 {
        return density;
    }
    for (j, item) in model.items.iter().enumerate() {
        let counts = &mut statistics.counts[model.count_range(j)];
        let free = item.parameters.iter().filter(|&&index| model.constraints.is_free(index)).count();
        let each = strength * free as f64 / counts.len() as f64;
        counts.iter_mut().for_each(|count| *count += each);
        density += each * tables.curves[j].log_p.iter().sum::<f64>();
    }
    // An even spread over a wide grid would only inflate a normal variance.
    let groups = if matches!(model.structure.family, Family::Normal) { 0 } else { model.groups() };
    for (totals, prior) in
        statistics.totals.chunks_exact_mut(model.lattice.size()).zip(&tables.priors).take(groups)
    {
        let each = strength / prior.iter().filter(|&&p| p > 0.0).count() as f64;
        for (total, p) in totals.iter_mut().zip(prior).filter(|(_, p)| **p > 0.0) {
            *total += each;
            density += each * p.ln();
        }
    }
    // Under a tilt, the imagined examinees have the covariates' means.
    let prior_totals = statistics.tilt.prior_totals.chunks_exact_mut(model.lattice.size());
    for (totals, prior) in prior_totals.zip(&tables.priors).take(groups) {
        totals.iter_mut().zip(prior).for_each(|(total, p)| *total += strength * p);
    }
    density
}

pub fn step(tables: &Tables, parameters: &[f64], statistics: &Statistics) -> Step {
    let model = tables.model;
    let mut step = Step { parameters: parameters.to_vec(), gradient: vec![0.0; parameters.len()] };
    let improve = |component: &Component| {
        let fit = ItemFit { tables, component, parameters, counts: &statistics.counts };
        let mut values = component.values(parameters);
        let gradient = match fit.closed_form() {
            Some(solution) => {
                let gradient = fit.gradient(&values, &[]);
                values = solution;
                gradient
            }
            None => {
                let start = (fit.value(&values, &[]), Vec::new());
                maximise(&fit, &mut values, start, &component.rows)
            }
        };
        (values, gradient)
    };
    for (component, (values, gradient)) in
        model.components.iter().zip(map_in_pool(&model.components, improve))
    {
        component.store(&values, &mut step.parameters);
        component.store(&gradient, &mut step.gradient);
    }
    match &model.tilt {
        Some(tilt) => regression::update(tables, tilt, statistics, &mut step),
        None => (0..model.groups()).for_each(|group| {
            update_group(model, group, with_unknown(tables, &statistics.totals, group), &mut step);
        }),
    }
    step
}

/// One group's row of totals. Examinees of unknown group count for it in proportion to its part in their prior.
pub(super) fn with_unknown(tables: &Tables, totals: &[f64], group: usize) -> Vec<f64> {
    let model = tables.model;
    let profiles = model.lattice.size();
    let unknown = totals[model.groups() * profiles..].iter().zip(&tables.priors[model.groups()]);
    let share = |((total, mixture), p): ((&f64, &f64), &f64)| {
        if *total > 0.0 { total * model.group_shares[group] * p / mixture } else { 0.0 }
    };
    let mut shared: Vec<f64> = unknown.zip(&tables.priors[group]).map(share).collect();
    add(&mut shared, &totals[group * profiles..]);
    shared
}

/// Fits a group's class proportions and distributions to its profile totals.
pub fn update_group(model: &Model, group: usize, mut totals: Vec<f64>, step: &mut Step) {
    if model.structure.is_saturated() && model.equivalence.first.len() < totals.len() {
        model.equivalence.equalise(&mut totals);
    }
    let Constraints { lower, upper, .. } = &model.constraints;
    let by_class = totals.chunks_exact(model.lattice.skill_profiles());
    update_simplex(
        model,
        model.proportions(group),
        &by_class.clone().map(|t| t.iter().sum()).collect::<Vec<_>>(),
        step,
    );
    for (class, totals) in by_class.enumerate() {
        let range = model.distribution(group, class);
        if model.structure.is_saturated() {
            update_simplex(model, range, totals, step);
        } else {
            let values = &mut step.parameters[range.clone()];
            let target = Target { totals: totals.to_vec(), ..Target::default() };
            let gradient =
                model.structure.improve(values, &lower[range.clone()], &upper[range.clone()], &target);
            step.gradient[range].copy_from_slice(&gradient);
        }
    }
}

fn update_simplex(model: &Model, range: std::ops::Range<usize>, totals: &[f64], step: &mut Step) {
    let examinees: f64 = totals.iter().sum();
    for (index, total) in
        range.zip(totals).filter(|(index, _)| examinees > 0.0 && model.constraints.is_free(*index))
    {
        let p = step.parameters[index].max(LEAST);
        step.gradient[index] = 2.0 * (total - examinees * p) / p.sqrt();
        step.parameters[index] = (total / examinees).max(LEAST);
    }
}

/// Σ counts × log p over a component's items, with its penalties, as a function of its free parameters.
struct ItemFit<'a> {
    tables: &'a Tables<'a>,
    component: &'a Component,
    parameters: &'a [f64],
    counts: &'a [f64],
}

/// One of a component's items.
struct Member<'a> {
    design: &'a Design,
    places: &'a [Option<usize>],
    curves: &'a Curves,
    counts: &'a [f64],
}

impl ItemFit<'_> {
    /// `moved` has the items' curves after a step. Before any it is empty, and the tables' serve.
    fn members<'b>(&'b self, moved: &'b [Curves]) -> impl Iterator<Item = Member<'b>> {
        let model = self.tables.model;
        self.component.items.iter().enumerate().map(move |(at, &item)| Member {
            design: model.design(item),
            places: &self.component.places[at],
            curves: moved.get(at).unwrap_or(&self.tables.curves[item]),
            counts: &self.counts[model.count_range(item)],
        })
    }

    fn value(&self, x: &[f64], moved: &[Curves]) -> f64 {
        let of_counts: f64 = self.members(moved).map(|item| dot(item.counts, &item.curves.log_p)).sum();
        of_counts + self.component.penalties.iter().map(|penalty| penalty.log_density(x)).sum::<f64>()
    }

    fn gradient(&self, x: &[f64], moved: &[Curves]) -> Vec<f64> {
        let mut gradient = Vec::new();
        for item in self.members(moved) {
            let slopes = item.design.gradient(item.curves, item.counts);
            // The usual component is one item, all of whose parameters are free.
            if gradient.is_empty() && item.places.iter().copied().eq((0..x.len()).map(Some)) {
                gradient = slopes;
                continue;
            }
            gradient.resize(x.len(), 0.0);
            for (place, slope) in item.places.iter().zip(slopes) {
                if let Some(at) = *place {
                    gradient[at] += slope;
                }
            }
        }
        self.component.penalties.iter().for_each(|penalty| gradient[penalty.parameter] += penalty.slope(x));
        gradient
    }

    /// The parameters that give a lone saturated item its observed proportions, pooled where they break
    /// its order, if they satisfy its other constraints.
    fn closed_form(&self) -> Option<Vec<f64>> {
        let (_, saturated) = self.tables.model.lone_saturated_item(self.component)?;
        self.component.penalties.is_empty().then_some(())?;
        let Member { design, places, curves, counts } = self.members(&[]).next()?;
        let categories = design.categories;
        let current = &curves.p;
        let mut proportions = current.clone();
        for (counts, cell) in counts.chunks_exact(categories).zip(proportions.chunks_exact_mut(categories)) {
            let total: f64 = counts.iter().sum();
            if total > EMPTY_CELL {
                cell.iter_mut().zip(counts).for_each(|(proportion, count)| *proportion = count / total);
            }
        }
        if let Some(order) = saturated.order(design) {
            let mut successes: Vec<f64> = proportions.chunks_exact(2).map(|cell| cell[1]).collect();
            if order.is_broken_by(&successes) {
                let totals: Vec<f64> =
                    counts.chunks_exact(2).map(|cell| (cell[0] + cell[1]).max(EMPTY_CELL)).collect();
                order.pool(&mut successes, &totals);
                for (cell, success) in proportions.chunks_exact_mut(2).zip(successes) {
                    cell.copy_from_slice(&[1.0 - success, success]);
                }
            }
        }
        for (proportion, current) in proportions.iter_mut().zip(current) {
            // No inequality holds a polytomous item above the floor, so the search may have taken it
            // lower. Lifting it back would be a step down.
            let floor = if categories > 2 { current.clamp(f64::MIN_POSITIVE, FLOOR) } else { FLOOR };
            *proportion = proportion.clamp(floor, 1.0 - FLOOR);
        }
        let mut predictors = vec![0.0; design.offset.len()];
        for (cell, predictors) in
            proportions.chunks_exact(categories).zip(predictors.chunks_exact_mut(categories - 1))
        {
            design.link.invert(cell, predictors);
        }
        let solution = saturated.parameters(design, &predictors);
        // A saturated design has as many parameters as predictors.
        let mut values = predictors;
        places.iter().flatten().zip(solution).for_each(|(&at, value)| values[at] = value);
        self.component.rows.iter().all(|row| row.violation(row.slack(&values)) < 1e-9).then_some(values)
    }
}

impl Concave for ItemFit<'_> {
    type Point = Vec<Curves>;

    fn evaluate(&self, x: &[f64]) -> Option<(f64, Vec<Curves>)> {
        let model = self.tables.model;
        let curves = self.component.items.iter().zip(&self.component.places).map(|(&item, places)| {
            let indices = model.items[item].parameters.iter().zip(places);
            let values: Vec<f64> =
                indices.map(|(&index, place)| place.map_or(self.parameters[index], |at| x[at])).collect();
            model.design(item).curves(&values)
        });
        let curves: Vec<Curves> = curves.collect();
        Some((self.value(x, &curves), curves))
    }

    fn derivatives(&self, x: &[f64], moved: &Vec<Curves>) -> (Vec<f64>, Skyline) {
        let mut curvature = Skyline::new(self.component.first.clone());
        for Member { design, places, curves, counts } in self.members(moved) {
            let of_item = design.curvature(curves, counts);
            let free = || places.iter().enumerate().filter_map(|(column, place)| Some((column, (*place)?)));
            for (i, a) in free() {
                for (j, b) in free().filter(|&(_, b)| a >= b) {
                    *curvature.at(a, b) += of_item[i.max(j) * places.len() + i.min(j)];
                }
            }
        }
        for penalty in &self.component.penalties {
            *curvature.at(penalty.parameter, penalty.parameter) += penalty.precision;
        }
        (self.gradient(x, moved), curvature)
    }
}
