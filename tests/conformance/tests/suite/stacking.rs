//! Jobs through two levels of real switches.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use wiresum_collective::{Config, Group, Op};
use wiresum_conformance::guest::eventually;
use wiresum_conformance::{
    CheckedSwitch, PACKET_WORDS, PAYLOAD, Testbed, assert_error, check_sum, inside, shell,
};
use wiresum_dataplane::Engine;
use wiresum_lab::{Host, Layout, Network};
use wiresum_protocol::wire::payload_for_mtu;

fn start(engine: Engine, host: Option<&Host>, upstream: Option<&CheckedSwitch>) -> CheckedSwitch {
    let listen = host.map_or(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0), |host| {
        SocketAddrV4::new(host.address(), 9471)
    });
    let mut config = wiresum_dataplane::Config::new(engine, listen);
    config.upstream = upstream.map(|above| above.local_addr().to_string());
    if engine != Engine::Udp {
        config.interfaces = host.unwrap().interfaces().to_vec();
    }
    CheckedSwitch::start(host, &config).unwrap()
}

fn await_no_jobs(switch: &CheckedSwitch) {
    eventually("the jobs are freed", || {
        switch.handle().status().jobs.is_empty()
    });
}

/// Runs a rank for each entry of `switches`, all on `host`.
fn run<T: Send>(
    host: Option<&Host>,
    switches: &[SocketAddrV4],
    work: impl Fn(&mut Group) -> T + Sync,
) -> Vec<T> {
    let rank = |rank: usize| {
        let config = Config::new(&switches[rank].to_string(), "stacked", rank, switches.len());
        work(&mut Group::join(&config).unwrap())
    };
    inside(host, || {
        thread::scope(|scope| {
            let threads: Vec<_> = (0..switches.len())
                .map(|number| scope.spawn(move || rank(number)))
                .collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .collect()
        })
    })
}

fn collectives(group: &mut Group) {
    (0..10).for_each(|salt| check_sum(group, 8, salt).unwrap());
    check_sum(group, 10_000, 0).unwrap();
    let (rank, ranks) = (group.rank(), group.world_size());
    let mut wide = [u64::MAX - rank as u64];
    group.allreduce(&mut wide, Op::Sum).unwrap();
    assert_eq!(
        wide[0],
        (ranks as u64 * (ranks as u64 + 1) / 2).wrapping_neg()
    );
    let mut all = vec![0.0; ranks];
    group.allgather(&[rank as f32], &mut all).unwrap();
    assert!(all.into_iter().eq((0..ranks).map(|rank| rank as f32)));
}

/// The root on the switch's host, two leaves on workers 0 and 1, and worker 2 for the ranks.
/// The network comes first, so that it is dropped after the switches.
fn tree(engines: [Engine; 3]) -> (Network, [CheckedSwitch; 3]) {
    let mut layout = Layout::new(3);
    layout.xdp_on_workers = true;
    let network = Network::build(&layout).unwrap();
    let root = start(engines[0], Some(network.switch()), None);
    let [left, right] =
        [0, 1].map(|leaf| start(engines[1 + leaf], Some(network.worker(leaf)), Some(&root)));
    (network, [root, left, right])
}

fn assert_128_ranks_sum(host: Option<&Host>, [root, left, right]: &[CheckedSwitch; 3]) {
    let switches = [left.local_addr(), right.local_addr()].repeat(64);
    let packets = run(host, &switches, |group| {
        collectives(group);
        group.stats().packets
    });
    for switch in [root, left, right] {
        await_no_jobs(switch);
        assert_eq!(switch.handle().status().counters.completed(), packets[0]);
    }
}

#[test]
fn two_leaves_carry_128_ranks_on_loopback() {
    let root = start(Engine::Udp, None, None);
    let [left, right] = [(); 2].map(|()| start(Engine::Udp, None, Some(&root)));
    assert_128_ranks_sum(None, &[root, left, right]);
}

#[test]
#[ignore = "slow: run by make test-all"]
fn two_leaves_carry_128_ranks_on_every_engine() {
    if !wiresum_testkit::privileged() {
        return;
    }
    for engine in [Engine::AfXdp, Engine::Xdp, Engine::Dpdk] {
        let (network, switches) = tree([engine; 3]);
        assert_128_ranks_sum(Some(network.worker(2)), &switches);
    }
}

#[test]
fn ranks_on_the_root_and_on_unlike_leaves_share_a_job_and_its_errors() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let (network, switches) = tree([Engine::Udp, Engine::Xdp, Engine::Udp]);
    let addresses = switches
        .each_ref()
        .map(|switch| switch.local_addr())
        .repeat(2);
    run(Some(network.worker(2)), &addresses, |group| {
        collectives(group);
        let len = if group.rank() == 4 { 9 } else { 8 };
        assert_error(check_sum(group, len, 0), &["different calls"]);
    });
}

/// A leaf has a lease of its own at the root, which only the answers to its heartbeats renew.
#[test]
fn a_job_through_leaves_of_every_engine_outlives_a_short_timeout() {
    const TIMEOUT: Duration = Duration::from_secs(3);
    thread::scope(|scope| {
        for mut testbed in Testbed::each_stack(&Layout::new(4)) {
            testbed.timeout = TIMEOUT;
            scope.spawn(move || {
                testbed.run(|group| {
                    thread::sleep(2 * TIMEOUT);
                    check_sum(group, 1000, 0).unwrap();
                });
            });
        }
    });
}

#[test]
fn status_names_the_awaited_rank_on_the_root_and_on_its_leaf() {
    let root = start(Engine::Udp, None, None);
    let leaves = [(); 2].map(|()| start(Engine::Udp, None, Some(&root)));
    let awaited = |switch: &CheckedSwitch| -> Vec<u16> {
        let members = switch.handle().status().jobs.remove(0).members;
        members
            .iter()
            .filter(|member| member.awaited)
            .map(|member| member.rank.0)
            .collect()
    };
    run(
        None,
        &[0, 0, 1, 1].map(|leaf| leaves[leaf].local_addr()),
        |group| {
            group.barrier().unwrap();
            let start = Instant::now();
            while group.rank() == 3
                && (awaited(&root), awaited(&leaves[1])) != (vec![2, 3], vec![3])
            {
                assert!(start.elapsed() < Duration::from_secs(60));
                thread::sleep(Duration::from_millis(20));
            }
            if group.rank() == 3 {
                assert!(leaves[0].handle().status().jobs[0].awaits_upstream);
            }
            group.barrier().unwrap();
        },
    );
}

#[test]
fn a_leaf_that_stops_is_named_and_so_are_its_ranks() {
    let root = start(Engine::Udp, None, None);
    let leaf = start(Engine::Udp, None, Some(&root));
    let switches = [root.local_addr(), leaf.local_addr()].map(|address| address.to_string());
    let leaf = Mutex::new(Some(leaf));
    thread::scope(|scope| {
        for (rank, expected) in [(0, "rank 1 of 2 sent nothing"), (1, &switches[1])] {
            let mut config = Config::new(&switches[rank], "j", rank, 2);
            config.timeout = Duration::from_secs(3);
            let leaf = &leaf;
            scope.spawn(move || {
                let mut group = Group::join(&config).unwrap();
                group.barrier().unwrap();
                if rank == 1 {
                    drop(leaf.lock().unwrap().take());
                }
                assert_error(group.barrier(), &[expected]);
            });
        }
    });
}

#[test]
fn a_leaf_follows_its_root_to_a_new_mac_address_and_mtu() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let (network, switches) = tree([Engine::Udp, Engine::AfXdp, Engine::Dpdk]);
    let leaves = [switches[1].local_addr(), switches[2].local_addr()];
    let packets = || {
        let sum = |group: &mut Group| {
            check_sum(group, 100 * PACKET_WORDS, 0).map(|()| group.stats().packets)
        };
        run(Some(network.worker(2)), &leaves, sum)
            .remove(0)
            .unwrap()
    };
    assert_eq!(packets(), 100);
    switches.iter().for_each(await_no_jobs);
    shell(
        network.switch(),
        "ip link set br0 address 02:00:00:00:00:99 mtu 1300",
    );
    for leaf in &network.workers()[..2] {
        shell(leaf, "ip neighbour flush dev eth0 nud all");
    }
    let narrow = payload_for_mtu(1280);
    assert_eq!(packets(), (100 * PAYLOAD).div_ceil(narrow) as u64);
}

#[test]
fn a_draining_leaf_stays_for_a_rank_that_already_waits() {
    let root = start(Engine::Udp, None, None);
    let leaf = start(Engine::Udp, None, Some(&root));
    let rank = |switch: &CheckedSwitch, rank| {
        let mut group = Group::join(&Config::new(&switch.local_addr().to_string(), "j", rank, 2));
        check_sum(group.as_mut().unwrap(), 8, 0).unwrap();
    };
    thread::scope(|scope| {
        let early = scope.spawn(|| rank(&leaf, 0));
        while root.handle().status().jobs.is_empty() && !early.is_finished() {
            thread::sleep(Duration::from_millis(20));
        }
        thread::sleep(Duration::from_millis(200));
        leaf.handle().drain();
        thread::sleep(Duration::from_millis(1500));
        rank(&root, 1);
    });
}
