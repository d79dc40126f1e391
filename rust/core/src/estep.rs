//! The E-step: every block's statistics, merged in order.

use crate::block::Blocks;
use crate::error::Result;
use crate::kernel;
use crate::statistics::Statistics;
use crate::tables::Tables;
use crate::tasks::{Interrupt, in_order};

pub fn statistics(tables: &Tables, blocks: &Blocks, interrupt: &Interrupt) -> Result<Statistics> {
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
