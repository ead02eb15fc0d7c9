//! Runs that use one job name. No two runs have the same numbers, so the simulator's own check
//! finds a sum that mixes them.

mod common;

use common::{assert_fails, assert_finished, long_program, ms, simulate, sums};
use wiresum_protocol::{JobIdentity, Time};
use wiresum_sim::{Run, Scenario, Step};

/// `runs` on one switch, and with their odd ranks behind a leaf.
fn alone_and_stacked(seed: u64, runs: &[Run]) -> [Scenario; 2] {
    let mut alone = Scenario::new(seed, runs.to_vec());
    alone.network.jitter = ms(2);
    let mut stacked = alone.clone();
    let leaf = stacked.add_leaf(0);
    for process in stacked.runs.iter_mut().flat_map(|run| &mut run.processes) {
        process.switch = leaf * (process.rank.index() % 2);
    }
    [alone, stacked]
}

fn assert_kept_apart(change: fn(&mut JobIdentity)) {
    let mut runs = [(); 2].map(|()| Run::new("a", 2, &sums(5, 8)));
    change(&mut runs[1].identity);
    for scenario in (0..50).flat_map(|seed| alone_and_stacked(seed, &runs)) {
        for outcomes in simulate(&scenario).runs {
            assert_finished(&outcomes, 5);
        }
    }
}

#[test]
fn two_users_who_start_one_name_at_once_get_a_job_each() {
    assert_kept_apart(|identity| identity.user = "bob".to_owned());
}

#[test]
fn two_launches_that_start_one_name_at_once_get_a_job_each() {
    assert_kept_apart(|identity| identity.launch = 7);
}

/// So the two tests above can fail.
#[test]
fn runs_that_start_at_once_with_nothing_to_tell_them_apart_are_found_to_mix() {
    let runs = [(); 2].map(|()| Run::new("a", 2, &sums(5, 8)));
    let scenarios = (0..50).flat_map(|seed| alone_and_stacked(seed, &runs));
    let mut violations = scenarios.filter_map(|scenario| scenario.run().err());
    assert!(violations.any(|violation| violation.what.contains("wrong result")));
}

/// Ten sums, which take a second.
fn short_run(ranks: u16, starts_at: Time) -> Run {
    Run::new("a", ranks, &long_program()[..30])
        .with(|process| (process.starts_at, process.timeout) = (starts_at, ms(10_000)))
}

#[test]
fn a_newcomer_does_not_end_a_job_whose_ranks_pause() {
    // One rank, the only one behind the leaf, and all.
    for (paused, newcomers) in [(0..1, 3), (1..2, 3), (0..3, 3), (1..2, 2)] {
        let mut run = short_run(3, Time::ZERO);
        for process in &mut run.processes[paused] {
            process.program.insert(6, Step::Suspend(ms(6000)));
        }
        let runs = [run, short_run(newcomers, ms(500))];
        for scenario in (0..5).flat_map(|seed| alone_and_stacked(seed, &runs)) {
            let runs = simulate(&scenario).runs;
            runs.iter().for_each(|run| assert_finished(run, 10));
            assert!(runs[0].iter().all(|rank| rank.ended_at > ms(6000)));
            assert!(runs[1].iter().all(|rank| rank.ended_at < ms(3000)));
        }
    }
}

#[test]
fn a_newcomer_is_refused_when_a_paused_rank_comes_back_within_a_second() {
    let mut run = short_run(2, Time::ZERO);
    run.processes[1].program.insert(6, Step::Suspend(ms(700)));
    run.processes.push(run.processes[1].clone());
    run.processes[2].starts_at = ms(300);
    for scenario in alone_and_stacked(0, &[run]) {
        let outcomes = simulate(&scenario).runs.remove(0);
        assert_finished(&outcomes[..2], 10);
        assert_fails(&outcomes[2], ms(1300), "rank 1 is held by a live process");
    }
}

#[test]
fn a_job_that_crashes_again_and_again_starts_each_time_long_before_its_timeout() {
    let run = |attempt: u32| {
        let mut run = short_run(3, ms(2000) * attempt);
        if attempt < 3 {
            run.processes[attempt as usize]
                .program
                .insert(6, Step::Crash);
        }
        run
    };
    for scenario in alone_and_stacked(0, &[0, 1, 2, 3].map(run)) {
        let runs = simulate(&scenario).runs;
        for (attempt, outcomes) in (0..).zip(&runs) {
            let by = ms(2000) * attempt + ms(1300);
            assert!(
                outcomes.iter().all(|rank| rank.joined.unwrap().0 < by),
                "{outcomes:?}"
            );
        }
        assert_finished(&runs[3], 10);
    }
}
