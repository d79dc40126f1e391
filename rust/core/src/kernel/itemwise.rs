//! The kernel of last resort: a sum of log-probabilities over the responses given. It needs no
//! booklet, cannot underflow, and keeps only each item's distinct strips of the lattice.

use pulp::Simd;

use super::Visitor;
use super::conditioner::ExamineeSums;
use crate::data::responses::Responses;
use crate::kernel::block::Block;
use crate::math::simd::{add_scaled, exp_relative, scale, sum, vectors};
use crate::model::cells::CellMap;
use crate::model::statistics::Partial;
use crate::model::tables::Tables;

/// Adds slabs to a table over the lattice, a strip at a time so that it stays in cache.
#[inline(always)]
pub(super) fn add_slabs<S: Simd>(simd: S, slabs: &[(&CellMap, &[f64])], table: &mut [f64]) {
    let Some((first, _)) = slabs.first() else { return };
    for (strip, table) in table.chunks_exact_mut(first.strips.columns).enumerate() {
        for (map, slab) in slabs {
            add_scaled(simd, table, 1.0, &slab[map.strip(strip)]);
        }
    }
}

/// Adds a table over the lattice to each of the chosen slabs, starting those that are still empty.
#[inline(always)]
pub(super) fn add_to_slabs<S: Simd>(
    simd: S,
    table: &[f64],
    chosen: &[(&CellMap, usize)],
    slabs: &mut [Vec<f64>],
) {
    let Some((first, _)) = chosen.first() else { return };
    for &(map, slab) in chosen {
        if slabs[slab].is_empty() {
            slabs[slab] = map.empty_slab();
        }
    }
    for (strip, table) in table.chunks_exact(first.strips.columns).enumerate() {
        for &(map, slab) in chosen {
            add_scaled(simd, &mut slabs[slab][map.strip(strip)], 1.0, table);
        }
    }
}

struct Examinee<'a> {
    tables: &'a Tables<'a>,
    scores: Vec<u8>,
    slabs: Vec<(&'a CellMap, &'a [f64])>,
    posterior: Vec<f64>,
}

impl<'a> Examinee<'a> {
    fn new(tables: &'a Tables<'a>) -> Self {
        Self { tables, scores: Vec::new(), slabs: Vec::new(), posterior: Vec::new() }
    }

    /// Leaves a posterior that sums to `weight`, and returns the log-likelihood.
    #[inline(always)]
    fn weigh<S: Simd>(
        &mut self,
        simd: S,
        responses: &Responses,
        row: usize,
        log_prior: &[f64],
        weight: f64,
    ) -> f64 {
        let tables = self.tables;
        let given = responses.record(row).responses(&mut self.scores);
        self.slabs.clear();
        self.slabs.extend(given.map(|(item, x)| slab(tables, item, x)));
        self.combine(simd, log_prior, weight)
    }

    /// Likewise from the slabs that are in place.
    #[inline(always)]
    fn combine<S: Simd>(&mut self, simd: S, log_prior: &[f64], weight: f64) -> f64 {
        log_prior.clone_into(&mut self.posterior);
        add_slabs(simd, &self.slabs, &mut self.posterior);
        let largest = exp_relative(simd, &mut self.posterior);
        let normaliser = sum(simd, &self.posterior);
        scale(simd, &mut self.posterior, weight / normaliser);
        largest + normaliser.ln()
    }
}

fn slab<'a>(tables: &'a Tables<'a>, item: usize, x: usize) -> (&'a CellMap, &'a [f64]) {
    (tables.model.map(item), &tables.log_slabs(item)[x])
}

/// The posterior of one examinee, from each (item, score).
#[pulp::with_simd(posterior = vectors())]
#[inline(always)]
pub fn posterior_with<'a, S: Simd>(
    simd: S,
    tables: &'a Tables<'a>,
    group: usize,
    responses: &'a [(usize, u8)],
) -> Vec<f64> {
    let mut examinee = Examinee::new(tables);
    examinee.slabs.extend(responses.iter().map(|&(item, x)| slab(tables, item, x.into())));
    examinee.combine(simd, tables.log_prior(group), 1.0);
    examinee.posterior
}

#[inline(always)]
pub(super) fn statistics<S: Simd>(
    simd: S,
    tables: &Tables,
    responses: &Responses,
    block: &Block,
    places: &[usize],
    partial: &mut Partial,
) {
    if places.is_empty() {
        return;
    }
    let model = tables.model;
    let most_categories = model.designs.iter().map(|design| design.categories).max().unwrap_or(0);
    let mut examinee = Examinee::new(tables);
    let mut tilted = ExamineeSums::new(tables);
    let mut chosen = Vec::new();
    let mut slabs = vec![Vec::new(); model.items.len() * most_categories];
    let row = |place: usize| block.rows[place] as usize;
    for places in places.chunk_by(|&a, &b| responses.group(row(a)) == responses.group(row(b))) {
        let mut totals = vec![0.0; model.lattice.size()];
        for &place in places {
            let weight = block.weights[place];
            let mut log_prior = tables.log_prior(responses.group(row(place)));
            if let Some(tilted) = &mut tilted {
                tilted.conditioner.condition(simd, responses, row(place));
                log_prior = &tilted.conditioner.logarithms;
            }
            partial.log_likelihood += weight * examinee.weigh(simd, responses, row(place), log_prior, weight);
            if let Some(tilted) = &mut tilted {
                tilted.add(simd, weight, &examinee.posterior);
            }
            add_scaled(simd, &mut totals, 1.0, &examinee.posterior);
            let given = responses.record(row(place)).responses(&mut examinee.scores);
            chosen.clear();
            chosen.extend(given.map(|(item, x)| (model.map(item), item * most_categories + x)));
            add_to_slabs(simd, &examinee.posterior, &chosen, &mut slabs);
        }
        partial.totals.push((responses.group(row(places[0])), totals));
    }
    if let Some(tilted) = tilted {
        tilted.finish(partial);
    }
    for (item, slabs) in slabs
        .chunks(most_categories)
        .enumerate()
        .filter(|(_, slabs)| slabs.iter().any(|slab| !slab.is_empty()))
    {
        let by_category: Vec<_> =
            slabs[..model.categories(item)].iter().map(|slab| model.map(item).totals(slab)).collect();
        let counts =
            (0..model.map(item).count).flat_map(|cell| by_category.iter().map(move |totals| totals[cell]));
        partial.counts.push((item, counts.collect()));
    }
}

#[inline(always)]
pub(super) fn posteriors<S: Simd>(
    simd: S,
    tables: &Tables,
    responses: &Responses,
    block: &Block,
    places: &[usize],
    visit: Visitor,
) {
    let mut examinee = Examinee::new(tables);
    for &place in places {
        let row = block.rows[place] as usize;
        examinee.weigh(simd, responses, row, tables.log_prior(responses.group(row)), 1.0);
        visit(place, &examinee.posterior);
    }
}
