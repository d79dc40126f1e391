//! A few items' scores as one byte, which indexes a table that has done their work beforehand.

use std::ops::Range;

use crate::booklet::Booklet;
use crate::model::Model;
use crate::scores::Record;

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
    pub chunks: Vec<Chunk>,
}

impl Packing {
    fn new(model: &Model, items: &[usize], omits: bool, capacity: usize) -> Self {
        let radices: Vec<usize> =
            items.iter().map(|&item| model.categories(item) + usize::from(omits)).collect();
        let mut chunks: Vec<Chunk> = Vec::new();
        for (place, &radix) in radices.iter().enumerate() {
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
        Self { items: items.to_vec(), radices, omits, chunks }
    }

    /// The best packing for tables `width` wide, and its cycles a row. None if all are too large.
    /// Longer codes mean fewer look-ups, but larger tables to build and to keep in cache.
    pub fn cheapest(
        model: &Model,
        items: &[usize],
        omits: bool,
        rows: usize,
        width: usize,
    ) -> Option<(Self, f64)> {
        let vectors = width.div_ceil(4) as f64;
        let costed = [2, 4, 9, 16, 32, 64, 128, 256].into_iter().filter_map(|capacity| {
            let packing = Self::new(model, items, omits, capacity);
            let cache = match packing.codes() * width * 8 {
                0..16_000 => 0.7,
                16_000..200_000 => 1.0,
                200_000..4_000_000 => 2.0,
                4_000_000..16_000_000 => 3.0,
                _ => return None,
            };
            let look_ups = packing.chunks.len() as f64 * (3.0 + 2.5 * cache * vectors);
            let cycles = look_ups + (8.0 * vectors + 4.0) * packing.codes() as f64 / rows as f64;
            Some((packing, cycles))
        });
        costed.min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The number of codes in all the chunks.
    pub fn codes(&self) -> usize {
        self.chunks.last().map_or(0, |chunk| chunk.codes.end)
    }

    /// Each row's code for each chunk.
    pub fn pack<'a>(&self, booklet: &Booklet, records: impl ExactSizeIterator<Item = Record<'a>>) -> Vec<u8> {
        let mut strides = vec![1u8; self.items.len()];
        for chunk in &self.chunks {
            chunk
                .places
                .clone()
                .skip(1)
                .for_each(|i| strides[i] = strides[i - 1] * self.radices[i - 1] as u8);
        }
        let omitted: Vec<u8> = self.radices.iter().map(|radix| *radix as u8 - 1).collect();
        let (mut scores, mut digits) = (Vec::new(), omitted.clone());
        let mut codes = Vec::with_capacity(records.len() * self.chunks.len());
        for record in records {
            if self.omits {
                record.unpack(&mut scores);
                digits.copy_from_slice(&omitted);
                let mut rest = &scores[..];
                for &[first, length] in record.runs() {
                    let run = rest.split_off(..length as usize).expect("a score for each item");
                    digits[booklet.place(first as usize)..][..run.len()].copy_from_slice(run);
                }
            } else {
                record.unpack(&mut digits);
            }
            digits.iter_mut().zip(&strides).for_each(|(digit, stride)| *digit *= stride);
            let code =
                |chunk: &Chunk| digits[chunk.places.clone()].iter().fold(0, |code, digit| code + digit);
            codes.extend(self.chunks.iter().map(code));
        }
        codes
    }

    /// For each code, a bit for each of its chunk's items that is omitted.
    pub fn omissions(&self) -> Vec<u8> {
        let mut masks = Vec::with_capacity(self.codes());
        for chunk in &self.chunks {
            masks.extend((0..chunk.codes.len()).map(|mut code| {
                self.radices[chunk.places.clone()].iter().enumerate().fold(0, |mask, (bit, radix)| {
                    let digit = code % radix;
                    code /= radix;
                    mask | u8::from(digit == radix - 1) << bit
                })
            }));
        }
        masks
    }
}
