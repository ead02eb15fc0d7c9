//! How ranks find source ports whose packets reach the core that owns each channel.

mod common;

use common::{PACKET, assert_finished, ms, simulate, sums};
use wiresum_sim::{Paths, Report, Run, Scenario, Step};

const RANKS: u16 = 3;

/// `first`, a striped call, small ones for long enough that steering ends, and `more` striped calls.
fn simulate_with(
    first: &[Step],
    cores: u8,
    paths: Paths,
    hashes_ports: bool,
    more: usize,
) -> Report {
    let striped = |count| sums(count, usize::from(cores) * 32 * PACKET);
    let small = [sums(1, 8), vec![Step::Compute(ms(100))]].concat();
    let program = [first.to_vec(), striped(1), small.repeat(20), striped(more)].concat();
    let run = Run::new("job", RANKS, &program).with(|process| process.paths = paths);
    let mut scenario = Scenario::new(cores.into(), vec![run]);
    (
        scenario.switches[0].cores,
        scenario.switches[0].hashes_ports,
    ) = (cores, hashes_ports);
    let report = simulate(&scenario);
    assert_finished(&report.runs[0], 21 + more);
    assert_eq!(report.runs[0][0].joined.unwrap().1.channels, cores);
    report
}

/// Of one striped call after steering has ended: its stray packets, and its repeats.
fn later_call(first: &[Step], cores: u8, paths: Paths, hashes_ports: bool) -> (u64, u64, Report) {
    let [before, after] = [0, 1].map(|more| simulate_with(first, cores, paths, hashes_ports, more));
    let repeats = |report: &Report| {
        report.runs[0]
            .iter()
            .map(|it| it.stats.retransmits)
            .sum::<u64>()
    };
    (
        after.steering.strayed - before.steering.strayed,
        repeats(&after) - repeats(&before),
        after,
    )
}

#[test]
fn each_channel_gets_one_port_that_reaches_its_core() {
    for paths in [Paths::OwnQueues, Paths::SharedQueue] {
        for cores in [2, 3, 8, 16] {
            let (strayed, repeats, report) = later_call(&[], cores, paths, true);
            assert_eq!((strayed, repeats), (0, 0), "{cores} cores, {paths:?}");
            assert!(report.runs[0].iter().all(|rank| rank.paths == cores.into()));
        }
    }
}

#[test]
fn echoes_that_come_far_later_than_at_the_join_still_steer() {
    for paths in [Paths::OwnQueues, Paths::SharedQueue] {
        let lag = [Step::Lag(ms(30))];
        let (strayed, _, report) = later_call(&lag, 4, paths, true);
        assert_eq!(strayed, 0, "{paths:?}");
        assert!(report.runs[0].iter().all(|rank| rank.paths == 4));
    }
}

#[test]
fn where_no_port_helps_steering_ends_and_costs_no_repeat() {
    for (paths, hashes_ports, kept) in [
        (Paths::BaseOnly, true, 0),
        (Paths::Blocked, true, 0),
        // One channel is owned by the core that all its ports reach.
        (Paths::SharedQueue, false, 1),
        // Receive queues of their own are still worth having.
        (Paths::OwnQueues, false, 4),
    ] {
        let (strayed, repeats, report) = later_call(&[], 4, paths, hashes_ports);
        assert!(
            strayed > 0 && repeats == 0,
            "{paths:?}: {strayed}, {repeats}"
        );
        assert!(
            report.runs[0].iter().all(|rank| rank.paths == kept),
            "{paths:?}"
        );
    }
}

#[test]
fn a_job_of_small_calls_opens_no_port() {
    let mut scenario = Scenario::new(1, vec![Run::new("job", RANKS, &sums(5, 63 * PACKET))]);
    scenario.switches[0].cores = 4;
    assert!(
        simulate(&scenario).runs[0]
            .iter()
            .all(|rank| rank.paths == 0)
    );
}

#[test]
fn a_channel_that_moves_to_its_port_during_a_call_repeats_nothing() {
    for paths in [Paths::OwnQueues, Paths::SharedQueue] {
        let run =
            Run::new("job", RANKS, &sums(1, 2048 * PACKET)).with(|process| process.paths = paths);
        let mut scenario = Scenario::new(1, vec![run]);
        scenario.switches[0].cores = 4;
        let report = simulate(&scenario);
        assert!(
            report.runs[0]
                .iter()
                .all(|rank| rank.stats.retransmits == 0),
            "{paths:?}"
        );
        assert!(
            report.steering.steered > 3 * report.steering.strayed,
            "{paths:?}: {:?}",
            report.steering
        );
    }
}
