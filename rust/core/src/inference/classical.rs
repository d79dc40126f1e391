//! What the responses show without a model: sums for classical item statistics, and the booklets.

use crate::data::booklet::Booklets;
use crate::data::responses::Responses;
use crate::data::scores::answered;
use crate::math::add;
use crate::math::error::Result;
use crate::math::tasks::{Interrupt, in_order};

const ROWS_PER_TASK: usize = 1 << 14;

/// The weighted sums of 1, x, x², y, y² and xy.
pub type PairSums = [f64; 6];

fn include(moments: &mut PairSums, weight: f64, x: f64, y: f64) {
    moments.iter_mut().zip([1.0, x, x * x, y, y * y, x * y]).for_each(|(sum, term)| *sum += weight * term);
}

/// For each item, the moments of its score and the share of points earned on the other items answered.
/// Then for each item, among those who answered `complete` items, the moments of its score and their total.
pub fn item_moments(
    responses: &Responses,
    highest: &[f64],
    complete: usize,
    interrupt: &Interrupt,
) -> Result<Vec<PairSums>> {
    let items = highest.len();
    let work = |&start: &usize| {
        let mut sums = vec![[0.0; 6]; 2 * items];
        let mut scratch = Vec::new();
        let mut given = Vec::new();
        for row in start..responses.rows().min(start + ROWS_PER_TASK) {
            given.clear();
            given.extend(responses.record(row).responses(&mut scratch).map(|(item, x)| (item, x as f64)));
            let (earned, possible) = given.iter().fold((0.0, 0.0), |(a, b), &(j, x)| (a + x, b + highest[j]));
            let weight = responses.weight(row);
            for &(item, x) in given.iter().filter(|_| given.len() > 1) {
                include(&mut sums[item], weight, x, (earned - x) / (possible - highest[item]));
                if given.len() == complete {
                    include(&mut sums[items + item], weight, x, earned);
                }
            }
        }
        Ok(sums)
    };
    let starts: Vec<usize> = (0..responses.rows()).step_by(ROWS_PER_TASK).collect();
    let mut total = vec![[0.0; 6]; 2 * items];
    let merge = |_: &usize, sums: Vec<PairSums>| add(total.as_flattened_mut(), sums.as_flattened());
    in_order(&starts, 96 * items, interrupt, work, merge)?;
    Ok(total)
}

/// A booklet that the missing responses suggest.
pub struct BookletTally {
    pub items: Vec<usize>,
    pub examinees: f64,
    /// How many responses they gave.
    pub responses: f64,
}

pub fn booklets(responses: &Responses, items: usize) -> Vec<BookletTally> {
    let booklets = Booklets::infer(responses, 0..responses.rows(), items);
    let empty = booklets.list.iter().map(|booklet| BookletTally {
        items: booklet.items.clone(),
        examinees: 0.0,
        responses: 0.0,
    });
    let mut tallies: Vec<_> = empty.collect();
    for row in (0..responses.rows()).filter(|&row| responses.counts(row)) {
        let runs = responses.record(row).runs();
        if let Some(booklet) = booklets.find(runs) {
            tallies[booklet].examinees += responses.frequency(row);
            tallies[booklet].responses += responses.frequency(row) * answered(runs) as f64;
        }
    }
    tallies.retain(|tally| tally.examinees > 0.0);
    tallies
}
