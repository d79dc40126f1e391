//! The plain E-step that every kernel is tested against: examinees × items × profiles, with no shortcut.

use crate::data::responses::Responses;
use crate::model::statistics::Statistics;
use crate::model::tables::Tables;

fn log_prior(tables: &Tables, responses: &Responses, row: usize) -> Vec<f64> {
    let group = responses.group(row);
    let mut logarithms: Vec<f64> = tables.priors[group].iter().map(|p| p.ln()).collect();
    let Some((tilt, values)) = tables.model.tilt.as_ref().zip(tables.tilt.as_ref()) else {
        return logarithms;
    };
    let predicted = |skill: usize| -> f64 {
        let terms = values.coefficients[skill * tilt.covariates..].iter().zip(responses.covariates(row));
        terms.map(|(coefficient, &z)| coefficient * f64::from(z)).sum()
    };
    for (skill, features) in tilt.features.iter().enumerate() {
        let shift = match values.precision(group) {
            Some(precision) => {
                (0..tilt.skills()).map(|other| precision[(skill, other)] * predicted(other)).sum()
            }
            None => predicted(skill),
        };
        for (profile, logarithm) in logarithms.iter_mut().enumerate() {
            *logarithm += shift * features[tables.model.lattice.level(profile, skill + 1)];
        }
    }
    let largest = logarithms.iter().fold(f64::MIN, |a, &b| a.max(b));
    let total: f64 = logarithms.iter().map(|logarithm| (logarithm - largest).exp()).sum();
    logarithms.iter().map(|logarithm| logarithm - largest - total.ln()).collect()
}

/// An examinee's posterior and log-likelihood.
pub(super) fn posterior(tables: &Tables, responses: &Responses, row: usize) -> (Vec<f64>, f64) {
    let mut joint = log_prior(tables, responses, row);
    for (item, x) in responses.record(row).responses(&mut Vec::new()) {
        for (profile, joint) in joint.iter_mut().enumerate() {
            *joint += tables.probabilities(item, profile)[x].ln();
        }
    }
    let largest = joint.iter().fold(f64::MIN, |a, &b| a.max(b));
    let total: f64 = joint.iter().map(|joint| (joint - largest).exp()).sum();
    (joint.iter().map(|joint| (joint - largest).exp() / total).collect(), largest + total.ln())
}

pub(super) fn statistics(tables: &Tables, responses: &Responses) -> Statistics {
    let model = tables.model;
    let mut statistics = Statistics::zero(tables.model);
    for row in (0..responses.rows()).filter(|&row| responses.counts(row)) {
        let (posterior, log_likelihood) = posterior(tables, responses, row);
        let weight = responses.weight(row);
        statistics.log_likelihood += weight * log_likelihood;
        for (profile, p) in posterior.iter().enumerate() {
            statistics.totals[responses.group(row) * posterior.len() + profile] += weight * p;
        }
        for (item, x) in responses.record(row).responses(&mut Vec::new()) {
            let counts = &mut statistics.counts[model.count_range(item)];
            for (profile, p) in posterior.iter().enumerate() {
                counts[model.map(item).cell(profile) * model.categories(item) + x] += weight * p;
            }
        }
    }
    statistics
}
