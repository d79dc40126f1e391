//! The optimisers of the M-step: Newton's method under linear constraints, and isotonic regression.

mod isotonic;
mod newton;
mod quadratic;
mod skyline;
mod square;

pub(crate) use isotonic::Order;
pub(crate) use newton::{Concave, maximise};
pub(crate) use quadratic::{Row, constrained_step};
pub(crate) use skyline::Skyline;
pub(crate) use square::Square;

/// Eight sums run side by side, since one alone would wait on each addition.
#[inline]
pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let length = a.len().min(b.len());
    let (a_eights, a_rest) = a[..length].as_chunks::<8>();
    let (b_eights, b_rest) = b[..length].as_chunks::<8>();
    let rest: f64 = a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum();
    if a_eights.is_empty() {
        return rest;
    }
    let mut sums = [0.0; 8];
    for (a, b) in a_eights.iter().zip(b_eights) {
        for i in 0..8 {
            sums[i] += a[i] * b[i];
        }
    }
    sums.iter().sum::<f64>() + rest
}
