//! The kernels that turn responses into posteriors, and the choice among them.
//!
//! The design and the block decide, by estimated cost. Those that multiply probabilities leave
//! what would underflow to the itemwise kernel, which adds logarithms.

mod batches;
mod bits;
pub mod block;
pub mod chain;
mod codes;
mod conditioner;
mod costs;
#[cfg(test)]
mod dense;
mod factorised;
mod itemwise;
mod kronecker;
mod line;
pub mod occasions;
mod packing;
#[cfg(test)]
pub(crate) mod random_case;
mod score_sums;
mod sparse;
mod subsets;
mod tabulated;
#[cfg(test)]
mod tests;
mod tile;
#[cfg(test)]
mod tilted_case;
mod tilted_tile;

use std::sync::Arc;

pub(crate) use bits::TILE;
pub(crate) use conditioner::Conditioner;
pub(crate) use itemwise::posterior;
pub(crate) use packing::{Packed, Packing};
use pulp::Simd;

use crate::data::responses::Responses;
use crate::kernel::block::Block;
use crate::math::simd::vectors;
use crate::model::Model;
use crate::model::statistics::Partial;
use crate::model::tables::Tables;

/// A normaliser above this has lost nothing that matters to underflow.
const SAFE: f64 = 1e-250;

#[derive(Clone, Debug)]
pub(crate) enum Kernel {
    /// For additive designs: a Kronecker product over the skills, with no items × profiles term.
    Factorised(Arc<Packing>),
    /// For any design: a product of table rows, one for each few items.
    Tabulated(Arc<Packing>),
    /// For items of a few skills each: a subset transform. It gives statistics only, and hands
    /// posteriors and extreme parameters to the tabulated kernel.
    Subsets(Arc<Packing>, Arc<subsets::Plan>),
    /// The tabulated kernel for responses with no booklet: a table row for each response given. It gives statistics only.
    Scattered(Arc<Packing>),
    /// For vast lattices and what is left: one sum for each response given.
    Itemwise,
}

/// What a block will hold.
pub(crate) struct Workload<'a> {
    pub booklet: Option<&'a [usize]>,
    pub omits: bool,
    /// Statistics are wanted, and not each examinee's posterior.
    pub sums: bool,
    /// The mean number of responses in a row.
    pub responses: f64,
    pub rows: usize,
    pub groups: usize,
}

impl Kernel {
    /// The kernels that can do the work, each with a rough number of cycles a row.
    pub fn candidates(model: &Model, work: &Workload) -> Vec<(Kernel, f64)> {
        let mut candidates = vec![(Kernel::Itemwise, costs::itemwise(model, work))];
        if work.sums
            && model.tilt.is_none()
            && (work.booklet.is_none() || work.omits)
            && let Some(pool) = Packing::of_pool(model)
            && let Some(cycles) = costs::scattered(model, work, &pool)
        {
            candidates.push((Kernel::Scattered(Arc::new(pool)), cycles));
        }
        let Some(items) = work.booklet else { return candidates };
        let plain = Packing::new(model, items, work.omits);
        let batched = work.sums && model.tilt.is_none();
        if let Some((packing, codes)) =
            plain.with_cheapest_codes(work.rows, model.equivalence.first.len(), batched)
        {
            candidates.push((Kernel::Tabulated(Arc::new(packing.clone())), costs::tabulated(model, codes)));
            let packing = packing.with_words();
            if work.sums
                && model.tilt.is_none()
                && let Some(plan) = subsets::Plan::new(model, &packing)
            {
                let cycles = costs::subsets(model, work, items.len(), plan.entries());
                candidates.push((Kernel::Subsets(Arc::new(packing), Arc::new(plan)), cycles));
            }
        }
        if let Some(additive) = &model.additive
            && model.tilt.as_ref().is_none_or(|tilt| tilt.loadings(additive).is_some())
        {
            let packing = plain.with_words();
            let cycles = costs::factorised(model, additive, work, &packing);
            candidates.push((Kernel::Factorised(Arc::new(packing)), cycles));
        }
        candidates
    }

    pub fn cheapest(model: &Model, work: &Workload) -> (Kernel, f64) {
        Self::candidates(model, work)
            .into_iter()
            .map(|(kernel, cycles)| {
                let factorised = matches!(kernel, Kernel::Factorised(_)) && work.sums;
                (kernel, cycles + costs::tilt(model, factorised))
            })
            .min_by(|(_, a), (_, b)| a.total_cmp(b))
            .expect("Itemwise can do any work")
    }

    pub fn packing(&self) -> Option<&Packing> {
        match self {
            Kernel::Factorised(packing) | Kernel::Tabulated(packing) | Kernel::Subsets(packing, _) => {
                Some(packing)
            }
            Kernel::Scattered(_) | Kernel::Itemwise => None,
        }
    }

    /// So many rows are worth the setting up of a block, if the kernel needs unusually many.
    pub fn fewest_rows(&self) -> usize {
        if let Kernel::Scattered(pool) = self { costs::ROWS_A_CODE * pool.codes() } else { 0 }
    }
}

/// Receives an examinee's place in the block and posterior over the lattice.
pub type Visitor<'a> = &'a mut dyn FnMut(usize, &[f64]);

#[pulp::with_simd(statistics = vectors())]
#[inline(always)]
pub(crate) fn statistics_with<'a, S: Simd>(
    simd: S,
    tables: &'a Tables<'a>,
    responses: &'a Responses,
    block: &'a Block,
) -> Partial {
    let mut partial = Partial::default();
    let underflowed = match &block.kernel {
        Kernel::Factorised(packing) if line::suits(tables.model, packing) => {
            line::statistics(simd, tables, packing, block, &mut partial)
        }
        Kernel::Factorised(packing) => {
            factorised::statistics(simd, tables, packing, (responses, block), &mut partial)
        }
        Kernel::Tabulated(packing) if tables.tilt.is_some() => {
            tabulated::tilted_statistics(simd, tables, packing, (responses, block), &mut partial)
        }
        Kernel::Subsets(packing, plan)
            if !costs::gains_by_dormancy(tables, packing, block.rows.len(), plan.entries())
                && subsets::statistics(simd, tables, (packing, plan), block, &mut partial) =>
        {
            Vec::new()
        }
        Kernel::Tabulated(packing) | Kernel::Subsets(packing, _) => {
            let rows_of = |place| packing.table_rows(&block.packed, place);
            tabulated::statistics(simd, tables, packing, block, rows_of, &mut partial)
        }
        Kernel::Scattered(pool) => {
            tabulated::statistics(simd, tables, pool, block, |place| block.packed.list(place), &mut partial)
        }
        Kernel::Itemwise => (0..block.rows.len()).collect(),
    };
    itemwise::statistics(simd, tables, responses, block, &underflowed, &mut partial);
    partial
}

/// Shows every examinee of a block to the visitor, in an order that the block alone decides.
#[pulp::with_simd(posteriors = vectors())]
#[inline(always)]
pub fn posteriors_with<'a, 'v, S: Simd>(
    simd: S,
    tables: &'a Tables<'a>,
    responses: &'a Responses,
    block: &'a Block,
    visit: Visitor<'v>,
) {
    let mut conditioned;
    let visit: Visitor = match Conditioner::new(tables) {
        None => visit,
        Some(mut conditioner) => {
            conditioned = move |place: usize, posterior: &[f64]| {
                simd.vectorize(
                    #[inline(always)]
                    || conditioner.reweigh(simd, responses, block.rows[place] as usize, posterior),
                );
                visit(place, &conditioner.probabilities);
            };
            &mut conditioned
        }
    };
    let underflowed = match &block.kernel {
        Kernel::Factorised(packing) => factorised::posteriors(simd, tables, packing, block, visit),
        Kernel::Tabulated(packing) | Kernel::Subsets(packing, _) => {
            tabulated::posteriors(simd, tables, packing, block, visit)
        }
        Kernel::Scattered(_) | Kernel::Itemwise => (0..block.rows.len()).collect(),
    };
    itemwise::posteriors(simd, tables, responses, block, &underflowed, visit);
}
