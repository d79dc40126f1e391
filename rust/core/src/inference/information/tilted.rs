//! An examinee's scores and derivatives under a latent regression.
//!
//! The score of a skill's coefficients is z × h, with h = precision × (features − their prior mean). The
//! Hessian is the scores' posterior covariance less their prior covariance, and each of its blocks with the
//! coefficients is z times something that does not involve z. So it takes one row of a matrix product an
//! examinee, however many points the posterior has.

use pulp::Simd;

use crate::data::responses::Responses;
use crate::inference::information::InformationRequest;
use crate::inference::information::arrow::{Gram, Triangle};
use crate::inference::information::scores::{DirectionValues, Directions, Point, Scorer, Thinning};
use crate::kernel::Conditioner;
use crate::math::simd::{Aligned, Strided, matmul, vectors, zeros};
use crate::math::solve::{Square, dot};

/// The rows that wait for one matrix product.
const TILE: usize = 64;
/// That product takes so many columns at a time, to keep them in the cache.
const PANEL: usize = 32;

pub(super) struct Tilted<'a> {
    request: &'a InformationRequest<'a>,
    conditioner: Conditioner<'a>,
    /// z, measured from the request's origins.
    covariates: Vec<f64>,
    fine: Vec<Point>,
    prior: Vec<Point>,
    posterior_means: Vec<f64>,
    prior_means: Vec<f64>,
    /// Directions × skills: what a direction adds to the shifts.
    through_shifts: Vec<f64>,
    /// The mean of each direction under the examinee's prior.
    pub centre: Vec<f64>,
    features: Vec<f64>,
    scaled: Vec<f64>,
    /// Skills × the places of a row: posterior less prior covariance of h with the other scores.
    with_others: Vec<f64>,
    with_itself: Square,
}

/// The sums over a run of examinees whose rows are laid out alike.
pub(super) struct TiltedRun {
    /// What the directions' block has beside their posterior covariance.
    directions: Gram,
    covariates: Aligned,
    /// Each examinee's `with_others`, and then z × each entry of `with_itself`'s lower triangle, in panels.
    panels: Vec<Aligned>,
    /// Covariates × those, in panels.
    sums: Vec<Aligned>,
    row: Vec<f64>,
    waiting: usize,
}

impl TiltedRun {
    pub fn new(scorer: &Scorer, tilted: &Tilted) -> Self {
        let (skills, covariates) = (tilted.features.len(), tilted.covariates.len());
        let width = skills * scorer.first_coefficient + skills * (skills + 1) / 2 * covariates;
        let padded = covariates.next_multiple_of(4);
        let panels = |rows: usize| (0..width.div_ceil(PANEL)).map(|_| zeros(rows * PANEL)).collect();
        Self {
            directions: Gram::new(scorer.directions().count()),
            covariates: zeros(TILE * padded),
            panels: panels(TILE),
            sums: panels(padded),
            row: Vec::with_capacity(width),
            waiting: 0,
        }
    }

    fn push(&mut self, weight: f64, covariates: &[f64]) {
        let padded = &mut self.covariates[self.waiting * covariates.len().next_multiple_of(4)..];
        padded.iter_mut().zip(covariates).for_each(|(entry, z)| *entry = weight * z);
        for (panel, values) in self.panels.iter_mut().zip(self.row.chunks(PANEL)) {
            panel[self.waiting * PANEL..][..values.len()].copy_from_slice(values);
        }
        self.waiting += 1;
        if self.waiting == TILE {
            add_products(self);
        }
    }

    pub fn drain(mut self, scorer: &Scorer, skills: usize, into: &mut Triangle) {
        add_products(&mut self);
        let (others, coefficients) = scorer.columns.split_at(scorer.first_coefficient);
        self.directions.drain(&others[scorer.first_direction..], into);
        let covariates = coefficients.len() / skills;
        let of_skill = |skill: usize| &coefficients[skill * covariates..][..covariates];
        for p in 0..covariates {
            let mut sums = self.sums.iter().flat_map(|panel| &panel[p * PANEL..][..PANEL]);
            for skill in 0..skills {
                others
                    .iter()
                    .zip(&mut sums)
                    .for_each(|(&other, &sum)| into.add(of_skill(skill)[p], other, sum));
            }
            for (skill, second) in (0..skills).flat_map(|k| (0..=k).map(move |l| (k, l))) {
                for (q, (&column, &sum)) in of_skill(second).iter().zip(&mut sums).enumerate() {
                    if second < skill || q <= p {
                        into.add(of_skill(skill)[p], column, sum);
                    }
                }
            }
        }
    }
}

#[allow(clippy::needless_lifetimes, reason = "pulp's macro cannot take an elided lifetime")]
#[pulp::with_simd(add_products = vectors())]
#[inline(always)]
fn add_products_with<'a, S: Simd>(simd: S, run: &'a mut TiltedRun) {
    let rows = std::mem::take(&mut run.waiting);
    let left = Strided { values: &run.covariates, strides: [1, run.covariates.len() / TILE] };
    for (sums, panel) in run.sums.iter_mut().zip(&run.panels).filter(|_| rows > 0) {
        matmul::<S, true>(simd, sums, left, &panel[..rows * PANEL], PANEL);
    }
}

#[pulp::with_simd(condition = vectors())]
#[inline(always)]
fn condition_with<'a, 'b, S: Simd>(
    simd: S,
    this: &'a mut Tilted<'b>,
    responses: &'a Responses,
    row: usize,
    posterior: &'a [f64],
) {
    this.conditioner.condition(simd, responses, row);
    this.conditioner.feature_sums(simd, None, &mut this.prior_means);
    this.conditioner.feature_sums(simd, Some(posterior), &mut this.posterior_means);
}

impl<'a> Tilted<'a> {
    /// None for a model without covariates, or if the parameters are taken as known.
    pub fn new(request: &'a InformationRequest<'a>) -> Option<Self> {
        let conditioner = Conditioner::new(request.tables)?;
        request.columns[conditioner.tilt.coefficients.start]?;
        let skills = conditioner.tilt.skills();
        Some(Self {
            request,
            covariates: conditioner.covariates.clone(),
            conditioner,
            fine: Vec::new(),
            prior: Vec::new(),
            posterior_means: vec![0.0; skills],
            prior_means: vec![0.0; skills],
            through_shifts: Vec::new(),
            centre: Vec::new(),
            features: vec![0.0; skills],
            scaled: vec![0.0; skills],
            with_others: Vec::new(),
            with_itself: Square::zero(skills),
        })
    }

    pub fn skills(&self) -> usize {
        self.features.len()
    }

    /// Turns the examinee's score under the group's prior into that under their own. The `uniforms` thin it.
    pub fn read(
        &mut self,
        scorer: &Scorer,
        (responses, row): (&Responses, usize),
        posterior: &[f64],
        uniforms: [f64; 2],
        score: &mut Vec<f64>,
    ) {
        condition(self, responses, row, posterior);
        self.covariates.copy_from_slice(&self.conditioner.covariates);
        self.covariates.iter_mut().zip(self.request.origins).for_each(|(z, origin)| *z -= origin);
        let prior = &self.conditioner.probabilities;
        Thinning::new(self.request.fine_step, uniforms[0]).of_posterior(prior, &mut self.fine);
        Thinning::new(self.request.coarse_step, uniforms[1]).of_points(&self.fine, &mut self.prior);

        let directions = scorer.directions();
        let skills = self.skills();
        self.through_shifts.clear();
        let tangents = directions.precisions.chunks_exact(skills);
        self.through_shifts.extend(tangents.map(|row| dot(row, &self.conditioner.predicted)));
        self.centre.clear();
        self.centre.resize(directions.count(), 0.0);
        self.fine.iter().for_each(|&(profile, p)| directions.add_values(profile, p, &mut self.centre));
        add_through(&self.through_shifts, &self.prior_means, &mut self.centre);
        let of_directions = &mut score[scorer.first_direction..];
        add_through(&self.through_shifts, &self.posterior_means, of_directions);
        for ((score, of_group), of_examinee) in
            of_directions.iter_mut().zip(directions.centre).zip(&self.centre)
        {
            *score += of_group - of_examinee;
        }

        for ((gap, posterior), prior) in
            self.features.iter_mut().zip(&self.posterior_means).zip(&self.prior_means)
        {
            *gap = posterior - prior;
        }
        self.conditioner.scaled(&self.features, &mut self.scaled);
        score.extend(self.scaled.iter().flat_map(|h| self.covariates.iter().map(move |z| h * z)));
        self.with_others.clear();
        self.with_others.resize(skills * scorer.first_coefficient, 0.0);
        self.with_itself.values.fill(0.0);
    }

    /// Adds the coefficients' part in the gradient of a log odds between two sets of profiles.
    pub fn contrast(&mut self, contrast: &[Point], gradient: &mut [f64]) {
        for &(profile, factor) in contrast {
            self.conditioner.tilt.features_of(profile, &mut self.features);
            self.conditioner.scaled(&self.features, &mut self.scaled);
            for (row, h) in gradient.chunks_exact_mut(self.covariates.len()).zip(&self.scaled) {
                row.iter_mut().zip(&self.covariates).for_each(|(sum, z)| *sum += factor * h * z);
            }
        }
    }

    /// Adds to the directions what they change at a profile through the shifts.
    pub fn add_through_shifts(&mut self, profile: usize, directions: &mut [f64]) {
        self.conditioner.tilt.features_of(profile, &mut self.features);
        add_through(&self.through_shifts, &self.features, directions);
    }

    /// Adds a point of the posterior, at which the other scores have these deviations from their means.
    pub fn add_posterior_point(&mut self, scorer: &Scorer, point: Point, deviations: &[f64]) {
        self.add_point(scorer, point, true, (0, deviations));
    }

    /// `deviations` are those of a row's places from `first` on. A point of the prior has a negative `p`.
    fn add_point(&mut self, scorer: &Scorer, (profile, p): Point, posterior: bool, at: (usize, &[f64])) {
        let (first, deviations) = at;
        let means = if posterior { &self.posterior_means } else { &self.prior_means };
        self.conditioner.tilt.features_of(profile, &mut self.features);
        self.features.iter_mut().zip(means).for_each(|(feature, mean)| *feature -= mean);
        self.conditioner.scaled(&self.features, &mut self.scaled);
        self.with_itself.add_outer(p, &self.scaled, &self.scaled);
        let directions = scorer.directions();
        for (row, h) in self.with_others.chunks_exact_mut(scorer.first_coefficient).zip(&self.scaled) {
            row[first..].iter_mut().zip(deviations).for_each(|(sum, deviation)| *sum += p * h * deviation);
            if are_indicators(directions) {
                directions.add_values(profile, p * h, &mut row[scorer.first_direction..]);
            }
        }
    }

    /// Takes off the prior's covariances, and adds the examinee to the run.
    pub fn finish(&mut self, scorer: &Scorer, weight: f64, score: &[f64], run: &mut TiltedRun) {
        let directions = scorer.directions();
        if are_indicators(directions) {
            // The covariance of indicators is a diagonal, which the caller adds, less their means' product.
            let means = score[scorer.first_direction..].iter().zip(&self.centre).map(|(score, q)| score + q);
            run.directions.push(-weight).iter_mut().zip(means).for_each(|(entry, mean)| *entry = mean);
            run.directions.push(weight).copy_from_slice(&self.centre);
        }
        for at in 0..self.prior.len() {
            let (profile, p) = self.prior[at];
            let mut deviations: &mut [f64] = &mut [];
            if !are_indicators(directions) {
                deviations = run.directions.push(-weight * p);
                deviations.iter_mut().zip(&self.centre).for_each(|(deviation, mean)| *deviation = -mean);
                directions.add_values(profile, 1.0, deviations);
                self.add_through_shifts(profile, deviations);
            }
            self.add_point(scorer, (profile, -p), false, (scorer.first_direction, deviations));
        }
        run.row.clone_from(&self.with_others);
        for pair in (0..self.skills()).flat_map(|k| (0..=k).map(move |l| (k, l))) {
            run.row.extend(self.covariates.iter().map(|z| z * self.with_itself[pair]));
        }
        run.push(weight, &self.covariates);
    }
}

fn are_indicators(directions: &Directions) -> bool {
    matches!(directions.values, DirectionValues::Indicators(_))
}

fn add_through(through_shifts: &[f64], features: &[f64], directions: &mut [f64]) {
    for (sum, row) in directions.iter_mut().zip(through_shifts.chunks_exact(features.len())) {
        *sum += dot(row, features);
    }
}
