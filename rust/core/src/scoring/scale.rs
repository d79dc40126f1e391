//! A reporting scale: from an estimate of a trait to a scale score and a performance level.

use crate::math::solve::dot;
use crate::scoring::moments::{Moments, Weights};

#[derive(Clone, Debug)]
pub struct Scale {
    pub mean: f64,
    pub sd: f64,
    /// Infinite if the scale has no range.
    pub lowest: f64,
    pub highest: f64,
    /// The least scale score of each level but the first, rising.
    pub cuts: Vec<f64>,
    /// For each trait and cut, what each point of the grid counts for in the chance of being at or above it.
    pub above: Vec<Vec<Vec<f64>>>,
}

impl Scale {
    /// A half is rounded up. NaN stays so.
    pub fn score(&self, theta: f64) -> f64 {
        (self.mean + self.sd * theta + 0.5).floor().clamp(self.lowest, self.highest)
    }

    pub fn level(&self, score: f64) -> Option<usize> {
        (!score.is_nan()).then(|| self.cuts.partition_point(|&cut| cut <= score))
    }

    /// The posterior of each level, from that of a trait's grid.
    pub(crate) fn chances(&self, k: usize, margin: &[f64], chances: &mut Vec<f64>) {
        chances.clear();
        let mut rest = 1.0;
        for weights in &self.above[k] {
            let above = dot(weights, margin).max(0.0).min(rest);
            chances.push(rest - above);
            rest = above;
        }
        chances.push(rest);
    }

    /// One trait's sums for the indices, laid out as a skill's: of its levels, and then of each cut.
    pub(crate) fn zero(&self) -> Vec<Moments> {
        let sizes = [self.cuts.len() + 1].into_iter().chain(self.cuts.iter().map(|_| 2));
        sizes.map(|levels| Moments::zero(levels + 1, levels + 1)).collect()
    }

    /// Leaves `chances` as they were.
    pub(crate) fn record(
        sums: &mut [Moments],
        level: Option<usize>,
        chances: &mut Vec<f64>,
        weights: Weights,
    ) {
        let levels = chances.len();
        let mut below = 0.0;
        for (cut, sums) in sums[1..].iter_mut().enumerate() {
            below += chances[cut];
            let above = 1.0 - below;
            let outcome = level.map_or(2, |level| usize::from(level > cut));
            sums.record(outcome, weights, [below, above, below * below + above * above]);
        }
        let consistency = dot(chances, chances);
        chances.push(consistency);
        sums[0].record_slice(level.unwrap_or(levels), weights, chances);
        chances.pop();
    }
}
