//! The engine of gdmkit. It knows designs, links and constraints, and no model by name.
//!
//! The layers, from the bottom: `math`, `model`, `data`, `kernel`, `fit`, `scoring`, `inference`.
//! Each uses only those before it.

mod data;
mod fit;
mod inference;
mod kernel;
mod math;
mod model;
mod scoring;

pub use data::covariates::Covariates;
pub use data::responses::{Responses, Sitting, linked_items};
pub use data::scores::{MAX_CATEGORIES, MISSING, Scores, answered, items_of};
pub use fit::em::{Em, SearchOptions, Stall, State};
pub use fit::estep::e_step;
pub use fit::mstep::{Step, update_group};
pub use inference::classical::{booklets, item_moments};
pub use inference::diagnostics::counts::expected_counts;
pub use inference::diagnostics::pairs::cross_table;
pub use inference::diagnostics::person::{conforming_responses, person_fit};
pub use inference::diagnostics::products::ProductsRequest;
pub use inference::diagnostics::residuals::residual_products;
pub use inference::diagnostics::sample;
pub use inference::diagnostics::splits::SplitsRequest;
pub use inference::information::{
    Arrow, DirectionValues, Directions, HeldConstraint, Information, InformationRequest, RetestSums,
    held_constraints,
};
pub use inference::sampler::panel::Panel;
pub use inference::sampler::{RealRates, SamplerRequest, real_rates};
pub use kernel::block::{Blocks, Selection};
pub use kernel::chain::Chain;
pub use kernel::occasions::{ChainStatistics, Occasions};
pub use math::distributions::{noncentral_chi_square_sf, t_critical, t_tail};
pub use math::error::{Error, Result};
pub use math::simd::instructions;
pub use math::tasks::Interrupt;
pub use model::constraints::{Constraints, Penalty};
pub use model::item::{Design, Item};
pub use model::lattice::Lattice;
pub use model::link::Link;
pub use model::statistics::Statistics;
pub use model::structure::{Family, Term};
pub use model::tables::Tables;
pub use model::tilt::Regression;
pub use model::{Definition, Model};
pub use scoring::breakdown::{UnitMeans, UnitPosteriors, UnitPriors, UnitRows};
pub use scoring::cui::Study;
pub use scoring::moments::Moments;
pub use scoring::plausible::plausible_values;
pub use scoring::prior::{changed_by_priors, departures};
pub use scoring::rule::{Method, Rule};
pub use scoring::scale::{Scale, Threshold};
pub use scoring::scorer::Scorer;
pub use scoring::simulate::simulate_scores;
pub use scoring::traits::{Estimator, PointsLikelihood, test_curves};
