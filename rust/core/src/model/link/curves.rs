//! The probabilities under each link that is not sequential, and the derivatives of the less usual ones.

use super::FLOOR;

/// The chances of failure and of success, and their logarithms.
#[derive(Clone, Copy)]
pub(super) struct Binary {
    pub p: [f64; 2],
    pub log_p: [f64; 2],
}

impl Binary {
    #[inline(always)]
    pub fn of_logit(logit: f64) -> Self {
        let odds = (-logit.abs()).exp();
        let larger = 1.0 / (1.0 + odds);
        let shift = (1.0 + odds).ln();
        if logit > 0.0 {
            Self { p: [odds * larger, larger], log_p: [-logit - shift, -shift] }
        } else {
            Self { p: [larger, odds * larger], log_p: [-shift, logit - shift] }
        }
    }

    #[inline(always)]
    pub fn of_success(success: f64) -> Self {
        // Published parameters may be exactly 0 or 1.
        let success = success.clamp(FLOOR / 2.0, 1.0 - FLOOR / 2.0);
        Self { p: [1.0 - success, success], log_p: [(1.0 - success).ln(), success.ln()] }
    }

    /// Whoever fails neither knows nor guesses.
    pub fn with_guessing(predictors: &[f64]) -> Self {
        let knows = Self::of_logit(predictors[0]);
        let guesses = Self::of_logit(predictors[1]);
        let success = guesses.p[1] + guesses.p[0] * knows.p[1];
        let log_success =
            if success > f64::MIN_POSITIVE { success.ln() } else { knows.log_p[1].max(guesses.log_p[1]) };
        Self {
            p: [knows.p[0] * guesses.p[0], success],
            log_p: [knows.log_p[0] + guesses.log_p[0], log_success],
        }
    }

    #[inline(always)]
    pub fn store(self, p: &mut [f64], log_p: &mut [f64]) {
        p[..2].copy_from_slice(&self.p);
        log_p[..2].copy_from_slice(&self.log_p);
    }
}

fn logistic(logit: f64) -> f64 {
    1.0 / (1.0 + (-logit).exp())
}

pub(super) fn softmax(logits: &[f64], p: &mut [f64], log_p: &mut [f64]) {
    let largest = logits.iter().fold(0.0, |a: f64, &b| a.max(b));
    for ((p, log_p), logit) in p.iter_mut().zip(&mut *log_p).zip([0.0].iter().chain(logits)) {
        *log_p = logit - largest;
        *p = if *log_p == 0.0 { 1.0 } else { log_p.exp() };
    }
    let total: f64 = p.iter().sum();
    let scale = 1.0 / total;
    let shift = total.ln();
    p.iter_mut().for_each(|p| *p *= scale);
    log_p.iter_mut().for_each(|log_p| *log_p -= shift);
}

/// log Σ exp, without overflow.
pub(super) fn log_total(logarithms: &[f64]) -> f64 {
    let largest = logarithms.iter().fold(f64::MIN, |a, &b| a.max(b));
    largest + logarithms.iter().map(|value| (value - largest).exp()).sum::<f64>().ln()
}

/// Cumulative logits that touch or cross, as rounded ones may, are taken to lie this far apart.
const LEAST_GAP: f64 = FLOOR / 2.0;

/// Between the logits a and b, P = σ(a) − σ(b) = σ(a) σ(−b) (1 − exp(b − a)), in which nothing cancels.
pub(super) fn cumulative(logits: &[f64], p: &mut [f64], log_p: &mut [f64]) {
    let mut previous = logits[0];
    let mut reaches = Binary::of_logit(previous);
    p[0] = reaches.p[0];
    log_p[0] = reaches.log_p[0];
    for (x, &logit) in logits.iter().enumerate().skip(1) {
        let gap = (previous - logit).max(LEAST_GAP);
        previous = logit.min(previous - LEAST_GAP);
        let exceeds = Binary::of_logit(previous);
        let between = -(-gap).exp_m1();
        p[x] = reaches.p[1] * exceeds.p[0] * between;
        log_p[x] = reaches.log_p[1] + exceeds.log_p[0] + between.ln();
        reaches = exceeds;
    }
    p[logits.len()] = reaches.p[1];
    log_p[logits.len()] = reaches.log_p[1];
}

/// The two predictors that log P(x) depends on, each with the derivative in it.
pub(super) type Slopes = [(usize, f64); 2];

pub(super) fn cumulative_slopes(logits: &[f64], x: usize) -> Slopes {
    if x == 0 {
        return [(0, -logistic(logits[0])), (0, 0.0)];
    }
    let of_reaching = logistic(-logits[x - 1]);
    let Some(&next) = logits.get(x) else { return [(x - 1, of_reaching), (0, 0.0)] };
    let of_gap = (logits[x - 1] - next).max(LEAST_GAP).exp_m1().recip();
    [(x - 1, of_reaching + of_gap), (x, -logistic(next) - of_gap)]
}

pub(super) fn guessing_slopes(predictors: &[f64], p: &[f64], x: usize) -> Slopes {
    let factor = if x == 0 { -1.0 } else { p[0] / p[1].max(f64::MIN_POSITIVE) };
    [(0, factor * logistic(predictors[0])), (1, factor * logistic(predictors[1]))]
}
