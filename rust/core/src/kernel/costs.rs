//! What each kernel costs, in rough processor cycles a row.
//!
//! The figures choose a block's kernel and cut the tasks, so a change to one can alter the last bits of a
//! result. `benches/kernels.py` times the passes by which to judge it.

use super::{Packing, TILE, Workload, batches, line};
use crate::model::Model;
use crate::model::additive::Additive;
use crate::model::tables::Tables;

/// Normalising a posterior and taking the logarithm.
const ROW: f64 = 60.0;

pub(super) fn itemwise(model: &Model, work: &Workload) -> f64 {
    const RESPONSE: f64 = 25.0;
    const RESPONSE_AND_PROFILE: f64 = 0.7;
    const EXPONENTIAL: f64 = 6.0;
    let profiles = model.lattice.size() as f64;
    work.responses * (RESPONSE_AND_PROFILE * profiles + RESPONSE) + EXPONENTIAL * profiles
}

/// Building a table of codes `width` wide and looking rows up in it. None if the table is too large.
/// With `batched`, a wide table is read a band at a time.
pub(super) fn codes(packing: &Packing, rows: usize, width: usize, batched: bool) -> Option<f64> {
    const LOOK_UP: f64 = 3.0;
    const READ_VECTOR: f64 = 2.5;
    const BUILD_CODE: f64 = 4.0;
    const BUILD_VECTOR: f64 = 8.0;
    let vectors = width.div_ceil(4) as f64;
    let bytes = packing.codes() * width * size_of::<f64>();
    // Reads slow down as the table outgrows each cache.
    let slowdown = match bytes {
        0..16_000 => 0.7,
        16_000..200_000 => 1.0,
        200_000..4_000_000 => 2.0,
        4_000_000..16_000_000 => 3.0,
        _ => return None,
    };
    let slowdown = match packing.codes() * batches::BAND * size_of::<f64>() {
        _ if !batched || width <= batches::NARROW => slowdown,
        0..100_000 => 1.0,
        _ => 1.5,
    };
    let look_ups = packing.chunks.len() as f64 * (LOOK_UP + READ_VECTOR * slowdown * vectors);
    Some(look_ups + (BUILD_VECTOR * vectors + BUILD_CODE) * packing.codes() as f64 / rows as f64)
}

/// `codes` is the cost of that name.
pub(super) fn tabulated(model: &Model, codes: f64) -> f64 {
    const PROFILE: f64 = 0.5;
    codes + ROW + PROFILE * model.lattice.size() as f64
}

/// A block of scattered responses builds and folds a table of the whole pool, so it should be long.
pub(super) const ROWS_A_CODE: usize = 12;

/// None if the pool's table is too large.
pub(super) fn scattered(model: &Model, work: &Workload, pool: &Packing) -> Option<f64> {
    let as_if_all_given = codes(pool, usize::MAX, model.equivalence.first.len(), false)?;
    Some(tabulated(model, as_if_all_given * work.responses / pool.items.len() as f64))
}

/// `entries` counts the interactions of all the scores of the booklet's items.
pub(super) fn subsets(model: &Model, work: &Workload, items: usize, entries: usize) -> f64 {
    const SETUP_ITEM_AND_PROFILE: f64 = 4.0;
    /// Setting up a group costs as much as this many items, and the plan as much as this many rows.
    const GROUP_IN_ITEMS: usize = 10;
    const PLAN_IN_ROWS: f64 = 100.0;
    let profiles = model.lattice.size() as f64;
    let row = subsets_row(model, entries);
    let tables = SETUP_ITEM_AND_PROFILE * profiles * (items + GROUP_IN_ITEMS * work.groups) as f64;
    row + (tables + PLAN_IN_ROWS * row) / work.rows as f64
}

fn subsets_row(model: &Model, entries: usize) -> f64 {
    const VECTORISED_ROW: f64 = 30.0;
    const ENTRY: f64 = 0.6;
    /// Beside the transform's sweep over the profiles for each skill.
    const OTHER_SWEEPS: usize = 6;
    const PROFILES_A_CYCLE: f64 = 5.0;
    let sweeps = ((model.lattice.skills() + OTHER_SWEEPS) * model.lattice.size()) as f64 / PROFILES_A_CYCLE;
    VECTORISED_ROW + ENTRY * entries as f64 + sweeps
}

/// Whether the tabulated kernel, which has no column for a dormant profile, now beats the subsets kernel.
pub(super) fn gains_by_dormancy(tables: &Tables, packing: &Packing, rows: usize, entries: usize) -> bool {
    let width = tables.equivalence().first.len();
    width < tables.model.equivalence.first.len()
        && codes(packing, rows, width, true)
            .is_some_and(|codes| codes + ROW < subsets_row(tables.model, entries))
}

pub(super) fn factorised(model: &Model, additive: &Additive, work: &Workload, packing: &Packing) -> f64 {
    const SCORE_SUM: f64 = 0.5;
    /// An entry of W, in the three matrix products together.
    const MATRIX_ENTRY: f64 = 0.45;
    /// An entry of u or v.
    const FACTOR_ENTRY: f64 = 3.0;
    const SETUP_GROUP_AND_PROFILE: f64 = 12.0;
    const EXCEPTION_AND_PROFILE: f64 = 5.0;
    const LEVEL_OF_A_LINE: f64 = 0.6;
    // A row with omissions is expanded profile by profile.
    const EXPANSION: f64 = 100.0;
    const EXPANDED_ROW_OF_W: f64 = 20.0;
    const EXPANDED_PROFILE: f64 = 1.5;
    const OMISSION_AND_PROFILE: f64 = 0.7;

    let profiles = model.lattice.size() as f64;
    let halves = model.lattice.halves();
    let items = packing.items.len() as f64;
    let features =
        packing.words.iter().map(|&(place, _)| additive.of_item(model, packing.items[place]).count());
    let score_sums = SCORE_SUM * (packing.words.len() + features.sum::<usize>()) as f64;
    if work.sums && line::suits(model, packing) {
        return score_sums + ROW + LEVEL_OF_A_LINE * profiles;
    }
    let products = if work.omits {
        let each_profile = EXPANDED_PROFILE + OMISSION_AND_PROFILE * (items - work.responses);
        EXPANSION + EXPANDED_ROW_OF_W * halves.rows as f64 + profiles * each_profile
    } else {
        MATRIX_ENTRY * (halves.rows.next_multiple_of(4) * halves.columns.next_multiple_of(8)) as f64
    };
    // Each pattern of the scores on the items that are not additive has a segment, and half a tile to spare.
    let exceptions =
        || packing.items.iter().zip(&packing.radices).filter(|(item, _)| additive.excepts(model, **item));
    let patterns: f64 = exceptions().map(|(_, &radix)| radix as f64).product();
    let segments = (work.groups as f64 * patterns).min(work.rows.max(work.groups) as f64);
    let each_segment = SETUP_GROUP_AND_PROFILE + EXCEPTION_AND_PROFILE * exceptions().count() as f64;
    let setup = profiles * (each_segment * segments + items) / work.rows as f64;
    let spare = (segments - work.groups as f64) * (TILE / 2) as f64 / work.rows as f64;
    (score_sums + products + ROW + FACTOR_ENTRY * (halves.rows + halves.columns) as f64) * (1.0 + spare)
        + setup
}

/// What covariates add. The factorised kernel takes them a tile at a time, and the others an examinee.
pub(super) fn tilt(model: &Model, by_tiles: bool) -> f64 {
    const COEFFICIENT: f64 = 0.6;
    const PROFILE_OF_A_TILE: f64 = 0.45;
    const FACTOR_ENTRY: f64 = 3.0;
    const PROFILE_OF_AN_EXAMINEE: f64 = 9.0;
    let Some(tilt) = &model.tilt else { return 0.0 };
    let profiles = model.lattice.size() as f64;
    let halves = model.lattice.halves();
    let prior = if by_tiles {
        PROFILE_OF_A_TILE * profiles + FACTOR_ENTRY * (halves.rows + halves.columns) as f64
    } else {
        ROW + PROFILE_OF_AN_EXAMINEE * profiles
    };
    ROW + COEFFICIENT * tilt.coefficients.len() as f64 + prior
}
