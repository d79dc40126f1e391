//! Each family against its formula, and its M-step against differences and known truth.

use super::*;
use crate::math::testing::{assert_close, differences};

/// Two skills of three and four levels. With `hierarchy`, the second is at most one level above the first.
fn lattice(hierarchy: bool) -> Lattice {
    let admissible = (0..12).map(|profile| !hierarchy || profile % 4 <= profile / 4 + 1).collect();
    Lattice::new(1, vec![vec![-1.0, 0.0, 1.0], vec![-1.5, -0.5, 0.5, 1.5]], admissible).unwrap()
}

fn loglinear() -> Family {
    let first = (0, vec![-1.0, 0.0, 1.0]);
    let second = (1, vec![-1.5, -0.5, 0.5, 1.5]);
    Family::Loglinear(vec![vec![first.clone()], vec![second.clone()], vec![first, second]])
}

/// Each parametric family, with a start and with other parameters that stand for the truth.
fn for_every_family(check: impl Fn(&Structure, &[f64], &[f64])) {
    for hierarchy in [false, true] {
        let structure = |family| Structure::new(family, &lattice(hierarchy));
        check(&structure(loglinear()), &[0.0, 0.1, 0.0], &[0.4, -0.3, 0.5]);
        check(&structure(Family::Normal), &[0.0, 0.0, 1.0, 1.0, 0.1], &[0.3, -0.2, 0.8, 1.2, 0.5]);
        let start = [1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0];
        check(&structure(Family::HigherOrder), &start, &[1.0, 0.3, -0.4, 0.7, 0.5, 0.2, -0.6]);
    }
}

fn improve(structure: &Structure, parameters: &mut [f64], totals: &[f64]) -> Vec<f64> {
    let target = Target { totals: totals.to_vec(), ..Target::default() };
    structure.improve(parameters, &vec![-10.0; structure.size], &vec![10.0; structure.size], &target)
}

fn totals(structure: &Structure, truth: &[f64]) -> Vec<f64> {
    structure.probabilities(truth).unwrap().iter().map(|p| 100.0 * p).collect()
}

fn log_likelihood(structure: &Structure, parameters: &[f64], totals: &[f64]) -> f64 {
    let p = structure.probabilities(parameters).unwrap();
    totals.iter().zip(p).filter(|(total, _)| **total > 0.0).map(|(total, p)| total * p.ln()).sum()
}

/// `weight` takes a profile's two levels.
fn assert_proportional(family: Family, parameters: &[f64], weight: impl Fn(usize, usize) -> f64) {
    for lattice in [lattice(false), lattice(true)] {
        let weights: Vec<f64> =
            (0..12).map(|c| f64::from(lattice.admits(c)) * weight(c / 4, c % 4)).collect();
        let expected: Vec<f64> = weights.iter().map(|weight| weight / weights.iter().sum::<f64>()).collect();
        let actual = Structure::new(family.clone(), &lattice).probabilities(parameters).unwrap();
        assert_close(&actual, &expected, 1e-13, &family);
    }
}

#[test]
fn the_probabilities_follow_the_formulas() {
    let scores = |first: usize, second: usize| (first as f64 - 1.0, second as f64 - 1.5);
    assert_proportional(loglinear(), &[0.4, -0.3, 0.5], |first, second| {
        let (a, b) = scores(first, second);
        (0.4 * a - 0.3 * b + 0.5 * a * b).exp()
    });
    assert_proportional(Family::Normal, &[0.3, -0.2, 0.8, 1.2, 0.5], |first, second| {
        let (a, b) = scores(first, second);
        let y = (a - 0.3) / 0.8;
        let z = (b + 0.2) / 1.2;
        (-(y * y - 2.0 * 0.5 * y * z + z * z) / (2.0 * (1.0 - 0.25))).exp()
    });
    let chance = |slope: f64, intercepts: &[f64], level: usize, ability: f64| {
        let odds = |level: usize| (intercepts[level] + level as f64 * slope * ability).exp();
        odds(level) / (0..intercepts.len()).map(odds).sum::<f64>()
    };
    assert_proportional(Family::HigherOrder, &[1.0, 0.3, -0.4, 0.7, 0.5, 0.2, -0.6], |first, second| {
        let joint = |ability: f64| {
            (-ability * ability / 2.0).exp()
                * chance(1.0, &[0.0, 0.3, -0.4], first, ability)
                * chance(0.7, &[0.0, 0.5, 0.2, -0.6], second, ability)
        };
        (0..32).map(|node| joint(-4.65 + 0.3 * f64::from(node))).sum()
    });
}

#[test]
fn an_impossible_correlation_gives_no_distribution() {
    assert!(
        Structure::new(Family::Normal, &lattice(false)).probabilities(&[0.0, 0.0, 1.0, 1.0, 1.1]).is_none()
    );
}

#[test]
fn the_gradient_equals_differences() {
    for_every_family(|structure, start, truth| {
        let totals = totals(structure, truth);
        let expected = differences(start, |at| log_likelihood(structure, at, &totals));
        assert_close(&improve(structure, &mut start.to_vec(), &totals), &expected, 1e-6, &structure.family);
    });
}

#[test]
fn the_curvature_at_the_truth_equals_differences_of_the_gradient() {
    for_every_family(|structure, _, truth| {
        let totals = totals(structure, truth);
        let free: Vec<usize> = (0..structure.size).collect();
        let target = Target { totals, ..Target::default() };
        let fit = Fit { structure, start: truth, free: &free, target: &target };
        let derivatives = |x: &[f64]| fit.derivatives(x, &structure.probabilities(x).unwrap());
        let (_, mut curvature) = derivatives(truth);
        for row in 0..structure.size {
            let expected = differences(truth, |x| -derivatives(x).0[row]);
            let actual: Vec<f64> = (0..=row).map(|column| *curvature.at(row, column)).collect();
            assert_close(&actual, &expected[..=row], 1e-6, &structure.family);
        }
    });
}

#[test]
fn m_steps_climb_to_the_true_distribution() {
    for_every_family(|structure, start, truth| {
        let totals = totals(structure, truth);
        let mut parameters = start.to_vec();
        for _ in 0..20 {
            let before = log_likelihood(structure, &parameters, &totals);
            improve(structure, &mut parameters, &totals);
            assert!(log_likelihood(structure, &parameters, &totals) >= before - 1e-10);
        }
        let fitted = structure.probabilities(&parameters).unwrap();
        assert_close(&fitted, &structure.probabilities(truth).unwrap(), 1e-8, &structure.family);
    });
}

#[test]
fn an_m_step_keeps_fixed_values_and_bounds() {
    for_every_family(|structure, start, truth| {
        let mut lower: Vec<f64> = start.iter().map(|value| value - 0.01).collect();
        let mut upper: Vec<f64> = start.iter().map(|value| value + 0.01).collect();
        lower[1] = start[1];
        upper[1] = start[1];
        let mut parameters = start.to_vec();
        let target = Target { totals: totals(structure, truth), ..Target::default() };
        structure.improve(&mut parameters, &lower, &upper, &target);
        assert_eq!(parameters[1], start[1]);
        assert_ne!(parameters, start);
        assert_close(&parameters, start, 0.01 + 1e-9, &structure.family);
    });
}
