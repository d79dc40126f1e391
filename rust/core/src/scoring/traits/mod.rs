//! Point estimates of continuous traits, with their standard errors.
//!
//! With l the log-likelihood, I = Σ P'²/P the information and J = Σ P'P''/P, the estimate solves
//! - ML: l' = 0, with the error 1/√I;
//! - MAP: l' − (θ − μ)/σ² = 0, with the error 1/√(I + 1/σ²);
//! - Warm (1989, Psychometrika 54, 427–450): l' + J/(2I) = 0, with the error 1/√I.
//!
//! An estimate is infinite if the criterion rises for ever, and NaN if the responses say nothing of it.

mod item;
mod joint;
mod normal;
mod panels;
mod single;
mod summed;

use crate::data::scores::{Runs, items_of};
use crate::math::error::{Error, Result, require};
use crate::model::tables::Tables;
use crate::scoring::rule::Classifier;
use item::TraitItem;
pub use item::test_curves;
use normal::Normal;
use single::SingleTrait;
pub use summed::PointsLikelihood;

/// In units of the trait. Where the standard error is larger, the likelihood has only levelled off.
const LARGEST_ERROR: f64 = 1e3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Estimator {
    Eap,
    Map,
    Mle,
    Warm,
    /// The posterior mean given the points alone.
    Summed,
}

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub theta: f64,
    pub se: f64,
}

impl Estimate {
    const UNKNOWN: Self = Self { theta: f64::NAN, se: f64::NAN };

    fn infinite(sign: f64) -> Self {
        Self { theta: f64::INFINITY.copysign(sign), se: f64::NAN }
    }
}

/// One examinee's responses: the runs of items, and a score for each item.
#[derive(Clone, Copy)]
pub struct Answers<'a> {
    pub runs: &'a Runs,
    pub scores: &'a [u8],
}

impl Answers<'_> {
    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = (usize, usize)> {
        items_of(self.runs).zip(self.scores.iter().map(|&score| score as usize))
    }
}

/// Where a trait's grid lies. The usual grid, from −6 to 6, has the unit 1.
#[derive(Clone, Copy)]
struct Span {
    centre: f64,
    unit: f64,
}

impl Span {
    fn of(grid: &[f64]) -> Self {
        let last = grid[grid.len() - 1];
        Self { centre: (grid[0] + last) / 2.0, unit: (last - grid[0]) / 12.0 }
    }
}

/// What depends only on the items that were answered. Most examinees share it with the one before.
#[derive(Default)]
pub struct Workspace {
    runs: Vec<[u16; 2]>,
    forms: Vec<single::Form>,
    likelihood: PointsLikelihood,
}

pub struct TraitEstimator {
    estimator: Estimator,
    items: Vec<TraitItem>,
    /// For MAP: by group, with the mixture last.
    priors: Vec<Normal>,
    /// One for each trait, if each can be estimated apart from the others.
    singles: Vec<SingleTrait>,
    /// For the summed score: each item's categories × profiles.
    chances: Vec<Vec<f64>>,
}

impl TraitEstimator {
    pub fn new(tables: &Tables, estimator: Estimator) -> Result<Self> {
        let lattice = &tables.model.lattice;
        let mut this = Self {
            estimator,
            items: Vec::new(),
            priors: Vec::new(),
            singles: Vec::new(),
            chances: Vec::new(),
        };
        let one_trait = lattice.skills() == 1;
        require(estimator != Estimator::Summed || one_trait, Error::Model("summed needs one trait"))?;
        if estimator == Estimator::Summed {
            this.chances = (0..tables.model.items.len()).map(|item| summed::chances(tables, item)).collect();
        }
        if matches!(estimator, Estimator::Eap | Estimator::Summed) {
            return Ok(this);
        }
        this.items = TraitItem::all(tables)?;
        if estimator == Estimator::Map {
            this.priors = tables.priors.iter().map(|prior| Normal::like(lattice, prior)).collect();
        }
        if one_trait || (estimator != Estimator::Map && this.items.iter().all(|item| item.traits.len() < 2)) {
            let single = |k: usize| SingleTrait::new(&this.items, k, Span::of(&lattice.scores[k]));
            this.singles = (0..lattice.skills()).map(single).collect();
        }
        Ok(this)
    }

    /// The estimate of each trait, for the examinee whom the classifier has just seen.
    pub fn estimate(&self, examinee: &Examinee, workspace: &mut Workspace, estimates: &mut [Estimate]) {
        let &Examinee { tables, classifier, group, answers, .. } = examinee;
        if workspace.runs != answers.runs {
            answers.runs.clone_into(&mut workspace.runs);
            let warm = self.estimator == Estimator::Warm;
            workspace.forms.resize(self.singles.len(), single::Form::default());
            for (single, form) in self.singles.iter().zip(&mut workspace.forms) {
                single.prepare(answers.runs, warm, form);
            }
            if self.estimator == Estimator::Summed {
                let items = items_of(answers.runs).map(|item| &self.chances[item]);
                workspace.likelihood.recur(tables.model.lattice.size(), items);
            }
        }
        match self.estimator {
            Estimator::Eap => {
                for (k, estimate) in estimates.iter_mut().enumerate() {
                    let (theta, variance) = classifier.moments(k);
                    *estimate = Estimate { theta, se: variance.sqrt() };
                }
            }
            Estimator::Summed => {
                let points = answers.scores.iter().map(|&score| score as usize).sum();
                estimates[0] = workspace.likelihood.given(tables, group, points).estimate;
            }
            _ if self.singles.is_empty() => joint::estimate(self, examinee, estimates),
            _ => {
                for ((single, form), estimate) in self.singles.iter().zip(&mut workspace.forms).zip(estimates)
                {
                    *estimate = single.estimate(form, answers, self.priors.get(group));
                }
            }
        }
    }
}

/// An examinee who has just been classified.
pub struct Examinee<'a> {
    pub tables: &'a Tables<'a>,
    pub classifier: &'a Classifier<'a>,
    pub group: usize,
    pub answers: Answers<'a>,
    pub posterior: &'a [f64],
}
