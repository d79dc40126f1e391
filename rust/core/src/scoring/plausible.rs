//! Plausible values (Mislevy, 1991): a profile drawn from each examinee's posterior.

use std::ops::Range;
use std::sync::Arc;

use rand::{Rng, RngExt};

use crate::data::responses::Responses;
use crate::kernel;
use crate::kernel::block::{Block, Blocks, Selection};
use crate::math::error::Result;
use crate::math::solve::Square;
use crate::math::tasks::{Interrupt, in_order};
use crate::model::lattice::Lattice;
use crate::model::tables::Tables;
use crate::scoring::row::NO_LABEL;
use crate::scoring::simulate::{Urn, draw_few, generator};

/// Profiles of less posterior probability are left out of its moments.
const NEGLIGIBLE: f64 = 1e-10;

/// `count` profiles for each of the rows, or `NO_LABEL` for a row with no response.
pub(crate) fn plausible_profiles(
    tables: &Tables,
    responses: Arc<Responses>,
    rows: Range<usize>,
    count: usize,
    seed: u64,
    interrupt: &Interrupt,
) -> Result<Vec<u32>> {
    by_row(tables, responses, rows, (NO_LABEL, count), interrupt, |row, posterior, drawn| {
        let profiles = draw_few(posterior, generator(seed, row).random_iter());
        drawn.iter_mut().zip(profiles).for_each(|(drawn, profile)| *drawn = profile as u32);
    })
}

/// One draw for each of the rows: its latent class from 0, and each skill's level or, if `continuous`,
/// each trait's value. A row with no response gets NaN.
pub fn plausible_values(
    tables: &Tables,
    responses: Arc<Responses>,
    rows: Range<usize>,
    continuous: bool,
    seed: u64,
    interrupt: &Interrupt,
) -> Result<Vec<f64>> {
    let lattice = &tables.model.lattice;
    by_row(tables, responses, rows, (f64::NAN, lattice.shape.len()), interrupt, |row, posterior, values| {
        let mut rng = generator(seed, row);
        let profile = Urn::new(posterior).draw(rng.random());
        values.iter_mut().enumerate().for_each(|(axis, value)| *value = lattice.level(profile, axis) as f64);
        if continuous {
            off_the_grid(lattice, posterior, profile, &mut rng, &mut values[1..]);
        }
    })
}

/// `width` values for each of the rows, which `draw` makes from its posterior. Without one they are `empty`.
fn by_row<T: Copy + Send + Sync>(
    tables: &Tables,
    responses: Arc<Responses>,
    rows: Range<usize>,
    (empty, width): (T, usize),
    interrupt: &Interrupt,
    draw: impl Fn(u64, &[f64], &mut [T]) + Sync,
) -> Result<Vec<T>> {
    let blocks = Blocks::new(tables.model, responses, &Selection::Rows(rows.clone()))?;
    let work = |block: &Block| {
        let mut drawn = vec![empty; block.rows.len() * width];
        kernel::posteriors(tables, &blocks.responses, block, &mut |place, posterior| {
            draw(block.rows[place].into(), posterior, &mut drawn[place * width..][..width]);
        });
        Ok(drawn)
    };
    let mut values = vec![empty; rows.len() * width];
    in_order(&blocks.blocks, 1 << 20, interrupt, work, |block, drawn| {
        for (&row, drawn) in block.rows.iter().zip(drawn.chunks_exact(width)) {
            values[(row as usize - rows.start) * width..][..width].copy_from_slice(drawn);
        }
    })?;
    Ok(values)
}

/// Spreads a drawn grid point evenly over its cell. That adds a covariance D to the posterior's Σ, which the
/// grid already has right, so the draw is shrunk back towards the posterior mean by the matrix that takes
/// Σ + D to Σ (Liu and West, 2001). In a mixture the moments are those within the class that was drawn.
fn off_the_grid(
    lattice: &Lattice,
    posterior: &[f64],
    profile: usize,
    rng: &mut impl Rng,
    traits: &mut [f64],
) {
    let size = lattice.skill_profiles();
    let (means, mut covariance) = moments(lattice, &posterior[profile / size * size..][..size]);
    let mut widened = covariance.clone();
    let mut deviations = vec![0.0; traits.len()];
    for (k, grid) in lattice.scores.iter().enumerate() {
        let level = lattice.level(profile, k + 1);
        let (below, above) = (level.saturating_sub(1), (level + 1).min(grid.len() - 1));
        let step = (grid[above] - grid[below]) / (above - below) as f64;
        deviations[k] = grid[level] + step * (rng.random::<f64>() - 0.5) - means[k];
        widened[(k, k)] += step * step / 12.0;
        // A posterior may lie on one point.
        covariance[(k, k)] += 1e-4 * step * step;
    }
    if let Some((root, wide_root)) = covariance.root().zip(widened.root()) {
        let mut standard = deviations.clone();
        for k in 0..standard.len() {
            let known: f64 = (0..k).map(|l| wide_root[(k, l)] * standard[l]).sum();
            standard[k] = (standard[k] - known) / wide_root[(k, k)];
        }
        root.apply(&standard, &mut deviations);
    }
    for ((value, mean), deviation) in traits.iter_mut().zip(means).zip(deviations) {
        *value = mean + deviation;
    }
}

/// The traits' means and covariance under weights over the skill profiles.
fn moments(lattice: &Lattice, weights: &[f64]) -> (Vec<f64>, Square) {
    let traits = lattice.skills();
    let total: f64 = weights.iter().sum();
    let mut means = vec![0.0; traits];
    let mut covariance = Square::zero(traits);
    let mut scores = vec![0.0; traits];
    for (profile, weight) in weights.iter().enumerate().filter(|(_, weight)| **weight > NEGLIGIBLE * total) {
        for (k, (score, mean)) in scores.iter_mut().zip(&mut means).enumerate() {
            *score = lattice.scores[k][lattice.level(profile, k + 1)];
            *mean += weight / total * *score;
        }
        covariance.add_outer(weight / total, &scores, &scores);
    }
    covariance.add_outer(-1.0, &means, &means);
    (means, covariance)
}
