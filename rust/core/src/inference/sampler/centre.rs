//! The centre of the prior of the distribution of profiles: a log-linear model, learnt from the data.
//!
//! With a_k the level of axis k less its middle level, its terms are (Σ a_k)² / 2, which makes all the
//! skills go together, each a_k and a_k², and each product a_k a_l. Their coefficients have normal priors.

use rand_pcg::Pcg64Mcg;

use super::draws::{UNBOUNDED, slice_step};
use crate::math::add;
use crate::model::lattice::{Lattice, Split};

const MAIN_SD: f64 = 2.0;
/// A pair's product is what the pair has beyond the skills' common association.
const PAIR_SD: f64 = 0.5;
/// No admissible profile gets less.
const LEAST: f64 = 1e-200;
const SMALL_LATTICE: usize = 64;

/// Which combination of levels decides a term's value.
#[derive(Clone, Copy)]
enum Key {
    SumOfSkills,
    Axis(usize),
    Pair(usize, usize),
}

struct Term {
    key: Key,
    /// By key.
    values: Vec<f64>,
    sd: f64,
}

pub struct CentreModel {
    /// Axes × profiles.
    pub levels: Vec<Vec<u16>>,
    level_sums: Vec<u16>,
    shape: Vec<usize>,
    terms: Vec<Term>,
    margins: Vec<Margin>,
}

pub struct Centre {
    /// It sums to 1.
    pub probabilities: Vec<f64>,
    coefficients: Vec<f64>,
}

fn centred(levels: usize) -> impl Iterator<Item = f64> {
    (0..levels).map(move |level| level as f64 - (levels - 1) as f64 / 2.0)
}

impl CentreModel {
    pub fn new(lattice: &Lattice) -> Self {
        let shape = lattice.shape.clone();
        let profiles = 0..lattice.size();
        let of_axis = |axis| profiles.clone().map(|profile| lattice.level(profile, axis) as u16).collect();
        let levels: Vec<Vec<u16>> = (0..shape.len()).map(of_axis).collect();
        let level_sums = profiles.map(|profile| levels[1..].iter().map(|axis| axis[profile]).sum()).collect();

        let mut terms = Vec::new();
        if lattice.skills() > 1 {
            let sums = shape[1..].iter().map(|levels| levels - 1).sum::<usize>() + 1;
            let values = centred(sums).map(|sum| sum * sum / 2.0).collect();
            terms.push(Term { key: Key::SumOfSkills, values, sd: MAIN_SD });
        }
        let axes: Vec<usize> = (0..shape.len()).filter(|&axis| shape[axis] > 1).collect();
        for &axis in &axes {
            for power in 1..shape[axis].min(3) as i32 {
                let values = centred(shape[axis]).map(|a| a.powi(power)).collect();
                terms.push(Term { key: Key::Axis(axis), values, sd: MAIN_SD });
            }
        }
        for (at, &second) in axes.iter().enumerate() {
            for &first in &axes[..at] {
                let products = centred(shape[first]).flat_map(|a| centred(shape[second]).map(move |b| a * b));
                terms.push(Term { key: Key::Pair(first, second), values: products.collect(), sd: PAIR_SD });
            }
        }
        Self { margins: Margin::for_terms(lattice, &terms), levels, level_sums, shape, terms }
    }

    pub fn terms(&self) -> usize {
        self.terms.len()
    }

    pub fn start(&self, uniform: &[f64]) -> Centre {
        Centre { probabilities: uniform.to_vec(), coefficients: vec![0.0; self.terms.len()] }
    }

    fn key(&self, key: Key, profile: usize) -> usize {
        let level = |axis: usize| usize::from(self.levels[axis][profile]);
        match key {
            Key::SumOfSkills => usize::from(self.level_sums[profile]),
            Key::Axis(axis) => level(axis),
            Key::Pair(first, second) => level(first) * self.shape[second] + level(second),
        }
    }

    /// Draws each coefficient in turn, under the likelihood Π probability ^ evidence over the profiles listed.
    pub fn update(&self, centre: &mut Centre, evidence: &[(usize, f64)], rng: &mut Pcg64Mcg) {
        for margin in &self.margins {
            let mut table = margin.of(&centre.probabilities);
            let mut changes = vec![1.0; table.len()];
            for &at in &margin.terms {
                let term = &self.terms[at];
                let keys: Vec<usize> = margin.profiles().map(|profile| self.key(term.key, profile)).collect();
                let mut masses = vec![0.0; term.values.len()];
                keys.iter().zip(&table).for_each(|(&key, p)| masses[key] += p);
                let factors = self.draw(term, &mut centre.coefficients[at], &masses, evidence, rng);
                for ((p, change), key) in table.iter_mut().zip(&mut changes).zip(keys) {
                    *p *= factors[key];
                    *change *= factors[key];
                }
            }
            margin.apply(&changes, &mut centre.probabilities);
        }
    }

    /// Draws one coefficient, given the centre's mass on each key. Returns the factor by which each changes.
    fn draw(
        &self,
        term: &Term,
        coefficient: &mut f64,
        masses: &[f64],
        evidence: &[(usize, f64)],
        rng: &mut Pcg64Mcg,
    ) -> Vec<f64> {
        let mut amounts = vec![0.0; masses.len()];
        evidence.iter().for_each(|&(profile, amount)| amounts[self.key(term.key, profile)] += amount);
        let moment = |power: i32| -> f64 {
            amounts.iter().zip(&term.values).map(|(amount, value)| amount * value.powi(power)).sum()
        };
        let (total, sum) = (moment(0), moment(1));
        let information = (moment(2) - sum * sum / total).max(0.0) + term.sd.powi(-2);
        let normaliser = |step: f64| -> f64 {
            masses.iter().zip(&term.values).map(|(mass, value)| mass * (step * value).exp()).sum()
        };
        let step = slice_step(rng, UNBOUNDED, 8.0 / information.sqrt(), |step| {
            step * sum - total * normaliser(step).ln() - ((*coefficient + step) / term.sd).powi(2) / 2.0
        });
        *coefficient += step;
        let scale = normaliser(step).recip();
        term.values.iter().map(|value| (step * value).exp() * scale).collect()
    }
}

/// With the lattice as a matrix, a smaller table that is enough for some terms: rows are merged, and so
/// perhaps are all the columns.
struct Margin {
    terms: Vec<usize>,
    /// For each row of the lattice, its row in the table; and for each of those, the first that it stands for.
    row_of: Vec<usize>,
    first_rows: Vec<usize>,
    columns: usize,
    /// The table's: the lattice's, or 1.
    width: usize,
}

impl Margin {
    /// Each term goes to the smallest that keeps its axes apart. A small lattice is not worth the trouble.
    fn for_terms(lattice: &Lattice, terms: &[Term]) -> Vec<Self> {
        let Split { axis: split, rows, columns } = lattice.halves();
        let all_rows = |width| Self {
            terms: Vec::new(),
            row_of: (0..rows).collect(),
            first_rows: (0..rows).collect(),
            columns,
            width,
        };
        let by_axis = |axis: usize| Self {
            terms: Vec::new(),
            row_of: (0..rows).map(|row| lattice.level(row * columns, axis)).collect(),
            first_rows: (0..lattice.shape[axis])
                .map(|level| level * lattice.stride(axis) / columns)
                .collect(),
            columns,
            width: columns,
        };
        let mut margins: Vec<Self> =
            [all_rows(columns), all_rows(1)].into_iter().chain((0..split).map(by_axis)).collect();
        for (at, term) in terms.iter().enumerate() {
            let margin = match term.key {
                _ if lattice.size() <= SMALL_LATTICE => 0,
                Key::SumOfSkills => 0,
                Key::Axis(last) | Key::Pair(_, last) if last < split => 1,
                Key::Pair(first, _) if first < split => 2 + first,
                Key::Axis(_) | Key::Pair(..) => 2,
            };
            margins[margin].terms.push(at);
        }
        margins.retain(|margin| !margin.terms.is_empty());
        margins
    }

    /// A profile in each cell of the table.
    fn profiles(&self) -> impl Iterator<Item = usize> {
        self.first_rows.iter().flat_map(|row| row * self.columns..row * self.columns + self.width)
    }

    fn of(&self, probabilities: &[f64]) -> Vec<f64> {
        let mut table = vec![0.0; self.first_rows.len() * self.width];
        for (row, &at) in probabilities.chunks_exact(self.columns).zip(&self.row_of) {
            row.chunks_exact(self.width).for_each(|part| add(&mut table[at * self.width..], part));
        }
        table
    }

    fn apply(&self, changes: &[f64], probabilities: &mut [f64]) {
        for (row, &at) in probabilities.chunks_exact_mut(self.columns).zip(&self.row_of) {
            for part in row.chunks_exact_mut(self.width) {
                for (p, change) in part.iter_mut().zip(&changes[at * self.width..]) {
                    *p = if *p > 0.0 { (*p * change).max(LEAST) } else { 0.0 };
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::testing::assert_close;
    use crate::scoring::simulate::generator;

    #[test]
    fn updates_by_margins_keep_the_probabilities_true_to_the_coefficients() {
        let scores = [2, 3, 2, 2, 4, 2].map(|levels| (0..levels).map(f64::from).collect());
        let lattice = Lattice::new(2, scores.to_vec(), vec![true; 192]).unwrap();
        let model = CentreModel::new(&lattice);
        let mut centre = model.start(&[1.0 / 384.0; 384]);
        let evidence: Vec<(usize, f64)> = (0..19).map(|i| (i * i, 2.0)).collect();
        let mut rng = generator(1, 0);
        (0..3).for_each(|_| model.update(&mut centre, &evidence, &mut rng));
        let weight = |profile: usize| {
            let terms = model.terms.iter().zip(&centre.coefficients);
            terms.map(|(term, slope)| slope * term.values[model.key(term.key, profile)]).sum::<f64>().exp()
        };
        let total: f64 = (0..384).map(weight).sum();
        let expected: Vec<f64> = (0..384).map(|profile| weight(profile) / total).collect();
        assert!(centre.coefficients.iter().all(|&slope| slope != 0.0));
        assert_close(&centre.probabilities, &expected, 1e-12, "the centre");
    }
}
