//! An engine on a real driver leaves its host working: other traffic passes at full frame size, and
//! the NIC's settings come back.

use std::net::{SocketAddrV4, UdpSocket};

use wiresum_collective::Transport;
use wiresum_conformance::guest::{Guest, Nics, await_carrier, eventually, xsk_modes};
use wiresum_conformance::{CheckedSwitch, PAYLOAD, assert_error, check_sum, inside, shell};
use wiresum_dataplane::{Config, Engine, Switch};
use wiresum_lab::{Host, Layout, Network};
use wiresum_protocol::switch::Event;
use wiresum_protocol::wire::payload_for_mtu;

const WITH_XDP: [Engine; 2] = [Engine::Xdp, Engine::AfXdp];

/// Unfragmented pings of the whole MTU, both ways. The first may wait for a link or for ARP.
#[track_caller]
fn assert_full_frames_pass(from: &Host, to: &Host, mtu: usize) {
    let (size, address) = (mtu - 28, to.address());
    shell(
        from,
        &format!("ping -q -M do -s {size} -c 3 -i 0.05 -w 20 {address}"),
    );
}

fn settings(host: &Host) -> String {
    let script = "ip -details link show eth0
        for what in features ring channels rxfh coalesce priv-flags; do
            ethtool --show-$what eth0 2>&1 || true
        done";
    // A new link's state is unknown for up to a second, until the kernel notes its carrier.
    shell(host, script).replace("state UNKNOWN", "state UP")
}

fn set_mtu(nics: &Nics, mtu: usize) {
    let hosts = || [nics.switch()].into_iter().chain(nics.workers());
    hosts().for_each(|host| drop(shell(host, &format!("ip link set eth0 mtu {mtu}"))));
    hosts().for_each(|host| await_carrier(host, "eth0"));
}

/// The bytes in each packet of a job.
fn payload(nics: &Nics, switch: &CheckedSwitch, transport: Transport) -> usize {
    let params = nics.run(switch.local_addr(), transport, |group| {
        check_sum(group, 20_000, 0).unwrap();
        let params = switch.handle().status().jobs[0].params;
        check_sum(group, 1, 0).unwrap();
        params
    });
    params[0].unwrap().payload.into()
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn the_hosts_traffic_passes_and_its_settings_come_back_on_every_nic_in_the_guest() {
    let (guest, nics) = (Guest::this(), Nics::take(3));
    let (host, worker) = (nics.switch(), nics.worker(0));
    let before = [host, worker].map(settings);
    for engine in Engine::ALL
        .iter()
        .copied()
        .filter(|&it| guest.serves(it, Transport::Udp))
    {
        // For dpdk this is the port that it shares with the kernel.
        let config = Config::new(engine, SocketAddrV4::new(host.address(), 9471));
        let switch = nics.start(&config);
        assert_full_frames_pass(worker, host, 1500);
        assert_eq!(payload(&nics, &switch, Transport::Udp), PAYLOAD, "{engine}");
        if engine == Engine::Udp && guest.serves(engine, Transport::AfXdp) {
            nics.run(switch.local_addr(), Transport::AfXdp, |group| {
                check_sum(group, 20_000, 0).unwrap();
                assert_full_frames_pass(host, worker, 1500);
            });
        }
        // A driver must not make losses of the 56 packets that were only added.
        assert!(switch.stop()[Event::NicDropped] < 28, "{engine}");
        [host, worker]
            .iter()
            .for_each(|it| await_carrier(it, "eth0"));
        assert_eq!([host, worker].map(settings), before, "after {engine}");
        assert_full_frames_pass(worker, host, 1500);
    }
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn a_spinning_switch_answers_and_a_rank_has_one_socket_on_every_nic_in_the_guest() {
    let (guest, nics) = (Guest::this(), Nics::take(2));
    let mut config = nics.config(Engine::AfXdp);
    (config.spin, config.pin) = (true, false);
    if !guest.native_xdp {
        let refusal = CheckedSwitch::start(Some(nics.switch()), &config).map(drop);
        return assert_error(refusal, &["has no native XDP"]);
    }
    let switch = nics.start(&config);
    nics.run(switch.local_addr(), Transport::AfXdp, |group| {
        (0..20).for_each(|salt| check_sum(group, 1, salt).unwrap());
        check_sum(group, 20_000, 0).unwrap();
        assert_eq!(xsk_modes(nics.worker(0)), [guest.mode(Engine::AfXdp)]);
    });
    assert_eq!(switch.port().fallback.is_none(), guest.zero_copy);
}

/// With zero-copy the host's frames arrive in the switch's memory, so they must not depend on it.
#[test]
#[ignore = "run by tests/guest/suite"]
fn a_switch_that_has_stopped_reading_holds_no_other_traffic_up_in_the_guest() {
    let nics = Nics::take(2);
    let (host, worker) = (nics.switch(), nics.worker(0));
    shell(host, "ethtool -L eth0 combined 1");
    await_carrier(host, "eth0");
    let switch = inside(Some(host), || Switch::open(&nics.config(Engine::AfXdp))).unwrap();
    assert_full_frames_pass(worker, host, 1500);
    let socket = inside(Some(worker), || UdpSocket::bind("0.0.0.0:0")).unwrap();
    let has_room = || shell(host, "ss --xdp --all --extended").contains("rx queue full:0");
    eventually("the socket's ring overflows", || {
        (0..500).for_each(|_| drop(socket.send_to(&[0; 32], switch.local_addr())));
        !has_room()
    });
    assert_eq!(xsk_modes(host), ["zero-copy"]);
    assert_full_frames_pass(worker, host, 1500);
    let switch = inside(Some(host), || switch.spawn()).unwrap();
    assert!(switch.stop().unwrap()[Event::RxRingFull] > 0);
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn an_mtu_past_the_drivers_limit_is_refused_with_one_that_works_in_the_guest() {
    let nics = Nics::take(2);
    set_mtu(&nics, 9000);
    for engine in WITH_XDP {
        let refusal = CheckedSwitch::start(Some(nics.switch()), &nics.config(engine)).map(drop);
        assert_error(
            refusal,
            &["9000, is too large", "`ip link set eth0 mtu 3046`"],
        );
    }
    set_mtu(&nics, 3046);
    for engine in WITH_XDP {
        let switch = nics.start(&nics.config(engine));
        assert_full_frames_pass(nics.worker(0), nics.switch(), 3046);
        assert_eq!(
            payload(&nics, &switch, Transport::Udp),
            payload_for_mtu(3046)
        );
        assert_eq!(switch.port().mode, Guest::this().mode(engine));
    }
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn a_jumbo_mtu_is_served_and_kept_on_virtio_in_the_guest() {
    let nics = Nics::take(2);
    let (host, worker) = (nics.switch(), nics.worker(0));
    // It starts with zero-copy, which would drop the host's frames once the MTU has grown.
    let switch = nics.start(&nics.config(Engine::AfXdp));
    assert_eq!(switch.port().mode, "zero-copy");
    nics.run(switch.local_addr(), Transport::AfXdp, |group| {
        assert_eq!(xsk_modes(worker), ["zero-copy"]);
        set_mtu(&nics, 9000);
        eventually("both ends copy, with no call made", || {
            switch.port().mode == "copy" && [host, worker].map(xsk_modes) == [["copy"]; 2]
        });
        check_sum(group, 1000, 0).unwrap();
    });
    assert!(switch.port().fallback.unwrap().contains("the MTU is 9000"));
    let check = |switch: CheckedSwitch| {
        // The driver's ring holds short buffers from before it had a program.
        shell(
            worker,
            &format!("ping -q -f -c 300 -w 20 {}", host.address()),
        );
        assert_full_frames_pass(worker, host, 9000);
        assert!(payload(&nics, &switch, Transport::Udp) > 3000);
        assert!(payload(&nics, &switch, Transport::AfXdp) >= PAYLOAD);
    };
    check(switch);
    WITH_XDP
        .into_iter()
        .for_each(|engine| check(nics.start(&nics.config(engine))));
}

#[test]
fn the_hosts_jumbo_frames_pass_the_program() {
    for engine in WITH_XDP
        .into_iter()
        .filter(|_| wiresum_testkit::privileged())
    {
        let mut layout = Layout::new(1);
        (layout.single_nic, layout.mtu) = (true, 9000);
        let network = Network::build(&layout).unwrap();
        let config = Config::new(engine, SocketAddrV4::new(network.switch().address(), 9471));
        let _switch = CheckedSwitch::start(Some(network.switch()), &config).unwrap();
        assert_full_frames_pass(network.worker(0), network.switch(), 9000);
    }
}
