//! Programs that stock Open MPI ends, in one way or another, end with the component too.

use wiresum_testkit::privileged;

use crate::launch::{Job, OpenMpi};
use crate::rig::Running;
use crate::{scenario, switch};

on_both! {
    lengths_on_either_side_of_the_limit_are_an_error,
    other_calls_that_only_some_ranks_offload_are_an_error,
    a_call_that_was_passed_on_never_shifts_the_next_into_its_sum,
    a_rank_that_ends_without_the_call_ends_the_job,
    a_reduce_returns_if_the_root_waits_for_that,
    a_reduce_is_finished_for_a_root_that_only_computes,
    slow_ranks_are_not_taken_for_different_calls,
    a_request_may_be_left_to_finalize,
    ranks_that_cannot_agree_on_the_component_go_on_without,
    spawned_processes_need_not_have_the_component,
}

/// `program` is a name in hangs.c, the odd rank, and the barriers before the calls.
fn job(mpi: &OpenMpi, hosts: &str, program: &str, switch: &Running) -> Job {
    mpi.offloaded(hosts, &format!("hangs {program}")).on(switch)
}

/// Leaves out the runs on several hosts unless they are possible.
fn possible<'a>(runs: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let is_possible = |(hosts, _): &(&str, &str)| !hosts.contains('b') || privileged();
    runs.iter().copied().filter(is_possible).collect()
}

fn assert_errors(mpi: &OpenMpi, runs: &[(&str, &str)], cause: &str) {
    let switch = switch();
    for (hosts, program) in possible(runs) {
        let log = job(mpi, hosts, program, &switch).fail();
        let is_right = log.contains(cause) && !log.contains("wrong result");
        assert!(is_right, "{hosts}, {program}: {log}");
    }
}

fn lengths_on_either_side_of_the_limit_are_an_error(mpi: &OpenMpi) {
    let runs = [
        ("aa", "length 1 1"),
        ("aaa", "length 0 0"),
        ("aabb", "length_with_errors_returned 3 1"),
        ("aa", "length_without_blocking 0 1"),
    ];
    assert_errors(mpi, &runs, "made a call there that is not");
}

fn other_calls_that_only_some_ranks_offload_are_an_error(mpi: &OpenMpi) {
    let runs = [
        ("aa", "type 1 0"),
        ("aa", "operation 0 1"),
        ("aaa", "collective 1 1"),
    ];
    assert_errors(mpi, &runs, "made different calls");
}

fn a_call_that_was_passed_on_never_shifts_the_next_into_its_sum(mpi: &OpenMpi) {
    let runs = [
        ("aa", "length_of_a_reduce 1 1"),
        ("aab", "length_of_a_reduce 1 1"),
    ];
    assert_errors(mpi, &runs, "made different calls");
}

fn a_rank_that_ends_without_the_call_ends_the_job(mpi: &OpenMpi) {
    let runs = [
        ("aa", "zero_length 0 0"),
        ("aab", "finalize 1 1"),
        ("aa", "length_on_a_freed_communicator 1 0"),
    ];
    assert_errors(mpi, &runs, "has reached MPI_Finalize without it");
    let log = job(mpi, "aa", "abort 1 1", &switch()).fail();
    assert!(!log.contains("different calls"), "{log}");
}

fn a_reduce_returns_if_the_root_waits_for_that(mpi: &OpenMpi) {
    let switch = switch();
    let runs = [
        ("aaa", "reduce_then_send 0 1"),
        ("aabb", "reduce_then_send 1 0"),
        ("aa", "crossed_reduces 0 0"),
    ];
    for (hosts, program) in possible(&runs) {
        let before = switch.handle.status().counters.completed();
        let outcome = job(mpi, hosts, program, &switch).run();
        assert!(outcome.warnings().is_empty(), "{}", outcome.log);
        assert!(switch.handle.status().counters.completed() >= before + 2);
    }
}

fn a_reduce_is_finished_for_a_root_that_only_computes(mpi: &OpenMpi) {
    let outcome = job(mpi, "aaa", "late_root 1 0", &switch()).run();
    assert_eq!((outcome.counts(), outcome.warnings()), ((1, 1), vec![]));
}

fn slow_ranks_are_not_taken_for_different_calls(mpi: &OpenMpi) {
    let hosts = if privileged() { "aabb" } else { "aaaa" };
    let switch = Running::start(|config| config.loss = 0.05);
    let outcome = job(mpi, hosts, "stragglers 0 0", &switch).run();
    assert_eq!((outcome.counts(), outcome.warnings()), ((24, 16), vec![]));
}

fn a_request_may_be_left_to_finalize(mpi: &OpenMpi) {
    let outcome = job(mpi, "aaa", "never_waited_for 0 0", &switch()).run();
    assert!(!outcome.log.contains("MPI_FINALIZE"), "{}", outcome.log);
}

fn ranks_that_cannot_agree_on_the_component_go_on_without(mpi: &OpenMpi) {
    let switch = switch();
    let job = || scenario(mpi, "aaa", "basics", &switch);
    let cases = [
        (
            job()
                .set("pmix_base_collect_data", "0")
                .on_rank(1, "export OMPI_MCA_coll=^wiresum"),
            "cannot learn whether all have the component",
        ),
        (
            job().on_rank(2, "export OMPI_MCA_coll_wiresum_max_bytes=1"),
            "ranks 0 and 2 differ in their coll_wiresum parameters",
        ),
    ];
    for (job, cause) in cases {
        let outcome = job.run();
        let warnings = outcome.warnings();
        let is_right = warnings.len() == 1 && warnings[0].contains(cause);
        assert!(is_right, "{}", outcome.log);
        assert_eq!(outcome.counts(), (0, 43));
    }
}

fn spawned_processes_need_not_have_the_component(mpi: &OpenMpi) {
    let switch = switch();
    let job = job(mpi, "aa", "spawn 0 1", &switch);
    // Shared memory does not reach another job's processes.
    assert_eq!(job.over_tcp().run().counts().0, 1);
}
