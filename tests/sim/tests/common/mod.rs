//! Short ways to write scenarios and to read their reports.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::time::Duration;

use wiresum_protocol::client::Failure;
use wiresum_protocol::encoding::{Call, Collective, Op, Type};
use wiresum_protocol::wire::payload_for_mtu;
use wiresum_protocol::{Rank, Time};
use wiresum_sim::{ExitReason, InputKind, Outcome, Report, Run, Scenario, Step};

pub const SUM: Collective = Collective::AllReduce(Op::Sum);
/// Words in a full packet on Ethernet.
pub const PACKET: usize = payload_for_mtu(1500) / 4;

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn start(collective: Collective, element: Type, len: usize, values: InputKind) -> Step {
    let call = Call {
        collective,
        element,
        len,
    };
    Step::Start(call, values)
}

/// `count` blocking sums of `len` words.
pub fn sums(count: usize, len: usize) -> Vec<Step> {
    let call = start(SUM, Type::I32, len, InputKind::Ordinary);
    [call, Step::WaitOldest].repeat(count)
}

/// Each collective on each type that it takes, by each operation, with `each` elements a rank.
pub fn every_call(ranks: u16, each: usize, values: InputKind) -> Vec<Step> {
    use Collective::*;
    let ranks = usize::from(ranks);
    let (root, len) = (ranks / 2, ranks * each);
    let reductions = Op::ALL.map(|op| [AllReduce(op), Reduce { op, root }, ReduceScatter(op)]);
    let collectives = [
        reductions.as_flattened(),
        &[BlockSum, Broadcast { root }, AllGather],
    ]
    .concat();
    let on_every_type = |collective| {
        Type::ALL.iter().map(move |&element| Call {
            collective,
            element,
            len,
        })
    };
    let calls = collectives.into_iter().flat_map(on_every_type);
    let valid = calls.filter(|call| call.check(ranks).is_ok());
    valid.map(|call| Step::Start(call, values)).collect()
}

pub fn simulate(scenario: &Scenario) -> Report {
    let report = scenario.run();
    report.unwrap_or_else(|violation| panic!("{violation}"))
}

/// The outcomes of `run`, alone on a faultless network.
pub fn simulate_run(run: Run) -> Vec<Outcome> {
    simulate(&Scenario::new(0, vec![run])).runs.remove(0)
}

#[track_caller]
pub fn failure(outcome: &Outcome) -> &Failure {
    match &outcome.exit_reason {
        ExitReason::Failed(failure) => failure,
        other => panic!("rank {} ended as {other:?}", outcome.rank),
    }
}

#[track_caller]
pub fn assert_finished(outcomes: &[Outcome], results: usize) {
    for outcome in outcomes {
        let got = (&outcome.exit_reason, outcome.results);
        assert_eq!(
            got,
            (&ExitReason::Finished, results),
            "rank {}",
            outcome.rank
        );
    }
}

/// That of [`Run::new`].
pub const TIMEOUT: Duration = ms(3000);
/// News of a fault waits for the switch's next tick and the rank's next heartbeat.
pub const DETECTION_DELAY: Duration = ms(125);

/// Sums for a minute, ten a second.
pub fn long_program() -> Vec<Step> {
    [sums(1, 8), vec![Step::Compute(ms(100))]]
        .concat()
        .repeat(600)
}

#[track_caller]
pub fn assert_fails(outcome: &Outcome, by: Time, words: &str) {
    let message = failure(outcome).to_string();
    assert!(message.contains(words), "rank {}: {message}", outcome.rank);
    assert!(outcome.ended_at <= by, "{outcome:?}");
}

pub fn others(outcomes: &[Outcome], rank: u16) -> impl Iterator<Item = &Outcome> {
    outcomes
        .iter()
        .filter(move |other| other.rank != Rank(rank))
}
