//! Random draws of one number.

use std::f64::consts::TAU;
use std::ops::RangeInclusive;

use rand::RngExt;
use rand_pcg::Pcg64Mcg;

pub const UNBOUNDED: RangeInclusive<f64> = f64::NEG_INFINITY..=f64::INFINITY;

fn exponential(rng: &mut Pcg64Mcg) -> f64 {
    -(1.0 - rng.random::<f64>()).ln()
}

pub fn normal(rng: &mut Pcg64Mcg) -> f64 {
    (2.0 * exponential(rng)).sqrt() * (TAU * rng.random::<f64>()).cos()
}

pub fn chi_square(degrees: usize, rng: &mut Pcg64Mcg) -> f64 {
    let odd = if degrees % 2 == 1 { normal(rng).powi(2) } else { 0.0 };
    odd + (0..degrees / 2).map(|_| 2.0 * exponential(rng)).sum::<f64>()
}

/// A step from 0 that leaves the density invariant: slice sampling with shrinkage (Neal, 2003).
/// `width` sets the cost and the longest step, and never the distribution.
pub fn slice_step(
    rng: &mut Pcg64Mcg,
    allowed: RangeInclusive<f64>,
    width: f64,
    mut log_density: impl FnMut(f64) -> f64,
) -> f64 {
    const MOST_TRIES: usize = 40;
    let level = log_density(0.0) - exponential(rng);
    let start = -width * rng.random::<f64>();
    let mut left = start.max(*allowed.start());
    let mut right = (start + width).min(*allowed.end());
    for _ in 0..MOST_TRIES {
        let step = left + (right - left) * rng.random::<f64>();
        if log_density(step) > level {
            return step;
        }
        if step < 0.0 {
            left = step;
        } else {
            right = step;
        }
    }
    0.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scoring::simulate::generator;

    #[test]
    fn slice_steps_draw_a_half_normal() {
        let mut rng = generator(1, 0);
        let mut x = 5.0;
        let mut sum = 0.0;
        for _ in 0..40_000 {
            x += slice_step(&mut rng, -x..=f64::INFINITY, 4.0, |step| -(x + step).powi(2) / 2.0);
            sum += x;
        }
        assert!((sum / 40_000.0 - (4.0 / TAU).sqrt()).abs() < 0.015);
    }
}
