//! An item's curve in one latent class, and the lines along which the sampler moves it.
//!
//! A curve is summed up by its *low* end, the mean predictor where the skills are least; its *spread*, the
//! rise from there to where they are most; and its *deviations* from an even rise. Priors speak of these,
//! and so serve every design and link.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use crate::math::solve::dot;
use crate::model::Model;
use crate::model::item::Design;

const NEGLIGIBLE: f64 = 1e-9;

/// What a curve's predictors come to. It is linear in them.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub low: f64,
    pub spread: f64,
    pub deviations: Vec<f64>,
}

/// A step of 1 along a line is about one standard deviation, given the profiles.
#[derive(Clone, Debug)]
pub struct Line {
    pub predictors: Vec<f64>,
    /// The cells that it moves, counted from the curve's first.
    pub cells: Vec<usize>,
    pub shape: Shape,
    /// How fast it changes the slack of each inequality that it touches.
    pub slacks: Vec<(usize, f64)>,
}

pub struct Curve {
    pub item: usize,
    pub class: usize,
    pub cells: Range<usize>,
    pub lines: Vec<Line>,
    /// The number of free directions that leave both ends where they are.
    pub bends: usize,
    /// The spread of an ordinary item under this link.
    pub unit: f64,
    lowest: usize,
    highest: usize,
    /// Each predictor's rise from the lowest cell under an even spread of 1.
    even_rise: Vec<f64>,
}

/// The steps that keep every slack positive.
pub fn allowed_steps(rates: impl Iterator<Item = (usize, f64)>, slacks: &[f64]) -> RangeInclusive<f64> {
    let mut least = f64::NEG_INFINITY;
    let mut most = f64::INFINITY;
    for (row, rate) in rates {
        let limit = -slacks[row].max(0.0) / rate;
        if rate > 0.0 {
            least = least.max(limit);
        } else {
            most = most.min(limit);
        }
    }
    least..=most
}

/// For each cell of an item, the mean over its admissible profiles of the share of the levels reached.
pub fn abilities(model: &Model, item: usize, levels: &[Vec<u16>]) -> Vec<f64> {
    let design = model.design(item);
    let mut sums = vec![0.0; design.cell_count()];
    let mut profiles = vec![0.0; design.cell_count()];
    for profile in (0..model.lattice.size()).filter(|&profile| model.lattice.admits(profile)) {
        let cell = model.map(item).cell(profile);
        for &axis in design.axes.iter().filter(|&&axis| axis > 0) {
            sums[cell] += f64::from(levels[axis][profile]) / (model.lattice.shape[axis] - 1) as f64;
        }
        profiles[cell] += 1.0;
    }
    sums.iter().zip(profiles).map(|(sum, profiles)| sum / f64::max(profiles, 1.0)).collect()
}

/// What is known of a curve before its lines are laid.
pub struct Draft<'a> {
    pub design: &'a Design,
    pub item: usize,
    pub class: usize,
    pub cells: Range<usize>,
    pub abilities: &'a [f64],
    /// Its cells × categories, under some draw of the profiles.
    pub counts: &'a [f64],
    /// The columns of the design that it alone may change, each with the inequalities that it enters.
    pub columns: Vec<(usize, &'a [(usize, f64)])>,
}

impl Draft<'_> {
    /// Lays the lines, and moves the predictors and slacks to a start that owes nothing to the estimate.
    pub fn finish(self, predictors: &mut [f64], slacks: &mut [f64]) -> Curve {
        let by_ability = |a: &usize, b: &usize| self.abilities[*a].total_cmp(&self.abilities[*b]);
        let lowest = (0..self.cells.len()).min_by(by_ability).expect("a curve has a cell");
        let highest = (0..self.cells.len()).max_by(by_ability).expect("a curve has a cell");
        let range = self.abilities[highest] - self.abilities[lowest];
        let share =
            |ability: &f64| if range > NEGLIGIBLE { (ability - self.abilities[lowest]) / range } else { 0.5 };
        let shares: Vec<f64> = self.abilities.iter().map(share).collect();
        let even_odds = vec![0.0; self.design.categories - 1];
        let ends = self.ordinary(&even_odds, &[0.0, 1.0]);
        let (low, high) = ends.split_at(ends.len() / 2);
        let unit = mean(high) - mean(low);
        let rise = |share: f64| low.iter().zip(high).map(move |(low, high)| share * (high - low) / unit);
        let mut curve = Curve {
            item: self.item,
            class: self.class,
            cells: self.cells.clone(),
            lines: Vec::new(),
            bends: 0,
            unit,
            lowest,
            highest: if range > NEGLIGIBLE { highest } else { lowest },
            even_rise: shares.iter().flat_map(|&share| rise(share)).collect(),
        };

        let neutral = self.ordinary(&self.log_odds(), &shares);
        let directions = self.directions(&neutral);
        curve.lines = directions.iter().map(|direction| self.line(&curve, direction)).collect();
        let contrasts = curve.lines.iter().map(|line| curve.contrasts(&line.predictors).collect()).collect();
        curve.bends = reduced(contrasts, neutral.len()).len().saturating_sub(usize::from(curve.rises()));

        let distance: Vec<f64> = neutral.iter().zip(&*predictors).map(|(to, from)| to - from).collect();
        let distance = self.standardised(&distance, &neutral);
        let mut whole = vec![0.0; neutral.len() + self.columns.len()];
        for direction in &directions {
            add_scaled(&mut whole, dot(&distance, &self.standardised(direction, &neutral)), direction);
        }
        let whole = self.line(&curve, &whole);
        let most = *allowed_steps(whole.slacks.iter().copied(), slacks).end();
        whole.step(if most > 1.0 { 1.0 } else { 0.9 * most }, predictors, slacks);
        curve
    }

    /// log P(x) / P(0) among all who answered.
    fn log_odds(&self) -> Vec<f64> {
        let categories = self.design.categories;
        let total = |x: usize| self.counts[x..].iter().step_by(categories).sum::<f64>() + 1.0;
        (1..categories).map(|x| (total(x) / total(0)).ln()).collect()
    }

    /// The predictors of an ordinary item, for cells with these shares of the skills.
    fn ordinary(&self, log_odds: &[f64], shares: &[f64]) -> Vec<f64> {
        let width = self.design.predictors_per_cell();
        let mut predictors = vec![0.0; shares.len() * width];
        for (predictors, share) in predictors.chunks_exact_mut(width).zip(shares) {
            let slope = (2.0 * share - 1.0) / (log_odds.len() as f64).sqrt();
            let tilted: Vec<f64> = (1..).zip(log_odds).map(|(x, odds)| odds + slope * f64::from(x)).collect();
            self.design.link.start(&tilted, predictors);
        }
        predictors
    }

    /// A change of the predictors as a vector whose squared length is its Fisher information `at` others.
    fn standardised(&self, change: &[f64], at: &[f64]) -> Vec<f64> {
        let Design { link, categories, .. } = *self.design;
        let width = self.design.predictors_per_cell();
        let mut p = vec![0.0; categories];
        let mut log_p = vec![0.0; categories];
        let mut jacobian = vec![0.0; categories * width];
        let mut vector = Vec::with_capacity(self.counts.len());
        let cells = at.chunks_exact(width).zip(change.chunks_exact(width));
        for ((at, change), counts) in cells.zip(self.counts.chunks_exact(categories)) {
            link.probabilities(at, &mut p, &mut log_p);
            link.jacobian(at, &p, &mut jacobian);
            let examinees = counts.iter().sum::<f64>() + 1.0;
            let scores = jacobian.chunks_exact(width).map(|slopes| dot(slopes, change));
            vector.extend(scores.zip(&p).map(|(score, p)| score * (examinees * p).sqrt()));
        }
        vector
    }

    /// Directions that are orthonormal in that information, each as predictors and then `columns`.
    /// If the design lets every cell have any probability, each moves one cell.
    fn directions(&self, at: &[f64]) -> Vec<Vec<f64>> {
        let first = self.cells.start * self.design.predictors_per_cell();
        let column = |place: usize| {
            let entries = (first..first + at.len()).map(|row| self.design.row(row)[self.columns[place].0]);
            entries.chain((0..self.columns.len()).map(|other| f64::from(other == place))).collect()
        };
        let mut directions = reduced((0..self.columns.len()).map(column).collect(), at.len());
        let mut vectors: Vec<Vec<f64>> = Vec::new();
        for next in 0..directions.len() {
            let (earlier, rest) = directions.split_at_mut(next);
            let direction = &mut rest[0];
            let mut vector = self.standardised(direction, at);
            for (other, other_vector) in earlier.iter().zip(&vectors) {
                let overlap = dot(&vector, other_vector);
                add_scaled(direction, -overlap, other);
                add_scaled(&mut vector, -overlap, other_vector);
            }
            let length = dot(&vector, &vector).sqrt();
            direction.iter_mut().chain(&mut vector).for_each(|entry| *entry /= length);
            vectors.push(vector);
        }
        directions
    }

    fn line(&self, curve: &Curve, direction: &[f64]) -> Line {
        let (predictors, parameters) = direction.split_at(direction.len() - self.columns.len());
        let mut rates = BTreeMap::<usize, f64>::new();
        for ((_, rows), change) in self.columns.iter().zip(parameters) {
            rows.iter()
                .for_each(|&(row, coefficient)| *rates.entry(row).or_default() += coefficient * change);
        }
        let cells = predictors.chunks_exact(self.design.predictors_per_cell()).enumerate();
        let moved = cells.filter(|(_, changes)| changes.iter().any(|change| change.abs() > NEGLIGIBLE));
        let mut shape = Shape::default();
        curve.shape(predictors, &mut shape);
        Line {
            predictors: predictors.to_vec(),
            cells: moved.map(|(cell, _)| cell).collect(),
            shape,
            slacks: rates.into_iter().filter(|(_, rate)| rate.abs() > NEGLIGIBLE).collect(),
        }
    }
}

impl Line {
    pub fn step(&self, step: f64, predictors: &mut [f64], slacks: &mut [f64]) {
        add_scaled(predictors, step, &self.predictors);
        self.slacks.iter().for_each(|&(row, rate)| slacks[row] += step * rate);
    }
}

impl Shape {
    pub fn step(&mut self, step: f64, along: &Shape) {
        self.low += step * along.low;
        self.spread += step * along.spread;
        add_scaled(&mut self.deviations, step, &along.deviations);
    }
}

impl Curve {
    /// Whether it has two ends: an item that needs no skill has one.
    pub fn rises(&self) -> bool {
        self.lowest != self.highest
    }

    pub fn predictors_per_cell(&self) -> usize {
        self.even_rise.len() / self.cells.len()
    }

    /// Its place among the item's predictors.
    pub fn predictors(&self) -> Range<usize> {
        self.cells.start * self.predictors_per_cell()..self.cells.end * self.predictors_per_cell()
    }

    fn cell<'a>(&self, predictors: &'a [f64], cell: usize) -> &'a [f64] {
        &predictors[cell * self.predictors_per_cell()..][..self.predictors_per_cell()]
    }

    /// Each predictor less the same one of the lowest cell.
    fn contrasts(&self, predictors: &[f64]) -> impl Iterator<Item = f64> {
        predictors
            .iter()
            .zip(self.cell(predictors, self.lowest).iter().cycle())
            .map(|(predictor, low)| predictor - low)
    }

    pub fn shape(&self, predictors: &[f64], shape: &mut Shape) {
        shape.low = mean(self.cell(predictors, self.lowest));
        shape.spread = mean(self.cell(predictors, self.highest)) - shape.low;
        let spread = shape.spread;
        shape.deviations.clear();
        shape
            .deviations
            .extend(self.contrasts(predictors).zip(&self.even_rise).map(|(c, even)| c - spread * even));
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn add_scaled(into: &mut [f64], factor: f64, values: &[f64]) {
    into.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

/// Gauss–Jordan elimination on the vectors' first `length` entries. The dependent vectors are dropped.
fn reduced(mut vectors: Vec<Vec<f64>>, length: usize) -> Vec<Vec<f64>> {
    let mut kept: Vec<Vec<f64>> = Vec::new();
    while let Some(mut vector) = vectors.pop() {
        let largest = vector[..length].iter().fold(0.0, |largest: f64, entry| largest.max(entry.abs()));
        if largest < NEGLIGIBLE {
            continue;
        }
        let pivot = vector.iter().position(|entry| entry.abs() > 0.9 * largest).expect("one is the largest");
        let size = vector[pivot].abs();
        vector.iter_mut().for_each(|entry| *entry /= size);
        for other in vectors.iter_mut().chain(&mut kept) {
            let factor = -other[pivot] * vector[pivot];
            add_scaled(other, factor, &vector);
        }
        kept.push(vector);
    }
    kept
}
