//! The pass over the examinees.
//!
//! The Hessian is Louis's (1982): the posterior covariance of the score given the profile, less the
//! information that the data would hold if the profiles were known.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::data::responses::Responses;
use crate::data::scores::{answered, items_of};
use crate::inference::information::InformationRequest;
use crate::inference::information::arrow::{Arrow, Gram};
use crate::inference::information::boundaries::{Boundaries, DENSITY};
use crate::inference::information::scores::{DirectionValues, ItemScores, Point, Scorer, Thinning};
use crate::inference::information::terms::Terms;
use crate::inference::information::tilted::{Tilted, TiltedRun};
use crate::kernel;
use crate::kernel::block::{Block, Blocks};
use crate::math::add;
use crate::math::error::Result;
use crate::math::tasks::{Interrupt, in_order};

/// With more item parameters, a matrix for each block would take more than the threads save.
const MOST_IN_PARALLEL: usize = 1500;
/// Each clears and merges matrices of its own.
const MOST_TASKS: usize = 16;

/// A group's own columns are its terms and then its directions.
pub struct Information {
    /// Σ weight × v vᵀ over the examinees' vectors.
    pub products: Arrow,
    /// The same with squared weights, if there are sampling weights.
    pub squared_products: Option<Arrow>,
    /// The derivatives of Σ weight × v in the item parameters, and those of its terms in the directions.
    /// The entries between two terms or two directions mean nothing.
    pub derivatives: Arrow,
    /// The expected counts of each item's cells × categories, under the thinned posteriors.
    counts: Vec<f64>,
}

impl Information {
    fn zero(request: &InformationRequest, responses: &Responses) -> Self {
        let arrow = || Arrow::zero(request.item_columns());
        Self {
            products: arrow(),
            squared_products: responses.weights.is_some().then(arrow),
            derivatives: arrow(),
            counts: vec![0.0; request.tables.model.count_size()],
        }
    }

    fn arrows(&mut self) -> impl Iterator<Item = &mut Arrow> {
        [&mut self.products, &mut self.derivatives].into_iter().chain(&mut self.squared_products)
    }

    fn merge(&mut self, mut other: Information) {
        add(&mut self.counts, &other.counts);
        self.arrows().zip(other.arrows()).for_each(|(sum, part)| sum.merge(part));
    }
}

/// The sums over a run of examinees whose rows are laid out alike.
struct Run {
    products: Gram,
    squared_products: Option<Gram>,
    covariances: Gram,
    /// The width of the covariances' rows. Directions that are indicators are left out of them.
    width: usize,
    /// Instead each has a row here.
    by_indicator: Vec<f64>,
    tilted: Option<TiltedRun>,
}

impl Run {
    fn new(Examinee { scorer, tilted, .. }: &Examinee, weighted: bool) -> Self {
        let whole = scorer.columns.len();
        let width = match scorer.directions().values {
            DirectionValues::Indicators(_) => scorer.first_direction,
            DirectionValues::Products { .. } => scorer.first_coefficient,
        };
        Self {
            products: Gram::new(whole),
            squared_products: weighted.then(|| Gram::new(whole)),
            covariances: Gram::new(width),
            width,
            by_indicator: vec![0.0; (scorer.first_coefficient - width) * width],
            tilted: tilted.as_ref().map(|tilted| TiltedRun::new(scorer, tilted)),
        }
    }

    fn drain(self, Examinee { scorer, tilted, .. }: &Examinee, sums: &mut Information) {
        let (group, own, columns) = (scorer.group, scorer.own_columns(), &scorer.columns);
        self.products.drain(columns, &mut sums.products.triangle(group, own));
        if let Some((gram, arrow)) = self.squared_products.zip(sums.squared_products.as_mut()) {
            gram.drain(columns, &mut arrow.triangle(group, own));
        }
        let mut derivatives = sums.derivatives.triangle(group, own);
        self.covariances.drain(columns, &mut derivatives);
        if let Some((run, tilted)) = self.tilted.zip(tilted.as_ref()) {
            run.drain(scorer, tilted.skills(), &mut derivatives);
        }
        for (&direction, row) in columns[self.width..].iter().zip(self.by_indicator.chunks_exact(self.width))
        {
            columns.iter().zip(row).for_each(|(&column, &sum)| derivatives.add(direction, column, sum));
        }
    }
}

/// One examinee after another.
struct Examinee<'a> {
    request: &'a InformationRequest<'a>,
    scorer: Scorer<'a>,
    terms: Terms<'a>,
    tilted: Option<Tilted<'a>>,
    fine: Vec<Point>,
    coarse: Vec<Point>,
    /// The scores and the terms.
    vector: Vec<f64>,
}

impl<'a> Examinee<'a> {
    fn new(request: &'a InformationRequest<'a>, items: &'a [ItemScores]) -> Self {
        let scorer = Scorer::new(request, items, request.terms());
        Self {
            request,
            scorer,
            terms: Terms::new(request),
            tilted: Tilted::new(request),
            fine: Vec::new(),
            coarse: Vec::new(),
            vector: Vec::new(),
        }
    }

    fn read(&mut self, responses: &Responses, row: usize, posterior: &[f64]) {
        let record = responses.record(row);
        // The responses decide how the posterior is thinned, and not the row or the file that they are in.
        let mut hash = xxh3_64_with_seed(record.bytes(), !(self.scorer.group as u64));
        if self.tilted.is_some() {
            hash = xxh3_64_with_seed(bytemuck::cast_slice(responses.covariates(row)), hash);
        }
        let [first, second] = [hash as u32, (hash >> 32) as u32].map(|bits| f64::from(bits) / 2f64.powi(32));
        Thinning::new(self.request.fine_step, first).of_posterior(posterior, &mut self.fine);
        Thinning::new(self.request.coarse_step, second).of_points(&self.fine, &mut self.coarse);
        self.scorer.read(record);
        self.scorer.score(&self.fine, &mut self.vector);
        if let Some(tilted) = &mut self.tilted {
            tilted.read(&self.scorer, (responses, row), posterior, [first, second], &mut self.vector);
        }
        self.terms.classify(self.scorer.group, posterior);
        let terms = self.scorer.first_term..self.scorer.first_direction;
        self.terms.values(posterior, &self.terms.labels, &mut self.vector[terms]);
    }

    fn add_covariances(&mut self, posterior: &[f64], weight: f64, run: &mut Run, counts: &mut [f64]) {
        let model = self.request.tables.model;
        let scorer = &self.scorer;
        let directions = scorer.directions();
        let moments = self.terms.trait_moments();
        for &(profile, p) in &self.coarse {
            let row = run.covariances.push(weight * p);
            row.iter_mut().zip(&self.vector).for_each(|(deviation, mean)| *deviation = -mean);
            scorer.add_given((profile, 1.0), row, |item, cell, category| {
                counts[model.count_range(item).start + cell * model.categories(item) + category] +=
                    weight * p;
            });
            self.terms.slopes(
                posterior,
                &self.terms.labels,
                profile,
                &moments,
                &mut row[scorer.first_term..scorer.first_direction],
            );
            if let DirectionValues::Indicators(of_profile) = directions.values {
                let direction = of_profile.get(profile).map(|&direction| direction as usize);
                if let Some(sums) =
                    direction.and_then(|at| run.by_indicator.chunks_exact_mut(run.width).nth(at))
                {
                    sums.iter_mut().zip(&*row).for_each(|(sum, deviation)| *sum += weight * p * deviation);
                }
            } else {
                let deviations = &mut row[scorer.first_direction..];
                let centre = self.tilted.as_ref().map_or(directions.centre, |tilted| &tilted.centre);
                deviations.iter_mut().zip(centre).for_each(|(sum, centre)| *sum -= centre);
                directions.add_values(profile, 1.0, deviations);
                if let Some(tilted) = &mut self.tilted {
                    tilted.add_through_shifts(profile, deviations);
                }
            }
            if let Some(tilted) = &mut self.tilted {
                tilted.add_posterior_point(scorer, (profile, p), row);
            }
        }
        if let Some((tilted, run)) = self.tilted.as_mut().zip(run.tilted.as_mut()) {
            tilted.finish(scorer, weight, &self.vector, run);
        }
    }

    fn add_crossings(
        &mut self,
        boundaries: &mut Boundaries,
        posterior: &[f64],
        weight: f64,
        into: &mut Arrow,
    ) {
        let scorer = &self.scorer;
        for crossing in boundaries.near(&self.terms, scorer.group, posterior, &self.coarse) {
            let mut gradient = Vec::new();
            scorer.contrast(&crossing.contrast, crossing.with_prior, &mut gradient);
            if let Some(tilted) = self.tilted.as_mut().filter(|_| crossing.with_prior) {
                tilted.contrast(&crossing.contrast, &mut gradient[scorer.first_coefficient..]);
            }
            let slopes = scorer.columns.iter().copied().zip(gradient);
            let slopes: Vec<(usize, f64)> = slopes.filter(|&(_, slope)| slope != 0.0).collect();
            let mut derivatives = into.triangle(scorer.group, scorer.own_columns());
            for (term, jump) in self
                .terms
                .jumps(posterior, &crossing)
                .into_iter()
                .enumerate()
                .filter(|(_, jump)| *jump != 0.0)
            {
                let jump = weight * DENSITY * jump;
                let row = scorer.columns[scorer.first_term + term];
                slopes.iter().for_each(|&(column, slope)| derivatives.add(row, column, jump * slope));
            }
        }
    }
}

impl InformationRequest<'_> {
    /// The blocks must be a thinned selection.
    pub fn information(&self, blocks: &Blocks, interrupt: &Interrupt) -> Result<Information> {
        let items = ItemScores::of_all(self);
        let responses = &blocks.responses;
        let mut sums = Information::zero(self, responses);
        let size = self.item_columns();
        if size <= MOST_IN_PARALLEL {
            let work = |blocks: &&[Block]| {
                let mut part = Information::zero(self, responses);
                for block in *blocks {
                    interrupt.check()?;
                    self.add_block(&items, responses, block, &mut part);
                }
                Ok(part)
            };
            let tasks: Vec<&[Block]> =
                blocks.blocks.chunks(blocks.blocks.len().div_ceil(MOST_TASKS).max(1)).collect();
            in_order(&tasks, (1 << 20) + 24 * size * size, interrupt, work, |_, part| sums.merge(part))?;
        } else {
            for block in &blocks.blocks {
                interrupt.check()?;
                self.add_block(&items, responses, block, &mut sums);
            }
        }
        for (item, scores) in items.iter().enumerate() {
            let counts = &sums.counts[self.tables.model.count_range(item)];
            self.subtract_complete(item, scores, counts, &mut sums.derivatives);
        }
        sums.arrows().for_each(Arrow::mirror);
        Ok(sums)
    }

    fn add_block(&self, items: &[ItemScores], responses: &Responses, block: &Block, sums: &mut Information) {
        let booklet = block.kernel.packing().map_or_else(|| (0..items.len()).collect(), |p| p.items.clone());
        let mut examinee = Examinee::new(self, items);
        let mut boundaries = Boundaries::new(&examinee.terms);
        let mut run: Option<Run> = None;
        let mut was_alone = false;
        kernel::posteriors(self.tables, responses, block, &mut |place, posterior| {
            let row = block.rows[place] as usize;
            let (record, group) = (responses.record(row), responses.group(row));
            // Whoever answered little of a large pool gets rows as short as their own test.
            let alone = booklet.len() > 100 && 6 * answered(record.runs()) < booklet.len();
            let changes = alone || was_alone || group != examinee.scorer.group;
            was_alone = alone;
            if let Some(ended) = run.take_if(|_| changes) {
                ended.drain(&examinee, sums);
            }
            let run = run.get_or_insert_with(|| {
                if alone {
                    examinee.scorer.lay_out(items_of(record.runs()), group);
                } else {
                    examinee.scorer.lay_out(booklet.iter().copied(), group);
                }
                Run::new(&examinee, responses.weights.is_some())
            });
            let weight = block.weights[place];
            examinee.read(responses, row, posterior);
            run.products.push(weight).copy_from_slice(&examinee.vector);
            if let Some(squared) = &mut run.squared_products {
                squared.push(block.squared_weights[place]).copy_from_slice(&examinee.vector);
            }
            examinee.add_covariances(posterior, weight, run, &mut sums.counts);
            examinee.add_crossings(&mut boundaries, posterior, weight, &mut sums.derivatives);
        });
        if let Some(last) = run {
            last.drain(&examinee, sums);
        }
    }

    /// Subtracts −∇² Σ counts × log p = Σ counts × (score scoreᵀ − ∇²p / p). The last is taken by
    /// differences, so a link need only give its Jacobian.
    fn subtract_complete(&self, item: usize, scores: &ItemScores, counts: &[f64], into: &mut Arrow) {
        const STEP: f64 = 1e-5;
        let design = self.tables.model.design(item);
        let curves = &self.tables.curves[item];
        let width = scores.places.len();
        let cells = design.cell_count();
        for (i, &place) in scores.places.iter().enumerate() {
            let gradient = |step: f64| {
                let predictors = curves.predictors.iter().enumerate();
                let moved =
                    design.curves_at(predictors.map(|(k, eta)| eta + step * design.row(k)[place]).collect());
                let ratios = moved.p.iter().zip(&curves.p).map(|(new, old)| new / old.max(f64::MIN_POSITIVE));
                let weights: Vec<f64> =
                    counts.iter().zip(ratios).map(|(count, ratio)| count * ratio).collect();
                design.gradient(&moved, &weights)
            };
            let (above, below) = (gradient(STEP), gradient(-STEP));
            let mut row: Vec<f64> =
                scores.places.iter().map(|&j| (above[j] - below[j]) / (2.0 * STEP)).collect();
            for (at, score) in scores.table.chunks_exact(width).enumerate() {
                let factor = counts[at % cells * design.categories + at / cells] * score[i];
                row.iter_mut().zip(score).for_each(|(sum, other)| *sum -= factor * other);
            }
            for (&column, entry) in scores.columns.iter().zip(row).filter(|(c, _)| **c <= scores.columns[i]) {
                into.items[scores.columns[i] * into.shared + column] += entry;
            }
        }
    }

    /// Σ weight × v over the examinees of each unit, as units × `width` columns. A unit lies within one
    /// group, and `units` has that of each row. The blocks must be a selection of rows.
    pub fn unit_totals(
        &self,
        blocks: &Blocks,
        units: &[u32],
        width: usize,
        interrupt: &Interrupt,
    ) -> Result<Vec<f64>> {
        let items = ItemScores::of_all(self);
        let responses = &blocks.responses;
        let work = |block: &Block| {
            let mut examinee = Examinee::new(self, &items);
            let mut totals = BTreeMap::<u32, Vec<f64>>::new();
            kernel::posteriors(self.tables, responses, block, &mut |place, posterior| {
                let row = block.rows[place] as usize;
                let record = responses.record(row);
                examinee.scorer.lay_out(items_of(record.runs()), responses.group(row));
                examinee.read(responses, row, posterior);
                let total = totals.entry(units[row]).or_insert_with(|| vec![0.0; width]);
                examinee.scorer.scatter(&examinee.vector, block.weights[place], total);
            });
            Ok(totals)
        };
        let count = units.iter().max().map_or(0, |&last| last as usize + 1);
        let mut totals = vec![0.0; count * width];
        in_order(&blocks.blocks, 8 * width * count, interrupt, work, |_, part| {
            part.iter().for_each(|(&unit, total)| add(&mut totals[unit as usize * width..], total));
        })?;
        Ok(totals)
    }
}
