//! Python bindings: they convert arrays, release the GIL, poll for Ctrl-C and map errors.

mod arrays;
mod breakdown;
mod classical;
mod diagnostics;
mod estimation;
mod information;
mod link;
mod model;
mod occasions;
mod responses;
mod run;
mod sampler;
mod scorer;
mod scoring;

use pyo3::prelude::*;

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::breakdown::{rate_likelihoods, unit_posteriors, unit_products};
    #[pymodule_export]
    use super::classical::{booklets, item_moments};
    #[pymodule_export]
    use super::diagnostics::{
        answered_items, chi_square_sf, conforming_fit, cross_table, expected_counts, item_products,
        person_fit, residual_products, split_variances, t_critical, t_tail,
    };
    #[pymodule_export]
    use super::estimation::{Blocks, Em};
    #[pymodule_export]
    use super::information::{
        held_constraints, information, prior_information, retest_gradients, unit_totals,
    };
    #[pymodule_export]
    use super::link::Link;
    #[pymodule_export]
    use super::model::Model;
    #[pymodule_export]
    use super::occasions::Occasions;
    #[pymodule_export]
    use super::responses::{Covariates, Responses, Scores, Sittings};
    #[pymodule_export]
    use super::run::set_threads;
    #[pymodule_export]
    use super::sampler::{
        changed_by_priors, departures, real_rates, residual_dependence, retest_rates, sparse_rows,
    };
    #[pymodule_export]
    use super::scorer::CoreScorer;
    #[pymodule_export]
    use super::scoring::{cui, plausible, simulate};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyo3::pyfunction]
    fn instructions() -> &'static str {
        gdmkit_core::instructions()
    }

    #[pymodule_init]
    fn init(_module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        // A panic is reported once, as an exception.
        std::panic::set_hook(Box::new(|_| {}));
        Ok(())
    }
}
