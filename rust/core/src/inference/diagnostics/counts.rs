//! Posterior expected counts of each score in each profile.

use std::collections::BTreeMap;
use std::ops::Range;

use pulp::Simd;

use super::starts;
use crate::kernel;
use crate::kernel::block::{Block, Blocks};
use crate::math::add;
use crate::math::error::Result;
use crate::math::simd::{add_scaled, vectors};
use crate::math::tasks::{Interrupt, in_order};
use crate::model::tables::Tables;

/// A few examinees are added together, a stretch of profiles at a time, to stay in the cache.
const EXAMINEES: usize = 16;
const STRETCH: usize = 256;

/// An examinee's weight, and the rows of the result that take the posterior.
type Waiting = (f64, Vec<usize>);

#[pulp::with_simd(add_posteriors = vectors())]
#[inline(always)]
fn add_posteriors_with<'a, S: Simd>(
    simd: S,
    rows: &'a mut [Vec<f64>],
    waiting: &'a [Waiting],
    posteriors: &'a [f64],
    profiles: usize,
) {
    for first in (0..profiles).step_by(STRETCH) {
        let stretch = first..profiles.min(first + STRETCH);
        for ((weight, targets), posterior) in waiting.iter().zip(posteriors.chunks_exact(profiles)) {
            for &target in targets {
                add_scaled(simd, &mut rows[target][stretch.clone()], *weight, &posterior[stretch.clone()]);
            }
        }
    }
}

/// Groups, the unknown one last, × the scores of some items, end to end, × profiles. A last row in each
/// group counts all its examinees, whatever they answered.
pub fn expected_counts(
    tables: &Tables,
    blocks: &Blocks,
    items: Range<usize>,
    interrupt: &Interrupt,
) -> Result<Vec<f64>> {
    let responses = &blocks.responses;
    let profiles = tables.model.lattice.size();
    let starts = starts(items.clone().map(|item| tables.model.categories(item)));
    let height = starts[items.len()] + 1;
    let work = |block: &Block| {
        let mut firsts = BTreeMap::new();
        let mut rows = Vec::new();
        for of_group in block.segments.chunk_by(|a, b| a.group == b.group) {
            firsts.insert(of_group[0].group, rows.len());
            rows.resize(rows.len() + height, Vec::new());
        }
        let mut waiting = Vec::new();
        let mut posteriors = Vec::new();
        let mut scores = Vec::new();
        kernel::posteriors(tables, responses, block, &mut |place, posterior| {
            let row = block.rows[place] as usize;
            let first = firsts[&responses.group(row)];
            let given = responses.record(row).responses(&mut scores).filter(|(item, _)| items.contains(item));
            let of_scores = given.map(|(item, x)| first + starts[item - items.start] + x);
            let targets: Vec<usize> = of_scores.chain([first + height - 1]).collect();
            targets.iter().for_each(|&target| rows[target].resize(profiles, 0.0));
            waiting.push((block.weights[place], targets));
            posteriors.extend_from_slice(posterior);
            if waiting.len() == EXAMINEES {
                add_posteriors(&mut rows, &waiting, &posteriors, profiles);
                waiting.clear();
                posteriors.clear();
            }
        });
        add_posteriors(&mut rows, &waiting, &posteriors, profiles);
        Ok((firsts, rows))
    };
    let mut counts = vec![0.0; (tables.model.groups() + 1) * height * profiles];
    in_order(&blocks.blocks, 8 * counts.len(), interrupt, work, |_, (firsts, rows)| {
        for (group, first) in firsts {
            let of_group = counts[group * height * profiles..].chunks_exact_mut(profiles);
            of_group.zip(&rows[first..first + height]).for_each(|(sums, row)| add(sums, row));
        }
    })?;
    Ok(counts)
}
