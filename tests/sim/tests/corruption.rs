//! Flipped bits. The simulator checks every result itself.

mod common;

use common::{assert_finished, every_call, ms, simulate, sums};
use wiresum_protocol::switch::Event;
use wiresum_sim::{InputKind, Report, Run, Scenario, Step};

/// Four ranks, of which two are behind a leaf if it is `stacked`.
fn damaged_job(seed: u64, program: &[Step], stacked: bool) -> Report {
    let mut scenario = Scenario::new(seed, vec![Run::new("job", 4, program)]);
    scenario.network.corruption = 0.05;
    if stacked {
        let leaf = scenario.add_leaf(0);
        for process in &mut scenario.runs[0].processes[2..] {
            process.switch = leaf;
        }
    }
    let report = simulate(&scenario);
    let calls = program
        .iter()
        .filter(|step| matches!(step, Step::Start(..)));
    assert_finished(&report.runs[0], calls.count());
    report
}

#[test]
fn a_hundred_thousand_flipped_bits_change_no_result_and_fail_no_job() {
    let program = every_call(4, 100, InputKind::Ordinary);
    let job = |seed| {
        damaged_job(seed, &program, seed % 2 == 1)
            .faults
            .flipped_bits
    };
    let flipped: u64 = (0..100).map(job).sum();
    assert!(flipped >= 100_000, "{flipped}");
}

#[test]
fn damaged_packets_are_counted_where_they_arrive_and_sent_again() {
    for stacked in [false, true] {
        let report = damaged_job(0, &sums(100, 10_000), stacked);
        let stats = || report.runs[0].iter().map(|rank| rank.stats);
        assert!(stats().all(|it| it.damaged > 100 && it.retransmits >= it.damaged));
        let at_ranks: u64 = stats().map(|it| it.damaged).sum();
        let at_switches = report.counters[Event::DroppedDamaged];
        // With a flip in its first two bytes, a packet may not look like one of ours.
        let (counted, corrupted) = (at_ranks + at_switches, report.faults.corrupted);
        assert!(
            (corrupted * 9 / 10..=corrupted).contains(&counted),
            "{at_ranks} and {at_switches} of {corrupted}"
        );
    }
}

#[test]
fn damaged_joins_and_heartbeats_are_counted_and_end_no_lease() {
    for stacked in [false, true] {
        let report = damaged_job(0, &[Step::Compute(ms(60_000))], stacked);
        // About half of them go to the ranks.
        let (counted, corrupted) = (
            report.counters[Event::DroppedDamaged],
            report.faults.corrupted,
        );
        assert!(
            corrupted > 100 && counted > corrupted / 3,
            "{counted} of {corrupted}"
        );
    }
}
