//! Any design as a sum of interactions.
//!
//! A profile *contains* another if it has the same level wherever that one is above the lowest. Any
//! function of an item's cell is a sum over the profiles contained, and few of those terms are not zero:
//! one beside the constant for a conjunctive item, and 2^k for any item of k binary skills.

use crate::model::item::Design;
use crate::model::lattice::Lattice;

/// Larger lattices leave the cache, and larger designs are slow to expand.
const MOST_PROFILES: usize = 1 << 12;
const MOST_COMBINATIONS: usize = 1 << 8;

#[derive(Debug)]
pub(crate) struct Interaction {
    pub profile: usize,
    /// The term is this signed sum of the cells' values. By the same signs, the total of those who
    /// contain the profile adds to the cells' totals.
    pub cells: Vec<(usize, f64)>,
}

/// Each design's interactions, the constant first.
pub(crate) fn expand(lattice: &Lattice, designs: &[Design]) -> Option<Vec<Vec<Interaction>>> {
    let small = designs.iter().all(|design| design.cells.len() <= MOST_COMBINATIONS);
    (small && lattice.size() <= MOST_PROFILES)
        .then(|| designs.iter().map(|design| of_design(lattice, design)).collect())
}

fn of_design(lattice: &Lattice, design: &Design) -> Vec<Interaction> {
    let indicator = |&cell: &u32| (0..design.cell_count()).map(|c| f64::from(c == cell as usize)).collect();
    let mut signs: Vec<Vec<f64>> = design.cells.iter().map(indicator).collect();
    let mut profiles = vec![0; signs.len()];
    let mut stride = signs.len();
    for &axis in &design.axes {
        stride /= lattice.shape[axis];
        for (combination, profile) in profiles.iter_mut().enumerate() {
            let level = combination / stride % lattice.shape[axis];
            if let Ok([higher, lowest]) = signs.get_disjoint_mut([combination, combination - level * stride])
            {
                higher.iter_mut().zip(lowest).for_each(|(higher, lowest)| *higher -= *lowest);
                *profile += level * lattice.stride(axis);
            }
        }
    }
    let interactions = profiles.into_iter().zip(signs).map(|(profile, signs)| Interaction {
        profile,
        cells: signs.into_iter().enumerate().filter(|(_, sign)| *sign != 0.0).collect(),
    });
    interactions.filter(|interaction| !interaction.cells.is_empty()).collect()
}
