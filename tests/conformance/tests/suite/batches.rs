//! The `udp` engine and transport on paths that lose or mangle batches, from the start or midway.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use wiresum_collective::{Config, Group, Transport};
use wiresum_conformance::guest::Nics;
use wiresum_conformance::{PAYLOAD, Testbed, check_sum, shell};
use wiresum_dataplane::Engine;
use wiresum_lab::{Host, Layout, Network};
use wiresum_netio::{RecvBuffer, UdpServer, sleep_until_readable};
use wiresum_protocol::switch::{Peer, Replies};
use wiresum_protocol::wire::{MAX_DATAGRAM, MAX_PAYLOAD};

/// Of each call on veth or loopback.
const PACKETS: usize = 1000;
/// Calls after which every check has had its rounds, however busy the machine.
const MOST_CALLS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Direction {
    Up,
    Down,
}
use Direction::{Down, Up};

/// Counts, on the bridge, the packets between worker 0 and the switch that are longer than the MTU.
/// A veth passes a batch on whole, so those are the batches.
struct Bridge<'a>(&'a Network);

impl<'a> Bridge<'a> {
    fn watch(network: &'a Network) -> Bridge<'a> {
        let (bridge, worker) = (Bridge(network), network.worker(0).address());
        for (direction, port, end) in [(Up, "port0", "saddr"), (Down, "uplink", "daddr")] {
            bridge.nft(&format!(
                "table netdev batches {{
                    counter {direction:?} {{}}
                    chain {direction:?} {{
                        type filter hook ingress device {port} priority 0
                        ip {end} {worker} meta length > 1500 counter name {direction:?}
                    }}
                }}"
            ));
        }
        bridge
    }

    fn nft(&self, script: &str) -> String {
        let line = format!("PATH=$PATH:/usr/sbin:/sbin; nft '{script}'");
        let output = self
            .0
            .at_bridge(|| Command::new("sh").args(["-c", &line]).output());
        let output = output.unwrap().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn drop_where(&self, direction: Direction, condition: &str) {
        self.nft(&format!(
            "add rule netdev batches {direction:?} {condition} drop"
        ));
    }

    fn batches(&self, direction: Direction) -> u64 {
        let listing = self.nft(&format!("list counter netdev batches {direction:?}"));
        let mut words = listing
            .split_whitespace()
            .skip_while(|&word| word != "packets");
        words.nth(1).unwrap().parse().unwrap()
    }

    /// Whether each direction carried batches during `work`.
    fn batching(&self, work: impl FnOnce()) -> [bool; 2] {
        let before = [Up, Down].map(|direction| self.batches(direction));
        work();
        [(Up, before[0]), (Down, before[1])]
            .map(|(direction, count)| self.batches(direction) > count)
    }
}

fn testbed(workers: usize) -> Option<Testbed> {
    let mut layout = Layout::new(workers);
    layout.single_nic = true;
    wiresum_testkit::privileged().then(|| Testbed::on_veth(&layout, Engine::Udp, Transport::Udp))
}

fn join_all(testbed: &Testbed, ranks: usize) -> Vec<Group> {
    testbed.on_workers(|rank| testbed.join(&testbed.config("j", rank, ranks)).unwrap())
}

/// One checked call of all `groups`, of this many bytes. Returns the first's repeats.
fn call(groups: &mut [Group], bytes: usize) -> u64 {
    let before = groups[0].stats().retransmits;
    thread::scope(|scope| {
        for group in &mut *groups {
            scope.spawn(|| check_sum(group, bytes / 4, 7).unwrap());
        }
    });
    groups[0].stats().retransmits - before
}

/// Makes calls until just the directions that are not `broken` carry batches.
#[track_caller]
fn assert_settles(bridge: &Bridge, groups: &mut [Group], broken: &[Direction]) {
    let expected = [Up, Down].map(|direction| !broken.contains(&direction));
    let settles = |_| bridge.batching(|| _ = call(groups, PACKETS * PAYLOAD)) == expected;
    assert!((0..MOST_CALLS).any(settles), "with {broken:?} broken");
}

const BREAKAGES: [&[Direction]; 3] = [&[Up], &[Down], &[Up, Down]];

#[test]
fn a_direction_that_loses_long_batches_carries_only_their_probes() {
    for broken in BREAKAGES {
        let Some(testbed) = testbed(2) else { return };
        let bridge = Bridge::watch(testbed.network());
        broken
            .iter()
            .for_each(|&direction| bridge.drop_where(direction, "meta length > 1500"));
        let mut groups = join_all(&testbed, 2);
        (0..3).for_each(|_| _ = call(&mut groups, PACKETS * PAYLOAD));
        for direction in [Up, Down] {
            // Three calls take 68 batches at the least.
            let (count, is_broken) = (bridge.batches(direction), broken.contains(&direction));
            assert_eq!(
                count < 30,
                is_broken,
                "{count} batches {direction:?} with {broken:?} broken"
            );
        }
        assert_settles(&bridge, &mut groups, broken);
    }
}

#[test]
fn batches_end_in_the_direction_that_starts_to_lose_them() {
    for (broken, longest) in BREAKAGES.into_iter().zip([1500, 1500, 10_000]) {
        let Some(testbed) = testbed(2) else { return };
        let (bridge, mut groups) = (Bridge::watch(testbed.network()), join_all(&testbed, 2));
        assert_settles(&bridge, &mut groups, &[]);
        let condition = format!("meta length > {longest}");
        broken
            .iter()
            .for_each(|&direction| bridge.drop_where(direction, &condition));
        assert_settles(&bridge, &mut groups, broken);
    }
}

#[test]
fn batches_outlast_random_loss() {
    let Some(testbed) = testbed(2) else { return };
    let (bridge, mut groups) = (Bridge::watch(testbed.network()), join_all(&testbed, 2));
    for direction in [Up, Down] {
        bridge.drop_where(direction, "numgen random mod 100 < 10");
    }
    let repeats: u64 = (0..20).map(|_| call(&mut groups, PACKETS * PAYLOAD)).sum();
    assert!(repeats > PACKETS as u64, "{repeats}");
    bridge.nft("flush table netdev batches");
    assert_settles(&Bridge::watch(testbed.network()), &mut groups, &[]);
}

#[test]
fn an_afxdp_rank_gets_no_batch_beside_a_rank_that_does() {
    let Some(testbed) = testbed(2) else { return };
    let bridge = Bridge::watch(testbed.network());
    let mut groups = testbed.on_workers(|rank| {
        let mut config = testbed.config("j", rank, 2);
        config.transport = [Transport::AfXdp, Transport::Udp][rank];
        testbed.join(&config).unwrap()
    });
    call(&mut groups, PACKETS * PAYLOAD);
    assert_eq!(
        [Up, Down].map(|direction| bridge.batches(direction)),
        [0, 0]
    );
}

/// One end of a relay on loopback. It takes batches whole, and passes them on segmented or as they
/// are.
struct RelaySocket {
    server: UdpServer,
    raw: UdpSocket,
}

impl RelaySocket {
    fn open() -> RelaySocket {
        let mut server = UdpServer::bind(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
        server.accept_batches();
        let raw = server.as_fd().try_clone_to_owned().unwrap().into();
        RelaySocket { server, raw }
    }

    fn read(&mut self, received: &mut RecvBuffer, merges: bool) -> Vec<(SocketAddrV4, Vec<u8>)> {
        if merges {
            let mut bytes = vec![0; 1 << 16];
            let message = self.raw.recv_from(&mut bytes).ok();
            let v4 = |port| SocketAddrV4::new(Ipv4Addr::LOCALHOST, port);
            return Vec::from_iter(
                message.map(|(len, from)| (v4(from.port()), bytes[..len].to_vec())),
            );
        }
        self.server.receive(received);
        Vec::from_iter(
            received
                .iter()
                .map(|(from, bytes)| (from.remote, bytes.bytes.to_vec())),
        )
    }

    fn send(&mut self, to: SocketAddrV4, bytes: &[u8]) {
        self.server
            .send(Peer::new(to, Ipv4Addr::LOCALHOST), bytes, &[]);
        self.server.flush();
    }
}

/// Passes the batches of one direction on as one datagram each, while `merges` is set.
#[derive(Default)]
struct Relay {
    merges: AtomicBool,
    merged: AtomicU64,
    stop: AtomicBool,
}

impl Relay {
    /// It has a socket towards the switch for each sender, as a NAT has.
    fn run(&self, mut front: RelaySocket, switch: SocketAddrV4, direction: Direction) {
        let (mut received, mut backs) = (RecvBuffer::default(), HashMap::new());
        let mut read = |end: &mut RelaySocket, this: Direction| {
            let messages = end.read(
                &mut received,
                this == direction && self.merges.load(Ordering::Relaxed),
            );
            let merged = messages
                .iter()
                .filter(|(_, bytes)| bytes.len() > MAX_DATAGRAM);
            self.merged
                .fetch_add(merged.count() as u64, Ordering::Relaxed);
            messages
        };
        while !self.stop.load(Ordering::Relaxed) {
            for (from, bytes) in read(&mut front, Up) {
                backs
                    .entry(from)
                    .or_insert_with(RelaySocket::open)
                    .send(switch, &bytes);
            }
            for (client, back) in &mut backs {
                for (_, bytes) in read(back, Down) {
                    front.send(*client, &bytes);
                }
            }
            let sockets = Vec::from_iter(backs.values().chain([&front]).map(|end| &end.raw));
            sleep_until_readable(&sockets, Duration::from_millis(10));
        }
    }
}

#[test]
fn batches_end_in_the_direction_that_delivers_them_as_one_datagram() {
    for (direction, from_the_start) in [(Up, true), (Down, true), (Up, false), (Down, false)] {
        let (testbed, front, relay) = (
            Testbed::loopback(1, 0.0),
            RelaySocket::open(),
            Relay::default(),
        );
        let (mut config, switch) = (testbed.config("j", 0, 1), testbed.address());
        config.switch = front.server.address().to_string();
        relay.merges.store(from_the_start, Ordering::Relaxed);
        let merged = || relay.merged.load(Ordering::Relaxed);
        let job = || {
            let groups = &mut [Group::join(&config).unwrap()];
            call(groups, PACKETS * MAX_PAYLOAD);
            let at_first = merged();
            relay.merges.store(true, Ordering::Relaxed);
            let is_clean = |_| {
                let before = merged();
                call(groups, PACKETS * MAX_PAYLOAD);
                merged() == before
            };
            assert!((0..MOST_CALLS).any(is_clean), "{direction:?}");
            // One call takes 143 batches at the least, and only probes may have been among them.
            assert!(at_first < 20, "{at_first} batches went {direction:?}");
            assert!(
                from_the_start || merged() > 0,
                "no batch went {direction:?}"
            );
        };
        thread::scope(|scope| {
            scope.spawn(|| relay.run(front, switch, direction));
            let outcome = scope.spawn(job).join();
            relay.stop.store(true, Ordering::Relaxed);
            outcome.unwrap();
        });
    }
}

/// QEMU's igb turns a batch into the IP fragments of one datagram.
#[test]
#[ignore = "run by tests/guest/suite"]
fn batches_end_on_a_nic_that_fragments_them_in_the_guest() {
    let nics = Nics::take(3);
    let hosts = || nics.workers().iter().chain([nics.switch()]);
    let offload = |state: &str| {
        let line = format!("ethtool -K eth0 tx-udp-segmentation {state}");
        hosts().for_each(|host| _ = shell(host, &line));
    };
    let fragments = |host: &Host| {
        let count = shell(host, "awk '/^Ip: [0-9]/ { print $15 }' /proc/net/snmp");
        count.trim().parse::<u64>().unwrap()
    };
    let switch = nics.start(&nics.config(Engine::Udp));
    for from_the_start in [true, false] {
        offload(if from_the_start { "on" } else { "off" });
        let join = |(rank, host): (usize, &Host)| {
            let config = Config::new(&switch.local_addr().to_string(), "j", rank, 2);
            host.run(|| Group::join(&config).unwrap()).unwrap()
        };
        let groups = &mut thread::scope(|scope| {
            let workers = nics.workers().iter().enumerate();
            let threads = Vec::from_iter(workers.map(|it| scope.spawn(move || join(it))));
            Vec::from_iter(threads.into_iter().map(|it| it.join().unwrap()))
        });
        call(groups, 200 * PAYLOAD);
        offload("on");
        let clean_call = |_| {
            let before = Vec::from_iter(hosts().map(fragments));
            call(groups, 200 * PAYLOAD);
            before == Vec::from_iter(hosts().map(fragments))
        };
        assert!((0..10).any(clean_call), "every call made fragments");
    }
    assert!(
        hosts().all(|host| fragments(host) > 0),
        "the NIC has segmented the batches"
    );
}
