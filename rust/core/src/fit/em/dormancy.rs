//! An active set of profiles. A saturated distribution on a large lattice leaves most of them empty.
//!
//! A profile that has almost nobody, and is still shrinking, falls *dormant*: most passes leave it out. It
//! then goes on shrinking at the rate that was last measured, which is right to first order in its tiny
//! probability. Now and then, and before the search may end, a full pass measures every profile again.

use serde::{Deserialize, Serialize};

use crate::model::Model;
use crate::model::statistics::Statistics;
use crate::model::tables::Tables;

const FEWEST_PROFILES: usize = 128;
/// The most examinees that a dormant profile may expect.
const NOBODY: f64 = 1e-4;
/// Every so many passes one is full.
const FULL_EVERY: usize = 8;
/// A pass leaves profiles out only if this share of them are dormant.
const WORTHWHILE: f64 = 0.3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Dormancy {
    /// The profiles that the next pass may leave out, ascending.
    pub skipped: Vec<u32>,
    asleep: Vec<bool>,
    /// Groups × profiles: the posterior total over the prior's, by which EM multiplies a probability.
    rates: Vec<f64>,
    /// The probability below which a profile may be dormant.
    threshold: f64,
    since_full: usize,
}

fn applies(model: &Model) -> bool {
    let one_distribution = model.structure.is_saturated() && model.lattice.classes() == 1;
    one_distribution && model.tilt.is_none() && model.lattice.size() >= FEWEST_PROFILES
}

impl Dormancy {
    /// Fills in the profiles that the pass left out, and returns how many examinees they expect.
    pub fn complete(&self, tables: &Tables, statistics: &mut Statistics) -> f64 {
        if self.skipped.is_empty() {
            return 0.0;
        }
        let profiles = tables.model.lattice.size();
        let mut unmeasured = 0.0;
        let groups = statistics.totals.chunks_exact_mut(profiles).zip(self.rates.chunks_exact(profiles));
        for ((totals, rates), prior) in groups.zip(&tables.priors) {
            let examinees: f64 = totals.iter().sum();
            for profile in self.skipped.iter().map(|&profile| profile as usize) {
                // A caller need not have left it out.
                if totals[profile] == 0.0 {
                    totals[profile] = rates[profile] * examinees * prior[profile];
                    statistics.log_likelihood += totals[profile];
                    unmeasured += examinees * prior[profile];
                }
            }
        }
        unmeasured
    }

    /// Learns from the completed statistics of a pass that was accepted.
    pub fn observe(&mut self, tables: &Tables, statistics: &Statistics, tolerance: f64) {
        if !applies(tables.model) {
            return;
        }
        let profiles = tables.model.lattice.size();
        self.threshold = (tolerance * tolerance).min(NOBODY / statistics.examinees());
        self.asleep = vec![true; profiles];
        self.rates.resize(statistics.totals.len(), 0.0);
        let groups = statistics.totals.chunks_exact(profiles).zip(self.rates.chunks_exact_mut(profiles));
        for ((totals, rates), prior) in groups.zip(&tables.priors) {
            let examinees: f64 = totals.iter().sum();
            if examinees == 0.0 {
                continue;
            }
            for (((asleep, rate), total), p) in self.asleep.iter_mut().zip(rates).zip(totals).zip(prior) {
                *rate = total / (examinees * p).max(f64::MIN_POSITIVE);
                *asleep &= *p < self.threshold && *rate < 1.0;
            }
        }
    }

    /// Chooses the profiles that the pass at `point` may leave out: none if it must be `full`.
    pub fn plan(&mut self, model: &Model, point: &[f64], full: bool) {
        self.since_full = if self.skipped.is_empty() { 1 } else { self.since_full + 1 };
        self.skipped.clear();
        if full || self.asleep.is_empty() || self.since_full >= FULL_EVERY {
            return;
        }
        // An extrapolation may have lifted a profile.
        for group in 0..model.groups() {
            for (asleep, p) in self.asleep.iter_mut().zip(&point[model.distribution(group, 0)]) {
                *asleep &= *p < 10.0 * self.threshold;
            }
        }
        self.skipped
            .extend((0..).zip(&self.asleep).filter(|(_, asleep)| **asleep).map(|(profile, _)| profile));
        if (self.skipped.len() as f64) < WORTHWHILE * self.asleep.len() as f64 {
            self.skipped.clear();
        }
    }
}
