//! What a fitted model says of examinees, and how accurate that is.

pub mod cui;
pub mod moments;
pub mod plausible;
pub mod prior;
pub mod rule;
pub mod score;
pub mod simulate;
pub mod wang;
