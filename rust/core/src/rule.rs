//! Decision rules: from a posterior to a profile, an equivalence class, a latent class and levels.

use pulp::{Arch, Simd};

use crate::model::Model;
use crate::simd::{add_scaled, dot, max, sum};
use crate::tables::Tables;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// The profile of highest posterior.
    Map,
    /// Each skill by its own posterior.
    Marginal,
    /// The profile of highest likelihood.
    Mle,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub method: Method,
    /// Under `Marginal`, for each skill the probability of a level or more that earns that level.
    /// Without one a skill gets its most probable level.
    pub cutoffs: Vec<Option<f64>>,
    /// A skill is withheld if a probability is nearer than this to its cut-off.
    pub indifference: f64,
    /// The skills are grids for continuous traits: only a latent class is assigned.
    pub continuous: bool,
}

/// The places of the targets of classification. Skill k is at `SKILLS + k`.
pub const PROFILE: usize = 0;
pub const EQUIVALENCE_CLASS: usize = 1;
pub const CLASS: usize = 2;
pub const SKILLS: usize = 3;

/// Values within this relative distance are tied.
const TIE: f64 = 1e-9;

#[derive(Clone, Copy, Debug, Default)]
pub struct Decision {
    pub label: usize,
    /// The region of indifference applies, and the label is not issued.
    pub withheld: bool,
    /// The posterior of the label, and the sum of all the labels' squared.
    pub probability: f64,
    pub consistency: f64,
}

/// What is true of each target for someone with this profile.
pub fn truth(model: &Model, target: usize, profile: usize) -> usize {
    let skills = profile % model.lattice.skill_profiles();
    match target {
        PROFILE => skills,
        EQUIVALENCE_CLASS => model.equivalence.class[skills] as usize,
        _ => model.lattice.level(profile, target - CLASS),
    }
}

/// Classifies one examinee after another, and keeps the last one's results.
pub struct Classifier<'a> {
    tables: &'a Tables<'a>,
    rule: &'a Rule,
    pub decisions: Vec<Decision>,
    /// A bit for each skill on which the best answers tie, or which is withheld.
    pub undetermined: u32,
    /// The posterior of each level of each axis.
    pub margins: Vec<Vec<f64>>,
    /// The posterior of the skill profiles.
    profiles: Vec<f64>,
    scratch: Vec<f64>,
    /// The group last seen, and its prior of the skill profiles.
    prior: (usize, Vec<f64>),
    merges: bool,
}

impl<'a> Classifier<'a> {
    pub fn new(tables: &'a Tables<'a>, rule: &'a Rule) -> Self {
        let lattice = &tables.model.lattice;
        Self {
            tables,
            rule,
            decisions: vec![Decision::default(); SKILLS + lattice.skills()],
            undetermined: 0,
            margins: lattice.shape.iter().map(|&levels| vec![0.0; levels]).collect(),
            profiles: vec![0.0; lattice.skill_profiles()],
            scratch: vec![0.0; lattice.skill_profiles()],
            prior: (usize::MAX, Vec::new()),
            merges: tables.model.equivalence.merges(),
        }
    }

    pub fn classify(&mut self, group: usize, posterior: &[f64]) {
        classify(self, group, posterior);
    }

    /// The posterior mean and variance of a skill's score.
    pub fn moments(&self, skill: usize) -> (f64, f64) {
        let levels = || self.tables.model.lattice.scores[skill].iter().zip(&self.margins[skill + 1]);
        let mean: f64 = levels().map(|(score, p)| score * p).sum();
        (mean, levels().map(|(score, p)| (score - mean).powi(2) * p).sum())
    }

    #[inline(always)]
    fn marginalise<S: Simd>(&mut self, simd: S, posterior: &[f64]) {
        let (first, others) = posterior.split_at(self.profiles.len());
        self.profiles.copy_from_slice(first);
        for class in others.chunks_exact(first.len()) {
            add_scaled(simd, &mut self.profiles, 1.0, class);
        }
        for (margin, class) in self.margins[0].iter_mut().zip(posterior.chunks_exact(first.len())) {
            *margin = if others.is_empty() { 1.0 } else { sum(simd, class) };
        }
        self.scratch.copy_from_slice(&self.profiles);
        for (axis, margins) in self.margins.iter_mut().enumerate().skip(1) {
            let length = self.tables.model.lattice.stride(axis);
            if length == 1 {
                let levels = margins.len();
                margins.copy_from_slice(&self.scratch[..levels]);
                continue;
            }
            let (kept, rest) = self.scratch.split_at_mut(length);
            margins[0] = sum(simd, kept);
            for (level, margin) in margins[1..].iter_mut().enumerate() {
                let part = &rest[level * length..][..length];
                *margin = sum(simd, part);
                add_scaled(simd, kept, 1.0, part);
            }
        }
    }

    /// Leaves in `scratch` what the rule maximises over the profiles.
    #[inline(always)]
    fn merits(&mut self, group: usize) {
        self.scratch.copy_from_slice(&self.profiles);
        if self.rule.method == Method::Mle {
            if self.prior.0 != group {
                let (prior, size) = (&self.tables.priors[group], self.profiles.len());
                self.prior = (group, (0..size).map(|c| prior[c..].iter().step_by(size).sum()).collect());
            }
            self.scratch
                .iter_mut()
                .zip(&self.prior.1)
                .for_each(|(merit, p)| *merit /= p.max(f64::MIN_POSITIVE));
        }
    }

    /// Among ties, the smallest sum of levels and then the first profile.
    #[inline(always)]
    fn best_profile<S: Simd>(&mut self, simd: S) -> usize {
        let (lattice, enough) = (&self.tables.model.lattice, max(simd, &self.scratch) * (1.0 - TIE));
        let mut best: Option<usize> = None;
        for (i, merits) in self.scratch.chunks(16).enumerate() {
            if merits.iter().fold(false, |any, &merit| any | (merit >= enough)) {
                for tied in (0..merits.len()).filter(|&j| merits[j] >= enough).map(|j| 16 * i + j) {
                    let Some(known) = best.replace(tied) else { continue };
                    let (differing, rise) = lattice.compare(known, tied);
                    self.undetermined |= differing;
                    best = Some(if rise < 0 { tied } else { known });
                }
            }
        }
        best.unwrap_or(0)
    }

    /// Decides each skill by its own margin, and returns the profile that they make.
    fn by_margins(&mut self) -> usize {
        let mut profile = 0;
        for (skill, margin) in self.margins[1..].iter().enumerate() {
            let (mut level, mut tied) = mode(margin);
            let mut withheld = false;
            if let Some(cutoff) = self.rule.cutoffs.get(skill).copied().flatten() {
                let excesses = || (1..margin.len()).map(|l| margin[l..].iter().sum::<f64>() - cutoff);
                level = excesses().filter(|&excess| excess > TIE * cutoff).count();
                tied = excesses().any(|excess| excess.abs() <= TIE * cutoff);
                withheld = excesses().any(|excess| excess.abs() < self.rule.indifference);
            }
            self.decisions[SKILLS + skill].withheld = withheld;
            self.undetermined |= u32::from(tied || withheld) << skill;
            profile = profile * margin.len() + level;
        }
        profile
    }

    fn equivalence_class(&self) -> Decision {
        let equivalence = &self.tables.model.equivalence;
        let classes = equivalence.first.partition_point(|&first| (first as usize) < self.profiles.len());
        let totals = &equivalence.totals(&self.profiles)[..classes];
        if self.rule.method != Method::Mle {
            return decision(mode(totals).0, totals);
        }
        let priors = equivalence.totals(&self.prior.1);
        let likelihoods: Vec<f64> =
            totals.iter().zip(priors).map(|(total, p)| total / p.max(f64::MIN_POSITIVE)).collect();
        decision(mode(&likelihoods).0, totals)
    }
}

/// The first of the largest values, and whether another ties with it.
fn mode(values: &[f64]) -> (usize, bool) {
    let enough = values.iter().fold(0.0, |a: f64, &b| a.max(b)) * (1.0 - TIE);
    let mut best = (0..values.len()).filter(|&i| values[i] >= enough);
    (best.next().unwrap_or(0), best.next().is_some())
}

#[inline(always)]
fn decision(label: usize, posterior: &[f64]) -> Decision {
    let consistency = posterior.iter().map(|p| p * p).sum::<f64>().min(1.0);
    Decision { label, withheld: false, probability: posterior[label].min(1.0), consistency }
}

#[pulp::with_simd(classify = Arch::new())]
#[inline(always)]
fn classify_with<'a, 'b, S: Simd>(simd: S, this: &'a mut Classifier<'b>, group: usize, posterior: &'a [f64]) {
    this.marginalise(simd, posterior);
    this.decisions[CLASS] = decision(mode(&this.margins[0]).0, &this.margins[0]);
    this.undetermined = 0;
    if this.rule.continuous {
        return;
    }
    this.merits(group);
    let label =
        if this.rule.method == Method::Marginal { this.by_margins() } else { this.best_profile(simd) };
    let (mut rest, mut any_withheld) = (label as u32, false);
    for (skill, margin) in this.decisions[SKILLS..].iter_mut().zip(&this.margins[1..]).rev() {
        *skill = Decision { withheld: skill.withheld, ..decision(rest as usize % margin.len(), margin) };
        rest /= margin.len() as u32;
        any_withheld |= skill.withheld;
    }
    let (probability, consistency) =
        (this.profiles[label].min(1.0), dot(simd, &this.profiles, &this.profiles).min(1.0));
    this.decisions[PROFILE] = Decision { label, withheld: any_withheld, probability, consistency };
    if this.merges {
        this.decisions[EQUIVALENCE_CLASS] = this.equivalence_class();
    }
}
