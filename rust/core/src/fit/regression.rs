//! The M-step of a latent regression, and of the groups' distributions under it.
//!
//! Each examinee has a prior of their own, so a distribution moves by the gap between its posterior totals
//! and the totals of those priors. The gradients are exact. No step revisits the examinees.

use crate::fit::mstep::{Step, with_unknown};
use crate::math::add;
use crate::math::solve::Square;
use crate::model::constraints::Constraints;
use crate::model::statistics::Statistics;
use crate::model::structure::{LEAST, Target};
use crate::model::tables::Tables;
use crate::model::tilt::{Residuals, Tilt, TiltTables};

/// The least variance of a skill's level that a step assumes, for each step up. The mean variance of a
/// rare skill would overshoot for a covariate under which it is common.
const LEAST_VARIANCE: f64 = 0.1;

pub(super) fn update(tables: &Tables, tilt: &Tilt, statistics: &Statistics, step: &mut Step) {
    let model = tables.model;
    let values = tables.tilt.as_ref().expect("the tables of a tilted model");
    let Constraints { lower, upper, .. } = &model.constraints;
    for group in 0..model.groups() {
        let mut totals = with_unknown(tables, &statistics.totals, group);
        let mut expected = with_unknown(tables, &statistics.tilt.prior_totals, group);
        let prior = &tables.priors[group];
        // The group's part in those of unknown group differs between prior and posterior. Examinees who
        // are spread as the prior is make up the difference, and add nothing to the gradient.
        let excess = totals.iter().sum::<f64>() - expected.iter().sum::<f64>();
        let lesser = if excess > 0.0 { &mut expected } else { &mut totals };
        lesser.iter_mut().zip(prior).for_each(|(total, p)| *total += excess.abs() * p);
        let examinees: f64 = totals.iter().sum();
        if examinees <= 0.0 {
            continue;
        }
        let range = model.distribution(group, 0);
        if model.structure.is_saturated() {
            rescale(&totals, &expected, range, step);
            continue;
        }
        let target = if tilt.of_means {
            let gaps: Vec<f64> = totals.iter().zip(&expected).map(|(total, q)| total - q).collect();
            let (sums, products) = through_shifts(tables, values, statistics, group);
            let pull = model.structure.normal_pull(prior, &gaps, &sums, &products);
            Target { totals: prior.iter().map(|p| examinees * p).collect(), pull, ..Target::default() }
        } else {
            let ratios = expected.iter().zip(prior).map(|(q, p)| q / p.max(LEAST)).collect();
            Target { totals, ratios, ..Target::default() }
        };
        let parameters = &mut step.parameters[range.clone()];
        let gradient =
            model.structure.improve(parameters, &lower[range.clone()], &upper[range.clone()], &target);
        step.gradient[range].copy_from_slice(&gradient);
    }
    update_coefficients(tables, tilt, values, statistics, step);
}

/// Iterative scaling of a saturated distribution.
fn rescale(totals: &[f64], expected: &[f64], range: std::ops::Range<usize>, step: &mut Step) {
    for (index, (total, expected)) in range.clone().zip(totals.iter().zip(expected)) {
        if *expected > 0.0 {
            let p = step.parameters[index].max(LEAST);
            step.gradient[index] = 2.0 * (total - expected) / p.sqrt();
            step.parameters[index] = (p * total / expected).max(LEAST);
        }
    }
    let sum: f64 = step.parameters[range.clone()].iter().sum();
    step.parameters[range].iter_mut().for_each(|p| *p /= sum);
}

/// A group's covariance also acts through the shifts: its own, and those of the examinees of unknown group.
/// These are the sums of the traits and of their products that would have the same gradient.
fn through_shifts(
    tables: &Tables,
    values: &TiltTables,
    statistics: &Statistics,
    group: usize,
) -> (Vec<f64>, Square) {
    let model = tables.model;
    let traits = model.lattice.skills();
    let symmetric = |group: usize| {
        let products = &statistics.tilt.products[group * traits * traits..];
        Square::from_fn(traits, |k, l| -products[k * traits + l] - products[l * traits + k])
    };
    let mut products = symmetric(group);
    let Residuals { means, covariance, .. } = &values.residuals[group];
    let mixture = &values.residuals[model.groups()];
    // Twice the gradient in the mixture's covariance, in which this group's has its share.
    let in_mixture = mixture.precision.times(&symmetric(model.groups())).times(&mixture.precision);
    let share = model.group_shares[group];
    let between: Vec<f64> = means.iter().zip(&mixture.means).map(|(a, b)| share * (a - b)).collect();
    let carried = covariance.times(&in_mixture);
    let mut sums = vec![0.0; traits];
    carried.apply(&between, &mut sums);
    products.add_scaled(share, &carried.times(covariance));
    products.add_outer(1.0, means, &sums);
    products.add_outer(1.0, &sums, means);
    (sums, products)
}

/// The step is V⁻¹ G (mean z zᵀ)⁻¹, where V sums the information in Γ z that known profiles would hold.
fn update_coefficients(
    tables: &Tables,
    tilt: &Tilt,
    values: &TiltTables,
    statistics: &Statistics,
    step: &mut Step,
) {
    let constraints = &tables.model.constraints;
    let gradient = &statistics.tilt.gradient;
    let mut information = Square::zero(tilt.skills());
    if tilt.of_means {
        let by_group = statistics.totals.chunks_exact(tables.model.lattice.size());
        for (totals, residuals) in by_group.zip(&values.residuals) {
            information.add_scaled(totals.iter().sum(), &residuals.precision);
        }
    } else {
        information = level_covariances(tables, tilt, statistics);
    }
    let Some(inverse) = information.inverse() else { return };
    for (skill, places) in tilt.coefficients.clone().step_by(tilt.covariates).enumerate() {
        let mut change = vec![0.0; tilt.covariates];
        for (other, row) in gradient.chunks_exact(tilt.covariates).enumerate() {
            change.iter_mut().zip(row).for_each(|(sum, slope)| *sum += inverse[(skill, other)] * slope);
        }
        tilt.cross_products.solve(&mut change);
        for (index, change) in (places..).zip(change).filter(|(index, _)| constraints.is_free(*index)) {
            step.gradient[index] = gradient[index - tilt.coefficients.start];
            step.parameters[index] =
                (step.parameters[index] + change).clamp(constraints.lower[index], constraints.upper[index]);
        }
    }
}

/// Σ weight × the covariance of the levels under each examinee's prior.
fn level_covariances(tables: &Tables, tilt: &Tilt, statistics: &Statistics) -> Square {
    let skills = tilt.skills();
    let mut totals = vec![0.0; tables.model.lattice.size()];
    statistics.tilt.prior_totals.chunks_exact(totals.len()).for_each(|group| add(&mut totals, group));
    let mut covariances = Square::zero(skills);
    let mut levels = vec![0.0; skills];
    for (profile, &total) in totals.iter().enumerate() {
        tilt.features_of(profile, &mut levels);
        covariances.add_outer(total, &levels, &levels);
    }
    for products in statistics.tilt.products.chunks_exact(skills * skills) {
        covariances.values.iter_mut().zip(products).for_each(|(sum, product)| *sum -= product);
    }
    let examinees: f64 = totals.iter().sum();
    for (skill, features) in tilt.features.iter().enumerate() {
        let least = LEAST_VARIANCE * (features.len() - 1) as f64;
        // The ridge is for skills that nearly always go together.
        covariances[(skill, skill)] = covariances[(skill, skill)].max(least * examinees) + 0.01 * examinees;
    }
    covariances
}

/// The most that a step moves the coefficient of a standardised covariate.
pub(super) fn largest_change(before: &Tables, after: &Tables) -> f64 {
    let Some((before, after)) = before.tilt.as_ref().zip(after.tilt.as_ref()) else { return 0.0 };
    before.coefficients.iter().zip(&after.coefficients).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
}
