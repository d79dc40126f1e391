//! The profiles: every combination of levels, with the first axis varying slowest.

use crate::math::error::{Error, Result, require};

/// Axis 0 is the latent class, with one level unless the model is a mixture. Skill k is axis k + 1.
#[derive(Clone, Debug)]
pub struct Lattice {
    /// The number of levels of each axis.
    pub shape: Vec<usize>,
    /// The level scores of each skill.
    pub scores: Vec<Vec<f64>>,
    /// For each skill profile, whether the hierarchy allows it.
    pub admissible: Vec<bool>,
    strides: Vec<usize>,
}

/// The lattice seen as a matrix: the axes before `axis` give the row and the others the column.
#[derive(Clone, Copy, Debug)]
pub struct Split {
    pub axis: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Lattice {
    pub fn new(classes: usize, scores: Vec<Vec<f64>>, admissible: Vec<bool>) -> Result<Self> {
        let shape: Vec<usize> = [classes].into_iter().chain(scores.iter().map(Vec::len)).collect();
        let strides: Vec<usize> = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect();
        require(classes > 0 && admissible.len() == strides[0], Error::Model("the lattice's size"))?;
        require(admissible.contains(&true), Error::Model("no profile is admissible"))?;
        Ok(Self { shape, scores, admissible, strides })
    }

    /// The number of profiles, counting each latent class's apart.
    pub fn size(&self) -> usize {
        self.classes() * self.skill_profiles()
    }

    pub fn classes(&self) -> usize {
        self.shape[0]
    }

    pub fn skills(&self) -> usize {
        self.scores.len()
    }

    pub fn skill_profiles(&self) -> usize {
        self.strides[0]
    }

    pub fn stride(&self, axis: usize) -> usize {
        self.strides[axis]
    }

    pub fn level(&self, profile: usize, axis: usize) -> usize {
        profile / self.strides[axis] % self.shape[axis]
    }

    /// A bit for each skill on which two skill profiles differ, and how much higher the second's levels sum.
    #[inline]
    pub fn compare(&self, a: usize, b: usize) -> (u32, isize) {
        // Thousands of profiles can tie, and divisions are slow.
        if self.shape[1..].iter().all(|&levels| levels == 2) {
            let differing = ((a ^ b) as u32).reverse_bits() >> (32 - self.skills());
            return (differing, b.count_ones() as isize - a.count_ones() as isize);
        }
        (0..self.skills()).fold((0, 0), |(differing, rise), skill| {
            let step = self.level(b, skill + 1) as isize - self.level(a, skill + 1) as isize;
            (differing | u32::from(step != 0) << skill, rise + step)
        })
    }

    pub fn admits(&self, profile: usize) -> bool {
        self.admissible[profile % self.skill_profiles()]
    }

    fn split_at(&self, axis: usize) -> Split {
        let columns = self.strides[axis - 1];
        Split { axis, rows: self.size() / columns, columns }
    }

    /// The squarest matrix, with no more rows than columns if there is a choice.
    pub fn halves(&self) -> Split {
        let splits = (1..=self.shape.len()).map(|axis| self.split_at(axis));
        splits.min_by_key(|split| split.rows + split.columns).expect("there is a class axis")
    }

    /// A matrix whose rows are long enough for vector loops, and short enough for the first cache.
    pub fn strips(&self) -> Split {
        if self.size() <= 512 {
            return Split { axis: 0, rows: 1, columns: self.size() };
        }
        let last = self.skills().max(1);
        self.split_at((1..last).find(|&axis| self.strides[axis - 1] <= 512).unwrap_or(last))
    }
}
