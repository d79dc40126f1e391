//! An active set of profiles. A saturated distribution on a large lattice leaves most of them empty.
//!
//! A profile that has almost nobody, and is still shrinking, falls *dormant*: most passes leave it out. It
//! then goes on shrinking at the rate that was last measured, which is right to first order in its tiny
//! probability. Now and then, and before the search may end, a full pass measures every profile again.
//!
//! EM takes long to bring back a profile that is nearly empty but growing, so an extrapolation *revives* it.
//! If EM would multiply it by g, then giving it e examinees gains at least e (g − 1) − e² g² / 2, as when one
//! examinee alone speaks for it. That is the vertex direction of Böhning (1995).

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
/// The share of the best e that a revived profile gets, since several may live on one examinee.
const REVIVAL: f64 = 0.05;
/// So many times revivals may put off the end of a search.
const MOST_DELAYS: usize = 8;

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
    /// Places in the parameter vector with their revived probabilities, and what all that gains per examinee.
    revivals: Vec<(usize, f64)>,
    promise: f64,
    delays: usize,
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
        self.find_revivals(tables, statistics);
    }

    fn find_revivals(&mut self, tables: &Tables, statistics: &Statistics) {
        let model = tables.model;
        let profiles = model.lattice.size();
        // Equivalent profiles grow together, and share what one would get.
        let equivalents = model.equivalence.totals(&vec![1.0; profiles]);
        let everybody = statistics.examinees();
        self.revivals.clear();
        self.promise = 0.0;
        for group in 0..model.groups() {
            let of_group = group * profiles..(group + 1) * profiles;
            let examinees: f64 = statistics.totals[of_group.clone()].iter().sum();
            let growing = self.rates[of_group].iter().enumerate().filter(|(_, rate)| **rate > 1.0);
            for (profile, rate) in growing {
                let class = model.equivalence.class[profile] as usize;
                let given = REVIVAL * (rate - 1.0) / (rate * rate) / equivalents[class];
                let place = model.distribution(group, 0).start + profile;
                if given > 4.0 * examinees * tables.priors[group][profile] && model.constraints.is_free(place)
                {
                    self.revivals.push((place, given / examinees));
                    self.promise += given * (rate - 1.0) / everybody;
                }
            }
        }
    }

    /// Whether revivals promise this gain, so that the search should not end yet.
    pub fn delays_the_end(&mut self, least_gain: f64) -> bool {
        let delays = self.promise > least_gain && self.delays < MOST_DELAYS;
        self.delays += usize::from(delays);
        delays
    }

    /// Lifts the growing profiles, once.
    pub fn revive(&mut self, model: &Model, point: &mut [f64]) {
        if self.revivals.is_empty() {
            return;
        }
        self.revivals.drain(..).for_each(|(place, p)| point[place] = point[place].max(p));
        for simplex in model.simplices() {
            let total: f64 = point[simplex.clone()].iter().sum();
            point[simplex].iter_mut().for_each(|p| *p /= total);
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
