//! Booklets, inferred from who answered what. They serve speed alone, and never change a result.

use foldhash::HashMap;

use crate::data::responses::Responses;
use crate::data::scores::{Runs, answered, items_of};

const SAMPLE: usize = 1 << 14;
const MOST_BOOKLETS: usize = 1024;
/// A pattern seen this often in the sample may be a booklet.
const COMMON: usize = 8;

#[derive(Debug)]
pub(crate) struct Booklet {
    pub items: Vec<usize>,
    /// For each item of the pool, and one past it, how many of the booklet's items come before.
    before: Vec<u16>,
}

impl Booklet {
    fn new(items: Vec<usize>, pool: usize) -> Self {
        let before = (0..=pool).map(|item| items.partition_point(|&other| other < item) as u16).collect();
        Self { items, before }
    }

    /// The place in the booklet of one of its items.
    pub fn place(&self, item: usize) -> usize {
        self.before[item] as usize
    }

    /// Whether the pattern is this booklet with at most one item in `one_in` omitted.
    fn covers(&self, runs: &Runs, one_in: usize) -> bool {
        let inside = |&[first, length]: &[u16; 2]| {
            self.before[(first + length) as usize] - self.before[first as usize] == length
        };
        runs.iter().all(inside) && (self.items.len() - answered(runs)) * one_in <= self.items.len()
    }
}

pub(crate) struct Booklets<'a> {
    /// Shortest first, so that the first to cover a pattern has the fewest omissions.
    pub list: Vec<Booklet>,
    known: HashMap<&'a Runs, Option<usize>>,
}

impl<'a> Booklets<'a> {
    pub fn infer(responses: &'a Responses, rows: std::ops::Range<usize>, pool: usize) -> Self {
        let mut counts = HashMap::<&Runs, usize>::default();
        // Uneven steps do not fall in with booklets that are handed out in rotation.
        let stride = (rows.len() / SAMPLE) | 1;
        for (i, row) in rows.clone().step_by(stride).enumerate() {
            let row = (row + i * i % stride).min(rows.end - 1);
            *counts.entry(responses.record(row).runs()).or_default() += 1;
        }
        let mut common: Vec<&Runs> = counts
            .iter()
            .filter(|(runs, count)| **count >= COMMON && !runs.is_empty())
            .map(|(&runs, _)| runs)
            .collect();
        common.sort_unstable_by_key(|&runs| (std::cmp::Reverse(answered(runs)), runs));
        let mut list: Vec<Booklet> = Vec::new();
        for runs in common {
            if list.len() < MOST_BOOKLETS && !list.iter().any(|booklet| booklet.covers(runs, 6)) {
                list.push(Booklet::new(items_of(runs).collect(), pool));
            }
        }
        // With many omissions nobody answers the whole test, yet it is everybody's booklet.
        if list.first().is_none_or(|longest| longest.items.len() < pool) {
            list.insert(0, Booklet::new((0..pool).collect(), pool));
        }
        list.reverse();
        let mut booklets = Self { list, known: HashMap::default() };
        booklets.known = counts.into_keys().map(|runs| (runs, booklets.search(runs))).collect();
        booklets
    }

    fn search(&self, runs: &Runs) -> Option<usize> {
        self.list.iter().position(|booklet| booklet.covers(runs, 2))
    }

    pub fn find(&self, runs: &Runs) -> Option<usize> {
        self.known.get(runs).copied().unwrap_or_else(|| self.search(runs))
    }
}
