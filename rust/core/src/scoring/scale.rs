//! A reporting scale: from an estimate of a trait to a scale score and a performance level.

use crate::math::distributions::normal_sf;
use crate::math::solve::dot;
use crate::scoring::moments::{Moments, Weights};

/// In steps of the grid. The weights integrate any wider posterior to 1e-5.
const WIDE: f64 = 1.5;
const NARROWEST: f64 = 1e-3;

/// Where a performance level begins on one trait's grid.
#[derive(Clone, Debug)]
pub struct Threshold {
    /// Counted in points from the first.
    pub place: f64,
    /// What each point counts for in an integral from there upwards.
    pub weights: Vec<f64>,
}

#[derive(Clone, Debug)]
pub struct Scale {
    pub mean: f64,
    pub sd: f64,
    /// Infinite if the scale has no range.
    pub lowest: f64,
    pub highest: f64,
    /// The least scale score of each level but the first, rising.
    pub cuts: Vec<f64>,
    /// For each trait and cut.
    pub thresholds: Vec<Vec<Threshold>>,
}

impl Threshold {
    /// What the weights miss of a normal density's tail. Of a posterior like it they miss nearly the same.
    fn missed(&self, mean: f64, sd: f64) -> f64 {
        let reach = 6.0 * sd + 0.5;
        let first = (mean - reach).ceil().max(0.0) as usize;
        let last = ((mean + reach) as usize).min(self.weights.len() - 1);
        let nearest = (mean - mean.round()).powi(2);
        let mut total = 0.0;
        let mut above = 0.0;
        for place in first..=last {
            let density = ((nearest - (place as f64 - mean).powi(2)) / (2.0 * sd * sd)).exp();
            total += density;
            above += density * self.weights[place];
        }
        normal_sf((self.place - mean) / sd) - above / total
    }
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
        let places = || margin.iter().enumerate().map(|(place, p)| (place as f64, p));
        let mean: f64 = places().map(|(place, p)| place * p).sum();
        let variance: f64 = places().map(|(place, p)| (place - mean).powi(2) * p).sum();
        for threshold in &self.thresholds[k] {
            let mut above = dot(&threshold.weights, margin);
            if variance < WIDE * WIDE {
                above += threshold.missed(mean, variance.sqrt().max(NARROWEST));
            }
            let above = above.max(0.0).min(rest);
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
