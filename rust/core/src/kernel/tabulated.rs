//! The general kernel. A posterior is the prior times one table row for each chunk of items, and is
//! added into a table by the same codes. It has a column for each equivalence class, and no exponential.

use pulp::Simd;

use super::batches::Batches;
use super::codes::CodeTable;
use super::conditioner::ExamineeSums;
use super::{Packing, SAFE, Visitor};
use crate::data::responses::Responses;
use crate::kernel::block::Block;
use crate::math::simd::{Aligned, add_scaled, scale, sum, zeros};
use crate::model::statistics::Partial;
use crate::model::tables::Tables;

/// Products only shrink, so starting them high doubles the range before they underflow.
const HEADROOM: f64 = 1e280;

#[inline(always)]
fn likelihoods<'a, S: Simd>(simd: S, tables: &Tables, packing: &'a Packing) -> CodeTable<'a> {
    let model = tables.model;
    let first = &tables.equivalence().first;
    let cells = class_cells(tables, packing);
    CodeTable::build(simd, packing, first.len(), |place, x, row| {
        let item = packing.items[place];
        let categories = model.categories(item);
        let p = &tables.curves[item].p;
        if x < categories {
            row.iter_mut()
                .zip(&cells[model.map_index(item)])
                .for_each(|(entry, cell)| *entry = p[cell * categories + x]);
        }
    })
}

/// For each cell map that the booklet uses, the cell of each equivalence class.
fn class_cells(tables: &Tables, packing: &Packing) -> Vec<Vec<usize>> {
    let model = tables.model;
    let mut cells = vec![Vec::new(); model.maps.len()];
    for &item in &packing.items {
        let cells = &mut cells[model.map_index(item)];
        if cells.is_empty() {
            cells.extend(
                tables.equivalence().first.iter().map(|&profile| model.map(item).cell(profile as usize)),
            );
        }
    }
    cells
}

/// A group's prior over the equivalence classes, and each profile's share of its class.
struct Prior {
    classes: Aligned,
    shares: Vec<f64>,
}

impl Prior {
    fn new(tables: &Tables, group: usize, width: usize) -> Self {
        let equivalence = tables.equivalence();
        let prior = &tables.priors[group];
        let totals = equivalence.totals(prior);
        let mut classes = zeros(width);
        classes.iter_mut().zip(&totals).for_each(|(class, total)| *class = total * HEADROOM);
        let share = |(&class, p): (&u32, &f64)| totals.get(class as usize).map_or(0.0, |total| p / total);
        Self { classes, shares: equivalence.class.iter().zip(prior).map(share).collect() }
    }

    fn spread(&self, tables: &Tables, by_class: &[f64], by_profile: &mut [f64]) {
        for ((out, &class), share) in by_profile.iter_mut().zip(&tables.equivalence().class).zip(&self.shares)
        {
            *out = by_class.get(class as usize).map_or(0.0, |total| total * share);
        }
    }
}

/// Returns the places that underflowed. `rows_of` gives the table rows of a place: from its codes or, for
/// scattered responses, from its list.
#[inline(always)]
pub(super) fn statistics<S: Simd, Rows: Iterator<Item = usize> + Clone>(
    simd: S,
    tables: &Tables,
    packing: &Packing,
    block: &Block,
    rows_of: impl Fn(usize) -> Rows,
    partial: &mut Partial,
) -> Vec<usize> {
    let model = tables.model;
    let likelihoods = likelihoods(simd, tables, packing);
    let width = likelihoods.width;
    let mut underflowed = Vec::new();
    let mut counts = CodeTable::zero::<S>(packing, width);
    let mut posterior = zeros(width);
    let has_codes = !block.packed.codes.is_empty();
    let mut batches = has_codes.then(|| Batches::new(packing, &likelihoods, block.rows.len())).flatten();
    for segment in &block.segments {
        let prior = Prior::new(tables, segment.group, width);
        let mut totals = zeros(width);
        if let Some(batches) = &mut batches {
            let places = (block, segment.places.clone());
            partial.log_likelihood +=
                batches.add(simd, places, (&prior.classes, HEADROOM), &mut totals, &mut underflowed);
        } else {
            for place in segment.places.clone() {
                let rows = rows_of(place);
                let weight = block.weights[place];
                likelihoods.gather(simd, rows.clone(), &prior.classes, &mut posterior);
                let normaliser = sum(simd, &posterior);
                if normaliser < SAFE {
                    underflowed.push(place);
                    continue;
                }
                partial.log_likelihood += weight * (normaliser.ln() - HEADROOM.ln());
                scale(simd, &mut posterior, weight / normaliser);
                add_scaled(simd, &mut totals, 1.0, &posterior);
                counts.scatter(simd, rows, &posterior);
            }
        }
        let mut by_profile = vec![0.0; model.lattice.size()];
        prior.spread(tables, &totals, &mut by_profile);
        partial.totals.push((segment.group, by_profile));
    }
    if let Some(batches) = batches {
        batches.write_counts(&mut counts);
    }
    add_counts(simd, tables, packing, counts, partial);
    underflowed
}

/// The same with a prior for each examinee. Each admissible profile is then a class of its own.
#[inline(always)]
pub(super) fn tilted_statistics<S: Simd>(
    simd: S,
    tables: &Tables,
    packing: &Packing,
    (responses, block): (&Responses, &Block),
    partial: &mut Partial,
) -> Vec<usize> {
    let profiles = &tables.equivalence().first;
    let likelihoods = likelihoods(simd, tables, packing);
    let mut sums = ExamineeSums::new(tables).expect("a tilted model");
    let mut underflowed = Vec::new();
    let mut counts = CodeTable::zero::<S>(packing, likelihoods.width);
    let mut prior = zeros(likelihoods.width);
    let mut posterior = zeros(likelihoods.width);
    let mut by_profile = vec![0.0; tables.model.lattice.size()];
    for segment in &block.segments {
        let mut totals = vec![0.0; by_profile.len()];
        for place in segment.places.clone() {
            let rows = packing.table_rows(&block.packed, place);
            let weight = block.weights[place];
            sums.conditioner.condition(simd, responses, block.rows[place] as usize);
            for (class, &profile) in prior.iter_mut().zip(profiles) {
                *class = HEADROOM * sums.conditioner.probabilities[profile as usize];
            }
            likelihoods.gather(simd, rows.clone(), &prior, &mut posterior);
            let normaliser = sum(simd, &posterior);
            if normaliser < SAFE {
                underflowed.push(place);
                continue;
            }
            partial.log_likelihood += weight * (normaliser.ln() - HEADROOM.ln());
            scale(simd, &mut posterior, weight / normaliser);
            counts.scatter(simd, rows, &posterior);
            profiles.iter().zip(&*posterior).for_each(|(&profile, &p)| by_profile[profile as usize] = p);
            add_scaled(simd, &mut totals, 1.0, &by_profile);
            sums.add(simd, weight, &by_profile);
        }
        partial.totals.push((segment.group, totals));
    }
    add_counts(simd, tables, packing, counts, partial);
    sums.finish(partial);
    underflowed
}

#[inline(always)]
fn add_counts<S: Simd>(
    simd: S,
    tables: &Tables,
    packing: &Packing,
    counts: CodeTable,
    partial: &mut Partial,
) {
    let model = tables.model;
    let width = counts.width;
    let cells = class_cells(tables, packing);
    for (&item, by_digit) in packing.items.iter().zip(counts.fold(simd)) {
        let categories = model.categories(item);
        let mut counts = vec![0.0; model.count_range(item).len()];
        for (x, by_class) in by_digit.chunks_exact(width).take(categories).enumerate() {
            cells[model.map_index(item)]
                .iter()
                .zip(by_class)
                .for_each(|(cell, n)| counts[cell * categories + x] += n);
        }
        partial.counts.push((item, counts));
    }
}

/// Returns the places that underflowed.
#[inline(always)]
pub(super) fn posteriors<S: Simd>(
    simd: S,
    tables: &Tables,
    packing: &Packing,
    block: &Block,
    visit: Visitor,
) -> Vec<usize> {
    let profiles = tables.model.lattice.size();
    let likelihoods = likelihoods(simd, tables, packing);
    let mut by_class = zeros(likelihoods.width);
    let mut by_profile = vec![0.0; profiles];
    let mut underflowed = Vec::new();
    for segment in &block.segments {
        let prior = Prior::new(tables, segment.group, likelihoods.width);
        for place in segment.places.clone() {
            likelihoods.gather(simd, packing.table_rows(&block.packed, place), &prior.classes, &mut by_class);
            let normaliser = sum(simd, &by_class);
            if normaliser < SAFE {
                underflowed.push(place);
                continue;
            }
            scale(simd, &mut by_class, 1.0 / normaliser);
            if tables.equivalence().first.len() == profiles {
                visit(place, &by_class[..profiles]);
            } else {
                prior.spread(tables, &by_class, &mut by_profile);
                visit(place, &by_profile);
            }
        }
    }
    underflowed
}
