//! The sums behind standard errors, and behind the intervals of the indices.
//!
//! An examinee adds a vector to the sums: the score of the item parameters, their terms of the indices,
//! and the score of the directions in which their group's distribution can move. Its cross-products are
//! the meat of a sandwich, and its derivatives in the parameters the bread.

mod arrow;
mod boundaries;
mod constraints;
mod retest;
mod scores;
mod sums;
mod terms;
#[cfg(test)]
mod tests;
mod tilted;

pub use arrow::Arrow;
pub use constraints::{HeldConstraint, held_constraints};
pub use retest::RetestSums;
pub use scores::{DirectionValues, Directions};
pub use sums::Information;

use crate::model::tables::Tables;
use crate::scoring::rule::Rule;

pub struct InformationRequest<'a> {
    pub tables: &'a Tables<'a>,
    /// The place in the result of each item parameter and regression coefficient, unless it is fixed.
    pub columns: &'a [Option<usize>],
    /// For each group, and last the unknown one.
    pub directions: &'a [Directions<'a>],
    pub rule: &'a Rule,
    /// The targets of classification whose indices are wanted.
    pub targets: &'a [usize],
    /// A posterior is thinned to steps of this size for its means.
    pub fine_step: f64,
    /// And to steps of this size for its covariances, which cost far more a point.
    pub coarse_step: f64,
    /// The covariates at which the groups' distributions are held as the coefficients change. Empty for 0.
    pub origins: &'a [f64],
}

impl InformationRequest<'_> {
    /// The number of free item parameters.
    pub fn item_columns(&self) -> usize {
        self.columns.iter().flatten().max().map_or(0, |last| last + 1)
    }
}
