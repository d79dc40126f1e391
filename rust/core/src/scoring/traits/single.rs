//! ML, MAP and Warm's estimate of one trait, from tables: no link is called for an examinee.
//!
//! The line is cut into panels, far beyond the grid. Every peak of the criterion lies in a panel over which
//! its derivative falls through 0, and integrating the derivative tells which peak is the highest.

use crate::data::scores::{Runs, items_of};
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

/// A function at the edges of all the panels, and at the nodes of each.
struct Series {
    edges: Vec<f64>,
    nodes: Vec<Values>,
}

impl Series {
    fn new(nodes: Vec<Values>) -> Self {
        let last = nodes[nodes.len() - 1][NODES - 1];
        Self { edges: nodes.iter().map(|values| values[0]).chain([last]).collect(), nodes }
    }
}

struct ItemSeries {
    /// For each category, the derivative of its log-probability.
    scores: Vec<Series>,
    information: Series,
    skew: Series,
}

impl ItemSeries {
    fn new(item: &TraitItem, panels: &[Panel]) -> Self {
        let mut scores = vec![vec![[0.0; NODES]; panels.len()]; item.categories];
        let mut information = vec![[0.0; NODES]; panels.len()];
        let mut skew = information.clone();
        let mut at = Derivatives::default();
        for (n, panel) in panels.iter().enumerate() {
            for (node, &place) in PLACES.iter().enumerate() {
                item.evaluate_twice(|_| panel.at(place), &mut at);
                scores.iter_mut().enumerate().for_each(|(x, scores)| scores[n][node] = at.first(0, x));
                information[n][node] = at.information(0, 0);
                skew[n][node] = at.skew(0, 0, 0);
            }
        }
        Self {
            scores: scores.into_iter().map(Series::new).collect(),
            information: Series::new(information),
            skew: Series::new(skew),
        }
    }
}

/// What the examinees who answered the same items share.
pub struct Form {
    informative: bool,
    /// J / (2 I) at the edges, for Warm's estimator.
    correction: Option<Vec<f64>>,
}

#[derive(Default)]
pub struct Scratch {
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
    /// None for an item that does not measure the trait.
    items: Vec<Option<ItemSeries>>,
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
        let series = |item: &TraitItem| (item.traits == [k]).then(|| ItemSeries::new(item, &panels));
        let items = items.iter().map(series).collect();
        Self { span, panels, items }
    }

    pub fn form(&self, runs: &Runs, warm: bool) -> Form {
        let items = || items_of(runs).filter_map(|item| self.items[item].as_ref());
        let correction = warm.then(|| {
            let mut information = Vec::new();
            let mut skew = Vec::new();
            self.sum_at_edges(items().map(|item| &item.information), &mut information);
            self.sum_at_edges(items().map(|item| &item.skew), &mut skew);
            skew.into_iter().zip(information).map(|(skew, information)| warms(skew, information)).collect()
        });
        Form { informative: items().next().is_some(), correction }
    }

    fn sum_at_edges<'a>(&self, terms: impl Iterator<Item = &'a Series>, sums: &mut Vec<f64>) {
        sums.clear();
        sums.resize(self.panels.len() + 1, 0.0);
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                for term in terms {
                    sums.iter_mut().zip(&term.edges).for_each(|(sum, value)| *sum += value);
                }
            },
        );
    }

    fn answered<'a>(&'a self, answers: Answers<'a>) -> impl Iterator<Item = (&'a ItemSeries, usize)> {
        answers.iter().filter_map(|(item, x)| Some((self.items[item].as_ref()?, x)))
    }

    /// The criterion's derivative at a panel's nodes, and the information there.
    fn within(&self, n: usize, form: &Form, answers: Answers, prior: Option<&Normal>) -> (Values, Values) {
        let mut slopes = [0.0; NODES];
        let mut information = [0.0; NODES];
        let mut skew = [0.0; NODES];
        let add = |sums: &mut Values, series: &Series| {
            sums.iter_mut().zip(&series.nodes[n]).for_each(|(sum, value)| *sum += value);
        };
        for (item, x) in self.answered(answers) {
            add(&mut slopes, &item.scores[x]);
            add(&mut information, &item.information);
            add(&mut skew, &item.skew);
        }
        for (node, &place) in PLACES.iter().enumerate() {
            if form.correction.is_some() {
                slopes[node] += warms(skew[node], information[node]);
            }
            if let Some(prior) = prior {
                slopes[node] -= prior.precision[0] * (self.panels[n].at(place) - prior.mean[0]);
                information[node] += prior.precision[0];
            }
        }
        (slopes, information)
    }

    pub fn estimate(
        &self,
        form: &Form,
        answers: Answers,
        prior: Option<&Normal>,
        scratch: &mut Scratch,
    ) -> Estimate {
        if !form.informative && prior.is_none() {
            return Estimate::UNKNOWN;
        }
        self.find_peaks(form, answers, prior, scratch);
        let within = |n: usize| self.within(n, form, answers, prior);
        let peak = match scratch.peaks[..] {
            [] => return Estimate::UNKNOWN,
            [only] => only,
            _ => self.highest(&scratch.peaks, |n| within(n).0),
        };
        let n = match peak {
            Peak::Below => return Estimate::infinite(-1.0),
            Peak::Above => return Estimate::infinite(1.0),
            Peak::Within(n) => n,
        };
        let (slopes, information) = within(n);
        let place = falling_root(&slopes);
        let theta = self.panels[n].at(place);
        let se = Polynomial::through(information).value(place).max(0.0).sqrt().recip();
        if se > LARGEST_ERROR * self.span.unit {
            return Estimate::infinite(theta - self.span.centre);
        }
        Estimate { theta, se }
    }

    fn find_peaks(&self, form: &Form, answers: Answers, prior: Option<&Normal>, scratch: &mut Scratch) {
        let Scratch { slopes, peaks } = scratch;
        self.sum_at_edges(self.answered(answers).map(|(item, x)| &item.scores[x]), slopes);
        if let Some(correction) = &form.correction {
            slopes.iter_mut().zip(correction).for_each(|(slope, correction)| *slope += correction);
        }
        if let Some(prior) = prior {
            let edges = [self.panels[0].low].into_iter().chain(self.panels.iter().map(|panel| panel.high));
            for (slope, theta) in slopes.iter_mut().zip(edges) {
                *slope -= prior.precision[0] * (theta - prior.mean[0]);
            }
        }
        peaks.clear();
        if slopes[0] <= 0.0 {
            peaks.push(Peak::Below);
        }
        let falls = slopes.windows(2).enumerate().filter(|(_, ends)| ends[0] > 0.0 && ends[1] <= 0.0);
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
