//! The covariance that two items have left given the profile.
//!
//! An examinee's product is the posterior mean of (x_i − E x_i)(x_j − E x_j), with both expectations taken
//! in the profile. It is the score of a local dependence, so its mean is 0 however the items were chosen,
//! as long as the choice rested on responses that are in the data.

use super::Support;
use crate::kernel;
use crate::kernel::block::{Block, Blocks};
use crate::math::add;
use crate::math::error::Result;
use crate::math::solve::dot;
use crate::math::tasks::{Interrupt, in_order};
use crate::model::tables::Tables;

/// Items × items × 2, filled below the diagonal: the weighted sum of the products, and the sum of the
/// squares of its terms. The blocks must be a thinned selection.
pub fn residual_products(tables: &Tables, blocks: &Blocks, interrupt: &Interrupt) -> Result<Vec<f64>> {
    let model = tables.model;
    let items = model.items.len();
    let means: Vec<_> = (0..items).map(|item| super::mean_scores(tables, item)).collect();
    let work = |block: &Block| {
        let mut rows = vec![Vec::new(); items];
        let mut support = Support::new(model);
        let mut scores = Vec::new();
        let mut earlier = Vec::new();
        // The items answered × the support, each residual times the root of its profile's posterior.
        let mut residuals = Vec::new();
        let mut roots = Vec::new();
        kernel::posteriors(tables, &blocks.responses, block, &mut |place, posterior| {
            support.fill(posterior);
            roots.clear();
            roots.extend(support.profiles.iter().map(|likely| likely.probability.sqrt()));
            earlier.clear();
            residuals.clear();
            for (item, x) in blocks.responses.record(block.rows[place] as usize).responses(&mut scores) {
                let map = model.map(item);
                let first = residuals.len();
                residuals.extend(support.profiles.iter().zip(&roots).map(|(likely, root)| {
                    root * (x as f64 - means[item][map.cell_at(likely.row, likely.column)])
                }));
                let (of_earlier, of_item) = residuals.split_at(first);
                let row = &mut rows[item];
                row.resize(2 * item, 0.0);
                for (&other, of_other) in earlier.iter().zip(of_earlier.chunks_exact(roots.len().max(1))) {
                    let product = dot(of_item, of_other);
                    row[2 * other] += block.weights[place] * product;
                    row[2 * other + 1] += block.squared_weights[place] * product * product;
                }
                earlier.push(item);
            }
        });
        Ok(rows)
    };
    let mut sums = vec![0.0; 2 * items * items];
    in_order(&blocks.blocks, 4 * sums.len(), interrupt, work, |_, rows| {
        sums.chunks_exact_mut(2 * items).zip(&rows).for_each(|(sums, row)| add(sums, row));
    })?;
    Ok(sums)
}
