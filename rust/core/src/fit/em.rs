//! EM, accelerated by limited-memory BFGS with the EM step as its preconditioner.
//!
//! The caller evaluates the statistics at `Em::point`, on its own threads or on a cluster, and hands them
//! to `Em::advance`. A point that lowers the likelihood is never accepted. Probabilities that sum to one
//! are searched as square roots, where a maximum at zero is an ordinary smooth one.
//!
//! An extrapolation that falls gives way to the plain EM step. If that falls by more than rounding it is
//! halved, and if the halves fall too the run has stalled.
//!
//! The method is related to QN2 of Jamshidian and Jennrich (1997). The two-loop recursion is Nocedal's (1980).

mod dormancy;
mod scout;

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use self::dormancy::Dormancy;
use self::scout::Scouting;
use crate::fit::{mstep, regression};
use crate::math::error::Result;
use crate::math::solve::dot;
use crate::model::Model;
use crate::model::statistics::Statistics;
use crate::model::tables::Tables;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SearchOptions {
    /// Stop when EM would move no probability by this much, and the log-likelihood per examinee gains
    /// less than its square.
    pub tolerance: f64,
    /// The strength of the prior; see `mstep::add_prior`.
    pub prior: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum State {
    Running,
    Converged,
    /// The run cannot go on, and its best point need not be a maximum.
    Stalled(Stall),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Stall {
    #[error("the likelihood fell at the next step, and at every shorter one")]
    Fell,
    #[error("the likelihood or the step from it was not a finite number")]
    NotFinite,
}

/// A point whose statistics are known. `x`, `gradient` and `em_step` are in search coordinates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Visited {
    pub parameters: Vec<f64>,
    /// The log-likelihood plus the prior's log density, per examinee.
    pub objective: f64,
    /// Of all the examinees.
    pub log_likelihood: f64,
    /// The share of them that the profiles which the pass left out expect. The objective may be off by as much.
    unmeasured: f64,
    x: Vec<f64>,
    gradient: Vec<f64>,
    em_step: Vec<f64>,
}

/// What one move taught about the curvature.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Secant {
    moved: Vec<f64>,
    /// By how much the gradient fell, and the EM step with it.
    gradient: Vec<f64>,
    em_step: Vec<f64>,
    curvature: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Em {
    options: SearchOptions,
    /// Where the next statistics are wanted.
    pub point: Vec<f64>,
    best: Option<Visited>,
    secants: VecDeque<Secant>,
    /// The multiple of the search direction that gave `point`; zero for a plain EM step.
    length: f64,
    /// The passes rejected since the last that was accepted.
    failures: usize,
    pub iterations: usize,
    pub state: State,
    /// The log-likelihood of every pass, also of those that were rejected.
    pub trace: Vec<f64>,
    /// How often the plain EM step was halved to give `point`.
    halvings: i32,
    /// The slope of the objective at the best point, along the search direction.
    foreseen: f64,
    scouting: Scouting,
    dormancy: Dormancy,
}

/// An extrapolation leaves this share of the room that the EM step would leave to a bound, since EM
/// takes long to come back from one.
const MARGIN: f64 = 0.1;

/// A gain per examinee that shows the maximum to be still far.
const FAR: f64 = 1e-2;
/// The most secants that are kept.
const MEMORY: usize = 20;
/// Secants are fewer if their number times that of the parameters would exceed this.
const MOST_STORED: usize = 1 << 22;
/// A fall by this share of the objective can come from rounding alone.
const ROUNDING: f64 = 1e-11;
const MOST_HALVINGS: i32 = 5;

fn difference(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a - b).collect()
}

fn add_scaled(into: &mut [f64], factor: f64, values: &[f64]) {
    into.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

fn to_search(model: &Model, parameters: &[f64]) -> Vec<f64> {
    let mut x = parameters.to_vec();
    model.simplices().flatten().for_each(|index| x[index] = x[index].sqrt());
    x
}

fn from_search(model: &Model, mut x: Vec<f64>, inside: &[f64]) -> Vec<f64> {
    for simplex in model.simplices() {
        let p = &mut x[simplex.clone()];
        p.iter_mut()
            .zip(&inside[simplex])
            .for_each(|(p, inside)| *p = p.max(0.0).powi(2).max(MARGIN * inside));
        let total: f64 = p.iter().sum();
        p.iter_mut().for_each(|p| *p /= total);
    }
    x
}

impl Visited {
    /// The parameters after a move, with no probability on a simplex under `MARGIN` of that at `inside`.
    fn moved(&self, model: &Model, length: f64, direction: &[f64], inside: &[f64]) -> Vec<f64> {
        let mut x = self.x.clone();
        add_scaled(&mut x, length, direction);
        from_search(model, x, inside)
    }

    /// A fall that the profiles left out can account for is none.
    fn gain_over(&self, before: &Visited) -> f64 {
        let gain = self.objective - before.objective;
        if -gain <= self.unmeasured + before.unmeasured { gain.max(0.0) } else { gain }
    }

    fn along_em_step(&self, model: &Model, share: f64) -> Vec<f64> {
        self.moved(model, share, &self.em_step, &vec![0.0; self.x.len()])
    }
}

impl Em {
    pub fn new(model: &Model, start: &[f64], options: SearchOptions) -> Result<Self> {
        let mut point = start.to_vec();
        model.priors(start)?;
        model.project(&mut point, start, 0.0)?;
        Ok(Self {
            options,
            point,
            best: None,
            secants: VecDeque::new(),
            length: 0.0,
            failures: 0,
            iterations: 0,
            state: State::Running,
            trace: Vec::new(),
            halvings: 0,
            foreseen: 0.0,
            scouting: Scouting::Due,
            dormancy: Dormancy::default(),
        })
    }

    /// Goes on from the best point with other data or options, keeping what is known of the curvature.
    pub fn restart(&mut self, options: SearchOptions) {
        if let Some(best) = self.best.take() {
            self.point = best.parameters;
        }
        self.options = options;
        self.failures = 0;
        self.halvings = 0;
        self.iterations = 0;
        self.state = State::Running;
        self.trace.clear();
        self.scouting = Scouting::Due;
        self.dormancy = Dormancy::default();
    }

    /// The best point so far. There is none before the first finite pass.
    pub fn best(&self) -> Option<&Visited> {
        self.best.as_ref()
    }

    /// The profiles that the pass at `point` may leave out.
    pub fn dormant(&self) -> &[u32] {
        &self.dormancy.skipped
    }

    /// Takes the statistics at `point`, and sets `state` and the next `point`.
    pub fn advance(&mut self, model: &Model, statistics: Statistics) -> Result<()> {
        self.iterations += 1;
        let nearly_converged = self.judge(model, statistics)?;
        self.dormancy.plan(model, &self.point, nearly_converged || self.halvings > 0);
        Ok(())
    }

    /// Returns whether convergence lacks only a pass that leaves out no profile.
    fn judge(&mut self, model: &Model, mut statistics: Statistics) -> Result<bool> {
        let tables = Tables::new(model, &self.point)?;
        let Some((here, after_em)) = self.visit(&tables, &mut statistics) else {
            self.scouting.judge(f64::NAN);
            self.retreat(model, Stall::NotFinite);
            return Ok(false);
        };
        let gain = self.best.as_ref().map_or(f64::INFINITY, |best| here.gain_over(best));
        let full = here.unmeasured == 0.0;
        self.scouting.judge(gain);
        let length = self.learn(&here, gain);
        if gain < 0.0 {
            let was_em_step = self.length == 0.0 && self.halvings == 0;
            if self.length > 0.0 {
                self.failures += 1;
                self.propose(model, &self.direction(model), length);
            } else if was_em_step && -gain <= ROUNDING * here.objective.abs().max(1.0) {
                if !full {
                    return Ok(true);
                }
                self.state = State::Converged;
            } else {
                self.retreat(model, Stall::Fell);
            }
            return Ok(false);
        }
        self.failures = 0;
        self.halvings = 0;
        let tolerance = self.options.tolerance;
        let least_gain = (tolerance * tolerance).max(4.0 * f64::EPSILON * here.objective.abs());
        self.best = Some(here);
        self.dormancy.observe(&tables, &statistics, tolerance);
        let direction = self.direction(model);
        let best = self.best.as_ref().expect("it was just set");
        self.foreseen = dot(&best.gradient, &direction);
        let converged = gain < least_gain
            && self.foreseen.abs() < least_gain
            && largest_change(&tables, &statistics, &after_em)? < tolerance;
        let ends = converged && full && !self.dormancy.delays_the_end(least_gain);
        self.state = if ends { State::Converged } else { State::Running };
        self.propose(model, &direction, length);
        Ok(converged)
    }

    /// Adds the prior to the statistics and takes the M-step, whose parameters are returned too.
    /// None if anything is not finite.
    fn visit(&mut self, tables: &Tables, statistics: &mut Statistics) -> Option<(Visited, Vec<f64>)> {
        let examinees = statistics.examinees();
        let unmeasured = self.dormancy.complete(tables, statistics) / examinees;
        self.trace.push(statistics.log_likelihood);
        if !statistics.is_finite() {
            return None;
        }
        let penalties = tables.model.constraints.penalties.iter();
        let log_prior = mstep::add_prior(tables, statistics, self.options.prior)
            + penalties.map(|penalty| penalty.log_density(&self.point)).sum::<f64>();
        let step = mstep::step(tables, &self.point, statistics);
        let x = to_search(tables.model, &self.point);
        let mut here = Visited {
            parameters: self.point.clone(),
            objective: (statistics.log_likelihood + log_prior) / examinees,
            log_likelihood: statistics.log_likelihood,
            unmeasured,
            gradient: step.gradient.iter().map(|slope| slope / examinees).collect(),
            em_step: difference(&to_search(tables.model, &step.parameters), &x),
            x,
        };
        let finite = here.objective.is_finite() && here.em_step.iter().all(|change| change.is_finite());
        finite.then_some(())?;
        if let Scouting::Scout(correction) = &mut self.scouting {
            correction.apply(tables.model, &mut here)?;
        }
        Some((here, step.parameters))
    }

    /// Gives up an extrapolation for the EM step, and an EM step for its half. Stalls when none is left.
    fn retreat(&mut self, model: &Model, reason: Stall) {
        let Some(best) = self.best.as_ref().filter(|_| self.halvings < MOST_HALVINGS) else {
            self.state = State::Stalled(reason);
            return;
        };
        if self.length == 0.0 {
            self.halvings += 1;
        }
        self.point = best.along_em_step(model, 0.5f64.powi(self.halvings));
        self.length = 0.0;
        self.failures += 1;
        self.secants.clear();
    }

    /// Records the curvature along the last move, and returns the length for the next.
    fn learn(&mut self, here: &Visited, gain: f64) -> f64 {
        let Some(best) = &self.best else { return f64::from(!self.secants.is_empty()) };
        let moved = difference(&here.x, &best.x);
        let gradient = difference(&best.gradient, &here.gradient);
        let slope = dot(&best.gradient, &moved);
        let curvature = dot(&moved, &gradient);
        // Far from the maximum the EM step is its own best guide, and secants mislead.
        if gain > FAR {
            self.secants.clear();
            return 0.0;
        }
        if curvature > 0.0 && gain > -3.0 * slope {
            let em_step = difference(&best.em_step, &here.em_step);
            self.secants.push_back(Secant { moved, gradient, em_step, curvature });
            if self.secants.len() > (MOST_STORED / here.x.len()).clamp(3, MEMORY) {
                self.secants.pop_front();
            }
        }
        if gain >= 0.0 {
            // With little curvature met, the move was too short.
            return if curvature < 0.1 * slope { 2.0 * self.length.max(1.0) } else { 1.0 };
        }
        if self.failures > 0 || slope <= 0.0 {
            self.secants.clear();
            return 0.0;
        }
        // The top of the parabola that has this slope at the best point, and this gain here.
        (self.length * slope / (2.0 * (slope - gain))).clamp(0.1, 0.5)
    }

    /// The two-loop recursion, with changes of the EM step standing for preconditioned gradients.
    fn direction(&self, model: &Model) -> Vec<f64> {
        let best = self.best.as_ref().expect("the first point is accepted");
        let mut gradient = best.gradient.clone();
        let mut direction = best.em_step.clone();
        let mut shares = Vec::with_capacity(self.secants.len());
        for secant in self.secants.iter().rev() {
            let share = dot(&secant.moved, &gradient) / secant.curvature;
            add_scaled(&mut gradient, -share, &secant.gradient);
            add_scaled(&mut direction, -share, &secant.em_step);
            shares.push(share);
        }
        if !self.secants.is_empty() {
            direction.iter_mut().zip(self.stretch(model, best)).for_each(|(step, stretch)| *step *= stretch);
        }
        for (secant, share) in self.secants.iter().zip(shares.iter().rev()) {
            let correction = share - dot(&secant.gradient, &direction) / secant.curvature;
            add_scaled(&mut direction, correction, &secant.moved);
        }
        direction
    }

    /// How many times too short the EM step is in each coordinate. It falls short by the share of the
    /// information that is missing, which is largest for rare profiles. The last moves give the scale.
    fn stretch(&self, model: &Model, best: &Visited) -> Vec<f64> {
        let mut stretch = vec![1.0; best.x.len()];
        for simplex in model.simplices() {
            let even = 1.0 / simplex.len() as f64;
            simplex.for_each(|index| stretch[index] = (1.0 + 0.5 * even / best.parameters[index]).min(4.0));
        }
        let ratios = self.secants.iter().rev().take(3).map(|secant| {
            let terms = secant.gradient.iter().zip(&secant.em_step).zip(&stretch);
            secant.curvature / terms.map(|((gradient, step), stretch)| gradient * step * stretch).sum::<f64>()
        });
        let logarithms: Vec<f64> = ratios.filter(|ratio| *ratio > 0.0).map(f64::ln).collect();
        let scale = (logarithms.iter().sum::<f64>() / logarithms.len().max(1) as f64).exp().clamp(1.0, 10.0);
        stretch.iter_mut().for_each(|stretch| *stretch *= scale);
        stretch
    }

    fn propose(&mut self, model: &Model, direction: &[f64], length: f64) {
        let best = self.best.as_ref().expect("the first point is accepted");
        let plain = best.along_em_step(model, 1.0);
        if length > 0.0 {
            let mut point = best.moved(model, length, direction, &plain);
            self.dormancy.revive(model, &mut point);
            let valid = model.project(&mut point, &plain, MARGIN).is_ok() && model.priors(&point).is_ok();
            if valid && dot(&best.gradient, &difference(&to_search(model, &point), &best.x)) > 0.0 {
                self.point = point;
                self.length = length;
                return;
            }
            self.secants.clear();
        }
        self.point = plain;
        self.length = 0.0;
    }
}

/// The most that a step moves a covariate's coefficient, a profile's probability, or a response's. The last
/// is scaled by the root of its cell's share, so that a slope that drifts where nobody is does not count.
fn largest_change(tables: &Tables, statistics: &Statistics, parameters: &[f64]) -> Result<f64> {
    let model = tables.model;
    let next = Tables::new(model, parameters)?;
    let priors = tables.priors.iter().flatten().zip(next.priors.iter().flatten());
    let mut largest =
        priors.map(|(a, b)| (a - b).abs()).fold(regression::largest_change(tables, &next), f64::max);
    for (item, (before, after)) in tables.curves.iter().zip(&next.curves).enumerate() {
        let counts = &statistics.counts[model.count_range(item)];
        let categories = model.categories(item);
        let total = counts.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        for (i, (a, b)) in before.p.iter().zip(&after.p).enumerate() {
            let share = counts[i - i % categories..][..categories].iter().sum::<f64>() / total;
            largest = largest.max((a - b).abs() * share.max(0.0).sqrt());
        }
    }
    Ok(largest)
}
