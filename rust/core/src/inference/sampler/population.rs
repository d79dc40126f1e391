//! The distribution of profiles, integrated out: an examinee's prior comes from the others' profiles.
//!
//! The pooled distribution is Dirichlet(α × centre), and each group's is Dirichlet(κ × pooled). So the
//! prior of profile c is proportional to n_gc + κ (t_c + α centre_c) / (Σ t + α), where n_gc counts the
//! others in the group, and t_c = Σ_g n_gc κ / (N_g + κ) weighs the groups as in a random-effects mean.
//! With one group it is n_c + α centre_c, the urn of Blackwell and MacQueen (1973).

use pulp::Simd;
use rand::RngExt;
use rand_pcg::Pcg64Mcg;
use statrs::function::gamma::{digamma, ln_gamma};

use super::centre::{Centre, CentreModel};
use super::draws::{UNBOUNDED, slice_step};
use crate::data::responses::Responses;
use crate::math::distributions::pick;
use crate::math::simd::{dot, vectors};

/// Below this the gamma functions are not evaluated.
const LEAST_PSEUDO_COUNT: f64 = 1e-30;

pub struct Population<'a> {
    responses: &'a Responses,
    /// κ. It is not used if there is one group.
    likeness: f64,
    /// α.
    pub concentration: f64,
    centre: Centre,
    /// What an examinee of each group counts for in t.
    influence: Vec<f64>,
    /// Σ t.
    total: f64,
    /// Groups × profiles. It is empty if there is one group.
    by_group: Vec<f64>,
    /// t + α × centre.
    pooled: Vec<f64>,
    chunk_sums: Vec<f64>,
}

impl<'a> Population<'a> {
    pub fn new(responses: &'a Responses, groups: usize, likeness: f64, centre: Centre) -> Self {
        let profiles = centre.probabilities.len();
        // The last group is the unknown one.
        let mut sizes = vec![0.0; groups + 1];
        (0..responses.rows()).for_each(|row| sizes[responses.group(row)] += responses.weight(row));
        let influence: Vec<f64> =
            sizes.iter().map(|size| if groups > 1 { likeness / (size + likeness) } else { 1.0 }).collect();
        Self {
            responses,
            likeness,
            concentration: profiles as f64,
            centre,
            total: sizes.iter().zip(&influence).map(|(size, influence)| size * influence).sum(),
            influence,
            by_group: vec![0.0; if groups > 1 { sizes.len() * profiles } else { 0 }],
            pooled: vec![0.0; profiles],
            chunk_sums: Vec::new(),
        }
    }

    pub fn empty(&mut self) {
        self.by_group.fill(0.0);
        for (pooled, centre) in self.pooled.iter_mut().zip(&self.centre.probabilities) {
            *pooled = self.concentration * centre;
        }
    }

    pub fn recount(&mut self, profiles: &[u32]) {
        self.empty();
        profiles
            .iter()
            .enumerate()
            .for_each(|(examinee, &profile)| self.count(examinee, profile as usize, 1.0));
    }

    /// Adds an examinee, or with a `sign` of −1 takes one out.
    #[inline]
    pub fn count(&mut self, examinee: usize, profile: usize, sign: f64) {
        let group = self.responses.group(examinee);
        let weight = sign * self.responses.weight(examinee);
        // Rounding must not leave less than nobody.
        let nobody = self.concentration * self.centre.probabilities[profile];
        self.pooled[profile] = (self.pooled[profile] + weight * self.influence[group]).max(nobody);
        if let Some(count) = self.by_group.get_mut(group * self.pooled.len() + profile) {
            *count = (*count + weight).max(0.0);
        }
    }

    fn prior(&self, examinee: usize) -> Prior<'_> {
        let profiles = self.pooled.len();
        let start = self.responses.group(examinee) * profiles;
        Prior {
            group: self.by_group.get(start..start + profiles),
            pooled: &self.pooled,
            scale: if self.by_group.is_empty() {
                1.0
            } else {
                self.likeness / (self.total + self.concentration)
            },
        }
    }

    /// A profile from the posterior of an examinee who has been taken out.
    #[inline]
    pub fn draw(&mut self, examinee: usize, likelihood: &[f64], rng: &mut Pcg64Mcg) -> usize {
        let mut chunk_sums = std::mem::take(&mut self.chunk_sums);
        let profile = draw(&self.prior(examinee), likelihood, rng.random(), &mut chunk_sums);
        self.chunk_sums = chunk_sums;
        profile
    }

    /// Likewise among some profiles that are equally likely to give the responses.
    pub fn draw_among(&self, examinee: usize, profiles: &[u32], rng: &mut Pcg64Mcg) -> usize {
        let prior = self.prior(examinee);
        let chances = || profiles.iter().map(|&profile| prior.of(profile as usize));
        profiles[pick(chances(), rng.random::<f64>() * chances().sum::<f64>()).0] as usize
    }

    /// Likewise among some profiles with their log-likelihoods, which it overwrites. It returns the place of
    /// the one that it drew.
    pub fn draw_by_log_likelihood(
        &self,
        examinee: usize,
        candidates: &mut [(usize, f64)],
        rng: &mut Pcg64Mcg,
    ) -> usize {
        let prior = self.prior(examinee);
        let largest = candidates
            .iter()
            .filter(|(profile, _)| prior.of(*profile) > 0.0)
            .fold(f64::MIN, |largest, &(_, value)| largest.max(value));
        for (profile, value) in &mut *candidates {
            *value = prior.of(*profile) * if *value < largest { (*value - largest).exp() } else { 1.0 };
        }
        let chances = || candidates.iter().map(|&(_, chance)| chance);
        pick(chances(), rng.random::<f64>() * chances().sum::<f64>()).0
    }

    /// Draws α from its Dirichlet-multinomial likelihood under the prior (α + profiles)⁻², and then the
    /// centre from the expected number of times that each profile was drawn from it (Antoniak, 1974).
    pub fn learn(&mut self, model: &CentreModel, profiles: &[u32], rng: &mut Pcg64Mcg) {
        let mut tallies = vec![0.0; self.pooled.len()];
        for (examinee, &profile) in profiles.iter().enumerate() {
            tallies[profile as usize] +=
                self.responses.weight(examinee) * self.influence[self.responses.group(examinee)];
        }
        let occupied: Vec<(usize, f64)> = tallies.into_iter().enumerate().filter(|(_, t)| *t > 0.0).collect();
        let pseudo_count =
            |alpha: f64, profile: usize| (alpha * self.centre.probabilities[profile]).max(LEAST_PSEUDO_COUNT);
        let step = slice_step(rng, UNBOUNDED, 3.0, |step| {
            let alpha = self.concentration * step.exp();
            let rising = |start: f64, count: f64| ln_gamma(start + count) - ln_gamma(start);
            let cells: f64 =
                occupied.iter().map(|&(profile, t)| rising(pseudo_count(alpha, profile), t)).sum();
            cells - rising(alpha, self.total) + step - 2.0 * (alpha + self.pooled.len() as f64).ln()
        });
        let alpha = self.concentration * step.exp();
        let from_centre = |&(profile, t): &(usize, f64)| {
            let prior = pseudo_count(alpha, profile);
            (profile, (prior * (digamma(prior + t) - digamma(prior))).min(t))
        };
        let evidence: Vec<(usize, f64)> = occupied.iter().map(from_centre).collect();
        self.concentration = alpha;
        model.update(&mut self.centre, &evidence, rng);
        self.recount(profiles);
    }
}

/// Proportional to an examinee's prior: group + scale × pooled.
struct Prior<'a> {
    group: Option<&'a [f64]>,
    pooled: &'a [f64],
    scale: f64,
}

impl Prior<'_> {
    #[inline(always)]
    fn of(&self, profile: usize) -> f64 {
        self.group.map_or(0.0, |group| group[profile]) + self.scale * self.pooled[profile]
    }
}

/// Picks a chunk of the lattice by vector sums, and then a profile within it.
#[pulp::with_simd(draw = vectors())]
#[inline(always)]
fn draw_with<'a, 'p, S: Simd>(
    simd: S,
    prior: &'a Prior<'p>,
    likelihood: &'a [f64],
    uniform: f64,
    chunk_sums: &'a mut Vec<f64>,
) -> usize {
    let length = if likelihood.len() > 1024 { 256 } else { 32 };
    chunk_sums.clear();
    for (chunk, likelihood) in likelihood.chunks(length).enumerate() {
        let profiles = chunk * length..chunk * length + likelihood.len();
        let mut sum = prior.scale * dot(simd, likelihood, &prior.pooled[profiles.clone()]);
        if let Some(group) = prior.group {
            sum += dot(simd, likelihood, &group[profiles]);
        }
        chunk_sums.push(sum);
    }
    let (chunk, point) = pick(chunk_sums.iter().copied(), uniform * chunk_sums.iter().sum::<f64>());
    let profiles = chunk * length..likelihood.len().min((chunk + 1) * length);
    chunk * length + pick(profiles.map(|profile| likelihood[profile] * prior.of(profile)), point).0
}
