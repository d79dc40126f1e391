//! Symmetric matrices in which no examinee joins two groups, and the sums of outer products that fill them.

use std::collections::BTreeMap;

use pulp::Simd;

use crate::math::add;
use crate::math::simd::{Aligned, Strided, add_scaled, matmul, vectors, zeros};

/// The items' columns are shared, and each group has further columns of its own.
#[derive(Clone, Debug)]
pub struct Arrow {
    pub shared: usize,
    /// Shared × shared.
    pub items: Vec<f64>,
    /// The number of a group's own columns, and a row for each over the shared columns and then its own.
    pub groups: BTreeMap<usize, (usize, Vec<f64>)>,
}

/// The lower triangle over the shared columns and one group's.
pub(super) struct Triangle<'a> {
    shared: usize,
    width: usize,
    items: &'a mut [f64],
    border: &'a mut [f64],
}

impl Triangle<'_> {
    #[inline]
    pub fn add(&mut self, i: usize, j: usize, value: f64) {
        let (row, column) = (i.max(j), i.min(j));
        match row.checked_sub(self.shared) {
            None => self.items[row * self.shared + column] += value,
            Some(own) => self.border[own * self.width + column] += value,
        }
    }
}

impl Arrow {
    pub(super) fn zero(shared: usize) -> Self {
        Self { shared, items: vec![0.0; shared * shared], groups: BTreeMap::new() }
    }

    pub(super) fn triangle(&mut self, group: usize, own: usize) -> Triangle<'_> {
        let width = self.shared + own;
        let (_, border) = self.groups.entry(group).or_insert_with(|| (own, vec![0.0; own * width]));
        Triangle { shared: self.shared, width, items: &mut self.items, border }
    }

    pub(super) fn merge(&mut self, other: &Arrow) {
        add(&mut self.items, &other.items);
        for (&group, (own, border)) in &other.groups {
            add(self.triangle(group, *own).border, border);
        }
    }

    /// Copies the lower triangle to the upper.
    pub(super) fn mirror(&mut self) {
        let mirror = |matrix: &mut [f64], size: usize, first: usize| {
            let width = first + size;
            for row in 0..size {
                for column in 0..row {
                    matrix[column * width + first + row] = matrix[row * width + first + column];
                }
            }
        };
        mirror(&mut self.items, self.shared, 0);
        self.groups.values_mut().for_each(|(own, border)| mirror(border, *own, self.shared));
    }
}

/// The rows that wait for one matrix product.
const TILE: usize = 64;
/// The lower triangle is kept in panels of this many columns.
const PANEL: usize = 32;

/// Σ weight × row rowᵀ, over rows of one width.
pub(super) struct Gram {
    width: usize,
    padded: usize,
    rows: Aligned,
    weights: Vec<f64>,
    /// Each panel holds its columns from the diagonal down.
    panels: Vec<Aligned>,
}

impl Gram {
    pub fn new(width: usize) -> Self {
        let padded = width.max(1).next_multiple_of(PANEL);
        let panels = (0..padded).step_by(PANEL).map(|first| zeros((padded - first) * PANEL)).collect();
        Self { width, padded, rows: zeros(TILE * padded), weights: Vec::with_capacity(TILE), panels }
    }

    /// The next row, for the caller to fill.
    pub fn push(&mut self, weight: f64) -> &mut [f64] {
        if self.weights.len() == TILE {
            self.multiply();
        }
        self.weights.push(weight);
        &mut self.rows[(self.weights.len() - 1) * self.padded..][..self.width]
    }

    fn multiply(&mut self) {
        if !self.weights.is_empty() {
            add_products(&mut self.panels, &self.rows, &self.weights);
            self.weights.clear();
        }
    }

    /// Adds the sums at these columns. A parameter that several items share has a place for each.
    pub fn drain(mut self, columns: &[usize], into: &mut Triangle) {
        self.multiply();
        for (i, &row) in columns[..self.width].iter().enumerate() {
            for (j, &column) in columns[..=i].iter().enumerate() {
                let sum = self.panels[j / PANEL][(i - j / PANEL * PANEL) * PANEL + j % PANEL];
                into.add(row, column, if row == column && i != j { 2.0 * sum } else { sum });
            }
        }
    }
}

#[pulp::with_simd(add_products = vectors())]
#[inline(always)]
fn add_products_with<'a, S: Simd>(simd: S, panels: &'a mut [Aligned], rows: &'a [f64], weights: &'a [f64]) {
    let width = panels.len() * PANEL;
    let mut weighted = zeros(weights.len() * PANEL);
    for (panel, sums) in panels.iter_mut().enumerate() {
        let first = panel * PANEL;
        weighted.fill(0.0);
        for (n, weighted) in weighted.chunks_exact_mut(PANEL).enumerate() {
            add_scaled(simd, weighted, weights[n], &rows[n * width + first..][..PANEL]);
        }
        let left = Strided { values: &rows[first..], strides: [1, width] };
        matmul::<S, true>(simd, sums, left, &weighted, PANEL);
    }
}
