//! Links: how the linear predictors of one cell give the probabilities of an item's categories.
//!
//! No other file knows one link from another. A new link is a variant, with an arm in each `match`
//! that asks for one. Its M-step is then Fisher scoring from its Jacobian, with step halving.

use crate::math::solve::Row;

/// Estimated probabilities stay this far from 0 and 1.
pub const FLOOR: f64 = 1e-7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    /// The predictors are log P(x) / P(0), for each category x above 0.
    Logit,
    /// The predictor is P(1) of a binary item.
    Identity,
    /// The predictor is log P(1) of a binary item.
    Log,
}

/// One cell of an item at some parameters.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub predictors: &'a [f64],
    /// The probability of each category.
    pub p: &'a [f64],
    /// The cell's part of the design: predictors × parameters.
    pub design: &'a [f64],
}

impl Cell<'_> {
    fn width(&self) -> usize {
        self.design.len() / self.predictors.len()
    }

    fn row(&self, predictor: usize) -> &[f64] {
        &self.design[predictor * self.width()..][..self.width()]
    }
}

impl Link {
    /// Every link, by the name that Python gives it. The tests run over this list.
    pub const ALL: &[(&str, Link)] =
        &[("logit", Link::Logit), ("identity", Link::Identity), ("log", Link::Log)];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|(known, _)| *known == name).map(|&(_, link)| link)
    }

    pub fn admits(self, categories: usize) -> bool {
        match self {
            Link::Logit => categories >= 2,
            Link::Identity | Link::Log => categories == 2,
        }
    }

    /// The number of predictors in a cell.
    pub fn predictors(self, categories: usize) -> usize {
        match self {
            Link::Logit | Link::Identity | Link::Log => categories - 1,
        }
    }

    /// Whether log P(x) / P(0) is linear in the parameters, so that score sums are sufficient.
    pub(crate) fn is_canonical(self) -> bool {
        self == Link::Logit
    }

    /// Each category's probability and its logarithm. The logarithms are finite, whatever the predictors.
    pub fn probabilities(self, predictors: &[f64], p: &mut [f64], log_p: &mut [f64]) {
        match self {
            Link::Logit => softmax(predictors, p, log_p),
            Link::Identity => binary(predictors[0], p, log_p),
            Link::Log => binary(predictors[0].exp(), p, log_p),
        }
    }

    /// ∂ log P(x) / ∂ predictor, as categories × predictors. `p` is what `probabilities` gave.
    pub fn jacobian(self, predictors: &[f64], p: &[f64], jacobian: &mut [f64]) {
        for (x, row) in jacobian.chunks_exact_mut(predictors.len()).enumerate() {
            for (k, entry) in row.iter_mut().enumerate() {
                let residual = f64::from(x == k + 1) - p[k + 1];
                *entry = match self {
                    Link::Logit => residual,
                    Link::Identity => residual / (p[0] * p[1]),
                    Link::Log => residual / p[0],
                };
            }
        }
    }

    /// Predictors that give these probabilities. A probability of 0 may make one infinite.
    pub fn invert(self, p: &[f64], predictors: &mut [f64]) {
        match self {
            Link::Logit => {
                predictors.iter_mut().zip(&p[1..]).for_each(|(logit, px)| *logit = (px / p[0]).ln())
            }
            Link::Identity => predictors[0] = p[1],
            Link::Log => predictors[0] = p[1].ln(),
        }
    }

    /// Predictors to start a search from, given log P(x) / P(0) for each category above 0. They lie
    /// well within the inequalities.
    pub fn start(self, log_odds: &[f64], predictors: &mut [f64]) {
        match self {
            Link::Logit => predictors.copy_from_slice(log_odds),
            Link::Identity | Link::Log => {
                let success = 0.05 + 0.9 / (1.0 + (-log_odds[0]).exp());
                self.invert(&[1.0 - success, success], predictors);
            }
        }
    }

    /// What a cell's predictors must satisfy for its probabilities to lie `floor` or more from 0 and 1.
    /// A link under which any predictors give proper probabilities has none.
    pub fn inequalities(self, _categories: usize, floor: f64) -> Vec<Row> {
        match self {
            Link::Logit => Vec::new(),
            Link::Identity | Link::Log => self.binary_range(floor),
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
    pub(crate) fn add_gradient(self, cell: Cell, counts: &[f64], gradient: &mut [f64]) {
        let p = cell.p;
        let total: f64 = counts.iter().sum();
        let residual = |x: usize| counts[x] - total * p[x];
        let mut add = |weight: f64, row: &[f64]| {
            gradient.iter_mut().zip(row).for_each(|(sum, entry)| *sum += weight * entry);
        };
        match self {
            Link::Logit => (1..p.len()).for_each(|x| add(residual(x), cell.row(x - 1))),
            Link::Identity => add(residual(1) / (p[0] * p[1]), cell.design),
            Link::Log => add(residual(1) / p[0], cell.design),
            #[allow(unreachable_patterns, reason = "a link need not have a shortcut")]
            _ => self.scores(cell, |x, score| add(counts[x], score)),
        }
    }

    /// Gives minus the Hessian of Σ counts × log p in the parameters, or its expectation, as a sum of
    /// terms weight × v vᵀ. `scratch` is room for two vectors.
    pub(crate) fn curvature(
        self,
        cell: Cell,
        counts: &[f64],
        scratch: &mut [f64],
        mut add: impl FnMut(f64, &[f64]),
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
                let width = cell.width();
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
            #[allow(unreachable_patterns, reason = "a link need not have a shortcut")]
            _ => self.scores(cell, |x, score| add(total * p[x], score)),
        }
    }

    /// Visits each category x with its score: the gradient of log P(x) in the parameters.
    pub(crate) fn scores(self, cell: Cell, mut visit: impl FnMut(usize, &[f64])) {
        let mut jacobian = vec![0.0; cell.p.len() * cell.predictors.len()];
        self.jacobian(cell.predictors, cell.p, &mut jacobian);
        let mut score = vec![0.0; cell.width()];
        for (x, slopes) in jacobian.chunks_exact(cell.predictors.len()).enumerate() {
            score.fill(0.0);
            for (predictor, slope) in slopes.iter().enumerate() {
                score.iter_mut().zip(cell.row(predictor)).for_each(|(sum, entry)| *sum += slope * entry);
            }
            visit(x, &score);
        }
    }
}

fn softmax(logits: &[f64], p: &mut [f64], log_p: &mut [f64]) {
    let largest = logits.iter().fold(0.0, |a: f64, &b| a.max(b));
    for ((p, log_p), logit) in p.iter_mut().zip(&mut *log_p).zip([0.0].iter().chain(logits)) {
        *log_p = logit - largest;
        *p = if *log_p == 0.0 { 1.0 } else { log_p.exp() };
    }
    let total: f64 = p.iter().sum();
    let scale = 1.0 / total;
    let shift = total.ln();
    p.iter_mut().for_each(|p| *p *= scale);
    log_p.iter_mut().for_each(|log_p| *log_p -= shift);
}

fn binary(success: f64, p: &mut [f64], log_p: &mut [f64]) {
    // Published parameters may be exactly 0 or 1.
    let success = success.clamp(FLOOR / 2.0, 1.0 - FLOOR / 2.0);
    p.copy_from_slice(&[1.0 - success, success]);
    log_p.copy_from_slice(&[(1.0 - success).ln(), success.ln()]);
}

#[cfg(test)]
mod tests;
