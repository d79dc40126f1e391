//! Every link, with every number of categories that it admits, against finite differences.

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::*;
use crate::math::solve::dot;
use crate::math::testing::{assert_close, differences};

const WIDTH: usize = 3;

fn curves(link: Link, categories: usize, predictors: &[f64]) -> (Vec<f64>, Vec<f64>) {
    let mut p = vec![0.0; categories];
    let mut log_p = vec![0.0; categories];
    link.probabilities(predictors, &mut p, &mut log_p);
    (p, log_p)
}

/// Runs a check on each link at random predictors, with their probabilities.
fn for_every_link(check: impl Fn(Link, &[f64], &[f64], &mut Pcg64Mcg)) {
    let rng = &mut Pcg64Mcg::seed_from_u64(1);
    for &(name, link) in Link::ALL {
        assert_eq!(Link::named(name), Some(link));
        assert!((2..6).any(|categories| link.admits(categories)));
        for categories in (2..6).filter(|&categories| link.admits(categories)).flat_map(|count| [count; 20]) {
            let log_odds: Vec<f64> = (1..categories).map(|_| rng.random_range(-2.0..2.0)).collect();
            let mut predictors = vec![0.0; link.predictors(categories)];
            link.start(&log_odds, &mut predictors);
            check(link, &predictors, &curves(link, categories, &predictors).0, rng);
        }
    }
}

#[test]
fn probabilities_sum_to_one_and_have_finite_logarithms_everywhere() {
    for_every_link(|link, predictors, p, _| {
        for stretch in [1.0, -40.0, 2000.0] {
            let stretched: Vec<f64> = predictors.iter().map(|predictor| predictor * stretch).collect();
            let (p, log_p) = curves(link, p.len(), &stretched);
            assert_close(&[p.iter().sum()], &[1.0], 1e-14, link);
            assert!(log_p.iter().all(|value| value.is_finite()), "{link:?}");
            assert_close(&log_p.iter().map(|value| value.exp()).collect::<Vec<_>>(), &p, 1e-14, link);
        }
    });
}

#[test]
fn the_jacobian_equals_differences() {
    for_every_link(|link, predictors, p, _| {
        let mut jacobian = vec![0.0; p.len() * predictors.len()];
        link.jacobian(predictors, p, &mut jacobian);
        for (x, row) in jacobian.chunks(predictors.len()).enumerate() {
            assert_close(row, &differences(predictors, |at| curves(link, p.len(), at).1[x]), 1e-7, link);
        }
    });
}

#[test]
fn inverting_gives_the_probabilities_back() {
    for_every_link(|link, predictors, p, _| {
        let mut inverse = vec![0.0; predictors.len()];
        link.invert(p, &mut inverse);
        assert_close(&curves(link, p.len(), &inverse).0, p, 1e-12, link);
    });
}

#[test]
fn the_inequalities_hold_at_a_start_and_fail_beyond_the_floor() {
    for_every_link(|link, predictors, p, rng| {
        let rows = link.inequalities(p.len(), 0.01);
        assert!(link.inequalities(p.len(), FLOOR).iter().all(|row| row.slack(predictors) > 0.0), "{link:?}");
        let moved: Vec<f64> = predictors.iter().map(|value| value + rng.random_range(-5.0..5.0)).collect();
        let (p, log_p) = curves(link, p.len(), &moved);
        if rows.iter().all(|row| row.slack(&moved) >= 0.0) {
            // Here no probability has been clamped, so the derivatives are true.
            let mut jacobian = vec![0.0; p.len() * moved.len()];
            link.jacobian(&moved, &p, &mut jacobian);
            let expected = differences(&moved, |at| curves(link, log_p.len(), at).1[0]);
            assert_close(&jacobian[..moved.len()], &expected, 1e-6, link);
        } else {
            assert!(p.iter().any(|&p| p < 0.01), "{link:?}");
        }
    });
}

#[test]
fn the_gradient_in_the_parameters_equals_differences() {
    for_every_link(|link, predictors, p, rng| {
        let design: Vec<f64> = (0..predictors.len() * WIDTH).map(|_| rng.random_range(-1.0..1.0)).collect();
        let counts: Vec<f64> = p.iter().map(|_| rng.random_range(0.0..9.0)).collect();
        let log_likelihood = |change: &[f64]| {
            let moved = predictors.iter().zip(design.chunks(WIDTH)).map(|(at, row)| at + dot(row, change));
            dot(&counts, &curves(link, p.len(), &moved.collect::<Vec<_>>()).1)
        };
        let mut gradient = [0.0; WIDTH];
        link.add_gradient(Cell { predictors, p, design: &design, width: WIDTH }, &counts, &mut gradient);
        assert_close(&gradient, &differences(&[0.0; WIDTH], log_likelihood), 1e-6, link);
    });
}

#[test]
fn the_curvature_at_the_expected_counts_is_the_covariance_of_the_scores() {
    fn add_outer(matrix: &mut [f64], weight: f64, v: &[f64]) {
        matrix.iter_mut().enumerate().for_each(|(at, sum)| *sum += weight * v[at / WIDTH] * v[at % WIDTH]);
    }
    for_every_link(|link, predictors, p, rng| {
        let design: Vec<f64> = (0..predictors.len() * WIDTH).map(|_| rng.random_range(-1.0..1.0)).collect();
        let cell = Cell { predictors, p, design: &design, width: WIDTH };
        let mut curvature = [0.0; WIDTH * WIDTH];
        link.curvature(cell, p, &mut [0.0; 2 * WIDTH], &mut |weight, v| add_outer(&mut curvature, weight, v));
        let mut covariance = [0.0; WIDTH * WIDTH];
        link.scores(cell, |x, score| add_outer(&mut covariance, p[x], score));
        assert_close(&curvature, &covariance, 1e-12, link);
    });
}
