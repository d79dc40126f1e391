//! Scoring: each examinee's row of results, and the sums for the indices.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::data::responses::Responses;
use crate::kernel;
use crate::kernel::block::{Block, Blocks, Selection};
use crate::math::error::Result;
use crate::math::tasks::{Interrupt, in_order};
use crate::model::tables::Tables;
use crate::scoring::moments::Weights;
use crate::scoring::row::{Columns, NO_LABEL, Row};
use crate::scoring::rule::Rule;
use crate::scoring::traits::Answers;
use crate::scoring::wang::Sums;

/// Results for a range of rows, column by column (see `row.rs`). What is undefined is NaN or `NO_LABEL`.
#[derive(Debug, Default)]
pub struct Scored {
    pub labels: Vec<u32>,
    pub numbers: Vec<f64>,
    pub sums: BTreeMap<usize, Sums>,
}

pub(crate) fn score_rows(
    tables: &Tables,
    responses: Arc<Responses>,
    rows: Range<usize>,
    rule: &Rule,
    columns: &Columns,
    interrupt: &Interrupt,
) -> Result<Scored> {
    let blocks = Blocks::new(tables.model, responses, &Selection::Rows(rows.clone()))?;
    let labels = vec![NO_LABEL; columns.labels() * rows.len()];
    let numbers = vec![f64::NAN; columns.numbers() * rows.len()];
    let mut scored = Scored { labels, numbers, sums: BTreeMap::new() };
    let work = |block: &Block| Ok(score_block(tables, &blocks.responses, block, rule, columns));
    in_order(&blocks.blocks, (1 << 20) + 8 * tables.model.lattice.size(), interrupt, work, |block, part| {
        place(&part.labels, block, rows.clone(), &mut scored.labels);
        place(&part.numbers, block, rows.clone(), &mut scored.numbers);
        for (group, sums) in part.sums {
            scored.sums.entry(group).and_modify(|known| known.merge(&sums)).or_insert(sums);
        }
    })?;
    Ok(scored)
}

/// Copies a block's results, which lie examinee by examinee, into their rows of the columns.
fn place<T: Copy>(results: &[T], block: &Block, rows: Range<usize>, columns: &mut [T]) {
    let width = columns.len() / rows.len();
    for (results, band) in results.chunks(64 * width).zip(block.rows.chunks(64)) {
        for (i, column) in columns.chunks_exact_mut(rows.len()).enumerate() {
            band.iter()
                .enumerate()
                .for_each(|(n, &row)| column[row as usize - rows.start] = results[n * width + i]);
        }
    }
}

fn score_block(
    tables: &Tables,
    responses: &Responses,
    block: &Block,
    rule: &Rule,
    columns: &Columns,
) -> Scored {
    let mut result = Row::new(tables, rule, columns);
    let mut labels = vec![0; columns.labels() * block.rows.len()];
    let mut numbers = vec![0.0; columns.numbers() * block.rows.len()];
    let mut sums = BTreeMap::new();
    let mut scores = Vec::new();
    kernel::posteriors(tables, responses, block, &mut |place, posterior| {
        let row = block.rows[place] as usize;
        let group = responses.group(row);
        let record = responses.record(row);
        record.unpack(&mut scores);
        result.fill(group, Answers { runs: record.runs(), scores: &scores }, posterior);
        labels[place * columns.labels()..][..columns.labels()].copy_from_slice(&result.labels);
        numbers[place * columns.numbers()..][..columns.numbers()].copy_from_slice(&result.numbers);
        let weights = Weights { sum: responses.weight(row), variance: responses.squared_weight(row) };
        let sums = sums.entry(group).or_insert_with(|| result.zero());
        result.record(sums, posterior, weights);
    });
    Scored { labels, numbers, sums }
}
