//! The sums over examinees from which the diagnostics are made.

pub mod counts;
pub mod pairs;
pub mod person;
pub mod products;
pub mod residuals;
pub mod splits;

use crate::data::responses::Sitting;
use crate::model::Model;
use crate::model::tables::Tables;

/// Profiles with a smaller posterior are passed over.
const NEGLIGIBLE: f64 = 1e-7;

/// A profile that an examinee may have. `row` and `column` are its place in a cell map.
struct Likely {
    profile: usize,
    row: usize,
    column: usize,
    probability: f64,
}

/// The part of a posterior that is not negligible.
struct Support {
    strip: usize,
    profiles: Vec<Likely>,
}

impl Support {
    fn new(model: &Model) -> Self {
        Self { strip: model.lattice.strips().columns, profiles: Vec::new() }
    }

    #[inline(always)]
    fn fill(&mut self, posterior: &[f64]) {
        self.profiles.clear();
        for (profile, &probability) in posterior.iter().enumerate().filter(|(_, p)| **p > NEGLIGIBLE) {
            let row = profile / self.strip;
            let column = profile % self.strip;
            self.profiles.push(Likely { profile, row, column, probability });
        }
    }
}

/// An item's expected score in each of its cells.
fn mean_scores(tables: &Tables, item: usize) -> Vec<f64> {
    let cells = tables.curves[item].p.chunks_exact(tables.model.categories(item));
    cells.map(|p| p.iter().enumerate().map(|(x, p)| x as f64 * p).sum()).collect()
}

/// A systematic sample of `draws` by weight: the sittings that are hit, and how often.
pub fn sample(sittings: &[Sitting], draws: usize) -> impl Iterator<Item = (&Sitting, usize)> {
    let step = sittings.iter().map(|sitting| sitting.weight).sum::<f64>() / draws as f64;
    // An irrational start, so that rounding never decides between two sittings.
    let mut owed = std::f64::consts::FRAC_1_SQRT_2;
    sittings.iter().filter_map(move |sitting| {
        owed += sitting.weight / step;
        let hits = owed.floor();
        owed -= hits;
        (hits > 0.0).then_some((sitting, hits as usize))
    })
}

/// Where each of some lengths starts when they lie end to end, and where the last ends.
fn starts(lengths: impl Iterator<Item = usize>) -> Vec<usize> {
    let ends = lengths.scan(0, |end, length| {
        *end += length;
        Some(*end)
    });
    [0].into_iter().chain(ends).collect()
}
