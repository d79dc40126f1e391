//! Examinees: their scores, groups and weights.

use std::ops::Range;
use std::sync::Arc;

use crate::data::covariates::Covariates;
use crate::data::scores::{MAX_CATEGORIES, Record, Runs, Scores, items_of};
use crate::math::error::{Error, Result, require};
use crate::math::sets::Sets;
use crate::model::Model;

/// An absent column stands for one group, unit weights, or one examinee a row.
#[derive(Clone, Debug, Default)]
pub struct Responses {
    pub scores: Arc<Scores>,
    /// The number of groups itself stands for an unknown group.
    pub groups: Option<Vec<u16>>,
    pub weights: Option<Vec<f64>>,
    pub frequencies: Option<Vec<f64>>,
    /// Only a model with a tilt reads them.
    pub covariates: Option<Arc<Covariates>>,
}

/// The examinees of one group who answered the same items.
#[derive(Clone, Debug)]
pub struct Sitting {
    pub group: usize,
    pub runs: Vec<[u16; 2]>,
    pub weight: f64,
}

impl Responses {
    pub fn rows(&self) -> usize {
        self.scores.rows()
    }

    #[inline]
    pub fn record(&self, row: usize) -> Record<'_> {
        self.scores.record(row)
    }

    #[inline]
    pub fn group(&self, row: usize) -> usize {
        self.groups.as_ref().map_or(0, |groups| groups[row] as usize)
    }

    #[inline(always)]
    pub fn covariates(&self, row: usize) -> &[f32] {
        self.covariates.as_ref().map_or(&[], |covariates| covariates.row(row))
    }

    #[inline]
    pub fn frequency(&self, row: usize) -> f64 {
        self.frequencies.as_ref().map_or(1.0, |frequencies| frequencies[row])
    }

    /// The sampling weight of each examinee that the row stands for.
    #[inline]
    pub fn sampling_weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row])
    }

    /// What the row counts for in a sum.
    #[inline]
    pub fn weight(&self, row: usize) -> f64 {
        self.sampling_weight(row) * self.frequency(row)
    }

    /// What the row counts for in the variance of a sum.
    #[inline]
    pub fn squared_weight(&self, row: usize) -> f64 {
        self.sampling_weight(row) * self.weight(row)
    }

    pub fn counts(&self, row: usize) -> bool {
        self.weight(row) > 0.0 && !self.record(row).runs().is_empty()
    }

    /// The weight of those with each score, items × `MAX_CATEGORIES`.
    pub fn weighted_counts(&self, items: usize) -> Vec<f64> {
        let mut counts = vec![0.0; items * MAX_CATEGORIES];
        let mut scratch = Vec::new();
        if self.weights.is_none() && self.frequencies.is_none() {
            counts.iter_mut().zip(self.scores.counts()).for_each(|(count, &rows)| *count = rows as f64);
            return counts;
        }
        for row in 0..self.rows() {
            let weight = self.weight(row);
            self.record(row)
                .responses(&mut scratch)
                .for_each(|(item, x)| counts[item * MAX_CATEGORIES + x] += weight);
        }
        counts
    }

    /// Fails unless the model knows every item and score, and the group of each of the rows.
    pub fn check(&self, model: &Model, rows: Range<usize>) -> Result<()> {
        let lengths = [
            self.groups.as_ref().map(Vec::len),
            self.weights.as_ref().map(Vec::len),
            self.frequencies.as_ref().map(Vec::len),
        ];
        require(lengths.iter().flatten().all(|&n| n == self.rows()), Error::Responses("a column's length"))?;
        require(rows.end <= self.rows(), Error::Responses("rows past the end"))?;
        let given = |width| self.covariates.as_ref().is_some_and(|z| z.has_shape(self.rows(), width));
        let conditioned = model.tilt.as_ref().is_none_or(|tilt| given(tilt.covariates));
        require(conditioned, Error::Responses("the model's covariates are missing"))?;
        let groups = self
            .groups
            .iter()
            .flat_map(|groups| &groups[rows.clone()])
            .all(|&group| group as usize <= model.groups());
        require(groups, Error::Responses("a group that the model lacks"))?;
        let known = self.scores.counts().chunks(MAX_CATEGORIES).enumerate().all(|(item, counts)| {
            let categories = if item < model.items.len() { model.categories(item) } else { 0 };
            counts[categories..].iter().all(|&count| count == 0)
        });
        require(known, Error::Responses("a score that the model lacks"))
    }

    /// The scores under new item numbers. `target` gives the new number of an item in a group, if any.
    pub fn renumbered(&self, target: impl Fn(usize, usize) -> Option<usize> + Sync) -> Result<Scores> {
        let mut scores = Scores::default();
        scores.extend(self.rows(), |rows, part| {
            let mut scratch = Vec::new();
            let mut moved = Vec::new();
            rows.into_iter().try_for_each(|row| {
                let responses = self.record(row).responses(&mut scratch);
                moved.extend(responses.filter_map(|(j, x)| Some((target(j, self.group(row))?, x as u8))));
                moved.sort_unstable();
                part.push_responses(moved.drain(..))
            })
        })?;
        Ok(scores)
    }

    /// Who answered which items, in an order that does not depend on the rows'.
    pub fn sittings(&self) -> Vec<Sitting> {
        let mut weights = foldhash::HashMap::<(usize, &Runs), f64>::default();
        for row in (0..self.rows()).filter(|&row| self.counts(row)) {
            *weights.entry((self.group(row), self.record(row).runs())).or_default() += self.weight(row);
        }
        let mut sittings: Vec<_> = weights.into_iter().collect();
        sittings.sort_unstable_by_key(|&(key, _)| key);
        sittings
            .into_iter()
            .map(|((group, runs), weight)| Sitting { group, runs: runs.to_vec(), weight })
            .collect()
    }
}

/// Labels each item by the lowest item that a chain of examinees links it to.
pub fn linked_items(sittings: &[Sitting], items: usize) -> Vec<usize> {
    let mut sets = Sets::new(items);
    for sitting in sittings {
        items_of(&sitting.runs).for_each(|item| sets.join(sitting.runs[0][0] as usize, item));
    }
    (0..items).map(|item| sets.root(item)).collect()
}
