//! What holds the item parameters, besides the data.

use crate::inference::information::InformationRequest;
use crate::inference::information::scores::ItemScores;
use crate::model::Model;

/// An inequality with less slack than this is at its bound.
const AT_BOUND: f64 = 1e-6;

/// Σ coefficient × parameter, which an equality or an active bound keeps at its value.
pub struct HeldConstraint {
    pub terms: Vec<(usize, f64)>,
    pub equality: bool,
}

pub fn held_constraints(model: &Model, parameters: &[f64]) -> Vec<HeldConstraint> {
    let mut held = Vec::new();
    for component in &model.components {
        let values = component.values(parameters);
        for row in component.rows.iter().filter(|row| row.equality || row.slack(&values) < AT_BOUND) {
            let terms = row.terms.iter().map(|&(at, coefficient)| (component.parameters[at], coefficient));
            held.push(HeldConstraint { terms: terms.collect(), equality: row.equality });
        }
    }
    held
}

impl InformationRequest<'_> {
    /// The information in the item parameters' prior and penalties, as a square matrix. `strength` is as
    /// in `add_prior`.
    pub fn prior_information(&self, strength: f64) -> Vec<f64> {
        let model = self.tables.model;
        let size = self.item_columns();
        let mut information = vec![0.0; size * size];
        for (item, scores) in ItemScores::of_all(self).iter().enumerate() {
            let design = model.design(item);
            let entries = model.count_range(item).len();
            let counts = vec![strength * scores.places.len() as f64 / entries as f64; entries];
            let curvature = design.curvature(&self.tables.curves[item], &counts);
            for (&i, &row) in scores.places.iter().zip(&scores.columns) {
                for (&j, &column) in scores.places.iter().zip(&scores.columns) {
                    information[row * size + column] += curvature[i.max(j) * design.width() + i.min(j)];
                }
            }
        }
        for penalty in &model.constraints.penalties {
            if let Some(column) = self.columns[penalty.parameter] {
                information[column * size + column] += penalty.precision;
            }
        }
        information
    }
}
