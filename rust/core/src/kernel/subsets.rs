//! The kernel for items that each need a few skills, in any way.
//!
//! Each response multiplies the factors of its item's interactions, and a profile's likelihood is the
//! product of the factors that it contains: a subset transform, of skills × profiles. The reverse
//! transform gives the counts. Examinees lie side by side in the vectors.

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Simd;

use super::Packing;
use super::bits::{Choices, TILE};
use crate::kernel::block::Block;
use crate::math::add;
use crate::math::simd::{Aligned, exp_relative, ln, sum, zeros};
use crate::math::solve::dot;
use crate::model::Model;
use crate::model::interactions::Interaction;
use crate::model::lattice::Lattice;
use crate::model::statistics::Partial;
use crate::model::tables::Tables;

/// The factors' logarithms may span this much: then no product leaves the range of an f64.
const SPAN: f64 = 650.0;
/// A count below this share of the total is the rounding of signed sums.
const NOISE: f64 = 1e-14;

/// One number for each examinee in hand.
type Line<S> = [<S as Simd>::f64s; 4];

/// An interaction of one digit of one item.
#[derive(Clone, Copy, Debug)]
struct Entry {
    /// The digit's place among a tile's words.
    digit: u32,
    interaction: u32,
}

#[derive(Debug)]
pub(crate) struct Plan {
    /// In order of profile.
    entries: Vec<Entry>,
    /// Where each profile's entries end.
    ends: Vec<usize>,
}

fn interactions(model: &Model, item: usize) -> &[Interaction] {
    &model.interactions().expect("a plan was made")[model.items[item].design]
}

impl Plan {
    /// None unless the model has been expanded into interactions.
    pub fn new(model: &Model, packing: &Packing) -> Option<Self> {
        model.interactions()?;
        let mut by_profile = vec![Vec::new(); model.lattice.size()];
        for (digit, &(place, _)) in (0..).zip(&packing.words) {
            for (interaction, term) in (0..).zip(interactions(model, packing.items[place])) {
                by_profile[term.profile].push(Entry { digit, interaction });
            }
        }
        let mut entries = Vec::new();
        let mut ends = Vec::new();
        for of_profile in by_profile {
            entries.extend(of_profile);
            ends.push(entries.len());
        }
        Some(Self { entries, ends })
    }

    pub fn entries(&self) -> usize {
        self.entries.len()
    }

    /// An entry's item, digit and interaction.
    fn meaning<'a>(
        &self,
        model: &'a Model,
        packing: &Packing,
        entry: Entry,
    ) -> (usize, usize, &'a Interaction) {
        let (place, x) = packing.words[entry.digit as usize];
        (place, x, &interactions(model, packing.items[place])[entry.interaction as usize])
    }

    /// Each entry's part in log P(digit) / P(0). None if their products could leave the range.
    fn logarithms(&self, tables: &Tables, packing: &Packing) -> Option<Vec<f64>> {
        let model = tables.model;
        let mut scratch = Vec::new();
        let mut widest = vec![0.0_f64; packing.items.len()];
        for &(place, x) in &packing.words {
            widest[place] = widest[place].max(span(tables, packing.items[place], x, &mut scratch));
        }
        let logarithms = self.entries.iter().map(|&entry| {
            let (place, x, interaction) = self.meaning(model, packing, entry);
            interaction
                .cells
                .iter()
                .map(|&(cell, sign)| sign * log_ratio(tables, packing.items[place], cell, x))
                .sum()
        });
        (widest.iter().sum::<f64>() < SPAN).then(|| logarithms.collect())
    }
}

/// log P(digit) / P(0). An omission, the last digit, has the probability 1.
fn log_ratio(tables: &Tables, item: usize, cell: usize, x: usize) -> f64 {
    let categories = tables.model.categories(item);
    let log_p = &tables.curves[item].log_p[cell * categories..][..categories];
    log_p.get(x).unwrap_or(&0.0) - log_p[0]
}

/// The most that a digit adds to the logarithm of any line, at any stage of the transform. The stages are
/// retraced from the last, by differences along one axis after another.
fn span(tables: &Tables, item: usize, x: usize, values: &mut Vec<f64>) -> f64 {
    let design = tables.model.design(item);
    let constant = log_ratio(tables, item, design.cells[0] as usize, x);
    values.clear();
    values.extend(design.cells.iter().map(|&cell| log_ratio(tables, item, cell as usize, x) - constant));
    let largest = |values: &[f64]| values.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
    let mut span = largest(values);
    let mut length = values.len();
    for &axis in &design.axes {
        let stride = length / tables.model.lattice.shape[axis];
        for values in values.chunks_exact_mut(length) {
            (stride..length).for_each(|at| values[at] -= values[at % stride]);
        }
        span = span.max(largest(values));
        length = stride;
    }
    span
}

/// One step of the subset product or, if not `UP`, of the superset sum.
#[inline(always)]
fn join<S: Simd, const UP: bool>(simd: S, lowest: S::f64s, higher: S::f64s) -> (S::f64s, S::f64s) {
    if UP { (lowest, simd.mul_f64s(higher, lowest)) } else { (simd.add_f64s(lowest, higher), higher) }
}

/// The transform along one binary axis. `BIT` is a constant so that the loop is unrolled: otherwise the
/// values leave the registers, and the whole kernel is over twice as slow.
#[inline(always)]
fn join_held<S: Simd, const UP: bool, const N: usize, const BIT: usize>(simd: S, held: &mut [S::f64s; N]) {
    for i in 0..N {
        if i & BIT != 0 {
            (held[i - BIT], held[i]) = join::<S, UP>(simd, held[i - BIT], held[i]);
        }
    }
}

/// The transform along binary axes that make `N` profiles together, all in registers.
#[inline(always)]
fn join_binary<S: Simd, const UP: bool, const N: usize>(simd: S, values: &mut [S::f64s], stride: usize) {
    for values in values.chunks_exact_mut(N * stride) {
        let mut parts = values.chunks_exact_mut(stride);
        let parts: [&mut [S::f64s]; N] =
            std::array::from_fn(|_| &mut parts.next().expect("N parts")[..stride]);
        #[expect(clippy::needless_range_loop, reason = "it indexes within each part")]
        for at in 0..stride {
            let mut held = [parts[0][at]; N];
            for i in 1..N {
                held[i] = parts[i][at];
            }
            join_held::<S, UP, N, 1>(simd, &mut held);
            join_held::<S, UP, N, 2>(simd, &mut held);
            join_held::<S, UP, N, 4>(simd, &mut held);
            for i in usize::from(UP)..N - usize::from(!UP) {
                parts[i][at] = held[i];
            }
        }
    }
}

#[inline(always)]
fn transform<S: Simd, const UP: bool>(simd: S, lattice: &Lattice, lines: &mut [Line<S>]) {
    let values = lines.as_flattened_mut();
    let mut axes = &lattice.shape[..];
    let mut stride = 4;
    loop {
        (axes, stride) = match axes {
            [] | [1] => return,
            [rest @ .., 2, 2, 2] => {
                join_binary::<S, UP, 8>(simd, values, stride);
                (rest, 8 * stride)
            }
            [rest @ .., 2, 2] => {
                join_binary::<S, UP, 4>(simd, values, stride);
                (rest, 4 * stride)
            }
            [rest @ .., levels] => {
                for values in values.chunks_exact_mut(levels * stride) {
                    let (lowest, higher) = values.split_at_mut(stride);
                    for higher in higher.chunks_exact_mut(stride) {
                        for (lowest, higher) in lowest.iter_mut().zip(higher) {
                            (*lowest, *higher) = join::<S, UP>(simd, *lowest, *higher);
                        }
                    }
                }
                (rest, levels * stride)
            }
        };
    }
}

/// The examinees in hand, and a vector of running sums for each entry and profile.
struct Tile<'a> {
    plan: &'a Plan,
    factors: Vec<f64>,
    /// A line for each profile.
    lines: Aligned,
    moments: Aligned,
    totals: Aligned,
}

impl Tile<'_> {
    /// Sets each profile's line to the product of its chosen factors. The constants are left out.
    #[inline(always)]
    fn multiply<S: Simd>(&mut self, simd: S, choices: &Choices<S>) {
        let one = simd.splat_f64s(1.0);
        let mut start = self.plan.ends[0];
        for (line, &end) in cast_slice_mut::<_, Line<S>>(&mut self.lines).iter_mut().zip(&self.plan.ends) {
            let mut product = [one; 4];
            for (entry, &factor) in self.plan.entries[start..end].iter().zip(&self.factors[start..end]) {
                product = choices.multiply(simd, entry.digit as usize, product, factor);
            }
            *line = product;
            start = end;
        }
    }

    /// Turns the lines into posteriors that sum to the weights. Returns Σ weight × log normaliser.
    #[inline(always)]
    fn normalise<S: Simd>(&mut self, simd: S, base: &[f64], weights: &Line<S>) -> S::f64s {
        let lines: &mut [Line<S>] = cast_slice_mut(&mut self.lines);
        let zero = simd.splat_f64s(0.0);
        let mut scales = [zero; 4];
        let mut log_likelihood = zero;
        for (line, &base) in lines.iter().zip(base) {
            for i in 0..4 {
                scales[i] = simd.mul_add_e_f64s(line[i], simd.splat_f64s(base), scales[i]);
            }
        }
        for i in 0..4 {
            log_likelihood = simd.mul_add_e_f64s(weights[i], ln(simd, scales[i]), log_likelihood);
            scales[i] = simd.div_f64s(weights[i], scales[i]);
        }
        for ((line, &base), total) in lines.iter_mut().zip(base).zip(cast_slice_mut(&mut self.totals)) {
            for i in 0..4 {
                line[i] = simd.mul_f64s(simd.mul_f64s(line[i], simd.splat_f64s(base)), scales[i]);
            }
            let of_line = simd.add_f64s(simd.add_f64s(line[0], line[1]), simd.add_f64s(line[2], line[3]));
            *total = simd.add_f64s(*total, of_line);
        }
        log_likelihood
    }

    #[inline(always)]
    fn count<S: Simd>(&mut self, simd: S, choices: &Choices<S>) {
        let lines: &[Line<S>] = cast_slice(&self.lines);
        let moments: &mut [S::f64s] = cast_slice_mut(&mut self.moments);
        let mut start = 0;
        for (&line, &end) in lines.iter().zip(&self.plan.ends) {
            for (entry, moment) in self.plan.entries[start..end].iter().zip(&mut moments[start..end]) {
                *moment = choices.add(simd, entry.digit as usize, *moment, line);
            }
            start = end;
        }
    }
}

/// False, with nothing done, if the parameters are too extreme for this kernel.
#[inline(always)]
pub(super) fn statistics<S: Simd>(
    simd: S,
    tables: &Tables,
    (packing, plan): (&Packing, &Plan),
    block: &Block,
    partial: &mut Partial,
) -> bool {
    let Some(logarithms) = plan.logarithms(tables, packing) else { return false };
    let model = tables.model;
    let profiles = plan.ends.len();
    let lanes = S::F64_LANES;
    let mut tile = Tile {
        plan,
        factors: logarithms.iter().map(|logarithm| logarithm.exp()).collect(),
        lines: zeros(profiles * 4 * lanes),
        moments: zeros(plan.entries.len() * lanes),
        totals: zeros(profiles * lanes),
    };
    let mut all_zero = vec![0.0; profiles];
    for &item in &packing.items {
        super::itemwise::add_slabs(simd, &[(model.map(item), &tables.log_slabs(item)[0])], &mut all_zero);
    }
    let mut words = block.packed.words.chunks_exact(packing.words.len());
    let mut choices = Choices::new(simd, packing.words.len());
    let mut all_groups = vec![0.0; profiles];
    for segment in &block.segments {
        let mut base = all_zero.clone();
        add(&mut base, tables.log_prior(segment.group));
        let shift = exp_relative(simd, &mut base);
        let mut log_likelihood = simd.splat_f64s(0.0);
        tile.totals.fill(0.0);
        for (weights, words) in block.weights[segment.places.clone()].chunks(TILE).zip(&mut words) {
            let mut padded = [0.0; TILE];
            padded[..weights.len()].copy_from_slice(weights);
            for (n, weights) in cast_slice::<_, Line<S>>(&padded).iter().enumerate() {
                choices.unpack(words, 4 * n);
                tile.multiply(simd, &choices);
                transform::<S, true>(simd, &model.lattice, cast_slice_mut(&mut tile.lines));
                log_likelihood = simd.add_f64s(log_likelihood, tile.normalise(simd, &base, weights));
                transform::<S, false>(simd, &model.lattice, cast_slice_mut(&mut tile.lines));
                tile.count(simd, &choices);
            }
        }
        let totals: Vec<f64> = tile.totals.chunks(lanes).map(|lanes| lanes.iter().sum()).collect();
        partial.log_likelihood += simd.reduce_sum_f64s(log_likelihood) + shift * sum(simd, &totals);
        add(&mut all_groups, &totals);
        partial.totals.push((segment.group, totals));
    }
    let moments: Vec<f64> = tile.moments.chunks(lanes).map(|lanes| lanes.iter().sum()).collect();
    partial.log_likelihood += dot(&logarithms[..plan.ends[0]], &moments[..plan.ends[0]]);
    partial.counts.extend(counts(model, packing, plan, &all_groups, &moments));
    true
}

/// Each item's cells × categories. Category 0 has what the other digits leave of a cell's total.
fn counts(
    model: &Model,
    packing: &Packing,
    plan: &Plan,
    totals: &[f64],
    moments: &[f64],
) -> Vec<(usize, Vec<f64>)> {
    let exposed = |&item: &usize| {
        let map = model.map(item);
        let mut counts = vec![0.0; model.count_range(item).len()];
        for (strip, totals) in totals.chunks_exact(map.strips.columns).enumerate() {
            for (column, total) in totals.iter().enumerate() {
                counts[map.cell_at(strip, column) * model.categories(item)] += total;
            }
        }
        counts
    };
    let mut counts: Vec<_> = packing.items.iter().map(exposed).collect();
    for (&entry, moment) in plan.entries.iter().zip(moments) {
        let (place, x, interaction) = plan.meaning(model, packing, entry);
        let categories = model.categories(packing.items[place]);
        for &(cell, sign) in &interaction.cells {
            let counts = &mut counts[place][cell * categories..][..categories];
            counts[0] -= sign * moment;
            if let Some(count) = counts.get_mut(x) {
                *count += sign * moment;
            }
        }
    }
    let noise = NOISE * totals.iter().sum::<f64>();
    counts.iter_mut().flatten().filter(|count| **count < noise).for_each(|count| *count = 0.0);
    packing.items.iter().copied().zip(counts).collect()
}
