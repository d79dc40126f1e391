//! The priors that classify: how far the groups differ, and what their priors change.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::RngExt;

use crate::data::responses::Responses;
use crate::kernel;
use crate::kernel::block::{Block, Blocks, Selection};
use crate::math::add;
use crate::math::error::Result;
use crate::math::tasks::{Interrupt, in_order};
use crate::model::tables::Tables;
use crate::scoring::rule::{Classifier, Rule};
use crate::scoring::simulate::generator;

/// The side of the sketch of a profiles × profiles matrix. Up to this many profiles it loses nothing.
const SKETCH: usize = 32;
const ROWS_AT_A_TIME: usize = 1 << 17;

/// Sums of u = (r − m) / √m, where m is the pooled prior and r an examinee's posterior under it.
#[derive(Clone, Debug)]
pub struct Departures {
    pub groups: BTreeMap<usize, GroupDepartures>,
    /// Σ weight × (S₁ u)(S₂ u)ᵀ, for two count sketches (Charikar, Chen and Farach-Colton, 2002).
    /// Its sum of squares estimates that of Σ weight × u uᵀ without bias.
    pub sketch: Vec<f64>,
}

#[derive(Clone, Debug)]
pub struct GroupDepartures {
    pub weight: f64,
    pub squared_weight: f64,
    /// Σ squared weight × ‖u‖².
    pub squares: f64,
    /// Σ weight × u.
    pub sum: Vec<f64>,
}

impl Departures {
    fn zero() -> Self {
        Self { groups: BTreeMap::new(), sketch: vec![0.0; SKETCH * SKETCH] }
    }

    fn group(&mut self, group: usize, profiles: usize) -> &mut GroupDepartures {
        self.groups.entry(group).or_insert_with(|| GroupDepartures {
            weight: 0.0,
            squared_weight: 0.0,
            squares: 0.0,
            sum: vec![0.0; profiles],
        })
    }

    fn merge(&mut self, other: Departures) {
        add(&mut self.sketch, &other.sketch);
        for (group, part) in other.groups {
            let sums = self.group(group, part.sum.len());
            sums.weight += part.weight;
            sums.squared_weight += part.squared_weight;
            sums.squares += part.squares;
            add(&mut sums.sum, &part.sum);
        }
    }
}

/// Every group classified with the pooled prior.
fn pooled<'a>(tables: &Tables<'a>) -> Tables<'a> {
    let mixture = tables.priors.last().expect("the mixture comes last");
    Tables::of(tables.model, tables.curves.clone(), vec![mixture.clone(); tables.priors.len()])
}

fn each_block<R: Send>(
    tables: &Tables,
    responses: &Arc<Responses>,
    interrupt: &Interrupt,
    work: impl Fn(&Block) -> R + Sync,
    mut merge: impl FnMut(R),
) -> Result<()> {
    let bytes = (1 << 20) + 8 * tables.model.lattice.size();
    for start in (0..responses.rows()).step_by(ROWS_AT_A_TIME) {
        let rows = Selection::Rows(start..responses.rows().min(start + ROWS_AT_A_TIME));
        let blocks = Blocks::new(tables.model, responses.clone(), &rows)?;
        in_order(&blocks.blocks, bytes, interrupt, |block| Ok(work(block)), |_, part| merge(part))?;
    }
    Ok(())
}

pub fn departures(tables: &Tables, responses: &Arc<Responses>, interrupt: &Interrupt) -> Result<Departures> {
    let tables = pooled(tables);
    let prior = &tables.priors[0];
    let scales: Vec<f64> = prior.iter().map(|&m| if m > 0.0 { m.sqrt().recip() } else { 0.0 }).collect();
    let signs = [0, 1].map(|stream| {
        let mut rng = generator(0, stream);
        prior.iter().map(|_| if rng.random() { 1.0 } else { -1.0 }).collect::<Vec<f64>>()
    });
    let work = |block: &Block| {
        let mut sums = Departures::zero();
        let mut u = vec![0.0; prior.len()];
        kernel::posteriors(&tables, responses, block, &mut |place, posterior| {
            let row = block.rows[place] as usize;
            let weight = responses.weight(row);
            for (((u, r), m), scale) in u.iter_mut().zip(posterior).zip(prior).zip(&scales) {
                *u = (r - m) * scale;
            }
            let group = sums.group(responses.group(row), u.len());
            group.weight += weight;
            group.squared_weight += responses.squared_weight(row);
            group.squares += responses.squared_weight(row) * u.iter().map(|u| u * u).sum::<f64>();
            group.sum.iter_mut().zip(&u).for_each(|(sum, u)| *sum += weight * u);
            let [left, right] = [0, 1].map(|side| sketched(&u, &signs[side]));
            for (line, left) in sums.sketch.chunks_exact_mut(SKETCH).zip(left).take(u.len()) {
                line.iter_mut().zip(&right).for_each(|(sum, right)| *sum += weight * left * right);
            }
        });
        sums
    };
    let mut total = Departures::zero();
    each_block(&tables, responses, interrupt, work, |part| total.merge(part))?;
    Ok(total)
}

fn sketched(values: &[f64], signs: &[f64]) -> [f64; SKETCH] {
    let mut buckets = [0.0; SKETCH];
    for (values, signs) in values.chunks(SKETCH).zip(signs.chunks(SKETCH)) {
        buckets.iter_mut().zip(values).zip(signs).for_each(|((sum, value), sign)| *sum += value * sign);
    }
    buckets
}

/// How many of the examinees who count get another label from their group's prior than from the pooled one.
pub fn changed_by_priors(
    tables: &Tables,
    rule: &Rule,
    responses: &Arc<Responses>,
    interrupt: &Interrupt,
) -> Result<f64> {
    let pooled = pooled(tables);
    let work = |block: &Block| {
        let mut by_pooled = Classifier::new(&pooled, rule);
        let mut by_group = Classifier::new(tables, rule);
        let mut reweighted = vec![0.0; tables.model.lattice.size()];
        let mut changed = 0.0;
        kernel::posteriors(&pooled, responses, block, &mut |place, posterior| {
            let row = block.rows[place] as usize;
            let group = responses.group(row);
            let priors = tables.priors[group].iter().zip(&pooled.priors[group]);
            for ((out, r), (prior, m)) in reweighted.iter_mut().zip(posterior).zip(priors) {
                *out = r * prior / m.max(f64::MIN_POSITIVE);
            }
            let scale = reweighted.iter().sum::<f64>().recip();
            reweighted.iter_mut().for_each(|r| *r *= scale);
            by_pooled.classify(group, posterior);
            by_group.classify(group, &reweighted);
            if responses.counts(row) && !by_pooled.same_labels(&by_group) {
                changed += responses.frequency(row);
            }
        });
        changed
    };
    let mut changed = 0.0;
    each_block(tables, responses, interrupt, work, |part| changed += part)?;
    Ok(changed)
}
