//! The examinees' responses, packed.

pub mod booklet;
pub mod covariates;
pub mod responses;
pub mod scores;
