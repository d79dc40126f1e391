//! Person fit: the standardised log-likelihood of a response pattern at its most probable profile.
//!
//! l_z = Σ (log p(x) − E log p) / √(Σ Var log p), summed over the items answered (Drasgow, Levine and
//! Williams, 1985).

use std::ops::Range;
use std::sync::Arc;

use rand::RngExt;

use super::sample;
use crate::data::responses::{Responses, Sitting};
use crate::data::scores::{Scores, items_of};
use crate::kernel;
use crate::kernel::block::{Block, Blocks, Selection};
use crate::math::error::Result;
use crate::math::tasks::{Interrupt, in_order};
use crate::model::tables::Tables;
use crate::scoring::simulate::{Responder, Urn, generator};

/// For each cell and score of an item, log p less its mean in the cell, and the cell's variance of it.
fn deviations(tables: &Tables, item: usize) -> Vec<[f64; 2]> {
    let curves = &tables.curves[item];
    let categories = tables.model.categories(item);
    let cells = curves.p.chunks_exact(categories).zip(curves.log_p.chunks_exact(categories));
    let of_cell = cells.flat_map(|(p, log_p)| {
        let mean: f64 = p.iter().zip(log_p).map(|(p, log_p)| p * log_p).sum();
        let variance = p.iter().zip(log_p).map(|(p, log_p)| p * (log_p - mean).powi(2)).sum();
        log_p.iter().map(move |log_p| [log_p - mean, variance])
    });
    of_cell.collect()
}

/// The statistic of each of the rows, or NaN for a row with no response.
pub fn person_fit(
    tables: &Tables,
    responses: Arc<Responses>,
    rows: Range<usize>,
    interrupt: &Interrupt,
) -> Result<Vec<f64>> {
    let model = tables.model;
    let strip = tables.model.lattice.strips().columns;
    let blocks = Blocks::new(model, responses, &Selection::Rows(rows.clone()))?;
    let items = (0..model.items.len()).map(|j| (model.map(j), model.categories(j), deviations(tables, j)));
    let items: Vec<_> = items.collect();
    let work = |block: &Block| {
        let mut of_block = vec![0.0; block.rows.len()];
        let mut scores = Vec::new();
        kernel::posteriors(tables, &blocks.responses, block, &mut |place, posterior| {
            // The first of the best, so that a kernel's rounding cannot choose among ties.
            let near = posterior.iter().fold(0.0, |best: f64, &p| best.max(p)) * (1.0 - 1e-9);
            let profile = posterior.iter().position(|&p| p >= near).unwrap_or(0);
            let row = profile / strip;
            let column = profile % strip;
            let mut total_deviation = 0.0;
            let mut total_variance = 0.0;
            for (item, x) in blocks.responses.record(block.rows[place] as usize).responses(&mut scores) {
                let (map, categories, deviations) = &items[item];
                let [deviation, variance] = deviations[map.cell_at(row, column) * categories + x];
                total_deviation += deviation;
                total_variance += variance;
            }
            // Without a variance every pattern is as likely as this one.
            of_block[place] =
                if total_variance > 1e-20 { total_deviation / total_variance.sqrt() } else { 0.0 };
        });
        Ok(of_block)
    };
    let mut statistics = vec![f64::NAN; rows.len()];
    in_order(&blocks.blocks, 1 << 18, interrupt, work, |block, of_block| {
        block
            .rows
            .iter()
            .zip(of_block)
            .for_each(|(&row, value)| statistics[row as usize - rows.start] = value);
    })?;
    Ok(statistics)
}

/// About `draws` examinees who follow the model, in the sittings' groups and on their items.
pub fn conforming_responses(
    tables: &Tables,
    sittings: &[Sitting],
    draws: usize,
    seed: u64,
) -> Result<Responses> {
    let responder = Responder::new(tables);
    let mut rng = generator(seed, u64::MAX);
    let mut scores = Scores::default();
    let mut groups = Vec::new();
    let mut row = Vec::new();
    let drawn: Vec<_> = sample(sittings, draws).collect();
    for drawn in drawn.chunk_by(|(a, _), (b, _)| a.group == b.group) {
        let (first, _) = drawn[0];
        let urn = Urn::new(&tables.priors[first.group]);
        for sitting in drawn.iter().flat_map(|&(sitting, hits)| std::iter::repeat_n(sitting, hits)) {
            row.clear();
            responder.respond(urn.draw(rng.random()), items_of(&sitting.runs), &mut rng, |x| row.push(x));
            scores.push(&sitting.runs, &row)?;
            groups.push(sitting.group as u16);
        }
    }
    Ok(Responses { scores: Arc::new(scores), groups: Some(groups), ..Responses::default() })
}
