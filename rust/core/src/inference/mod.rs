//! The sums over examinees behind standard errors, item analysis, tests of fit and the real hit rate.

pub mod classical;
pub mod diagnostics;
pub mod information;
pub mod sampler;
