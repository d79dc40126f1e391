//! The sums behind the diagnostics, and their tail probabilities.

use gdmkit_core::distributions::noncentral_chi_square_sf;
use pyo3::prelude::*;

#[pyfunction]
#[pyo3(signature = (statistic, df, noncentrality = 0.0))]
pub fn chi_square_sf(statistic: f64, df: f64, noncentrality: f64) -> f64 {
    noncentral_chi_square_sf(statistic, df, noncentrality)
}
