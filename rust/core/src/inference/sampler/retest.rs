//! Second sittings. The first is the real one, and the second repeats its items. The fit classifies both.

use std::sync::Arc;

use rand_pcg::Pcg64Mcg;

use super::panel::{Panel, Rates};
use crate::data::responses::Responses;
use crate::data::scores::{Scores, items_of};
use crate::math::error::{Error, Result, require};
use crate::math::tasks::Interrupt;
use crate::model::tables::Tables;
use crate::scoring::simulate::{Responder, generator};

/// About `draws` sittings in all, spread evenly over the examinees and over `worlds` draws of the truth.
pub(super) struct SecondSittings<'a> {
    panel: &'a Panel<'a>,
    worlds: usize,
    in_each_world: usize,
    scores: Scores,
    examinees: Vec<usize>,
    rng: Pcg64Mcg,
}

impl<'a> SecondSittings<'a> {
    pub fn new(panel: &'a Panel<'a>, draws: usize, worlds: usize, seed: u64) -> Self {
        Self {
            panel,
            worlds,
            in_each_world: draws.div_ceil(worlds),
            scores: Scores::default(),
            examinees: Vec::new(),
            rng: generator(seed, u64::MAX),
        }
    }

    /// Adds the sittings of one world, in which the items and each examinee's profile are as given.
    pub fn sit(&mut self, world: usize, items: &Responder, profile: impl Fn(usize) -> u32) -> Result<()> {
        let mut scores = Vec::new();
        for draw in 0..self.in_each_world {
            let examinee =
                (draw * self.worlds + world) * self.panel.len() / (self.in_each_world * self.worlds);
            let runs = self.panel.responses.record(examinee).runs();
            scores.clear();
            items.respond(profile(examinee) as usize, items_of(runs), &mut self.rng, |x| scores.push(x));
            self.scores.push(runs, &scores)?;
            self.examinees.push(examinee);
        }
        Ok(())
    }

    /// For each target, the share classified alike among those classified both times.
    pub fn agreement(self, interrupt: &Interrupt) -> Result<Vec<f64>> {
        let Self { panel, scores, examinees, .. } = self;
        let groups = examinees.iter().map(|&examinee| panel.responses.group(examinee) as u16).collect();
        let responses = Responses { scores: Arc::new(scores), groups: Some(groups), ..Responses::default() };
        let labels = panel.classify(&Arc::new(responses), interrupt, |_, _| ())?;
        let mut rates = Rates::new(panel.targets());
        for (&examinee, again) in examinees.iter().zip(labels.chunks_exact(panel.targets())) {
            rates.compare(panel.responses.weight(examinee), panel.labels_of(examinee), again.iter().copied());
        }
        Ok(rates.means())
    }
}

impl Panel<'_> {
    /// Each target's retest rate if `truth`, a model of the same items, gave the responses.
    pub fn retest(&self, truth: &Tables, draws: usize, seed: u64, interrupt: &Interrupt) -> Result<Vec<f64>> {
        require(truth.curves.len() == self.fit.curves.len(), Error::Model("the number of items"))?;
        let worlds = draws.div_ceil(self.len());
        let profiles = self.plausible(truth, worlds, seed, interrupt)?;
        let items = Responder::new(truth);
        let mut sittings = SecondSittings::new(self, draws, worlds, seed);
        for world in 0..worlds {
            sittings.sit(world, &items, |examinee| profiles[examinee * worlds + world])?;
        }
        sittings.agreement(interrupt)
    }

    /// The evidence, as a z statistic, that the items of a skill go together even within a profile, as they
    /// do if the skill is a matter of degree. It is the score test of a variance component for the skills:
    /// the mean of Σ over skills Σ over pairs of their items of the product of the residuals.
    pub fn residual_dependence(&self, seed: u64, interrupt: &Interrupt) -> Result<f64> {
        const PROFILES: usize = 4;
        let model = self.fit.model;
        let profiles = self.plausible(self.fit, PROFILES, seed, interrupt)?;
        let mut by_axis = vec![0.0; model.lattice.shape.len()];
        let mut scratch = Vec::new();
        let mut sum = 0.0;
        let mut squares = 0.0;
        for (examinee, profiles) in profiles.chunks_exact(PROFILES).enumerate() {
            let mut products = 0.0;
            for repeated in profiles.chunk_by(|a, b| a == b) {
                by_axis.fill(0.0);
                for (item, x) in self.responses.record(examinee).responses(&mut scratch) {
                    let p = self.fit.probabilities(item, repeated[0] as usize);
                    let residual = x as f64 - p.iter().enumerate().map(|(x, p)| x as f64 * p).sum::<f64>();
                    for &axis in &model.design(item).axes {
                        products += repeated.len() as f64 * residual * by_axis[axis];
                        by_axis[axis] += residual;
                    }
                }
            }
            let term = self.responses.weight(examinee) * products;
            sum += term;
            squares += term * term;
        }
        Ok(sum / squares.sqrt().max(f64::MIN_POSITIVE))
    }
}
