//! Whole posteriors, without their negligible entries.

use std::ops::Range;
use std::sync::Arc;

use crate::data::responses::Responses;
use crate::kernel;
use crate::kernel::block::{Block, Blocks, Selection};
use crate::math::error::Result;
use crate::math::tasks::{Interrupt, in_order};
use crate::model::tables::Tables;

/// Entries in the order of the rows, and within a row of the profiles. A row with no response has none.
#[derive(Debug, Default)]
pub struct Posteriors {
    pub rows: Vec<u32>,
    pub profiles: Vec<u32>,
    pub probabilities: Vec<f64>,
}

/// The probabilities of `least` or more.
pub(crate) fn posteriors_of(
    tables: &Tables,
    responses: Arc<Responses>,
    rows: Range<usize>,
    least: f64,
    interrupt: &Interrupt,
) -> Result<Posteriors> {
    let blocks = Blocks::new(tables.model, responses, &Selection::Rows(rows.clone()))?;
    let work = |block: &Block| {
        let mut kept: Vec<Vec<(u32, f64)>> = vec![Vec::new(); block.rows.len()];
        kernel::posteriors(tables, &blocks.responses, block, &mut |place, posterior| {
            kept[place] = (0u32..).zip(posterior.iter().copied()).filter(|&(_, p)| p >= least).collect();
        });
        Ok(kept)
    };
    let mut by_row: Vec<Vec<(u32, f64)>> = vec![Vec::new(); rows.len()];
    in_order(&blocks.blocks, 1 << 20, interrupt, work, |block, kept| {
        for (&row, entries) in block.rows.iter().zip(kept) {
            by_row[row as usize - rows.start] = entries;
        }
    })?;
    let mut posteriors = Posteriors::default();
    for (row, entries) in rows.zip(by_row) {
        for (profile, probability) in entries {
            posteriors.rows.push(row as u32);
            posteriors.profiles.push(profile);
            posteriors.probabilities.push(probability);
        }
    }
    Ok(posteriors)
}
