//! Designs that can give every cell any probabilities. Their M-step has a closed form, and under monotone
//! bounds it is an isotonic regression of the cells' proportions, whatever the link.

use std::sync::OnceLock;

use crate::math::solve::{Order, Skyline, dot};
use crate::model::item::Design;
use crate::model::link::FLOOR;

/// A coefficient this small beside a row's largest is rounding.
const ROUNDING: f64 = 1e-6;

#[derive(Debug)]
pub(crate) struct Saturated {
    /// The factor of DᵀD.
    gram: Skyline,
    order: OnceLock<Option<Order>>,
}

impl Saturated {
    pub fn detect(design: &Design) -> Option<Self> {
        let width = design.width();
        if width != design.offset.len() || design.predictors_per_cell() != design.categories - 1 {
            return None;
        }
        let mut gram = Skyline::dense(width);
        design.matrix.chunks_exact(width).for_each(|row| gram.add_outer(1.0, row));
        gram.factor().then(|| Self { gram, order: OnceLock::new() })
    }

    /// The parameters that give these predictors: the solution of DᵀD β = Dᵀ (predictors − offset).
    pub fn parameters(&self, design: &Design, predictors: &[f64]) -> Vec<f64> {
        let mut solution = vec![0.0; design.width()];
        for (at, predictor) in predictors.iter().enumerate() {
            let wanted = predictor - design.offset[at];
            solution.iter_mut().zip(design.row(at)).for_each(|(sum, entry)| *sum += entry * wanted);
        }
        self.gram.solve(&mut solution);
        solution
    }

    /// The order of a binary item's cells, if it has inequalities and each puts one cell below another.
    pub fn order(&self, design: &Design) -> Option<&Order> {
        let detect = || {
            if design.categories != 2 || design.inequalities.is_empty() {
                return None;
            }
            let rows = design.inequalities.chunks_exact(design.width() + 1);
            let pairs = rows.map(|row| self.ordered_cells(design, row)).collect::<Option<_>>()?;
            Some(Order::new(design.cell_count(), pairs))
        };
        self.order.get_or_init(detect).as_ref()
    }

    /// In the predictors an inequality's coefficients are D (DᵀD)⁻¹ times those in the parameters.
    fn ordered_cells(&self, design: &Design, row: &[f64]) -> Option<(usize, usize)> {
        let (&bound, coefficients) = row.split_last()?;
        let mut solved = coefficients.to_vec();
        self.gram.solve(&mut solved);
        let of_cells: Vec<f64> =
            (0..design.cell_count()).map(|cell| dot(design.row(cell), &solved)).collect();
        let negligible = ROUNDING * of_cells.iter().fold(0.0, |largest, entry| entry.abs().max(largest));
        let mut cells = (0..of_cells.len()).filter(|&cell| of_cells[cell].abs() > negligible);
        let (first, second) = (cells.next()?, cells.next()?);
        let is_difference = cells.next().is_none()
            && (of_cells[first] + of_cells[second]).abs() <= negligible
            && (bound + dot(&of_cells, &design.offset)).abs() <= negligible;
        is_difference.then_some(if of_cells[first] < 0.0 { (first, second) } else { (second, first) })
    }

    /// The parameters whose predictors are nearest to those of `values` among those that keep the order and
    /// the floor, with the share `margin` of each slack at `inside`. None if the order already holds.
    pub fn ordered(&self, design: &Design, values: &[f64], inside: &[f64], margin: f64) -> Option<Vec<f64>> {
        let order = self.order(design)?;
        let inside = design.predictors(inside);
        let mut rest = design.predictors(values);
        rest.iter_mut().zip(&inside).for_each(|(rest, inside)| *rest -= margin * inside);
        if !order.is_broken_by(&rest) {
            return None;
        }
        order.pool(&mut rest, &vec![1.0; inside.len()]);
        let mut lowest = [0.0];
        let mut highest = [0.0];
        design.link.invert(&[1.0 - FLOOR, FLOOR], &mut lowest);
        design.link.invert(&[FLOOR, 1.0 - FLOOR], &mut highest);
        for (rest, inside) in rest.iter_mut().zip(&inside) {
            *rest = rest.clamp((1.0 - margin) * lowest[0], (1.0 - margin) * highest[0]) + margin * inside;
        }
        Some(self.parameters(design, &rest))
    }
}
