//! Scoring: each examinee's row of results, and the sums for the indices.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::data::responses::Responses;
use crate::data::scores::Record;
use crate::kernel;
use crate::kernel::block::{Block, Blocks, Selection};
use crate::math::error::Result;
use crate::math::tasks::{Interrupt, in_order};
use crate::model::Model;
use crate::model::tables::Tables;
use crate::scoring::moments::Weights;
use crate::scoring::rule::{CLASS, Classifier, PROFILE, Rule, SKILLS};
use crate::scoring::wang::Sums;

/// A label that was not given.
pub const NO_LABEL: u32 = u32::MAX;

/// Results for a range of rows, column by column. What is undefined is NaN or `NO_LABEL`.
#[derive(Debug, Default)]
pub struct Scored {
    /// The profile, a bit for each undetermined skill, the class, and each skill's level.
    pub labels: Vec<u32>,
    /// The probability of the profile, its consistency, the probability of the class; then for each skill
    /// its mean (with two levels, the probability of the higher), standard deviation and percent correct.
    pub numbers: Vec<f64>,
    pub sums: BTreeMap<usize, Sums>,
}

/// Counts the points earned and possible on each skill's items, eight skills at a time.
struct Points {
    /// For each eight skills and each item, a full mask for the skills that it needs.
    needs: Vec<Vec<[u64; 8]>>,
    /// For each item, its highest score in the upper half of a word.
    possible: Vec<u64>,
}

impl Points {
    fn new(model: &Model) -> Self {
        let items = 0..model.items.len();
        let need = |item: usize, skill: usize| {
            if model.design(item).axes.contains(&(skill + 1)) { u64::MAX } else { 0 }
        };
        let eight =
            |first: usize| items.clone().map(|item| std::array::from_fn(|k| need(item, first + k))).collect();
        let needs = (0..model.lattice.skills()).step_by(8).map(eight).collect();
        Self { needs, possible: items.map(|item| (model.categories(item) as u64 - 1) << 32).collect() }
    }

    #[inline(always)]
    fn percent_correct(&self, record: Record, scores: &mut Vec<u8>, percents: &mut [f64]) {
        record.unpack(scores);
        for (needs, percents) in self.needs.iter().zip(percents.chunks_mut(8)) {
            let mut sums = [0u64; 8];
            let mut rest = &scores[..];
            for &[first, length] in record.runs() {
                let run = rest.split_off(..length as usize).expect("a score for each item");
                for ((&score, needs), possible) in
                    run.iter().zip(&needs[first as usize..]).zip(&self.possible[first as usize..])
                {
                    (0..8).for_each(|k| sums[k] += (u64::from(score) | possible) & needs[k]);
                }
            }
            for (percent, sum) in percents.iter_mut().zip(sums) {
                *percent = 100.0 * f64::from(sum as u32) / f64::from((sum >> 32) as u32);
            }
        }
    }
}

/// Scores the rows. Without `table` only the sums are made.
pub fn score(
    tables: &Tables,
    responses: Arc<Responses>,
    rows: Range<usize>,
    rule: &Rule,
    table: bool,
    interrupt: &Interrupt,
) -> Result<Scored> {
    let model = tables.model;
    let skills = tables.model.lattice.skills();
    let blocks = Blocks::new(model, responses, &Selection::Rows(rows.clone()))?;
    let points = table.then(|| Points::new(model));
    let height = if table { rows.len() } else { 0 };
    let labels = vec![NO_LABEL; (3 + skills) * height];
    let numbers = vec![f64::NAN; (3 + 3 * skills) * height];
    let mut scored = Scored { labels, numbers, sums: BTreeMap::new() };
    let work = |block: &Block| Ok(score_block(tables, &blocks.responses, block, rule, points.as_ref()));
    in_order(&blocks.blocks, (1 << 20) + 8 * model.lattice.size(), interrupt, work, |block, part| {
        if table {
            place(&part.labels, block, rows.clone(), &mut scored.labels);
            place(&part.numbers, block, rows.clone(), &mut scored.numbers);
        }
        for (group, sums) in part.sums {
            scored.sums.entry(group).and_modify(|known| known.merge(&sums)).or_insert(sums);
        }
    })?;
    Ok(scored)
}

/// Copies a block's results, which lie examinee by examinee, into their rows of the columns.
fn place<T: Copy>(results: &[T], block: &Block, rows: Range<usize>, columns: &mut [T]) {
    let width = columns.len() / rows.len();
    for (results, band) in results.chunks(64 * width).zip(block.rows.chunks(64)) {
        for (i, column) in columns.chunks_exact_mut(rows.len()).enumerate() {
            band.iter()
                .enumerate()
                .for_each(|(n, &row)| column[row as usize - rows.start] = results[n * width + i]);
        }
    }
}

fn score_block(
    tables: &Tables,
    responses: &Responses,
    block: &Block,
    rule: &Rule,
    points: Option<&Points>,
) -> Scored {
    let lattice = &tables.model.lattice;
    let mut classifier = Classifier::new(tables, rule);
    let skills = lattice.skills();
    let height = points.map_or(0, |_| block.rows.len());
    let mut labels = vec![0; (3 + skills) * height];
    let mut numbers = vec![0.0; (3 + 3 * skills) * height];
    let mut sums = BTreeMap::new();
    let mut scores = Vec::new();
    let mut percents = vec![0.0; skills];
    kernel::posteriors(tables, responses, block, &mut |place, posterior| {
        let row = block.rows[place] as usize;
        let group = responses.group(row);
        let weights = Weights { sum: responses.weight(row), variance: responses.squared_weight(row) };
        classifier.classify(group, posterior);
        sums.entry(group).or_insert_with(|| Sums::zero(lattice, rule)).record(
            &classifier,
            rule,
            posterior,
            weights,
        );
        let Some(points) = points else { return };
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || points.percent_correct(responses.record(row), &mut scores, &mut percents),
        );
        let labels = &mut labels[place * (3 + skills)..];
        let numbers = &mut numbers[place * (3 + 3 * skills)..];
        let profile = classifier.decisions[PROFILE];
        let class = classifier.decisions[CLASS];
        labels[..3].copy_from_slice(&[profile.label as u32, classifier.undetermined, class.label as u32]);
        let probability = if profile.withheld { f64::NAN } else { profile.probability };
        numbers[..3].copy_from_slice(&[probability, profile.consistency, class.probability]);
        for (skill, decision) in classifier.decisions[SKILLS..].iter().enumerate() {
            labels[3 + skill] = if decision.withheld { NO_LABEL } else { decision.label as u32 };
            let (mean, variance) = match classifier.margins[skill + 1][..] {
                [_, high] => (high.min(1.0), 0.0),
                _ => classifier.moments(skill),
            };
            numbers[3 + 3 * skill..][..3].copy_from_slice(&[mean, variance.sqrt(), percents[skill]]);
        }
    });
    Scored { labels, numbers, sums }
}
