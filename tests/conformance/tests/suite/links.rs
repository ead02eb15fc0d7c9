//! Links and interfaces that are not the plain case either work or are refused with the cause.

use std::net::{SocketAddrV4, UdpSocket};
use std::time::Duration;

use wiresum_collective::{Group, Transport};
use wiresum_conformance::{PACKET_WORDS, PAYLOAD, Testbed, assert_error, check_sum, shell};
use wiresum_dataplane::{Config, Engine, Switch};
use wiresum_lab::{Layout, Network};
use wiresum_protocol::wire::data::HEADER_LEN;
use wiresum_protocol::wire::{MAX_PAYLOAD, payload_for_mtu};

fn open_xdp(
    network: &Network,
    port: u16,
    interface: &str,
) -> Result<Switch, wiresum_dataplane::Error> {
    let mut config = Config::new(
        Engine::Xdp,
        SocketAddrV4::new(network.switch().address(), port),
    );
    config.interfaces = vec![interface.to_owned()];
    network.switch().run(|| Switch::open(&config)).unwrap()
}

/// Sums 1,000 standard packets' worth, and tells from the number of packets what each held.
#[track_caller]
fn assert_packets_hold(testbed: &Testbed, payload: usize) {
    const BYTES: usize = 1000 * PAYLOAD;
    let counts = testbed.run(|group| {
        check_sum(group, BYTES / 4, 0).unwrap();
        group.stats().packets
    });
    assert_eq!(counts[0], BYTES.div_ceil(payload) as u64);
}

#[test]
fn one_nic_with_several_queues_serves_every_transport() {
    let mut layout = Layout::new(3);
    (layout.single_nic, layout.queues) = (true, 4);
    for testbed in Testbed::each_on(&layout) {
        assert_packets_hold(&testbed, PAYLOAD);
    }
}

#[test]
fn larger_frames_are_used_where_the_path_has_them() {
    let mut layout = Layout::new(2);
    layout.mtu = 3000;
    for testbed in Testbed::each_on(&layout) {
        assert_packets_hold(&testbed, payload_for_mtu(3000));
    }
}

#[test]
fn a_jumbo_mtu_gives_xdp_the_packets_that_fit_one_buffer() {
    let mut layout = Layout::new(2);
    layout.mtu = 9000;
    for testbed in Testbed::each_on(&layout) {
        let payload = match (testbed.engine(), testbed.transport) {
            (Engine::Xdp, _) | (_, Transport::AfXdp) => wiresum_ebpf::MAX_PAYLOAD,
            // What one of a veth's buffers holds.
            (Engine::AfXdp, _) => payload_for_mtu(3502),
            _ => MAX_PAYLOAD,
        };
        assert_packets_hold(&testbed, payload);
    }
}

#[test]
fn batches_that_lose_packets_or_end_short_give_right_sums() {
    // The switch drops single packets from a batch. A link drops them after it was cut.
    let mut testbeds = vec![
        (Testbed::loopback(3, 0.0), MAX_PAYLOAD),
        (Testbed::loopback(3, 0.05), MAX_PAYLOAD),
    ];
    for (mtu, payload, loss) in [(1500, PAYLOAD, "0"), (9000, MAX_PAYLOAD, "0.05")] {
        let mut layout = Layout::new(3);
        (layout.mtu, layout.loss) = (mtu, loss.parse().unwrap());
        if wiresum_testkit::privileged() {
            testbeds.push((
                Testbed::on_veth(&layout, Engine::Udp, Transport::Udp),
                payload,
            ));
        }
    }
    for (testbed, payload) in testbeds {
        let (words, batch) = (payload / 4, 65_507 / (HEADER_LEN + payload));
        testbed.run(|group| {
            for packets in [2, batch, batch + 1, 300] {
                for len in [0, 1, words - 1].map(|short| packets * words - short) {
                    check_sum(group, len, len as u32).unwrap();
                }
            }
            let value = |i: usize| (i % 1000) as f32;
            let mut floats = Vec::from_iter((0..100 * words + 3).map(value));
            group.block_sum(&mut floats).unwrap();
            let is_near = |(i, sum): (usize, &f32)| (sum - 3.0 * value(i)).abs() < 0.001;
            assert!(floats.iter().enumerate().all(is_near));
        });
    }
}

#[test]
fn a_smaller_mtu_in_the_middle_of_one_path_is_found_at_join() {
    for testbed in Testbed::each_on(&Layout::new(2)) {
        shell(testbed.network().switch(), "ip link set port1 mtu 1300");
        // The largest size below that which ranks try.
        assert_packets_hold(&testbed, payload_for_mtu(1280));
    }
}

#[test]
fn with_xdp_the_switchs_socket_sees_no_data_and_other_traffic_passes() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut testbed = Testbed::on_veth(&Layout::new(2), Engine::Xdp, Transport::AfXdp);
    let other = testbed
        .network()
        .switch()
        .run(|| UdpSocket::bind("0.0.0.0:7"))
        .unwrap()
        .unwrap();
    other
        .set_read_timeout(Some(Duration::from_secs(20)))
        .unwrap();
    testbed.run(|group| {
        check_sum(group, PACKET_WORDS * 20_000, 0).unwrap();
        let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        socket
            .send_to(b"not ours", (*testbed.address().ip(), 7))
            .unwrap();
    });
    assert_eq!(other.recv(&mut [0; 100]).unwrap(), 8);
    let received = shell(
        testbed.network().switch(),
        "awk '/^Udp: [0-9]/ { print $2 }' /proc/net/snmp",
    );
    assert!(received.trim().parse::<u64>().unwrap() < 2000, "{received}");
    assert_eq!(testbed.stop_switch().completed(), 20_000);
}

#[test]
fn a_rank_whose_packets_miss_the_xdp_program_is_refused() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let testbed = Testbed::on_veth(&Layout::new(1), Engine::Xdp, Transport::Udp);
    let mut config = testbed.config("j", 0, 1);
    let on_the_switch = |config| {
        testbed
            .network()
            .switch()
            .run(|| Group::join(config))
            .unwrap()
    };
    assert_error(
        on_the_switch(&config.clone()),
        &["do not pass the switch's XDP program"],
    );
    config.transport = Transport::AfXdp;
    assert_error(
        testbed
            .network()
            .switch()
            .run(|| Group::join(&config))
            .unwrap(),
        &["the switch is on this host"],
    );
}

#[test]
fn a_veth_peer_that_cannot_take_xdp_frames_is_told_so() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let testbed = Testbed::on_veth(&Layout::new(1), Engine::Xdp, Transport::Udp);
    shell(testbed.network().worker(0), "ethtool -K eth0 gro off");
    assert_error(
        testbed.on_worker(0, || Group::join(&testbed.config("j", 0, 1))),
        &["not data packets", "wiresum status"],
    );
}

#[test]
fn an_interface_that_cannot_serve_is_refused_with_the_cause() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut layout = Layout::new(3);
    layout.queues = 2;
    let network = Network::build(&layout).unwrap();
    let refusal = |interface| open_xdp(&network, 2, interface).map(drop);
    shell(network.switch(), "ip link set port1 down");
    shell(network.switch(), "ethtool -L port2 rx 1");
    assert_error(refusal("absent"), &["no interface \"absent\""]);
    assert_error(refusal("port1"), &["port1 is down"]);
    assert_error(
        refusal("port2"),
        &["port2 refused", "rx queues not less than peer tx queues"],
    );
    assert_error(refusal("br0"), &["br0 has no native XDP"]);

    let first = open_xdp(&network, 1, "port0").unwrap();
    assert_error(refusal("port0"), &["port0 already has an XDP program"]);
    drop(first);
    assert!(!shell(network.switch(), "ip link show port0").contains("xdp"));
    refusal("port0").unwrap();
}
