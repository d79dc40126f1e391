//! The centre of the prior of the distribution of profiles: a log-linear model, learnt from the data.
//!
//! With a_k the level of axis k less its middle level, its terms are (Σ a_k)² / 2, which makes all the
//! skills go together, each a_k and a_k², and each product a_k a_l. Their coefficients have normal priors.

use rand_pcg::Pcg64Mcg;

use super::draws::{UNBOUNDED, slice_step};
use crate::model::lattice::Lattice;

const MAIN_SD: f64 = 2.0;
/// A pair's product is what the pair has beyond the skills' common association.
const PAIR_SD: f64 = 0.5;
/// No admissible profile gets less.
const LEAST: f64 = 1e-200;

/// Which combination of levels decides a term's value.
#[derive(Clone, Copy)]
enum Key {
    SumOfSkills,
    Axis(usize),
    Pair(usize, usize),
}

struct Term {
    key: Key,
    /// By key.
    values: Vec<f64>,
    sd: f64,
}

pub struct CentreModel {
    /// Axes × profiles.
    pub levels: Vec<Vec<u16>>,
    level_sums: Vec<u16>,
    shape: Vec<usize>,
    terms: Vec<Term>,
}

pub struct Centre {
    /// It sums to 1.
    pub probabilities: Vec<f64>,
    coefficients: Vec<f64>,
}

fn centred(levels: usize) -> impl Iterator<Item = f64> {
    (0..levels).map(move |level| level as f64 - (levels - 1) as f64 / 2.0)
}

impl CentreModel {
    pub fn new(lattice: &Lattice) -> Self {
        let shape = lattice.shape.clone();
        let profiles = 0..lattice.size();
        let of_axis = |axis| profiles.clone().map(|profile| lattice.level(profile, axis) as u16).collect();
        let levels: Vec<Vec<u16>> = (0..shape.len()).map(of_axis).collect();
        let level_sums = profiles.map(|profile| levels[1..].iter().map(|axis| axis[profile]).sum()).collect();

        let mut terms = Vec::new();
        if lattice.skills() > 1 {
            let sums = shape[1..].iter().map(|levels| levels - 1).sum::<usize>() + 1;
            let values = centred(sums).map(|sum| sum * sum / 2.0).collect();
            terms.push(Term { key: Key::SumOfSkills, values, sd: MAIN_SD });
        }
        let axes: Vec<usize> = (0..shape.len()).filter(|&axis| shape[axis] > 1).collect();
        for &axis in &axes {
            for power in 1..shape[axis].min(3) as i32 {
                let values = centred(shape[axis]).map(|a| a.powi(power)).collect();
                terms.push(Term { key: Key::Axis(axis), values, sd: MAIN_SD });
            }
        }
        for (at, &second) in axes.iter().enumerate() {
            for &first in &axes[..at] {
                let products = centred(shape[first]).flat_map(|a| centred(shape[second]).map(move |b| a * b));
                terms.push(Term { key: Key::Pair(first, second), values: products.collect(), sd: PAIR_SD });
            }
        }
        Self { levels, level_sums, shape, terms }
    }

    pub fn terms(&self) -> usize {
        self.terms.len()
    }

    pub fn start(&self, uniform: &[f64]) -> Centre {
        Centre { probabilities: uniform.to_vec(), coefficients: vec![0.0; self.terms.len()] }
    }

    fn keys(&self, key: Key, keys: &mut Vec<u32>) {
        keys.clear();
        match key {
            Key::SumOfSkills => keys.extend(self.level_sums.iter().map(|&sum| u32::from(sum))),
            Key::Axis(axis) => keys.extend(self.levels[axis].iter().map(|&level| u32::from(level))),
            Key::Pair(first, second) => {
                let stride = self.shape[second] as u32;
                let pairs = self.levels[first].iter().zip(&self.levels[second]);
                keys.extend(pairs.map(|(&a, &b)| u32::from(a) * stride + u32::from(b)));
            }
        }
    }

    /// Draws each coefficient in turn, under the likelihood Π probability ^ evidence over the profiles listed.
    pub fn update(&self, centre: &mut Centre, evidence: &[(usize, f64)], rng: &mut Pcg64Mcg) {
        let total: f64 = evidence.iter().map(|(_, amount)| amount).sum();
        let mut keys = Vec::new();
        let mut masses = Vec::new();
        for (term, coefficient) in self.terms.iter().zip(&mut centre.coefficients) {
            self.keys(term.key, &mut keys);
            masses.clear();
            masses.resize(term.values.len(), 0.0);
            keys.iter().zip(&centre.probabilities).for_each(|(&key, p)| masses[key as usize] += p);
            let moment = |power: i32| -> f64 {
                let value = |profile: usize| term.values[keys[profile] as usize];
                evidence.iter().map(|&(profile, amount)| amount * value(profile).powi(power)).sum()
            };
            let sum = moment(1);
            let information = (moment(2) - sum * sum / total).max(0.0) + term.sd.powi(-2);
            let normaliser = |step: f64| -> f64 {
                masses.iter().zip(&term.values).map(|(mass, value)| mass * (step * value).exp()).sum()
            };
            let step = slice_step(rng, UNBOUNDED, 8.0 / information.sqrt(), |step| {
                step * sum - total * normaliser(step).ln() - ((*coefficient + step) / term.sd).powi(2) / 2.0
            });
            *coefficient += step;
            let scale = normaliser(step).recip();
            let factors: Vec<f64> = term.values.iter().map(|value| (step * value).exp() * scale).collect();
            for (p, &key) in centre.probabilities.iter_mut().zip(&keys).filter(|(p, _)| **p > 0.0) {
                *p = (*p * factors[key as usize]).max(LEAST);
            }
        }
    }
}
