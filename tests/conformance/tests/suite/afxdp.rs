//! What is particular to the `afxdp` engine: its queues, its threads and its XDP program.

use std::net::UdpSocket;
use std::time::Duration;

use wiresum_collective::{Group, Transport};
use wiresum_conformance::guest::eventually;
use wiresum_conformance::{PACKET_WORDS, Testbed, assert_error, check_sum, shell};
use wiresum_dataplane::Engine;
use wiresum_lab::Layout;

#[test]
fn interfaces_with_different_numbers_of_queues_are_all_served() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut layout = Layout::new(3);
    layout.queues = 5;
    let mut testbed = Testbed::on_veth(&layout, Engine::AfXdp, Transport::Udp);
    testbed.stop_switch();
    for (worker, queues) in [(0, 1), (1, 2)] {
        let channels = format!("rx {queues} tx {queues}");
        let network = testbed.network();
        shell(network.worker(worker), "ethtool -K eth0 gro off");
        shell(
            network.worker(worker),
            &format!("ethtool -L eth0 {channels}"),
        );
        // The kernel frees the queues of closed sockets in the background.
        let set = format!("ethtool -L port{worker} {channels} || echo busy");
        eventually("the queues are free", || {
            shell(network.switch(), &set).is_empty()
        });
    }
    testbed.start_switch();
    // Each job has new ports, which land on other queues.
    for job in 0..12 {
        testbed.run(|group| check_sum(group, PACKET_WORDS * 100, job).unwrap());
    }
    assert_eq!(testbed.stop_switch().completed(), 12 * 100);
}

#[test]
fn a_port_for_each_of_64_ranks_is_served() {
    if wiresum_testkit::privileged() {
        let mut testbed = Testbed::on_veth(&Layout::new(64), Engine::AfXdp, Transport::Udp);
        testbed.run(|group| check_sum(group, PACKET_WORDS * 50, 0).unwrap());
        assert_eq!(testbed.stop_switch().completed(), 50);
    }
}

#[test]
fn a_link_that_goes_down_and_comes_back_is_served_again() {
    if wiresum_testkit::privileged() {
        let testbed = Testbed::on_veth(&Layout::new(2), Engine::AfXdp, Transport::Udp);
        testbed.run(|group| {
            check_sum(group, PACKET_WORDS * 100, 0).unwrap();
            if group.rank() == 0 {
                let flap = "ip link set port1 down; sleep 0.2; ip link set port1 up";
                shell(testbed.network().switch(), flap);
            }
            check_sum(group, PACKET_WORDS * 100, 1).unwrap();
        });
    }
}

#[test]
fn only_datagrams_for_the_switchs_port_are_taken_from_the_kernel() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let testbed = Testbed::on_veth(&Layout::new(2), Engine::AfXdp, Transport::Udp);
    let switch = testbed.network().switch();
    let other = switch
        .run(|| UdpSocket::bind("0.0.0.0:7"))
        .unwrap()
        .unwrap();
    let timeout = Some(Duration::from_secs(20));
    other.set_read_timeout(timeout).unwrap();
    testbed.run(|group| {
        check_sum(group, PACKET_WORDS * 1000, 0).unwrap();
        let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        socket.send_to(b"not ours", (switch.address(), 7)).unwrap();
    });
    for _ in 0..2 {
        assert_eq!(other.recv(&mut [0; 100]).unwrap(), 8);
    }
    let received = shell(switch, "awk '/^Udp: [0-9]/ { print $2 }' /proc/net/snmp");
    assert_eq!(received.trim(), "2");
}

#[test]
fn a_rank_whose_packets_miss_the_program_is_refused_with_the_cause() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let testbed = Testbed::on_veth(&Layout::new(1), Engine::AfXdp, Transport::Udp);
    let config = testbed.config("j", 0, 1);
    assert_error(
        testbed
            .network()
            .switch()
            .run(|| Group::join(&config))
            .unwrap(),
        &["do not pass the switch's XDP program"],
    );
}
