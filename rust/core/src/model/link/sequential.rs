//! An item as a chain of binary steps, each tried only by those who passed the one before (Tutz, 1990).
//! `step` is the link of each, and the item's predictors are theirs, end to end.

use super::curves::{Binary, log_total};
use super::{Cell, Link};
use crate::math::solve::Row;

/// The most predictors that a binary link has.
const MOST_PREDICTORS: usize = 2;

fn chances(step: Link, predictors: &[f64]) -> Binary {
    let mut binary = Binary { p: [0.0; 2], log_p: [0.0; 2] };
    step.probabilities(predictors, &mut binary.p, &mut binary.log_p);
    binary
}

#[inline(never)]
pub(super) fn probabilities(step: Link, predictors: &[f64], p: &mut [f64], log_p: &mut [f64]) {
    p[0] = 1.0;
    log_p[0] = 0.0;
    for (x, of_step) in predictors.chunks_exact(step.predictors(2)).enumerate() {
        let binary = chances(step, of_step);
        p[x + 1] = p[x] * binary.p[1];
        log_p[x + 1] = log_p[x] + binary.log_p[1];
        p[x] *= binary.p[0];
        log_p[x] += binary.log_p[0];
    }
}

pub(super) fn jacobian(step: Link, predictors: &[f64], jacobian: &mut [f64]) {
    let count = step.predictors(2);
    jacobian.fill(0.0);
    for (k, of_step) in predictors.chunks_exact(count).enumerate() {
        let slopes = &mut [0.0; 2 * MOST_PREDICTORS][..2 * count];
        step.jacobian(of_step, &chances(step, of_step).p, slopes);
        for (x, row) in jacobian.chunks_exact_mut(predictors.len()).enumerate().skip(k) {
            let passed = usize::from(x > k);
            row[k * count..][..count].copy_from_slice(&slopes[passed * count..][..count]);
        }
    }
}

pub(super) fn invert(step: Link, p: &[f64], predictors: &mut [f64]) {
    for (x, of_step) in predictors.chunks_exact_mut(step.predictors(2)).enumerate() {
        let passing: f64 = p[x + 1..].iter().sum();
        let trying = p[x] + passing;
        step.invert(&[p[x] / trying, passing / trying], of_step);
    }
}

/// `log_odds` has every category, the first too.
pub(super) fn start(step: Link, log_odds: &[f64], predictors: &mut [f64]) {
    for (x, of_step) in predictors.chunks_exact_mut(step.predictors(2)).enumerate() {
        step.start(&[log_total(&log_odds[x + 1..]) - log_odds[x]], of_step);
    }
}

pub(super) fn inequalities(step: Link, categories: usize, floor: f64) -> Vec<Row> {
    let mut rows = Vec::new();
    for x in 0..categories - 1 {
        for mut row in step.inequalities(2, floor) {
            row.terms.iter_mut().for_each(|(predictor, _)| *predictor += x * step.predictors(2));
            rows.push(row);
        }
    }
    rows
}

/// Visits each step as the cell of a binary item, with the counts of those who failed and passed it.
/// The item's log-likelihood is the sum of theirs.
fn for_each_step(step: Link, cell: Cell, counts: &[f64], mut visit: impl FnMut(Cell, &[f64])) {
    let count = step.predictors(2);
    for (x, predictors) in cell.predictors.chunks_exact(count).enumerate() {
        let design = &cell.design[x * count * cell.width..][..count * cell.width];
        let p = &chances(step, predictors).p;
        visit(Cell { predictors, p, design, width: cell.width }, &[counts[x], counts[x + 1..].iter().sum()]);
    }
}

#[inline(never)]
pub(super) fn add_gradient(step: Link, cell: Cell, counts: &[f64], gradient: &mut [f64]) {
    for_each_step(step, cell, counts, |cell, counts| step.add_gradient(cell, counts, gradient));
}

#[inline(never)]
pub(super) fn curvature(
    step: Link,
    cell: Cell,
    counts: &[f64],
    scratch: &mut [f64],
    add: &mut impl FnMut(f64, &[f64]),
) {
    for_each_step(step, cell, counts, |cell, counts| step.curvature(cell, counts, scratch, add));
}
