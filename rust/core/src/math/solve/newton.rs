//! Constrained Newton steps with step halving.

use super::{Row, Skyline, constrained_step, dot};

/// A function to maximise, with a curvature that is positive semi-definite.
pub(crate) trait Concave {
    /// What `evaluate` computes and `derivatives` can reuse.
    type Point;

    /// None outside the function's domain.
    fn evaluate(&self, x: &[f64]) -> Option<(f64, Self::Point)>;

    /// The gradient, and minus the Hessian or its expectation.
    fn derivatives(&self, x: &[f64], point: &Self::Point) -> (Vec<f64>, Skyline);
}

const STEPS: usize = 8;
const HALVINGS: usize = 40;

/// Improves a feasible `x`, whose evaluation is `start`, and never lowers the function.
/// Returns the gradient at the start.
pub(crate) fn maximise<F: Concave>(
    function: &F,
    x: &mut Vec<f64>,
    start: (f64, F::Point),
    rows: &[Row],
) -> Vec<f64> {
    let (mut value, mut point) = start;
    let mut first_gradient = None;
    for _ in 0..STEPS {
        let (gradient, mut curvature) = function.derivatives(x, &point);
        first_gradient.get_or_insert_with(|| gradient.clone());
        curvature.add_ridge(1e-10, 1e-14 * value.abs() + 1e-12);
        if !curvature.factor() {
            break;
        }
        let mut step = gradient.clone();
        curvature.solve(&mut step);
        let slacks: Vec<f64> = rows.iter().map(|row| row.slack(x)).collect();
        let Some(step) = constrained_step(&curvature, step, rows, &slacks) else { break };
        // Gains this small are lost in the rounding of the value, though the step is still right.
        let promised = dot(&gradient, &step) / 2.0;
        let noise = 1e-14 * value.abs();
        let improved = (0..HALVINGS).find_map(|halvings| {
            let length = 0.5f64.powi(halvings as i32);
            let trial: Vec<f64> = x.iter().zip(&step).map(|(x, step)| x + length * step).collect();
            let (reached, point) =
                function.evaluate(&trial).filter(|(reached, _)| *reached >= value - noise)?;
            Some((trial, reached, point))
        });
        let Some((trial, reached, reached_point)) = improved else { break };
        // Where the quadratic foretold the gain, the maximum is as good as reached.
        let foretold = (reached - value - promised).abs() <= 0.01 * promised + 10.0 * noise;
        *x = trial;
        value = reached;
        point = reached_point;
        if foretold {
            break;
        }
    }
    first_gradient.expect("the loop runs at least once")
}
