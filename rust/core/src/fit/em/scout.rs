//! A sample of a large file finds the way for the search on the whole.
//!
//! The sample's log-likelihood has nearly the whole file's curvature, but another gradient. With a linear term
//! that mends the gradient at the best point, its maximum is close to a Newton step (Johnson and Zhang, 2013).
//! The *scout* is the search for that maximum. It only proposes: the whole file judges each point, and
//! decides when the fit has converged.

use serde::{Deserialize, Serialize};

use super::{Em, State, Visited, add_scaled, difference, to_search};
use crate::math::solve::dot;
use crate::model::Model;

const MOST_PASSES: usize = 14;
/// A scout stops with this share of its gain still to come, since the sample errs by more.
const ENOUGH: f64 = 0.01;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Scouting {
    /// A scout may set out from the best point.
    Due,
    /// `point` is a scout's, which expects this gain.
    Promised(f64),
    /// A promise was not kept, as when the sample lacks the rare profiles.
    Abandoned,
    /// This search is a scout.
    Scout(Box<Correction>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Correction {
    /// Where the scout set out, as the whole file sees it.
    origin: Visited,
    /// The same as the sample sees it, after its first pass.
    sampled: Option<Visited>,
}

impl Correction {
    /// Turns what the sample gave into an estimate of what the whole file would. None if the EM step then
    /// leads to no proper model.
    pub fn apply(&mut self, model: &Model, here: &mut Visited) -> Option<()> {
        let origin = &self.origin;
        let sampled = self.sampled.get_or_insert_with(|| here.clone());
        let tilt = difference(&origin.gradient, &sampled.gradient);
        here.objective += origin.objective - sampled.objective + dot(&tilt, &difference(&here.x, &origin.x));
        add_scaled(&mut here.gradient, 1.0, &tilt);
        add_scaled(&mut here.em_step, 1.0, &difference(&origin.em_step, &sampled.em_step));
        let mut after_em = here.moved(model, 1.0, &here.em_step, &here.parameters);
        model.project(&mut after_em, &here.parameters, 0.0).ok()?;
        model.priors(&after_em).ok()?;
        here.em_step = difference(&to_search(model, &after_em), &here.x);
        Some(())
    }
}

impl Scouting {
    /// After a pass that gained this much.
    pub fn judge(&mut self, gain: f64) {
        if let Scouting::Promised(promise) = *self {
            *self = if (0.4..2.5).contains(&(gain / promise)) { Scouting::Due } else { Scouting::Abandoned };
        }
    }
}

impl Em {
    /// A search from the best point, if one is due. It takes a sample's statistics, scaled to the whole
    /// file's size, for as long as it `is_scouting`.
    pub fn scout(&self) -> Option<Em> {
        let origin = self.best.clone().filter(|_| matches!(self.scouting, Scouting::Due))?;
        let mut scout = self.clone();
        scout.restart(self.options);
        scout.scouting = Scouting::Scout(Box::new(Correction { origin, sampled: None }));
        Some(scout)
    }

    pub fn is_scouting(&self) -> bool {
        let Scouting::Scout(correction) = &self.scouting else { return false };
        let Some(best) = &self.best else { return self.iterations == 0 };
        let gained = best.objective - correction.origin.objective;
        let negligible = (ENOUGH * gained).max(0.1 * self.options.tolerance.powi(2));
        let to_come = self.foreseen.abs() / 2.0;
        self.state == State::Running
            && self.halvings == 0
            && self.iterations < MOST_PASSES
            && to_come > negligible
    }

    /// Makes the scout's best point the next, and takes over what it learnt of the curvature.
    pub fn follow(&mut self, scout: &Em) {
        let Some((best, reached)) = self.best.as_ref().zip(scout.best.as_ref()) else {
            self.scouting = Scouting::Abandoned;
            return;
        };
        let promise = reached.objective - best.objective;
        if promise > 4.0 * f64::EPSILON * best.objective.abs() {
            self.point.clone_from(&reached.parameters);
            self.length = 1.0;
            self.dormancy.skipped.clear();
            self.secants.clone_from(&scout.secants);
            self.scouting = Scouting::Promised(promise);
        } else {
            self.scouting = Scouting::Abandoned;
        }
    }
}
