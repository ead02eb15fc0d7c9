//! A SwitchML launch that fails says why, and the next of the same name runs.

use std::net::{SocketAddrV4, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use wiresum_collective::switchml::loopback_address;
use wiresum_collective::{Config, Endpoint, Error, Group, Protocol};
use wiresum_conformance::{Testbed, assert_error, check_sum};
use wiresum_netio::grpc::client::{CallError, Channel};
use wiresum_netio::grpc::messages::{
    self, BarrierRequest, BroadcastRequest, BroadcastResponse, UdpSessionRequest,
    UdpSessionResponse,
};
use wiresum_protocol::switchml::WORKER_PORT;

/// That of `Testbed::run`.
const JOB: &str = "test";

fn testbed() -> Testbed {
    Testbed::loopback_with(Protocol::SwitchMl, 3, 0.0)
}

/// Joins all at once, and shows that none has waited for its timeout.
fn launch(configs: &[Config]) -> Vec<Result<Group, Error>> {
    let start = Instant::now();
    let endpoints = Vec::from_iter(configs.iter().map(|it| Endpoint::open(it).unwrap()));
    let outcomes = thread::scope(|scope| {
        let join = |(endpoint, config): (Endpoint, _)| {
            scope.spawn(move || endpoint.join_as(config, || true))
        };
        let ranks = Vec::from_iter(endpoints.into_iter().zip(configs).map(join));
        ranks.into_iter().map(|it| it.join().unwrap()).collect()
    });
    assert!(start.elapsed() < configs[0].timeout / 2);
    outcomes
}

fn assert_next_launch_runs(testbed: &Testbed) {
    testbed.run(|group| check_sum(group, 1000, 0).unwrap());
}

#[test]
fn ranks_that_do_not_make_a_job_all_fail_with_the_cause() {
    let testbed = testbed();
    for (last, cause) in [
        (testbed.config(JOB, 1, 3), "two processes claim rank 1"),
        (testbed.config(JOB, 0, 3), "two processes claim rank 0"),
        (testbed.config(JOB, 2, 4), "has a world size of"),
        (testbed.config("other", 2, 3), "name different jobs"),
    ] {
        let configs = [testbed.config(JOB, 0, 3), testbed.config(JOB, 1, 3), last];
        for outcome in launch(&configs) {
            assert_error(outcome, &[cause]);
        }
        assert_next_launch_runs(&testbed);
    }
}

#[test]
fn a_rank_whose_port_is_taken_is_named() {
    let testbed = testbed();
    let holder = UdpSocket::bind((loopback_address(testbed.address(), 9), WORKER_PORT)).unwrap();
    let mut configs = [0, 1, 2].map(|rank| testbed.config(JOB, rank, 3));
    configs[1].source_address = Some(loopback_address(testbed.address(), 9));
    for outcome in launch(&configs) {
        assert_error(outcome, &["rank 1 could not open its port"]);
    }
    drop(holder);
    assert_next_launch_runs(&testbed);
}

#[test]
fn a_rank_that_hangs_up_ends_the_wait_of_the_others() {
    let testbed = testbed();
    let outcomes = testbed.on_workers(|rank| {
        let endpoint = Endpoint::open(&testbed.config(JOB, rank, 4)).unwrap();
        let start = Instant::now();
        let stays = || rank != 1 || start.elapsed() < Duration::from_secs(1);
        endpoint.join_while(JOB, rank, 4, stays)
    });
    for (outcome, cause) in outcomes
        .into_iter()
        .zip(["rank 1 left", "given up", "rank 1 left"])
    {
        assert_error(outcome, &[cause]);
    }
    assert_next_launch_runs(&testbed);
}

#[test]
fn ranks_that_still_wait_give_their_ports_to_the_next_launch() {
    let testbed = &testbed();
    thread::scope(|scope| {
        let join = |rank| scope.spawn(move || testbed.join(&testbed.config(JOB, rank, 3)));
        let waiting = [0, 1].map(join);
        thread::sleep(Duration::from_millis(1500));
        assert_next_launch_runs(testbed);
        for rank in waiting {
            assert_error(rank.join().unwrap(), &["this launch gives way"]);
        }
    });
}

#[test]
fn the_next_launch_outlasts_ranks_that_wait_in_a_sum_for_a_dead_one() {
    let mut testbed = testbed();
    testbed.timeout = Duration::from_secs(2);
    let mut groups =
        testbed.on_workers(|rank| testbed.join(&testbed.config(JOB, rank, 3)).unwrap());
    drop(groups.remove(1));
    thread::scope(|scope| {
        let sum = |mut group| scope.spawn(move || check_sum(&mut group, 1000, 1));
        let survivors = Vec::from_iter(groups.into_iter().map(sum));
        let awaited = || {
            let members = testbed.handle().status().jobs.remove(0).members;
            Vec::from_iter(members.iter().map(|it| it.awaited))
        };
        while awaited() != [false, true, false] {
            assert!(!survivors[0].is_finished());
            thread::sleep(Duration::from_millis(1));
        }
        assert_next_launch_runs(&testbed);
        for rank in survivors {
            assert_error(rank.join().unwrap(), &["waits for rank 1"]);
        }
    });
}

/// The calls of one of SwitchML's own clients, in a job of 3. Returns its session's id.
fn own_client(testbed: &Testbed, rank: u32, value: u64) -> Result<u64, CallError> {
    let port = testbed.controller().unwrap().port();
    let (controller, mut stays) = (SocketAddrV4::new(*testbed.address().ip(), port), || true);
    let mut channel = Channel::open(controller, testbed.timeout, &mut stays)?;
    let num_workers = 3;
    let request = BroadcastRequest {
        value,
        rank,
        num_workers,
        root: 0,
    };
    let (BroadcastResponse { value }, _) = channel.call(messages::BROADCAST, &request)?;
    let request = UdpSessionRequest {
        session_id: value,
        rank,
        num_workers,
        ipv4: loopback_address(testbed.address(), rank as usize).to_bits(),
        ..UdpSessionRequest::default()
    };
    for is_its_turn in [rank == 0, rank != 0] {
        if is_its_turn {
            channel.call::<UdpSessionResponse>(messages::UDP_SESSION, &request)?;
        }
        channel.call::<()>(messages::BARRIER, &BarrierRequest { num_workers })?;
    }
    Ok(value)
}

#[test]
fn a_failed_launch_of_switchmls_own_clients_blocks_neither_them_nor_ours() {
    let mut testbed = testbed();
    testbed.timeout = Duration::from_millis(500);
    for outcome in testbed
        .on_workers(|rank| (rank < 2).then(|| own_client(&testbed, rank as u32, 1)))
        .into_iter()
        .flatten()
    {
        assert_error(outcome, &["of 3 did not join"]);
    }
    testbed.timeout = Duration::from_secs(30);
    let sessions = testbed.on_workers(|rank| own_client(&testbed, rank as u32, 2 + rank as u64));
    assert_eq!(sessions, [Ok(2), Ok(2), Ok(2)]);
    assert_eq!(testbed.handle().status().jobs[0].members.len(), 3);
    assert_next_launch_runs(&testbed);
}
