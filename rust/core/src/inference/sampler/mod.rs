//! The real hit rate and retest rate of a fit's labels, by Gibbs sampling.
//!
//! Wang's index judges the labels by the very estimate that chose them, and so is too high. Here the labels
//! stay, while the profiles, the items and the population are drawn from their joint posterior. The share of
//! the drawn profiles that match the labels is a draw of the real hit rate.
//!
//! A sweep takes the likelihoods from the usual kernels, draws each profile in turn (`population`), and then
//! the items (`items`). Two chains run, each on one thread with a generator of its own.

mod answers;
mod centre;
mod curve;
mod draws;
mod items;
pub mod panel;
mod population;
mod retest;

use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;

use crate::kernel;
use crate::kernel::block::{Blocks, Selection};
use crate::math::error::Result;
use crate::math::tasks::Interrupt;
use crate::model::Model;
use crate::model::item::Curves;
use crate::model::tables::Tables;
use crate::scoring::simulate::{Responder, generator};
use answers::{Answers, Walk};
use centre::CentreModel;
use items::{ItemModel, Items};
use panel::{Panel, Rates};
use population::Population;
use retest::SecondSittings;

const CHAINS: u64 = 2;
/// The chains double in length from the first figure until they agree, or the work or the last is reached.
const FIRST_SWEEPS: usize = 60;
const MOST_SWEEPS: usize = 960;
/// However costly a sweep is, a chain has this many.
const FEWEST_SWEEPS: usize = 30;
/// The cycles that one chain may take: about a third of a second.
const WORK: f64 = 1e9;
/// The chains agree if the error of each mean is below the larger of these: the second is in posterior SDs.
const TOLERANCE: f64 = 0.002;
const RELATIVE_TOLERANCE: f64 = 0.2;
/// Every so many sweeps are kept for the second sittings.
const KEPT_EVERY: usize = 5;
/// Drawing among this many profiles costs about as much as drawing each skill in turn.
const PROFILES_A_SWEEP: usize = 1024;
/// The longest step of an item, in its standard deviations given the profiles.
const STEP: f64 = 8.0;

pub struct SamplerRequest<'a> {
    /// The estimate behind the panel's fit.
    pub parameters: &'a [f64],
    /// How alike the groups are: κ, the number of examinees that the pooled distribution counts for.
    pub likeness: f64,
    /// The number of second sittings.
    pub draws: usize,
    pub seed: u64,
    /// The share of the usual work that will do, as when the gap of a sample will be scaled down.
    pub effort: f64,
}

/// Each list has an entry for each target of classification.
pub struct RealRates {
    /// The posterior mean and variance of the hit rate.
    pub hit_rate: Vec<f64>,
    pub variance: Vec<f64>,
    /// It is empty if no second sitting was asked for.
    pub retest_rate: Vec<f64>,
    /// Of each chain. The first third are dropped.
    pub sweeps: usize,
}

/// What the chains share.
struct Sampler<'a> {
    panel: &'a Panel<'a>,
    model: &'a Model,
    /// Without groups, so that under the uniform prior a kernel gives the likelihoods.
    blocks: Blocks,
    uniform: Vec<f64>,
    centre: &'a CentreModel,
    answers: Answers<'a>,
    items: ItemModel<'a>,
    /// The profiles of each equivalence class. It is empty if the items tell all profiles apart.
    equivalent: Vec<Vec<u32>>,
}

struct Chain<'a> {
    sampler: &'a Sampler<'a>,
    rng: Pcg64Mcg,
    profiles: Vec<u32>,
    /// The items' cells × categories under those profiles.
    counts: Vec<f64>,
    items: Items,
    population: Population<'a>,
    /// Sweeps × targets.
    hit_rates: Vec<Vec<f64>>,
    /// The items and the profiles after every `KEPT_EVERY` sweeps.
    kept: Vec<(Vec<Curves>, Vec<u32>)>,
}

pub fn real_rates(panel: &Panel, request: &SamplerRequest, interrupt: &Interrupt) -> Result<RealRates> {
    let profiles = panel.plausible(panel.fit, 1, request.seed, interrupt)?;
    let centre = CentreModel::new(&panel.fit.model.lattice);
    let answers = Answers::new(panel, &centre.levels);
    let counts = answers.counts(&profiles);
    let sampler = Sampler::new(panel, (&centre, answers), request.parameters, &counts)?;
    let start = |number| Chain::new(&sampler, request, number, profiles.clone(), counts.clone());
    let mut chains: Vec<Chain> = (0..CHAINS).into_par_iter().map(start).collect();

    let most = ((request.effort * WORK / sampler.cycles()) as usize).clamp(FEWEST_SWEEPS, MOST_SWEEPS);
    let mut sweeps = FIRST_SWEEPS.min(most);
    let summaries = loop {
        chains.par_iter_mut().try_for_each(|chain| chain.run_to(sweeps, interrupt))?;
        let summaries: Vec<Summary> =
            (0..panel.targets()).map(|target| Summary::new(&chains, target)).collect();
        if sweeps == most || !summaries.iter().any(Summary::is_rough) {
            break summaries;
        }
        sweeps = most.min(2 * sweeps);
    };

    let mut retest_rate = Vec::new();
    if request.draws > 0 {
        let worlds: Vec<_> = chains.iter().flat_map(|chain| &chain.kept[chain.kept.len() / 3..]).collect();
        let mut sittings = SecondSittings::new(panel, request.draws, worlds.len(), request.seed);
        for (world, (curves, profiles)) in worlds.into_iter().enumerate() {
            let tables = Tables::of(sampler.model, curves.clone(), Vec::new());
            sittings.sit(world, &Responder::new(&tables), |examinee| profiles[examinee])?;
        }
        retest_rate = sittings.agreement(interrupt)?;
    }
    Ok(RealRates {
        hit_rate: summaries.iter().map(|summary| summary.mean).collect(),
        variance: summaries.iter().map(|summary| summary.variance).collect(),
        retest_rate,
        sweeps,
    })
}

impl<'a> Sampler<'a> {
    fn new(
        panel: &'a Panel<'a>,
        (centre, answers): (&'a CentreModel, Answers<'a>),
        parameters: &[f64],
        counts: &[f64],
    ) -> Result<Self> {
        let model = panel.fit.model;
        let lattice = &model.lattice;
        let admissible = || (0..lattice.size()).filter(|&profile| lattice.admits(profile));
        let mut uniform = vec![0.0; lattice.size()];
        let share = (admissible().count() as f64).recip();
        admissible().for_each(|profile| uniform[profile] = share);
        let mut equivalent = Vec::new();
        if model.equivalence.merges() {
            equivalent.resize(model.equivalence.first.len(), Vec::new());
            admissible().for_each(|profile| {
                equivalent[model.equivalence.class[profile] as usize].push(profile as u32)
            });
        }
        Ok(Self {
            blocks: Blocks::new(model, panel.ungrouped(), &Selection::Rows(0..panel.len()))?,
            items: ItemModel::new(panel.fit, parameters, counts, &centre.levels),
            panel,
            model,
            uniform,
            centre,
            answers,
            equivalent,
        })
    }

    /// On a large lattice only some sweeps draw whole profiles, and the others one skill at a time.
    fn whole_draws_every(&self) -> usize {
        (self.model.lattice.size() / PROFILES_A_SWEEP).max(1)
    }

    /// Roughly what a sweep of whole profiles costs.
    fn cycles(&self) -> f64 {
        let profiles = self.model.lattice.size() as f64;
        let draws = self.panel.len() as f64 * (300.0 + 0.7 * profiles);
        self.blocks.cycles
            + draws
            + 400.0 * self.items.moves() as f64
            + 3.0 * profiles * self.centre.terms() as f64
    }
}

impl<'a> Chain<'a> {
    /// Both chains start from profiles that the fit finds plausible. The second then forgets how often
    /// the fit expects each, which is where a fit is most apt to follow its sample.
    fn new(
        sampler: &'a Sampler<'a>,
        request: &SamplerRequest,
        number: u64,
        profiles: Vec<u32>,
        counts: Vec<f64>,
    ) -> Self {
        const SETTLING: usize = 8;
        let mut rng = generator(!request.seed, number);
        let responses = &sampler.panel.responses;
        let centre = sampler.centre.start(&sampler.uniform);
        let mut population = Population::new(responses, sampler.model.groups(), request.likeness, centre);
        let mut items = sampler.items.start();
        let examinees = responses.rows() as f64;
        for _ in 0..SETTLING {
            sampler.items.update(&mut items, &counts, STEP + 2.0 * examinees.sqrt(), false, &mut rng);
            population.learn(sampler.centre, &profiles, &mut rng);
        }
        if number > 0 {
            population.concentration += 5.0 * examinees;
            population.recount(&profiles);
        }
        Self { sampler, rng, profiles, counts, items, population, hit_rates: Vec::new(), kept: Vec::new() }
    }

    fn run_to(&mut self, sweeps: usize, interrupt: &Interrupt) -> Result<()> {
        let sampler = self.sampler;
        for sweep in self.hit_rates.len() + 1..=sweeps {
            if sweep % sampler.whole_draws_every() == 0 {
                self.draw_profiles(interrupt)?;
            } else {
                self.draw_levels(interrupt)?;
            }
            self.split_classes();
            self.hit_rates.push(self.hit_rate());
            sampler.items.update(&mut self.items, &self.counts, STEP, true, &mut self.rng);
            if sweep % 2 == 0 {
                self.population.learn(sampler.centre, &self.profiles, &mut self.rng);
            }
            if sweep % KEPT_EVERY == 0 {
                self.kept.push((self.items.curves.clone(), self.profiles.clone()));
            }
        }
        Ok(())
    }

    fn draw_profiles(&mut self, interrupt: &Interrupt) -> Result<()> {
        let Sampler { model, blocks, uniform, answers, .. } = self.sampler;
        let tables = Tables::of(model, self.items.curves.clone(), vec![uniform.clone()]);
        for block in &blocks.blocks {
            interrupt.check()?;
            kernel::posteriors(&tables, &blocks.responses, block, &mut |place, likelihood| {
                let examinee = block.rows[place] as usize;
                let before = self.profiles[examinee] as usize;
                self.population.count(examinee, before, -1.0);
                let after = self.population.draw(examinee, likelihood, &mut self.rng);
                self.population.count(examinee, after, 1.0);
                if after != before {
                    self.profiles[examinee] = after as u32;
                    answers.recount(examinee, [before, after], &mut self.counts);
                }
            });
        }
        Ok(())
    }

    /// Draws each skill's level given the others, at a cost that does not grow with the lattice.
    fn draw_levels(&mut self, interrupt: &Interrupt) -> Result<()> {
        let Sampler { panel, model, answers, .. } = self.sampler;
        let log_p: Vec<f64> = self.items.curves.iter().flat_map(|curves| &curves.log_p).copied().collect();
        let mut walk = Walk::new(answers);
        let mut candidates = Vec::new();
        for examinee in 0..panel.len() {
            interrupt.check()?;
            let before = self.profiles[examinee] as usize;
            self.population.count(examinee, before, -1.0);
            walk.begin(examinee, before);
            let mut after = before;
            for (axis, &levels) in model.lattice.shape.iter().enumerate().filter(|(_, levels)| **levels > 1) {
                let stride = model.lattice.stride(axis);
                let level = answers.level(before, axis);
                let lowest = after - level * stride;
                let candidate =
                    |to: usize| (lowest + to * stride, walk.log_likelihood(axis, [level, to], &log_p));
                candidates.clear();
                candidates.extend((0..levels).map(candidate));
                let drawn = self.population.draw_by_log_likelihood(examinee, &mut candidates, &mut self.rng);
                if drawn != level {
                    walk.step(axis, [level, drawn]);
                    after = lowest + drawn * stride;
                }
            }
            self.population.count(examinee, after, 1.0);
            if after != before {
                self.profiles[examinee] = after as u32;
                answers.recount(examinee, [before, after], &mut self.counts);
            }
        }
        Ok(())
    }

    /// Deals each equivalence class's examinees anew among its profiles. The responses say nothing of that
    /// split, and one examinee at a time would take thousands of sweeps to explore it.
    fn split_classes(&mut self) {
        let Sampler { model, equivalent, .. } = self.sampler;
        if equivalent.is_empty() {
            return;
        }
        self.population.empty();
        for (examinee, profile) in self.profiles.iter_mut().enumerate() {
            let members = &equivalent[model.equivalence.class[*profile as usize] as usize];
            *profile = self.population.draw_among(examinee, members, &mut self.rng) as u32;
            self.population.count(examinee, *profile as usize, 1.0);
        }
    }

    fn hit_rate(&self) -> Vec<f64> {
        let Sampler { panel, model, centre, .. } = self.sampler;
        let mut rates = Rates::new(panel.targets());
        for (examinee, &profile) in self.profiles.iter().enumerate() {
            // In the order of the targets: the profile, its equivalence class, and each axis.
            let skills = profile % model.lattice.skill_profiles() as u32;
            let levels = centre.levels.iter().map(|levels| u32::from(levels[profile as usize]));
            let truths = [skills, model.equivalence.class[skills as usize]].into_iter().chain(levels);
            rates.compare(panel.responses.weight(examinee), panel.labels_of(examinee), truths);
        }
        rates.means()
    }
}

/// One target's hit rates over the sweeps that count.
struct Summary {
    mean: f64,
    variance: f64,
    /// Of the mean, from the means of batches of sweeps.
    error: f64,
}

impl Summary {
    fn new(chains: &[Chain], target: usize) -> Self {
        const BATCHES: usize = 4;
        let sweeps = chains[0].hit_rates.len();
        let batch = 2 * sweeps / 3 / BATCHES;
        let counted = chains.iter().flat_map(|chain| &chain.hit_rates[sweeps - BATCHES * batch..]);
        let rates: Vec<f64> = counted.map(|rates| rates[target]).collect();
        let mean_of = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
        let mean = mean_of(&rates);
        let variance_of = |values: &[f64]| {
            values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len() - 1) as f64
        };
        let batches: Vec<f64> = rates.chunks(batch).map(mean_of).collect();
        Self {
            mean,
            variance: variance_of(&rates),
            error: (variance_of(&batches) / batches.len() as f64).sqrt(),
        }
    }

    fn is_rough(&self) -> bool {
        self.error > TOLERANCE.max(RELATIVE_TOLERANCE * self.variance.sqrt())
    }
}
