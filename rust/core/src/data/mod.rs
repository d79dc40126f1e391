//! The examinees' responses, packed.

pub mod booklet;
pub mod responses;
pub mod scores;
