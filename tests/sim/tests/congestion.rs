//! How jobs fill and share links that have a rate and a bounded queue.

mod common;

use std::time::Duration;

use common::{PACKET, assert_finished, ms, simulate, sums};
use wiresum_sim::{Bottleneck, Outcome, Report, Run, Scenario, Step};

const RATE: u64 = 250_000_000;
/// Full frames a second, at that rate.
const FRAMES: f64 = RATE as f64 / 8.0 / 1514.0;

fn job(name: &str, ranks: u16, packets: usize) -> Run {
    Run::new(name, ranks, &sums(1, packets * PACKET))
}

fn link(queue: usize, shared: bool) -> Bottleneck {
    let mut link = Bottleneck::new(RATE, queue);
    link.shared = shared;
    link
}

fn simulate_on(link: Bottleneck, loss: f64, runs: Vec<Run>) -> Report {
    let mut scenario = Scenario::new(1, runs);
    (scenario.bottleneck, scenario.network.loss) = (Some(link), loss);
    // Without any, a full queue would always drop the same rank's packet.
    scenario.network.jitter = Duration::from_micros(20);
    let report = simulate(&scenario);
    for run in &report.runs {
        assert_finished(run, run[0].stats.calls as usize);
    }
    report
}

/// From the last rank's welcome to the last result.
fn seconds(run: &[Outcome]) -> f64 {
    let start = run.iter().map(|rank| rank.joined.unwrap().0).max();
    let end = run.iter().map(|rank| rank.ended_at).max();
    (end.unwrap() - start.unwrap()).as_secs_f64()
}

/// The part of a link's rate that one rank's packets took, without their repeats.
fn share(run: &[Outcome]) -> f64 {
    run[0].stats.packets as f64 / seconds(run) / FRAMES
}

fn dropped(report: &Report) -> f64 {
    report.traffic.dropped as f64 / report.traffic.passed as f64
}

fn mean_wait(report: &Report) -> Duration {
    report.traffic.waited / report.traffic.passed as u32
}

#[test]
fn a_job_fills_its_links_with_no_drop_and_no_repeat() {
    let report = simulate_on(link(1000, false), 0.0, vec![job("job", 8, 1000)]);
    let run = &report.runs[0];
    assert!(share(run) > 0.98, "{}", share(run));
    assert_eq!(report.traffic.dropped, 0);
    assert!(run.iter().all(|rank| rank.stats.retransmits == 0));
}

#[test]
fn a_queue_shorter_than_the_window_is_not_flooded() {
    for (ranks, link, sharers) in [(2, link(32, false), 1.0), (8, link(100, true), 8.0)] {
        let report = simulate_on(link, 0.0, vec![job("job", ranks, 2000)]);
        let (used, dropped) = (sharers * share(&report.runs[0]), dropped(&report));
        assert!(used > 0.8 && dropped < 0.03, "{ranks}: {used}, {dropped}");
    }
}

#[test]
fn a_long_queue_is_kept_short() {
    let report = simulate_on(link(1000, true), 0.0, vec![job("job", 4, 3000)]);
    // Four windows of 64 would wait for 12 ms, at one end of the link or the other.
    assert!(mean_wait(&report) < ms(3), "{:?}", mean_wait(&report));
    assert!(4.0 * share(&report.runs[0]) > 0.95);
}

#[test]
fn one_percent_loss_costs_under_half_the_throughput() {
    for ranks in [2, 8] {
        let report = simulate_on(link(1000, false), 0.01, vec![job("job", ranks, 2000)]);
        let used = share(&report.runs[0]);
        assert!(used > 0.7, "{ranks} ranks: {used}");
    }
}

#[test]
fn a_job_that_comes_late_gets_an_even_share() {
    for queue in [64, 1000] {
        let late = job("late", 2, 2000).with(|process| process.starts_at = ms(100));
        let report = simulate_on(link(queue, true), 0.0, vec![job("early", 2, 4000), late]);
        let used = 2.0 * share(&report.runs[1]);
        assert!((0.35..0.6).contains(&used), "queue of {queue}: {used}");
    }
}

#[test]
fn a_job_and_a_tcp_stream_do_not_starve_each_other() {
    for (queue, least) in [(32, 0.3), (100, 0.25), (1000, 0.05)] {
        let mut link = link(queue, false);
        link.stream = true;
        let report = simulate_on(link, 0.0, vec![job("job", 2, 2000)]);
        let run = &report.runs[0];
        let (ours, its) = (
            share(run),
            report.traffic.streamed as f64 / seconds(run) / FRAMES,
        );
        assert!(ours > least && its > 0.3, "queue of {queue}: {ours}, {its}");
    }
}

#[test]
fn a_rank_that_is_late_for_each_call_does_not_shrink_the_others_windows() {
    const CALLS: usize = 10;
    let program = sums(CALLS, 192 * PACKET);
    let mut run = Run::new("job", 2, &program).with(|process| process.offer.window = 64);
    let call = [vec![Step::Compute(ms(10))], sums(1, 192 * PACKET)].concat();
    run.processes[1].program = call.repeat(CALLS);
    let outcomes = common::simulate_run(run);
    // Three round trips of 50 µs.
    assert!(seconds(&outcomes) / (CALLS as f64) < 0.010_16);
}

#[test]
fn a_path_that_grows_longer_is_not_taken_for_a_queue_for_long() {
    let program = [sums(1, 8), vec![Step::Lag(ms(5))], sums(1, 6400 * PACKET)].concat();
    let run = Run::new("job", 1, &program).with(|process| process.offer.window = 64);
    let round_trips = seconds(&common::simulate_run(run)) / 0.010;
    assert!(round_trips < 120.0, "{round_trips}");
}

#[test]
fn jobs_whose_calls_last_a_few_windows_share_evenly_and_keep_the_queue_short() {
    for (megabits, packets) in [(100, 728), (100, 300), (250, 728)] {
        let calls = sums(megabits as usize * 100 / packets, packets * PACKET);
        let run = |name, start| {
            Run::new(name, 2, &calls)
                .with(|process| (process.offer.window, process.starts_at) = (256, ms(start)))
        };
        let mut link = Bottleneck::new(megabits * 1_000_000, 1000);
        link.shared = true;
        let report = simulate_on(link, 0.0, vec![run("early", 0), run("late", 30)]);
        // If one took more than its half, it would end long before the other.
        let ratio = seconds(&report.runs[0]) / seconds(&report.runs[1]);
        let wait = mean_wait(&report);
        assert!(
            (0.85..1.15).contains(&ratio) && wait < ms(10),
            "{megabits} Mbit/s, {packets} packets a call: {ratio}, {wait:?}"
        );
    }
}

#[test]
fn marks_keep_a_queue_short_with_no_loss() {
    let on = |marks_above| {
        let mut link = Bottleneck::new(40 * RATE, 1000);
        (link.shared, link.marks_above) = (true, marks_above);
        let mut scenario = Scenario::new(1, vec![job("job", 4, 8000)]);
        (scenario.bottleneck, scenario.network.latency) = (Some(link), Duration::from_micros(10));
        simulate(&scenario)
    };
    let (plain, marking) = (on(None), on(Some(30)));
    let (used, waits) = (
        share(&marking.runs[0]) / 10.0,
        [&plain, &marking].map(mean_wait),
    );
    println!("waits of {waits:?}, {used:.2} of the link");
    assert!(marking.traffic.marked > 0 && marking.traffic.dropped == 0);
    assert!(waits[1] < waits[0] / 3 && used > 0.9, "{waits:?}, {used}");
}

#[test]
fn a_bulk_job_fills_a_slow_link_and_adds_under_a_millisecond_to_a_small_job() {
    const MEGABITS: u64 = 100;
    let small = [sums(1, 8), vec![Step::Compute(ms(1))]]
        .concat()
        .repeat(200);
    let median = |report: &Report| {
        let mut latencies = report.runs[0][0].latencies.clone();
        latencies.sort();
        latencies[latencies.len() / 2]
    };
    // The smallest windows of four ranks on one link are themselves a millisecond of it.
    for (ranks, channels, packets, most) in [
        (1, 1, 6000, 1.0),
        (2, 1, 3000, 1.0),
        (2, 1, 728, 1.0),
        (2, 2, 728, 1.0),
        (4, 1, 728, 1.5),
    ] {
        let small = Run::new("small", 2, &small).with(|process| process.starts_at = ms(100));
        let calls = sums(6000 / usize::from(ranks) / packets, packets * PACKET);
        let bulk =
            Run::new("bulk", ranks, &calls).with(|process| process.offer.channels = channels);
        let mut link = Bottleneck::new(MEGABITS * 1_000_000, 1000);
        link.shared = true;
        let alone = simulate_on(link, 0.0, vec![small.clone()]);
        let beside = simulate_on(link, 0.0, vec![small, bulk]);
        let added = median(&beside) - median(&alone);
        let used =
            f64::from(ranks) * share(&beside.runs[1]) * RATE as f64 / (MEGABITS as f64 * 1e6);
        println!(
            "{ranks} ranks, {channels} channels, {packets} packets: {added:?} more, {used:.2} of the link"
        );
        assert!(beside.runs[0][0].ended_at < beside.runs[1][0].ended_at + ms(100));
        assert!(added < ms(1).mul_f64(most) && used > 0.85);
    }
}
