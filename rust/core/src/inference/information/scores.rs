//! An examinee's score: the gradient of the log-likelihood given a profile, or its mean over the posterior.

use crate::data::scores::Record;
use crate::inference::information::InformationRequest;
use crate::math::add;
use crate::math::solve::dot;
use crate::model::cells::CellMap;

/// The ways in which a group's log prior can change: by a direction's value at a profile, less its mean.
pub struct Directions<'a> {
    pub values: DirectionValues<'a>,
    /// The mean of each direction under the prior.
    pub centre: &'a [f64],
    /// For traits with covariates, how each changes the precision: directions × traits × traits. Or empty.
    pub precisions: &'a [f64],
}

pub enum DirectionValues<'a> {
    /// For each profile, the one direction that is 1 there. A number past the last stands for none.
    Indicators(&'a [u32]),
    /// With the lattice seen as a matrix: a factor for its row times one for its column. The tables are
    /// rows × directions and columns × directions.
    Products { rows: &'a [f64], columns: &'a [f64] },
}

impl Directions<'_> {
    pub fn count(&self) -> usize {
        self.centre.len()
    }

    #[inline(always)]
    pub(super) fn add_values(&self, profile: usize, factor: f64, sums: &mut [f64]) {
        let count = self.count();
        match self.values {
            _ if count == 0 => {}
            DirectionValues::Indicators(directions) => {
                if let Some(sum) = sums[..count].get_mut(directions[profile] as usize) {
                    *sum += factor;
                }
            }
            DirectionValues::Products { rows, columns } => {
                let width = columns.len() / count;
                let of_row = &rows[profile / width * count..][..count];
                let of_column = &columns[profile % width * count..][..count];
                for ((sum, a), b) in sums.iter_mut().zip(of_row).zip(of_column) {
                    *sum += factor * a * b;
                }
            }
        }
    }
}

/// A profile with its probability, or with its coefficient in a contrast.
pub(super) type Point = (usize, f64);

/// Thins a distribution without bias (Fearnhead and Clifford, 2003): a probability of `step` or more is
/// kept as it is, and the others are resampled systematically.
pub(super) struct Thinning {
    step: f64,
    owed: f64,
}

impl Thinning {
    /// `uniform` lies in [0, 1).
    pub fn new(step: f64, uniform: f64) -> Self {
        Self { step, owed: step * uniform }
    }

    #[inline(always)]
    fn offer(&mut self, (profile, p): Point, kept: &mut Vec<Point>) {
        if p >= self.step {
            return kept.push((profile, p));
        }
        self.owed += p;
        if self.owed >= self.step {
            self.owed -= self.step;
            kept.push((profile, self.step));
        }
    }

    pub fn of_points(mut self, points: &[Point], kept: &mut Vec<Point>) {
        kept.clear();
        points.iter().for_each(|&point| self.offer(point, kept));
    }

    pub fn of_posterior(mut self, posterior: &[f64], kept: &mut Vec<Point>) {
        const STRETCH: usize = 16;
        kept.clear();
        for (stretch, posterior) in posterior.chunks(STRETCH).enumerate() {
            // Most stretches hold too little to be hit, and are passed in one step.
            let mass = dot(posterior, &[1.0; STRETCH]);
            if self.owed + mass < self.step {
                self.owed += mass;
                continue;
            }
            posterior.iter().enumerate().for_each(|(i, &p)| self.offer((STRETCH * stretch + i, p), kept));
        }
    }
}

/// The gradient of log P(x | cell) in one item's free parameters.
pub(super) struct ItemScores {
    /// The free parameters' places in the item's design, and in the result.
    pub places: Vec<usize>,
    pub columns: Vec<usize>,
    /// Categories × cells × free parameters.
    pub table: Vec<f64>,
}

impl ItemScores {
    pub fn of_all(request: &InformationRequest) -> Vec<Self> {
        (0..request.tables.model.items.len()).map(|item| Self::new(request, item)).collect()
    }

    fn new(request: &InformationRequest, item: usize) -> Self {
        let model = request.tables.model;
        let design = model.design(item);
        let parameters = model.items[item].parameters.iter().enumerate();
        let (places, columns): (Vec<usize>, Vec<usize>) =
            parameters.filter_map(|(place, &index)| Some((place, request.columns[index]?))).unzip();
        let cells = design.cell_count();
        let mut table = vec![0.0; design.categories * cells * places.len()];
        for (at, cell) in design.cells_at(&request.tables.curves[item]).enumerate() {
            design.link.scores(cell, |x, score| {
                // At a probability's floor the score can be 1 / p, and thinning would multiply it by step / p.
                if cell.p[x] > 0.01 * request.fine_step {
                    let entries = &mut table[(x * cells + at) * places.len()..];
                    entries.iter_mut().zip(&places).for_each(|(entry, &place)| *entry = score[place]);
                }
            });
        }
        Self { places, columns, table }
    }
}

struct Answer<'a> {
    item: usize,
    category: usize,
    map: &'a CellMap,
    /// Cells × free parameters.
    scores: &'a [f64],
    /// Where the item's scores lie in a row.
    start: usize,
    width: usize,
}

/// The posterior of the cells of one map.
#[derive(Clone, Default)]
struct CellPosterior {
    current: bool,
    probabilities: Vec<f64>,
    occupied: Vec<usize>,
}

impl CellPosterior {
    fn sum(&mut self, map: &CellMap, points: &[(usize, usize, f64)]) {
        self.probabilities.resize(map.count, 0.0);
        self.occupied.drain(..).for_each(|cell| self.probabilities[cell] = 0.0);
        let few = map.count <= points.len();
        for &(strip, column, p) in points {
            let cell = map.cell_at(strip, column);
            if !few && self.probabilities[cell] == 0.0 {
                self.occupied.push(cell);
            }
            self.probabilities[cell] += p;
        }
        if few {
            self.occupied.extend(0..map.count);
        }
        self.current = true;
    }
}

/// Writes one examinee's scores after another into rows: some items' free parameters, then room for
/// `terms` other numbers, a group's directions, and room for the coefficients of any regression.
pub(super) struct Scorer<'a> {
    request: &'a InformationRequest<'a>,
    items: &'a [ItemScores],
    shared: usize,
    terms: usize,
    strip: usize,
    pub group: usize,
    /// The column of the result that each place in a row stands for.
    pub columns: Vec<usize>,
    /// The places in a row at which the terms, the directions and the coefficients start.
    pub first_term: usize,
    pub first_direction: usize,
    pub first_coefficient: usize,
    starts: Vec<usize>,
    answers: Vec<Answer<'a>>,
    cells: Vec<CellPosterior>,
    points: Vec<(usize, usize, f64)>,
    unpacked: Vec<u8>,
}

impl<'a> Scorer<'a> {
    pub fn new(request: &'a InformationRequest<'a>, items: &'a [ItemScores], terms: usize) -> Self {
        let model = request.tables.model;
        Self {
            request,
            items,
            shared: request.item_columns(),
            terms,
            strip: model.lattice.strips().columns,
            group: 0,
            columns: Vec::new(),
            first_term: 0,
            first_direction: 0,
            first_coefficient: 0,
            starts: vec![0; items.len()],
            answers: Vec::new(),
            cells: vec![CellPosterior::default(); model.maps.len()],
            points: Vec::new(),
            unpacked: Vec::new(),
        }
    }

    pub fn directions(&self) -> &'a Directions<'a> {
        &self.request.directions[self.group]
    }

    /// The number of the group's own columns.
    pub fn own_columns(&self) -> usize {
        self.terms + self.directions().count()
    }

    /// Gives the rows room for these items, which must include all that the next examinees answered.
    pub fn lay_out(&mut self, items: impl Iterator<Item = usize>, group: usize) {
        self.group = group;
        self.columns.clear();
        for item in items {
            self.starts[item] = self.columns.len();
            self.columns.extend(&self.items[item].columns);
        }
        self.first_term = self.columns.len();
        self.first_direction = self.first_term + self.terms;
        self.columns.extend(self.shared..self.shared + self.own_columns());
        self.first_coefficient = self.columns.len();
        if let Some(tilt) = &self.request.tables.model.tilt {
            self.columns.extend(self.request.columns[tilt.coefficients.clone()].iter().flatten());
        }
    }

    pub fn read(&mut self, record: Record) {
        let model = self.request.tables.model;
        self.answers.clear();
        for (item, category) in record.responses(&mut self.unpacked) {
            let map = model.map(item);
            let width = self.items[item].columns.len();
            if width > 0 {
                let scores = &self.items[item].table[category * map.count * width..][..map.count * width];
                self.answers.push(Answer { item, category, map, scores, start: self.starts[item], width });
            }
        }
    }

    /// Adds a multiple of the items' scores given a profile. `visit` is shown each item, cell and category.
    #[inline(always)]
    pub fn add_given(
        &self,
        (profile, factor): Point,
        row: &mut [f64],
        mut visit: impl FnMut(usize, usize, usize),
    ) {
        let strip = profile / self.strip;
        let column = profile % self.strip;
        for answer in &self.answers {
            let cell = answer.map.cell_at(strip, column);
            add_few(&mut row[answer.start..], factor, &answer.scores[cell * answer.width..][..answer.width]);
            visit(answer.item, cell, answer.category);
        }
    }

    /// The gradient of a log odds between two sets of profiles.
    pub fn contrast(&self, contrast: &[Point], with_prior: bool, row: &mut Vec<f64>) {
        row.clear();
        row.resize(self.columns.len(), 0.0);
        for &(profile, coefficient) in contrast {
            self.add_given((profile, coefficient), row, |_, _, _| {});
            if with_prior {
                self.directions().add_values(profile, coefficient, &mut row[self.first_direction..]);
            }
        }
    }

    /// The score of the examinee's likelihood, which is the posterior mean of that given a profile.
    pub fn score(&mut self, posterior: &[Point], row: &mut Vec<f64>) {
        let model = self.request.tables.model;
        row.clear();
        row.resize(self.first_direction, 0.0);
        self.points.clear();
        self.points.extend(posterior.iter().map(|&(c, p)| (c / self.strip, c % self.strip, p)));
        self.answers.iter().for_each(|answer| self.cells[model.map_index(answer.item)].current = false);
        for answer in &self.answers {
            let cells = &mut self.cells[model.map_index(answer.item)];
            if !cells.current {
                cells.sum(answer.map, &self.points);
            }
            for (place, score) in row[answer.start..][..answer.width].iter_mut().enumerate() {
                let term =
                    |&cell: &usize| cells.probabilities[cell] * answer.scores[cell * answer.width + place];
                *score = cells.occupied.iter().map(term).sum();
            }
        }
        let directions = self.directions();
        row.extend(directions.centre.iter().map(|centre| -centre));
        posterior.iter().for_each(|&(c, p)| directions.add_values(c, p, &mut row[self.first_direction..]));
    }

    /// Adds a multiple of a row to a vector over the columns of the result.
    pub fn scatter(&self, row: &[f64], factor: f64, into: &mut [f64]) {
        self.columns.iter().zip(row).for_each(|(&column, value)| into[column] += factor * value);
    }
}

/// `into += factor × values`, for the one to four parameters that most items have.
#[inline(always)]
fn add_few(into: &mut [f64], factor: f64, values: &[f64]) {
    match *values {
        [a] => add(into, &[factor * a]),
        [a, b] => add(&mut into[..2], &[factor * a, factor * b]),
        [a, b, c] => add(&mut into[..3], &[factor * a, factor * b, factor * c]),
        [a, b, c, d] => add(&mut into[..4], &[factor * a, factor * b, factor * c, factor * d]),
        _ => into.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value),
    }
}
