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

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
