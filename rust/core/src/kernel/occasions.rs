//! Examinees who were tested on several occasions. The usual kernels give each occasion's likelihood, and a
//! Markov chain joins them.

use std::ops::Range;
use std::sync::Arc;

use pulp::Simd;

use super::chain::{Chain, LANES, Smoother};
use super::itemwise::add_to_slabs;
use crate::data::responses::Responses;
use crate::kernel;
use crate::kernel::block::{Blocks, Selection};
use crate::math::add;
use crate::math::error::{Error, Result, require};
use crate::math::simd::vectors;
use crate::math::tasks::{Interrupt, in_order};
use crate::model::Model;
use crate::model::cells::CellMap;
use crate::model::tables::Tables;

/// A task holds about this many likelihoods of each occasion, and no more than so many rows.
const TASK_CELLS: usize = 1 << 18;
const TASK_ROWS: usize = 1024;

pub struct Occasions<'a> {
    /// Under a flat prior, so that a kernel's posterior is the likelihood but for a constant.
    tables: Tables<'a>,
    responses: Vec<Arc<Responses>>,
}

/// Weighted sums over examinees.
pub struct ChainStatistics {
    pub log_likelihood: f64,
    /// The posterior totals of the profiles at the first occasion.
    pub initial: Vec<f64>,
    /// Those of each level before and after, laid out as the transitions are.
    pub pairs: Vec<f64>,
    /// The expected counts of each item's cells × categories, over all the occasions.
    pub counts: Vec<f64>,
}

impl<'a> Occasions<'a> {
    /// Each occasion has a row for every examinee, which may be empty, and no groups. The first has the weights.
    pub fn new(model: &'a Model, parameters: &[f64], responses: Vec<Arc<Responses>>) -> Result<Self> {
        let aligned = responses.len() > 1
            && responses.iter().all(|of| of.groups.is_none() && of.rows() == responses[0].rows());
        require(aligned, Error::Responses("occasions that do not match"))?;
        let mut tables = Tables::new(model, parameters)?;
        let lattice = &model.lattice;
        let admissible = (0..lattice.size()).filter(|&profile| lattice.admits(profile)).count() as f64;
        tables.priors[0] = (0..lattice.size()).map(|c| f64::from(lattice.admits(c)) / admissible).collect();
        Ok(Self { tables, responses })
    }

    fn width(&self) -> usize {
        self.responses.len() * self.tables.model.lattice.size()
    }

    fn tasks(&self, rows: Range<usize>) -> Vec<Range<usize>> {
        let size =
            (TASK_CELLS / self.tables.model.lattice.size()).clamp(1, TASK_ROWS).next_multiple_of(LANES);
        rows.clone().step_by(size).map(|start| start..rows.end.min(start + size)).collect()
    }

    /// Rows × occasions × profiles, each occasion's divided by their sum, or all 1 if it has no response.
    /// Beside them, for each row, the logarithm of what they were divided by.
    fn scaled_likelihoods(&self, rows: Range<usize>) -> Result<(Vec<f64>, Vec<f64>)> {
        let model = self.tables.model;
        let profiles = model.lattice.size();
        let mut likelihoods = vec![1.0; rows.len() * self.width()];
        let mut log_scales = vec![0.0; rows.len()];
        let mut scratch = Vec::new();
        for (occasion, responses) in self.responses.iter().enumerate() {
            for block in &Blocks::new(model, responses.clone(), &Selection::Rows(rows.clone()))?.blocks {
                kernel::posteriors(&self.tables, responses, block, &mut |place, scaled| {
                    let row = block.rows[place] as usize;
                    let start = (row - rows.start) * self.width() + occasion * profiles;
                    likelihoods[start..start + profiles].copy_from_slice(scaled);
                    // Any profile that has not underflowed tells the scale, and one is at least the mean.
                    let profile = scaled.iter().position(|p| p * profiles as f64 > 0.5).unwrap_or(0);
                    let log_p = |(item, x): (usize, usize)| {
                        self.tables.curves[item].log_p
                            [model.map(item).cell(profile) * model.categories(item) + x]
                    };
                    let log_likelihood: f64 = responses.record(row).responses(&mut scratch).map(log_p).sum();
                    log_scales[row - rows.start] += log_likelihood - scaled[profile].ln();
                });
            }
        }
        Ok((likelihoods, log_scales))
    }

    /// Rows × occasions × profiles, each occasion's but for a constant.
    pub fn likelihoods(&self, rows: Range<usize>, interrupt: &Interrupt) -> Result<Vec<f64>> {
        let mut all = Vec::with_capacity(rows.len() * self.width());
        let work = |rows: &Range<usize>| self.scaled_likelihoods(rows.clone());
        in_order(&self.tasks(rows), 8 * TASK_CELLS, interrupt, work, |_, (part, _)| all.extend(part))?;
        Ok(all)
    }

    /// Shows the visitor each row, with its log-likelihood and its lane of the smoother.
    fn smooth(
        &self,
        chain: &Chain,
        rows: Range<usize>,
        mut visit: impl FnMut(usize, f64, &Smoother, usize),
    ) -> Result<()> {
        let lattice = &self.tables.model.lattice;
        chain.check(lattice, self.responses.len())?;
        let (likelihoods, log_scales) = self.scaled_likelihoods(rows.clone())?;
        let mut smoother = Smoother::new(lattice, chain, self.responses.len());
        for (tile, likelihoods) in likelihoods.chunks(LANES * self.width()).enumerate() {
            smoother.smooth(likelihoods);
            for lane in 0..likelihoods.len() / self.width() {
                let place = tile * LANES + lane;
                visit(
                    rows.start + place,
                    log_scales[place] + smoother.log_likelihoods[lane],
                    &smoother,
                    lane,
                );
            }
        }
        Ok(())
    }

    /// For each row the posteriors of the profiles at every occasion, and then those of the pairs of levels.
    pub fn posteriors(&self, chain: &Chain, rows: Range<usize>, interrupt: &Interrupt) -> Result<Vec<f64>> {
        let width = self.width() + chain.transitions.len();
        let mut all = Vec::with_capacity(rows.len() * width);
        let work = |rows: &Range<usize>| {
            let mut part = Vec::with_capacity(rows.len() * width);
            self.smooth(chain, rows.clone(), |_, _, smoother, lane| {
                part.extend(smoother.posteriors.iter().map(|lanes| lanes[lane]));
                part.extend(smoother.pairs.iter().map(|lanes| lanes[lane]));
            })?;
            Ok(part)
        };
        in_order(&self.tasks(rows), 8 * TASK_CELLS, interrupt, work, |_, part| all.extend(part))?;
        Ok(all)
    }

    /// The E-step. The items' counts stay 0 unless they are asked for.
    pub fn statistics(
        &self,
        chain: &Chain,
        with_counts: bool,
        interrupt: &Interrupt,
    ) -> Result<ChainStatistics> {
        let mut sums = self.no_statistics(chain);
        let bytes = 8 * (sums.initial.len() + sums.pairs.len() + sums.counts.len());
        let work = |rows: &Range<usize>| self.statistics_of(chain, rows.clone(), with_counts);
        in_order(&self.tasks(0..self.responses[0].rows()), bytes, interrupt, work, |_, part| {
            sums.log_likelihood += part.log_likelihood;
            add(&mut sums.initial, &part.initial);
            add(&mut sums.pairs, &part.pairs);
            add(&mut sums.counts, &part.counts);
        })?;
        Ok(sums)
    }

    fn no_statistics(&self, chain: &Chain) -> ChainStatistics {
        ChainStatistics {
            log_likelihood: 0.0,
            initial: vec![0.0; chain.initial.len()],
            pairs: vec![0.0; chain.transitions.len()],
            counts: vec![0.0; self.tables.model.count_size()],
        }
    }

    fn statistics_of(&self, chain: &Chain, rows: Range<usize>, with_counts: bool) -> Result<ChainStatistics> {
        let model = self.tables.model;
        let mut sums = self.no_statistics(chain);
        let categories = model.designs.iter().map(|design| design.categories).max().unwrap_or(0);
        let mut slabs = vec![Vec::new(); if with_counts { model.items.len() * categories } else { 0 }];
        let mut weighted = Vec::new();
        let mut given = Vec::new();
        let mut scratch = Vec::new();
        self.smooth(chain, rows, |row, log_likelihood, smoother, lane| {
            let weight = self.responses[0].weight(row);
            sums.log_likelihood += weight * log_likelihood;
            sums.initial.iter_mut().zip(&smoother.posteriors).for_each(|(sum, p)| *sum += weight * p[lane]);
            sums.pairs.iter_mut().zip(&smoother.pairs).for_each(|(sum, p)| *sum += weight * p[lane]);
            let by_occasion = smoother.posteriors.chunks_exact(model.lattice.size()).zip(&self.responses);
            for (posterior, responses) in by_occasion.filter(|_| with_counts) {
                weighted.clear();
                weighted.extend(posterior.iter().map(|p| weight * p[lane]));
                given.clear();
                let responses = responses.record(row).responses(&mut scratch);
                given.extend(responses.map(|(item, x)| (model.map(item), item * categories + x)));
                add_responses(&weighted, &given, &mut slabs);
            }
        })?;
        for (at, slab) in slabs.iter().enumerate().filter(|(_, slab)| !slab.is_empty()) {
            let item = at / categories;
            let counts = sums.counts[model.count_range(item)].chunks_exact_mut(model.categories(item));
            counts.zip(model.map(item).totals(slab)).for_each(|(cell, total)| cell[at % categories] = total);
        }
        Ok(sums)
    }
}

#[pulp::with_simd(add_responses = vectors())]
#[inline(always)]
fn add_responses_with<'a, S: Simd>(
    simd: S,
    posterior: &'a [f64],
    given: &'a [(&'a CellMap, usize)],
    slabs: &'a mut [Vec<f64>],
) {
    add_to_slabs(simd, posterior, given, slabs);
}
