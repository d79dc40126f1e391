//! What a fitted model says of examinees, and how accurate that is.

pub mod breakdown;
pub mod cui;
pub mod moments;
pub mod plausible;
pub mod posteriors;
pub mod prior;
pub mod row;
pub mod rule;
pub mod scale;
pub mod score;
pub mod scorer;
pub mod simulate;
pub mod traits;
pub mod wang;
