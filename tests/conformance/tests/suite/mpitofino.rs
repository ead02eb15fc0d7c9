//! mpitofino's protocol on the engines that speak it, with our client and with stand-ins for its
//! daemons.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream, UdpSocket};
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use wiresum_bench_mpitofino::{Client, Error};
use wiresum_collective::{Config, Group, Protocol, Transport};
use wiresum_conformance::guest::{Nics, await_carrier, eventually, on_each};
use wiresum_conformance::{CheckedSwitch, assert_error, inside, shell};
use wiresum_dataplane::Engine;
use wiresum_lab::{Host, Layout, Middlebox, Network, Scratch};
use wiresum_netio::dpdk::Ports;
use wiresum_netio::{FramePorts, FrameSender, LosslessSender};
use wiresum_protocol::mpitofino::control::{GetChannel, Request, Response};
use wiresum_protocol::mpitofino::packet::{FRAME_LEN, Header, Opcode, WORDS};
use wiresum_protocol::mpitofino::{Beacon, CONTROL_PORT, WINDOW};
use wiresum_protocol::switch::Event;
use wiresum_protocol::wire::frame::{Flow, Station, Vlan};

const PATIENCE: Duration = Duration::from_secs(30);

/// The fields are dropped in order, so the switch stops before its links go.
struct Testbed {
    switch: CheckedSwitch,
    network: Network,
    engine: Engine,
    transport: Transport,
}

impl Testbed {
    fn each(layout: &Layout) -> impl Iterator<Item = Testbed> {
        let engines = [Engine::AfXdp, Engine::Dpdk].into_iter();
        let engines = engines.filter(|_| wiresum_testkit::privileged());
        engines.map(|engine| Testbed::new(engine, layout, CONTROL_PORT))
    }

    fn new(engine: Engine, layout: &Layout, control_port: u16) -> Testbed {
        println!("engine {engine}, {layout:?}");
        let network = Network::build(layout).unwrap();
        let host = network.switch();
        let mut config =
            wiresum_dataplane::Config::new(engine, SocketAddrV4::new(host.address(), 9471));
        if engine == Engine::AfXdp {
            config.listen.set_ip(Ipv4Addr::UNSPECIFIED);
            config.interfaces = host.interfaces().to_vec();
        }
        config.protocol = Protocol::MpiTofino;
        config.controller = Some((*config.listen.ip(), control_port).into());
        Testbed {
            switch: CheckedSwitch::start(Some(host), &config).unwrap(),
            network,
            engine,
            transport: match layout.soft_roce {
                true => Transport::Verbs,
                false => Transport::AfXdp,
            },
        }
    }

    fn config(&self, rank: usize, world_size: usize) -> Config {
        let mut config = config(self.network.switch(), rank, world_size);
        config.transport = self.transport;
        config
    }

    fn on_workers<T: Send>(&self, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
        on_each(self.network.workers(), work)
    }

    /// One launch, with a rank on each worker.
    fn run<T: Send>(&self, work: impl Fn(&mut Client, usize) -> T + Sync) -> Vec<T> {
        let ranks = self.network.workers().len();
        self.on_workers(|rank| work(&mut Client::join(&self.config(rank, ranks)).unwrap(), rank))
    }

    fn assert_a_launch_works(&self) {
        let ranks = self.network.workers().len();
        self.run(|client, rank| check_sum(client, rank, ranks, 300 * WORDS).unwrap());
    }
}

fn config(switch: &Host, rank: usize, world_size: usize) -> Config {
    let switch = format!("{}:9471", switch.address());
    let mut config = Config::new(&switch, "test", rank, world_size);
    (config.protocol, config.transport) = (Protocol::MpiTofino, Transport::AfXdp);
    config.timeout = PATIENCE;
    config
}

fn check_sum(client: &mut Client, rank: usize, ranks: usize, len: usize) -> Result<(), Error> {
    let word =
        |rank: usize, at: usize| (rank as i32 + 1).wrapping_mul(0x6e37_79b9 ^ (at + len) as i32);
    let mut words = Vec::from_iter((0..len).map(|at| word(rank, at)));
    client.sum(&mut words)?;
    let sum = |at| (0..ranks).fold(0_i32, |sum, rank| sum.wrapping_add(word(rank, at)));
    assert!(words.into_iter().eq((0..len).map(sum)), "{len} words");
    Ok(())
}

/// As mpitofino's daemon asks for client 7, in a group of its own.
fn lone_request(host: Station) -> GetChannel {
    GetChannel {
        group: vec![7],
        client_id: 7,
        tag: 1,
        channel_type: 0,
        queue_pair: 17,
        address: *host.address.ip(),
        mac: host.mac,
        switch_port: 0,
        extended: false,
    }
}

fn read_message(stream: &mut TcpStream) -> Vec<u8> {
    let mut length = [0; 4];
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.read_exact(&mut length).unwrap();
    let mut message = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut message).unwrap();
    message
}

fn assert_sums_of_any_length(testbed: Testbed) {
    let ranks = testbed.network.workers().len();
    let lengths = [1, 0, 64, 65, 4096, 4097, 16_384, 100_001, 8];
    testbed.run(|client, rank| {
        assert_eq!(client.engine(), testbed.engine.name());
        let status = client.status_address().unwrap();
        assert_eq!(status.to_string(), testbed.config(0, 1).switch);
        for len in lengths {
            check_sum(client, rank, ranks, len).unwrap();
        }
    });
    let packets: usize = lengths.map(|len| len.div_ceil(WORDS).max(1)).iter().sum();
    let counters = testbed.switch.stop();
    assert_eq!(counters.completed(), packets as u64);
    assert_eq!(counters[Event::Added], ((ranks - 1) * packets) as u64);
}

#[test]
fn calls_of_any_length_are_summed_in_the_fewest_packets() {
    let mut on_queues = Layout::new(2);
    (on_queues.single_nic, on_queues.queues) = (true, 4);
    for layout in [Layout::new(1), Layout::new(5), on_queues] {
        Testbed::each(&layout).for_each(assert_sums_of_any_length);
    }
}

#[test]
#[ignore = "needs a guest"]
fn soft_roce_sends_and_takes_calls_of_any_length_in_the_guest() {
    let mut layout = Layout::new(2);
    layout.soft_roce = true;
    Testbed::each(&layout).for_each(assert_sums_of_any_length);
}

/// The control service is on a second NIC, as the kernel does not see the first.
#[test]
#[ignore = "needs a guest"]
fn a_vfio_port_has_a_beacon_and_a_ring_too_small_for_16_ranks_in_the_guest() {
    let mut nics = Nics::take(4);
    nics.move_to_switch("control");
    let mut switch = nics.config(Engine::Dpdk);
    let controller = Ipv4Addr::new(10, 77, 0, 253);
    shell(
        nics.switch(),
        &format!("ip address add {controller}/24 dev control; ip link set control up"),
    );
    await_carrier(nics.switch(), "control");
    switch.protocol = Protocol::MpiTofino;
    switch.controller = Some((controller, CONTROL_PORT).into());
    let switch = nics.start(&switch);
    on_each(nics.workers(), |rank| {
        let crowd = Client::join(&config(nics.switch(), rank, 16)).map(drop);
        assert_error(crowd, &["16 clients", "ring holds 4096"]);
    });
    // The ranks' own rings hold 256.
    assert_window(&nics, switch, 128);
}

#[test]
#[ignore = "needs a guest"]
fn ranks_share_the_ring_of_the_switchs_nic_in_the_guest() {
    let nics = Nics::take(4);
    let mut switch = nics.config(Engine::AfXdp);
    switch.protocol = Protocol::MpiTofino;
    switch.controller = Some((nics.switch().address(), CONTROL_PORT).into());
    assert_window(&nics, nics.start(&switch), (256 - 128) / 3);
}

/// The first rank calls alone, and so shows how far it sends ahead.
fn assert_window(nics: &Nics, switch: CheckedSwitch, window: u64) {
    const PACKETS: usize = 5000;
    let ranks = nics.workers().len();
    let (added, barrier) = (
        || switch.handle().status().counters[Event::Added],
        Barrier::new(ranks - 1),
    );
    let sent_alone = on_each(nics.workers(), |rank| {
        let mut client = Client::join(&config(nics.switch(), rank, ranks)).unwrap();
        let sent_alone = (rank > 0).then(|| {
            eventually("the first rank has sent its window", || added() >= window);
            thread::sleep(Duration::from_millis(200));
            let sent = added();
            barrier.wait();
            sent
        });
        check_sum(&mut client, rank, ranks, PACKETS * WORDS).unwrap();
        sent_alone
    });
    assert_eq!(sent_alone[1], Some(window));
    assert_eq!(switch.stop().completed(), PACKETS as u64);
}

#[test]
fn a_late_rank_is_time_waited_for_the_others_and_only_when_asked() {
    const LATE: Duration = Duration::from_millis(300);
    for testbed in Testbed::each(&Layout::new(2)).take(1) {
        let barrier = Barrier::new(2);
        let waited = testbed.run(|client, rank| {
            let mut words = [rank as i32 + 1];
            client.sum_sleeping(&mut words).unwrap();
            assert_eq!((words, client.take_wait().time), ([3], Duration::ZERO));
            client.time_waits(true);
            barrier.wait();
            thread::sleep(LATE * rank as u32);
            let start = Instant::now();
            client.sum(&mut words).unwrap();
            assert!(client.take_wait().time <= start.elapsed());
            client.take_wait().time
        });
        assert!(waited[0] > LATE / 2 && waited[1] < waited[0], "{waited:?}");
    }
}

#[test]
fn a_failed_launch_does_not_block_the_next_of_the_same_tag() {
    for testbed in Testbed::each(&Layout::new(2)) {
        let join = |rank| {
            let mut config = testbed.config(rank, 2);
            config.timeout = Duration::from_secs(2);
            Client::join(&config).err().unwrap().to_string()
        };
        let mut errors = testbed.on_workers(|_| join(0));
        errors.sort();
        assert!(errors[0].contains("a rank did not start"), "{errors:?}");
        assert!(errors[1].contains("claimed the same id"), "{errors:?}");
        testbed.assert_a_launch_works();

        testbed.run(|client, rank| {
            if rank == 0 {
                assert_error(client.sum(&mut [1; 999]), &["rank 1 (client 2) left"]);
                assert_error(client.sum(&mut [1]), &["an earlier call failed"]);
            }
        });
        testbed.assert_a_launch_works();

        testbed.run(|client, rank| {
            let outcome = client.sum(&mut vec![1; (1 + rank) * WORDS]);
            assert_error(outcome, &["a message of another length"]);
        });
        testbed.assert_a_launch_works();
        testbed.assert_a_launch_works();
    }
}

#[test]
fn a_rank_that_makes_no_call_is_a_timeout_for_the_others() {
    for testbed in Testbed::each(&Layout::new(2)).take(1) {
        // Each client is held until both threads have ended.
        testbed.on_workers(|rank| {
            let mut config = testbed.config(rank, 2);
            config.timeout = Duration::from_secs(3);
            let mut client = Client::join(&config).unwrap();
            if rank == 0 {
                assert_error(client.sum(&mut [1]), &["no sum came", "for 3s"]);
            }
            client
        });
    }
}

#[test]
fn a_lost_or_damaged_packet_stops_the_channel_with_no_wrong_sum() {
    let mut layout = Layout::new(2);
    layout.single_nic = true;
    for testbed in Testbed::each(&layout) {
        let worker = testbed.network.worker(1).address().octets();
        for is_lost in [true, false] {
            let middlebox = Middlebox::install(&testbed.network, move |frame| {
                let is_hit = frame.len() == FRAME_LEN && frame[26..30] == worker && frame[53] == 9;
                if is_hit {
                    frame[100] ^= 1;
                }
                !(is_hit && is_lost)
            });
            testbed.run(|client, rank| {
                let outcome = check_sum(client, rank, 2, 20 * WORDS);
                assert_error(
                    outcome,
                    &["rank 1 (client 2) sent packet 10 where 9 was due"],
                );
            });
            drop(middlebox.unwrap());
        }
        testbed.assert_a_launch_works();
        let counters = testbed.switch.stop();
        assert_eq!(
            [Event::DroppedEarly, Event::DroppedDamaged].map(|it| counters[it]),
            [2, 1]
        );
    }
}

/// Three launches in a row overfill a memif ring of two windows, as nobody reads it.
#[test]
fn sums_wait_for_a_full_transmit_ring() {
    if !wiresum_testkit::require(wiresum_netio::dpdk::version().is_ok(), "DPDK") {
        return;
    }
    let folder = Scratch::new().unwrap();
    // Within a process, DPDK takes one spelling of a socket for one role.
    let vdev = |role: &str, socket: &str| {
        let socket = format!("socket={}/{socket}", folder.path().display());
        vec![format!(
            "net_memif_{role},role={role},rsize=9,{socket},socket-abstract=no"
        )]
    };
    let [source, destination] = [2, 1].map(|last| Station {
        mac: [2, 0, 0, 0, 0, last],
        address: SocketAddrV4::new([192, 0, 2, last].into(), 4791),
    });
    let listen = SocketAddrV4::new(*destination.address.ip(), 9471);
    let mut config = wiresum_dataplane::Config::new(Engine::Dpdk, listen);
    (config.protocol, config.pin) = (Protocol::MpiTofino, false);
    (config.vdevs, config.controller) = (vdev("server", "memif"), "127.0.0.1:0".parse().ok());
    let switch = CheckedSwitch::start(None, &config).unwrap();
    let (mut port, _) = Ports::plug(&vdev("client", "./memif"))
        .unwrap()
        .split()
        .remove(0);
    eventually("the link is up", || port.links_are_up() && switch.port().up);
    port.sender().keep_unsent();
    // The first poll gives the ring its buffers.
    assert_eq!(port.receive(|_, _, _| ()), 0);

    let mut daemon = TcpStream::connect(switch.controller_addr().unwrap()).unwrap();
    let (vlan, mut expected) = (Vlan::NONE, Vec::new());
    let flow = Flow {
        source,
        destination,
        vlan,
    };
    for own_queue_pair in [17, 18, 19] {
        let request = GetChannel {
            queue_pair: own_queue_pair,
            ..lone_request(source)
        };
        daemon
            .write_all(&Request::GetChannel(request).to_bytes())
            .unwrap();
        let queue_pair = Response::parse(&read_message(&mut daemon))
            .unwrap()
            .fabric_queue_pair;
        for psn in 0..WINDOW as u32 {
            let (opcode, sender) = (Opcode::SendOnly, port.sender());
            let header = Header {
                opcode,
                queue_pair,
                psn,
            };
            eventually("the switch has room", || sender.has_room(0));
            sender.send_with(0, FRAME_LEN, |frame| header.write(&flow, &[1], frame));
            expected.push((own_queue_pair, psn));
        }
        eventually("all are summed", || {
            port.sender().flush();
            switch.handle().status().counters.completed() == expected.len() as u64
        });
    }
    let mut results = Vec::new();
    eventually("all results have come", || {
        port.receive(|_, frame, _| {
            let (header, _) = Header::parse(frame, Flow::parse(frame).unwrap().1).unwrap();
            results.push((header.queue_pair, header.psn));
        });
        results.len() >= expected.len()
    });
    assert_eq!(results, expected);
}

#[test]
fn a_draining_switch_shows_and_finishes_its_channel_and_takes_no_other() {
    for testbed in Testbed::each(&Layout::new(2)) {
        testbed.on_workers(|worker| {
            if worker == 1 {
                return;
            }
            let mut client = Client::join(&testbed.config(0, 1)).unwrap();
            testbed.switch.handle().drain();
            let late = || Client::join(&testbed.config(0, 1)).map(drop);
            assert_error(inside(Some(testbed.network.worker(1)), late), &["draining"]);
            check_sum(&mut client, 0, 1, 2 * WORDS).unwrap();
            let [job] = &testbed.switch.handle().status().jobs[..] else {
                panic!("there is one job");
            };
            assert!(job.identity.name.starts_with("mpitofino-") && job.completed == 2);
            assert!(!testbed.switch.is_finished());
        });
        eventually("the switch has drained", || testbed.switch.is_finished());
    }
}

#[test]
fn a_daemon_finds_the_switch_and_keeps_its_connection_through_bad_requests() {
    for testbed in Testbed::each(&Layout::new(1)) {
        let (switch, worker) = (testbed.network.switch(), testbed.network.worker(0));
        testbed.on_workers(|_| {
            let (socket, mut beacon) = (UdpSocket::bind("0.0.0.0:8192").unwrap(), [0; 16]);
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            let len = socket.recv(&mut beacon).unwrap();
            assert_eq!(
                beacon[..len],
                [&[0, 0][..], &switch.address().octets()].concat()
            );

            let mut daemon = TcpStream::connect((switch.address(), 11000)).unwrap();
            let (mac, address) = (worker.mac(), SocketAddrV4::new(worker.address(), 0));
            let right = lone_request(Station { mac, address });
            let request = |client_id| {
                Request::GetChannel(GetChannel {
                    client_id,
                    ..right.clone()
                })
            };
            let requests = [
                request(8),
                Request::Unknown,
                Request::UnrefChannel { tag: 5 },
                request(7),
            ];
            daemon.set_nodelay(true).unwrap();
            for byte in requests.iter().flat_map(Request::to_bytes) {
                daemon.write_all(&[byte]).unwrap();
            }
            let response = Response::parse(&read_message(&mut daemon)).unwrap();
            let plain = Response {
                fabric_address: switch.address(),
                fabric_queue_pair: response.fabric_queue_pair,
                ..Response::to(7, 1)
            };
            assert_eq!(response, plain);

            daemon.write_all(b"GET ").unwrap();
            assert_eq!(daemon.read(&mut beacon).unwrap(), 0);
            eventually("its channel has ended", || {
                testbed.switch.handle().status().jobs.is_empty()
            });
        });
    }
}

#[test]
fn another_control_port_has_no_beacon_and_other_protocols_are_turned_away() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let testbed = Testbed::new(Engine::AfXdp, &Layout::new(1), 11001);
    testbed.on_workers(|_| {
        let mut config = testbed.config(0, 1);
        // It has then listened for two of the beacon's intervals.
        assert_error(Client::join(&config).map(drop), &[":11000", "--controller"]);
        config.controller = Some(format!("{}:11001", testbed.network.switch().address()));
        check_sum(&mut Client::join(&config).unwrap(), 0, 1, 1).unwrap();
        let native = Config::new(&config.switch, "test", 0, 1);
        assert_error(Group::join(&native).map(drop), &["it speaks mpitofino"]);
    });
}

#[test]
fn a_tofino_is_told_the_port_of_its_beacon_also_beside_a_node_daemon() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let network = Network::build(&Layout::new(1)).unwrap();
    let (tofino, worker) = (network.switch(), network.worker(0));
    let (listener, socket) = inside(Some(tofino), || {
        let listener = TcpListener::bind((tofino.address(), CONTROL_PORT));
        (
            listener.unwrap(),
            UdpSocket::bind((tofino.address(), 0)).unwrap(),
        )
    });
    socket.set_broadcast(true).unwrap();
    listener.set_nonblocking(true).unwrap();
    let join = |switch_port: Option<u16>, has_daemon: bool| {
        let mut config = config(tofino, 2, 3);
        config.timeout = switch_port.map_or(Duration::from_millis(300), |_| PATIENCE);
        let join = || {
            let _daemon = has_daemon.then(|| UdpSocket::bind("0.0.0.0:8192").unwrap());
            let client = Client::join(&config)?;
            Ok::<_, Error>((client.engine().to_owned(), client.status_address()))
        };
        thread::scope(|scope| {
            let (rank, mut daemons) = (scope.spawn(|| inside(Some(worker), join)), Vec::new());
            eventually("the rank has ended", || {
                if let Some(switch_port) = switch_port {
                    let controller = tofino.address();
                    let beacon = Beacon {
                        switch_port,
                        controller,
                    }
                    .to_bytes();
                    socket.send_to(&beacon, "255.255.255.255:8192").unwrap();
                }
                if let Ok((mut stream, _)) = listener.accept() {
                    let Ok(Request::GetChannel(asked)) = Request::parse(&read_message(&mut stream))
                    else {
                        panic!("it asks for a channel");
                    };
                    assert_eq!(Some(asked.switch_port), switch_port.map(u32::from));
                    assert_eq!((asked.group, asked.client_id), (vec![1, 2, 3], 3));
                    assert_eq!((asked.address, asked.mac), (worker.address(), worker.mac()));
                    let mut response = Response::to(asked.client_id, asked.tag);
                    (response.fabric_address, response.fabric_queue_pair) = (tofino.address(), 256);
                    stream.write_all(&response.to_bytes()).unwrap();
                    daemons.push(stream);
                }
                rank.is_finished()
            });
            rank.join().unwrap()
        })
    };
    for (switch_port, has_daemon) in [(388, false), (12, true)] {
        assert_eq!(
            join(Some(switch_port), has_daemon).unwrap(),
            ("external".into(), None)
        );
    }
    assert_error(join(Some(512), false), &["port 512", "pipes 0 and 3"]);
    assert_error(join(None, false), &["no beacon came"]);
}
