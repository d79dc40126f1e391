//! Every kernel, at every vector width, equals the dense reference.

use std::mem::discriminant;

use pulp::{Scalar, Scalar512b};

use super::random_case::{Case, Shape};
use super::*;
use crate::kernel::block::{Blocks, Selection};
use crate::math::simd::vectors;
use crate::model::statistics::Statistics;

fn assert_close(actual: &[f64], expected: &[f64], scale: f64, what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    for (actual, expected) in actual.iter().zip(expected) {
        assert!((actual - expected).abs() <= 1e-10 * scale.max(1.0), "{what}: {actual} against {expected}");
    }
}

/// All that the M-step takes from an item's counts: each cell's total, and the sum of each column.
fn sufficient(model: &Model, statistics: &Statistics, item: usize) -> Vec<f64> {
    let design = model.design(item);
    let counts = &statistics.counts[model.count_range(item)];
    let mut sums = vec![0.0; design.width()];
    for (cell, counts) in counts.chunks(design.categories).enumerate() {
        for (x, count) in counts.iter().enumerate().skip(1) {
            let row = design.row(cell * design.predictors_per_cell() + x - 1);
            sums.iter_mut().zip(row).for_each(|(sum, entry)| *sum += count * entry);
        }
        sums.push(counts.iter().sum());
    }
    sums
}

/// For the kernel that is `rank`th among the candidates, wherever it can work.
fn blocks(case: &Case, rank: usize, selection: Selection) -> Vec<Block> {
    let choose = |work: &Workload| {
        let mut candidates = Kernel::candidates(&case.model, work);
        candidates.swap_remove(rank.min(candidates.len() - 1))
    };
    Blocks::with_kernels(&case.model, case.responses.clone(), &selection, &choose).unwrap().blocks
}

/// Returns the kernels that ran.
fn check_statistics(case: &Case, tables: &Tables, rank: usize, name: &str) -> Vec<Kernel> {
    let model = &case.model;
    let responses = &case.responses;
    let merged = blocks(case, rank, Selection::Share(1.0));
    let expected = dense::statistics(tables, responses);
    let widths: [&dyn Fn(&Block) -> Partial; 3] = [
        &|block| statistics(tables, responses, block),
        &|block| statistics_with(Scalar, tables, responses, block),
        &|block| statistics_with(Scalar512b, tables, responses, block),
    ];
    for run in widths {
        let mut actual = Statistics::zero(model);
        let scale = expected.examinees() / 100.0;
        merged.iter().for_each(|block| actual.add(model, &run(block)));
        assert_close(&[actual.log_likelihood], &[expected.log_likelihood], -expected.log_likelihood, name);
        assert_close(&actual.totals, &expected.totals, scale, name);
        for item in 0..model.items.len() {
            assert_close(&sufficient(model, &actual, item), &sufficient(model, &expected, item), scale, name);
        }
    }
    merged.into_iter().map(|block| block.kernel).collect()
}

/// The posteriors too.
fn check(case: &Case, rank: usize, name: &str) -> Vec<Kernel> {
    let responses = &case.responses;
    let tables = &Tables::new(&case.model, &case.parameters).unwrap();
    let mut seen = vec![false; responses.rows()];
    for block in &blocks(case, rank, Selection::Rows(0..responses.rows())) {
        let mut visit = |place: usize, posterior: &[f64]| {
            let row = block.rows[place] as usize;
            assert_close(posterior, &dense::posterior(tables, responses, row).0, 1.0, name);
            seen[row] = true;
        };
        posteriors(tables, responses, block, &mut visit);
        posteriors_with(Scalar512b, tables, responses, block, &mut visit);
    }
    assert!((0..seen.len()).all(|row| seen[row] != responses.record(row).runs().is_empty()), "{name}");
    check_statistics(case, tables, rank, name)
}

fn check_all(cases: impl Iterator<Item = (u64, Shape)>) -> usize {
    let mut kinds = std::collections::HashSet::new();
    for (seed, shape) in cases {
        let case = Case::new(seed, shape);
        for rank in 0..5 {
            let name = format!("seed {seed}, kernel {rank}, {shape:?}, {:?}", vectors());
            let kind =
                |kernel: &Kernel| (discriminant(kernel), kernel.packing().map(|packing| packing.omits));
            kinds.extend(check(&case, rank, &name).iter().map(kind));
        }
    }
    kinds.len()
}

#[test]
fn random_designs() {
    assert_eq!(check_all((0..60).map(|seed| (seed, Shape::small(seed)))), 8, "a kernel never ran");
}

#[test]
fn dormant_profiles_count_as_having_no_prior() {
    for seed in 0..16 {
        let shape = Shape { skills: 8, most_levels: 2, ..Shape::small(seed) };
        let case = Case::new(seed, shape);
        let dormant: Vec<u32> = (1..case.model.lattice.size() as u32).filter(|c| c * c % 7 > 1).collect();
        let tables = &Tables::new(&case.model, &case.parameters).unwrap().without(&dormant).unwrap();
        for rank in 0..5 {
            check_statistics(&case, tables, rank, &format!("seed {seed}, kernel {rank}, {shape:?}"));
        }
    }
}

#[test]
fn covariates() {
    // The larger coefficients would make the products underflow.
    let cases = (0..48).filter_map(|seed| {
        Case::tilted(seed, Shape::small(seed), [0.4, 0.4, 0.4, 0.4, 40.0][seed as usize % 5])
    });
    let mut kinds = std::collections::HashSet::new();
    for (number, case) in cases.enumerate() {
        let tables = &Tables::new(&case.model, &case.parameters).unwrap();
        let sums = |rank: usize| {
            let choose = |work: &Workload| {
                let mut candidates = Kernel::candidates(&case.model, work);
                candidates.swap_remove(rank.min(candidates.len() - 1))
            };
            let blocks =
                Blocks::with_kernels(&case.model, case.responses.clone(), &Selection::Share(1.0), &choose);
            let mut sums = Statistics::zero(&case.model);
            for block in &blocks.unwrap().blocks {
                sums.add(&case.model, &statistics(tables, &case.responses, block));
            }
            [sums.tilt.prior_totals, sums.tilt.gradient, sums.tilt.products].concat()
        };
        let itemwise = sums(0);
        for rank in 0..3 {
            let name = format!("case {number}, kernel {rank}");
            kinds.extend(check(&case, rank, &name).iter().map(discriminant));
            assert_close(&sums(rank), &itemwise, 1e4, &name);
        }
    }
    assert_eq!(kinds.len(), 3, "a kernel never ran");
}

#[test]
fn additive_designs_with_exceptions() {
    let shape = |seed| Shape { additive: true, exceptions: 3, items: 16, ..Shape::small(seed) };
    check_all((300..320).map(|seed| (seed, shape(seed))));
    let excepting = |seed| Case::new(seed, shape(seed)).model.additive.is_some_and(|a| a.has_exceptions());
    assert!((300..320).filter(|&seed| excepting(seed)).count() > 5);
}

#[test]
fn one_trait() {
    let shape = |seed: u64| {
        let (items, examinees) = if seed.is_multiple_of(2) { (20, 700) } else { (400, 60) };
        Shape { additive: true, skills: 1, most_levels: 41, items, examinees, ..Shape::small(seed) }
    };
    check_all((400..412).map(|seed| (seed, shape(seed))));
}

#[test]
fn many_profiles() {
    let shape = |seed| Shape { skills: 11, most_levels: 2, examinees: 40, ..Shape::small(seed) };
    check_all((100..106).map(|seed| (seed, shape(seed))));
}

#[test]
fn tests_so_long_and_steep_that_products_underflow() {
    let shape = |seed| Shape {
        items: 1500,
        examinees: 40,
        steepness: 3.0,
        skills: 3,
        most_levels: 3,
        ..Shape::small(seed)
    };
    check_all((200..206).map(|seed| (seed, shape(seed))));
}
