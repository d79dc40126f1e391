//! The variances that the tests of a Q row need: those of an item's residuals in its cells, with the cells
//! split by each skill in turn.
//!
//! A residual is the score less its mean in the profile, as a share of the highest score. As in
//! `products`, its variance is taken given the examinee's other responses.

use super::{Support, mean_scores, starts};
use crate::kernel;
use crate::kernel::block::{Block, Blocks};
use crate::math::add;
use crate::math::error::Result;
use crate::math::tasks::{Interrupt, in_order};
use crate::model::tables::Tables;

pub struct SplitsRequest<'a> {
    pub tables: &'a Tables<'a>,
    /// For each item, the cell of each profile, or nothing if the item is not tested.
    pub cells: Vec<&'a [u32]>,
    /// For each skill, the level of each profile.
    pub levels: Vec<&'a [u32]>,
}

fn count(places: &[u32]) -> usize {
    places.iter().max().map_or(0, |&last| last as usize + 1)
}

impl SplitsRequest<'_> {
    /// For each tested item and each skill, a square with cells × levels along both sides, summed with
    /// squared weights. Every skill has room for the most levels. The blocks must be a thinned selection.
    pub fn variances(&self, blocks: &Blocks, interrupt: &Interrupt) -> Result<Vec<f64>> {
        let model = self.tables.model;
        let levels = self.levels.iter().map(|of_skill| count(of_skill)).max().unwrap_or(0);
        let sides: Vec<_> = self.cells.iter().map(|of_item| count(of_item) * levels).collect();
        let starts = starts(sides.iter().map(|side| self.levels.len() * side * side));
        let size = starts[sides.len()];
        let means: Vec<_> = (0..sides.len()).map(|item| mean_scores(self.tables, item)).collect();
        let work = |block: &Block| {
            let mut sums = vec![0.0; size];
            let mut support = Support::new(model);
            let mut scores = Vec::new();
            let mut residuals = Vec::new();
            let mut split = Vec::new();
            kernel::posteriors(self.tables, &blocks.responses, block, &mut |place, posterior| {
                support.fill(posterior);
                let given = blocks.responses.record(block.rows[place] as usize).responses(&mut scores);
                for (item, observed) in given.filter(|&(item, _)| sides[item] > 0) {
                    let map = model.map(item);
                    let categories = model.categories(item);
                    let p = &self.tables.curves[item].p;
                    let side = sides[item];
                    for x in 0..categories {
                        // Both are sums of the posterior without this item, which is known up to a factor.
                        let mut total = 0.0;
                        let mut chance = 0.0;
                        residuals.clear();
                        for likely in &support.profiles {
                            let cell = map.cell_at(likely.row, likely.column);
                            let without = likely.probability / p[cell * categories + observed].max(1e-100);
                            let joint = without * p[cell * categories + x];
                            total += without;
                            chance += joint;
                            residuals.push(joint * (x as f64 - means[item][cell]) / (categories - 1) as f64);
                        }
                        let factor = block.squared_weights[place] / (chance * total).max(1e-200);
                        let squares = sums[starts[item]..starts[item + 1]].chunks_exact_mut(side * side);
                        for (square, of_skill) in squares.zip(&self.levels) {
                            split.clear();
                            split.resize(side, 0.0);
                            for (likely, residual) in support.profiles.iter().zip(&residuals) {
                                let cell = self.cells[item][likely.profile] as usize;
                                split[cell * levels + of_skill[likely.profile] as usize] += residual;
                            }
                            add_square(square, factor, &split);
                        }
                    }
                }
            });
            Ok(sums)
        };
        let mut variances = vec![0.0; size];
        in_order(&blocks.blocks, 8 * size, interrupt, work, |_, sums| add(&mut variances, &sums))?;
        Ok(variances)
    }
}

/// Adds `factor × vector vectorᵀ`.
fn add_square(square: &mut [f64], factor: f64, vector: &[f64]) {
    for (row, &entry) in square.chunks_exact_mut(vector.len()).zip(vector).filter(|(_, entry)| **entry != 0.0)
    {
        row.iter_mut().zip(vector).for_each(|(sum, other)| *sum += factor * entry * other);
    }
}
