//! The examinees whose labels a small change of the parameters would change.
//!
//! A label changes when a log odds crosses a threshold. So an index's gradient has a term: the density of
//! the examinees at the threshold × the index's jump there × the gradient of the log odds. The density is
//! that within `BANDWIDTH` on either side.

use std::ops::Range;

use crate::inference::information::scores::Point;
use crate::inference::information::terms::{Labels, Terms};
use crate::math::add;
use crate::model::Model;
use crate::scoring::rule::{CLASS, Classifier, Method, PROFILE, SKILLS, truth};

/// About the standard error of an examinee's log odds after a calibration on 500.
const BANDWIDTH: f64 = 0.6;
/// What one examinee near a threshold adds to the density there.
pub(super) const DENSITY: f64 = 0.5 / BANDWIDTH;
/// Profiles as near as this to the best are equivalent to it, and no change would part them.
const TIE: f64 = 1e-8;

/// The log odds between two sets of one target's labels.
pub(super) struct Odds {
    target: usize,
    /// The labels that gain on the way to the threshold, and those that lose.
    sets: [Range<usize>; 2],
    probabilities: [f64; 2],
    /// The probability that passes from the one set to the other on that way.
    pub moved: f64,
}

impl Odds {
    /// The odds of a rival label against the one given, whose threshold is where they tie.
    fn of_rival(target: usize, labels: [usize; 2], posterior: &[f64], log_odds: f64) -> Self {
        let probabilities = labels.map(|label| posterior[label]);
        let [rival, own] = probabilities;
        let tilted = rival * (-log_odds).exp();
        let moved = (rival + own) * tilted / (tilted + own) - rival;
        Self { target, sets: labels.map(|label| label..label + 1), probabilities, moved }
    }

    fn side(&self, model: &Model, profile: usize) -> Option<usize> {
        self.sets.iter().position(|set| set.contains(&truth(model, self.target, profile)))
    }

    /// A profile's posterior at the threshold, over that which it has.
    pub fn tilt(&self, model: &Model, profile: usize) -> f64 {
        let change = |side: usize| [self.moved, -self.moved][side] / self.probabilities[side];
        1.0 + self.side(model, profile).map_or(0.0, change)
    }

    /// The posterior given the first set, less that given the second.
    fn contrast(&self, model: &Model, points: &[Point]) -> Vec<Point> {
        let sides = || points.iter().filter_map(|&(c, p)| Some((c, p, self.side(model, c)?)));
        let mut masses = [0.0; 2];
        sides().for_each(|(_, p, side)| masses[side] += p);
        if masses.contains(&0.0) {
            return Vec::new();
        }
        sides().map(|(c, p, side)| (c, [p, -p][side] / masses[side])).collect()
    }
}

pub(super) struct Crossing {
    /// The labels on the other side.
    pub labels: Labels,
    pub odds: Odds,
    /// The coefficients that turn the scores given each profile into the gradient of the log odds.
    pub contrast: Vec<Point>,
    /// The prior is part of the log odds.
    pub with_prior: bool,
}

pub(super) struct Boundaries<'a> {
    second: Classifier<'a>,
    scratch: Vec<f64>,
}

impl<'a> Boundaries<'a> {
    pub fn new(terms: &Terms<'a>) -> Self {
        Self { second: Classifier::new(terms.request.tables, terms.request.rule), scratch: Vec::new() }
    }

    /// Those near the examinee that `terms` last classified. `points` are the posterior, thinned.
    pub fn near(
        &mut self,
        terms: &Terms,
        group: usize,
        posterior: &[f64],
        points: &[Point],
    ) -> Vec<Crossing> {
        let request = terms.request;
        let mut crossings = Vec::new();
        if request.targets.contains(&CLASS) {
            crossings.extend(next_class(terms, points));
        }
        if request.targets.contains(&PROFILE) {
            if request.rule.method == Method::Marginal {
                let most_levels = request.tables.model.lattice.shape[1..].iter().copied().max().unwrap_or(0);
                for step in
                    (1..most_levels).flat_map(|level| [Step { level, up: true }, Step { level, up: false }])
                {
                    self.next_levels(terms, group, step, points, &mut crossings);
                }
            } else {
                crossings.extend(self.next_profile(terms, group, posterior));
            }
        }
        crossings.retain(|crossing| !crossing.contrast.is_empty());
        crossings
    }

    fn next_profile(&mut self, terms: &Terms, group: usize, posterior: &[f64]) -> Option<Crossing> {
        let profiles = terms.profiles(posterior);
        let size = profiles.len();
        let with_prior = terms.request.rule.method == Method::Map;
        let mut likelihoods = Vec::new();
        if !with_prior {
            likelihoods = vec![0.0; size];
            terms.request.tables.priors[group].chunks_exact(size).for_each(|p| add(&mut likelihoods, p));
            for (prior, p) in likelihoods.iter_mut().zip(profiles) {
                *prior = p / prior.max(f64::MIN_POSITIVE);
            }
        }
        let merits = if with_prior { profiles } else { &likelihoods };
        let best = terms.classifier.decisions[PROFILE].label;
        let tied = merits[best] * (1.0 - TIE);
        let near = merits[best] * (-BANDWIDTH).exp();
        let is_rival = |merit: f64| (merit > near) & (merit < tied);
        let mut stretches = terms.classifier.stretches_reaching(near);
        stretches
            .any(|stretch| merits[stretch].iter().fold(false, |any, &merit| any | is_rival(merit)))
            .then_some(())?;

        // The rule itself picks the runner-up, once the best and all that tie with it are out of the way.
        self.scratch.clear();
        let others = profiles.iter().zip(merits);
        self.scratch.extend(others.map(|(&p, &merit)| if merit < tied { p } else { 0.0 }));
        self.second.classify(group, &self.scratch);
        let mut labels = terms.labels.clone();
        for target in [PROFILE].into_iter().chain(SKILLS..labels.len()) {
            labels[target] = Some(self.second.decisions[target].label);
        }
        let rival = self.second.decisions[PROFILE].label;
        let odds = Odds::of_rival(PROFILE, [rival, best], profiles, (merits[rival] / merits[best]).ln());
        let both = (0..posterior.len()).step_by(size).flat_map(|class| [class + rival, class + best]);
        let both: Vec<Point> = both.map(|profile| (profile, posterior[profile])).collect();
        Some(Crossing {
            labels,
            contrast: odds.contrast(terms.request.tables.model, &both),
            odds,
            with_prior,
        })
    }

    /// The marginal rule judges each skill alone, so one posterior with every margin tilted tries them all.
    fn next_levels(
        &mut self,
        terms: &Terms,
        group: usize,
        step: Step,
        points: &[Point],
        into: &mut Vec<Crossing>,
    ) {
        let model = terms.request.tables.model;
        let margins = &terms.classifier.margins[1..];
        self.scratch.clear();
        self.scratch.push(1.0);
        for margin in margins.iter().rev() {
            let [gaining, _] = step.sets(margin.len());
            let tilted =
                |level: usize| margin[level] * if gaining.contains(&level) { BANDWIDTH.exp() } else { 1.0 };
            let total: f64 = (0..margin.len()).map(tilted).sum();
            let stride = self.scratch.len();
            (1..margin.len()).for_each(|_| self.scratch.extend_from_within(..stride));
            for (level, part) in self.scratch.chunks_exact_mut(stride).enumerate() {
                let factor = tilted(level) / total;
                part.iter_mut().for_each(|p| *p *= factor);
            }
        }
        self.second.classify(group, &self.scratch);
        for (target, margin) in (SKILLS..).zip(margins) {
            let decision = self.second.decisions[target];
            let label = (!decision.withheld).then_some(decision.label);
            if label == terms.labels[target] {
                continue;
            }
            let mut labels = terms.labels.clone();
            labels[target] = label;
            let mut levels = labels[SKILLS..].iter().zip(margins);
            labels[PROFILE] = levels.try_fold(0, |profile, (&level, of)| Some(profile * of.len() + level?));
            let sets = step.sets(margin.len());
            let probabilities = sets.clone().map(|set| margin[set].iter().sum::<f64>());
            // On average the threshold is half a bandwidth away.
            let moved = probabilities[0] * probabilities[1] * BANDWIDTH / 2.0;
            let odds = Odds { target, sets, probabilities, moved };
            into.push(Crossing { labels, contrast: odds.contrast(model, points), odds, with_prior: true });
        }
    }
}

/// Up to a level or more, or down from there.
#[derive(Clone, Copy)]
struct Step {
    level: usize,
    up: bool,
}

impl Step {
    /// Of a skill's levels, those that gain and those that lose.
    fn sets(self, levels: usize) -> [Range<usize>; 2] {
        let cut = self.level.min(levels);
        if self.up { [cut..levels, 0..cut] } else { [0..cut, cut..levels] }
    }
}

fn next_class(terms: &Terms, points: &[Point]) -> Option<Crossing> {
    let margin = &terms.classifier.margins[0];
    let best = terms.classifier.decisions[CLASS].label;
    let others = (0..margin.len()).filter(|&class| class != best);
    let rival = others.max_by(|&a, &b| margin[a].total_cmp(&margin[b]))?;
    let log_odds = (margin[rival] / margin[best]).ln();
    (log_odds > -BANDWIDTH).then_some(())?;
    let mut labels = terms.labels.clone();
    labels[CLASS] = Some(rival);
    let odds = Odds::of_rival(CLASS, [rival, best], margin, log_odds);
    Some(Crossing {
        labels,
        contrast: odds.contrast(terms.request.tables.model, points),
        odds,
        with_prior: true,
    })
}
