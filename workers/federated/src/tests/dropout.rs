//! Clients that drop out.

use std::sync::Arc;

use wiresum_trainer::Family;

use super::harness::*;
use crate::config::ClientId;
use crate::dropout::DropoutPoint;
use crate::{Algorithm, Dropout};

const POINTS: [DropoutPoint; 6] = [
    DropoutPoint::Start,
    DropoutPoint::Update,
    DropoutPoint::MidVector,
    DropoutPoint::Confirm,
    DropoutPoint::Reveal,
    DropoutPoint::Sign,
];

fn secure(count: usize, features: usize, rounds: u32) -> Federation {
    let federation = Federation::new(
        Family::Logistic,
        &clients(Family::Logistic, count, features),
        rounds,
    );
    federation.with(|plan| (plan.secure, plan.algorithm) = (true, Algorithm::Scaffold))
}

#[test]
fn clients_may_drop_at_any_two_steps_of_a_round() {
    let mut federation = secure(5, 1500, 36)
        .with(|plan| (plan.ledger, plan.work) = (true, crate::LocalWork::Steps(1)));
    let dropouts = |round: u32| {
        [
            (round % 5, (round - 1) % 6),
            ((round + 2) % 5, (round - 1) / 6),
        ]
        .map(|(id, point)| (ClientId(id as u8), POINTS[point as usize]))
    };
    federation.dropout = Arc::new(move |round, _, me| {
        dropouts(round)
            .into_iter()
            .find(|(id, _)| *id == me)
            .map(|(_, point)| point)
    });
    let finished = federation.run();
    assert_eq!(finished.report().aborted_rounds, 0);
    finished.assert_each_sum_is_that_of_its_survivors();
    for (&round, (survivors, _)) in &finished.sums {
        let left_early = |id: &ClientId| {
            dropouts(round)
                .iter()
                .any(|(left, point)| left == id && POINTS[..3].contains(point))
        };
        assert_eq!(
            *survivors,
            (0..5)
                .map(ClientId)
                .filter(|id| !left_early(id))
                .collect::<Vec<_>>()
        );
    }
}

#[test]
fn with_30_percent_dropout_every_sum_is_exactly_that_of_its_survivors() {
    let mut federation = secure(16, 800, 10);
    federation.dropout =
        Arc::new(|round, selected, me| Dropout::new(0.3).unwrap().point(0, round, selected, me));
    let (finished, plain) = (
        federation.run(),
        federation.with(|plan| plan.secure = false).run(),
    );
    assert!(
        finished
            .report()
            .history
            .iter()
            .all(|round| (11..=12).contains(&round.survivors))
    );
    finished.assert_each_sum_is_that_of_its_survivors();
    assert!(finished.bytes() == plain.bytes());
}

#[test]
fn a_round_below_the_threshold_is_aborted_at_any_step_and_changes_nothing() {
    let mut federation = secure(5, 10, 8).with(|plan| plan.ledger = true);
    federation.dropout = Arc::new(|round, _, me| {
        POINTS
            .get((round as usize).wrapping_sub(2))
            .copied()
            .filter(|_| me.0 < 3)
    });
    let finished = federation.run();
    assert_eq!(finished.sums.keys().copied().collect::<Vec<_>>(), [1, 8]);
    assert_eq!(finished.report().aborted_rounds, 6);
    let two_rounds = secure(5, 10, 2).run();
    assert_eq!(
        finished.report().history[7].objective,
        two_rounds.report().history[1].objective
    );
    let audit = crate::ledger::verify_file(
        &finished.path("ledger"),
        Some(&finished.roster),
        Some(&finished.path("model")),
    );
    assert_eq!(audit.unwrap().aborted_rounds, 6);
}

#[test]
fn a_run_in_which_every_round_is_aborted_fails() {
    let mut federation = secure(3, 10, 2);
    federation.dropout = Arc::new(|_, _, me| (me.0 > 0).then_some(DropoutPoint::MidVector));
    let finished = federation.run();
    assert!(
        finished
            .report
            .as_ref()
            .unwrap_err()
            .to_string()
            .contains("every round was aborted")
    );
    assert!(finished.sums.is_empty() && !finished.path("model").exists());
}

#[test]
fn more_clients_than_a_job_has_ranks_make_one_sum() {
    let mut federation = secure(70, 3, 2).with(|plan| plan.step = Some(0.1));
    federation.dropout = Arc::new(|round, _, me| {
        (round == 2 && [1, 66].contains(&me.0)).then_some(DropoutPoint::MidVector)
    });
    let finished = federation.run();
    assert_eq!(
        finished
            .report()
            .history
            .iter()
            .map(|round| round.survivors)
            .collect::<Vec<_>>(),
        [70, 68]
    );
    finished.assert_each_sum_is_that_of_its_survivors();
}

#[test]
fn scaffold_reaches_the_optimum_of_those_who_stay_when_a_client_stops_counting() {
    let rows = clients(Family::Logistic, 4, 5);
    let scaffold = |rows: &[_]| {
        Federation::new(Family::Logistic, rows, 150)
            .with(|plan| (plan.algorithm, plan.l2) = (Algorithm::Scaffold, 0.01))
    };
    let mut federation = scaffold(&rows);
    federation.dropout =
        Arc::new(|round, _, me| (round > 2 && me.0 == 3).then_some(DropoutPoint::Start));
    let expected = scaffold(&rows[..3]).run().parameters();
    assert_near(&federation.run().parameters(), &expected, 2e-3);
}
