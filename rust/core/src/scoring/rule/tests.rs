//! The rules against their definitions, on random lattices and on posteriors made by hand.

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::*;
use crate::kernel::random_case::{Case, Shape};
use crate::math::testing::assert_close;

fn rule(method: Method) -> Rule {
    Rule { method, cutoffs: Vec::new(), indifference: 0.0, continuous: false, shrinkages: Vec::new() }
}

fn largest(values: &[f64]) -> usize {
    (0..values.len()).max_by(|&a, &b| values[a].total_cmp(&values[b])).unwrap()
}

/// The sum of a table over the profiles for which each label of a target is true.
fn by_label(model: &Model, target: usize, table: &[f64]) -> Vec<f64> {
    let mut sums = vec![0.0; table.len()];
    for (profile, value) in table.iter().enumerate().filter(|(_, value)| **value > 0.0) {
        sums[truth(model, target, profile)] += value;
    }
    sums
}

#[test]
fn every_rule_follows_its_definition() {
    for seed in 0..30 {
        let mut shape = Shape { examinees: 1, ..Shape::small(seed) };
        if seed >= 26 {
            // A lattice of several rows.
            shape = Shape { skills: 11, most_levels: 2 + seed as usize % 2, ..shape };
        }
        let Case { model, parameters, .. } = &Case::new(seed, shape);
        let tables = Tables::new(model, parameters).unwrap();
        let mut rng = Pcg64Mcg::seed_from_u64(seed);
        for method in [Method::Map, Method::Marginal, Method::Mle] {
            let rule = rule(method);
            let mut classifier = Classifier::new(&tables, &rule);
            for (group, prior) in tables.priors.iter().enumerate() {
                let joint: Vec<f64> = prior.iter().map(|p| p * rng.random_range(0.01..1.0)).collect();
                let total: f64 = joint.iter().sum();
                let posterior: Vec<f64> = joint.iter().map(|p| p / total).collect();
                classifier.classify(group, &posterior);

                let mode = |target| largest(&by_label(model, target, &posterior));
                let most_likely = |target| {
                    let pairs =
                        by_label(model, target, &posterior).into_iter().zip(by_label(model, target, prior));
                    largest(&pairs.map(|(after, before)| after / before.max(1e-300)).collect::<Vec<_>>())
                };
                let skills = 0..model.lattice.skills();
                let profile = match method {
                    Method::Map => mode(PROFILE),
                    Method::Mle => most_likely(PROFILE),
                    Method::Marginal => skills.map(|k| mode(SKILLS + k) * model.lattice.stride(k + 1)).sum(),
                };
                for (target, decision) in classifier.decisions.iter().enumerate() {
                    let label = match target {
                        EQUIVALENCE_CLASS if !model.equivalence.merges() => continue,
                        EQUIVALENCE_CLASS if method == Method::Mle => most_likely(target),
                        EQUIVALENCE_CLASS | CLASS => mode(target),
                        _ => truth(model, target, profile),
                    };
                    let case = (seed, method, target);
                    assert_eq!(decision.label, label, "{case:?}");
                    let chances = by_label(model, target, &posterior);
                    let expected = [chances[label], chances.iter().map(|p| p * p).sum()];
                    assert_close(&[decision.probability, decision.consistency], &expected, 1e-12, case);
                }
            }
        }
    }
}

/// The decisions and the undetermined skills, for a posterior over two binary skills: 00, 01, 10, 11.
fn decide(rule: &Rule, posterior: [f64; 4]) -> (Vec<Decision>, u32) {
    let shape = Shape {
        additive: true,
        exceptions: 0,
        skills: 2,
        most_levels: 2,
        items: 9,
        examinees: 1,
        steepness: 1.0,
    };
    let case = (0..)
        .map(|seed| Case::new(seed, shape))
        .find(|case| case.model.lattice.admissible == [true; 4] && case.model.lattice.classes() == 1)
        .unwrap();
    let tables = Tables::new(&case.model, &case.parameters).unwrap();
    let mut classifier = Classifier::new(&tables, rule);
    classifier.classify(0, &posterior);
    (classifier.decisions, classifier.undetermined)
}

#[test]
fn a_tie_goes_to_the_lower_levels_and_marks_the_skills_that_differ() {
    let (decisions, undetermined) = decide(&rule(Method::Map), [0.1, 0.1, 0.4, 0.4 + 1e-12]);
    assert_eq!(decisions[PROFILE].label, 2);
    assert_eq!(undetermined, 1 << 1);
}

#[test]
fn cutoffs_decide_each_skill_and_a_near_one_is_withheld() {
    // The skills are mastered with probabilities 0.7 and 0.35.
    let posterior = [0.2, 0.1, 0.45, 0.25];
    let strict_then_lenient = Rule { cutoffs: vec![Some(0.8), Some(0.3)], ..rule(Method::Marginal) };
    let (decisions, undetermined) = decide(&strict_then_lenient, posterior);
    assert_eq!((decisions[PROFILE].label, decisions[PROFILE].withheld, undetermined), (1, false, 0));

    let (decisions, undetermined) = decide(&Rule { indifference: 0.07, ..strict_then_lenient }, posterior);
    let withheld = [PROFILE, SKILLS, SKILLS + 1].map(|target| decisions[target].withheld);
    assert_eq!(withheld, [true, false, true]);
    assert_eq!(undetermined, 1 << 1);
}
