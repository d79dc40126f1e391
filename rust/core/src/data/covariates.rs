//! The examinees' covariates, centred and scaled. Single precision halves what a pass must read.

use serde::{Deserialize, Serialize};

use crate::math::error::{Error, Result, require};

/// Examinees × covariates, row by row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Covariates {
    width: usize,
    values: Vec<f32>,
}

impl Covariates {
    /// With room for `rows`, so that they are never copied as they grow.
    pub fn new(rows: usize, width: usize) -> Self {
        Self { width, values: Vec::with_capacity(rows * width) }
    }

    pub fn extend(&mut self, rows: &[f32]) -> Result<()> {
        let finite = rows.iter().fold(true, |all, value| all & value.is_finite());
        require(finite && rows.len().is_multiple_of(self.width), Error::Responses("the covariates"))?;
        self.values.extend_from_slice(rows);
        Ok(())
    }

    pub fn has_shape(&self, rows: usize, width: usize) -> bool {
        self.width == width && self.values.len() == rows * width
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.width..][..self.width]
    }
}
