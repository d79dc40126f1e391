//! The sums over examinees behind standard errors, item analysis and tests of fit.

pub mod classical;
pub mod diagnostics;
pub mod information;
