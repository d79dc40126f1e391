//! Skills that are independent given one standard normal trait, each a partial-credit item on it.
//!
//! log P(level l | θ) / P(level 0 | θ) = intercept_l + l × slope × θ. With two levels this is the higher-order
//! model of de la Torre and Douglas (2004). θ is summed over evenly spaced nodes.

use std::array::from_fn;

use crate::math::solve::dot;
use crate::model::lattice::Lattice;

const NODES: usize = 32;
type ByNode = [f64; NODES];

fn node(t: usize) -> f64 {
    -4.65 + 0.3 * t as f64
}

/// P(level | trait) for each skill and level.
fn level_curves(parameters: &[f64], lattice: &Lattice) -> Vec<Vec<ByNode>> {
    let mut rest = parameters;
    let curves = lattice.shape[1..].iter().map(|&levels| {
        let of_skill = rest.split_off(..levels).expect("a slope and the intercepts");
        let logit =
            |l: usize, t: usize| if l == 0 { 0.0 } else { of_skill[l] + l as f64 * of_skill[0] * node(t) };
        let chance = |l, t| 1.0 / (0..levels).map(|m| (logit(m, t) - logit(l, t)).exp()).sum::<f64>();
        (0..levels).map(|l| from_fn(|t| chance(l, t))).collect()
    });
    curves.collect()
}

/// Visits every profile in order, with its levels and its joint weight with each node.
fn visit(
    curves: &[Vec<ByNode>],
    levels: &mut Vec<usize>,
    joint: &ByNode,
    at: &mut impl FnMut(&[usize], &ByNode),
) {
    let Some(skill) = curves.get(levels.len()) else { return at(levels, joint) };
    for (level, curve) in skill.iter().enumerate() {
        levels.push(level);
        visit(curves, levels, &from_fn(|t| joint[t] * curve[t]), at);
        levels.pop();
    }
}

fn density() -> ByNode {
    from_fn(|t| (-node(t) * node(t) / 2.0).exp())
}

/// Numbers proportional to the probabilities.
pub(super) fn weights(parameters: &[f64], lattice: &Lattice) -> Vec<f64> {
    let mut weights = Vec::with_capacity(lattice.size());
    let curves = level_curves(parameters, lattice);
    visit(&curves, &mut Vec::new(), &density(), &mut |_, joint| weights.push(joint.iter().sum()));
    weights
}

/// The gradient of Σ totals × log p, and the expected information as a square matrix.
pub(super) fn derivatives(
    parameters: &[f64],
    lattice: &Lattice,
    p: &[f64],
    totals: &[f64],
) -> (Vec<f64>, Vec<f64>) {
    let size = parameters.len();
    let curves = level_curves(parameters, lattice);
    let nodes = from_fn::<_, NODES, _>(node);
    let expected_level =
        |skill: &[ByNode], t| skill.iter().enumerate().map(|(l, p)| l as f64 * p[t]).sum::<f64>();
    let pulls: Vec<ByNode> =
        curves.iter().map(|skill| from_fn(|t| node(t) * expected_level(skill, t))).collect();
    let mut observed = vec![0.0; size];
    let mut means = vec![0.0; size];
    let mut information = vec![0.0; size * size];
    let mut profile = 0;
    let mut score = Vec::with_capacity(size);
    visit(&curves, &mut Vec::new(), &density(), &mut |levels, joint| {
        let scale = 1.0 / joint.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let ability = dot(joint, &nodes) * scale;
        score.clear();
        for ((skill, pull), &level) in curves.iter().zip(&pulls).zip(levels) {
            score.push(level as f64 * ability - dot(joint, pull) * scale);
            score.extend((1..skill.len()).map(|l| f64::from(l == level) - dot(joint, &skill[l]) * scale));
        }
        for (i, line) in information.chunks_exact_mut(size).enumerate() {
            observed[i] += totals[profile] * score[i];
            means[i] += p[profile] * score[i];
            line.iter_mut().zip(&score).for_each(|(sum, other)| *sum += p[profile] * score[i] * other);
        }
        profile += 1;
    });
    // The scores have mean zero unless a hierarchy removes profiles.
    let examinees: f64 = totals.iter().sum();
    for (line, mean) in information.chunks_exact_mut(size).zip(&means) {
        line.iter_mut()
            .zip(&means)
            .for_each(|(moment, other)| *moment = examinees * (*moment - mean * other));
    }
    (observed.iter().zip(&means).map(|(sum, mean)| sum - examinees * mean).collect(), information)
}
