//! Estimation: the E-step, the M-step, and the search that joins them.

pub mod em;
pub mod estep;
pub mod mstep;
mod regression;
#[cfg(test)]
mod tests;
