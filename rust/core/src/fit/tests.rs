//! Each M-step climbs and keeps its constraints, and the search knows how it ended.

use super::em::{Em, SearchOptions, Stall, State};
use super::estep::e_step;
use super::mstep;
use crate::kernel::block::{Blocks, Selection};
use crate::kernel::random_case::{Case, Shape};
use crate::math::tasks::Interrupt;
use crate::math::testing::{assert_close, differences};
use crate::model::constraints::{Constraints, Penalty};
use crate::model::link::Link;
use crate::model::statistics::Statistics;
use crate::model::structure::Family;
use crate::model::tables::Tables;
use crate::model::{Definition, Model};

const OPTIONS: SearchOptions = SearchOptions { tolerance: 1e-6, prior: 0.0 };

fn case(seed: u64) -> Case {
    let additive = seed.is_multiple_of(2);
    Case::new(
        seed,
        Shape {
            additive,
            exceptions: 0,
            skills: 2,
            most_levels: 3,
            items: 12,
            examinees: 400,
            steepness: 1.0,
        },
    )
}

fn pass(case: &Case, parameters: &[f64]) -> Statistics {
    let blocks = Blocks::new(&case.model, case.responses.clone(), &Selection::Share(1.0)).unwrap();
    e_step(&Tables::new(&case.model, parameters).unwrap(), &blocks, &Interrupt::default()).unwrap()
}

fn m_step(case: &Case, parameters: &[f64]) -> mstep::Step {
    mstep::step(&Tables::new(&case.model, parameters).unwrap(), parameters, &pass(case, parameters))
}

fn redefined(case: Case, change: impl FnOnce(&mut Definition, &mut Vec<f64>)) -> Case {
    let Case { model, mut parameters, responses } = case;
    let Model { lattice, designs, items, group_shares, constraints, .. } = model;
    let mut definition =
        Definition { lattice, designs, items, family: Family::Saturated, group_shares, constraints };
    change(&mut definition, &mut parameters);
    Case { model: Model::new(definition).unwrap(), parameters, responses }
}

/// Takes plain EM steps, of which none may fall, and returns where they end.
fn climb(case: &Case, label: u64) -> Vec<f64> {
    let mut parameters = Em::new(&case.model, &case.parameters, OPTIONS).unwrap().point;
    let start = pass(case, &parameters).log_likelihood;
    let mut reached = start;
    for _ in 0..8 {
        parameters = m_step(case, &parameters).parameters;
        let next = pass(case, &parameters).log_likelihood;
        assert!(next >= reached - 1e-12 * reached.abs(), "case {label}: from {reached} to {next}");
        reached = next;
    }
    assert!(reached > start + 1.0, "case {label}");
    parameters
}

/// Runs the search to its end. `tamper` may change the statistics of each pass, counted from 1.
fn search(case: &Case, em: &mut Em, tamper: impl Fn(usize, &mut Statistics)) {
    while em.state == State::Running {
        assert!(em.iterations < 5000, "the search does not end");
        let mut statistics = pass(case, &em.point);
        tamper(em.iterations + 1, &mut statistics);
        em.advance(&case.model, statistics).unwrap();
    }
}

fn searched(case: &Case, options: SearchOptions, tamper: impl Fn(usize, &mut Statistics)) -> Em {
    let mut em = Em::new(&case.model, &case.parameters, options).unwrap();
    search(case, &mut em, tamper);
    em
}

#[test]
fn the_m_step_climbs_under_every_link() {
    let cases: Vec<Case> = (0..12).map(case).collect();
    for (_, link) in Link::ALL {
        assert!(cases.iter().flat_map(|case| &case.model.designs).any(|design| design.link == *link));
    }
    (0..).zip(&cases).for_each(|(seed, case)| drop(climb(case, seed)));
}

#[test]
fn the_m_step_climbs_within_bounds_and_equalities() {
    for seed in 0..12 {
        let case = redefined(case(seed), |definition, start| {
            let Constraints { lower, upper, equalities, .. } = &mut definition.constraints;
            lower[0] = start[0];
            upper[0] = start[0];
            lower[1] = start[1] - 0.001;
            upper[1] = start[1] + 0.001;
            equalities.push((vec![(2, 1.0), (9, 2.0)], start[2] + 2.0 * start[9]));
        });
        let start = &case.parameters;
        let end = climb(&case, seed);
        assert_eq!(end[0], start[0]);
        assert!((end[1] - start[1]).abs() <= 0.001 + 1e-9);
        assert_close(&[end[2] + 2.0 * end[9]], &[start[2] + 2.0 * start[9]], 1e-9, seed);
    }
}

#[test]
fn the_search_ends_where_a_penalty_balances_the_likelihood() {
    for seed in 0..4 {
        let penalty = Penalty { parameter: 0, mean: 0.4, precision: 300.0 };
        let penalised = redefined(case(seed), |definition, _| definition.constraints.penalties.push(penalty));
        let em = searched(&penalised, OPTIONS, |_, _| {});
        let best = em.best().unwrap();
        assert_eq!(best.log_likelihood, pass(&penalised, &best.parameters).log_likelihood);
        let of_likelihood = m_step(&case(seed), &best.parameters).gradient[0];
        assert_close(&[of_likelihood], &[300.0 * (best.parameters[0] - 0.4)], 1e-2, seed);
    }
}

#[test]
fn the_m_step_gives_the_gradient_of_the_log_likelihood() {
    for seed in 0..6 {
        let case = case(seed);
        let items = case.model.item_parameters();
        // The search moves the square roots of probabilities.
        let mut x = case.parameters.clone();
        x[items..].iter_mut().for_each(|p| *p = p.sqrt());
        let expected = differences(&x, |x| {
            let mut parameters = x.to_vec();
            parameters[items..].iter_mut().for_each(|root| *root *= *root);
            pass(&case, &parameters).log_likelihood
        });
        let gradient = m_step(&case, &case.parameters).gradient;
        assert_close(&gradient[..items], &expected[..items], 1e-5, seed);
        // Otherwise the step also shares each class's total equally among its profiles.
        if !case.model.equivalence.merges() {
            assert_close(&gradient[items..], &expected[items..], 1e-5, seed);
        }
    }
}

#[test]
fn the_search_converges_where_em_gains_no_more() {
    for seed in 0..16 {
        let case = case(seed);
        let em = searched(&case, OPTIONS, |_, _| {});
        assert_eq!(em.state, State::Converged, "seed {seed}");
        let best = em.best().unwrap();
        assert_eq!(em.trace.len(), em.iterations);
        assert_eq!(best.log_likelihood, em.trace.iter().copied().fold(f64::MIN, f64::max));
        assert_eq!(best.log_likelihood, pass(&case, &best.parameters).log_likelihood);
        let further = pass(&case, &m_step(&case, &best.parameters).parameters).log_likelihood;
        assert!(further - best.log_likelihood < 1e-7, "seed {seed}");
    }
}

#[test]
fn a_search_that_goes_on_falling_stalls_at_its_best_point() {
    let case = case(0);
    let start = pass(&case, &case.parameters).log_likelihood;
    for (change, reason) in
        [(-1e4, Stall::Fell), (f64::NAN, Stall::NotFinite), (f64::INFINITY, Stall::NotFinite)]
    {
        let em = searched(&case, OPTIONS, |pass, statistics| {
            if pass > 1 {
                statistics.log_likelihood += change;
            }
        });
        assert_eq!(em.state, State::Stalled(reason));
        assert_eq!(em.best().unwrap().log_likelihood, start);
        assert_eq!(em.trace.len(), em.iterations);
        assert!(em.trace[1..].iter().all(|&value| !value.is_finite() || value < start));
    }
}

#[test]
fn only_a_fall_of_the_size_of_rounding_is_convergence() {
    let case = case(0);
    let start = pass(&case, &case.parameters).log_likelihood;
    for (share, state) in [(1e-14, State::Converged), (1e-9, State::Stalled(Stall::Fell))] {
        let fall = |pass, statistics: &mut Statistics| {
            if pass > 1 {
                statistics.log_likelihood = start * (1.0 + share);
            }
        };
        assert_eq!(searched(&case, OPTIONS, fall).state, state);
    }
}

#[test]
fn a_step_that_falls_is_halved() {
    let case = case(0);
    let mut em = Em::new(&case.model, &case.parameters, OPTIONS).unwrap();
    let start = em.point[0];
    em.advance(&case.model, pass(&case, &em.point)).unwrap();
    let whole = em.point[0] - start;
    let mut fallen = pass(&case, &em.point);
    fallen.log_likelihood -= 1e4;
    em.advance(&case.model, fallen).unwrap();
    assert_eq!(em.state, State::Running);
    assert_close(&[(em.point[0] - start) / whole], &[0.5], 1e-9, "the share of the step");
}

#[test]
fn one_bad_pass_does_not_end_the_search() {
    let case = case(0);
    let options = SearchOptions { prior: 1.0, ..OPTIONS };
    let undisturbed = searched(&case, options, |_, _| {}).best().unwrap().objective;
    for (bad_pass, change) in [(2, -1e4), (2, f64::NAN), (9, -1e4), (9, f64::NAN)] {
        let em = searched(&case, options, |pass, statistics| {
            if pass == bad_pass {
                statistics.log_likelihood += change;
            }
        });
        assert_eq!(em.state, State::Converged);
        assert_close(&[em.best().unwrap().objective], &[undisturbed], 1e-9, (bad_pass, change));
    }
}

#[test]
fn a_first_pass_that_is_not_finite_stalls_and_a_restart_runs_again() {
    let case = case(0);
    let mut em = searched(&case, OPTIONS, |_, statistics| statistics.counts[0] = f64::NAN);
    assert_eq!((em.state, em.iterations), (State::Stalled(Stall::NotFinite), 1));
    assert!(em.best().is_none());
    em.restart(OPTIONS);
    search(&case, &mut em, |_, _| {});
    assert_eq!(em.state, State::Converged);
}

fn tilted_cases() -> impl Iterator<Item = (u64, Case)> {
    (0..24).filter_map(|seed: u64| {
        let additive = seed.is_multiple_of(2);
        let shape = Shape {
            additive,
            exceptions: 0,
            skills: 2,
            most_levels: 4,
            items: 12,
            examinees: 400,
            steepness: 1.0,
        };
        Some((seed, Case::tilted(seed, shape, 0.4)?))
    })
}

#[test]
fn the_m_step_gives_the_gradient_under_covariates() {
    for (seed, case) in tilted_cases() {
        let model = &case.model;
        let roots: Vec<usize> = model.simplices().flatten().collect();
        let mut x = case.parameters.clone();
        roots.iter().for_each(|&index| x[index] = x[index].sqrt());
        let first = model.tilt.as_ref().unwrap().coefficients.start;
        let expected = differences(&x[first..], |moved| {
            let mut parameters = [&x[..first], moved].concat();
            roots.iter().for_each(|&index| parameters[index] *= parameters[index]);
            pass(&case, &parameters).log_likelihood
        });
        assert_close(&m_step(&case, &case.parameters).gradient[first..], &expected, 1e-5, seed);
    }
}

#[test]
fn a_scout_takes_a_better_first_step_to_the_same_maximum() {
    let shape = Shape {
        additive: true,
        exceptions: 0,
        skills: 2,
        most_levels: 2,
        items: 24,
        examinees: 20_000,
        steepness: 1.5,
    };
    let case = Case::new(4, shape);
    let blocks = |share| Blocks::new(&case.model, case.responses.clone(), &Selection::Share(share)).unwrap();
    let (whole, sample) = (blocks(1.0), blocks(0.25));
    let advance = |em: &mut Em, blocks: &Blocks| {
        let tables = Tables::new(&case.model, &em.point).unwrap();
        em.advance(&case.model, e_step(&tables, blocks, &Interrupt::default()).unwrap()).unwrap();
    };
    let search = |scouted: bool| {
        let mut em = Em::new(&case.model, &case.parameters, OPTIONS).unwrap();
        while em.state == State::Running {
            if let Some(mut scout) = em.scout().filter(|_| scouted) {
                while scout.is_scouting() {
                    advance(&mut scout, &sample);
                }
                em.follow(&scout);
            }
            advance(&mut em, &whole);
        }
        assert_eq!(em.state, State::Converged);
        em
    };
    let (plain, scouted) = (search(false), search(true));
    let height = |em: &Em| em.best().unwrap().log_likelihood;
    assert!((height(&plain) - height(&scouted)).abs() < 1e-3);
    assert!(scouted.trace[1] > plain.trace[1], "{:?} against {:?}", scouted.trace, plain.trace);
}

#[test]
fn dormant_profiles_do_not_change_where_the_search_ends() {
    let mut left_out = 0;
    for seed in 0..8 {
        let additive = seed % 2 == 0;
        let shape = Shape {
            additive,
            exceptions: 0,
            skills: 8,
            most_levels: 2,
            items: 40,
            examinees: 150,
            steepness: 1.5,
        };
        let case = Case::new(seed, shape);
        let blocks = Blocks::new(&case.model, case.responses.clone(), &Selection::Share(1.0)).unwrap();
        let mut em =
            Em::new(&case.model, &case.parameters, SearchOptions { tolerance: 1e-4, prior: 0.0 }).unwrap();
        while em.state == State::Running {
            left_out += em.dormant().len();
            let tables = Tables::new(&case.model, &em.point).unwrap().without(em.dormant()).unwrap();
            em.advance(&case.model, e_step(&tables, &blocks, &Interrupt::default()).unwrap()).unwrap();
        }
        assert_eq!(em.state, State::Converged, "{seed}");
        let best = em.best().unwrap();
        assert_close(&[best.log_likelihood], &[pass(&case, &best.parameters).log_likelihood], 1e-9, seed);
        let further = pass(&case, &m_step(&case, &best.parameters).parameters).log_likelihood;
        assert!(further - best.log_likelihood < 1e-5, "{seed}");
    }
    assert!(left_out > 10_000);
}
