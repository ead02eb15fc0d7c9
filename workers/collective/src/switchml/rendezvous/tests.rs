use std::time::Duration;

use wiresum_netio::grpc::messages::JoinRequest;

use super::model::{Model, Outcome, Process, TIMEOUT};

const SEEDS: u64 = 70;

/// Its ranks start within 300 ms, in any order.
fn launch_of(model: &mut Model, ranks: &[u32], num_workers: u32) -> Vec<Process> {
    let process = |(&rank, ipv4)| Process {
        request: JoinRequest {
            job: 7,
            rank,
            num_workers,
            ipv4,
            has_port: 1,
        },
        delay: Duration::from_millis(model.below(300) as u64),
        calls: usize::MAX,
    };
    ranks.iter().zip(1..).map(process).collect()
}

/// Returns how long it took.
fn assert_next_launch_runs(model: &mut Model, ranks: u32, case: &str) -> Duration {
    let (launch, start) = (
        launch_of(model, &Vec::from_iter(0..ranks), ranks),
        model.now,
    );
    let outcomes = model.launch(&launch);
    let is_one_job = outcomes.iter().all(|it| it.is_ok() && *it == outcomes[0]);
    assert!(is_one_job, "{case}: {outcomes:?}");
    model.now - start
}

fn assert_all_fail(outcomes: &[Outcome], cause: &str) {
    let has_cause = |it: &Outcome| it.as_ref().is_err_and(|it| it.contains(cause));
    assert!(outcomes.iter().all(has_cause), "{cause}: {outcomes:?}");
}

#[test]
fn ranks_that_meet_and_do_not_fit_all_fail_at_once_and_leave_nothing() {
    type Change = fn(&mut JoinRequest);
    let cases: [(Change, &str); 3] = [
        (|it| it.job = 8, "ranks 0 and 2 name different jobs"),
        (|it| it.ipv4 = 2, "ranks 1 and 2 both have the address"),
        (|it| it.has_port = 0, "rank 2 could not open its port"),
    ];
    for (change, cause) in cases {
        let mut model = Model::new(1);
        let mut launch = launch_of(&mut model, &[0, 1, 2], 3);
        change(&mut launch[2].request);
        assert_all_fail(&model.launch(&launch), cause);
        assert!(model.is_clean() && model.now < Duration::from_secs(1));
    }
}

#[test]
fn doubled_and_missing_ranks_and_a_wrong_world_size_leave_nothing() {
    let cases: [(&[u32], u32); 7] = [
        (&[0, 1, 1, 2], 3),
        (&[0, 0, 1, 2], 3),
        (&[0, 1, 1], 3),
        (&[0, 1], 3),
        (&[1, 2], 3),
        (&[0, 1, 2], 2),
        (&[0, 1, 2], 4),
    ];
    for (seed, (ranks, first_size)) in (0..SEEDS).zip(cases.iter().cycle()) {
        let case = format!("seed {seed}, ranks {ranks:?}, the first of {first_size}");
        let mut model = Model::new(seed);
        let mut launch = launch_of(&mut model, ranks, 3);
        launch[0].request.num_workers = *first_size;
        let outcomes = model.launch(&launch);
        // With a rank too many, three can make a job.
        assert!(
            ranks.len() > 3 || outcomes.iter().all(Result::is_err),
            "{case}"
        );
        assert!(model.is_clean() && model.now < 2 * TIMEOUT, "{case}");
        assert!(assert_next_launch_runs(&mut model, 3, &case) < Duration::from_secs(1));
    }
}

#[test]
fn the_launch_after_one_that_was_killed_at_any_call_clears_up_and_runs() {
    let mut dirty = 0;
    for seed in 0..5 * SEEDS {
        let mut model = Model::new(seed);
        let ranks = 2 + model.below(4) as u32;
        let mut launch = launch_of(&mut model, &Vec::from_iter(0..ranks), ranks);
        let calls = model.below(2 * ranks as usize + 5);
        for process in &mut launch {
            process.calls = calls + model.below(2);
        }
        model.launch(&launch);
        dirty += u64::from(!model.is_clean());
        let ranks = 1 + model.below(5) as u32;
        let took = assert_next_launch_runs(&mut model, ranks, &format!("seed {seed}"));
        assert!(took < Duration::from_secs(10), "seed {seed}: {took:?}");
    }
    assert!(dirty > SEEDS, "only {dirty} launches left anything");
}

#[test]
fn those_that_outlive_a_killed_rank_clear_up_after_it() {
    for calls in 0..10 {
        let mut model = Model::new(calls as u64);
        let mut launch = launch_of(&mut model, &[0, 1, 2], 3);
        launch[calls % 3].calls = calls;
        let outcomes = model.launch(&launch);
        assert!(outcomes[calls % 3].is_err());
        assert!(model.is_clean(), "killed after {calls} calls");
    }
}

#[test]
fn a_rank_that_is_late_is_waited_for() {
    for tenths in (0..250).step_by(7) {
        let mut model = Model::new(tenths);
        let mut launch = launch_of(&mut model, &[0, 1, 2], 3);
        launch[tenths as usize % 3].delay = Duration::from_millis(100 * tenths);
        let outcomes = model.launch(&launch);
        assert!(outcomes.iter().all(Result::is_ok), "{tenths}: {outcomes:?}");
    }
}
