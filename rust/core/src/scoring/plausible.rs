//! Plausible values: profiles drawn from each examinee's posterior.

use std::ops::Range;
use std::sync::Arc;

use rand::RngExt;

use crate::data::responses::Responses;
use crate::kernel;
use crate::kernel::block::{Block, Blocks, Selection};
use crate::math::error::Result;
use crate::math::tasks::{Interrupt, in_order};
use crate::model::tables::Tables;
use crate::scoring::row::NO_LABEL;
use crate::scoring::simulate::{Urn, generator};

/// `count` profiles for each of the rows, or `NO_LABEL` for a row with no response.
pub fn plausible_profiles(
    tables: &Tables,
    responses: Arc<Responses>,
    rows: Range<usize>,
    count: usize,
    seed: u64,
    interrupt: &Interrupt,
) -> Result<Vec<u32>> {
    let blocks = Blocks::new(tables.model, responses, &Selection::Rows(rows.clone()))?;
    let work = |block: &Block| {
        let mut drawn = vec![0; block.rows.len() * count];
        kernel::posteriors(tables, &blocks.responses, block, &mut |place, posterior| {
            let urn = Urn::new(posterior);
            let mut rng = generator(seed, block.rows[place].into());
            drawn[place * count..][..count].fill_with(|| urn.draw(rng.random()) as u32);
        });
        Ok(drawn)
    };
    let mut profiles = vec![NO_LABEL; rows.len() * count];
    in_order(&blocks.blocks, 1 << 20, interrupt, work, |block, drawn| {
        for (&row, drawn) in block.rows.iter().zip(drawn.chunks_exact(count)) {
            profiles[(row as usize - rows.start) * count..][..count].copy_from_slice(drawn);
        }
    })?;
    Ok(profiles)
}
