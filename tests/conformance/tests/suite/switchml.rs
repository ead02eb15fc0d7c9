//! SwitchML on every engine and transport, and its controller service.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream, UdpSocket};
use std::time::Duration;

use wiresum_collective::switchml::loopback_address;
use wiresum_collective::{Endpoint, Group, Op, Protocol, Transport};
use wiresum_conformance::{Testbed, assert_error, check_sum};
use wiresum_dataplane::Engine;
use wiresum_lab::Layout;
use wiresum_protocol::switchml::WORKER_PORT;
use wiresum_protocol::switchml::packet::{Header, Size};

fn join_from(
    config: &wiresum_collective::Config,
    source: Option<std::net::Ipv4Addr>,
) -> Result<Group, wiresum_collective::Error> {
    let mut config = config.clone();
    config.source_address = source;
    Group::join(&config)
}

const SWITCHML: Protocol = Protocol::SwitchMl;

fn mixed_calls(group: &mut Group) -> (Vec<i64>, Vec<f32>, Vec<u8>) {
    for (salt, len) in (0..).zip([0, 1, 64, 65, 256, 257, 30_000]) {
        check_sum(group, len, salt).unwrap();
    }
    let rank = group.rank();
    let wide = Vec::from_iter((0..100).map(|i| i64::MAX - i - rank as i64));
    let floats = Vec::from_iter((0..700).map(|i| (i * (rank + 1)) as f32 / 8.0));
    let (mut results, mine) = (
        (
            wide.clone(),
            floats.clone(),
            vec![0; 3 * group.world_size()],
        ),
        [rank as u8; 3],
    );
    let first = group.start_block_sum(&floats).unwrap();
    let second = group.start_allreduce(&wide, Op::Sum).unwrap();
    group.allgather(&mine, &mut results.2).unwrap();
    group.wait(second, &mut results.0).unwrap();
    group.wait(first, &mut results.1).unwrap();
    results
}

#[test]
fn every_engine_and_transport_gives_the_sums_of_the_native_protocol_through_loss() {
    let native = Testbed::loopback(3, 0.0).run(mixed_calls);
    let mut layout = Layout::new(3);
    layout.loss = "0.05".parse().unwrap();
    let loopback = Testbed::loopback_with(SWITCHML, 3, 0.05);
    for testbed in [loopback]
        .into_iter()
        .chain(Testbed::each_on_with(SWITCHML, &layout))
    {
        let work = |group: &mut Group| {
            assert_eq!(group.engine(), testbed.engine().name());
            (mixed_calls(group), group.stats().retransmits)
        };
        let (results, retransmits): (Vec<_>, Vec<_>) = testbed.run(work).into_iter().unzip();
        assert_eq!(results, native);
        assert!(retransmits.iter().sum::<u64>() > 0);
    }
}

/// Retransmission would hide a copy that went astray, so these workers never repeat a packet. Like
/// SwitchML's own, each sends from several ports.
#[test]
fn each_worker_gets_each_sum_once_at_the_port_that_it_sent_from() {
    if !wiresum_testkit::privileged() {
        return;
    }
    for (engine, single_nic) in Engine::ALL
        .iter()
        .copied()
        .flat_map(|it| [(it, false), (it, true)])
    {
        let mut layout = Layout::new(3);
        (layout.single_nic, layout.queues) = (single_nic, 2);
        let testbed = Testbed::on_veth_with(SWITCHML, &layout, engine, Transport::Udp);
        testbed.run(|group| {
            let open = |port| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port)).unwrap();
            let sockets = [4001, 4002].map(open);
            group.barrier().unwrap();
            for turn in 0..600 {
                exchange(&sockets[turn % 2], testbed.address(), group.rank(), turn);
            }
        });
    }
}

fn exchange(socket: &UdpSocket, switch: SocketAddrV4, rank: usize, turn: usize) {
    let header = |exponents| Header {
        size: Size::Small,
        call: 1,
        id: turn as u32,
        slot: 8100 + turn as u16 % 2,
        set: turn / 2 % 2 == 1,
        exponents,
    };
    let packet = |exponents, word: usize| {
        [
            &header(exponents).to_bytes()[..],
            &(word as u32).to_be_bytes().repeat(64),
        ]
        .concat()
    };
    let own = rank as i8 - 1;
    socket
        .send_to(&packet([own, -own - 5], turn << rank), switch)
        .unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    let mut reply = [0; 2000];
    let (len, from) = socket.recv_from(&mut reply).unwrap();
    assert_eq!(
        (from, &reply[..len]),
        (switch.into(), &packet([1, -4], 7 * turn)[..])
    );
}

#[test]
fn a_path_too_narrow_for_large_packets_gets_small_ones() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut layout = Layout::new(2);
    layout.mtu = 1000;
    let packets =
        Testbed::on_veth_with(SWITCHML, &layout, Engine::Udp, Transport::Udp).run(|group| {
            check_sum(group, 1024, 0).unwrap();
            group.stats().packets
        });
    assert_eq!(packets, [1024_u64.div_ceil(63); 2]);
}

#[test]
fn two_ranks_on_one_address_are_refused_on_all_ranks_and_the_next_job_runs() {
    let testbed = Testbed::loopback_with(SWITCHML, 3, 0.0);
    let source = |rank: usize| Some(loopback_address(testbed.address(), rank.min(1)));
    for outcome in testbed.on_workers(|rank| join_from(&testbed.config("j", rank, 3), source(rank)))
    {
        assert_error(outcome, &["ranks 1 and 2 both have the address 127."]);
    }
    for salt in 0..2 {
        testbed.run(|group| check_sum(group, 1000, salt).unwrap());
    }
}

#[test]
fn a_rank_that_never_starts_is_named_and_the_next_job_runs() {
    let mut testbed = Testbed::loopback_with(SWITCHML, 3, 0.0);
    for (absent, message) in [
        (0, "rank 0 of 3 did not join"),
        (2, "rank 2 of 3 did not join"),
    ] {
        testbed.timeout = Duration::from_secs(1);
        let join = |rank| (rank != absent).then(|| testbed.join(&testbed.config("j", rank, 3)));
        for outcome in testbed.on_workers(join).into_iter().flatten() {
            assert_error(outcome, &[message]);
        }
        testbed.timeout = Duration::from_secs(30);
        testbed.run(|group| check_sum(group, 8, 0).unwrap());
    }
}

#[test]
fn a_dead_rank_or_switch_ends_a_call_in_an_error_that_says_which() {
    let mut testbed = Testbed::loopback_with(SWITCHML, 2, 0.0);
    testbed.timeout = Duration::from_secs(2);
    let mut groups =
        testbed.on_workers(|rank| testbed.join(&testbed.config("j", rank, 2)).unwrap());
    assert_error(
        groups[0].barrier(),
        &["no sum came for 2.", "waits for rank 1"],
    );
    testbed.stop_switch();
    assert_error(
        groups[1].barrier(),
        &["no sum came", "the switch does not answer"],
    );
}

#[test]
fn a_second_job_does_not_take_the_switch_from_one_that_is_summing() {
    let testbed = Testbed::loopback_with(SWITCHML, 1, 0.0);
    let config = testbed.config("j", 0, 1);
    let mut first = testbed.join(&config).unwrap();
    while first.stats().calls < 100 {
        first.barrier().unwrap();
        std::thread::sleep(Duration::from_millis(1));
    }
    std::thread::scope(|scope| {
        let second = [0, 1].map(|rank| {
            let source = loopback_address(testbed.address(), 9 + rank);
            let config = testbed.config("k", rank, 2);
            scope.spawn(move || join_from(&config, Some(source)))
        });
        while !second.iter().all(|rank| rank.is_finished()) {
            check_sum(&mut first, 8, 0).unwrap();
        }
        for rank in second {
            assert_error(rank.join().unwrap(), &["another job is running"]);
        }
    });
}

/// Passes datagrams between a rank and its switch until it gets an empty one. It keeps the first
/// packet of a call, and sends it again once a whole ring and a window have overtaken it.
fn relay(socket: &UdpSocket, switch: SocketAddrV4, duplicates: bool) {
    let rank = (socket.local_addr().unwrap().ip(), WORKER_PORT);
    let (mut buffer, mut first) = ([0; 2000], None);
    while let (len @ 1.., from) = socket.recv_from(&mut buffer).unwrap() {
        let datagram = &buffer[..len];
        if from == switch.into() {
            socket.send_to(datagram, rank).unwrap();
            continue;
        }
        socket.send_to(datagram, switch).unwrap();
        let (header, _) = Header::parse(datagram).unwrap();
        match (header.slot, header.set) {
            (4000, false) if duplicates => _ = first.get_or_insert_with(|| datagram.to_vec()),
            (4200, true) => _ = first.take().map(|it| socket.send_to(&it, switch).unwrap()),
            _ => {}
        }
    }
}

#[test]
fn a_late_duplicate_that_the_switch_adds_is_an_error_on_every_rank() {
    let testbed = Testbed::loopback_with(SWITCHML, 2, 0.0);
    let switch = testbed.address();
    let outcomes = testbed.on_workers(|rank| {
        let socket = UdpSocket::bind((loopback_address(switch, rank), 4001)).unwrap();
        let address = socket.local_addr().unwrap();
        let mut config = testbed.config("j", rank, 2);
        config.switch = address.to_string();
        std::thread::scope(|scope| {
            scope.spawn(|| relay(&socket, switch, rank == 1));
            // The third lap comes back to the duplicate's slot and set.
            let outcome = testbed.join(&config).and_then(|mut group| {
                (0..3).try_for_each(|lap| check_sum(&mut group, 4000 * 255, lap))
            });
            socket.send_to(&[], address).unwrap();
            outcome
        })
    });
    for outcome in outcomes {
        assert_error(outcome, &["the sum of call 3", "a late duplicate"]);
    }
}

#[test]
fn an_endpoint_has_one_group_at_a_time_and_a_refused_one_leaves_the_first_running() {
    let testbed = Testbed::loopback_with(SWITCHML, 2, 0.0);
    testbed.on_workers(|rank| {
        let mut config = testbed.config("j", rank, 2);
        config.source_address = Some(loopback_address(testbed.address(), rank));
        let endpoint = Endpoint::open(&config).unwrap();
        let mut first = endpoint.join("first", rank, 2).unwrap();
        assert_error(endpoint.join("second", rank, 2), &["one job at a time"]);
        assert_error(Group::join(&config), &["port 4000", "is taken"]);
        check_sum(&mut first, 1000, 0).unwrap();
        drop(first);
        check_sum(&mut endpoint.join("third", rank, 2).unwrap(), 1000, 1).unwrap();
    });
}

#[test]
fn a_call_that_is_left_alone_still_finishes_for_the_other_rank() {
    let testbed = Testbed::loopback_with(SWITCHML, 2, 0.0);
    let mut groups =
        testbed.on_workers(|rank| testbed.join(&testbed.config("j", rank, 2)).unwrap());
    let mut data = vec![1; 100_000];
    let _alone = groups[0].start_allreduce(&data, Op::Sum).unwrap();
    groups[1].allreduce(&mut data, Op::Sum).unwrap();
    assert_eq!(data, [2; 100_000]);
}

#[test]
fn a_native_rank_is_told_the_switchs_protocol() {
    let testbed = Testbed::loopback_with(SWITCHML, 1, 0.0);
    let mut config = testbed.config("j", 0, 1);
    (config.protocol, config.controller) = (Protocol::Native, None);
    assert_error(Group::join(&config), &["--protocol switchml"]);
}

/// The start of an HTTP/2 connection, and one call with `body`, in plain HPACK.
fn raw_call(method: &str, body: &[u8]) -> Vec<u8> {
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        let len = (payload.len() as u32).to_be_bytes();
        [&len[1..], &[kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let field = |(name, value): (&str, &str)| {
        [
            &[0, name.len() as u8],
            name.as_bytes(),
            &[value.len() as u8],
            value.as_bytes(),
        ]
        .concat()
    };
    let path = format!("/switchml_proto.{method}");
    let fields = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", &path),
        (":authority", "test"),
        ("content-type", "application/grpc"),
    ];
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    [
        preface,
        frame(4, 0, 0, &[]),
        frame(1, 4, 1, &fields.map(field).concat()),
        frame(0, 1, 1, body),
    ]
    .concat()
}

fn message(bytes: &[u8]) -> Vec<u8> {
    [&[0][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// The first DATA frame of the answer, or nothing if the stream ends without one.
fn answer(stream: &mut TcpStream) -> Option<Vec<u8>> {
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head).unwrap();
        let mut payload = vec![0; u16::from_be_bytes([head[1], head[2]]).into()];
        stream.read_exact(&mut payload).unwrap();
        match head[3..5] {
            [0, _] => return Some(payload),
            [1, flags] if flags & 1 == 1 => return None,
            _ => {}
        }
    }
}

#[test]
fn the_controller_has_switchmls_field_numbers_and_survives_garbage() {
    let testbed = Testbed::loopback_with(SWITCHML, 2, 0.0);
    let send = |bytes: &[u8]| {
        let mut stream = TcpStream::connect(testbed.controller().unwrap()).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        stream.write_all(bytes).unwrap();
        stream
    };
    let call = |method, body: &[u8]| answer(&mut send(&raw_call(method, body)));
    // Session 7, one worker, MAC 5, 127.0.0.2, 1,024 bytes. The answer has 127.0.0.1.
    let enrolment = message(b"\x08\x07\x18\x01\x20\x05\x28\x82\x80\x80\xf8\x07\x38\x03");
    assert_eq!(
        call("Session/UdpSession", &enrolment),
        Some(message(b"\x08\x07\x18\x81\x80\x80\xf8\x07"))
    );
    assert_eq!(
        call("Sync/Broadcast", &message(b"\x08\x2a\x18\x01")),
        Some(message(b"\x08\x2a"))
    );
    assert_eq!(
        call("Sync/Barrier", &message(b"\x08\x01")),
        Some(message(b""))
    );

    for (method, body) in [
        ("Sync/Barrier", message(b"")),
        ("Sync/Barrier", message(b"\x08\x21")),
        ("Sync/Barrier", message(&[0x08, 0x01].repeat(600))),
        ("Sync/Barrier", b"\x01\0\0\0\x02\x08\x01".to_vec()),
        ("Sync/Barrier", b"\0\xff\xff\xff\xff".to_vec()),
        ("Sync/Broadcast", message(b"\x10\xff\xff\x03\x18\x02")),
        ("Session/UdpSession", message(b"\x10\x05\x18\x02\x28\x01")),
        ("Session/UdpSession", message(b"\xff\xff")),
        ("Session/RdmaSession", message(b"")),
        ("Nothing/Else", message(b"")),
    ] {
        assert_eq!(call(method, &body), None, "{method} {body:?}");
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let mut bytes = raw_call("Sync/Barrier", &message(b"\x08\x02"));
        let at = random.usize(..bytes.len());
        bytes[at] = random.u8(..);
        send(&bytes);
    }
    let _idle = [b"", &b"PRI * HT"[..]].map(send);
    // Its answer shows that the server has seen the others hang up.
    call("Sync/Barrier", &message(b"\x08\x01")).unwrap();
    testbed.run(|group| check_sum(group, 1000, 0).unwrap());
}
