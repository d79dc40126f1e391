//! Additive designs: those whose logits are sums of one-skill functions.
//!
//! Then log P(x | a) = constant(x) + Σ coefficient(x, f) × feature_f(a) − normaliser(a). A skill in whose
//! level every logit is linear has that level as its one feature. Any other has an indicator for each
//! level above the lowest. So an item of one skill is additive under any link, and its stand-in counts
//! are then the true ones, which a link that is not canonical needs.

use std::ops::Range;

use crate::model::Model;
use crate::model::item::{Design, Item};
use crate::model::lattice::Lattice;

#[derive(Debug)]
pub(crate) struct Additive {
    /// Where each axis's features start, and where the last ends.
    starts: Vec<usize>,
    /// For each design, whether it is not additive.
    exceptions: Vec<bool>,
}

/// For each of the axes, its number of levels and its stride among their combinations.
fn strides(lattice: &Lattice, axes: &[usize]) -> Vec<(usize, usize)> {
    let stride = |i: usize| axes[i + 1..].iter().map(|&axis| lattice.shape[axis]).product();
    axes.iter().enumerate().map(|(i, &axis)| (lattice.shape[axis], stride(i))).collect()
}

/// The axes in whose level a design is not linear. None if it is not additive.
fn bent_axes(lattice: &Lattice, design: &Design) -> Option<Vec<usize>> {
    if !design.link.is_canonical() {
        return match design.axes[..] {
            [] => Some(Vec::new()),
            // On binary skills the subsets kernel serves these links better.
            [axis] if lattice.shape[axis] > 2 => Some(vec![axis]),
            _ => None,
        };
    }
    let mut bent = Vec::new();
    let strides = strides(lattice, &design.axes);
    let steps = design.categories - 1;
    for (x, column) in (0..steps).flat_map(|x| (0..=design.width()).map(move |column| (x, column))) {
        let entry = |combination: usize| {
            let predictor = design.cells[combination] as usize * steps + x;
            *design.row(predictor).get(column).unwrap_or(&design.offset[predictor])
        };
        let effect = |combination: usize| entry(combination) - entry(0);
        let close = |a: f64, b: f64| (a - b).abs() <= 1e-13 * (1.0 + a.abs() + entry(0).abs());
        let parts =
            |c: usize| strides.iter().map(|&(levels, stride)| effect(c / stride % levels * stride)).sum();
        (0..design.cells.len()).all(|c| close(effect(c), parts(c))).then_some(())?;
        for (&axis, &(levels, stride)) in design.axes.iter().zip(&strides) {
            let step = effect((levels - 1) * stride) / (levels - 1) as f64;
            if !(1..levels).all(|l| close(effect(l * stride), l as f64 * step)) {
                bent.push(axis);
            }
        }
    }
    Some(bent)
}

impl Additive {
    /// None if over a quarter of the items are exceptions.
    pub fn detect(lattice: &Lattice, designs: &[Design], items: &[Item]) -> Option<Self> {
        let mut linear = vec![true; lattice.shape.len()];
        let mut exceptions = Vec::new();
        for design in designs {
            let bent = bent_axes(lattice, design);
            exceptions.push(bent.is_none());
            bent.into_iter().flatten().for_each(|axis| linear[axis] = false);
        }
        (4 * items.iter().filter(|item| exceptions[item.design]).count() <= items.len()).then_some(())?;
        let mut starts = vec![0];
        for (axis, &levels) in lattice.shape.iter().enumerate() {
            starts.push(starts[axis] + if linear[axis] { (levels - 1).min(1) } else { levels - 1 });
        }
        Some(Self { starts, exceptions })
    }

    pub fn has_exceptions(&self) -> bool {
        self.exceptions.contains(&true)
    }

    /// Whether the item is not additive. It then has no features, and its `Terms` are 0.
    pub fn excepts(&self, model: &Model, item: usize) -> bool {
        self.exceptions[model.items[item].design]
    }

    pub fn features(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    /// An axis's features. If it has just one, that is its level.
    pub fn of_axis(&self, axis: usize) -> Range<usize> {
        self.starts[axis]..self.starts[axis + 1]
    }

    pub fn of_item(&self, model: &Model, item: usize) -> impl Iterator<Item = usize> {
        let axes = if self.excepts(model, item) { &[] } else { &model.design(item).axes[..] };
        axes.iter().flat_map(|&axis| self.of_axis(axis))
    }

    /// Cells × categories that have the given sums: each cell's `exposure` and, for each category above 0,
    /// its `mass` and its `moments` of all the features. They may be negative.
    pub fn stand_in_counts(
        &self,
        model: &Model,
        item: usize,
        exposure: &[f64],
        mass: &[f64],
        moments: &[f64],
    ) -> Vec<f64> {
        let design = model.design(item);
        let categories = design.categories;
        let combinations = design.cells.len() as f64;
        let mut counts = vec![0.0; exposure.len() * categories];
        let mut table = Vec::new();
        let mut next = Vec::new();
        for ((x, &mass), moments) in
            (1..categories).zip(mass).zip(moments.chunks_exact(self.features().max(1)))
        {
            // An even spread, tilted along each axis to give its moments.
            table.clear();
            table.push(mass / combinations);
            for &axis in &design.axes {
                let levels = model.lattice.shape[axis];
                let moments = &moments[self.of_axis(axis)];
                let count = levels as f64;
                let middle = (levels - 1) as f64 / 2.0;
                let tilt = |level: usize| match moments {
                    [sum] => (level as f64 - middle) * (sum - middle * mass) * 12.0 / (count.powi(3) - count),
                    _ if level > 0 => moments[level - 1] - mass / count,
                    _ => mass - moments.iter().sum::<f64>() - mass / count,
                };
                next.clear();
                next.extend(
                    table.iter().flat_map(|n| (0..levels).map(move |l| n + tilt(l) * count / combinations)),
                );
                std::mem::swap(&mut table, &mut next);
            }
            design
                .cells
                .iter()
                .zip(&table)
                .for_each(|(&cell, n)| counts[cell as usize * categories + x] += n);
        }
        for (counts, exposure) in counts.chunks_exact_mut(categories).zip(exposure) {
            counts[0] = exposure - counts[1..].iter().sum::<f64>();
        }
        counts
    }
}

/// One item's part in the factorisation. Logits are centred over the categories, which keeps the
/// factors of a long test in range.
#[derive(Debug)]
pub(crate) struct Terms {
    pub constants: Vec<f64>,
    /// The item's features × categories.
    pub coefficients: Vec<f64>,
    /// For each cell.
    pub normaliser: Vec<f64>,
}

impl Terms {
    pub fn new(model: &Model, item: usize, log_p: &[f64]) -> Self {
        let design = model.design(item);
        let additive = model.additive.as_ref().expect("an additive model");
        let categories = design.categories;
        if additive.excepts(model, item) {
            let normaliser = vec![0.0; design.cell_count()];
            return Self { constants: vec![0.0; categories], coefficients: Vec::new(), normaliser };
        }
        let normaliser: Vec<f64> = log_p
            .chunks_exact(categories)
            .map(|log_p| -log_p.iter().sum::<f64>() / categories as f64)
            .collect();
        let logit = |combination: usize, x: usize| {
            let cell = design.cells[combination] as usize;
            log_p[cell * categories + x] + normaliser[cell]
        };
        let mut coefficients = Vec::new();
        for (&axis, (levels, stride)) in design.axes.iter().zip(strides(&model.lattice, &design.axes)) {
            let features = additive.of_axis(axis);
            for i in 0..features.len() {
                let (level, steps) = if features.len() == 1 { (levels - 1, levels - 1) } else { (i + 1, 1) };
                let coefficient = |x| (logit(level * stride, x) - logit(0, x)) / steps as f64;
                coefficients.extend((0..categories).map(coefficient));
            }
        }
        Self { constants: (0..categories).map(|x| logit(0, x)).collect(), coefficients, normaliser }
    }
}
