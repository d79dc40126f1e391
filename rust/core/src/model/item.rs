//! Items: a design, a link, and indices into the parameter vector.

use crate::math::solve::Skyline;

/// Estimated probabilities stay this far from 0 and 1.
pub const FLOOR: f64 = 1e-7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    /// The predictors are log P(x) / P(0).
    Logit,
    /// The predictor is P(1) of a binary item.
    Identity,
    /// The predictor is log P(1) of a binary item.
    Log,
}

impl Link {
    /// The predictor of a binary item with this chance of success.
    pub(crate) fn predictor(self, success: f64) -> f64 {
        match self {
            Link::Logit => (success / (1.0 - success)).ln(),
            Link::Identity => success,
            Link::Log => success.ln(),
        }
    }
}

/// What items of one kind share. There is a predictor for each cell and each category above 0.
#[derive(Clone, Debug)]
pub struct Design {
    pub link: Link,
    pub categories: usize,
    /// The lattice axes that the item depends on, ascending.
    pub axes: Vec<usize>,
    /// The cell of each combination of those axes' levels.
    pub cells: Vec<u32>,
    /// Predictors × parameters, row-major.
    pub matrix: Vec<f64>,
    pub offset: Vec<f64>,
    /// Rows of coefficients and a bound, each requiring coefficients · parameters ≥ bound.
    pub inequalities: Vec<f64>,
}

#[derive(Clone, Debug)]
pub struct Item {
    pub design: usize,
    /// Where each column of the design finds its value. Equal parameters share an index.
    pub parameters: Vec<usize>,
}

impl Design {
    pub fn width(&self) -> usize {
        self.matrix.len() / self.offset.len()
    }

    pub fn cell_count(&self) -> usize {
        self.offset.len() / (self.categories - 1)
    }

    pub(crate) fn row(&self, predictor: usize) -> &[f64] {
        let width = self.width();
        &self.matrix[predictor * width..][..width]
    }

    pub(crate) fn predictors(&self, values: &[f64]) -> Vec<f64> {
        let mut predictors = self.offset.clone();
        if !values.is_empty() {
            for (predictor, row) in predictors.iter_mut().zip(self.matrix.chunks_exact(values.len())) {
                *predictor += row.iter().zip(values).map(|(a, b)| a * b).sum::<f64>();
            }
        }
        predictors
    }

    /// Probabilities and their logarithms, cells × categories.
    pub fn curves(&self, values: &[f64]) -> Curves {
        let size = self.cell_count() * self.categories;
        let (mut p, mut log_p) = (Vec::with_capacity(size), Vec::with_capacity(size));
        for predictors in self.predictors(values).chunks_exact(self.categories - 1) {
            if self.link == Link::Logit {
                let (start, largest) = (p.len(), predictors.iter().fold(0.0, |a: f64, &b| a.max(b)));
                log_p.extend([0.0].iter().chain(predictors).map(|logit| logit - largest));
                p.extend(log_p[start..].iter().map(|&logit| if logit == 0.0 { 1.0 } else { logit.exp() }));
                let total: f64 = p[start..].iter().sum();
                let (scale, shift) = (1.0 / total, total.ln());
                p[start..].iter_mut().for_each(|p| *p *= scale);
                log_p[start..].iter_mut().for_each(|log_p| *log_p -= shift);
            } else {
                let success = if self.link == Link::Log { predictors[0].exp() } else { predictors[0] };
                // Published parameters may be exactly 0 or 1.
                let success = success.clamp(FLOOR / 2.0, 1.0 - FLOOR / 2.0);
                p.extend([1.0 - success, success]);
                log_p.extend([(1.0 - success).ln(), success.ln()]);
            }
        }
        Curves { p, log_p }
    }

    /// Adds the gradient of Σ counts × log p over one cell's categories.
    pub(crate) fn add_gradient(&self, cell: usize, p: &[f64], counts: &[f64], gradient: &mut [f64]) {
        let total: f64 = counts.iter().sum();
        for x in 1..self.categories {
            let residual = counts[x] - total * p[x];
            let slope = match self.link {
                Link::Logit => residual,
                Link::Identity => residual / (p[0] * p[1]),
                Link::Log => residual / p[0],
            };
            let row = self.row(cell * (self.categories - 1) + x - 1);
            gradient.iter_mut().zip(row).for_each(|(gradient, entry)| *gradient += slope * entry);
        }
    }

    /// Minus the Hessian of Σ counts × log p: the lower triangle of a square matrix.
    pub(crate) fn curvature(&self, p: &[f64], counts: &[f64]) -> Vec<f64> {
        let (width, categories) = (self.width(), self.categories);
        let (mut curvature, mut mean, mut centred) =
            (vec![0.0; width * width], vec![0.0; width], vec![0.0; width]);
        let mut add = |weight: f64, row: &[f64]| {
            for (i, &entry) in row.iter().enumerate().filter(|(_, entry)| **entry != 0.0) {
                let line = &mut curvature[i * width..=i * width + i];
                line.iter_mut().zip(row).for_each(|(sum, other)| *sum += weight * entry * other);
            }
        };
        for (cell, (p, counts)) in p.chunks_exact(categories).zip(counts.chunks_exact(categories)).enumerate()
        {
            let total = counts.iter().sum::<f64>().max(0.0);
            let row = |x: usize| self.row(cell * (categories - 1) + x - 1);
            match self.link {
                Link::Identity => add(counts[0] / (p[0] * p[0]) + counts[1] / (p[1] * p[1]), row(1)),
                // With no failures the function is linear, and a step too long to be cut back exactly.
                Link::Log => add((counts[0] * p[1] / (p[0] * p[0])).max(1e-3 * counts[1]), row(1)),
                Link::Logit if categories == 2 => add(total * p[0] * p[1], row(1)),
                Link::Logit => {
                    (0..width).for_each(|i| mean[i] = (1..categories).map(|x| p[x] * row(x)[i]).sum());
                    add(total * p[0], &mean);
                    for (x, p) in p[..categories].iter().enumerate().skip(1) {
                        (0..width).for_each(|i| centred[i] = row(x)[i] - mean[i]);
                        add(total * p, &centred);
                    }
                }
            }
        }
        curvature
    }

    /// The factor of DᵀD, if every predictor can take any value: the M-step then has a closed form.
    pub(crate) fn saturation(&self) -> Option<Skyline> {
        let width = self.width();
        if width != self.offset.len() {
            return None;
        }
        let mut gram = Skyline::dense(width);
        self.matrix.chunks_exact(width).for_each(|row| gram.add_outer(1.0, row));
        gram.factor().then_some(gram)
    }
}

/// An item's response probabilities and their logarithms, cells × categories.
#[derive(Clone, Debug)]
pub struct Curves {
    pub p: Vec<f64>,
    pub log_p: Vec<f64>,
}

impl Item {
    pub fn values(&self, parameters: &[f64]) -> Vec<f64> {
        self.parameters.iter().map(|&index| parameters[index]).collect()
    }
}
