//! The forward-backward pass (Baum and colleagues, 1970) over a Markov chain of profiles.
//!
//! The transition is a product over the skills, so it is applied one axis at a time: C × ΣL operations for
//! C profiles and L levels a skill, where its matrix would take C². A lane of each vector is one examinee.

use std::array::from_fn;

use crate::math::error::{Error, Result, require};
use crate::math::simd::vectors;
use crate::model::lattice::Lattice;

pub(super) const LANES: usize = 8;
pub(super) type Lanes = [f64; LANES];

pub struct Chain<'a> {
    /// The probability of each profile at the first occasion.
    pub initial: &'a [f64],
    /// For each later occasion and each skill, P(level | the level before) as before × after.
    pub transitions: &'a [f64],
}

impl Chain<'_> {
    pub(super) fn check(&self, lattice: &Lattice, occasions: usize) -> Result<()> {
        let pairs: usize = lattice.shape[1..].iter().map(|levels| levels * levels).sum();
        let fits = lattice.classes() == 1
            && lattice.skills() > 0
            && self.initial.len() == lattice.size()
            && self.transitions.len() + pairs == occasions * pairs;
        require(fits, Error::Model("the chain's shape"))
    }
}

/// The posteriors of up to `LANES` examinees, with the room that it takes to find them.
pub(super) struct Smoother<'a> {
    lattice: &'a Lattice,
    chain: &'a Chain<'a>,
    /// Occasions × profiles. The forward pass scales each occasion's by its normaliser.
    likelihoods: Vec<Lanes>,
    /// The forward probabilities before each skill's transition, and last those of the last occasion.
    forward: Vec<Lanes>,
    backward: Vec<Lanes>,
    earlier: Vec<Lanes>,
    pub log_likelihoods: Lanes,
    /// Occasions × profiles.
    pub posteriors: Vec<Lanes>,
    /// The posterior of each level before and after, laid out as the transitions are.
    pub pairs: Vec<Lanes>,
}

impl<'a> Smoother<'a> {
    pub fn new(lattice: &'a Lattice, chain: &'a Chain<'a>, occasions: usize) -> Self {
        let tables = |count: usize| vec![[0.0; LANES]; count * lattice.size()];
        Self {
            lattice,
            chain,
            likelihoods: tables(occasions),
            forward: tables((occasions - 1) * lattice.skills() + 1),
            backward: tables(1),
            earlier: tables(1),
            log_likelihoods: [0.0; LANES],
            posteriors: tables(occasions),
            pairs: vec![[0.0; LANES]; chain.transitions.len()],
        }
    }

    /// `likelihoods` is examinees × occasions × profiles. Lanes left over repeat the last examinee.
    pub fn smooth(&mut self, likelihoods: &[f64]) {
        let width = self.likelihoods.len();
        let last = likelihoods.len() / width - 1;
        let rows: [&[f64]; LANES] = from_fn(|lane| &likelihoods[lane.min(last) * width..][..width]);
        vectors().dispatch(
            #[inline(always)]
            || {
                for (at, lanes) in self.likelihoods.iter_mut().enumerate() {
                    *lanes = from_fn(|lane| rows[lane][at]);
                }
                self.go_forward();
                self.go_backward();
            },
        );
    }

    #[inline(always)]
    fn go_forward(&mut self) {
        let profiles = self.lattice.size();
        let mut tables = self.forward.chunks_exact_mut(profiles);
        let mut present = tables.next().expect("there is a first occasion");
        present.iter_mut().zip(self.chain.initial).for_each(|(lanes, &p)| *lanes = [p; LANES]);
        let mut transitions = self.chain.transitions;
        self.log_likelihoods = [0.0; LANES];
        for (occasion, likelihoods) in self.likelihoods.chunks_exact_mut(profiles).enumerate() {
            for axis in (1..=self.lattice.skills()).filter(|_| occasion > 0) {
                let stride = self.lattice.stride(axis);
                let levels = self.lattice.shape[axis];
                let transition = transitions.split_off(..levels * levels).expect("the shape was checked");
                let next = tables.next().expect("each transition has a table");
                // With a constant number of levels the compiler unrolls the loops over them.
                match levels {
                    2 => advance(2, stride, transition, present, next),
                    _ => advance(levels, stride, transition, present, next),
                }
                present = next;
            }
            let mut normaliser = [0.0; LANES];
            for (p, likelihood) in present.iter().zip(likelihoods.iter()) {
                add_product(&mut normaliser, p, likelihood);
            }
            let inverse = normaliser.map(f64::recip);
            for (p, likelihood) in present.iter_mut().zip(likelihoods) {
                *likelihood = product(likelihood, &inverse);
                *p = product(p, likelihood);
            }
            self.log_likelihoods = from_fn(|lane| self.log_likelihoods[lane] + normaliser[lane].ln());
        }
    }

    #[inline(always)]
    fn go_backward(&mut self) {
        let profiles = self.lattice.size();
        let mut tables = self.forward.chunks_exact(profiles).rev();
        let mut forward = tables.next().expect("there is a last occasion");
        let mut end = self.pairs.len();
        self.backward.fill([1.0; LANES]);
        self.pairs.fill([0.0; LANES]);
        let by_occasion =
            self.posteriors.chunks_exact_mut(profiles).zip(self.likelihoods.chunks_exact(profiles));
        for (occasion, (posteriors, likelihoods)) in by_occasion.enumerate().rev() {
            for (at, backward) in self.backward.iter_mut().enumerate() {
                posteriors[at] = product(&forward[at], backward);
                *backward = product(backward, &likelihoods[at]);
            }
            for axis in (1..=self.lattice.skills()).rev().filter(|_| occasion > 0) {
                let stride = self.lattice.stride(axis);
                let levels = self.lattice.shape[axis];
                let start = end - levels * levels;
                let transition = &self.chain.transitions[start..end];
                let pairs = &mut self.pairs[start..end];
                forward = tables.next().expect("each transition has a table");
                match levels {
                    2 => retreat(2, stride, transition, [forward, &self.backward], &mut self.earlier, pairs),
                    _ => retreat(
                        levels,
                        stride,
                        transition,
                        [forward, &self.backward],
                        &mut self.earlier,
                        pairs,
                    ),
                }
                std::mem::swap(&mut self.backward, &mut self.earlier);
                end = start;
            }
        }
    }
}

#[inline(always)]
fn product(a: &Lanes, b: &Lanes) -> Lanes {
    from_fn(|lane| a[lane] * b[lane])
}

#[inline(always)]
fn add_product(sum: &mut Lanes, a: &Lanes, b: &Lanes) {
    *sum = from_fn(|lane| sum[lane] + a[lane] * b[lane]);
}

/// One skill's transition, applied to its axis of the forward probabilities.
#[inline(always)]
fn advance(levels: usize, stride: usize, transition: &[f64], present: &[Lanes], next: &mut [Lanes]) {
    for (present, next) in present.chunks_exact(levels * stride).zip(next.chunks_exact_mut(levels * stride)) {
        for at in 0..stride {
            for after in 0..levels {
                let mut sum = [0.0; LANES];
                for before in 0..levels {
                    let chance = [transition[before * levels + after]; LANES];
                    add_product(&mut sum, &chance, &present[before * stride + at]);
                }
                next[after * stride + at] = sum;
            }
        }
    }
}

/// The same in reverse. Here the forward and backward tables differ in this skill's occasion alone, so their
/// product is the posterior of its pair of levels.
#[inline(always)]
fn retreat(
    levels: usize,
    stride: usize,
    transition: &[f64],
    [forward, backward]: [&[Lanes]; 2],
    earlier: &mut [Lanes],
    pairs: &mut [Lanes],
) {
    let size = levels * stride;
    let blocks = forward.chunks_exact(size).zip(backward.chunks_exact(size));
    for ((forward, backward), earlier) in blocks.zip(earlier.chunks_exact_mut(size)) {
        for at in 0..stride {
            for before in 0..levels {
                let mut sum = [0.0; LANES];
                for after in 0..levels {
                    let pair = before * levels + after;
                    let onward = product(&[transition[pair]; LANES], &backward[after * stride + at]);
                    add_product(&mut pairs[pair], &forward[before * stride + at], &onward);
                    sum = from_fn(|lane| sum[lane] + onward[lane]);
                }
                earlier[before * stride + at] = sum;
            }
        }
    }
}
