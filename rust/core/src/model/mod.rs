//! A compiled model, and the layout of its parameter vector.
//!
//! The item parameters come first, and after them the coefficients of any latent regression. Each group
//! follows, with its class proportions and then a distribution of skill profiles for each class.

pub mod additive;
pub mod cells;
pub mod constraints;
pub mod interactions;
pub mod item;
pub mod lattice;
pub mod link;
pub mod saturated;
pub mod statistics;
pub mod structure;
pub mod tables;
pub mod tilt;

use std::ops::Range;
use std::sync::OnceLock;

use crate::math::error::{Error, Result, require};
use crate::model::additive::Additive;
use crate::model::cells::{CellMap, Equivalence};
use crate::model::constraints::{Component, Constraints, Penalty, components};
use crate::model::interactions::{Interaction, expand};
use crate::model::item::{Design, Item};
use crate::model::lattice::Lattice;
use crate::model::saturated::Saturated;
use crate::model::structure::{Family, LEAST, Structure};
use crate::model::tilt::{Regression, Tilt};

/// What the caller decides.
#[derive(Clone, Debug)]
pub struct Definition {
    pub lattice: Lattice,
    pub designs: Vec<Design>,
    pub items: Vec<Item>,
    pub family: Family,
    /// Each group's share of the examinees: the mixture that someone of unknown group comes from.
    pub group_shares: Vec<f64>,
    pub constraints: Constraints,
}

#[derive(Debug)]
pub struct Model {
    pub lattice: Lattice,
    pub designs: Vec<Design>,
    pub items: Vec<Item>,
    pub group_shares: Vec<f64>,
    pub constraints: Constraints,
    pub equivalence: Equivalence,
    pub(crate) tilt: Option<Tilt>,
    pub(crate) structure: Structure,
    pub(crate) maps: Vec<CellMap>,
    /// The index in `maps` of each design's.
    map_of_design: Vec<usize>,
    saturations: Vec<Option<Saturated>>,
    pub(crate) components: Vec<Component>,
    pub(crate) additive: Option<Additive>,
    interactions: OnceLock<Option<Vec<Vec<Interaction>>>>,
    /// Where each item's cells × categories start in a table of all items', and where the last ends.
    count_starts: Vec<usize>,
}

impl Model {
    pub fn new(definition: Definition) -> Result<Self> {
        let Definition { lattice, designs, items, family, group_shares, constraints } = definition;
        let structure = Structure::new(family, &lattice);
        let distributions = group_shares.len() * lattice.classes() * (1 + structure.size);
        let size = constraints.lower.len();
        require(
            size == constraints.upper.len() && size >= distributions,
            Error::Model("the bounds' length"),
        )?;
        require(!group_shares.is_empty() && items.len() <= 1 << 15, Error::Model("the groups or items"))?;
        require(designs.iter().all(|design| fits(design, &lattice)), Error::Model("a design's shape"))?;
        let known = |item: &Item| {
            designs.get(item.design).is_some_and(|design| design.width() == item.parameters.len())
                && item.parameters.iter().all(|&index| index < size - distributions)
        };
        require(items.iter().all(known), Error::Model("an item's parameters"))?;
        let proper = |penalty: &Penalty| {
            penalty.parameter < size - distributions
                && constraints.is_free(penalty.parameter)
                && penalty.precision > 0.0
        };
        require(constraints.penalties.iter().all(proper), Error::Model("a penalty"))?;

        let mut maps = Vec::new();
        let mut seen = foldhash::HashMap::default();
        let map_of_design = designs.iter().map(|design| {
            *seen.entry((&design.axes, &design.cells)).or_insert_with(|| {
                maps.push(CellMap::new(&lattice, design.axes.clone(), &design.cells));
                maps.len() - 1
            })
        });
        let map_of_design: Vec<usize> = map_of_design.collect();
        let saturations: Vec<_> = designs.iter().map(Saturated::detect).collect();
        let mut count_starts = vec![0];
        for (j, design) in items.iter().map(|item| &designs[item.design]).enumerate() {
            count_starts.push(count_starts[j] + design.cell_count() * design.categories);
        }
        Ok(Self {
            components: components(&items, &designs, |design| saturations[design].is_some(), &constraints),
            equivalence: Equivalence::new(&lattice, &maps),
            additive: Additive::detect(&lattice, &designs, &items),
            interactions: OnceLock::new(),
            tilt: None,
            lattice,
            designs,
            items,
            group_shares,
            constraints,
            structure,
            maps,
            map_of_design,
            saturations,
            count_starts,
        })
    }

    /// The model with covariates in its prior. They tell apart profiles that no item does.
    pub fn with_regression(mut self, regression: Regression) -> Result<Self> {
        let normal = matches!(self.structure.family, Family::Normal);
        require(normal || !regression.of_means, Error::Model("a regression of means needs normal traits"))?;
        self.tilt = Some(Tilt::new(regression, &self.lattice, self.item_parameters())?);
        self.equivalence = Equivalence::apart(&self.lattice);
        Ok(self)
    }

    /// The length of the parameter vector.
    pub fn size(&self) -> usize {
        self.constraints.lower.len()
    }

    pub fn groups(&self) -> usize {
        self.group_shares.len()
    }

    pub fn design(&self, item: usize) -> &Design {
        &self.designs[self.items[item].design]
    }

    pub fn categories(&self, item: usize) -> usize {
        self.design(item).categories
    }

    /// Each design's. An additive model has a better kernel than the one that needs them.
    pub(crate) fn interactions(&self) -> Option<&[Vec<Interaction>]> {
        let needed = self.additive.as_ref().is_none_or(Additive::has_exceptions);
        let wanted = || needed.then(|| expand(&self.lattice, &self.designs)).flatten();
        self.interactions.get_or_init(wanted).as_deref()
    }

    pub(crate) fn map_index(&self, item: usize) -> usize {
        self.map_of_design[self.items[item].design]
    }

    pub(crate) fn map(&self, item: usize) -> &CellMap {
        &self.maps[self.map_index(item)]
    }

    /// An item's place in a table of all items' cells × categories.
    pub fn count_range(&self, item: usize) -> Range<usize> {
        self.count_starts[item]..self.count_starts[item + 1]
    }

    pub fn count_size(&self) -> usize {
        self.count_starts[self.items.len()]
    }

    pub fn item_parameters(&self) -> usize {
        self.proportions(0).start
    }

    /// The place of a group's class proportions.
    pub(crate) fn proportions(&self, group: usize) -> Range<usize> {
        let classes = self.lattice.classes();
        let start = self.size() - (self.groups() - group) * classes * (1 + self.structure.size);
        start..start + classes
    }

    /// The place of one class's distribution in a group.
    pub(crate) fn distribution(&self, group: usize, class: usize) -> Range<usize> {
        let start = self.proportions(group).end + class * self.structure.size;
        start..start + self.structure.size
    }

    /// The places of the parameters that are probabilities summing to one.
    pub(crate) fn simplices(&self) -> impl Iterator<Item = Range<usize>> {
        let saturated = if self.structure.is_saturated() { self.lattice.classes() } else { 0 };
        (0..self.groups()).flat_map(move |group| {
            [self.proportions(group)]
                .into_iter()
                .chain((0..saturated).map(move |m| self.distribution(group, m)))
        })
    }

    /// One group's probability of each profile.
    pub fn prior(&self, parameters: &[f64], group: usize) -> Result<Vec<f64>> {
        require(parameters.len() == self.size(), Error::Model("the parameter vector's length"))?;
        let proportions = &parameters[self.proportions(group)];
        let total: f64 = proportions.iter().sum();
        let mut prior = Vec::with_capacity(self.lattice.size());
        // A shift of the mean would lift a floor under the tails far above the density.
        let floor = if self.tilt.as_ref().is_some_and(|tilt| tilt.of_means) { 0.0 } else { LEAST };
        for (class, proportion) in proportions.iter().enumerate() {
            let within =
                self.structure.probabilities_above(&parameters[self.distribution(group, class)], floor);
            let share = (proportion / total).max(LEAST);
            prior.extend(within.ok_or(Error::Distribution)?.iter().map(|p| p * share));
        }
        Ok(prior)
    }

    /// Every group's prior, and last their mixture.
    pub fn priors(&self, parameters: &[f64]) -> Result<Vec<Vec<f64>>> {
        let mut priors = (0..self.groups()).map(|g| self.prior(parameters, g)).collect::<Result<Vec<_>>>()?;
        let mut mixture = vec![0.0; self.lattice.size()];
        for (prior, share) in priors.iter().zip(&self.group_shares) {
            mixture.iter_mut().zip(prior).for_each(|(sum, p)| *sum += share * p);
        }
        priors.push(mixture);
        Ok(priors)
    }

    /// Moves the parameters to the nearest that satisfy the constraints, and that keep the share
    /// `margin` of each inequality's slack at `inside`.
    pub fn project(&self, parameters: &mut [f64], inside: &[f64], margin: f64) -> Result<()> {
        let Constraints { lower, upper, .. } = &self.constraints;
        let items = self.tilt.as_ref().map_or(self.item_parameters(), |tilt| tilt.coefficients.start);
        for (index, value) in parameters.iter_mut().enumerate() {
            if index >= items || !self.constraints.is_free(index) {
                *value = value.clamp(lower[index], upper[index]);
            }
        }
        for component in &self.components {
            // Far quicker than the quadratic programme, which then has nothing left to do.
            if let Some((item, saturated)) = self.lone_saturated_item(component)
                && saturated.order(self.design(item)).is_some()
            {
                let design = self.design(item);
                let item = &self.items[item];
                let ordered =
                    saturated.ordered(design, &item.values(parameters), &item.values(inside), margin);
                for (&index, value) in item.parameters.iter().zip(ordered.into_iter().flatten()) {
                    parameters[index] = value;
                }
            }
            component.project(parameters, inside, margin)?;
        }
        Ok(())
    }

    /// A component's only item, if it is saturated and has no fixed or equal parameter.
    pub(crate) fn lone_saturated_item(&self, component: &Component) -> Option<(usize, &Saturated)> {
        let &[item] = &component.items[..] else { return None };
        let saturated = self.saturations[self.items[item].design].as_ref()?;
        (component.parameters.len() == self.items[item].parameters.len()).then_some((item, saturated))
    }
}

fn fits(design: &Design, lattice: &Lattice) -> bool {
    let Design { link, categories, axes, cells, matrix, offset, inequalities } = design;
    (2..=64).contains(categories)
        && link.admits(*categories)
        && axes.is_sorted_by(|a, b| a < b)
        && axes.iter().all(|&axis| axis < lattice.shape.len())
        && cells.len() == axes.iter().map(|&axis| lattice.shape[axis]).product()
        && cells
            .iter()
            .max()
            .is_some_and(|&last| offset.len() == (last as usize + 1) * link.predictors(*categories))
        && matrix.len() % offset.len() == 0
        && inequalities.len() % (design.width() + 1) == 0
}
