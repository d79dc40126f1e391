//! Blocks: examinees who share a booklet, packed for one kernel. A block is one thread's task.
//!
//! The data alone decide where blocks are cut, so the number of threads cannot change a result.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::data::booklet::Booklets;
use crate::data::responses::Responses;
use crate::data::scores::{Record, answered};
use crate::kernel::{Kernel, Packed, TILE, Workload};
use crate::math::error::Result;
use crate::model::Model;

/// Which examinees to take. All but `Rows` merge identical rows and leave out those that do not count.
#[derive(Clone, Debug)]
pub enum Selection {
    /// This share of the response patterns. The pattern decides, not the row or the file that it is in.
    Share(f64),
    /// About this share of the examinees, weighted to stand for all. Common patterns are all kept.
    Thinned(f64),
    /// These rows, one by one, except those with no response.
    Rows(Range<usize>),
}

/// Rows of a block that belong to one group. A group may have several segments.
#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub group: usize,
    pub places: Range<usize>,
    /// Under the factorised kernel, the score that they all have on each item that is not additive.
    pub given: Vec<(usize, usize)>,
}

impl Segment {
    pub fn tiles(&self) -> impl Iterator<Item = Range<usize>> {
        self.places.clone().step_by(TILE).map(|start| start..self.places.end.min(start + TILE))
    }
}

#[derive(Debug)]
pub struct Block {
    pub(crate) kernel: Kernel,
    pub(crate) segments: Vec<Segment>,
    /// For each place, the row of the responses, or the first of those that were merged.
    pub rows: Vec<u32>,
    pub weights: Vec<f64>,
    /// Only for a thinned selection.
    pub(crate) squared_weights: Vec<f64>,
    pub(crate) packed: Packed,
}

#[derive(Debug)]
pub struct Blocks {
    pub responses: Arc<Responses>,
    pub blocks: Vec<Block>,
    /// The least of the patterns' hashes, as numbers in [0, 1). The sketches of a file's shards tell how
    /// many distinct patterns it has, however it was cut.
    pub sketch: Vec<f64>,
    /// Roughly what a pass over them all costs.
    pub cycles: f64,
}

/// Sorts a row by booklet, whether it has omissions, group, and then hash.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
struct Key {
    order: u64,
    row: u32,
}

/// In cycles. A task must be worth its setting up, and short enough to keep an interrupt prompt.
const SHORTEST_TASK: f64 = 5e5;
/// For statistics, whose tables are built anew for every block in every pass.
const SHORTEST_SUMMING_TASK: f64 = 1.2e6;
const LONGEST_TASK: f64 = 6e8;
const SKETCH: usize = 256;
const HASH_BITS: u32 = 36;
const GROUP_BITS: u32 = 16;
const NO_BOOKLET: u64 = 2047;

impl Key {
    fn booklet(self) -> Option<usize> {
        Some(self.booklet_code() >> 1)
            .filter(|&booklet| booklet != NO_BOOKLET)
            .map(|booklet| booklet as usize)
    }

    fn omits(self) -> bool {
        self.booklet_code() & 1 == 1
    }

    /// The booklet, and in the lowest bit whether the row has omissions.
    fn booklet_code(self) -> u64 {
        self.order >> (HASH_BITS + GROUP_BITS)
    }

    fn group(self) -> usize {
        (self.order >> HASH_BITS) as u16 as usize
    }

    /// The hash as a number in [0, 1).
    fn chance(self) -> f64 {
        (self.order & ((1 << HASH_BITS) - 1)) as f64 / (1u64 << HASH_BITS) as f64
    }
}

/// A row with the sums over those merged into it.
struct Merged {
    key: Key,
    weight: f64,
    squared_weight: f64,
    /// As in `Segment`.
    given: Vec<(usize, usize)>,
}

impl Blocks {
    pub fn new(model: &Model, responses: Arc<Responses>, selection: &Selection) -> Result<Self> {
        Self::with_kernels(model, responses, selection, &|workload| Kernel::cheapest(model, workload))
    }

    pub(crate) fn with_kernels(
        model: &Model,
        responses: Arc<Responses>,
        selection: &Selection,
        choose: &(dyn Fn(&Workload) -> (Kernel, f64) + Sync),
    ) -> Result<Self> {
        let rows = if let Selection::Rows(rows) = selection { rows.clone() } else { 0..responses.rows() };
        responses.check(model, rows.clone())?;
        let booklets = Booklets::infer(&responses, rows.clone(), model.items.len());
        let mut keys = keys(model, &responses, rows, &booklets, selection);
        keys.par_sort_unstable();
        if let Selection::Thinned(share) = selection {
            // Before the tasks are cut, since the patterns that stay lie together in this order.
            let stays = |keys: &&[Key]| keys[0].chance() < inclusion(keys, &responses, *share);
            keys = keys.chunk_by(|a, b| a.order == b.order).filter(stays).flatten().copied().collect();
        }
        let patterns = |keys: &[Key]| match selection {
            Selection::Rows(_) => keys.len(),
            _ => keys.chunk_by(|a, b| a.order == b.order).count(),
        };
        let total = patterns(&keys);
        // Some 32 tasks share out well among threads. A small file gets four.
        let usual_rows = (total / 32).clamp((total / 4).clamp(256, 4096), 32768);

        let sums = matches!(selection, Selection::Share(_));
        let shortest_task = if sums { SHORTEST_SUMMING_TASK } else { SHORTEST_TASK };

        let mut tasks = Vec::<(Kernel, &[Key])>::new();
        let mut all_cycles = 0.0;
        for mut keys in keys.chunk_by(|a, b| a.booklet_code() == b.booklet_code()) {
            let size = patterns(keys) + 1;
            let first_rows = &keys[..keys.len().min(64)];
            let responses_given =
                first_rows.iter().map(|key| answered(responses.record(key.row as usize).runs()));
            let (kernel, cycles) = choose(&Workload {
                booklet: keys[0].booklet().map(|booklet| &booklets.list[booklet].items[..]),
                omits: keys[0].omits(),
                sums,
                responses: responses_given.sum::<usize>() as f64 / first_rows.len() as f64,
                rows: size.min(usual_rows),
                groups: keys[keys.len() - 1].group() - keys[0].group() + 1,
            });
            all_cycles += cycles * size as f64;
            let wanted = usual_rows.max(kernel.fewest_rows().min(total / 4));
            let longest =
                wanted.clamp((shortest_task / cycles) as usize, (LONGEST_TASK / cycles) as usize).max(8);
            let pieces = if size > longest + longest / 4 {
                size.div_ceil(longest + longest / 4).next_multiple_of(2)
            } else {
                1
            };
            let length = keys.len().div_ceil(pieces);
            while !keys.is_empty() {
                let mut end = length.min(keys.len());
                if !matches!(selection, Selection::Rows(_)) {
                    end += keys[end..].partition_point(|key| key.order == keys[end - 1].order);
                }
                tasks.push((kernel.clone(), keys.split_off(..end).expect("within the keys")));
            }
        }
        let pack = |(kernel, keys): (Kernel, &[Key])| {
            let mut merged = merge(model, keys, &responses, selection);
            if matches!(kernel, Kernel::Factorised(_)) {
                sort_by_exceptions(model, &responses, &mut merged);
            }
            Block::new(kernel, &merged, &responses, &booklets, selection)
        };
        let blocks =
            tasks.into_par_iter().with_max_len(1).map(pack).filter(|block| !block.rows.is_empty()).collect();
        Ok(Self { responses, blocks, sketch: sketch(&keys), cycles: all_cycles })
    }
}

fn sketch(keys: &[Key]) -> Vec<f64> {
    let mut least = BTreeSet::new();
    let mut bound = f64::INFINITY;
    for chance in keys.iter().map(|key| key.chance()) {
        // Positive floats are ordered as their bits.
        if chance < bound && least.insert(chance.to_bits()) && least.len() > SKETCH {
            bound = least.pop_last().map_or(bound, f64::from_bits);
        }
    }
    least.into_iter().map(f64::from_bits).collect()
}

fn keys(
    model: &Model,
    responses: &Responses,
    rows: Range<usize>,
    booklets: &Booklets,
    selection: &Selection,
) -> Vec<Key> {
    let key = |row: usize| {
        let record = responses.record(row);
        let group = responses.group(row) as u64;
        let hash = match selection {
            Selection::Rows(_) => (!record.runs().is_empty()).then_some(0)?,
            _ => {
                responses.counts(row).then_some(())?;
                let mut hash = xxh3_64_with_seed(record.bytes(), group);
                if model.tilt.is_some() {
                    hash = xxh3_64_with_seed(bytemuck::cast_slice(responses.covariates(row)), hash);
                }
                hash >> (64 - HASH_BITS)
            }
        };
        let mut key = Key { order: group << HASH_BITS | hash, row: row as u32 };
        if matches!(selection, Selection::Share(share) if key.chance() >= *share) {
            return None;
        }
        let booklet_code = booklets.find(record.runs()).map_or(NO_BOOKLET << 1, |booklet| {
            (booklet as u64) << 1 | u64::from(answered(record.runs()) < booklets.list[booklet].items.len())
        });
        key.order |= booklet_code << (HASH_BITS + GROUP_BITS);
        Some(key)
    };
    rows.into_par_iter().with_min_len(1024).filter_map(key).collect()
}

/// The probability that thinning keeps a pattern.
fn inclusion(keys: &[Key], responses: &Responses, share: f64) -> f64 {
    (share * keys.iter().map(|key| responses.frequency(key.row as usize)).sum::<f64>()).min(1.0)
}

fn merge(model: &Model, keys: &[Key], responses: &Responses, selection: &Selection) -> Vec<Merged> {
    let same = |a: &Key, b: &Key| {
        !matches!(selection, Selection::Rows(_))
            && a.order == b.order
            && responses.record(a.row as usize) == responses.record(b.row as usize)
            && (model.tilt.is_none()
                || responses.covariates(a.row as usize) == responses.covariates(b.row as usize))
    };
    let merged = keys.chunk_by(same).filter_map(|keys| {
        let sum = |of: fn(&Responses, usize) -> f64| {
            keys.iter().map(|key| of(responses, key.row as usize)).sum::<f64>()
        };
        let (inclusion, squared_weight) = match selection {
            Selection::Thinned(share) => (inclusion(keys, responses, *share), sum(Responses::squared_weight)),
            _ => (1.0, 0.0),
        };
        (keys[0].chance() < inclusion).then(|| Merged {
            key: keys[0],
            weight: sum(Responses::weight) / inclusion,
            squared_weight: squared_weight / inclusion,
            given: Vec::new(),
        })
    });
    merged.collect()
}

/// Brings together the rows of a group that have the same scores on the items that are not additive.
fn sort_by_exceptions(model: &Model, responses: &Responses, merged: &mut [Merged]) {
    let Some(additive) = model.additive.as_ref().filter(|additive| additive.has_exceptions()) else { return };
    let mut scores = Vec::new();
    for row in &mut *merged {
        let answers = responses.record(row.key.row as usize).responses(&mut scores);
        row.given = answers.filter(|&(item, _)| additive.excepts(model, item)).collect();
    }
    merged.sort_by(|a, b| (a.key.group(), &a.given).cmp(&(b.key.group(), &b.given)));
}

/// Touching all the records first lets their cache misses overlap.
fn fetched<'a>(responses: &'a Responses, rows: &[u32]) -> Vec<Record<'a>> {
    let records: Vec<_> = rows.iter().map(|&row| responses.record(row as usize)).collect();
    std::hint::black_box(records.iter().fold(0, |any, record| any | record.bytes().last().unwrap_or(&0)));
    records
}

impl Block {
    fn new(
        kernel: Kernel,
        merged: &[Merged],
        responses: &Responses,
        booklets: &Booklets,
        selection: &Selection,
    ) -> Self {
        let mut segments: Vec<Segment> = Vec::new();
        for run in merged.chunk_by(|a, b| a.key.group() == b.key.group() && a.given == b.given) {
            let start = segments.last().map_or(0, |segment| segment.places.end);
            segments.push(Segment {
                group: run[0].key.group(),
                places: start..start + run.len(),
                given: run[0].given.clone(),
            });
        }
        let rows: Vec<u32> = merged.iter().map(|row| row.key.row).collect();
        let booklet = merged.first().and_then(|row| row.key.booklet()).map(|booklet| &booklets.list[booklet]);
        let mut packed = Packed::default();
        if let Kernel::Scattered(pool) = &kernel {
            packed = pool.lists(&fetched(responses, &rows));
        } else if let Some((packing, booklet)) = kernel.packing().zip(booklet) {
            let tiles: usize = segments.iter().map(|segment| segment.places.len().div_ceil(TILE)).sum();
            packed.codes.reserve_exact(rows.len() * packing.chunks.len());
            packed.words.reserve_exact(tiles * packing.words.len());
            let records = fetched(responses, &rows);
            for segment in &segments {
                packing.pack(booklet, &records[segment.places.clone()], &mut packed);
            }
        }
        let thinned = merged.iter().filter(|_| matches!(selection, Selection::Thinned(_)));
        Self {
            packed,
            weights: merged.iter().map(|row| row.weight).collect(),
            squared_weights: thinned.map(|row| row.squared_weight).collect(),
            kernel,
            segments,
            rows,
        }
    }
}
