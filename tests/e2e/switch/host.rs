//! What can be wrong with a switch's host or its network, on every engine that it applies to.
//! Several queues and small path MTUs are in `tests/conformance/tests/suite/links.rs`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use rustix::process::Signal;
use wiresum_lab::{Layout, Network};
use wiresum_protocol::wire::data::Kind;

use crate::common::{Unprivileged, assert_fails, wiresum};
use crate::switch_harness::{ENGINES, Switch, each, inside, options, raw, shell, xdp_program};

const ON_INTERFACES: [&str; 3] = ["xdp", "afxdp", "dpdk"];
const WITH_XDP: [&str; 2] = ["xdp", "afxdp"];

#[track_caller]
fn assert_refused(network: &Network, engine: &str, interface: &str, message: &str) {
    let arguments = format!("switch {} --iface {interface}", options(network, engine));
    inside(network.switch(), || {
        assert_fails(&mut wiresum(&arguments), 1, message)
    });
}

#[test]
fn an_interface_that_is_absent_or_down_is_refused_with_the_fix() {
    for (engine, network) in each(&ON_INTERFACES, 1) {
        assert_refused(&network, engine, "eth9", "no interface \"eth9\"; `ip link`");
        shell(network.switch(), "ip link set eth0 down");
        assert_refused(&network, engine, "eth0", "`ip link set eth0 up`");
    }
}

#[test]
fn a_user_without_privileges_is_told_which_to_get() {
    let user = Unprivileged::new();
    for (engine, network) in each(&ON_INTERFACES, 1) {
        let arguments = format!("switch {}", options(&network, engine));
        inside(network.switch(), || {
            assert_fails(&mut user.wiresum(&arguments), 1, "CAP_")
        });
    }
}

/// The verifier then rejects the programs, as if they were at fault.
#[test]
fn lacking_only_cap_perfmon_is_no_fault_of_the_kernels() {
    if !wiresum_testkit::program("setpriv") {
        return;
    }
    for (engine, network) in each(&WITH_XDP, 1) {
        let line = format!(
            "! setpriv --inh-caps -all --bounding-set -perfmon,-sys_admin timeout 30 {} switch {} 2>&1",
            env!("CARGO_BIN_EXE_wiresum"),
            options(&network, engine)
        );
        let said = shell(network.switch(), &line);
        assert!(said.contains("XDP needs CAP_BPF, CAP_PERFMON"), "{said}");
    }
}

#[test]
fn a_driver_without_native_xdp_is_named_with_an_engine_that_works() {
    for (engine, network) in each(&WITH_XDP, 1) {
        shell(network.switch(), "ip link add br9 up mtu 9000 type bridge");
        for message in [
            "br9 has no native XDP",
            "use another interface, or the udp engine",
        ] {
            assert_refused(&network, engine, "br9", message);
        }
    }
}

fn assert_the_log_has_the_cure_for_a_peer_without_gro() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let network = Network::back_to_back(1).unwrap();
    let mut switch = Switch::on(&network, "xdp");
    shell(network.worker(0), "ethtool -K eth0 gro off");
    let _rank = inside(network.worker(0), || switch.endless_rank("j", 0, 1, 60));
    switch.logged("run `ethtool -K PEER gro on` there");
}

#[test]
fn a_peer_without_gro_is_logged_with_the_cure() {
    assert_the_log_has_the_cure_for_a_peer_without_gro();
}

/// Linux 6.1 does not say beforehand what a veth's peer takes.
#[test]
#[ignore = "needs a guest"]
fn a_peer_without_gro_is_logged_with_the_cure_on_veth_in_the_guest() {
    assert_the_log_has_the_cure_for_a_peer_without_gro();
}

#[test]
fn another_xdp_program_is_named_and_never_replaced() {
    let occupy = || Switch::start("--open --engine xdp --listen 0.0.0.0:1 --iface eth0");
    for (engine, network) in each(&ENGINES, 1) {
        let (host, worker) = (network.switch(), network.worker(0));
        let _others = (inside(host, occupy), inside(worker, occupy));
        let ids = || [host, worker].map(|host| xdp_program(host).unwrap());
        let before = ids();
        let [at_switch, at_worker] =
            before.map(|id| format!("eth0 already has an XDP program (wiresum_switch, id {id})"));
        if WITH_XDP.contains(&engine) {
            assert_refused(&network, engine, "eth0", &at_switch);
        } else {
            let switch = Switch::on(&network, engine);
            switch.run_job(network.workers(), "");
            let rank = switch.rank("j", 0, 1, "--transport afxdp");
            inside(worker, || assert_fails(&mut wiresum(&rank), 1, &at_worker));
        }
        assert_eq!(ids(), before);
    }
}

#[test]
fn after_sigkill_nothing_stays_attached_and_the_switch_starts_again() {
    for (engine, network) in each(&ENGINES, 2) {
        for _ in 0..2 {
            let mut switch = Switch::on(&network, engine);
            switch.run_job(network.workers(), "");
            let attached = xdp_program(network.switch());
            assert_eq!(attached.is_some(), WITH_XDP.contains(&engine));
            switch.process.signal(Signal::KILL);
            switch.process.wait();
            assert_eq!(xdp_program(network.switch()), None);
        }
    }
}

#[test]
fn tcp_arp_and_ping_go_on_beside_a_job() {
    if !wiresum_testkit::program("ping") {
        return;
    }
    for (engine, network) in each(&ENGINES, 1) {
        let (host, worker) = (network.switch(), network.worker(0));
        let listener = inside(host, || TcpListener::bind("0.0.0.0:22")).unwrap();
        let mut client = inside(worker, || TcpStream::connect((host.address(), 22))).unwrap();
        let mut server = listener.accept().unwrap().0;
        for host in [host, worker] {
            shell(host, "ip neighbour flush dev eth0 nud all");
        }
        let mut switch = Switch::on(&network, engine);
        let mut rank = inside(worker, || switch.endless_rank("j", 0, 1, 60));
        switch.logged("started");

        let pings = shell(
            worker,
            &format!("ping -c 2 -i 0.05 -w 30 {}", host.address()),
        );
        assert!(!pings.contains("DUP"), "{pings}");
        let (sent, mut received) = (vec![0x57; 1 << 20], vec![0; 1 << 20]);
        std::thread::scope(|scope| {
            scope.spawn(|| client.write_all(&sent).unwrap());
            server.read_exact(&mut received).unwrap();
        });
        assert!(received == sent);
        assert_eq!(rank.0.try_wait().unwrap(), None);
    }
}

#[test]
fn workers_behind_a_router_are_served() {
    for (engine, network) in each(&ENGINES, 3) {
        let [near, router, far] = [0, 1, 2].map(|worker| network.worker(worker));
        let cable = format!(
            "ip link add lan up type veth peer name lan netns {}",
            far.namespace_path().display()
        );
        shell(router, &cable);
        shell(
            router,
            "ip address add 10.88.0.1/24 dev lan; echo 1 >/proc/sys/net/ipv4/ip_forward",
        );
        shell(
            far,
            "ip link del eth0; ip link set lan up; ip address add 10.88.0.2/24 dev lan
             ip route add default via 10.88.0.1",
        );
        let route = format!("ip route add 10.88.0.0/24 via {}", router.address());
        shell(network.switch(), &route);
        let switch = Switch::on(&network, engine);
        for transport in ["--transport udp", "--transport afxdp"] {
            switch.run_job(&[near.clone(), far.clone()], transport);
        }
    }
}

/// Sends a datagram as `socket` would from worker 0, but with an 802.1Q tag.
fn send_tagged(network: &Network, socket: &UdpSocket, vlan: u16, datagram: &[u8]) {
    let (from, to) = (network.worker(0), network.switch());
    let ports = [socket.local_addr(), socket.peer_addr()].map(|end| end.unwrap().port());
    let mut frame = Vec::new();
    etherparse::PacketBuilder::ethernet2(from.mac(), to.mac())
        .single_vlan(vlan.try_into().unwrap())
        .ipv4(from.address().octets(), to.address().octets(), 64)
        .udp(ports[0], ports[1])
        .write(&mut frame, datagram)
        .unwrap();
    // SAFETY: all zeros is a valid address, the descriptor is new, and each buffer outlives its
    // call and has the stated size.
    let sent = inside(from, || unsafe {
        let packets = libc::socket(libc::AF_PACKET, libc::SOCK_RAW | libc::SOCK_CLOEXEC, 0);
        assert!(packets >= 0);
        let packets = OwnedFd::from_raw_fd(packets);
        let mut link: libc::sockaddr_ll = std::mem::zeroed();
        link.sll_ifindex = libc::if_nametoindex(c"eth0".as_ptr()) as i32;
        let (bytes, size) = (frame.as_ptr().cast(), size_of_val(&link) as u32);
        let link = (&raw const link).cast();
        libc::sendto(packets.as_raw_fd(), bytes, frame.len(), 0, link, size)
    });
    assert_eq!(sent, frame.len() as isize);
}

/// Linux takes VLAN 0 for its own even with no 8021q module. So such a frame meets the engine with
/// its tag and the kernel's socket without, just as one does on a host with a VLAN interface.
#[test]
fn a_tagged_frame_is_served_only_on_a_vlan_that_the_host_is_on() {
    if !wiresum_testkit::privileged() {
        return;
    }
    for engine in ENGINES {
        // A bridge on the way would move the tag out of the frame.
        let network = Network::back_to_back(1).unwrap();
        let mut arguments = options(&network, engine);
        if engine == "dpdk" {
            // It tells a VLAN from its port by the interface's number, of which VLAN 0 has none.
            let port = "ip link add port up type veth; ip address add 10.66.0.1/24 dev port";
            shell(network.switch(), port);
            arguments += " --iface port";
        }
        let switch = inside(network.switch(), || Switch::start(&arguments));
        let socket = inside(network.worker(0), || raw::socket(&switch.address));
        let send = |vlan, datagram: &[u8]| send_tagged(&network, &socket, vlan, datagram);
        let joined = raw::join(&socket, |datagram| send(0, datagram));
        let packet =
            |byte| raw::packet(Kind::Contribution, joined.clone().unwrap(), 0, &[byte; 32]);
        // The host is not on VLAN 5, so that packet must not count.
        send(5, &packet(5));
        send(0, &packet(1));
        assert_eq!(raw::next_sum(&socket), [1; 32]);
    }
}

#[test]
fn an_interface_that_is_removed_ends_the_switch_with_the_cause() {
    for (engine, network) in each(&ON_INTERFACES, 1) {
        let mut switch = Switch::on(&network, engine);
        shell(network.switch(), "ip link del eth0");
        assert_eq!(switch.process.wait().code(), Some(1));
        assert!(switch.logged("error: ").contains("eth0 has been removed"));
    }
}

#[test]
fn afxdp_answers_from_every_queue_of_a_nic_with_one_send_queue() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut layout = Layout::new(8);
    (layout.single_nic, layout.queues) = (true, 4);
    let network = Network::build(&layout).unwrap();
    shell(network.switch(), "ethtool -L eth0 tx 1");
    Switch::on(&network, "afxdp").run_job(network.workers(), "--timeout 20");
}
