//! The gradients of the model-based indices, from simulated pairs of sittings.
//!
//! The parameters decide how likely a pair is, which its score measures, and how it is labelled.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::RngExt;

use crate::data::responses::{Responses, Sitting};
use crate::data::scores::{Scores, items_of};
use crate::inference::information::InformationRequest;
use crate::inference::information::boundaries::{Boundaries, Crossing, DENSITY};
use crate::inference::information::scores::{ItemScores, Scorer, Thinning};
use crate::inference::information::terms::{Labels, Terms};
use crate::kernel;
use crate::kernel::block::{Blocks, Selection};
use crate::math::add;
use crate::math::error::Result;
use crate::math::tasks::{Interrupt, in_order};
use crate::scoring::rule::{Method, truth};
use crate::scoring::simulate::{Responder, Urn, generator};

/// Classified, classified rightly, classified both times, and classified alike both times.
const CHANCES: usize = 4;

fn chances(labels: [Option<usize>; 2], truth: usize) -> [f64; CHANCES] {
    let share = |holds: [bool; 2]| (f64::from(holds[0]) + f64::from(holds[1])) / 2.0;
    let issued = labels.map(|label| label.is_some());
    let both = issued[0] && issued[1];
    let right = labels.map(|label| label == Some(truth));
    [share(issued), share(right), f64::from(both), f64::from(both && labels[0] == labels[1])]
}

/// One group's sums: the weight of its examinees, and then the four chances of each target.
pub struct RetestSums {
    pub totals: Vec<f64>,
    /// Totals × the item parameters and then the group's directions.
    pub gradients: Vec<f64>,
}

struct Task<'a> {
    seed: u64,
    stream: u64,
    weight: f64,
    drawn: Vec<&'a Sitting>,
}

impl InformationRequest<'_> {
    /// `sittings` are sorted by group, and `draws` has the number of pairs for each group.
    pub fn retest(
        &self,
        sittings: &[Sitting],
        draws: &[usize],
        seed: u64,
        interrupt: &Interrupt,
    ) -> Result<BTreeMap<usize, RetestSums>> {
        let batch = ((1 << 24) / self.tables.model.lattice.size()).clamp(256, 1024);
        let mut tasks = Vec::new();
        for sittings in sittings.chunk_by(|a, b| a.group == b.group) {
            // Evenly spaced points along the cumulated weights give each sitting its share of the draws.
            let weight =
                sittings.iter().map(|sitting| sitting.weight).sum::<f64>() / draws[sittings[0].group] as f64;
            let mut reached = 0.0;
            let mut drawn = Vec::new();
            for sitting in sittings {
                reached += sitting.weight;
                drawn.resize((reached / weight).round() as usize, sitting);
            }
            for drawn in drawn.chunks(batch) {
                tasks.push(Task { seed, stream: tasks.len() as u64, weight, drawn: drawn.to_vec() });
            }
        }
        let items = ItemScores::of_all(self);
        let responder = Responder::new(self.tables);
        let mut sums = BTreeMap::<usize, RetestSums>::new();
        let work = |task: &Task| self.sit_twice(&items, &responder, task);
        in_order(&tasks, 1 << 20, interrupt, work, |task, part| {
            if let Some(known) = sums.get_mut(&task.drawn[0].group) {
                add(&mut known.totals, &part.totals);
                add(&mut known.gradients, &part.gradients);
            } else {
                sums.insert(task.drawn[0].group, part);
            }
        })?;
        Ok(sums)
    }

    /// Each row's labels, and the boundaries that it is near.
    fn label(&self, blocks: &Blocks, group: usize) -> Vec<(Labels, Vec<Crossing>)> {
        let mut labelled = Vec::new();
        labelled.resize_with(blocks.responses.rows(), Default::default);
        let mut terms = Terms::new(self);
        let mut boundaries = Boundaries::new(&terms);
        let mut points = Vec::new();
        let needs_points = self.rule.method == Method::Marginal || self.tables.model.lattice.classes() > 1;
        for block in &blocks.blocks {
            kernel::posteriors(self.tables, &blocks.responses, block, &mut |place, posterior| {
                if needs_points {
                    Thinning::new(1.0 / 32.0, 0.5).of_posterior(posterior, &mut points);
                }
                terms.classify(group, posterior);
                let crossings = boundaries.near(&terms, group, posterior, &points);
                labelled[block.rows[place] as usize] = (terms.labels.clone(), crossings);
            });
        }
        labelled
    }

    fn sit_twice(&self, items: &[ItemScores], responder: &Responder, task: &Task) -> Result<RetestSums> {
        let model = self.tables.model;
        let group = task.drawn[0].group;
        let mut rng = generator(task.seed, task.stream);
        let population = Urn::new(&self.tables.priors[group]);
        let mut scores = Scores::default();
        let mut profiles = Vec::new();
        let mut responses = Vec::new();
        for sitting in &task.drawn {
            let profile = population.draw(rng.random());
            for _ in 0..2 {
                responses.clear();
                responder.respond(profile, items_of(&sitting.runs), &mut rng, |x| responses.push(x));
                scores.push(&sitting.runs, &responses)?;
            }
            profiles.push(profile);
        }
        let rows = scores.rows();
        let groups = Some(vec![group as u16; rows]);
        let responses = Responses { scores: Arc::new(scores), groups, ..Responses::default() };
        let blocks = Blocks::new(model, Arc::new(responses), &Selection::Rows(0..rows))?;
        let labelled = self.label(&blocks, group);

        // Most chances are 1, so their shortfalls are summed, and the first total is added to them last.
        let directions = &self.directions[group];
        let width = self.item_columns() + directions.count();
        let mut totals = vec![0.0; 1 + CHANCES * self.targets.len()];
        let mut gradients = vec![0.0; totals.len() * width];
        let mut scorer = Scorer::new(self, items, 0);
        let mut score = Vec::new();
        let mut slope = Vec::new();
        for (pair, (&profile, sitting)) in profiles.iter().zip(&task.drawn).enumerate() {
            let labels = [&labelled[2 * pair].0, &labelled[2 * pair + 1].0];
            let outcome = |labels: [&Labels; 2]| -> Vec<f64> {
                let of = |&target: &usize| chances(labels.map(|l| l[target]), truth(model, target, profile));
                self.targets.iter().flat_map(of).collect()
            };
            let own = outcome(labels);
            let mut add_to = |scorer: &Scorer, total: usize, factor: f64, row: &[f64]| {
                if factor != 0.0 {
                    scorer.scatter(row, task.weight * factor, &mut gradients[total * width..][..width]);
                }
            };
            scorer.lay_out(items_of(&sitting.runs), group);
            score.clear();
            score.resize(scorer.first_direction, 0.0);
            score.extend(directions.centre.iter().map(|centre| -centre));
            directions.add_values(profile, 1.0, &mut score[scorer.first_direction..]);
            for occasion in 0..2 {
                scorer.read(blocks.responses.record(2 * pair + occasion));
                scorer.add_given((profile, 1.0), &mut score, |_, _, _| {});
                for crossing in &labelled[2 * pair + occasion].1 {
                    scorer.contrast(&crossing.contrast, crossing.with_prior, &mut slope);
                    let beyond = outcome([&crossing.labels, labels[1 - occasion]]);
                    let density = DENSITY * crossing.odds.tilt(model, profile);
                    for (chance, (after, before)) in beyond.iter().zip(&own).enumerate() {
                        add_to(&scorer, 1 + chance, density * (after - before), &slope);
                    }
                }
            }
            totals[0] += task.weight;
            add_to(&scorer, 0, 1.0, &score);
            for (chance, value) in own.iter().enumerate() {
                totals[1 + chance] += task.weight * value;
                add_to(&scorer, 1 + chance, value - 1.0, &score);
            }
        }
        let (everybody, others) = gradients.split_at_mut(width);
        others.chunks_exact_mut(width.max(1)).for_each(|row| add(row, everybody));
        Ok(RetestSums { totals, gradients })
    }
}
