//! Cross-products of the examinees' score vectors, from which standard errors come.
//!
//! By Fisher's identity an examinee's score s is the posterior mean of the gradient of log P(responses, profile).
//! Σ weight × s sᵀ estimates the information, and Σ weight² × s sᵀ is the middle of the sandwich.

use pulp::{Arch, Simd};

use crate::data::responses::Responses;
use crate::kernel;
use crate::kernel::block::{Block, Blocks};
use crate::math::add;
use crate::math::error::Result;
use crate::math::simd::{Aligned, Strided, add_scaled, matmul, zeros};
use crate::math::solve::dot;
use crate::math::tasks::{Interrupt, in_order};
use crate::model::tables::Tables;

/// How a group's log prior changes with some parameters of the distributions.
pub struct Directions<'a> {
    /// The rows and columns of the result that they take.
    pub columns: Vec<usize>,
    /// Profiles × columns, to be taken less `centre`.
    pub matrix: &'a [f64],
    pub centre: &'a [f64],
}

pub struct InformationRequest<'a> {
    pub tables: &'a Tables<'a>,
    /// The row and column of the result for each item parameter, unless it is fixed.
    pub columns: &'a [Option<usize>],
    /// For each group, and last the unknown one.
    pub directions: &'a [Directions<'a>],
    /// Also sum with squared weights, for a sandwich.
    pub sandwich: bool,
}

/// Sums with the weights and, for a sandwich, with their squares: each a square matrix.
pub type Products = Vec<Vec<f64>>;

/// A posterior over more profiles than this is resampled to this many points.
const SUPPORT: usize = 512;
const TILE: usize = 64;

/// Computes one examinee's score vector after another.
struct ScoreVectors<'a> {
    request: &'a InformationRequest<'a>,
    /// For each item, the gradient of log P(x | cell): categories × parameters × cells.
    gradients: &'a [Vec<f64>],
    /// (strip, column, probability)
    support: Vec<(usize, usize, f64)>,
    /// For each cell map, the examinee that it was last summed for, and each cell's posterior.
    cells: Vec<(usize, Vec<f64>)>,
    scores: Vec<u8>,
    /// The scores of the item or group in hand.
    part: Vec<f64>,
}

impl<'a> ScoreVectors<'a> {
    fn new(request: &'a InformationRequest<'a>, gradients: &'a [Vec<f64>]) -> Self {
        let cells = request.tables.model.maps.iter().map(|map| (usize::MAX, vec![0.0; map.count])).collect();
        Self { request, gradients, support: Vec::new(), cells, scores: Vec::new(), part: Vec::new() }
    }

    fn find_support(&mut self, posterior: &[f64]) {
        let strip = self.request.tables.model.lattice.strips().columns;
        let step = 1.0 / SUPPORT as f64;
        let mut owed = step / 2.0;
        let resample = posterior.len() > SUPPORT;
        self.support.clear();
        for (row, posterior) in posterior.chunks_exact(strip).enumerate() {
            if !resample {
                self.support.extend(
                    posterior.iter().enumerate().filter(|(_, p)| **p > 1e-9).map(|(i, &p)| (row, i, p)),
                );
                continue;
            }
            // Systematic resampling. Most stretches hold too little to be hit, and are passed in one step.
            for (stretch, posterior) in posterior.chunks(16).enumerate() {
                let mass: f64 = posterior.iter().sum();
                if owed + mass < step {
                    owed += mass;
                    continue;
                }
                for (i, p) in posterior.iter().enumerate() {
                    owed += p;
                    if owed >= step {
                        let taken = (owed / step).floor() * step;
                        self.support.push((row, 16 * stretch + i, taken));
                        owed -= taken;
                    }
                }
            }
        }
    }

    /// Gives `emit` the scores of each answered item's parameters, and then those of the group's
    /// directions, as item `items + group`.
    fn score(
        &mut self,
        responses: &Responses,
        row: usize,
        posterior: &[f64],
        mut emit: impl FnMut(usize, &[f64]),
    ) {
        self.find_support(posterior);
        let model = self.request.tables.model;
        for (item, x) in responses.record(row).responses(&mut self.scores) {
            let map = model.map(item);
            let (summed_for, cells) = &mut self.cells[model.map_index(item)];
            if std::mem::replace(summed_for, row) != row {
                cells.fill(0.0);
                self.support.iter().for_each(|&(strip, column, p)| cells[map.cell_at(strip, column)] += p);
            }
            let width = model.items[item].parameters.len();
            let gradients = &self.gradients[item];
            self.part.clear();
            self.part.extend((0..width).map(|i| dot(cells, &gradients[(x * width + i) * cells.len()..])));
            emit(item, &self.part);
        }
        let group = responses.group(row);
        self.part.clear();
        self.part.extend(self.request.directions[group].centre.iter().map(|centre| -centre));
        add_directions(
            &mut self.part,
            self.request.directions[group].matrix,
            &self.support,
            model.lattice.strips().columns,
        );
        emit(model.items.len() + group, &self.part);
    }
}

#[pulp::with_simd(add_directions = Arch::new())]
#[inline(always)]
fn add_directions_with<'a, S: Simd>(
    simd: S,
    sum: &'a mut [f64],
    matrix: &'a [f64],
    support: &'a [(usize, usize, f64)],
    strip: usize,
) {
    for &(row, column, p) in support {
        add_scaled(simd, sum, p, &matrix[(row * strip + column) * sum.len()..][..sum.len()]);
    }
}

/// `sum += Σ weight × row rowᵀ` over a tile's rows, for the lower triangle at least.
#[pulp::with_simd(add_products = Arch::new())]
#[inline(always)]
fn add_products_with<'a, S: Simd>(
    simd: S,
    sum: &'a mut [Aligned],
    rows: &'a [f64],
    weights: &'a [f64],
    width: usize,
) {
    // A tile seldom holds more than one group, so the other groups' panels are zero.
    let is_used = |panel: &usize| {
        rows.chunks_exact(width).any(|row| row[panel * PANEL..][..PANEL].iter().any(|&score| score != 0.0))
    };
    let used: Vec<usize> = (0..sum.len()).filter(is_used).collect();
    let mut weighted = zeros(TILE * PANEL);
    for (at, &panel) in used.iter().enumerate() {
        weighted.fill(0.0);
        for ((weighted, row), &weight) in
            weighted.chunks_exact_mut(PANEL).zip(rows.chunks_exact(width)).zip(weights)
        {
            add_scaled(simd, weighted, weight, &row[panel * PANEL..][..PANEL]);
        }
        for &below in &used[at..] {
            let square = &mut sum[panel][(below - panel) * PANEL * PANEL..][..PANEL * PANEL];
            let left = Strided { values: &rows[below * PANEL..], strides: [1, width] };
            matmul::<S, true>(simd, square, left, &weighted, PANEL);
        }
    }
}

/// The lower triangle is kept in panels of this many columns.
const PANEL: usize = 32;

impl InformationRequest<'_> {
    fn gradients(&self) -> Vec<Vec<f64>> {
        let of_item = |item: usize| {
            let design = self.tables.model.design(item);
            let cells = design.cell_count();
            let width = design.width();
            let mut gradients = vec![0.0; design.categories * width * cells];
            for (index, cell) in design.cells_at(&self.tables.curves[item]).enumerate() {
                design.link.scores(cell, |x, score| {
                    (0..width).for_each(|i| gradients[(x * width + i) * cells + index] = score[i]);
                });
            }
            gradients
        };
        (0..self.tables.model.items.len()).map(of_item).collect()
    }

    /// The columns of each item's parameters, and then of each group's directions.
    fn parts(&self) -> Vec<Vec<Option<usize>>> {
        let items = self
            .tables
            .model
            .items
            .iter()
            .map(|item| item.parameters.iter().map(|&i| self.columns[i]).collect());
        items
            .chain(self.directions.iter().map(|group| group.columns.iter().copied().map(Some).collect()))
            .collect()
    }

    fn weightings<'b>(&self, block: &'b Block) -> Vec<&'b [f64]> {
        [&block.weights[..], &block.squared_weights][..1 + usize::from(self.sandwich)].to_vec()
    }

    /// The whole matrix, `size` × `size`. The blocks must be a thinned selection.
    pub fn joint(&self, blocks: &Blocks, size: usize, interrupt: &Interrupt) -> Result<Products> {
        let gradients = self.gradients();
        let parts = self.parts();
        let mut products = vec![vec![0.0; size * size]; 1 + usize::from(self.sandwich)];
        let work = |block: &Block| Ok(self.joint_block(&blocks.responses, block, &gradients, &parts, size));
        in_order(&blocks.blocks, 8 * size * size, interrupt, work, |_, (columns, sums)| {
            for (products, panels) in products.iter_mut().zip(sums) {
                for (i, &row) in columns.iter().enumerate() {
                    for (j, &column) in columns[..=i].iter().enumerate() {
                        products[row * size + column] +=
                            panels[j / PANEL][(i - j / PANEL * PANEL) * PANEL + j % PANEL];
                    }
                }
            }
        })?;
        for products in &mut products {
            for row in 0..size {
                (0..row).for_each(|column| products[column * size + row] = products[row * size + column]);
            }
        }
        Ok(products)
    }

    /// The columns that a block touches, and its sums over those.
    fn joint_block(
        &self,
        responses: &Responses,
        block: &Block,
        gradients: &[Vec<f64>],
        parts: &[Vec<Option<usize>>],
        size: usize,
    ) -> (Vec<usize>, Vec<Vec<Aligned>>) {
        let items = self.tables.model.items.len();
        let held =
            block.kernel.packing().map_or_else(|| (0..items).collect(), |packing| packing.items.clone());
        let held = held.into_iter().chain(block.segments.iter().map(|segment| items + segment.group));
        let mut columns: Vec<usize> = held.flat_map(|part| parts[part].iter().flatten().copied()).collect();
        columns.sort_unstable();
        columns.dedup();
        let mut local = vec![0; size];
        columns.iter().enumerate().for_each(|(at, &column)| local[column] = at);

        let width = columns.len().max(1).next_multiple_of(PANEL);
        let weightings = self.weightings(block);
        let panels: Vec<Aligned> =
            (0..width).step_by(PANEL).map(|first| zeros((width - first) * PANEL)).collect();
        let mut sums = vec![panels; weightings.len()];
        let mut rows = vec![0.0; TILE * width];
        let mut places = Vec::new();
        let mut flush = |rows: &mut [f64], places: &mut Vec<usize>| {
            for (sum, weights) in sums.iter_mut().zip(&weightings) {
                add_products(
                    sum,
                    rows,
                    &places.iter().map(|&place| weights[place]).collect::<Vec<_>>(),
                    width,
                );
            }
            rows.fill(0.0);
            places.clear();
        };
        let mut vectors = ScoreVectors::new(self, gradients);
        kernel::posteriors(self.tables, responses, block, &mut |place, posterior| {
            let row = &mut rows[places.len() * width..];
            vectors.score(responses, block.rows[place] as usize, posterior, |part, scores| {
                let free =
                    parts[part].iter().zip(scores).filter_map(|(column, score)| Some(((*column)?, score)));
                free.for_each(|(column, score)| row[local[column]] += score);
            });
            places.push(place);
            if places.len() == TILE {
                flush(&mut rows, &mut places);
            }
        });
        flush(&mut rows, &mut places);
        (columns, sums)
    }

    /// Only the blocks on the diagonal: one for each item, over all its parameters, and then one for
    /// each group, end to end. The blocks must be a thinned selection.
    pub fn separate(&self, blocks: &Blocks, interrupt: &Interrupt) -> Result<Products> {
        let gradients = self.gradients();
        let mut starts = vec![0];
        self.parts().iter().for_each(|part| starts.push(starts[starts.len() - 1] + part.len().pow(2)));
        let zero = vec![vec![0.0; starts[starts.len() - 1]]; 1 + usize::from(self.sandwich)];
        let work = |block: &Block| {
            let mut sums = zero.clone();
            let mut vectors = ScoreVectors::new(self, &gradients);
            let weightings = self.weightings(block);
            kernel::posteriors(self.tables, &blocks.responses, block, &mut |place, posterior| {
                vectors.score(&blocks.responses, block.rows[place] as usize, posterior, |part, scores| {
                    for (sums, weights) in sums.iter_mut().zip(&weightings) {
                        for (i, score) in scores.iter().enumerate() {
                            let line = sums[starts[part] + i * scores.len()..].iter_mut().zip(scores);
                            line.for_each(|(sum, other)| *sum += weights[place] * score * other);
                        }
                    }
                });
            });
            Ok(sums)
        };
        let mut products = zero.clone();
        in_order(&blocks.blocks, 16 * zero[0].len(), interrupt, work, |_, sums| {
            products.iter_mut().zip(sums).for_each(|(products, sums)| add(products, &sums));
        })?;
        Ok(products)
    }
}
