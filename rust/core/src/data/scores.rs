//! Item scores, packed as they are read.
//!
//! A row is its runs of answered items and then its scores, in as few bits as its largest needs. Its
//! size follows the responses given and not the pool, and equal rows have equal records.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::math::error::{Error, Result, require};

pub const MISSING: u8 = 255;
pub const MAX_CATEGORIES: usize = 64;
const RUN_BITS: u16 = 14;
const ROWS_PER_TASK: usize = 2048;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scores {
    words: Vec<u16>,
    starts: Vec<usize>,
    /// How many rows have each score, items × `MAX_CATEGORIES`.
    counts: Vec<u64>,
}

/// One examinee's packed scores: a header, the first item and length of each run, and the scores.
#[derive(Clone, Copy, PartialEq)]
pub struct Record<'a>(&'a [u16]);

/// The items that an examinee answered, as (first item, length) of each run.
pub type Runs = [[u16; 2]];

pub fn items_of(runs: &Runs) -> impl Iterator<Item = usize> {
    runs.iter().flat_map(|&[first, length]| first as usize..(first + length) as usize)
}

pub fn answered(runs: &Runs) -> usize {
    runs.iter().map(|run| run[1] as usize).sum()
}

impl<'a> Record<'a> {
    pub fn runs(self) -> &'a Runs {
        let count = (self.0[0] & ((1 << RUN_BITS) - 1)) as usize;
        self.0[1..1 + 2 * count].as_chunks().0
    }

    pub(crate) fn bytes(self) -> &'a [u8] {
        bytemuck::cast_slice(self.0)
    }

    /// The scores of the answered items, in order.
    #[inline]
    pub fn unpack(self, scores: &mut Vec<u8>) {
        let runs = self.runs();
        let bits = 1usize << (self.0[0] >> RUN_BITS);
        let words = &self.0[1 + 2 * runs.len()..];
        scores.resize(words.len() * 16 / bits, 0);
        if bits == 1 {
            // Copies a byte eight times, keeps one bit of each copy, and carries that bit to the top.
            let spread = |byte: u8| {
                let kept = u64::from(byte).wrapping_mul(0x0101_0101_0101_0101) & 0x8040_2010_0804_0201;
                ((kept + 0x7f7f_7f7f_7f7f_7f7f) >> 7 & 0x0101_0101_0101_0101).to_le_bytes()
            };
            let eights = scores.as_chunks_mut().0.iter_mut().zip(bytemuck::cast_slice(words));
            eights.for_each(|(eight, &byte)| *eight = spread(byte));
        } else if bits == 2 {
            // Moves the upper half away from the lower, three times over.
            let spread = |word: u16| {
                let halves = (u64::from(word) | u64::from(word) << 24) & 0x0000_00ff_0000_00ff;
                let quarters = (halves | halves << 12) & 0x000f_000f_000f_000f;
                ((quarters | quarters << 6) & 0x0303_0303_0303_0303).to_le_bytes()
            };
            scores.as_chunks_mut().0.iter_mut().zip(words).for_each(|(eight, &word)| *eight = spread(word));
        } else {
            for (scores, word) in scores.chunks_exact_mut(16 / bits).zip(words) {
                (0..)
                    .zip(scores)
                    .for_each(|(i, score)| *score = (word >> (i * bits) & ((1 << bits) - 1)) as u8);
            }
        }
        scores.truncate(answered(runs));
    }

    /// The (item, score) of each response. `scratch` is overwritten.
    pub fn responses<'s>(
        self,
        scratch: &'s mut Vec<u8>,
    ) -> impl Iterator<Item = (usize, usize)> + use<'a, 's> {
        self.unpack(scratch);
        items_of(self.runs()).zip(scratch.iter().map(|&score| score as usize))
    }
}

impl Default for Scores {
    fn default() -> Self {
        Self { words: Vec::new(), starts: vec![0], counts: Vec::new() }
    }
}

impl Scores {
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline]
    pub fn record(&self, row: usize) -> Record<'_> {
        Record(&self.words[self.starts[row]..self.starts[row + 1]])
    }

    /// How many rows have each score, items × `MAX_CATEGORIES`, up to the last item seen.
    pub fn counts(&self) -> &[u64] {
        &self.counts
    }

    /// Adds a row, given its runs and the scores of their items.
    pub fn push(&mut self, runs: &Runs, scores: &[u8]) -> Result<()> {
        let used = scores.iter().fold(0, |used, score| used | score);
        require((used as usize) < MAX_CATEGORIES, Error::Responses("a score above 63"))?;
        require(runs.len() < 1 << RUN_BITS, Error::Responses("too many items"))?;
        let bits = (8 - used.leading_zeros()).next_power_of_two() as usize;
        self.words.push(runs.len() as u16 | (bits.ilog2() as u16) << RUN_BITS);
        self.words.extend_from_slice(runs.as_flattened());
        let mut rest = scores;
        if bits == 1 {
            // The product gathers the lowest bits of eight bytes in its top byte.
            let gather = |eight: &[u8; 8]| {
                (u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u16
            };
            let pairs = scores.as_chunks::<8>().0.as_chunks::<2>().0;
            self.words.extend(pairs.iter().map(|[low, high]| gather(low) | gather(high) << 8));
            rest = &scores[16 * pairs.len()..];
        }
        let word =
            |scores: &[u8]| scores.iter().rev().fold(0, |word, &score| word << bits | u16::from(score));
        self.words.extend(rest.chunks(16 / bits).map(word));
        self.starts.push(self.words.len());

        self.widen(runs.last().map_or(0, |run| (run[0] + run[1]) as usize));
        let counts = self.counts.as_chunks_mut::<MAX_CATEGORIES>().0;
        let mut rest = scores;
        for &[first, length] in runs {
            let run = rest.split_off(..length as usize).ok_or(Error::Responses("a run without scores"))?;
            for (counts, &score) in counts[first as usize..].iter_mut().zip(run) {
                counts[score as usize % MAX_CATEGORIES] += 1;
            }
        }
        Ok(())
    }

    /// Adds a row of (item, score), the items ascending.
    pub fn push_responses(&mut self, responses: impl Iterator<Item = (usize, u8)>) -> Result<()> {
        let mut runs = Vec::<[u16; 2]>::with_capacity(32);
        let mut scores = Vec::with_capacity(64);
        for (item, score) in responses.filter(|&(_, score)| score != MISSING) {
            let next = runs.last().map_or(0, |run| (run[0] + run[1]) as usize);
            require(item >= next && item < 1 << 15, Error::Responses("items out of order"))?;
            match runs.last_mut() {
                Some(run) if item == next => run[1] += 1,
                _ => runs.push([item as u16, 1]),
            }
            scores.push(score);
        }
        self.push(&runs, &scores)
    }

    /// Adds `rows` rows on the threads: `fill` pushes those of a range.
    pub fn extend(
        &mut self,
        rows: usize,
        fill: impl Fn(std::ops::Range<usize>, &mut Scores) -> Result<()> + Sync,
    ) -> Result<()> {
        // A few tasks at a time, since each has its own table of counts.
        let starts: Vec<usize> = (0..rows).step_by(ROWS_PER_TASK).collect();
        for starts in starts.chunks(8 * rayon::current_num_threads()) {
            let parts = starts.par_iter().map(|&start| {
                let mut part = Scores::default();
                fill(start..rows.min(start + ROWS_PER_TASK), &mut part).map(|()| part)
            });
            for part in parts.collect::<Result<Vec<_>>>()? {
                self.starts.extend(part.starts[1..].iter().map(|start| start + self.words.len()));
                self.words.extend_from_slice(&part.words);
                self.widen(part.counts.len() / MAX_CATEGORIES);
                self.counts.iter_mut().zip(part.counts).for_each(|(sum, count)| *sum += count);
            }
        }
        Ok(())
    }

    /// Adds a matrix of scores, stored row by row or, if `by_column`, column by column.
    pub fn extend_dense(&mut self, values: &[u8], items: usize, by_column: bool) -> Result<()> {
        const BAND: usize = 64;
        require((1..=1 << 15).contains(&items), Error::Responses("the number of items"))?;
        let rows = values.len() / items;
        self.widen(items);
        self.extend(rows, |range, part| {
            let mut band = vec![0; BAND * items];
            for start in range.clone().step_by(BAND) {
                let height = BAND.min(range.end - start);
                if by_column {
                    for (item, column) in values.chunks_exact(rows).enumerate() {
                        let cells = band.chunks_exact_mut(items).zip(&column[start..start + height]);
                        cells.for_each(|(row, &score)| row[item] = score);
                    }
                }
                let band = if by_column { &band[..] } else { &values[start * items..] };
                for row in band.chunks_exact(items).take(height) {
                    if row.contains(&MISSING) {
                        part.push_responses(row.iter().copied().enumerate())?;
                    } else {
                        part.push(&[[0, items as u16]], row)?;
                    }
                }
            }
            Ok(())
        })
    }

    fn widen(&mut self, items: usize) {
        if self.counts.len() < items * MAX_CATEGORIES {
            self.counts.resize(items * MAX_CATEGORIES, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn rows_come_back_as_given_in_both_orders() {
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(1);
        for (items, top, gaps) in
            [(1, 2, 0.5), (37, 2, 0.0), (73, 2, 0.1), (20, 4, 0.3), (9, 13, 0.0), (5, 64, 0.9)]
        {
            let mut cell = || if rng.random_bool(gaps) { MISSING } else { rng.random_range(0..top) };
            let rows: Vec<Vec<u8>> = (0..2500).map(|_| (0..items).map(|_| cell()).collect()).collect();
            let columns: Vec<u8> = (0..items).flat_map(|j| rows.iter().map(move |row| row[j])).collect();
            let mut scores = Scores::default();
            scores.extend_dense(&rows.concat(), items, false).unwrap();
            scores.extend_dense(&columns, items, true).unwrap();
            for (n, row) in rows.iter().chain(&rows).enumerate() {
                let mut read = vec![MISSING; items];
                scores.record(n).responses(&mut Vec::new()).for_each(|(j, x)| read[j] = x as u8);
                assert_eq!(&read, row);
            }
            assert_eq!(scores.counts()[1], 2 * rows.iter().filter(|row| row[0] == 1).count() as u64);
        }
    }
}
