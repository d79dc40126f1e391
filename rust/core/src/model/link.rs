//! Links: how the linear predictors of one cell give the probabilities of an item's categories.
//!
//! No other module knows one link from another. A new link is a variant, with an arm in each `match`.
//! Its M-step is Newton's method or Fisher scoring, with step halving.

mod curves;
mod sequential;

use self::curves::{Binary, Slopes, log_total};
use crate::math::solve::Row;

/// Estimated probabilities stay this far from 0 and 1.
pub const FLOOR: f64 = 1e-7;
/// The chance of guessing one of five options.
const USUAL_GUESS: f64 = 0.2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    /// The predictors are log P(x) / P(0), for each category x above 0.
    Logit,
    /// The predictor is P(1) of a binary item.
    Identity,
    /// The predictor is log P(1) of a binary item.
    Log,
    /// P(1) = g + (1 − g) logistic(η) of a binary item (Birnbaum, 1968). The predictors are η and logit g.
    Guessing,
    /// The predictors are the logits of P(X ≥ x), for each category x above 0 (Samejima, 1969).
    Cumulative,
    /// Each P(X ≥ x given X ≥ x − 1) follows this link, with predictors of its own.
    Sequential(&'static Link),
}

/// One cell of an item at some parameters.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub predictors: &'a [f64],
    /// The probability of each category.
    pub p: &'a [f64],
    /// The cell's part of the design: predictors × parameters.
    pub design: &'a [f64],
    /// The number of parameters.
    pub width: usize,
}

impl Cell<'_> {
    #[inline(always)]
    fn row(&self, predictor: usize) -> &[f64] {
        &self.design[predictor * self.width..][..self.width]
    }
}

#[inline(always)]
fn add_scaled(sums: &mut [f64], weight: f64, row: &[f64]) {
    sums.iter_mut().zip(row).for_each(|(sum, entry)| *sum += weight * entry);
}

impl Link {
    /// Every link, by the name that Python gives it. The tests run over this list.
    pub const ALL: &[(&str, Link)] = &[
        ("logit", Link::Logit),
        ("identity", Link::Identity),
        ("log", Link::Log),
        ("guessing", Link::Guessing),
        ("cumulative", Link::Cumulative),
        ("sequential logit", Link::Sequential(&Link::Logit)),
        ("sequential identity", Link::Sequential(&Link::Identity)),
        ("sequential log", Link::Sequential(&Link::Log)),
        ("sequential guessing", Link::Sequential(&Link::Guessing)),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|(known, _)| *known == name).map(|&(_, link)| link)
    }

    pub fn admits(self, categories: usize) -> bool {
        match self {
            Link::Logit => categories >= 2,
            Link::Identity | Link::Log | Link::Guessing => categories == 2,
            // With two categories these are another link.
            Link::Cumulative | Link::Sequential(_) => categories > 2,
        }
    }

    /// The number of predictors in a cell.
    #[inline]
    pub fn predictors(self, categories: usize) -> usize {
        match self {
            Link::Guessing | Link::Sequential(Link::Guessing) => 2 * (categories - 1),
            _ => categories - 1,
        }
    }

    /// Whether log P(x) / P(0) is linear in the parameters, so that score sums are sufficient.
    pub(crate) fn is_canonical(self) -> bool {
        self == Link::Logit
    }

    /// Each category's probability and its logarithm. The logarithms are finite, whatever the predictors.
    #[inline(always)]
    pub fn probabilities(self, predictors: &[f64], p: &mut [f64], log_p: &mut [f64]) {
        match self {
            Link::Logit if predictors.len() == 1 => Binary::of_logit(predictors[0]).store(p, log_p),
            Link::Logit => curves::softmax(predictors, p, log_p),
            Link::Identity => Binary::of_success(predictors[0]).store(p, log_p),
            Link::Log => Binary::of_success(predictors[0].exp()).store(p, log_p),
            Link::Guessing => Binary::with_guessing(predictors).store(p, log_p),
            Link::Cumulative => curves::cumulative(predictors, p, log_p),
            Link::Sequential(&step) => sequential::probabilities(step, predictors, p, log_p),
        }
    }

    /// ∂ log P(x) / ∂ predictor, as categories × predictors. `p` is what `probabilities` gave.
    pub fn jacobian(self, predictors: &[f64], p: &[f64], jacobian: &mut [f64]) {
        let count = predictors.len();
        match self {
            Link::Logit => {
                for (x, row) in jacobian.chunks_exact_mut(count).enumerate() {
                    (1..).zip(row).for_each(|(k, entry)| *entry = f64::from(x == k) - p[k]);
                }
            }
            Link::Identity => jacobian.copy_from_slice(&[-1.0 / p[0], 1.0 / p[1]]),
            Link::Log => jacobian.copy_from_slice(&[-p[1] / p[0], 1.0]),
            Link::Guessing | Link::Cumulative => {
                jacobian.fill(0.0);
                for (x, row) in jacobian.chunks_exact_mut(count).enumerate() {
                    self.slopes(predictors, p, x).into_iter().for_each(|(k, slope)| row[k] += slope);
                }
            }
            Link::Sequential(&step) => sequential::jacobian(step, predictors, jacobian),
        }
    }

    /// A row of the Jacobian of `Guessing` or `Cumulative`, without its zeros.
    fn slopes(self, predictors: &[f64], p: &[f64], x: usize) -> Slopes {
        match self {
            Link::Guessing => curves::guessing_slopes(predictors, p, x),
            _ => curves::cumulative_slopes(predictors, x),
        }
    }

    /// Predictors that give these probabilities. A probability of 0 may make one infinite.
    #[inline]
    pub fn invert(self, p: &[f64], predictors: &mut [f64]) {
        match self {
            Link::Logit => {
                predictors.iter_mut().zip(&p[1..]).for_each(|(logit, px)| *logit = (px / p[0]).ln())
            }
            Link::Identity => predictors[0] = p[1],
            Link::Log => predictors[0] = p[1].ln(),
            Link::Guessing => {
                let guess = USUAL_GUESS.min(p[1] / 2.0);
                predictors.copy_from_slice(&[((p[1] - guess) / p[0]).ln(), (guess / (1.0 - guess)).ln()]);
            }
            Link::Cumulative => {
                for (x, logit) in (1..).zip(predictors) {
                    *logit = (p[x..].iter().sum::<f64>() / p[..x].iter().sum::<f64>()).ln();
                }
            }
            Link::Sequential(&step) => sequential::invert(step, p, predictors),
        }
    }

    /// Predictors to start a search from, given log P(x) / P(0) for each category above 0. They lie
    /// well within the inequalities.
    pub fn start(self, log_odds: &[f64], predictors: &mut [f64]) {
        let of_all_categories = || [&[0.0][..], log_odds].concat();
        match self {
            Link::Logit => predictors.copy_from_slice(log_odds),
            Link::Identity | Link::Log => {
                let success = 0.05 + 0.9 / (1.0 + (-log_odds[0]).exp());
                self.invert(&[1.0 - success, success], predictors);
            }
            // What guessing takes from the logit at even odds is taken everywhere.
            Link::Guessing => {
                self.invert(&[0.5, 0.5], predictors);
                predictors[0] += log_odds[0];
            }
            Link::Cumulative => {
                let log_odds = of_all_categories();
                for (x, logit) in (1..).zip(predictors) {
                    *logit = log_total(&log_odds[x..]) - log_total(&log_odds[..x]);
                }
            }
            Link::Sequential(&step) => sequential::start(step, &of_all_categories(), predictors),
        }
    }

    /// What a cell's predictors must satisfy for its probabilities to be proper, with `floor` to spare.
    /// A link under which any predictors give proper probabilities has none.
    pub fn inequalities(self, categories: usize, floor: f64) -> Vec<Row> {
        let falling = |x: usize| Row { terms: vec![(x - 1, 1.0), (x, -1.0)], bound: floor, equality: false };
        match self {
            Link::Logit | Link::Guessing => Vec::new(),
            Link::Identity | Link::Log => self.binary_range(floor),
            Link::Cumulative => (1..categories - 1).map(falling).collect(),
            Link::Sequential(&step) => sequential::inequalities(step, categories, floor),
        }
    }

    /// floor ≤ P(1) ≤ 1 − floor, for a binary item with one predictor.
    pub(crate) fn binary_range(self, floor: f64) -> Vec<Row> {
        let predictor = |success: f64| {
            let mut predictor = [0.0];
            self.invert(&[1.0 - success, success], &mut predictor);
            predictor[0]
        };
        vec![
            Row { terms: vec![(0, 1.0)], bound: predictor(floor), equality: false },
            Row { terms: vec![(0, -1.0)], bound: -predictor(1.0 - floor), equality: false },
        ]
    }

    /// Adds the gradient of Σ counts × log p in the parameters.
    #[inline(always)]
    pub(crate) fn add_gradient(self, cell: Cell, counts: &[f64], gradient: &mut [f64]) {
        let p = cell.p;
        let total: f64 = counts.iter().sum();
        let residual = |x: usize| counts[x] - total * p[x];
        match self {
            Link::Logit => (1..p.len()).for_each(|x| add_scaled(gradient, residual(x), cell.row(x - 1))),
            Link::Identity => add_scaled(gradient, residual(1) / (p[0] * p[1]), cell.design),
            Link::Log => add_scaled(gradient, residual(1) / p[0], cell.design),
            // A binary item's scores are multiples of each other: log P(1) rises by P(0) / P(1) of what
            // log P(0) loses.
            Link::Guessing => self.add_score(cell, 0, -residual(1) / p[1].max(f64::MIN_POSITIVE), gradient),
            Link::Cumulative => {
                counts.iter().enumerate().for_each(|(x, &count)| self.add_score(cell, x, count, gradient));
            }
            Link::Sequential(&step) => sequential::add_gradient(step, cell, counts, gradient),
        }
    }

    /// Adds weight × the gradient of log P(x) in the parameters, under a link that has `slopes`.
    fn add_score(self, cell: Cell, x: usize, weight: f64, sums: &mut [f64]) {
        for (predictor, slope) in self.slopes(cell.predictors, cell.p, x) {
            add_scaled(sums, weight * slope, cell.row(predictor));
        }
    }

    /// Gives minus the Hessian of Σ counts × log p in the parameters, or its expectation, as a sum of
    /// terms weight × v vᵀ. `scratch` is room for two vectors.
    #[inline(always)]
    pub(crate) fn curvature(
        self,
        cell: Cell,
        counts: &[f64],
        scratch: &mut [f64],
        add: &mut impl FnMut(f64, &[f64]),
    ) {
        let p = cell.p;
        let total = counts.iter().sum::<f64>().max(0.0);
        match self {
            Link::Identity => add(counts[0] / (p[0] * p[0]) + counts[1] / (p[1] * p[1]), cell.design),
            // With no failures the function is linear, and a step too long to be cut back exactly.
            Link::Log => add((counts[0] * p[1] / (p[0] * p[0])).max(1e-3 * counts[1]), cell.design),
            Link::Logit if p.len() == 2 => add(total * p[0] * p[1], cell.design),
            // The covariance of the design's rows over the categories. Category 0 has a row of zeros.
            Link::Logit => {
                let width = cell.width;
                let (mean, centred) = scratch.split_at_mut(width);
                for (i, mean) in mean.iter_mut().enumerate() {
                    *mean = (1..p.len()).map(|x| p[x] * cell.design[(x - 1) * width + i]).sum();
                }
                add(total * p[0], mean);
                for (x, px) in p.iter().enumerate().skip(1) {
                    for ((centred, entry), mean) in centred.iter_mut().zip(cell.row(x - 1)).zip(&*mean) {
                        *centred = entry - mean;
                    }
                    add(total * px, centred);
                }
            }
            // Their Hessians need not be definite, or are no simpler: Fisher's information.
            Link::Guessing => {
                let score = &mut scratch[..cell.width];
                score.fill(0.0);
                self.add_score(cell, 0, (p[0] / p[1].max(f64::MIN_POSITIVE)).sqrt(), score);
                add(total, score);
            }
            Link::Cumulative => {
                let score = &mut scratch[..cell.width];
                for (x, px) in p.iter().enumerate() {
                    score.fill(0.0);
                    self.add_score(cell, x, 1.0, score);
                    add(total * px, score);
                }
            }
            Link::Sequential(&step) => sequential::curvature(step, cell, counts, scratch, add),
        }
    }

    /// Visits each category x with its score: the gradient of log P(x) in the parameters.
    pub(crate) fn scores(self, cell: Cell, mut visit: impl FnMut(usize, &[f64])) {
        let mut jacobian = vec![0.0; cell.p.len() * cell.predictors.len()];
        self.jacobian(cell.predictors, cell.p, &mut jacobian);
        let mut score = vec![0.0; cell.width];
        for (x, slopes) in jacobian.chunks_exact(cell.predictors.len()).enumerate() {
            score.fill(0.0);
            for (predictor, slope) in slopes.iter().enumerate() {
                add_scaled(&mut score, *slope, cell.row(predictor));
            }
            visit(x, &score);
        }
    }
}

#[cfg(test)]
mod tests;
