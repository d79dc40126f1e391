//! EM, accelerated by limited-memory BFGS with the EM step as its preconditioner.
//!
//! The caller evaluates the statistics at `Em::point`, on its own threads or on a cluster, and hands them
//! to `Em::advance`. A point that lowers the likelihood is never accepted. Probabilities that sum to one
//! are searched as square roots, where a maximum at zero is an ordinary smooth one.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::fit::mstep;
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

/// A point whose statistics are known. Vectors are in search coordinates, and sums are per examinee.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Visited {
    parameters: Vec<f64>,
    x: Vec<f64>,
    objective: f64,
    log_likelihood: f64,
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
    failures: usize,
    pub iterations: usize,
    pub converged: bool,
    /// The best log-likelihood after each iteration.
    pub trace: Vec<f64>,
}

/// An extrapolation leaves this share of the room that the EM step would leave to a bound, since EM
/// takes long to come back from one.
const MARGIN: f64 = 0.1;

/// A gain per examinee that shows the maximum to be still far.
const FAR: f64 = 1e-2;
/// The most secants that are kept.
const MEMORY: usize = 20;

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
        let (p, inside) = (&mut x[simplex.clone()], &inside[simplex]);
        p.iter_mut().zip(inside).for_each(|(p, inside)| *p = p.max(0.0).powi(2).max(MARGIN * inside));
        let total: f64 = p.iter().sum();
        p.iter_mut().for_each(|p| *p /= total);
    }
    x
}

impl Em {
    pub fn new(model: &Model, start: &[f64], options: SearchOptions) -> Result<Self> {
        let mut point = start.to_vec();
        model.priors(start)?;
        model.project(&mut point, start, 0.0)?;
        let (secants, trace) = (VecDeque::new(), Vec::new());
        Ok(Self {
            options,
            point,
            best: None,
            secants,
            length: 0.0,
            failures: 0,
            iterations: 0,
            converged: false,
            trace,
        })
    }

    /// Goes on from the best point with other data or options, keeping what is known of the curvature.
    pub fn restart(&mut self, options: SearchOptions) {
        if let Some(best) = self.best.take() {
            self.point = best.parameters;
        }
        (self.options, self.failures, self.iterations, self.converged) = (options, 0, 0, false);
        self.trace.clear();
    }

    /// The best parameters so far, with their log-likelihood and their objective per examinee.
    pub fn best(&self) -> Option<(&[f64], f64, f64)> {
        self.best.as_ref().map(|best| (&best.parameters[..], best.log_likelihood, best.objective))
    }

    pub fn advance(&mut self, model: &Model, mut statistics: Statistics) -> Result<()> {
        let (tables, examinees) = (Tables::new(model, &self.point)?, statistics.examinees());
        let density = mstep::add_prior(&tables, &mut statistics, self.options.prior);
        let step = mstep::step(&tables, &self.point, &statistics);
        let x = to_search(model, &self.point);
        let here = Visited {
            parameters: self.point.clone(),
            objective: (statistics.log_likelihood + density) / examinees,
            log_likelihood: statistics.log_likelihood,
            gradient: step.gradient.iter().map(|slope| slope / examinees).collect(),
            em_step: difference(&to_search(model, &step.parameters), &x),
            x,
        };
        self.iterations += 1;
        let gain = self.best.as_ref().map_or(f64::INFINITY, |best| here.objective - best.objective);
        let (tolerance, plain) = (self.options.tolerance, self.length == 0.0);
        let length = self.learn(&here, gain);
        if gain >= 0.0 {
            self.best = Some(here);
            self.failures = 0;
        } else {
            self.failures += 1;
        }
        let direction = self.direction(model);
        let best = self.best.as_ref().expect("the first point is accepted");
        self.trace.push(best.log_likelihood);
        let least = (tolerance * tolerance).max(4.0 * f64::EPSILON * best.objective.abs());
        self.converged = if gain >= 0.0 {
            gain < least
                && dot(&best.gradient, &direction).abs() < least
                && largest_change(&tables, &statistics, &step.parameters)? < tolerance
        } else {
            // EM itself falls only by rounding, where nothing is left to gain.
            plain
        };
        self.propose(model, &direction, length);
        Ok(())
    }

    /// Records the curvature along the last move, and returns the length for the next.
    fn learn(&mut self, here: &Visited, gain: f64) -> f64 {
        let Some(best) = &self.best else { return f64::from(!self.secants.is_empty()) };
        let (moved, gradient) = (difference(&here.x, &best.x), difference(&best.gradient, &here.gradient));
        let (slope, curvature) = (dot(&best.gradient, &moved), dot(&moved, &gradient));
        // Far from the maximum the EM step is its own best guide, and secants mislead.
        if gain > FAR {
            self.secants.clear();
            return 0.0;
        }
        if curvature > 0.0 && gain > -3.0 * slope {
            let em_step = difference(&best.em_step, &here.em_step);
            self.secants.push_back(Secant { moved, gradient, em_step, curvature });
            if self.secants.len() > ((1 << 22) / here.x.len()).clamp(3, MEMORY) {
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
        (self.length * slope / (2.0 * (slope - gain))).clamp(0.1, 0.5)
    }

    /// The two-loop recursion, with changes of the EM step standing for preconditioned gradients.
    fn direction(&self, model: &Model) -> Vec<f64> {
        let best = self.best.as_ref().expect("the first point is accepted");
        let (mut gradient, mut direction) = (best.gradient.clone(), best.em_step.clone());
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
        let moved = |length: f64, direction: &[f64], inside: &[f64]| {
            let mut x = best.x.clone();
            add_scaled(&mut x, length, direction);
            from_search(model, x, inside)
        };
        let plain = moved(1.0, &best.em_step, &vec![0.0; direction.len()]);
        if length > 0.0 {
            let mut point = moved(length, direction, &plain);
            let valid = model.project(&mut point, &plain, MARGIN).is_ok() && model.priors(&point).is_ok();
            if valid && dot(&best.gradient, &difference(&to_search(model, &point), &best.x)) > 0.0 {
                (self.point, self.length) = (point, length);
                return;
            }
            self.secants.clear();
        }
        (self.point, self.length) = (plain, 0.0);
    }
}

/// The most that a step moves a profile's probability, or a response's. A response's change is scaled
/// by the root of its cell's share, so that a slope that drifts where nobody is does not count.
fn largest_change(tables: &Tables, statistics: &Statistics, parameters: &[f64]) -> Result<f64> {
    let (model, next) = (tables.model, Tables::new(tables.model, parameters)?);
    let priors = tables.priors.iter().flatten().zip(next.priors.iter().flatten());
    let mut largest = priors.map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
    for (item, (before, after)) in tables.curves.iter().zip(&next.curves).enumerate() {
        let (counts, categories) = (&statistics.counts[model.count_range(item)], model.categories(item));
        let total = counts.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        for (i, (a, b)) in before.p.iter().zip(&after.p).enumerate() {
            let share = counts[i - i % categories..][..categories].iter().sum::<f64>() / total;
            largest = largest.max((a - b).abs() * share.max(0.0).sqrt());
        }
    }
    Ok(largest)
}
