//! ML, MAP and Warm's estimate of one trait, from tables: no link is called for an examinee.
//!
//! The line is cut into panels, far beyond the grid. Every peak of the criterion lies in a panel over which
//! its derivative falls through 0, and integrating the derivative tells which peak is the highest.

use pulp::Simd;

use crate::data::scores::Runs;
use crate::math::simd::vectors;
use crate::scoring::traits::item::{Derivatives, TraitItem};
use crate::scoring::traits::normal::Normal;
use crate::scoring::traits::panels::{NODES, PLACES, Panel, Polynomial, Values, falling_root};
use crate::scoring::traits::{Answers, Estimate, LARGEST_ERROR, Span};

/// The first edges are at 2 sinh(n / 8) units, up to this n: a quarter apart in the middle, and out to 55.
const OUTERMOST: i32 = 32;
/// A panel is halved, at most so often, while a polynomial misses some item's P' by more than this a unit.
const MOST_HALVINGS: usize = 5;
const TOLERANCE: f64 = 1e-8;
/// Below this the information has underflowed.
const LEAST_INFORMATION: f64 = 1e-200;
/// So many edges are summed at a time, in registers.
const LANES: usize = 24;

// An item's rows in the tables: I, J, and then the derivative of each category's log-probability.
const INFORMATION: usize = 0;
const SKEW: usize = 1;
const SCORES: usize = 2;

/// One examinee's items, and room to work. The next examinee has mostly answered the same items.
#[derive(Clone, Default)]
pub struct Form {
    /// The first row of each item that was answered and measures the trait.
    items: Vec<usize>,
    /// J / (2 I) at the edges. Empty but for Warm's estimator.
    correction: Vec<f64>,
    /// The row of each response.
    responses: Vec<usize>,
    /// The criterion's derivative at the edges.
    slopes: Vec<f64>,
    peaks: Vec<Peak>,
}

#[derive(Clone, Copy)]
enum Peak {
    Below,
    Within(usize),
    Above,
}

pub struct SingleTrait {
    span: Span,
    panels: Vec<Panel>,
    edges: Vec<f64>,
    /// Each item's first row, or None if it does not measure the trait.
    first_rows: Vec<Option<usize>>,
    /// Stretches of edges × rows, and panels × rows.
    at_edges: Vec<Vec<[f64; LANES]>>,
    at_nodes: Vec<Vec<Values>>,
}

#[inline(always)]
fn sum_of_rows<const N: usize>(table: &[[f64; N]], rows: &[usize], offset: usize) -> [f64; N] {
    let mut sums = [0.0; N];
    for &row in rows {
        for (sum, value) in sums.iter_mut().zip(&table[row + offset]) {
            *sum += value;
        }
    }
    sums
}

/// Every item's rows at a panel's nodes.
fn tabulate(panel: Panel, items: &[&TraitItem]) -> Vec<Values> {
    let mut rows = Vec::new();
    let mut at = Derivatives::default();
    for item in items {
        let first = rows.len();
        rows.resize(first + SCORES + item.categories, [0.0; NODES]);
        for (node, &place) in PLACES.iter().enumerate() {
            item.evaluate_twice(|_| panel.at(place), &mut at);
            rows[first + INFORMATION][node] = at.information(0, 0);
            rows[first + SKEW][node] = at.skew(0, 0, 0);
            (0..item.categories).for_each(|x| rows[first + SCORES + x][node] = at.first(0, x));
        }
    }
    rows
}

impl SingleTrait {
    pub(super) fn new(items: &[TraitItem], k: usize, span: Span) -> Self {
        let measuring: Vec<&TraitItem> = items.iter().filter(|item| item.traits == [k]).collect();
        let edge = |n: i32| span.centre + span.unit * 2.0 * (f64::from(n) / 8.0).sinh();
        let mut panels = Vec::new();
        for n in -OUTERMOST..OUTERMOST {
            let panel = Panel { low: edge(n), high: edge(n + 1) };
            divide(panel, &measuring, TOLERANCE / span.unit, MOST_HALVINGS, &mut panels);
        }
        let edges: Vec<f64> = panels.iter().map(|panel| panel.low).chain([edge(OUTERMOST)]).collect();
        let mut rows = 0;
        let mut first_rows = vec![None; items.len()];
        for (first, item) in first_rows.iter_mut().zip(items).filter(|(_, item)| item.traits == [k]) {
            *first = Some(rows);
            rows += SCORES + item.categories;
        }
        let at_nodes: Vec<Vec<Values>> = panels.iter().map(|&panel| tabulate(panel, &measuring)).collect();
        let at_edge = |edge: usize, row: usize| match at_nodes.get(edge) {
            Some(of_panel) => of_panel[row][0],
            None => at_nodes[panels.len() - 1][row][NODES - 1],
        };
        let stretch = |first: usize| {
            (0..rows).map(|row| std::array::from_fn(|lane| at_edge(first + lane, row))).collect()
        };
        let at_edges = (0..edges.len()).step_by(LANES).map(stretch).collect();
        Self { span, panels, edges, first_rows, at_edges, at_nodes }
    }

    /// Makes the form that of these items.
    pub fn prepare(&self, runs: &Runs, warm: bool, form: &mut Form) {
        form.items.clear();
        for &[first, length] in runs {
            form.items.extend(self.first_rows[first as usize..][..length as usize].iter().flatten());
        }
        form.correction.clear();
        if warm {
            correct(self, form);
        }
    }

    /// The criterion's derivative at a panel's nodes.
    #[inline(always)]
    fn slopes_within(&self, n: usize, form: &Form, prior: Option<&Normal>) -> Values {
        let mut slopes = sum_of_rows(&self.at_nodes[n], &form.responses, 0);
        if !form.correction.is_empty() {
            let information = sum_of_rows(&self.at_nodes[n], &form.items, INFORMATION);
            let skew = sum_of_rows(&self.at_nodes[n], &form.items, SKEW);
            (0..NODES).for_each(|node| slopes[node] += warms(skew[node], information[node]));
        }
        if let Some(prior) = prior {
            for (slope, &place) in slopes.iter_mut().zip(&PLACES) {
                *slope -= prior.precision[0] * (self.panels[n].at(place) - prior.mean[0]);
            }
        }
        slopes
    }

    /// The form must be that of the answers' items.
    pub fn estimate(&self, form: &mut Form, answers: Answers, prior: Option<&Normal>) -> Estimate {
        if form.items.is_empty() && prior.is_none() {
            return Estimate::UNKNOWN;
        }
        let row = |first: usize, x: usize| first + SCORES + x;
        form.responses.clear();
        if form.items.len() == answers.scores.len() {
            form.responses
                .extend(form.items.iter().zip(answers.scores).map(|(&first, &x)| row(first, x.into())));
        } else {
            form.responses
                .extend(answers.iter().filter_map(|(item, x)| Some(row(self.first_rows[item]?, x))));
        }
        solve(self, form, prior)
    }

    #[inline(always)]
    fn at_highest_peak(&self, form: &Form, prior: Option<&Normal>) -> Estimate {
        let peak = match form.peaks[..] {
            [] => return Estimate::UNKNOWN,
            [only] => only,
            _ => self.highest(&form.peaks, |n| self.slopes_within(n, form, prior)),
        };
        let n = match peak {
            Peak::Below => return Estimate::infinite(-1.0),
            Peak::Above => return Estimate::infinite(1.0),
            Peak::Within(n) => n,
        };
        let place = falling_root(&self.slopes_within(n, form, prior));
        let theta = self.panels[n].at(place);
        let information = Polynomial::through(sum_of_rows(&self.at_nodes[n], &form.items, INFORMATION));
        let precision = information.value(place).max(0.0) + prior.map_or(0.0, |prior| prior.precision[0]);
        let se = precision.sqrt().recip();
        if se > LARGEST_ERROR * self.span.unit {
            return Estimate::infinite(theta - self.span.centre);
        }
        Estimate { theta, se }
    }

    #[inline(always)]
    fn find_peaks(&self, form: &mut Form, prior: Option<&Normal>) {
        let Form { correction, responses, slopes, peaks, .. } = form;
        slopes.clear();
        for stretch in &self.at_edges {
            slopes.extend_from_slice(&sum_of_rows(stretch, responses, 0));
        }
        slopes.truncate(self.edges.len());
        slopes.iter_mut().zip(correction).for_each(|(slope, correction)| *slope += *correction);
        if let Some(prior) = prior {
            let (mean, precision) = (prior.mean[0], prior.precision[0]);
            slopes
                .iter_mut()
                .zip(&self.edges)
                .for_each(|(slope, theta)| *slope -= precision * (theta - mean));
        }
        peaks.clear();
        if slopes[0] <= 0.0 {
            peaks.push(Peak::Below);
        }
        let falls = slopes.windows(2).enumerate().filter(|(_, ends)| (ends[0] > 0.0) & (ends[1] <= 0.0));
        peaks.extend(falls.map(|(n, _)| Peak::Within(n)));
        if slopes[self.panels.len()] > 0.0 {
            peaks.push(Peak::Above);
        }
    }

    /// Of peaks in rising order. `slopes` gives the criterion's derivative at a panel's nodes.
    fn highest(&self, peaks: &[Peak], slopes: impl Fn(usize) -> Values) -> Peak {
        let panel_of = |peak: Peak| match peak {
            Peak::Below => 0,
            Peak::Within(n) => n,
            Peak::Above => self.panels.len(),
        };
        let mut reached = panel_of(peaks[0]);
        let mut at_edge = 0.0;
        let mut best = peaks[0];
        let mut best_height = f64::NEG_INFINITY;
        for &peak in peaks {
            at_edge += (reached..panel_of(peak)).map(|n| self.panels[n].integral(&slopes(n))).sum::<f64>();
            reached = panel_of(peak);
            let mut height = at_edge;
            if let Peak::Within(n) = peak {
                let values = slopes(n);
                let polynomial = Polynomial::through(values);
                let rising = Panel { low: -1.0, high: falling_root(&values) };
                let part = Panel { low: self.panels[n].low, high: self.panels[n].at(rising.high) };
                height += part.integral(&PLACES.map(|place| polynomial.value(rising.at(place))));
            }
            if height > best_height {
                best = peak;
                best_height = height;
            }
        }
        best
    }
}

#[pulp::with_simd(correct = vectors())]
#[inline(always)]
fn correct_with<'a, S: Simd>(_simd: S, single: &'a SingleTrait, form: &'a mut Form) {
    for stretch in &single.at_edges {
        let information = sum_of_rows(stretch, &form.items, INFORMATION);
        let mut correction = sum_of_rows(stretch, &form.items, SKEW);
        for (skew, information) in correction.iter_mut().zip(information) {
            *skew = warms(*skew, information);
        }
        form.correction.extend_from_slice(&correction);
    }
}

#[pulp::with_simd(solve = vectors())]
#[inline(always)]
fn solve_with<'a, S: Simd>(
    _simd: S,
    single: &'a SingleTrait,
    form: &'a mut Form,
    prior: Option<&'a Normal>,
) -> Estimate {
    single.find_peaks(form, prior);
    single.at_highest_peak(form, prior)
}

#[inline(always)]
fn warms(skew: f64, information: f64) -> f64 {
    if information > LEAST_INFORMATION { skew / (2.0 * information) } else { 0.0 }
}

/// Adds the panel, or its parts. A polynomial errs most in the middle.
fn divide(panel: Panel, items: &[&TraitItem], tolerance: f64, halvings: usize, panels: &mut Vec<Panel>) {
    let mut at = Derivatives::default();
    let mut misses = |item: &&TraitItem| {
        let mut scores = vec![[0.0; NODES]; item.categories];
        for (node, &place) in PLACES.iter().enumerate() {
            item.evaluate(|_| panel.at(place), &mut at);
            scores.iter_mut().enumerate().for_each(|(x, scores)| scores[node] = at.first(0, x));
        }
        item.evaluate(|_| panel.at(0.0), &mut at);
        let error = |x: usize| Polynomial::through(scores[x]).value(0.0) - at.first(0, x);
        (0..item.categories).any(|x| (at.p[x] * error(x)).abs() > tolerance)
    };
    if halvings == 0 || !items.iter().any(&mut misses) {
        panels.push(panel);
        return;
    }
    for half in [Panel { high: panel.at(0.0), ..panel }, Panel { low: panel.at(0.0), ..panel }] {
        divide(half, items, tolerance, halvings - 1, panels);
    }
}
