//! A model that is ready to score: its tables are built once, for any number of calls.

use std::ops::Range;
use std::sync::Arc;

use rand::RngExt;

use crate::data::responses::{Responses, Sitting};
use crate::data::scores::{MISSING, Scores};
use crate::kernel;
use crate::math::error::{Error, Result, require};
use crate::math::tasks::Interrupt;
use crate::model::tables::Tables;
use crate::scoring::posteriors::{Posteriors, posteriors_of};
use crate::scoring::row::{Columns, Row};
use crate::scoring::rule::Rule;
use crate::scoring::scale::Scale;
use crate::scoring::score::{Scored, score_rows};
use crate::scoring::simulate::{Responder, Urn, generator};
use crate::scoring::traits::{Answers, Estimator, TraitEstimator};

pub struct Scorer<'a> {
    pub tables: Tables<'a>,
    rule: Rule,
    columns: Columns,
}

impl<'a> Scorer<'a> {
    pub fn new(
        tables: Tables<'a>,
        rule: Rule,
        estimator: Option<Estimator>,
        scale: Option<Scale>,
    ) -> Result<Self> {
        let estimator = estimator.map(|estimator| TraitEstimator::new(&tables, estimator)).transpose()?;
        let columns = Columns::new(tables.model, estimator, scale);
        Ok(Self { tables, rule, columns })
    }

    /// How many labels and numbers a row has.
    pub fn widths(&self) -> [usize; 2] {
        [self.columns.labels(), self.columns.numbers()]
    }

    pub fn scale(&self) -> Option<&Scale> {
        self.columns.scale.as_ref()
    }

    /// Builds the tables that would wait for their first use. A fork then finds none half built.
    pub fn tabulate(&self) {
        let model = self.tables.model;
        for group in 0..=model.groups() {
            self.tables.log_prior(group);
        }
        for item in 0..model.items.len() {
            self.tables.log_slabs(item);
            if model.additive.is_some() {
                self.tables.terms(item);
            }
        }
    }

    pub fn rows(
        &self,
        responses: Arc<Responses>,
        rows: Range<usize>,
        interrupt: &Interrupt,
    ) -> Result<Scored> {
        score_rows(&self.tables, responses, rows, &self.rule, &self.columns, interrupt)
    }

    pub fn posteriors(
        &self,
        responses: Arc<Responses>,
        rows: Range<usize>,
        least: f64,
        interrupt: &Interrupt,
    ) -> Result<Posteriors> {
        posteriors_of(&self.tables, responses, rows, least, interrupt)
    }

    /// One examinee's labels and numbers, on the caller's thread. The (item, score) come in any order.
    pub fn one(&self, group: usize, mut responses: Vec<(usize, u8)>) -> Result<(Vec<u32>, Vec<f64>)> {
        let model = self.tables.model;
        responses.retain(|&(_, score)| score != MISSING);
        responses.sort_unstable();
        let known =
            |&(item, x): &(usize, u8)| item < model.items.len() && (x as usize) < model.categories(item);
        require(responses.iter().all(known), Error::Responses("a score that the model lacks"))?;
        require(
            !responses.is_empty() && group <= model.groups(),
            Error::Responses("the group or the items"),
        )?;
        let runs = responses.chunk_by(|a, b| a.0 + 1 == b.0).map(|run| [run[0].0 as u16, run.len() as u16]);
        let runs: Vec<[u16; 2]> = runs.collect();
        let scores: Vec<u8> = responses.iter().map(|&(_, score)| score).collect();
        let mut row = Row::new(&self.tables, &self.rule, &self.columns);
        let posterior = kernel::posterior(&self.tables, group, &responses);
        row.fill(group, Answers { runs: &runs, scores: &scores }, &posterior);
        Ok((row.labels, row.numbers))
    }

    /// Four rows for each of `count` examinees who are drawn from a population, and each one's profile.
    /// The sittings are of one group.
    pub fn sit_four_times(
        &self,
        sittings: &[Sitting],
        population: &[f64],
        count: usize,
        seed: u64,
    ) -> Result<(Scores, Vec<u32>)> {
        /// Steps of the golden ratio spread the profiles evenly over every stretch of the sittings.
        const GOLDEN: f64 = 0.618_033_988_749_894_9;
        let mut rng = generator(seed, sittings[0].group as u64);
        let responder = Responder::new(&self.tables);
        let forms = Urn::new(&sittings.iter().map(|sitting| sitting.weight).collect::<Vec<_>>());
        let population = Urn::new(population);
        let start: f64 = rng.random();
        let mut scores = Scores::default();
        let mut profiles = Vec::with_capacity(count);
        let mut four = Vec::new();
        for n in 0..count {
            let runs = &sittings[forms.draw((n as f64 + 0.5) / count as f64)].runs;
            let profile = population.draw((start + n as f64 * GOLDEN).fract());
            responder.respond_four_times(profile, runs, &mut rng, &mut four);
            four.chunks_exact(four.len() / 4).try_for_each(|row| scores.push(runs, row))?;
            profiles.push(profile as u32);
        }
        Ok((scores, profiles))
    }
}
