//! ML, MAP and Warm's estimate of several traits at once, by Fisher scoring from the grid's best point.
//!
//! Warm's term for trait k is ½ Σ_lm (I⁻¹)_lm Σ P_k P_lm / P, where a subscript of P is a derivative
//! (Firth, 1993, Biometrika 80, 27–38).

use crate::math::solve::{Skyline, dot};
use crate::scoring::traits::item::Derivatives;
use crate::scoring::traits::normal::inverse;
use crate::scoring::traits::{Estimate, Estimator, Examinee, LARGEST_ERROR, Span, TraitEstimator};

const MOST_STEPS: usize = 500;
/// The square of a step, in standard errors, at which the search ends; and at which it may be cut short.
const CONVERGED: f64 = 1e-12;
const NEARLY_CONVERGED: f64 = 1e-6;

/// The criterion at one value of the traits.
struct Point {
    theta: Vec<f64>,
    height: f64,
    gradient: Vec<f64>,
    /// The inverse of the information, with any prior's precision.
    covariance: Vec<f64>,
}

impl Point {
    fn step(&self) -> Vec<f64> {
        self.covariance.chunks_exact(self.theta.len()).map(|row| dot(row, &self.gradient)).collect()
    }
}

pub fn estimate(estimator: &TraitEstimator, examinee: &Examinee, estimates: &mut [Estimate]) {
    let lattice = &examinee.tables.model.lattice;
    let spans: Vec<Span> = lattice.scores.iter().map(|grid| Span::of(grid)).collect();
    let mut starts = vec![first_best(examinee.posterior.iter().copied())];
    // Under a canonical link the likelihood has one peak.
    let one_peak = examinee.answers.iter().all(|(item, _)| estimator.items[item].link.is_canonical());
    if !one_peak && estimator.estimator != Estimator::Map {
        let pairs = examinee.posterior.iter().zip(&examinee.tables.priors[examinee.group]);
        starts.push(first_best(pairs.map(|(posterior, prior)| posterior / prior.max(f64::MIN_POSITIVE))));
        starts.dedup();
    }
    let peaks = starts.into_iter().filter_map(|profile| {
        let start = lattice.scores.iter().enumerate().map(|(k, grid)| grid[lattice.level(profile, k + 1)]);
        climb(estimator, examinee, &spans, start.collect())
    });
    let highest = peaks.reduce(|best, other| if other.height > best.height + 1e-6 { other } else { best });
    let Some(peak) = highest else { return estimates.fill(Estimate::UNKNOWN) };
    for (k, (estimate, span)) in estimates.iter_mut().zip(&spans).enumerate() {
        let theta = peak.theta[k];
        let se = peak.covariance[k * spans.len() + k].sqrt();
        *estimate = if se <= LARGEST_ERROR * span.unit {
            Estimate { theta, se }
        } else if (theta - span.centre).abs() > 6.1 * span.unit {
            Estimate::infinite(theta - span.centre)
        } else {
            Estimate::UNKNOWN
        };
    }
}

/// Rounding, which differs between the kernels, must not choose among equals.
fn first_best(mut values: impl Iterator<Item = f64> + Clone) -> usize {
    let enough = values.clone().fold(0.0, f64::max) * (1.0 - 1e-9);
    values.position(|value| value >= enough).unwrap_or(0)
}

fn climb(estimator: &TraitEstimator, examinee: &Examinee, spans: &[Span], start: Vec<f64>) -> Option<Point> {
    let mut at = Derivatives::default();
    let mut point = evaluate(estimator, examinee, start, &mut at);
    for _ in 0..MOST_STEPS {
        let step = point.step();
        let rise = dot(&step, &point.gradient);
        if rise < CONVERGED || rise.is_nan() {
            break;
        }
        let longest = |((step, theta), span): ((&f64, &f64), &Span)| {
            (span.unit + (theta - span.centre).abs() / 2.0) / step.abs()
        };
        let length = step.iter().zip(&point.theta).zip(spans).map(longest).fold(1.0, f64::min);
        let along = |length: f64| -> Vec<f64> {
            point.theta.iter().zip(&step).map(|(theta, step)| theta + length * step).collect()
        };
        let mut next = evaluate(estimator, examinee, along(length), &mut at);
        // Warm's equation is no function's gradient, so an overshoot is told by the slope alone.
        let fall = -dot(&step, &next.gradient);
        if fall > 0.1 * rise {
            next = evaluate(estimator, examinee, along(length * (rise / (rise + fall)).max(0.1)), &mut at);
        }
        point = next;
    }
    (dot(&point.step(), &point.gradient) < NEARLY_CONVERGED).then_some(point)
}

fn evaluate(estimator: &TraitEstimator, examinee: &Examinee, theta: Vec<f64>, at: &mut Derivatives) -> Point {
    let size = theta.len();
    let warm = estimator.estimator == Estimator::Warm;
    let mut height = 0.0;
    let mut gradient = vec![0.0; size];
    let mut information = Skyline::dense(size);
    let mut skew = vec![0.0; if warm { size * size * size } else { 0 }];
    for (item, x) in examinee.answers.iter().map(|(item, x)| (&estimator.items[item], x)) {
        if warm {
            item.evaluate_twice(|k| theta[k], at);
        } else {
            item.evaluate(|k| theta[k], at);
        }
        height += at.log_p[x];
        let traits = || item.traits.iter().copied().enumerate();
        for (a, k) in traits() {
            gradient[k] += at.first(a, x);
            traits().take(a + 1).for_each(|(b, l)| *information.at(k, l) += at.information(a, b));
            for (b, l) in traits().filter(|_| warm) {
                traits().for_each(|(c, m)| skew[(k * size + l) * size + m] += at.skew(a, b, c));
            }
        }
    }
    if let Some(prior) = estimator.priors.get(examinee.group) {
        let centred: Vec<f64> = theta.iter().zip(&prior.mean).map(|(theta, mean)| theta - mean).collect();
        for (k, row) in prior.precision.chunks_exact(size).enumerate() {
            let pull = dot(row, &centred);
            gradient[k] -= pull;
            height -= centred[k] * pull / 2.0;
            (0..=k).for_each(|l| *information.at(k, l) += row[l]);
        }
    }
    if warm {
        height += half_log_determinant(information.clone(), size);
    }
    let covariance = inverse(information, size);
    for (gradient, skew) in gradient.iter_mut().zip(skew.chunks_exact(size * size)) {
        *gradient += dot(skew, &covariance) / 2.0;
    }
    Point { theta, height, gradient, covariance }
}

/// Jeffreys' weight, by which two of Warm's solutions are compared.
fn half_log_determinant(mut information: Skyline, size: usize) -> f64 {
    information.add_ridge(1e-12, 1e-12);
    information.factor();
    (0..size).map(|k| information.at(k, k).ln()).sum()
}
