//! The passes behind `--by`. A unit, such as a school or a class, has a prior of its own: the population's,
//! times a factor for each level of each axis. Examinees come unit by unit, as `starts` cuts them.

use std::sync::Arc;

use crate::data::responses::Responses;
use crate::data::scores::Scores;
use crate::kernel;
use crate::kernel::block::{Block, Blocks, Selection};
use crate::math::add;
use crate::math::error::{Error, Result, require};
use crate::math::tasks::{Interrupt, in_order};
use crate::model::tables::Tables;

/// A posterior probability is kept this far from 0 and 1, which is all that an `f32` can tell near 1.
const SURE: f64 = 1e-7;
/// So many likelihoods of a rate can be multiplied without leaving the range of an `f64`.
const AT_ONE_LOGARITHM: usize = 16;

pub struct UnitPriors<'a> {
    pub population: &'a [f64],
    /// Units × the levels of every axis, end to end.
    pub factors: &'a [f64],
    /// Functions of one axis each: the axis, and the value at each of its levels.
    pub features: &'a [(usize, Vec<f64>)],
}

/// Some examinees, unit by unit.
pub struct UnitRows<'a> {
    pub rows: &'a [u32],
    pub units: &'a [u32],
    pub weights: Option<&'a [f64]>,
}

/// The features' posterior moments, each examinee's under the prior of that examinee's unit.
pub struct UnitPosteriors {
    /// Examinees × features.
    pub means: Vec<f32>,
    /// Units × features × features: Σ weight × E(f fᵀ | responses).
    pub products: Vec<f64>,
}

/// The weighted sum of the posteriors of a run of one unit's examinees, still without the unit's factors.
struct Run {
    unit: usize,
    totals: Vec<f64>,
}

impl UnitPriors<'_> {
    pub fn posteriors(
        &self,
        tables: Tables,
        scores: &Scores,
        chosen: &UnitRows,
        interrupt: &Interrupt,
    ) -> Result<UnitPosteriors> {
        let &UnitRows { rows, units, weights } = chosen;
        let shape = &tables.model.lattice.shape;
        let unit_count = self.factors.len() / shape.iter().sum::<usize>();
        let sound = self.population.len() == tables.model.lattice.size()
            && rows.len() == units.len()
            && weights.is_none_or(|weights| weights.len() == rows.len())
            && rows.iter().all(|&row| (row as usize) < scores.rows())
            && units.iter().all(|&unit| (unit as usize) < unit_count)
            && self.features.iter().all(|(axis, values)| shape.get(*axis) == Some(&values.len()));
        require(sound, Error::Responses("the units or their priors"))?;

        let mut theirs = Scores::default();
        let mut unpacked = Vec::new();
        for &row in rows {
            let record = scores.record(row as usize);
            record.unpack(&mut unpacked);
            theirs.push(record.runs(), &unpacked)?;
        }
        let responses = Arc::new(Responses { scores: Arc::new(theirs), ..Default::default() });
        let tables = Tables::of(tables.model, tables.curves, vec![self.population.to_vec()]);
        let blocks = Blocks::new(tables.model, responses, &Selection::Rows(0..rows.len()))?;
        let width = self.features.len();
        let mut means = vec![f32::NAN; rows.len() * width];
        let mut products = vec![0.0; unit_count * width * width];
        let work = |block: &Block| Ok(self.of_block(&tables, &blocks.responses, block, chosen));
        in_order(&blocks.blocks, 1 << 20, interrupt, work, |block, (part, units)| {
            for (&row, of_row) in block.rows.iter().zip(part.means.chunks_exact(width)) {
                means[row as usize * width..][..width].copy_from_slice(of_row);
            }
            for (unit, of_run) in units.iter().zip(part.products.chunks_exact(width * width)) {
                add(&mut products[unit * of_run.len()..][..of_run.len()], of_run);
            }
        })?;
        Ok(UnitPosteriors { means, products })
    }

    /// The products are those of runs of examinees, whose units are given beside them.
    fn of_block(
        &self,
        tables: &Tables,
        responses: &Responses,
        block: &Block,
        chosen: &UnitRows,
    ) -> (UnitPosteriors, Vec<usize>) {
        let lattice = &tables.model.lattice;
        let levels: usize = lattice.shape.iter().sum();
        let mut means = vec![0.0; block.rows.len() * self.features.len()];
        let mut products = Vec::new();
        let mut units = Vec::new();
        let mut margins: Vec<Vec<f64>> = lattice.shape.iter().map(|&count| vec![0.0; count]).collect();
        let mut by_profile = vec![0.0; lattice.size()];
        let mut joint = by_profile.clone();
        let mut run = Run { unit: usize::MAX, totals: by_profile.clone() };
        let mut close = |run: &mut Run, by_profile: &[f64], joint: &mut [f64], margins: &mut [Vec<f64>]| {
            if run.unit == usize::MAX {
                return;
            }
            units.push(run.unit);
            run.totals.iter_mut().zip(by_profile).for_each(|(total, factor)| *total *= factor);
            for (axis, values) in self.features {
                let stride = lattice.stride(*axis);
                let slabs = joint.chunks_exact_mut(stride).zip(run.totals.chunks_exact(stride));
                for ((slab, totals), value) in slabs.zip(values.iter().cycle()) {
                    slab.iter_mut().zip(totals).for_each(|(out, total)| *out = total * value);
                }
                marginalise(joint, margins);
                products.extend(self.sums(margins));
            }
            run.totals.fill(0.0);
        };
        kernel::posteriors(tables, responses, block, &mut |place, posterior| {
            let row = block.rows[place] as usize;
            let unit = chosen.units[row] as usize;
            if unit != run.unit {
                close(&mut run, &by_profile, &mut joint, &mut margins);
                run.unit = unit;
                kronecker(&self.factors[unit * levels..][..levels], &lattice.shape, &mut by_profile);
            }
            joint.iter_mut().zip(posterior).zip(&by_profile).for_each(|((out, p), factor)| *out = p * factor);
            let scale = marginalise(&mut joint, &mut margins).recip();
            for (mean, sum) in means[place * self.features.len()..].iter_mut().zip(self.sums(&margins)) {
                *mean = (sum * scale) as f32;
            }
            let weight = chosen.weights.map_or(scale, |weights| weights[row] * scale);
            run.totals.iter_mut().zip(posterior).for_each(|(total, p)| *total += weight * p);
        });
        close(&mut run, &by_profile, &mut joint, &mut margins);
        (UnitPosteriors { means, products }, units)
    }

    /// Of each feature, over its axis's margin.
    fn sums(&self, margins: &[Vec<f64>]) -> impl Iterator<Item = f64> {
        self.features
            .iter()
            .map(|(axis, values)| values.iter().zip(&margins[*axis]).map(|(x, p)| x * p).sum())
    }
}

/// The product of one factor from each axis, for every profile.
fn kronecker(mut factors: &[f64], shape: &[usize], out: &mut [f64]) {
    out[0] = 1.0;
    let mut length = 1;
    for &levels in shape.iter().rev() {
        let of_axis = factors.split_off(factors.len() - levels..).expect("a factor for each level");
        let (first, others) = out.split_at_mut(length);
        for (slab, factor) in others.chunks_exact_mut(length).zip(&of_axis[1..]) {
            slab.iter_mut().zip(&*first).for_each(|(out, value)| *out = value * factor);
        }
        first.iter_mut().for_each(|value| *value *= of_axis[0]);
        length *= levels;
    }
}

/// Sums the axes away one by one, in place, and returns the total.
fn marginalise(mut joint: &mut [f64], margins: &mut [Vec<f64>]) -> f64 {
    for margin in margins {
        if margin.len() == 1 {
            continue; // It has no feature.
        }
        let length = joint.len() / margin.len();
        let (first, others) = joint.split_at_mut(length);
        margin[0] = total(first);
        for (slab, share) in others.chunks_exact(length).zip(&mut margin[1..]) {
            *share = total(slab);
            add(first, slab);
        }
        joint = first;
    }
    joint[0]
}

/// In four lanes, so that the additions need not wait for one another.
#[inline]
fn total(values: &[f64]) -> f64 {
    let (fours, rest) = values.as_chunks::<4>();
    let lanes = fours.iter().fold([0.0; 4], |sums, four| std::array::from_fn(|i| sums[i] + four[i]));
    lanes.iter().chain(rest).sum()
}

/// Examinees' posterior means, unit by unit.
pub struct UnitMeans<'a> {
    /// Examinees × features.
    pub means: &'a [f32],
    pub features: usize,
    pub weights: Option<&'a [f64]>,
    /// Each unit's first examinee, and last their number.
    pub starts: &'a [u32],
}

impl UnitMeans<'_> {
    /// Each examinee of a unit: the weight, and the means.
    fn of(&self, unit: usize) -> impl Iterator<Item = (f64, &[f32])> {
        (self.starts[unit] as usize..self.starts[unit + 1] as usize).map(|row| {
            (
                self.weights.map_or(1.0, |weights| weights[row]),
                &self.means[row * self.features..][..self.features],
            )
        })
    }

    /// For each of the units, Σ weight × z zᵀ, where z is 1 and then the means.
    pub fn products(&self, units: &[u32]) -> Vec<f64> {
        let side = self.features + 1;
        let mut products = vec![0.0; units.len() * side * side];
        let mut z = vec![1.0; side];
        for (&unit, of_unit) in units.iter().zip(products.chunks_exact_mut(side * side)) {
            for (weight, means) in self.of(unit as usize) {
                z[1..].iter_mut().zip(means).for_each(|(z, &mean)| *z = mean.into());
                for (line, left) in of_unit.chunks_exact_mut(side).zip(&z) {
                    line.iter_mut().zip(&z).for_each(|(sum, right)| *sum += weight * left * right);
                }
            }
        }
        products
    }

    /// The log-likelihood of a unit's rate p, its slope, and the information, for a feature that is 0 or 1.
    ///
    /// An examinee whose posterior is r under the rate π has the likelihood p r / π + (1 − p)(1 − r) / (1 − π).
    pub fn rate_likelihood(&self, unit: usize, feature: usize, prior_rate: f64, rate: f64) -> [f64; 3] {
        let per_yes = prior_rate.max(SURE).recip();
        let per_no = (1.0 - prior_rate).max(SURE).recip();
        let mut value = 0.0;
        let mut slope = 0.0;
        let mut information = 0.0;
        let mut product = 1.0;
        for (count, (weight, means)) in self.of(unit).enumerate() {
            let posterior = f64::from(means[feature]).clamp(SURE / per_yes, 1.0 - SURE / per_no);
            let yes = posterior * per_yes;
            let no = (1.0 - posterior) * per_no;
            let likelihood = rate * yes + (1.0 - rate) * no;
            let score = (yes - no) / likelihood;
            slope += weight * score;
            information += weight * score * score;
            if weight == 1.0 {
                product *= likelihood;
            } else {
                value += weight * likelihood.ln();
            }
            if (count + 1) % AT_ONE_LOGARITHM == 0 {
                value += std::mem::replace(&mut product, 1.0).ln();
            }
        }
        [value + product.ln(), slope, information]
    }
}
