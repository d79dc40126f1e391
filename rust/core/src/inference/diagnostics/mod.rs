//! The sums over examinees from which the diagnostics are made.

pub mod counts;
pub mod pairs;
pub mod person;
pub mod products;

use crate::data::responses::Sitting;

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
