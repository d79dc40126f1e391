//! Cells: the sets of profiles that an item cannot tell apart.

use crate::model::lattice::{Lattice, Split};

/// The cell of every profile. Of the lattice's strips only the distinct ones are stored, so the map
/// of an item that needs a few of many skills is small. A *slab* is any table laid out like `cells`.
#[derive(Debug)]
pub(crate) struct CellMap {
    /// The axes that the cell depends on, ascending.
    pub axes: Vec<usize>,
    pub count: usize,
    pub strips: Split,
    /// Where each strip of the lattice starts in a slab.
    starts: Vec<u32>,
    cells: Vec<u32>,
}

impl CellMap {
    /// `by_levels` is the cell of each combination of the axes' levels.
    pub fn new(lattice: &Lattice, axes: Vec<usize>, by_levels: &[u32]) -> Self {
        let strips = lattice.strips();
        let (leading, trailing) = axes.split_at(axes.partition_point(|&axis| axis < strips.axis));
        let index = |axes: &[usize], profile: usize| {
            axes.iter().fold(0, |index, &axis| index * lattice.shape[axis] + lattice.level(profile, axis))
        };
        let starts =
            (0..strips.rows).map(|row| (index(leading, row * strips.columns) * strips.columns) as u32);
        let within: Vec<usize> = (0..strips.columns).map(|column| index(trailing, column)).collect();
        let combinations = trailing.iter().map(|&axis| lattice.shape[axis]).product();
        let cells =
            by_levels.chunks(combinations).flat_map(|cells| within.iter().map(|&i| cells[i])).collect();
        let count = by_levels.iter().max().map_or(0, |&cell| cell as usize + 1);
        Self { starts: starts.collect(), cells, count, strips, axes }
    }

    pub fn cell(&self, profile: usize) -> usize {
        self.cell_at(profile / self.strips.columns, profile % self.strips.columns)
    }

    #[inline(always)]
    pub fn cell_at(&self, strip: usize, column: usize) -> usize {
        self.cells[self.starts[strip] as usize + column] as usize
    }

    /// The part of a slab that belongs to one strip of the lattice.
    #[inline(always)]
    pub fn strip(&self, strip: usize) -> std::ops::Range<usize> {
        let start = self.starts[strip] as usize;
        start..start + self.strips.columns
    }

    pub fn slab(&self, of_cell: impl Fn(usize) -> f64) -> Vec<f64> {
        self.cells.iter().map(|&cell| of_cell(cell as usize)).collect()
    }

    pub fn empty_slab(&self) -> Vec<f64> {
        vec![0.0; self.cells.len()]
    }

    /// The sum of a slab over each cell.
    pub fn totals(&self, slab: &[f64]) -> Vec<f64> {
        let mut totals = vec![0.0; self.count];
        if slab.len() < 16 * self.count {
            self.cells.iter().zip(slab).for_each(|(&cell, value)| totals[cell as usize] += value);
            return totals;
        }
        // Neighbours often share a cell, and each addition would wait for the one before.
        let mut by_lane = vec![[0.0; 4]; self.count];
        for (at, (&cell, value)) in self.cells.iter().zip(slab).enumerate() {
            by_lane[cell as usize][at % 4] += value;
        }
        totals.iter_mut().zip(by_lane).for_each(|(total, lanes)| *total = lanes.iter().sum());
        totals
    }
}

/// The sets of admissible profiles that no item tells apart, numbered by their first profile.
#[derive(Debug)]
pub struct Equivalence {
    /// The class of each profile; `NONE` if it is not admissible.
    pub class: Vec<u32>,
    /// The first profile of each class.
    pub first: Vec<u32>,
}

impl Equivalence {
    pub const NONE: u32 = u32::MAX;

    pub(crate) fn new(lattice: &Lattice, maps: &[CellMap]) -> Self {
        let profiles: Vec<usize> = (0..lattice.size()).filter(|&profile| lattice.admits(profile)).collect();
        let mut class = vec![Self::NONE; lattice.size()];
        profiles.iter().for_each(|&profile| class[profile] = 0);
        let mut first = vec![profiles[0] as u32];
        // Items of one skill usually settle it, so they go first.
        let mut maps: Vec<&CellMap> = maps.iter().collect();
        maps.sort_by_key(|map| map.axes.len());
        for map in maps {
            if first.len() == profiles.len() {
                break;
            }
            let mut refined = foldhash::HashMap::default();
            first.clear();
            for &profile in &profiles {
                class[profile] =
                    *refined.entry((class[profile], map.cell(profile) as u32)).or_insert_with(|| {
                        first.push(profile as u32);
                        first.len() as u32 - 1
                    });
            }
        }
        Self { class, first }
    }

    /// Every admissible profile in a class of its own.
    pub(crate) fn apart(lattice: &Lattice) -> Self {
        let first: Vec<u32> = (0..lattice.size() as u32).filter(|&c| lattice.admits(c as usize)).collect();
        let mut class = vec![Self::NONE; lattice.size()];
        (0..).zip(&first).for_each(|(number, &profile)| class[profile as usize] = number);
        Self { class, first }
    }

    /// The classes as if these profiles were not admissible.
    pub(crate) fn without(&self, profiles: &[u32]) -> Self {
        let mut class = self.class.clone();
        profiles.iter().for_each(|&profile| class[profile as usize] = Self::NONE);
        let mut numbers = vec![Self::NONE; self.first.len()];
        let mut first = Vec::new();
        for (profile, class) in (0..).zip(&mut class).filter(|(_, class)| **class != Self::NONE) {
            let number = &mut numbers[*class as usize];
            if *number == Self::NONE {
                *number = first.len() as u32;
                first.push(profile);
            }
            *class = *number;
        }
        Self { class, first }
    }

    /// Whether some class holds several profiles.
    pub fn merges(&self) -> bool {
        self.class.iter().filter(|&&class| class != Self::NONE).count() > self.first.len()
    }

    /// The sum of a table over the profiles of each class.
    pub fn totals(&self, by_profile: &[f64]) -> Vec<f64> {
        let mut totals = vec![0.0; self.first.len()];
        for (&class, value) in self.class.iter().zip(by_profile).filter(|(class, _)| **class != Self::NONE) {
            totals[class as usize] += value;
        }
        totals
    }

    /// Splits each class's total equally among its profiles: the data cannot choose between them.
    pub fn equalise(&self, by_profile: &mut [f64]) {
        let totals = self.totals(by_profile);
        let sizes = self.totals(&vec![1.0; by_profile.len()]);
        for (&class, value) in self.class.iter().zip(by_profile) {
            *value = totals.get(class as usize).map_or(0.0, |total| total / sizes[class as usize]);
        }
    }
}
