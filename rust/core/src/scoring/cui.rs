//! The sums behind the model-based indices of Cui, Gierl and Chang (2012): how often two sittings of
//! the same items classify someone rightly, and alike.
//!
//! With R(h | c) the chance that someone of profile c gets label h, and r_c the share of profile c,
//! accuracy is Σ_c r_c R(true label of c | c), and consistency is Σ_c r_c Σ_h R(h | c)².

use std::sync::Arc;

use rand::RngExt;

use crate::data::responses::{Responses, Sitting};
use crate::data::scores::{Scores, items_of};
use crate::kernel;
use crate::kernel::block::{Blocks, Selection};
use crate::math::add;
use crate::math::error::Result;
use crate::math::solve::dot;
use crate::math::tasks::{Interrupt, in_order};
use crate::model::tables::Tables;
use crate::scoring::moments::{Moments, Weights, merge};
use crate::scoring::row::NO_LABEL;
use crate::scoring::rule::{CLASS, Classifier, Decision, Rule, SKILLS, truth};
use crate::scoring::simulate::{Responder, Urn, generator};

/// For each group and target, the chances z = (classified, classified rightly, classified both times,
/// classified alike both times, 1). Outcome `DRAWS` has their sums and the simulation's second moments,
/// zero if exact. Outcome `EXAMINEES` has Σ weight × z zᵀ of the examinees' own chances.
pub type Sums = Vec<Vec<Moments>>;

/// Rough costs: of classifying one pattern, and of a whole simulation.
const CLASSIFYING_CYCLES: f64 = 250.0;
const SIMULATION_CYCLES: f64 = 1e8;
/// Enumeration holds a table of profiles × profiles.
const MOST_ENUMERATED_PROFILES: f64 = 1024.0;

const DRAWS: usize = 0;
const EXAMINEES: usize = 1;

/// What two sittings can come to: how many were classified, how many rightly, and whether alike.
const RESULTS: usize = 18;

#[inline]
fn result(labels: [u32; 2], truth: u32) -> usize {
    let issued = labels.map(|label| usize::from(label != NO_LABEL));
    let right = usize::from(labels[0] == truth) + usize::from(labels[1] == truth);
    6 * (issued[0] + issued[1]) + 2 * right + (issued[0] & usize::from(labels[0] == labels[1]))
}

fn shares(result: usize) -> [f64; 5] {
    let issued = result / 6;
    let right = result % 6 / 2;
    let alike = result % 2;
    [issued as f64 / 2.0, right as f64 / 2.0, f64::from(issued == 2), alike as f64, 1.0]
}

/// One task of a simulation: a sitting for each pair of twins, all of one group and of one weight.
struct Batch<'a> {
    stream: u64,
    weight: f64,
    sittings: Vec<&'a Sitting>,
}

pub struct Study<'a> {
    pub tables: &'a Tables<'a>,
    pub rule: &'a Rule,
    /// Sorted by group.
    pub sittings: &'a [Sitting],
    /// Numbers proportional to each group's share of examinees in each profile, groups × profiles.
    pub populations: &'a [f64],
}

impl Study<'_> {
    fn targets(&self) -> usize {
        SKILLS + self.tables.model.lattice.skills()
    }

    fn zero(&self) -> Vec<Moments> {
        vec![Moments::zero(2, 5); self.targets()]
    }

    fn population(&self, group: usize) -> &[f64] {
        let size = self.tables.model.lattice.size();
        &self.populations[group * size..][..size]
    }

    /// Whether summing over every response pattern costs no more than a simulation would.
    pub fn is_short(&self) -> bool {
        let model = self.tables.model;
        let profiles = self.tables.model.lattice.size() as f64;
        let patterns = |sitting: &Sitting| {
            items_of(&sitting.runs).map(|item| model.categories(item) as f64).product::<f64>()
        };
        let each = CLASSIFYING_CYCLES + profiles * (self.targets() + 2) as f64;
        let cycles = self.sittings.iter().map(|sitting| patterns(sitting) * each + 4.0 * profiles * profiles);
        cycles.sum::<f64>() < SIMULATION_CYCLES && profiles <= MOST_ENUMERATED_PROFILES
    }

    pub fn enumerate(&self, interrupt: &Interrupt) -> Result<Sums> {
        let mut sums = vec![self.zero(); self.tables.priors.len()];
        let work = |sitting: &Sitting| Ok(self.enumerate_sitting(sitting));
        in_order(self.sittings, 4096, interrupt, work, |sitting, part| {
            merge(&mut sums[sitting.group], &part)
        })?;
        Ok(sums)
    }

    fn enumerate_sitting(&self, sitting: &Sitting) -> Vec<Moments> {
        let model = self.tables.model;
        let size = self.tables.model.lattice.size();
        let prior = &self.tables.priors[sitting.group];
        let labels = |target: usize| {
            if target < CLASS { model.lattice.skill_profiles() } else { model.lattice.shape[target - CLASS] }
        };
        // For each target, the chance of each label given each profile.
        let mut chances: Vec<Vec<f64>> =
            (0..self.targets()).map(|target| vec![0.0; labels(target) * size]).collect();
        let by_category = |item: usize| {
            let category =
                |x: usize| (0..size).map(|profile| self.tables.probabilities(item, profile)[x]).collect();
            (0..model.categories(item)).map(category).collect()
        };
        let items: Vec<Vec<Vec<f64>>> = items_of(&sitting.runs).map(by_category).collect();
        let mut classifier = Classifier::new(self.tables, self.rule);
        let mut posterior = vec![0.0; size];
        each_pattern(&items, &mut vec![1.0; size * (items.len() + 1)], &mut |likelihood| {
            let scale = 1.0 / dot(likelihood, prior).max(f64::MIN_POSITIVE);
            posterior.iter_mut().zip(likelihood).zip(prior).for_each(|((out, l), p)| *out = l * p * scale);
            classifier.classify(sitting.group, &posterior);
            for (chances, decision) in
                chances.iter_mut().zip(&classifier.decisions).filter(|(_, decision)| !decision.withheld)
            {
                add(&mut chances[decision.label * size..], likelihood);
            }
        });
        let mut sums = self.zero();
        let population = self.population(sitting.group);
        let scale = sitting.weight / population.iter().sum::<f64>();
        for (target, chances) in chances.iter().enumerate() {
            for (profile, share) in population.iter().enumerate().filter(|(_, share)| **share > 0.0) {
                let given = || chances[profile..].iter().step_by(size);
                let classified = given().sum::<f64>();
                let right = chances[truth(model, target, profile) * size + profile];
                let z = [
                    classified,
                    right,
                    classified * classified,
                    given().map(|chance| chance * chance).sum(),
                    1.0,
                ];
                sums[target].record(DRAWS, Weights { sum: share * scale, variance: 0.0 }, z);
                sums[target].record(EXAMINEES, Weights { sum: 0.0, variance: share * scale }, z);
            }
        }
        sums
    }

    /// Draws about `draws` examinees in all, and more for the groups that would get few. They come as
    /// twins, of one profile and sitting: what twins share is how examinees differ, and the rest is chance.
    pub fn simulate(&self, draws: usize, seed: u64, interrupt: &Interrupt) -> Result<Sums> {
        let weight = |sittings: &[Sitting]| sittings.iter().map(|sitting| sitting.weight).sum::<f64>();
        let groups: Vec<&[Sitting]> = self.sittings.chunk_by(|a, b| a.group == b.group).collect();
        let total = weight(self.sittings);
        let twins = draws.div_ceil(2);
        let fewest = (twins / groups.len().max(1)).clamp(50, 2500);
        let batch = ((1 << 26) / self.tables.model.lattice.size()).clamp(16, 2048);
        let mut tasks = Vec::new();
        for sittings in groups {
            let count = ((twins as f64 * weight(sittings) / total).round() as usize).max(fewest);
            // Evenly spaced points along the cumulated weights give each sitting its share of the draws.
            let each = weight(sittings) / count as f64;
            let mut reached = 0.0;
            let mut drawn = Vec::with_capacity(count);
            for sitting in sittings {
                reached += sitting.weight;
                drawn.resize((reached / each).round() as usize, sitting);
            }
            for drawn in drawn.chunks(count.div_ceil(count.div_ceil(batch))) {
                tasks.push(Batch { stream: tasks.len() as u64, weight: each, sittings: drawn.to_vec() });
            }
        }
        let responder = Responder::new(self.tables);
        let mut sums = vec![self.zero(); self.tables.priors.len()];
        in_order(
            &tasks,
            4096,
            interrupt,
            |task| self.sit_twice(&responder, &task.sittings, task.weight, generator(seed, task.stream)),
            |task, part| merge(&mut sums[task.sittings[0].group], &part),
        )?;
        Ok(sums)
    }

    fn sit_twice(
        &self,
        responder: &Responder,
        drawn: &[&Sitting],
        weight: f64,
        mut rng: rand_pcg::Pcg64Mcg,
    ) -> Result<Vec<Moments>> {
        let model = self.tables.model;
        let group = drawn[0].group;
        let targets = self.targets();
        let population = Urn::new(self.population(group));
        let mut scores = Scores::default();
        let mut profiles = Vec::new();
        let mut four = Vec::new();
        for sitting in drawn {
            let profile = population.draw(rng.random());
            responder.respond_four_times(profile, &sitting.runs, &mut rng, &mut four);
            four.chunks_exact(four.len() / 4).try_for_each(|row| scores.push(&sitting.runs, row))?;
            profiles.push(profile);
        }
        let rows = scores.rows();
        let responses = Responses {
            scores: Arc::new(scores),
            groups: Some(vec![group as u16; rows]),
            ..Responses::default()
        };
        let blocks = Blocks::new(model, Arc::new(responses), &Selection::Rows(0..rows))?;
        let mut classifier = Classifier::new(self.tables, self.rule);
        let mut labels = vec![NO_LABEL; rows * targets];
        for block in &blocks.blocks {
            kernel::posteriors(self.tables, &blocks.responses, block, &mut |place, posterior| {
                classifier.classify(group, posterior);
                let issued =
                    |decision: &Decision| if decision.withheld { NO_LABEL } else { decision.label as u32 };
                let labels = &mut labels[block.rows[place] as usize * targets..];
                labels
                    .iter_mut()
                    .zip(&classifier.decisions)
                    .for_each(|(label, decision)| *label = issued(decision));
            });
        }
        let mut sums = self.zero();
        for (target, sums) in sums.iter_mut().enumerate() {
            let mut counts = [[0.0; RESULTS]; RESULTS];
            for (&profile, labels) in profiles.iter().zip(labels.chunks_exact(4 * targets)) {
                let truth = truth(model, target, profile) as u32;
                let twin =
                    |first: usize| result([0, 1].map(|n| labels[(first + n) * targets + target]), truth);
                counts[twin(0)][twin(2)] += 1.0;
            }
            for (at, &count) in counts.as_flattened().iter().enumerate().filter(|(_, count)| **count > 0.0) {
                let a = shares(at / RESULTS);
                let b = shares(at % RESULTS);
                let all = count * weight;
                let mean: [f64; 5] = std::array::from_fn(|i| (a[i] + b[i]) / 2.0);
                sums.record(DRAWS, Weights { sum: all, variance: all * weight }, mean);
                // mean meanᵀ − half halfᵀ = (a bᵀ + b aᵀ) / 2, whose expectation is that of the chances.
                sums.record(EXAMINEES, Weights { sum: 0.0, variance: all }, mean);
                sums.record::<5>(
                    EXAMINEES,
                    Weights { sum: 0.0, variance: -all },
                    std::array::from_fn(|i| (a[i] - b[i]) / 2.0),
                );
            }
        }
        Ok(sums)
    }
}

/// Visits the likelihood of every pattern of the items' categories. `stack` starts with the product so
/// far, and has room for one more for each item.
fn each_pattern(items: &[Vec<Vec<f64>>], stack: &mut [f64], visit: &mut impl FnMut(&[f64])) {
    let Some((categories, rest)) = items.split_first() else { return visit(stack) };
    let (so_far, stack) = stack.split_at_mut(categories[0].len());
    for category in categories {
        stack.iter_mut().zip(so_far.iter()).zip(category).for_each(|((next, a), b)| *next = a * b);
        each_pattern(rest, stack, visit);
    }
}
