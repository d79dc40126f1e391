//! Responses drawn from the model.

use rand::{Rng, RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;

use crate::data::scores::{Runs, answered, items_of};
use crate::math::distributions::pick;
use crate::math::solve::dot;
use crate::model::cells::CellMap;
use crate::model::tables::Tables;

/// A generator for each `stream` of a seed, so that tasks draw the same numbers on any thread.
pub fn generator(seed: u64, stream: u64) -> Pcg64Mcg {
    Pcg64Mcg::seed_from_u64(xxhash_rust::xxh3::xxh3_64_with_seed(&stream.to_le_bytes(), seed))
}

/// Draws an index in proportion to its weight.
pub struct Urn(Vec<f64>);

impl Urn {
    pub fn new(weights: &[f64]) -> Self {
        let mut cumulative = weights.to_vec();
        (1..weights.len()).for_each(|i| cumulative[i] += cumulative[i - 1]);
        Self(cumulative)
    }

    /// `uniform` lies in [0, 1).
    pub fn draw(&self, uniform: f64) -> usize {
        let (total, others) = self.0.split_last().expect("an urn is not empty");
        others.partition_point(|&below| below <= uniform * total)
    }
}

/// A few draws, for which an `Urn` is too slow to fill: it sums only stretches of the weights beforehand.
pub fn draw_few(weights: &[f64], uniforms: impl Iterator<Item = f64>) -> impl Iterator<Item = usize> {
    const STRETCH: usize = 64;
    let sums: Vec<f64> = weights.chunks(STRETCH).map(|stretch| dot(stretch, &[1.0; STRETCH])).collect();
    let total: f64 = sums.iter().sum();
    uniforms.map(move |uniform| {
        let (stretch, point) = pick(sums.iter().copied(), uniform * total);
        stretch * STRETCH + pick(weights[stretch * STRETCH..].iter().take(STRETCH).copied(), point).0
    })
}

/// Each item's cumulative probabilities, for drawing scores.
pub struct Responder<'a> {
    items: Vec<(&'a CellMap, usize, Vec<f64>)>,
    strip: usize,
}

impl<'a> Responder<'a> {
    pub fn new(tables: &Tables<'a>) -> Self {
        let model = tables.model;
        let items = tables.curves.iter().enumerate().map(|(item, curves)| {
            let steps = model.categories(item) - 1;
            let cumulative = curves
                .p
                .chunks_exact(steps + 1)
                .flat_map(|p| (1..=steps).map(|x| p[..x].iter().sum::<f64>()));
            (model.map(item), steps, cumulative.collect())
        });
        Self { items: items.collect(), strip: model.lattice.strips().columns }
    }

    /// A score on each of the items for someone with this profile.
    #[inline]
    pub fn respond(
        &self,
        profile: usize,
        items: impl Iterator<Item = usize>,
        rng: &mut Pcg64Mcg,
        mut score: impl FnMut(u8),
    ) {
        let strip = profile / self.strip;
        let column = profile % self.strip;
        items.for_each(|item| {
            let (map, steps, cumulative) = &self.items[item];
            let draw = rng.random::<f64>();
            let start = map.cell_at(strip, column) * steps;
            score(match steps {
                1 => u8::from(draw >= cumulative[start]),
                _ => cumulative[start..start + steps].iter().map(|&below| u8::from(draw >= below)).sum(),
            });
        });
    }

    /// Four independent rows of scores, end to end. They share the search for each item's cell.
    pub fn respond_four_times(&self, profile: usize, runs: &Runs, rng: &mut Pcg64Mcg, rows: &mut Vec<u8>) {
        let strip = profile / self.strip;
        let column = profile % self.strip;
        let length = answered(runs);
        rows.resize(4 * length, 0);
        for (place, item) in items_of(runs).enumerate() {
            let (map, steps, cumulative) = &self.items[item];
            let a = rng.next_u64();
            let b = rng.next_u64();
            let draws = [a, a >> 32, b, b >> 32].map(|draw| i64::from(draw as u32));
            let mut scores = [0; 4];
            for below in &cumulative[map.cell_at(strip, column) * steps..][..*steps] {
                let threshold = (below * 2f64.powi(32)) as i64;
                (0..4).for_each(|n| scores[n] += u8::from(draws[n] >= threshold));
            }
            (0..4).for_each(|n| rows[n * length + place] = scores[n]);
        }
    }
}

/// Every item's score for each profile given, examinee by examinee.
pub fn simulate_scores(tables: &Tables, profiles: &[u32], seed: u64) -> Vec<u8> {
    const TASK: usize = 1024;
    let responder = Responder::new(tables);
    let items = tables.model.items.len();
    let tasks = profiles.par_chunks(TASK).enumerate().map(|(task, profiles)| {
        let mut rng = generator(seed, task as u64);
        let mut scores = Vec::with_capacity(profiles.len() * items);
        profiles
            .iter()
            .for_each(|&profile| responder.respond(profile as usize, 0..items, &mut rng, |x| scores.push(x)));
        scores
    });
    tasks.collect::<Vec<_>>().concat()
}
