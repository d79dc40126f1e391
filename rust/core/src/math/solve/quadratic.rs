//! Small quadratic programmes, by the dual active-set method of Goldfarb and Idnani (1983).

use super::Skyline;

/// Σ coefficient × x[index] ≥ bound, or = bound.
#[derive(Clone, Debug)]
pub struct Row {
    pub terms: Vec<(usize, f64)>,
    pub bound: f64,
    pub equality: bool,
}

const TOLERANCE: f64 = 1e-11;

impl Row {
    /// The rows that keep x[index] within its finite bounds.
    pub fn bounds(index: usize, lower: f64, upper: f64) -> impl Iterator<Item = Row> {
        let sides = [(1.0, lower), (-1.0, -upper)].into_iter().filter(|(_, bound)| bound.is_finite());
        sides.map(move |(sign, bound)| Row { terms: vec![(index, sign)], bound, equality: false })
    }

    pub fn apply(&self, x: &[f64]) -> f64 {
        self.terms.iter().map(|&(index, coefficient)| coefficient * x[index]).sum()
    }

    pub fn slack(&self, x: &[f64]) -> f64 {
        self.apply(x) - self.bound
    }

    /// How far a slack is from satisfying the row; zero if it does.
    pub fn violation(&self, slack: f64) -> f64 {
        let violation = if self.equality { slack.abs() } else { -slack };
        if violation > TOLERANCE { violation } else { 0.0 }
    }
}

struct Active {
    row: usize,
    sign: f64,
    /// H⁻¹ times the row's signed coefficients.
    direction: Vec<f64>,
    multiplier: f64,
}

/// The step nearest to `step`, in the metric of the factored `curvature`, that satisfies the rows.
/// `slacks` are the rows' before any step. None if no step satisfies them all.
pub(crate) fn constrained_step(
    curvature: &Skyline,
    mut step: Vec<f64>,
    rows: &[Row],
    slacks: &[f64],
) -> Option<Vec<f64>> {
    let mut active: Vec<Active> = Vec::new();
    for _ in 0..10 * rows.len() + 1 {
        let slack = |row: usize| slacks[row] + rows[row].apply(&step);
        let violated = (0..rows.len())
            .map(|row| (row, rows[row].violation(slack(row))))
            .filter(|&(row, violation)| violation > 0.0 && active.iter().all(|active| active.row != row));
        let Some((row, violation)) = violated.max_by(|a, b| a.1.total_cmp(&b.1)) else { return Some(step) };
        let sign = -slack(row).signum();
        let mut direction = vec![0.0; step.len()];
        rows[row].terms.iter().for_each(|&(index, coefficient)| direction[index] += sign * coefficient);
        curvature.solve(&mut direction);
        let entering = Active { row, sign, direction, multiplier: 0.0 };
        if !activate(&mut active, entering, violation, rows, &mut step)? {
            return Some(step);
        }
    }
    None
}

/// Moves the step onto a violated row, dropping the active rows that stop binding on the way.
/// False if the row was redundant.
fn activate(
    active: &mut Vec<Active>,
    mut entering: Active,
    mut violation: f64,
    rows: &[Row],
    step: &mut [f64],
) -> Option<bool> {
    let along = |a: &Active, direction: &[f64]| a.sign * rows[a.row].apply(direction);
    loop {
        let mut gram = Skyline::dense(active.len());
        for (i, a) in active.iter().enumerate() {
            (0..=i).for_each(|j| *gram.at(i, j) = along(a, &active[j].direction));
        }
        gram.add_ridge(1e-12, 0.0);
        gram.factor().then_some(())?;
        let mut rates: Vec<f64> = active.iter().map(|a| along(a, &entering.direction)).collect();
        gram.solve(&mut rates);
        let mut direction = entering.direction.clone();
        for (a, rate) in active.iter().zip(&rates) {
            direction.iter_mut().zip(&a.direction).for_each(|(sum, entry)| *sum -= rate * entry);
        }
        let progress = along(&entering, &direction);
        let independent = progress > 1e-10 * along(&entering, &entering.direction);
        let full = if independent { violation / progress } else { f64::INFINITY };
        let leaving = (0..active.len())
            .filter(|&i| !rows[active[i].row].equality && rates[i] > 1e-12)
            .map(|i| (i, active[i].multiplier / rates[i]))
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .filter(|&(_, length)| length < full);
        let length = leaving.map_or(full, |(_, length)| length);
        if length.is_infinite() {
            // The active rows imply this one. If it fails by rounding alone, it holds.
            return (violation < 1e-8).then_some(false);
        }
        if independent {
            step.iter_mut().zip(&direction).for_each(|(step, entry)| *step += length * entry);
            violation -= length * progress;
        }
        active.iter_mut().zip(&rates).for_each(|(a, rate)| a.multiplier -= length * rate);
        entering.multiplier += length;
        match leaving {
            Some((i, _)) => drop(active.remove(i)),
            None => break,
        }
    }
    active.push(entering);
    Some(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn project(point: &[f64], rows: &[Row]) -> Option<Vec<f64>> {
        let slacks: Vec<f64> = rows.iter().map(|row| -row.bound).collect();
        constrained_step(&Skyline::identity(point.len()), point.to_vec(), rows, &slacks)
    }

    fn ordered(low: usize, high: usize) -> Row {
        Row { terms: vec![(low, -1.0), (high, 1.0)], bound: 0.0, equality: false }
    }

    #[test]
    fn pools_a_cycle_of_dependent_order_constraints() {
        let rows = [ordered(0, 1), ordered(0, 2), ordered(1, 3), ordered(2, 3)];
        let pooled = project(&[4.0, 3.0, 2.0, 1.0], &rows).unwrap();
        assert!(pooled.iter().all(|x| (x - 2.5).abs() < 1e-9), "{pooled:?}");
    }

    #[test]
    fn meets_an_equality_and_a_bound() {
        let sum = Row { terms: vec![(0, 1.0), (1, 1.0)], bound: 1.0, equality: true };
        let rows: Vec<Row> = Row::bounds(1, 0.25, 9.0).chain([sum]).collect();
        let point = project(&[3.0, 0.0], &rows).unwrap();
        assert!((point[0] - 0.75).abs() < 1e-9 && (point[1] - 0.25).abs() < 1e-9);
    }

    #[test]
    fn refuses_rows_that_contradict() {
        assert!(project(&[0.0], &Row::bounds(0, 2.0, 1.0).collect::<Vec<_>>()).is_none());
    }
}
