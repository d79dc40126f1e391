//! The examinees whom the sampler follows, with the labels that the fit gave them.

use std::sync::Arc;

use crate::data::responses::Responses;
use crate::data::scores::Scores;
use crate::kernel;
use crate::kernel::block::{Block, Blocks, Selection};
use crate::math::error::{Error, Result, require};
use crate::math::tasks::{Interrupt, in_order};
use crate::model::tables::Tables;
use crate::scoring::plausible::plausible_profiles;
use crate::scoring::rule::{Classifier, Decision, Rule, SKILLS};

pub struct Panel<'a> {
    /// The fit, with the priors that classify.
    pub(super) fit: &'a Tables<'a>,
    pub(super) rule: &'a Rule,
    /// In an order of their own, so that the order of a file's rows changes nothing.
    /// The weights sum to Kish's effective number of examinees.
    pub(super) responses: Arc<Responses>,
    /// Examinees × targets.
    pub(super) labels: Vec<u32>,
    /// For each target, the mean posterior of the labels that were issued.
    pub claimed: Vec<f64>,
}

impl<'a> Panel<'a> {
    /// Each row is one examinee, who answered something and has a weight. Rates need it `labelled`.
    pub fn new(fit: &'a Tables<'a>, rule: &'a Rule, given: &Responses) -> Result<Self> {
        let all_count = given.rows() > 0 && (0..given.rows()).all(|row| given.counts(row));
        require(all_count && given.frequencies.is_none(), Error::Responses("a row that is no examinee"))?;
        let responses = Arc::new(ordered(given)?);
        Ok(Self { fit, rule, responses, labels: Vec::new(), claimed: Vec::new() })
    }

    pub fn labelled(self, interrupt: &Interrupt) -> Result<Self> {
        let mut panel = self;
        let mut claimed = Rates::new(panel.targets());
        panel.labels = panel.classify(&panel.responses, interrupt, |row, decisions| {
            for (target, decision) in decisions.iter().enumerate().filter(|(_, decision)| !decision.withheld)
            {
                claimed.add(target, panel.responses.weight(row), decision.probability);
            }
        })?;
        panel.claimed = claimed.means();
        Ok(panel)
    }

    pub(super) fn len(&self) -> usize {
        self.responses.rows()
    }

    pub(super) fn targets(&self) -> usize {
        SKILLS + self.fit.model.lattice.skills()
    }

    pub(super) fn labels_of(&self, examinee: usize) -> &[u32] {
        &self.labels[examinee * self.targets()..][..self.targets()]
    }

    /// The examinees as a model of one group sees them.
    pub(super) fn ungrouped(&self) -> Arc<Responses> {
        Arc::new(Responses { scores: self.responses.scores.clone(), ..Responses::default() })
    }

    /// `count` profiles for each examinee, from the posteriors of the fit or of a model with one group.
    pub(super) fn plausible(
        &self,
        tables: &Tables,
        count: usize,
        seed: u64,
        interrupt: &Interrupt,
    ) -> Result<Vec<u32>> {
        let responses = if tables.model.groups() > 1 { self.responses.clone() } else { self.ungrouped() };
        plausible_profiles(tables, responses, 0..self.len(), count, seed, interrupt)
    }

    /// The fit's labels for these responses, rows × targets. `visit` sees each row's decisions.
    pub(super) fn classify(
        &self,
        responses: &Arc<Responses>,
        interrupt: &Interrupt,
        mut visit: impl FnMut(usize, &[Decision]),
    ) -> Result<Vec<u32>> {
        let targets = self.targets();
        let blocks = Blocks::new(self.fit.model, responses.clone(), &Selection::Rows(0..responses.rows()))?;
        let work = |block: &Block| {
            let mut classifier = Classifier::new(self.fit, self.rule);
            let mut decisions = vec![Decision::default(); block.rows.len() * targets];
            kernel::posteriors(self.fit, responses, block, &mut |place, posterior| {
                classifier.classify(responses.group(block.rows[place] as usize), posterior);
                decisions[place * targets..][..targets].copy_from_slice(&classifier.decisions);
            });
            Ok(decisions)
        };
        let mut labels = vec![0; responses.rows() * targets];
        in_order(&blocks.blocks, 1 << 20, interrupt, work, |block, decisions| {
            for (&row, decisions) in block.rows.iter().zip(decisions.chunks_exact(targets)) {
                visit(row as usize, decisions);
                for (label, decision) in labels[row as usize * targets..].iter_mut().zip(decisions) {
                    *label = if decision.withheld { WITHHELD } else { decision.label as u32 };
                }
            }
        })?;
        Ok(labels)
    }
}

pub(super) const WITHHELD: u32 = u32::MAX;

fn ordered(given: &Responses) -> Result<Responses> {
    let mut rows: Vec<usize> = (0..given.rows()).collect();
    let key = |row: usize| (given.group(row), given.record(row).bytes());
    rows.sort_by(|&a, &b| key(a).cmp(&key(b)).then(given.weight(a).total_cmp(&given.weight(b))));
    let mut scores = Scores::default();
    let mut unpacked = Vec::new();
    for &row in &rows {
        given.record(row).unpack(&mut unpacked);
        scores.push(given.record(row).runs(), &unpacked)?;
    }
    let total: f64 = rows.iter().map(|&row| given.weight(row)).sum();
    let squares: f64 = rows.iter().map(|&row| given.squared_weight(row)).sum();
    Ok(Responses {
        scores: Arc::new(scores),
        groups: Some(rows.iter().map(|&row| given.group(row) as u16).collect()),
        weights: Some(rows.iter().map(|&row| given.weight(row) * total / squares).collect()),
        ..Responses::default()
    })
}

/// A weighted mean for each target. It is NaN where nobody counts.
pub(super) struct Rates {
    sums: Vec<f64>,
    weights: Vec<f64>,
}

impl Rates {
    pub fn new(targets: usize) -> Self {
        Self { sums: vec![0.0; targets], weights: vec![0.0; targets] }
    }

    #[inline]
    pub fn add(&mut self, target: usize, weight: f64, value: f64) {
        self.sums[target] += weight * value;
        self.weights[target] += weight;
    }

    /// Counts whether the labels agree, for the targets on which both were issued.
    #[inline]
    pub fn compare(&mut self, weight: f64, first: &[u32], second: impl Iterator<Item = u32>) {
        for (target, (&first, second)) in first.iter().zip(second).enumerate() {
            if first != WITHHELD && second != WITHHELD {
                self.add(target, weight, f64::from(first == second));
            }
        }
    }

    pub fn means(&self) -> Vec<f64> {
        self.sums.iter().zip(&self.weights).map(|(sum, weight)| sum / weight).collect()
    }
}
