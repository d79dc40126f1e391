//! An item as a function of its traits, between the points of the grid and beyond them.

use crate::math::error::{Error, Result, require};
use crate::math::solve::dot;
use crate::model::link::Link;
use crate::model::tables::Tables;

/// The step of a central difference, in the predictors.
const STEP: f64 = 1e-4;

/// Its predictors are linear in the traits, and the link does the rest.
pub struct TraitItem {
    pub link: Link,
    pub categories: usize,
    /// Those in which it has a slope other than 0.
    pub traits: Vec<usize>,
    intercepts: Vec<f64>,
    /// For each of those traits, the slope of each predictor.
    slopes: Vec<Vec<f64>>,
}

/// An item at one point. A trait is numbered by its place among the item's.
#[derive(Default)]
pub struct Derivatives {
    pub p: Vec<f64>,
    pub log_p: Vec<f64>,
    /// ∂ log P(x) / ∂θ, as traits × categories.
    first: Vec<f64>,
    /// The derivatives of `first` in each trait.
    second: Vec<Vec<f64>>,
    predictors: Vec<f64>,
    jacobian: Vec<f64>,
}

impl Derivatives {
    pub fn first(&self, k: usize, x: usize) -> f64 {
        self.first[k * self.p.len() + x]
    }

    /// Σ_x P_k P_l / P, where a subscript is a derivative.
    pub fn information(&self, k: usize, l: usize) -> f64 {
        self.p.iter().enumerate().map(|(x, p)| p * self.first(k, x) * self.first(l, x)).sum()
    }

    /// Σ_x P_k P_lm / P: in one trait, Warm's J.
    pub fn skew(&self, k: usize, l: usize, m: usize) -> f64 {
        let bend = |x: usize| self.first(l, x) * self.first(m, x) + self.second[m][l * self.p.len() + x];
        self.p.iter().enumerate().map(|(x, p)| p * self.first(k, x) * bend(x)).sum()
    }
}

impl TraitItem {
    pub fn all(tables: &Tables) -> Result<Vec<Self>> {
        require(tables.model.lattice.classes() == 1, Error::Model("a mixture's items differ by class"))?;
        Ok((0..tables.model.items.len()).map(|item| Self::new(tables, item)).collect())
    }

    /// Reads the lines off the ends of the grid.
    fn new(tables: &Tables, item: usize) -> Self {
        let model = tables.model;
        let design = model.design(item);
        let count = design.predictors_per_cell();
        let at = |profile: usize| {
            &tables.curves[item].predictors[model.map(item).cell(profile) * count..][..count]
        };
        let mut this = Self {
            link: design.link,
            categories: design.categories,
            traits: Vec::new(),
            intercepts: at(0).to_vec(),
            slopes: Vec::new(),
        };
        for (k, grid) in model.lattice.scores.iter().enumerate() {
            let last = grid.len() - 1;
            let ends = at(last * model.lattice.stride(k + 1)).iter().zip(at(0));
            let slopes: Vec<f64> = ends.map(|(high, low)| (high - low) / (grid[last] - grid[0])).collect();
            if slopes.iter().any(|&slope| slope != 0.0) {
                this.intercepts.iter_mut().zip(&slopes).for_each(|(value, slope)| *value -= slope * grid[0]);
                this.traits.push(k);
                this.slopes.push(slopes);
            }
        }
        this
    }

    /// All but `skew`. `theta` gives the value of a trait by its number in the model.
    pub fn evaluate(&self, theta: impl Fn(usize) -> f64, at: &mut Derivatives) {
        self.intercepts.clone_into(&mut at.predictors);
        for (&k, slopes) in self.traits.iter().zip(&self.slopes) {
            let theta = theta(k);
            at.predictors.iter_mut().zip(slopes).for_each(|(value, slope)| *value += slope * theta);
        }
        at.p.resize(self.categories, 0.0);
        at.log_p.resize(self.categories, 0.0);
        at.jacobian.resize(self.categories * at.predictors.len(), 0.0);
        self.link.probabilities(&at.predictors, &mut at.p, &mut at.log_p);
        self.link.jacobian(&at.predictors, &at.p, &mut at.jacobian);
        at.first.clear();
        for slopes in &self.slopes {
            let first = at.jacobian.chunks_exact(slopes.len()).map(|row| dot(row, slopes));
            // A link may divide by a probability that has underflowed.
            at.first.extend(first.map(|value| if value.is_finite() { value } else { 0.0 }));
        }
    }

    /// With `skew` too. A link gives only first derivatives, so the second are their differences.
    pub fn evaluate_twice(&self, theta: impl Fn(usize) -> f64, at: &mut Derivatives) {
        at.second.resize(self.traits.len().max(at.second.len()), Vec::new());
        for (m, (&moved, slopes)) in self.traits.iter().zip(&self.slopes).enumerate() {
            let step = STEP / slopes.iter().fold(0.0, |steepest: f64, slope| steepest.max(slope.abs()));
            self.evaluate(|k| theta(k) + if k == moved { step } else { 0.0 }, at);
            at.first.clone_into(&mut at.second[m]);
            self.evaluate(|k| theta(k) - if k == moved { step } else { 0.0 }, at);
            for (second, below) in at.second[m].iter_mut().zip(&at.first) {
                *second = (*second - below) / (2.0 * step);
            }
        }
        self.evaluate(theta, at);
    }
}

/// At each value of a model's only trait: the information of some items, and the points expected on them.
pub fn test_curves(tables: &Tables, items: &[usize], thetas: &[f64]) -> Result<Vec<[f64; 2]>> {
    let all = TraitItem::all(tables)?;
    let mut at = Derivatives::default();
    let totals = |&theta: &f64| {
        let mut information = 0.0;
        let mut points = 0.0;
        for item in items.iter().map(|&item| &all[item]) {
            item.evaluate(|_| theta, &mut at);
            if !item.traits.is_empty() {
                information += at.information(0, 0);
            }
            points += at.p.iter().enumerate().map(|(x, p)| x as f64 * p).sum::<f64>();
        }
        [information, points]
    };
    Ok(thetas.iter().map(totals).collect())
}
