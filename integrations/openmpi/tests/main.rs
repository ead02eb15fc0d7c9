//! The component under stock `mpirun`. Each check runs on the system's Open MPI, and among the
//! slow tests on Open MPI 5.

#[path = "../../c/tests/harness/mod.rs"]
mod harness;
mod launch;

use std::net::UdpSocket;
use std::process::Command;
use std::time::Duration;

use harness::{source, spawn_switch, spawn_switchml, succeed};
use launch::{Mpirun, OpenMpi, Outcome};
use wiresum_collective::{Config, Group};
use wiresum_dataplane::RunningSwitch;
use wiresum_testkit::privileged;

macro_rules! on_both {
    ($($check:ident,)*) => {
        mod system {
            $(#[test]
            fn $check() {
                crate::OpenMpi::system().map(super::$check);
            })*
        }

        mod five {
            $(#[test]
            #[ignore = "slow: run by make test-all"]
            fn $check() {
                crate::OpenMpi::five().map(super::$check);
            })*
        }
    };
}

mod hangs;

on_both! {
    every_type_and_operation_gives_the_stock_result_with_and_without_loss,
    ranks_of_a_host_give_the_stock_result_and_join_as_one,
    calls_threads_and_other_traffic_all_move,
    what_the_switch_cannot_do_exactly_falls_back,
    the_size_limit_counts_what_a_call_costs_on_its_switch,
    reduces_are_offloaded_on_request_where_each_rank_has_joined,
    ranks_meet_though_their_users_differ,
    large_float_sums_are_offloaded_only_on_request,
    one_host_is_left_alone_by_default,
    many_communicators_take_few_jobs_and_a_busy_one_gets_its_own,
    without_a_switch_for_every_rank_all_go_on_and_one_warns,
    without_the_component_on_every_rank_all_go_on_and_one_warns,
    switchml_serves_one_communicator_of_all_ranks_and_the_others_fall_back,
    a_dead_rank_is_named,
    a_dead_rank_is_named_wherever_it_stands_on_its_host,
    different_calls_are_an_error_on_every_rank,
}

fn switch() -> RunningSwitch {
    spawn_switch(|_| ())
}

fn scenario(mpi: &OpenMpi, hosts: &str, name: &str, switch: &RunningSwitch) -> Mpirun {
    mpi.offloaded(hosts, &format!("scenarios {name}"))
        .on(switch)
}

/// Runs the job, and returns too the world size of each job in the fullest status that was seen.
fn run_and_poll_status(job: Mpirun, switch: &RunningSwitch) -> (Outcome, Vec<u16>) {
    std::thread::scope(|scope| {
        let run = scope.spawn(|| job.run());
        let mut fullest = Vec::new();
        while !run.is_finished() {
            let jobs = switch.handle().status().jobs;
            if jobs.len() > fullest.len() {
                fullest = jobs.iter().map(|job| job.world_size).collect();
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        (run.join().unwrap(), fullest)
    })
}

fn loopback_payload() -> u16 {
    let switch = switch();
    let _group = Group::join(&Config::new(
        &switch.local_addr().to_string(),
        "probe",
        0,
        1,
    ))
    .unwrap();
    switch.handle().status().jobs[0].params.unwrap().payload
}

fn compare_datatypes(mpi: &OpenMpi, hosts: &str, leaders: u16, losses: &[f64]) {
    let program = format!("datatypes {leaders} {}", loopback_payload());
    let stock = mpi.job(&"a".repeat(hosts.len()), &program).run().printed;
    let calls: u64 = stock.lines().last().unwrap().parse().unwrap();
    assert!(calls > 1900, "{calls}");
    for &loss in losses {
        let switch = spawn_switch(|config| config.loss = loss);
        let job = mpi.offloaded(hosts, &program).on(&switch);
        let (ours, jobs) = run_and_poll_status(job.set("coll_wiresum_max_bytes", "65536"), &switch);
        for (ours, stock) in ours.printed.lines().zip(stock.lines()) {
            assert_eq!(ours, stock, "with a loss of {loss}");
        }
        assert_eq!((ours.counts(), jobs), ((calls, 0), vec![leaders]));
        // The seven lengths take 1, 1, 1, 1, 2, 2 and 3 packets.
        assert_eq!(
            switch.handle().status().counters.completed(),
            calls / 7 * 11
        );
    }
}

fn every_type_and_operation_gives_the_stock_result_with_and_without_loss(mpi: &OpenMpi) {
    compare_datatypes(mpi, "aaa", 3, &[0.0, 0.02]);
}

fn ranks_of_a_host_give_the_stock_result_and_join_as_one(mpi: &OpenMpi) {
    if privileged() {
        compare_datatypes(mpi, "abaaa", 2, &[0.01]);
    }
}

fn calls_threads_and_other_traffic_all_move(mpi: &OpenMpi) {
    let switch = switch();
    for hosts in ["aaaa", "abba"] {
        if hosts != "aaaa" && !privileged() {
            return;
        }
        let counts = |name| scenario(mpi, hosts, name, &switch).run().counts();
        assert_eq!(counts("communicators"), (22, 0));
        assert_eq!(counts("special_floats"), (3, 0));
        // Nonblocking calls are offloaded only where each rank has joined.
        if hosts == "aaaa" {
            assert_eq!(counts("basics"), (43, 0));
            assert_eq!(counts("early_free"), (2, 0));
            assert_eq!(counts("threads"), (180, 0));
            assert!(matches!(counts("progress"), (4.., 0)));
        } else {
            assert_eq!(counts("basics"), (3, 40));
            assert_eq!(counts("threads"), (90, 90));
            assert!(matches!(counts("progress"), (3.., 1)));
        }
    }
    assert!(switch.handle().status().jobs.is_empty());
}

fn what_the_switch_cannot_do_exactly_falls_back(mpi: &OpenMpi) {
    let outcome = scenario(mpi, "aaaa", "fallbacks", &switch()).run();
    assert_eq!(outcome.counts(), (6, 5));
}

fn the_size_limit_counts_what_a_call_costs_on_its_switch(mpi: &OpenMpi) {
    let (flat, root, switchml) = (switch(), switch(), spawn_switchml());
    let leaf = spawn_switch(|config| config.upstream = Some(root.local_addr().to_string()));
    // Two nodes. The third rank has no group, and learns from the others what the switch does.
    let hosts = if privileged() { "aba" } else { "aa" };
    let cases = [
        (&flat, 1200, 6),
        (&flat, 1208, 0),
        // The sum of doubles costs twice its bytes.
        (&leaf, 608, 5),
        (&leaf, 600, 6),
        // So do all but the integer sums, of which the wide one costs one and a half times.
        (&switchml, 808, 1),
        (&switchml, 800, 2),
        (&switchml, 600, 6),
    ];
    for (switch, bytes, offloaded) in cases {
        let job = scenario(mpi, hosts, &format!("sizes {bytes}"), switch);
        let counts = job.set("coll_wiresum_max_bytes", "1200").run().counts();
        assert_eq!(counts, (1 + offloaded, 6 - offloaded), "{bytes} bytes");
    }
    // By default, four nodes may fill three packets.
    for (bytes, offloaded) in [(4296, 6), (4304, 0)] {
        let counts = scenario(mpi, "aaaa", &format!("sizes {bytes}"), &flat)
            .run()
            .counts();
        assert_eq!(counts, (1 + offloaded, 6 - offloaded), "{bytes} bytes");
    }
}

fn reduces_are_offloaded_on_request_where_each_rank_has_joined(mpi: &OpenMpi) {
    let switch = spawn_switch(|config| config.loss = 0.02);
    let counts = |hosts, reduce| {
        let job = scenario(mpi, hosts, "reduces", &switch);
        let outcome = job.set("coll_wiresum_reduce", reduce).run();
        assert!(outcome.warnings().is_empty(), "{}", outcome.log);
        outcome.counts()
    };
    assert_eq!(counts("aaa", "0"), (1, 0));
    assert_eq!(counts("aaa", "1"), (301, 2));
    assert!(!privileged() || counts("aba", "1") == (1, 302));
}

fn ranks_meet_though_their_users_differ(mpi: &OpenMpi) {
    let switch = switch();
    let job = scenario(mpi, "aaa", "basics", &switch).env("WIRESUM_USER", "ada");
    let outcome = job.on_rank(0, "export WIRESUM_USER=grâce-à-é").run();
    assert_eq!((outcome.counts(), outcome.warnings()), ((43, 0), vec![]));
}

fn large_float_sums_are_offloaded_only_on_request(mpi: &OpenMpi) {
    let switch = switch();
    let job = |hosts| scenario(mpi, hosts, "large_floats", &switch);
    let opted_in = |hosts| job(hosts).set("coll_wiresum_block_floats", "1").run();
    assert_eq!(job("aaa").run().counts(), (1, 2));
    assert_eq!(opted_in("aaa").counts(), (3, 0));
    assert!(!privileged() || opted_in("aba").counts() == (2, 1));
}

fn one_host_is_left_alone_by_default(mpi: &OpenMpi) {
    let switch = switch();
    let job = scenario(mpi, "aa", "basics", &switch);
    let outcome = job.set("coll_wiresum_single_host", "0").run();
    assert_eq!((outcome.counts(), outcome.warnings()), ((0, 43), vec![]));
    assert_eq!(switch.handle().status().counters.completed(), 0);
}

fn many_communicators_take_few_jobs_and_a_busy_one_gets_its_own(mpi: &OpenMpi) {
    let switch = switch();
    let (outcome, jobs) =
        run_and_poll_status(scenario(mpi, "aa", "many_communicators", &switch), &switch);
    // 64 join at once. The last does after its first call and 999 more.
    assert_eq!(outcome.counts().0, 64 + 100);
    assert!(jobs.len() <= 16 && outcome.warnings().is_empty());
}

fn without_a_switch_for_every_rank_all_go_on_and_one_warns(mpi: &OpenMpi) {
    let (good, full) = (switch(), spawn_switch(|config| config.max_jobs = 1));
    let _holder =
        Group::join(&Config::new(&full.local_addr().to_string(), "holder", 0, 1)).unwrap();
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let misdirected = format!("export WIRESUM_SWITCH={}", silent.local_addr().unwrap());
    let job = |name, switch| scenario(mpi, "aaaa", name, switch);
    let cases = [
        (job("communicators", &full), "the switch is full"),
        (
            job("basics", &good).on_rank(2, &misdirected),
            "rank 2: no switch answered",
        ),
        (
            job("basics", &good).on_rank(3, "export WIRESUM_TIMEOUT=x"),
            "rank 3: WIRESUM_TIMEOUT",
        ),
        (
            job("basics", &good).on_rank(2, "export WIRESUM_KEY_FILE="),
            "rank 2: WIRESUM_KEY_FILE is empty",
        ),
        (
            job("communicators", &good).on_rank(1, "unset WIRESUM_SWITCH"),
            "rank 1: WIRESUM_SWITCH is not set",
        ),
    ];
    for (job, cause) in cases {
        let outcome = job.run();
        let warnings = outcome.warnings();
        assert_eq!(warnings.len(), 1, "{}", outcome.log);
        assert!(warnings[0].contains(cause), "{}", outcome.log);
    }
}

fn switchml_serves_one_communicator_of_all_ranks_and_the_others_fall_back(mpi: &OpenMpi) {
    let switch = spawn_switchml();
    let completed = || switch.handle().status().counters.completed();
    for (hosts, name, counts) in [
        ("aaa", "basics", (43, 0)),
        // The first duplicate has the switch, and neither the halves nor the second take it.
        ("aaaa", "communicators", (11, 11)),
        ("abba", "communicators", (11, 11)),
        // The first communicator joins at once, and the last after 1,000 calls.
        ("aa", "many_communicators", (1 + 100, 39 + 199 + 1000)),
    ] {
        if !hosts.contains('b') || privileged() {
            let before = completed();
            let outcome = scenario(mpi, hosts, name, &switch).run();
            assert_eq!((outcome.counts(), outcome.warnings()), (counts, vec![]));
            assert!(completed() >= before + counts.0, "{name}");
        }
    }
}

fn assert_goes_on_without(job: Mpirun, rank: usize) {
    let outcome = job.on_rank(rank, "export OMPI_MCA_coll=^wiresum").run();
    let (warnings, cause) = (outcome.warnings(), format!("rank {rank} has not loaded"));
    assert!(
        warnings.len() == 1 && warnings[0].contains(&cause),
        "{}",
        outcome.log
    );
}

fn without_the_component_on_every_rank_all_go_on_and_one_warns(mpi: &OpenMpi) {
    let switch = switch();
    assert_goes_on_without(scenario(mpi, "aaa", "basics", &switch), 0);
    assert_goes_on_without(scenario(mpi, "aaaa", "communicators", &switch), 2);
}

fn assert_all_fail(mpi: &OpenMpi, hosts: &str, name: &str, survivors: usize, cause: &str) {
    let switch = switch();
    let mut job = scenario(mpi, hosts, name, &switch).env("WIRESUM_TIMEOUT", "2");
    if !hosts.contains('b') {
        job = job.env("ALL_JOIN", "1");
    }
    let lines = job.first_lines(survivors);
    let named = lines.iter().filter(|line| line.contains(cause));
    assert_eq!(named.count(), survivors, "{hosts}, {name}: {lines:#?}");
}

fn a_dead_rank_is_named(mpi: &OpenMpi) {
    assert_all_fail(
        mpi,
        "aaa",
        "death 2",
        2,
        "rank 2 of MPI_COMM_WORLD sent nothing",
    );
}

fn a_dead_rank_is_named_wherever_it_stands_on_its_host(mpi: &OpenMpi) {
    // Its host's leader, an inner rank of the host's tree, and a leaf below that one.
    for (fault, rank) in [("death", 2), ("death", 4), ("freeze", 5)] {
        if privileged() {
            let cause = format!("rank {rank} of MPI_COMM_WORLD");
            assert_all_fail(mpi, "aabbbb", &format!("{fault} {rank}"), 5, &cause);
        }
    }
}

fn different_calls_are_an_error_on_every_rank(mpi: &OpenMpi) {
    assert_all_fail(mpi, "aa", "mismatch 1", 2, "made different calls");
    if privileged() {
        assert_all_fail(mpi, "aab", "mismatch 1", 3, "made different calls");
    }
}

/// With one rank on each host, han hands its calls on. Open MPI 5 starts no hosts over loopback.
#[test]
fn two_hosts_are_offloaded_with_han_below_or_above() {
    let Some(mpi) = OpenMpi::system() else { return };
    let (version, _) = succeed(Command::new("mpirun").arg("--version"));
    if wiresum_testkit::require(version.contains(" 4.1."), "Open MPI 4.1") && privileged() {
        let switch = switch();
        let counts = |name, priority| {
            let job = scenario(mpi, "aa", name, &switch).on_two_hosts();
            job.set("coll_han_priority", priority).run().counts()
        };
        assert_eq!(counts("fallbacks", "50"), (6, 5));
        assert!(matches!(counts("barrier", "100"), (1.., 0)));
        assert!(matches!(counts("basics", "50"), (43.., _)));
        assert_goes_on_without(scenario(mpi, "aa", "basics", &switch).on_two_hosts(), 1);
        let reduces = scenario(mpi, "aa", "reduces", &switch).on_two_hosts();
        let reduces = reduces.set("coll_han_priority", "50");
        let outcome = reduces.set("coll_wiresum_reduce", "1").run();
        assert!(matches!(outcome.counts(), (301.., _)), "{}", outcome.log);
    }
}

#[test]
fn the_declared_layouts_are_those_of_the_internal_headers() {
    let Some(mpi) = OpenMpi::system() else { return };
    assert!(
        !mpi.build_log.contains("ompi_subset.h"),
        "{}",
        mpi.build_log
    );
    let (pmix, _) = succeed(Command::new("pkg-config").args(["--cflags", "pmix"]));
    let layouts = |headers| {
        let (mut mpicc, program) = (Command::new("mpicc"), mpi.built.join("layout"));
        mpicc.args(pmix.split_whitespace()).args([headers, "-o"]);
        succeed(mpicc.arg(&program).arg(source("openmpi/tests/layout.c")));
        succeed(&mut Command::new(program)).0
    };
    assert_eq!(
        layouts("-UHAVE_OMPI_HEADERS"),
        layouts("-DHAVE_OMPI_HEADERS")
    );
}

#[test]
#[ignore = "slow: run by make test-all"]
fn each_open_mpi_loads_the_component_that_the_other_built() {
    if let (Some(system), Some(five)) = (OpenMpi::system(), OpenMpi::five()) {
        let switch = switch();
        for (runs, built) in [(system, five), (five, system)] {
            let job = runs.job("aaa", "scenarios basics").on(&switch);
            assert_eq!(job.with_component(&built.built).run().counts(), (43, 0));
        }
    }
}
