//! Arithmetic, solvers and threads. Nothing here knows of items or examinees.

pub mod distributions;
pub mod error;
pub mod sets;
#[allow(unsafe_code)]
pub mod simd;
pub mod solve;
pub mod tasks;
#[cfg(test)]
pub mod testing;

pub(crate) fn add(into: &mut [f64], values: &[f64]) {
    into.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}
