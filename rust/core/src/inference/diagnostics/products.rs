//! The variances that score tests of single items need, group by group.
//!
//! An item's variance is that of its score given the examinee's other responses. That is steadier in a
//! small sample than the square of the score that was observed.

use std::collections::BTreeMap;

use pulp::Simd;

use super::{Support, starts};
use crate::kernel;
use crate::kernel::block::{Block, Blocks};
use crate::math::add;
use crate::math::error::Result;
use crate::math::simd::{add_scaled, vectors};
use crate::math::solve::dot;
use crate::math::tasks::{Interrupt, in_order};
use crate::model::tables::Tables;

pub struct ProductsRequest<'a> {
    pub tables: &'a Tables<'a>,
    /// For each item, the derivatives of its probabilities: scores × tested parameters × cells.
    pub derivatives: Vec<&'a [f64]>,
    /// Functions of the profile whose posterior means are a distribution's scores: profiles × directions.
    pub directions: &'a [f64],
}

/// Adds `scale × left rightᵀ` to matrices that lie end to end, one for each weight.
#[inline(always)]
fn add_outer<S: Simd>(simd: S, sums: &mut [f64], weights: &[f64], scale: f64, left: &[f64], right: &[f64]) {
    let factors = weights.iter().flat_map(|weight| left.iter().map(move |entry| weight * scale * entry));
    for (row, factor) in sums.chunks_exact_mut(right.len().max(1)).zip(factors) {
        add_scaled(simd, row, factor, right);
    }
}

struct Adder<'a> {
    request: &'a ProductsRequest<'a>,
    starts: &'a [usize],
    support: Support,
    /// For each cell map, the posterior of each cell; empty until an item asks for it.
    cells: Vec<Vec<f64>>,
    means: Vec<f64>,
    others: Vec<f64>,
    score: Vec<f64>,
}

#[pulp::with_simd(add_examinee = vectors())]
#[inline(always)]
fn add_examinee_with<'a, 'r, S: Simd>(
    simd: S,
    adder: &'a mut Adder<'r>,
    sums: &'a mut [f64],
    weights: [f64; 2],
    given: &'a [(usize, usize)],
    posterior: &'a [f64],
) {
    let Adder { request, starts, support, cells, means, others, score } = adder;
    let model = request.tables.model;
    let count = means.len();
    support.fill(posterior);
    means.fill(0.0);
    for likely in &support.profiles {
        add_scaled(simd, means, likely.probability, &request.directions[likely.profile * count..][..count]);
    }
    add_outer(simd, &mut sums[starts[model.items.len()]..], &weights, 1.0, means, means);
    cells.iter_mut().for_each(Vec::clear);
    for &(item, observed) in given {
        let map = model.map(item);
        let cells = &mut cells[model.map_index(item)];
        if cells.is_empty() {
            cells.resize(map.count, 0.0);
            for likely in &support.profiles {
                cells[map.cell_at(likely.row, likely.column)] += likely.probability;
            }
        }
        let categories = model.categories(item);
        let p = &request.tables.curves[item].p;
        // The posterior without this item, up to a factor.
        others.clear();
        others.extend(cells.iter().zip(p.chunks_exact(categories)).map(|(c, p)| c / p[observed].max(1e-100)));
        let total = others.iter().sum::<f64>();
        let width = request.width(item);
        let (variance, rest) = sums[starts[item]..starts[item + 1]].split_at_mut(2 * width * width);
        let (square, crossed) = rest.split_at_mut(width * width);
        for x in 0..categories {
            let chance: f64 = others.iter().zip(p.chunks_exact(categories)).map(|(q, p)| q * p[x]).sum();
            let derivatives = request.derivatives[item][x * width * map.count..].chunks_exact(map.count);
            score.clear();
            score.extend(derivatives.take(width).map(|row| dot(others, row) / chance.max(1e-100)));
            add_outer(simd, variance, &weights, chance / total, score, score);
            if x == observed {
                add_outer(simd, square, &weights[1..], 1.0, score, score);
                add_outer(simd, crossed, &weights, 1.0, score, means);
            }
        }
    }
}

impl ProductsRequest<'_> {
    fn width(&self, item: usize) -> usize {
        self.derivatives[item].len() / self.tables.curves[item].p.len()
    }

    /// For each group that has examinees: each item's variance and its observed square, both parameters ×
    /// parameters, and its parameters × directions; and last directions × directions. The observed square
    /// has squared weights. Each other matrix comes twice, with the weights and with their squares.
    /// The blocks must be a thinned selection.
    pub fn products(&self, blocks: &Blocks, interrupt: &Interrupt) -> Result<BTreeMap<usize, Vec<f64>>> {
        let model = self.tables.model;
        let responses = &blocks.responses;
        let count = self.directions.len() / model.lattice.size();
        let sizes = (0..model.items.len()).map(|item| self.width(item) * (3 * self.width(item) + 2 * count));
        let starts = starts(sizes.chain([2 * count * count]));
        let size = starts[starts.len() - 1];
        let work = |block: &Block| {
            let mut adder = Adder {
                request: self,
                starts: &starts,
                support: Support::new(model),
                cells: vec![Vec::new(); model.maps.len()],
                means: vec![0.0; count],
                others: Vec::new(),
                score: Vec::new(),
            };
            let mut sums = BTreeMap::new();
            let mut scores = Vec::new();
            let mut given = Vec::new();
            kernel::posteriors(self.tables, responses, block, &mut |place, posterior| {
                let row = block.rows[place] as usize;
                let sums = sums.entry(responses.group(row)).or_insert_with(|| vec![0.0; size]);
                given.clear();
                given.extend(responses.record(row).responses(&mut scores));
                let weights = [block.weights[place], block.squared_weights[place]];
                add_examinee(&mut adder, sums, weights, &given, posterior);
            });
            Ok(sums)
        };
        let mut products = BTreeMap::<usize, Vec<f64>>::new();
        in_order(&blocks.blocks, 8 * size * model.groups(), interrupt, work, |_, sums| {
            for (group, sums) in sums {
                products.entry(group).and_modify(|known| add(known, &sums)).or_insert(sums);
            }
        })?;
        Ok(products)
    }
}
