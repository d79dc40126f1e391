//! The panel's responses, laid out for moving an examinee from one profile to another.
//!
//! A *place* is that of a response in a table of all the items' cells × categories. A *combination* numbers
//! the levels of an item's own skills.

use super::panel::Panel;

struct ItemPlaces {
    /// A bit for each axis that the item depends on.
    mask: u32,
    /// Those axes, each with its stride among the combinations.
    strides: Vec<(usize, usize)>,
    /// For each combination, the place of the score 0.
    places: Vec<u32>,
}

pub(super) struct Answers<'a> {
    panel: &'a Panel<'a>,
    /// Axes × profiles.
    levels: &'a [Vec<u16>],
    items: Vec<ItemPlaces>,
    /// Each item and score, and where each examinee's begin.
    given: Vec<(u16, u8)>,
    starts: Vec<usize>,
}

impl<'a> Answers<'a> {
    pub fn new(panel: &'a Panel<'a>, levels: &'a [Vec<u16>]) -> Self {
        let model = panel.fit.model;
        let of_item = |item: usize| {
            let design = model.design(item);
            let axes = &design.axes;
            let stride = |at: usize| axes[at + 1..].iter().map(|&axis| model.lattice.shape[axis]).product();
            let first = model.count_range(item).start as u32;
            ItemPlaces {
                mask: axes.iter().map(|axis| 1 << axis).sum(),
                strides: axes.iter().enumerate().map(|(at, &axis)| (axis, stride(at))).collect(),
                places: design.cells.iter().map(|cell| first + cell * design.categories as u32).collect(),
            }
        };
        let mut given = Vec::new();
        let mut starts = vec![0];
        let mut scores = Vec::new();
        for examinee in 0..panel.len() {
            let responses = panel.responses.record(examinee).responses(&mut scores);
            given.extend(responses.map(|(item, x)| (item as u16, x as u8)));
            starts.push(given.len());
        }
        Self { panel, levels, items: (0..model.items.len()).map(of_item).collect(), given, starts }
    }

    #[inline]
    pub fn level(&self, profile: usize, axis: usize) -> usize {
        usize::from(self.levels[axis][profile])
    }

    #[inline]
    fn of(&self, examinee: usize) -> impl Iterator<Item = (&ItemPlaces, usize)> {
        let given = &self.given[self.starts[examinee]..self.starts[examinee + 1]];
        given.iter().map(|&(item, x)| (&self.items[usize::from(item)], usize::from(x)))
    }

    #[inline]
    fn combination(&self, item: &ItemPlaces, profile: usize) -> usize {
        item.strides.iter().map(|&(axis, stride)| self.level(profile, axis) * stride).sum()
    }

    /// The items' cells × categories, if the examinees had these profiles.
    pub fn counts(&self, profiles: &[u32]) -> Vec<f64> {
        let mut counts = vec![0.0; self.panel.fit.model.count_size()];
        for (examinee, &profile) in profiles.iter().enumerate() {
            let weight = self.panel.responses.weight(examinee);
            for (item, x) in self.of(examinee) {
                counts[item.places[self.combination(item, profile as usize)] as usize + x] += weight;
            }
        }
        counts
    }

    /// Moves an examinee's responses from the cells of one profile to those of another.
    #[inline]
    pub fn recount(&self, examinee: usize, [from, to]: [usize; 2], counts: &mut [f64]) {
        let weight = self.panel.responses.weight(examinee);
        let differing =
            self.levels.iter().enumerate().map(|(axis, of)| u32::from(of[from] != of[to]) << axis);
        let differing: u32 = differing.sum();
        for (item, x) in self.of(examinee).filter(|(item, _)| item.mask & differing != 0) {
            counts[item.places[self.combination(item, from)] as usize + x] -= weight;
            counts[item.places[self.combination(item, to)] as usize + x] += weight;
        }
    }
}

/// A response that depends on some axis.
struct Dependent<'a> {
    /// Its number among the examinee's.
    number: usize,
    stride: usize,
    places: &'a [u32],
    score: usize,
}

/// One examinee, whose profile changes a skill at a time.
pub(super) struct Walk<'a> {
    answers: &'a Answers<'a>,
    /// For each response.
    combinations: Vec<usize>,
    by_axis: Vec<Vec<Dependent<'a>>>,
}

impl<'a> Walk<'a> {
    pub fn new(answers: &'a Answers<'a>) -> Self {
        Self {
            answers,
            combinations: Vec::new(),
            by_axis: answers.levels.iter().map(|_| Vec::new()).collect(),
        }
    }

    pub fn begin(&mut self, examinee: usize, profile: usize) {
        self.combinations.clear();
        self.by_axis.iter_mut().for_each(Vec::clear);
        for (number, (item, score)) in self.answers.of(examinee).enumerate() {
            self.combinations.push(self.answers.combination(item, profile));
            for &(axis, stride) in &item.strides {
                self.by_axis[axis].push(Dependent { number, stride, places: &item.places, score });
            }
        }
    }

    /// Of the responses that depend on the axis, if its level changed. `log_p` is by place.
    #[inline]
    pub fn log_likelihood(&self, axis: usize, [from, to]: [usize; 2], log_p: &[f64]) -> f64 {
        let term = |response: &Dependent| {
            let combination =
                self.combinations[response.number] + to * response.stride - from * response.stride;
            log_p[response.places[combination] as usize + response.score]
        };
        self.by_axis[axis].iter().map(term).sum()
    }

    pub fn step(&mut self, axis: usize, [from, to]: [usize; 2]) {
        for response in &self.by_axis[axis] {
            let combination = &mut self.combinations[response.number];
            *combination = *combination + to * response.stride - from * response.stride;
        }
    }
}
