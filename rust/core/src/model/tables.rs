//! A model evaluated at some parameters: all that a pass over the examinees reads.

use std::sync::OnceLock;

use crate::math::error::{Error, Result, require};
use crate::model::Model;
use crate::model::additive::Terms;
use crate::model::cells::Equivalence;
use crate::model::item::Curves;
use crate::model::tilt::TiltTables;

pub struct Tables<'a> {
    pub model: &'a Model,
    /// Each item's probabilities, cells × categories.
    pub curves: Vec<Curves>,
    /// Each group's probability of each profile, and last the mixture of the groups.
    pub priors: Vec<Vec<f64>>,
    /// With covariates, which tilt those priors.
    pub(crate) tilt: Option<TiltTables>,
    /// The equivalence classes that a pass takes in, if it leaves some out.
    awake: Option<Equivalence>,
    // Only some kernels need these.
    log_priors: Vec<OnceLock<Vec<f64>>>,
    log_slabs: Vec<OnceLock<Vec<Vec<f64>>>>,
    terms: Vec<OnceLock<Terms>>,
}

fn unset<T>(len: usize) -> Vec<OnceLock<T>> {
    (0..len).map(|_| OnceLock::new()).collect()
}

impl<'a> Tables<'a> {
    pub fn new(model: &'a Model, parameters: &[f64]) -> Result<Self> {
        let priors = model.priors(parameters)?;
        let curves =
            model.items.iter().map(|item| model.designs[item.design].curves(&item.values(parameters)));
        let tilt = model.tilt.as_ref().map(|tilt| TiltTables::new(model, tilt, parameters)).transpose()?;
        Ok(Self { tilt, ..Self::of(model, curves.collect(), priors) })
    }

    /// The curves must be ones that the designs can give, and each group that a pass meets needs a prior.
    pub(crate) fn of(model: &'a Model, curves: Vec<Curves>, priors: Vec<Vec<f64>>) -> Self {
        let items = model.items.len();
        let log_priors = unset(priors.len());
        let log_slabs = unset(items);
        let terms = unset(items);
        Self { model, curves, priors, tilt: None, awake: None, log_priors, log_slabs, terms }
    }

    /// For a pass of the search that leaves out these profiles.
    pub fn without(mut self, dormant: &[u32]) -> Result<Self> {
        if dormant.is_empty() {
            return Ok(self);
        }
        let profiles = self.model.lattice.size();
        require(
            dormant.iter().all(|&profile| (profile as usize) < profiles),
            Error::Model("a dormant profile"),
        )?;
        for prior in &mut self.priors {
            dormant.iter().for_each(|&profile| prior[profile as usize] = 0.0);
        }
        self.awake = Some(self.model.equivalence.without(dormant));
        Ok(self)
    }

    pub(crate) fn equivalence(&self) -> &Equivalence {
        self.awake.as_ref().unwrap_or(&self.model.equivalence)
    }

    /// An item's probability of each category for one profile.
    pub fn probabilities(&self, item: usize, profile: usize) -> &[f64] {
        let categories = self.model.categories(item);
        &self.curves[item].p[self.model.map(item).cell(profile) * categories..][..categories]
    }

    pub(crate) fn log_prior(&self, group: usize) -> &[f64] {
        self.log_priors[group].get_or_init(|| {
            self.priors[group].iter().map(|&p| if p > 0.0 { p.ln() } else { f64::NEG_INFINITY }).collect()
        })
    }

    /// A slab of log-probabilities for each category.
    pub(crate) fn log_slabs(&self, item: usize) -> &[Vec<f64>] {
        self.log_slabs[item].get_or_init(|| {
            let categories = self.model.categories(item);
            let log_p = &self.curves[item].log_p;
            (0..categories).map(|x| self.model.map(item).slab(|cell| log_p[cell * categories + x])).collect()
        })
    }

    pub(crate) fn terms(&self, item: usize) -> &Terms {
        self.terms[item].get_or_init(|| Terms::new(self.model, item, &self.curves[item].log_p))
    }
}
