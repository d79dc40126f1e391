//! Constraints on the parameters, and the sets of items that they tie together.

use crate::math::error::{Error, Result};
use crate::math::sets::Sets;
use crate::math::solve::{Row, Skyline, constrained_step};
use crate::model::item::{Design, Item};
use crate::model::link::FLOOR;

/// A parameter whose bounds coincide is fixed.
#[derive(Clone, Debug, Default)]
pub struct Constraints {
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
    /// Each requires Σ coefficient × item parameter = value.
    pub equalities: Vec<(Vec<(usize, f64)>, f64)>,
    /// At most one for a parameter.
    pub penalties: Vec<Penalty>,
}

/// A normal prior on a free item parameter.
#[derive(Clone, Copy, Debug)]
pub struct Penalty {
    pub parameter: usize,
    pub mean: f64,
    /// The inverse of the variance.
    pub precision: f64,
}

impl Penalty {
    /// Without its constant.
    pub(crate) fn log_density(&self, values: &[f64]) -> f64 {
        -self.precision * (values[self.parameter] - self.mean).powi(2) / 2.0
    }

    pub(crate) fn slope(&self, values: &[f64]) -> f64 {
        self.precision * (self.mean - values[self.parameter])
    }
}

impl Constraints {
    pub fn is_free(&self, parameter: usize) -> bool {
        self.lower[parameter] < self.upper[parameter]
    }
}

/// Items that share free parameters or an equality, and so take their M-step together.
#[derive(Debug)]
pub(crate) struct Component {
    pub items: Vec<usize>,
    /// The free parameters, the shared ones last: that keeps the Hessian's factor sparse.
    pub parameters: Vec<usize>,
    /// For each item and column of its design, the place in `parameters`, unless it is fixed.
    pub places: Vec<Vec<Option<usize>>>,
    /// For each parameter, the first one that it meets in an item.
    pub first: Vec<usize>,
    pub rows: Vec<Row>,
    /// By place in `parameters`.
    pub penalties: Vec<Penalty>,
}

impl Component {
    pub fn values(&self, parameters: &[f64]) -> Vec<f64> {
        self.parameters.iter().map(|&index| parameters[index]).collect()
    }

    pub fn store(&self, values: &[f64], parameters: &mut [f64]) {
        self.parameters.iter().zip(values).for_each(|(&index, &value)| parameters[index] = value);
    }

    /// Moves the parameters to the nearest that satisfy the constraints, and that keep the share
    /// `margin` of each inequality's slack at `inside`.
    pub fn project(&self, parameters: &mut [f64], inside: &[f64], margin: f64) -> Result<()> {
        let mut values = self.values(parameters);
        let inside = self.values(inside);
        let slack = |row: &Row| row.slack(&values) - margin * row.slack(&inside).max(0.0);
        if self.rows.iter().any(|row| row.violation(slack(row)) > 0.0) {
            let slacks: Vec<f64> = self.rows.iter().map(slack).collect();
            let step = constrained_step(
                &Skyline::identity(values.len()),
                vec![0.0; values.len()],
                &self.rows,
                &slacks,
            )
            .ok_or(Error::Infeasible { parameter: self.parameters[0] })?;
            values.iter_mut().zip(step).for_each(|(value, step)| *value += step);
            self.store(&values, parameters);
        }
        Ok(())
    }
}

/// `saturated` says of each design whether it can give every cell any probability.
pub(crate) fn components(
    items: &[Item],
    designs: &[Design],
    saturated: impl Fn(usize) -> bool,
    constraints: &Constraints,
) -> Vec<Component> {
    let size = items.iter().flat_map(|item| &item.parameters).max().map_or(0, |last| last + 1);
    let free = |indices: &mut dyn Iterator<Item = usize>| -> Vec<usize> {
        indices.filter(|&index| constraints.is_free(index)).collect()
    };
    let of_items: Vec<_> = items.iter().map(|item| free(&mut item.parameters.iter().copied())).collect();
    let of_equalities: Vec<_> = constraints
        .equalities
        .iter()
        .map(|(terms, _)| free(&mut terms.iter().map(|&(index, _)| index)))
        .collect();
    let mut sets = Sets::new(size);
    let mut uses = vec![0; size];
    for pair in of_items.iter().chain(&of_equalities).flat_map(|tied| tied.windows(2)) {
        sets.join(pair[0], pair[1]);
    }
    of_items.iter().flatten().for_each(|&index| uses[index] += 1);

    let mut members = std::collections::BTreeMap::<usize, Vec<usize>>::new();
    for (item, tied) in of_items.iter().enumerate().filter(|(_, tied)| !tied.is_empty()) {
        members.entry(sets.root(tied[0])).or_default().push(item);
    }
    let of_designs: Vec<Vec<Row>> =
        designs.iter().enumerate().map(|(at, design)| inequalities(design, saturated(at))).collect();
    let penalty_of: foldhash::HashMap<usize, Penalty> =
        constraints.penalties.iter().map(|&penalty| (penalty.parameter, penalty)).collect();
    let mut place = vec![None; size];
    let build = |(component, members): (usize, Vec<usize>)| {
        let mut parameters: Vec<usize> = members.iter().flat_map(|&item| &of_items[item]).copied().collect();
        parameters.sort_by_key(|&index| (uses[index], index));
        parameters.dedup();
        parameters.iter().enumerate().for_each(|(at, &index)| place[index] = Some(at));
        let mut first: Vec<usize> = (0..parameters.len()).collect();
        let mut rows = Vec::new();
        let mut add_row = |terms: &mut dyn Iterator<Item = (usize, f64)>, bound: f64, equality: bool| {
            let mut row = Row { terms: Vec::new(), bound, equality };
            for (index, coefficient) in terms.filter(|&(_, coefficient)| coefficient != 0.0) {
                match place[index] {
                    Some(at) => row.terms.push((at, coefficient)),
                    None => row.bound -= coefficient * constraints.lower[index],
                }
            }
            if !row.terms.is_empty() {
                rows.push(row);
            }
        };
        for &member in &members {
            let item = &items[member];
            let places = || of_items[member].iter().filter_map(|&index| place[index]);
            let earliest = places().min().expect("a member has a free parameter");
            places().for_each(|at| first[at] = first[at].min(earliest));
            for row in &of_designs[item.design] {
                let terms = row.terms.iter();
                add_row(
                    &mut terms.map(|&(column, coefficient)| (item.parameters[column], coefficient)),
                    row.bound,
                    false,
                );
            }
        }
        for ((terms, value), tied) in constraints.equalities.iter().zip(&of_equalities) {
            if tied.first().is_some_and(|&index| sets.root(index) == component) {
                add_row(&mut terms.iter().copied(), *value, true);
            }
        }
        let mut penalties = Vec::new();
        for (at, &index) in parameters.iter().enumerate() {
            rows.extend(Row::bounds(at, constraints.lower[index], constraints.upper[index]));
            penalties.extend(penalty_of.get(&index).map(|&penalty| Penalty { parameter: at, ..penalty }));
        }
        let places = members.iter().map(|&item| items[item].parameters.iter().map(|&i| place[i]).collect());
        Component { places: places.collect(), items: members, parameters, first, rows, penalties }
    };
    members.into_iter().map(build).collect()
}

/// In a design's columns: the inequalities that it was given, and those that keep its probabilities off
/// 0 and 1.
fn inequalities(design: &Design, saturated: bool) -> Vec<Row> {
    let at_least = |coefficients: &[f64], bound: f64| {
        let terms = coefficients.iter().copied().enumerate().filter(|&(_, coefficient)| coefficient != 0.0);
        Row { terms: terms.collect(), bound, equality: false }
    };
    let width = design.width();
    let given = design.inequalities.chunks_exact(width + 1);
    let mut rows: Vec<Row> = given.map(|row| at_least(&row[..width], row[width])).collect();

    let mut of_cell = design.link.inequalities(design.categories, FLOOR);
    // With a parameter for every cell, one in which all fail or all succeed has no finite estimate.
    if of_cell.is_empty() && saturated && design.categories == 2 {
        of_cell = design.link.binary_range(FLOOR);
    }
    let mut coefficients = vec![0.0; width];
    for first in (0..design.offset.len()).step_by(design.predictors_per_cell()) {
        for row in &of_cell {
            coefficients.fill(0.0);
            let mut bound = row.bound;
            for &(predictor, weight) in &row.terms {
                let entries = design.row(first + predictor);
                coefficients.iter_mut().zip(entries).for_each(|(sum, entry)| *sum += weight * entry);
                bound -= weight * design.offset[first + predictor];
            }
            rows.push(at_least(&coefficients, bound));
        }
    }
    // The order of graded thresholds is the same in every cell, and a step's range in many.
    if design.categories > 2 && !of_cell.is_empty() {
        let mut seen = foldhash::HashSet::default();
        rows.retain(|row| {
            let terms: Vec<_> = row.terms.iter().map(|&(column, entry)| (column, entry.to_bits())).collect();
            seen.insert((terms, row.bound.to_bits()))
        });
    }
    rows
}
