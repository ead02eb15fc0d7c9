//! Owners that drop out.

use std::sync::Arc;

use wiresum_trainer::Family;

use super::rig::*;
use crate::charter::Seat;
use crate::dropout::Exit;
use crate::{Algorithm, Dropout};

const EXITS: [Exit; 6] = [
    Exit::Start,
    Exit::Update,
    Exit::MidVector,
    Exit::Confirm,
    Exit::Reveal,
    Exit::Sign,
];

fn secure(count: usize, features: usize, rounds: u32) -> Federation {
    let federation = Federation::new(
        Family::Logistic,
        &owners(Family::Logistic, count, features),
        rounds,
    );
    federation.with(|plan| (plan.secure, plan.algorithm) = (true, Algorithm::Scaffold))
}

#[test]
fn owners_may_drop_at_any_two_steps_of_a_round() {
    let mut federation = secure(5, 1500, 36)
        .with(|plan| (plan.ledger, plan.work) = (true, crate::LocalWork::Steps(1)));
    let exits = |round: u32| {
        [
            (round % 5, (round - 1) % 6),
            ((round + 2) % 5, (round - 1) / 6),
        ]
        .map(|(seat, exit)| (Seat(seat as u8), EXITS[exit as usize]))
    };
    federation.script = Arc::new(move |round, _, me| {
        exits(round)
            .into_iter()
            .find(|(seat, _)| *seat == me)
            .map(|(_, exit)| exit)
    });
    let ran = federation.run();
    assert_eq!(ran.report().aborted_rounds, 0);
    ran.assert_each_sum_is_that_of_its_survivors();
    for (&round, (survivors, _)) in &ran.sums {
        let left_early = |seat: &Seat| {
            exits(round)
                .iter()
                .any(|(left, exit)| left == seat && EXITS[..3].contains(exit))
        };
        assert_eq!(
            *survivors,
            (0..5)
                .map(Seat)
                .filter(|seat| !left_early(seat))
                .collect::<Vec<_>>()
        );
    }
}

#[test]
fn with_30_percent_dropout_every_sum_is_exactly_that_of_its_survivors() {
    let mut federation = secure(16, 800, 10);
    federation.script =
        Arc::new(|round, asked, me| Dropout::new(0.3).unwrap().exit(0, round, asked, me));
    let (ran, plain) = (
        federation.run(),
        federation.with(|plan| plan.secure = false).run(),
    );
    assert!(
        ran.report()
            .history
            .iter()
            .all(|round| (11..=12).contains(&round.survivors))
    );
    ran.assert_each_sum_is_that_of_its_survivors();
    assert!(ran.bytes() == plain.bytes());
}

#[test]
fn a_round_below_the_threshold_is_aborted_at_any_step_and_changes_nothing() {
    let mut federation = secure(5, 10, 8).with(|plan| plan.ledger = true);
    federation.script = Arc::new(|round, _, me| {
        EXITS
            .get((round as usize).wrapping_sub(2))
            .copied()
            .filter(|_| me.0 < 3)
    });
    let ran = federation.run();
    assert_eq!(ran.sums.keys().copied().collect::<Vec<_>>(), [1, 8]);
    assert_eq!(ran.report().aborted_rounds, 6);
    let two_rounds = secure(5, 10, 2).run();
    assert_eq!(
        ran.report().history[7].objective,
        two_rounds.report().history[1].objective
    );
    let audit = crate::ledger::verify_file(
        &ran.path("ledger"),
        Some(&ran.roster),
        Some(&ran.path("model")),
    );
    assert_eq!(audit.unwrap().aborted_rounds, 6);
}

#[test]
fn a_run_in_which_every_round_is_aborted_fails() {
    let mut federation = secure(3, 10, 2);
    federation.script = Arc::new(|_, _, me| (me.0 > 0).then_some(Exit::MidVector));
    let ran = federation.run();
    assert!(
        ran.report
            .as_ref()
            .unwrap_err()
            .to_string()
            .contains("every round was aborted")
    );
    assert!(ran.sums.is_empty() && !ran.path("model").exists());
}

#[test]
fn more_owners_than_a_job_has_ranks_make_one_sum() {
    let mut federation = secure(70, 3, 2).with(|plan| plan.step = Some(0.1));
    federation.script =
        Arc::new(|round, _, me| (round == 2 && [1, 66].contains(&me.0)).then_some(Exit::MidVector));
    let ran = federation.run();
    assert_eq!(
        ran.report()
            .history
            .iter()
            .map(|round| round.survivors)
            .collect::<Vec<_>>(),
        [70, 68]
    );
    ran.assert_each_sum_is_that_of_its_survivors();
}

#[test]
fn scaffold_reaches_the_optimum_of_those_who_stay_when_an_owner_stops_counting() {
    let rows = owners(Family::Logistic, 4, 5);
    let scaffold = |rows: &[_]| {
        Federation::new(Family::Logistic, rows, 150)
            .with(|plan| (plan.algorithm, plan.l2) = (Algorithm::Scaffold, 0.01))
    };
    let mut federation = scaffold(&rows);
    federation.script = Arc::new(|round, _, me| (round > 2 && me.0 == 3).then_some(Exit::Start));
    let expected = scaffold(&rows[..3]).run().parameters();
    assert_near(&federation.run().parameters(), &expected, 2e-3);
}
