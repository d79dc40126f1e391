//! The tabulated kernel's sums for responses that follow no booklet, as those of an adaptive test.
//!
//! The table has a row for each score on each item of the pool, and an examinee a list of those rows.

use pulp::Simd;

use super::codes::CodeTable;
use super::tabulated::{HEADROOM, Prior, add_counts, likelihoods};
use super::{Packing, SAFE};
use crate::kernel::block::Block;
use crate::math::simd::{add_scaled, scale, sum, zeros};
use crate::model::statistics::Partial;
use crate::model::tables::Tables;

/// Returns the places that underflowed.
#[inline(always)]
pub(super) fn statistics<S: Simd>(
    simd: S,
    tables: &Tables,
    pool: &Packing,
    block: &Block,
    partial: &mut Partial,
) -> Vec<usize> {
    let likelihoods = likelihoods(simd, tables, pool);
    let width = likelihoods.width;
    let mut counts = CodeTable::zero::<S>(pool, width);
    let mut posterior = zeros(width);
    let mut underflowed = Vec::new();
    for segment in &block.segments {
        let prior = Prior::new(tables, segment.group, width);
        let mut totals = zeros(width);
        for place in segment.places.clone() {
            let rows = block.packed.list(place).iter().map(|&row| usize::from(row));
            let weight = block.weights[place];
            likelihoods.gather(simd, rows.clone(), &prior.classes, &mut posterior);
            let normaliser = sum(simd, &posterior);
            if normaliser < SAFE {
                underflowed.push(place);
                continue;
            }
            partial.log_likelihood += weight * (normaliser.ln() - HEADROOM.ln());
            scale(simd, &mut posterior, weight / normaliser);
            add_scaled(simd, &mut totals, 1.0, &posterior);
            counts.scatter(simd, rows, &posterior);
        }
        let mut by_profile = vec![0.0; tables.model.lattice.size()];
        prior.spread(tables, &totals, &mut by_profile);
        partial.totals.push((segment.group, by_profile));
    }
    add_counts(simd, tables, pool, counts, partial);
    underflowed
}
