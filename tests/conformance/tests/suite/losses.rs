//! What the kernel or a driver loses below an engine shows in its counters, by cause.

use std::net::{SocketAddrV4, UdpSocket};

use wiresum_collective::Transport;
use wiresum_conformance::guest::{Nics, await_carrier, eventually};
use wiresum_conformance::{CheckedSwitch, PACKET_WORDS, check_sum, inside, shell};
use wiresum_dataplane::{Config, Counters, Engine, Switch};
use wiresum_ebpf::XskRedirect;
use wiresum_lab::{Host, Network};
use wiresum_netio::Interface;
use wiresum_protocol::switch::Event;
use wiresum_protocol::wire::data::{Header, Kind};
use wiresum_protocol::{JobKey, Rank, Seq};

fn send_probes(from: &Host, to: SocketAddrV4, count: u64, payload: usize) {
    let header = Header::new(Kind::Probe, JobKey::default(), Rank(0), Seq(0), 0);
    let probe = header.with_payload(&vec![0; payload]);
    let socket = inside(Some(from), || UdpSocket::bind("0.0.0.0:0")).unwrap();
    (0..count).for_each(|_| assert_eq!(socket.send_to(&probe, to).unwrap(), probe.len()));
}

fn on_veth(engine: Engine) -> (Network, Config) {
    let network = Network::back_to_back(1).unwrap();
    let config = Config::new(engine, SocketAddrV4::new(network.switch().address(), 9471));
    (network, config)
}

fn await_counts(switch: &CheckedSwitch, what: &str, holds: impl Fn(&Counters) -> bool) {
    eventually(what, || holds(&switch.handle().status().counters));
}

/// Runs `setup` on the hosts of two switches, of which one cannot send.
fn assert_unsent_replies_count_as(causes: &[Event], setup: &str) {
    let networks = [(); 2].map(|()| on_veth(Engine::Xdp));
    let start = |(network, config): &(Network, Config)| {
        let address = config.listen.ip();
        shell(network.switch(), &format!("address={address}/24; {setup}"));
        CheckedSwitch::start(Some(network.switch()), config).unwrap()
    };
    let [broken, healthy] = networks.each_ref().map(start);
    shell(networks[0].0.worker(0), "ethtool -K eth0 gro off");
    for (network, config) in &networks {
        send_probes(network.worker(0), config.listen, 10, 32);
    }
    // The NIC's own counter may repeat what has a cause too.
    let unsent = |counts: &Counters| causes.iter().map(|&cause| counts[cause]).max();
    await_counts(&broken, "all are counted", |it| unsent(it) >= Some(10));
    assert_eq!(unsent(&broken.stop()), Some(10));
    await_counts(&healthy, "all are echoed", |counts| {
        counts[Event::Echoed] == 10
    });
    assert_eq!(unsent(&healthy.stop()), Some(0));
}

#[test]
fn replies_that_xdp_cannot_send_are_counted_by_their_own_switch_alone() {
    if wiresum_testkit::privileged() {
        // Since Linux 6.3 the kernel knows that the driver would refuse them.
        let causes = [Event::RedirectError, Event::TxError, Event::NicDropped];
        assert_unsent_replies_count_as(&causes, "");
    }
}

/// Under a bond a veth is watched as any other driver is.
#[test]
#[ignore = "run by tests/guest/suite"]
fn replies_that_a_driver_refuses_are_counted_as_errors_on_veth_in_the_guest() {
    let setup = "ip address flush dev eth0; ip link set eth0 down
        ip link add bond0 up type bond mode active-backup; ip link set eth0 master bond0
        ip address add $address dev bond0";
    assert_unsent_replies_count_as(&[Event::TxError], setup);
}

#[test]
fn frames_on_a_queue_that_has_no_socket_yet_are_counted() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let (network, config) = on_veth(Engine::AfXdp);
    let redirect = XskRedirect::load(&[*config.listen.ip()], config.listen.port()).unwrap();
    let attach = || redirect.attach("eth0", Interface::by_name("eth0").unwrap().index);
    let _attachment = inside(Some(network.switch()), attach).unwrap();
    send_probes(network.worker(0), config.listen, 10, 32);
    eventually("all are counted", || {
        redirect.counters()[Event::UnservedQueue] == 10
    });
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn replies_that_find_the_transmit_ring_full_are_counted_in_the_guest() {
    let nics = Nics::take(4);
    let switch = nics.start(&nics.config(Engine::Xdp));
    nics.run(switch.local_addr(), Transport::Udp, |group| {
        // The job has its window, and each of its sums is three frames.
        if group.rank() == 0 {
            shell(nics.switch(), "ethtool -G eth0 tx 80");
            await_carrier(nics.switch(), "eth0");
        }
        let mut overflowed = [0_u32];
        eventually("the ring overflows", || {
            check_sum(group, PACKET_WORDS * 300, 0).unwrap();
            overflowed[0] = u32::from(switch.handle().status().counters[Event::TxRingFull] > 0);
            group
                .allreduce(&mut overflowed, wiresum_collective::Op::Max)
                .unwrap();
            overflowed[0] == 1
        });
    });
}

#[test]
fn frames_that_an_af_xdp_socket_has_no_room_for_are_counted() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let (network, config) = on_veth(Engine::AfXdp);
    let switch = inside(Some(network.switch()), || Switch::open(&config)).unwrap();
    send_probes(network.worker(0), config.listen, 3000, 32);
    let switch = inside(Some(network.switch()), || switch.spawn()).unwrap();
    // The socket holds 2,048. A busy machine loses some more in the veth's own ring.
    let counts = switch.stop().unwrap();
    let lost = counts[Event::NoBuffer];
    assert!((1..=3000 - 2048).contains(&lost), "{counts:?}");
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn the_sums_of_a_window_fit_a_small_transmit_ring_in_the_guest() {
    let nics = Nics::take(4);
    shell(nics.switch(), "ethtool -G eth0 tx 80");
    await_carrier(nics.switch(), "eth0");
    let switch = nics.start(&nics.config(Engine::Xdp));
    let params = nics.run(switch.local_addr(), Transport::Udp, |group| {
        let params = switch.handle().status().jobs[0].params;
        check_sum(group, PACKET_WORDS * 300, 0).unwrap();
        params
    });
    assert_eq!(params[0].unwrap().window, 16);
    assert_eq!(switch.stop()[Event::TxRingFull], 0);
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn frames_that_the_nic_refuses_are_counted_in_the_guest() {
    let nics = Nics::take(2);
    shell(nics.worker(0), "ip link set eth0 mtu 9000");
    await_carrier(nics.worker(0), "eth0");
    let switch = nics.start(&nics.config(Engine::Xdp));
    eventually("long frames are counted", || {
        send_probes(nics.worker(0), switch.local_addr(), 1, 8000);
        switch.handle().status().counters[Event::NicError] > 0
    });
}
