//! Programs that stock Open MPI ends, in one way or another, end with the component too.

use wiresum_dataplane::RunningSwitch;
use wiresum_testkit::privileged;

use crate::harness::spawn_switch;
use crate::launch::{Mpirun, OpenMpi};
use crate::{scenario, switch};

on_both! {
    lengths_on_either_side_of_the_limit_are_an_error,
    other_calls_that_only_some_ranks_offload_are_an_error,
    a_mismatch_ends_the_job_though_the_rank_that_fell_back_has_moved_on,
    reduces_on_either_side_of_the_limit_are_an_error,
    a_rank_may_wait_outside_mpi_after_a_reduce,
    a_rank_may_wait_outside_mpi_during_an_iallreduce,
    slow_ranks_are_not_taken_for_different_calls,
    a_request_may_be_left_to_finalize,
    ranks_that_cannot_agree_on_the_component_go_on_without,
    spawned_processes_need_not_have_the_component,
}

/// `program` is a name in hangs.c, the odd rank, and the barriers before the calls.
fn job(mpi: &OpenMpi, hosts: &str, program: &str, switch: &RunningSwitch) -> Mpirun {
    mpi.offloaded(hosts, &format!("hangs {program}")).on(switch)
}

fn stock(mpi: &OpenMpi, hosts: &str, program: &str) -> Mpirun {
    mpi.job(hosts, &format!("hangs {program}"))
}

/// Several hosts take root.
fn is_possible(hosts: &str) -> bool {
    !hosts.contains('b') || privileged()
}

fn assert_errors(mpi: &OpenMpi, runs: &[(&str, &str)], cause: &str) {
    let switch = switch();
    for (hosts, program) in runs.iter().filter(|(hosts, _)| is_possible(hosts)) {
        let log = job(mpi, hosts, program, &switch).fail();
        assert!(log.contains(cause), "{hosts}, {program}: {log}");
    }
}

fn lengths_on_either_side_of_the_limit_are_an_error(mpi: &OpenMpi) {
    let runs = [
        ("aa", "length 1 1"),
        ("aaa", "length 0 0"),
        ("aabb", "length_with_errors_returned 3 1"),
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

fn a_mismatch_ends_the_job_though_the_rank_that_fell_back_has_moved_on(mpi: &OpenMpi) {
    let switch = switch();
    let programs = [
        "freed_after_reduce 1 0",
        "freed_after_iallreduce 1 0",
        "length_without_blocking 1 1",
    ];
    for program in programs {
        stock(mpi, "aa", program).fail();
        let log = job(mpi, "aa", program, &switch).fail();
        // Open MPI ends the first by itself, and often loses its own message.
        let is_ours = log.contains("made different calls");
        assert_eq!(is_ours, program != programs[0], "{program}: {log}");
    }
    let runs = [("aaa", "length_without_blocking_with_errors_returned 1 1")];
    assert_errors(mpi, &runs, "has an MPI_Iallreduce that is not offloaded");
}

fn reduces_on_either_side_of_the_limit_are_an_error(mpi: &OpenMpi) {
    let switch = switch();
    // The rank that falls back is the root, and then another.
    for program in ["length_of_a_reduce 0 1", "length_of_a_reduce 1 1"] {
        let job = job(mpi, "aa", program, &switch);
        let log = job.set("coll_wiresum_reduce", "1").fail();
        assert!(log.contains("made different calls"), "{program}: {log}");
    }
}

fn a_rank_may_wait_outside_mpi_after_a_reduce(mpi: &OpenMpi) {
    let program = "reduce_then_wait_outside 1 1";
    stock(mpi, "aa", program).run();
    let switch = spawn_switch(|config| config.loss = 0.05);
    for (reduce, counts) in [("0", (1, 0)), ("1", (21, 0))] {
        let job = job(mpi, "aa", program, &switch);
        let outcome = job.set("coll_wiresum_reduce", reduce).run();
        assert_eq!((outcome.counts(), outcome.warnings()), (counts, vec![]));
    }
}

fn a_rank_may_wait_outside_mpi_during_an_iallreduce(mpi: &OpenMpi) {
    let switch = spawn_switch(|config| config.loss = 0.05);
    let program = |barriers| format!("iallreduce_then_wait_outside 1 {barriers}");
    stock(mpi, "aaaa", &program(1)).run();
    // With a job, before the negotiation, and as the leader of a host.
    let runs = [
        ("aaaa", 1, (51, 0)),
        ("aaaa", 0, (0, 50)),
        ("abab", 1, (1, 50)),
    ];
    for (hosts, barriers, counts) in runs {
        if is_possible(hosts) {
            let outcome = job(mpi, hosts, &program(barriers), &switch).run();
            assert_eq!((outcome.counts(), outcome.warnings()), (counts, vec![]));
        }
    }
}

fn slow_ranks_are_not_taken_for_different_calls(mpi: &OpenMpi) {
    let switch = spawn_switch(|config| config.loss = 0.05);
    let run = |hosts| {
        let outcome = job(mpi, hosts, "stragglers 0 0", &switch).run();
        assert!(outcome.warnings().is_empty(), "{}", outcome.log);
        outcome.counts()
    };
    assert_eq!(run("aaa"), (8, 10));
    assert!(!privileged() || run("aabb") == (6, 12));
}

fn a_request_may_be_left_to_finalize(mpi: &OpenMpi) {
    let outcome = job(mpi, "aaa", "never_waited_for 0 1", &switch()).run();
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
