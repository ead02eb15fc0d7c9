//! What loss costs, in round trips of the virtual clock.

mod common;

use std::time::Duration;

use common::{PACKET, SUM, assert_finished, ms, simulate, start, sums};
use wiresum_protocol::encoding::Type;
use wiresum_sim::{FaultModel, InputKind, Run, Scenario, Step};

struct Cost {
    /// From the last rank's welcome to the last result.
    round_trips: f64,
    /// For each packet sent for the first time.
    retransmits: f64,
}

fn cost(ranks: u16, program: &[Step], network: FaultModel) -> Cost {
    let mut scenario = Scenario::new(1, vec![Run::new("job", ranks, program)]);
    scenario.network = network;
    let outcomes = simulate(&scenario).runs.remove(0);
    assert_finished(&outcomes, outcomes[0].stats.calls as usize);
    let start = outcomes.iter().map(|rank| rank.joined.unwrap().0).max();
    let end = outcomes.iter().map(|rank| rank.ended_at).max();
    let again: u64 = outcomes.iter().map(|rank| rank.stats.retransmits).sum();
    let first: u64 = outcomes.iter().map(|rank| rank.stats.packets).sum();
    let cost = Cost {
        round_trips: (end.unwrap() - start.unwrap()).div_duration_f64(2 * network.latency),
        retransmits: again as f64 / first as f64,
    };
    println!(
        "{ranks} ranks, loss {}: {:.2} round trips and {:.2} retransmissions a packet",
        network.loss,
        cost.round_trips / outcomes[0].stats.packets as f64,
        cost.retransmits
    );
    cost
}

fn lossy(loss: f64) -> FaultModel {
    let mut network = FaultModel::FAULTLESS;
    network.loss = loss;
    network
}

#[test]
fn a_lossless_path_takes_one_round_trip_a_call_and_no_retransmission() {
    for latency in [Duration::from_micros(2), Duration::from_micros(25), ms(30)] {
        let mut network = FaultModel::FAULTLESS;
        network.latency = latency;
        for ranks in [1, 2, 8, 64] {
            let small = cost(ranks, &sums(50, 8), network);
            assert_eq!((small.round_trips.round(), small.retransmits), (50.0, 0.0));
            let bulk = cost(ranks, &sums(1, 128 * PACKET), network);
            assert!(bulk.round_trips < 4.5 && bulk.retransmits == 0.0);
        }
    }
}

#[test]
fn calls_in_flight_together_share_a_round_trip() {
    let program = [start(SUM, Type::I32, 8, InputKind::Ordinary)].repeat(64);
    assert_eq!(
        cost(4, &program, FaultModel::FAULTLESS).round_trips.round(),
        1.0
    );
}

#[test]
fn ranks_that_take_turns_to_be_slow_cause_retransmissions_only_the_first_time() {
    let mut run = Run::new("job", 4, &[]);
    for turn in 0..100 {
        run.processes[turn % 4].program.push(Step::Compute(ms(10)));
        run = run.with(|process| process.program.extend(sums(1, 8)));
    }
    let outcomes = common::simulate_run(run);
    assert_finished(&outcomes, 100);
    let repeats = Vec::from_iter(outcomes.iter().map(|rank| rank.stats.retransmits));
    assert!(repeats.iter().all(|&count| count <= 3), "{repeats:?}");
}

#[test]
fn a_straggler_costs_repeats_by_the_logarithm_of_its_delay_and_then_four_a_second() {
    let cases = [(1, 3), (10, 4), (100, 8), (1000, 14), (10_000, 50)];
    // A small call, and one that fills the windows of all channels.
    for ((delay, most), (len, channels)) in cases
        .into_iter()
        .flat_map(|it| [(it, (8, 1)), (it, (512 * PACKET, 4))])
    {
        let program = [sums(20, 8), sums(1, len)].concat();
        let mut run =
            Run::new("job", 4, &program).with(|process| process.offer.channels = channels);
        run.processes[1]
            .program
            .insert(40, Step::Compute(ms(delay)));
        let mut scenario = Scenario::new(1, vec![run]);
        scenario.network.latency = Duration::from_micros(5);
        let outcomes = simulate(&scenario).runs.remove(0);
        assert_finished(&outcomes, 21);
        let repeats = outcomes
            .iter()
            .map(|rank| rank.stats.retransmits)
            .max()
            .unwrap();
        println!("{delay} ms late, {channels} channels: {repeats} repeats");
        assert!(
            repeats <= most * u64::from(channels),
            "{delay} ms: {repeats}"
        );
    }
}

#[test]
fn a_lost_tail_is_repaired_in_a_few_round_trips_of_10_microseconds() {
    const CALLS: usize = 3000;
    let round_trip = Duration::from_micros(10);
    // No later sum reveals the loss of any packet of these calls.
    for (ranks, packets, loss) in [(1, 1, 0.002), (2, 1, 0.002), (8, 1, 0.0005), (2, 3, 0.001)] {
        let mut scenario = Scenario::new(
            1,
            vec![Run::new("job", ranks, &sums(CALLS, packets * PACKET))],
        );
        (scenario.network.latency, scenario.network.loss) = (round_trip / 2, loss);
        let outcomes = simulate(&scenario).runs.remove(0);
        assert_finished(&outcomes, CALLS);
        let latencies = outcomes.iter().flat_map(|rank| &rank.latencies[1..]);
        let worst = latencies.max().unwrap().div_duration_f64(round_trip);
        println!("{ranks} ranks, {packets} packets: at worst {worst:.1} round trips");
        assert!((2.0..8.0).contains(&worst), "{ranks} ranks: {worst}");
    }
}

#[test]
fn retransmissions_die_out_after_the_round_trip_grows() {
    let program = [sums(10, 8), vec![Step::Lag(ms(30))], sums(100, 8)].concat();
    for ranks in [1, 4] {
        for outcome in common::simulate_run(
            Run::new("job", ranks, &program).with(|process| process.timeout = ms(10_000)),
        ) {
            assert!(outcome.stats.retransmits < 40, "{outcome:?}");
        }
    }
}

#[test]
fn small_calls_under_5_percent_loss_take_a_few_round_trips_each() {
    const CALLS: usize = 4000;
    for (ranks, most) in [(2, 3.0), (8, 6.0), (64, 15.0)] {
        let each = cost(ranks, &sums(CALLS, 8), lossy(0.05)).round_trips / CALLS as f64;
        assert!(each < most, "{ranks} ranks: {each} round trips a call");
    }
}

#[test]
fn bulk_calls_keep_moving_under_loss() {
    const PACKETS: usize = 500;
    for loss in [0.01, 0.05] {
        for (ranks, most) in [(2, 0.1), (8, 0.2), (64, 5.0)] {
            let each =
                cost(ranks, &sums(1, PACKETS * PACKET), lossy(loss)).round_trips / PACKETS as f64;
            assert!(each < most, "{ranks} ranks: {each} round trips a packet");
        }
    }
}
