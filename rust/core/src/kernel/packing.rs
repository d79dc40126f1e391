//! A block's scores in the two forms that kernels read.
//!
//! A *code* is a few items' scores as one byte, which indexes a table that has done their work beforehand.
//! A *word* has a bit for each examinee of a tile, set for those who have one score on one item.

use std::ops::Range;

use super::bits::TILE;
use super::costs;
use crate::data::booklet::Booklet;
use crate::data::scores::Record;
use crate::model::Model;

/// Neighbouring items whose scores are the digits of a code, the first item's the lowest.
#[derive(Clone, Debug)]
pub(crate) struct Chunk {
    pub places: Range<usize>,
    /// Its rows in a table of all the chunks' codes.
    pub codes: Range<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Packing {
    /// The booklet's items.
    pub items: Vec<usize>,
    /// The digits of each: its categories and, if the block has omissions, a last one for those.
    pub radices: Vec<usize>,
    pub omits: bool,
    /// Empty if no codes are wanted.
    pub chunks: Vec<Chunk>,
    /// What a tile's words stand for: each item's place with each digit above 0. Empty if none are wanted.
    pub words: Vec<(usize, usize)>,
}

/// A block's codes, places × chunks, and its words, tiles × `Packing::words`.
#[derive(Debug, Default)]
pub(crate) struct Packed {
    pub codes: Vec<u8>,
    pub words: Vec<u32>,
    /// For scattered responses instead: each place's codes among all the pool's, and where each list ends.
    lists: Vec<u16>,
    ends: Vec<u32>,
}

impl Packed {
    #[inline(always)]
    pub fn list(&self, place: usize) -> impl Iterator<Item = usize> + Clone {
        let start = place.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.lists[start as usize..self.ends[place] as usize].iter().map(|&row| usize::from(row))
    }
}

impl Packing {
    pub fn new(model: &Model, items: &[usize], omits: bool) -> Self {
        let radices = items.iter().map(|&item| model.categories(item) + usize::from(omits)).collect();
        Self { items: items.to_vec(), radices, omits, chunks: Vec::new(), words: Vec::new() }
    }

    /// All the items, each a chunk of its own. None if they have too many scores for a list.
    pub fn of_pool(model: &Model) -> Option<Self> {
        let items: Vec<usize> = (0..model.items.len()).collect();
        Some(Self::new(model, &items, false).with_codes(1)).filter(|pool| pool.codes() <= 1 << u16::BITS)
    }

    pub fn with_words(self) -> Self {
        let radices = self.radices.iter().enumerate();
        let words = radices.flat_map(|(place, &radix)| (1..radix).map(move |digit| (place, digit))).collect();
        Self { words, ..self }
    }

    fn with_codes(self, capacity: usize) -> Self {
        let mut chunks: Vec<Chunk> = Vec::new();
        for (place, &radix) in self.radices.iter().enumerate() {
            match chunks.last_mut() {
                Some(chunk) if chunk.codes.len() * radix <= capacity => {
                    chunk.places.end += 1;
                    chunk.codes.end = chunk.codes.start + chunk.codes.len() * radix;
                }
                last => {
                    let start = last.map_or(0, |chunk| chunk.codes.end);
                    chunks.push(Chunk { places: place..place + 1, codes: start..start + radix });
                }
            }
        }
        Self { chunks, ..self }
    }

    /// The best codes for tables `width` wide, and their cycles a row. None if all are too large.
    /// Longer codes mean fewer look-ups, but larger tables to build and to keep in cache.
    pub fn with_cheapest_codes(&self, rows: usize, width: usize, batched: bool) -> Option<(Self, f64)> {
        let costed = [2, 4, 9, 16, 32, 64, 128, 256].into_iter().filter_map(|capacity| {
            let packing = self.clone().with_codes(capacity);
            let cycles = costs::codes(&packing, rows, width, batched)?;
            Some((packing, cycles))
        });
        costed.min_by(|(_, a), (_, b)| a.total_cmp(b))
    }

    /// The number of codes in all the chunks.
    pub fn codes(&self) -> usize {
        self.chunks.last().map_or(0, |chunk| chunk.codes.end)
    }

    /// The rows of a table that the codes of one place pick.
    #[inline(always)]
    pub fn table_rows(&self, packed: &Packed, place: usize) -> impl Iterator<Item = usize> + Clone {
        let codes = &packed.codes[place * self.chunks.len()..][..self.chunks.len()];
        self.chunks.iter().zip(codes).map(|(chunk, &code)| chunk.codes.start + usize::from(code))
    }

    /// The lists of some rows, if this is the packing of the pool.
    pub fn lists(&self, records: &[Record]) -> Packed {
        let mut packed = Packed::default();
        let mut scores = Vec::new();
        for record in records {
            let given = record.responses(&mut scores);
            packed.lists.extend(given.map(|(item, x)| (self.chunks[item].codes.start + x) as u16));
            packed.ends.push(packed.lists.len() as u32);
        }
        packed.lists.shrink_to_fit();
        packed
    }

    /// Appends the codes and the words of some rows. They begin a new tile.
    pub fn pack(&self, booklet: &Booklet, records: &[Record], packed: &mut Packed) {
        let items = self.items.len();
        let mut strides = vec![1u8; items];
        for place in self.chunks.iter().flat_map(|chunk| chunk.places.clone().skip(1)) {
            strides[place] = strides[place - 1] * self.radices[place - 1] as u8;
        }
        let omitted: Vec<u8> = self.radices.iter().map(|radix| *radix as u8 - 1).collect();
        // For each byte of a word and each digit above 0, that byte of every item's word.
        let plane = items * self.words.iter().map(|&(_, digit)| digit).max().unwrap_or(0);
        let mut scores = Vec::new();
        let mut digits = Vec::new();
        let mut planes = vec![0u8; 4 * plane];
        for tile in records.chunks(TILE) {
            for (n, record) in tile.iter().enumerate() {
                if self.omits {
                    record.unpack(&mut scores);
                    digits.clone_from(&omitted);
                    let mut rest = &scores[..];
                    for &[first, length] in record.runs() {
                        let run = rest.split_off(..length as usize).expect("a score for each item");
                        digits[booklet.place(first as usize)..][..run.len()].copy_from_slice(run);
                    }
                } else {
                    record.unpack(&mut digits);
                }
                for (x, bytes) in (1..).zip(planes[n / 8 * plane..][..plane].chunks_exact_mut(items)) {
                    let bit = |&digit: &u8| if digit == x { 1 << (n % 8) } else { 0 };
                    bytes.iter_mut().zip(&digits).for_each(|(byte, digit)| *byte |= bit(digit));
                }
                if !self.chunks.is_empty() {
                    digits.iter_mut().zip(&strides).for_each(|(digit, stride)| *digit *= stride);
                    digits.extend([0; 8]);
                    packed.codes.extend(self.chunks.iter().map(|chunk| chunk.sum(&digits)));
                }
            }
            packed.words.extend(self.words.iter().map(|&(place, x)| {
                u32::from_le_bytes([0, 1, 2, 3].map(|byte| planes[byte * plane + (x - 1) * items + place]))
            }));
            planes.fill(0);
        }
    }
}

impl Chunk {
    /// A chunk has at most eight items. The product adds their bytes in its top one.
    fn sum(&self, bytes: &[u8]) -> u8 {
        let eight = u64::from_le_bytes(*bytes[self.places.start..].first_chunk().expect("padded"));
        ((eight << (64 - 8 * self.places.len())).wrapping_mul(0x0101_0101_0101_0101) >> 56) as u8
    }
}
