//! The E-step: every block's statistics, merged in order.

use crate::kernel;
use crate::kernel::block::Blocks;
use crate::math::error::Result;
use crate::math::tasks::{Interrupt, in_order};
use crate::model::statistics::Statistics;
use crate::model::tables::Tables;

pub fn e_step(tables: &Tables, blocks: &Blocks, interrupt: &Interrupt) -> Result<Statistics> {
    let model = tables.model;
    let mut statistics = Statistics::zero(model);
    in_order(
        &blocks.blocks,
        8 * (model.lattice.size() + model.count_size()),
        interrupt,
        |block| Ok(kernel::statistics(tables, &blocks.responses, block)),
        |_, partial| statistics.add(model, &partial),
    )?;
    Ok(statistics)
}
