//! A smooth function on a panel, known by its values at the eight Gauss-Lobatto nodes.
//!
//! The nodes give its integral to degree 13 and a polynomial of degree 7. The first and last are the edges.

pub const NODES: usize = 8;
pub type Values = [f64; NODES];

/// On the panel from −1 to 1.
pub const PLACES: Values = [
    -1.0,
    -0.871_740_148_509_606_6,
    -0.591_700_181_433_142_3,
    -0.209_299_217_902_478_9,
    0.209_299_217_902_478_9,
    0.591_700_181_433_142_3,
    0.871_740_148_509_606_6,
    1.0,
];
/// Of the outer to the inner nodes of either half.
const WEIGHTS: [f64; NODES / 2] =
    [1.0 / 28.0, 0.210_704_227_143_506, 0.341_122_692_483_504_4, 0.412_458_794_658_703_9];

/// 1 / (PLACES[i] − PLACES[i − order]), by order and i.
const RECIPROCALS: [Values; NODES] = {
    let mut table = [[0.0; NODES]; NODES];
    let mut entry = NODES;
    while entry < NODES * NODES {
        let order = entry / NODES;
        let i = entry % NODES;
        if i >= order {
            table[order][i] = 1.0 / (PLACES[i] - PLACES[i - order]);
        }
        entry += 1;
    }
    table
};

#[derive(Clone, Copy)]
pub struct Panel {
    pub low: f64,
    pub high: f64,
}

impl Panel {
    /// The point at a place from −1 to 1.
    pub fn at(self, place: f64) -> f64 {
        (self.low * (1.0 - place) + self.high * (1.0 + place)) / 2.0
    }

    pub fn integral(self, values: &Values) -> f64 {
        let sum: f64 = WEIGHTS.iter().enumerate().map(|(i, w)| w * (values[i] + values[NODES - 1 - i])).sum();
        sum * (self.high - self.low) / 2.0
    }
}

/// Through the values at the nodes, in Newton's form.
pub struct Polynomial(Values);

impl Polynomial {
    pub fn through(mut values: Values) -> Self {
        for (order, reciprocals) in RECIPROCALS.iter().enumerate().skip(1) {
            for i in (order..NODES).rev() {
                values[i] = (values[i] - values[i - 1]) * reciprocals[i];
            }
        }
        Self(values)
    }

    pub fn value_and_slope(&self, place: f64) -> (f64, f64) {
        self.0.iter().zip(PLACES).rev().fold((0.0, 0.0), |(value, slope), (coefficient, node)| {
            (value * (place - node) + coefficient, slope * (place - node) + value)
        })
    }

    pub fn value(&self, place: f64) -> f64 {
        self.value_and_slope(place).0
    }
}

/// The place where a function that starts above 0, and ends at or below it, first falls to 0.
pub fn falling_root(values: &Values) -> f64 {
    let after = (1..NODES).find(|&i| values[i] <= 0.0).unwrap_or(NODES - 1);
    let between = Panel { low: PLACES[after - 1], high: PLACES[after] };
    let polynomial = Polynomial::through(*values);
    let share = values[after - 1] / (values[after - 1] - values[after]);
    let mut place = between.at(if (0.0..=1.0).contains(&share) { 2.0 * share - 1.0 } else { 0.0 });
    for _ in 0..8 {
        let (value, slope) = polynomial.value_and_slope(place);
        if slope >= 0.0 {
            break;
        }
        let step = value / slope;
        place = (place - step).clamp(between.low, between.high);
        if step.abs() < 1e-6 {
            break;
        }
    }
    place
}
