//! The `dpdk` engine on DPDK's own drivers, and on the kernel's VLANs and bonds.

use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};

use wiresum_collective::Transport;
use wiresum_conformance::guest::{Nics, await_carrier, eventually};
use wiresum_conformance::{CheckedSwitch, PACKET_WORDS, assert_error, check_sum, inside, shell};
use wiresum_dataplane::{Config, Engine, Switch};
use wiresum_lab::Host;
use wiresum_protocol::switch::Event;

/// 100 standard packets, or 17 jumbo ones.
const WORDS: usize = 100 * PACKET_WORDS;

/// Returns the number of packets that a rank sent.
fn run_job(nics: &Nics, switch: SocketAddrV4) -> u64 {
    nics.run(switch, Transport::Udp, |group| {
        check_sum(group, WORDS, 0).unwrap();
        group.stats().packets
    })[0]
}

fn set_mtu(host: &Host, mtu: usize) {
    shell(host, &format!("ip link set eth0 mtu {mtu}"));
    await_carrier(host, "eth0");
}

/// Moves a host's address from `eth0` to a VLAN on it.
pub fn move_to_vlan(host: &Host) {
    let script = format!(
        "ip address flush dev eth0
         ip link add link eth0 name eth0.7 up type vlan id 7
         ip address add {}/24 dev eth0.7",
        host.address()
    );
    shell(host, &script);
}

fn ping(from: &Host, to: Ipv4Addr, bytes: usize) {
    shell(from, &format!("ping -c 1 -w 30 -M do -s {bytes} {to}"));
}

fn with_eal(nics: &Nics, arguments: &str) -> Config {
    let mut config = nics.config(Engine::Udp);
    config.engine = Engine::Dpdk;
    config.eal_args = arguments.split_whitespace().map(str::to_owned).collect();
    config
}

/// The datagrams that have reached a socket of `host`, and so came by no port of the switch's.
fn through_sockets(host: &Host) -> String {
    shell(
        host,
        "nstat -asz UdpInDatagrams | awk '/^Udp/ { print $2 }'",
    )
}

fn huge_megabytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let (_, rest) = status.split_once("HugetlbPages:").unwrap();
    let kilobytes: usize = rest.split_whitespace().next().unwrap().parse().unwrap();
    kilobytes / 1000
}

/// e1000e gives a frame of over 8,192 bytes in two buffers.
#[test]
#[ignore = "needs a guest"]
fn a_vfio_port_carries_full_jumbo_frames_with_and_without_a_tag_on_every_nic_in_the_guest() {
    let nics = Nics::take(3);
    nics.workers().iter().for_each(|it| set_mtu(it, 9000));
    let switch = nics.start(&nics.config(Engine::Dpdk));
    let (port, address) = (switch.port(), switch.local_addr());
    assert_eq!((port.mtu, port.fallback), (9000, None));
    let megabytes = huge_megabytes() / port.queue_frames.len();
    assert!(megabytes < 45, "{megabytes} MB a queue");
    ping(nics.worker(0), *address.ip(), 8972);
    assert_eq!(run_job(&nics, address), 17);
    nics.workers().iter().for_each(move_to_vlan);
    ping(nics.worker(1), *address.ip(), 8972);
    assert_eq!(run_job(&nics, address), 17);
}

#[test]
#[ignore = "needs a guest"]
fn with_few_huge_pages_a_port_takes_standard_frames_and_says_why_in_the_guest() {
    let pages = "/proc/sys/vm/nr_hugepages";
    let reserved = fs::read_to_string(pages).unwrap();
    fs::write(pages, "16").unwrap();
    let fallback = std::panic::catch_unwind(|| fallback_to_standard_frames(&[]));
    fs::write(pages, reserved).unwrap();
    assert!(fallback.unwrap().contains("reserve more"));
}

#[test]
#[ignore = "needs a guest"]
fn a_limit_on_dpdks_memory_is_not_blamed_on_the_huge_pages_in_the_guest() {
    let fallback = fallback_to_standard_frames(&["--socket-limit=32".to_owned()]);
    assert!(fallback.contains("--socket-limit"), "{fallback}");
}

fn fallback_to_standard_frames(arguments: &[String]) -> String {
    let nics = Nics::take(3);
    let mut config = nics.config(Engine::Dpdk);
    config.eal_args.extend_from_slice(arguments);
    let switch = nics.start(&config);
    let port = switch.port();
    assert_eq!(port.mtu, 1500);
    assert_eq!(run_job(&nics, switch.local_addr()), 100);
    port.fallback.unwrap()
}

#[test]
#[ignore = "needs a guest"]
fn a_leaf_on_a_vfio_port_finds_its_upstream_on_a_vlan_in_the_guest() {
    let nics = Nics::take(3);
    nics.workers().iter().for_each(move_to_vlan);
    let above = SocketAddrV4::new(nics.worker(1).address(), 9471);
    let root = CheckedSwitch::start(Some(nics.worker(1)), &Config::new(Engine::Udp, above));
    let root = root.unwrap();
    let mut config = nics.config(Engine::Dpdk);
    (config.upstream, config.vlan) = (Some(above.to_string()), Some(7));
    let leaf = nics.start(&config);
    assert_eq!(run_job(&nics, leaf.local_addr()), 100);
    assert!(root.stop().completed() >= 100);
}

#[test]
#[ignore = "needs a guest"]
fn a_pci_port_is_taken_only_if_it_is_named_and_free_in_the_guest() {
    let nics = Nics::take(2);
    let start = |line: &str| CheckedSwitch::start(Some(nics.switch()), &with_eal(&nics, line));
    let (own, spare) = (nics.pci_address(0), nics.bind_to_vfio(1));
    let fix = format!("--bind vfio-pci {own}");
    assert_error(start(&format!("-a {own}")).map(drop), &["driver igb", &fix]);
    assert_error(start(&format!("-b {own}")).map(drop), &["-a ADDRESS"]);
    for _ in 0..2 {
        let switch = start("--in-memory --no-telemetry --vdev net_ring0").unwrap();
        assert_eq!(switch.port().mode, "ring");
    }
    let enabled = fs::read_to_string(format!("/sys/bus/pci/devices/{spare}/enable"));
    assert_eq!(enabled.unwrap().trim(), "0", "{spare} was probed");
}

#[test]
#[ignore = "needs a guest"]
fn a_port_with_a_short_address_serves_one_switch_after_another_in_the_guest() {
    let nics = Nics::take(3);
    let address = nics.bind_to_vfio(0);
    let short = address.strip_prefix("0000:").unwrap();
    let config = with_eal(&nics, &format!("--in-memory --no-telemetry -a {short}"));
    for _ in 0..2 {
        let switch = nics.start(&config);
        let port = switch.port();
        assert_eq!((&*port.name, &*port.mode), (&*address, "vfio-pci"));
        assert_eq!(run_job(&nics, switch.local_addr()), 100);
    }
}

/// The other emulated NICs hold frames back when their ring is full.
#[test]
#[ignore = "needs a guest"]
fn frames_that_a_nic_has_no_room_for_are_counted_on_vmxnet3_in_the_guest() {
    const SENT: u64 = 3000;
    let nics = Nics::take(2);
    let (config, worker) = (nics.config(Engine::Dpdk), nics.worker(0));
    let entry = format!("{} lladdr 52:54:00:00:a0:01 dev eth0", config.listen.ip());
    shell(worker, &format!("ip neighbour add {entry}"));
    let switch = inside(Some(nics.switch()), || Switch::open(&config)).unwrap();
    let socket = inside(Some(worker), || UdpSocket::bind("0.0.0.0:0")).unwrap();
    for _ in 0..SENT {
        socket.send_to(b"x", config.listen).unwrap();
    }
    let switch = inside(Some(nics.switch()), || switch.spawn()).unwrap();
    eventually("every frame is counted", || {
        let status = switch.handle().status();
        let read: u64 = status.ports[0].queue_frames.iter().sum();
        read + status.counters[Event::NicMissed] >= SENT
    });
    assert!((1..SENT).contains(&switch.stop().unwrap()[Event::NicMissed]));
}

#[test]
#[ignore = "needs a guest"]
fn a_vlan_is_served_once_on_its_interface_or_its_parent_stripped_or_not_in_the_guest() {
    let nics = Nics::take(3);
    let host = nics.switch();
    nics.workers().iter().chain([host]).for_each(move_to_vlan);
    for (stripping, interfaces) in [
        ("on", &["eth0.7"][..]),
        ("on", &["eth0"]),
        ("off", &["eth0.7"]),
        ("off", &["eth0"]),
        ("off", &["eth0", "eth0.7"]),
    ] {
        println!("stripping {stripping}, {interfaces:?}");
        shell(host, &format!("ethtool -K eth0 rxvlan {stripping}"));
        await_carrier(host, "eth0");
        let mut config = with_eal(&nics, "");
        config.interfaces = interfaces.iter().map(|&it| it.to_owned()).collect();
        let switch = nics.start(&config);
        assert_eq!(run_job(&nics, switch.local_addr()), 100);
        assert_eq!(through_sockets(host).trim(), "0");
        let frames = |port: usize| -> u64 {
            let status = switch.handle().status();
            status.ports[port].queue_frames.iter().sum()
        };
        let last = interfaces.len() - 1;
        eventually("the frames are counted", || frames(last) >= 200);
        assert!(last == 0 || frames(0) < 100, "the parent served them too");
    }
}

#[test]
#[ignore = "needs a guest"]
fn a_job_outlives_the_failover_of_an_active_backup_bond_in_the_guest() {
    let mut nics = Nics::take(4);
    nics.move_to_switch("eth1");
    let host = nics.switch();
    let script = format!(
        "ip address flush dev eth0; ip link set eth0 down
         ip link add bond0 type bond mode active-backup miimon 100
         ip link set eth0 master bond0; ip link set eth1 master bond0
         ip address add {}/24 dev bond0; ip link set bond0 up",
        host.address()
    );
    shell(host, &script);
    for interface in ["eth0", "eth1", "bond0"] {
        await_carrier(host, interface);
    }
    let mut config = with_eal(&nics, "");
    config.interfaces = vec!["bond0".to_owned()];
    let switch = nics.start(&config);
    let active = || {
        shell(
            host,
            "ip -details link show bond0 | grep -o 'active_slave eth.'",
        )
    };
    let first = active();
    nics.run(switch.local_addr(), Transport::Udp, |group| {
        check_sum(group, WORDS, 0).unwrap();
        if group.rank() == 0 {
            let member = first.trim().trim_start_matches("active_slave ");
            shell(host, &format!("ip link set {member} down"));
        }
        check_sum(group, WORDS, 1).unwrap();
    });
    assert_ne!(active(), first);
    assert_eq!(through_sockets(host).trim(), "0");
}
