//! Networks as sites have them: VLANs, bonds, and queues and addresses that come while a switch runs.

use std::net::{Ipv4Addr, SocketAddrV4};

use wiresum_collective::{Group, Protocol, Transport};
use wiresum_conformance::guest::{Nics, await_carrier, eventually, xsk_modes};
use wiresum_conformance::{CheckedSwitch, PACKET_WORDS, Testbed, assert_error, check_sum, shell};
use wiresum_dataplane::{Config, Engine};
use wiresum_lab::{Host, Layout, Network};

const TRANSPORTS: [Transport; 2] = [Transport::Udp, Transport::AfXdp];
const WITH_XDP: [Engine; 2] = [Engine::Xdp, Engine::AfXdp];

/// Moves the host's address from `eth0` to the interface `name`, which `setup` makes.
fn move_address(host: &Host, name: &str, setup: &str) {
    let address = host.address();
    let script = format!(
        "ip address flush dev eth0
         {setup}
         ip link set {name} up
         ip address add {address}/24 dev {name}"
    );
    shell(host, &script);
    await_carrier(host, name);
}

fn move_to_vlan(host: &Host) {
    move_address(
        host,
        "tagged",
        "ip link add tagged link eth0 type vlan id 100",
    );
}

/// Of `eth0` and `eth1`, with the first active.
fn move_to_bond(host: &Host, mode: &str) {
    let setup = format!(
        "ip link add bond0 type bond mode {mode} miimon 100
         for nic in eth0 eth1; do ip link set $nic down; ip link set $nic master bond0; done
         ip link set bond0 up"
    );
    move_address(host, "bond0", &setup);
    ["eth0", "eth1"]
        .iter()
        .for_each(|nic| await_carrier(host, nic));
}

/// Takes the link from the member that is active, once both can take over.
fn fail_over(host: &Host) {
    let state = |what| {
        shell(host, "ip -details link show master bond0")
            .matches(what)
            .count()
    };
    eventually("both members are ready", || state("mii_status UP") == 2);
    let active = shell(
        host,
        "ip -details link show bond0 | grep -o 'active_slave eth.'",
    );
    let name = active.trim().trim_start_matches("active_slave ");
    shell(host, &format!("ip link set {name} down"));
}

fn restore_members(host: &Host) {
    shell(host, "ip link set eth0 up; ip link set eth1 up");
}

/// Sums 50 full packets, and asserts that none had to be smaller.
fn sum_full_packets(group: &mut Group) {
    let before = group.stats().packets;
    check_sum(group, 50 * PACKET_WORDS, 0).unwrap();
    assert_eq!(group.stats().packets - before, 50);
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn a_vlan_is_served_whether_or_not_the_nic_strips_tags_in_the_guest() {
    let nics = Nics::take(2);
    let hosts = [nics.switch(), nics.worker(0)];
    hosts.into_iter().for_each(move_to_vlan);
    for engine in [Engine::Udp, Engine::Xdp, Engine::AfXdp] {
        let switch = nics.start(&nics.config(engine));
        for stripping in ["on", "off"] {
            for host in hosts {
                shell(host, &format!("ethtool -K eth0 rxvlan {stripping}"));
            }
            for transport in TRANSPORTS {
                println!("{engine}, {transport}, stripping {stripping}");
                nics.run(switch.local_addr(), transport, sum_full_packets);
            }
        }
    }
}

/// A veth hands a tag over beside the frame, as a NIC that strips it does, unless it is told not to.
#[test]
#[ignore = "run by tests/guest/suite"]
fn every_protocol_is_served_on_a_vlan_that_comes_later_on_veth_in_the_guest() {
    let mut layout = Layout::new(2);
    layout.single_nic = true;
    for (protocol, engine) in [
        (Protocol::Native, Engine::Xdp),
        (Protocol::SwitchMl, Engine::Xdp),
        (Protocol::SwitchMl, Engine::AfXdp),
        (Protocol::Roce, Engine::AfXdp),
    ] {
        let testbed = Testbed::on_veth_with(protocol, &layout, engine, Transport::AfXdp);
        let network = testbed.network();
        ([network.switch()].into_iter().chain(network.workers())).for_each(move_to_vlan);
        for offload in ["on", "off"] {
            let each = format!(
                "for port in uplink port0 port1; do ethtool -K $port txvlan {offload}; done"
            );
            let set = || {
                std::process::Command::new("sh")
                    .args(["-ec", &each])
                    .status()
            };
            assert!(network.at_bridge(set).unwrap().unwrap().success());
            testbed.run(|group| check_sum(group, 20_000, 0).unwrap());
        }
    }
}

/// The bridge holds the address, and only its port shows which frames are tagged.
#[test]
#[ignore = "run by tests/guest/suite"]
fn a_vlan_below_a_bridge_is_served_on_veth_in_the_guest() {
    let filtering = "ip link add br9 up type bridge vlan_filtering 1
        ip link set eth0 master br9
        bridge vlan add dev br9 vid 100 self
        ip link add top link br9 type vlan id 100
        bridge vlan add dev eth0 vid 100";
    let plain = "ip link add tagged up link eth0 type vlan id 100
        ip link add top type bridge
        ip link set tagged master top";
    let access_port = format!("{filtering} pvid untagged");
    for (setup, is_tagged) in [(plain, true), (filtering, true), (&access_port, false)] {
        let mut layout = Layout::new(1);
        layout.single_nic = true;
        let testbed = Testbed::on_veth(&layout, Engine::Xdp, Transport::Udp);
        move_address(testbed.network().switch(), "top", setup);
        match is_tagged {
            true => move_to_vlan(testbed.network().worker(0)),
            false => drop(shell(
                testbed.network().worker(0),
                "ip neighbour flush dev eth0 nud all",
            )),
        }
        testbed.run(sum_full_packets);
    }
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn two_tags_are_refused_with_the_cause_on_veth_in_the_guest() {
    let network = Network::back_to_back(1).unwrap();
    let host = network.switch();
    let setup = "ip link add outer up link eth0 type vlan id 5; ip link add inner link outer type vlan id 6";
    move_address(host, "inner", setup);
    let config = Config::new(Engine::Xdp, SocketAddrV4::new(host.address(), 9471));
    assert_error(
        CheckedSwitch::start(Some(host), &config).map(drop),
        &["inner has two VLAN tags"],
    );
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn a_job_outlives_the_failover_of_a_bond_at_either_end_in_the_guest() {
    let mut nics = Nics::take(4);
    nics.move_to_switch("eth1");
    let (spare, worker) = (nics.worker(1), nics.worker(0).namespace_path());
    shell(
        spare,
        &format!("ip link set eth0 netns {} name eth1", worker.display()),
    );
    let (host, worker) = (nics.switch(), nics.worker(0));
    [host, worker]
        .iter()
        .for_each(|it| move_to_bond(it, "active-backup"));
    for engine in WITH_XDP {
        let switch = nics.start(&nics.config(engine));
        let mut config =
            wiresum_collective::Config::new(&switch.local_addr().to_string(), "j", 0, 1);
        config.transport = Transport::AfXdp;
        let job = || {
            let mut group = Group::join(&config).unwrap();
            for end in [host, worker] {
                sum_full_packets(&mut group);
                fail_over(end);
            }
            sum_full_packets(&mut group);
        };
        worker.run(job).unwrap();
        eventually("status shows the lost link", || {
            let ports = switch.handle().status().ports;
            ports.len() == 2 && ports[0].up != ports[1].up
        });
        [host, worker].into_iter().for_each(restore_members);
    }
}

/// RoCE has no way through the kernel, so only a socket on the new member can carry it.
#[test]
#[ignore = "run by tests/guest/suite"]
fn a_rank_follows_its_bond_to_a_member_that_comes_later_on_veth_in_the_guest() {
    let mut layout = Layout::new(1);
    layout.single_nic = true;
    let testbed = Testbed::on_veth_with(Protocol::Roce, &layout, Engine::AfXdp, Transport::AfXdp);
    let worker = testbed.network().worker(0);
    let setup = "ip link add hub up arp off type bridge; ip link set eth0 master hub
        ip link add bond0 type bond mode active-backup miimon 100
        for n in 1 2; do
            ip link add eth$n type veth peer name hub$n; ip link set hub$n master hub up
        done
        ip link set eth1 master bond0";
    move_address(worker, "bond0", setup);
    shell(
        testbed.network().switch(),
        "ip neighbour flush dev eth0 nud all",
    );
    testbed.run(|group| {
        check_sum(group, 1000, 0).unwrap();
        shell(worker, "ip link set eth2 master bond0");
        fail_over(worker);
        check_sum(group, 1000, 1).unwrap();
    });
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn queues_that_come_later_are_served_with_zero_copy_in_the_guest() {
    let nics = Nics::take(2);
    let hosts = [nics.switch(), nics.worker(0)];
    let set_queues = |script: &str| {
        hosts.iter().for_each(|host| drop(shell(host, script)));
        hosts.iter().for_each(|host| await_carrier(host, "eth0"));
    };
    set_queues("ethtool -L eth0 combined 1");
    let switch = nics.start(&nics.config(Engine::AfXdp));
    nics.run(switch.local_addr(), Transport::AfXdp, |group| {
        sum_full_packets(group);
        set_queues("ethtool -L eth0 combined 2; ethtool -X eth0 weight 0 1");
        sum_full_packets(group);
        hosts
            .iter()
            .for_each(|host| assert_eq!(xsk_modes(host), ["zero-copy"; 2]));
    });
    eventually("the new queue has frames", || {
        switch
            .port()
            .queue_frames
            .get(1)
            .is_some_and(|&frames| frames >= 50)
    });
}

#[test]
fn ranks_on_queues_that_come_later_are_served() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut layout = Layout::new(1);
    layout.queues = 4;
    let network = Network::build(&layout).unwrap();
    let (host, worker) = (network.switch(), network.worker(0));
    shell(worker, "ethtool -L eth0 tx 1");
    shell(host, "ethtool -L port0 rx 1");
    let mut config = Config::new(Engine::AfXdp, SocketAddrV4::new(host.address(), 9471));
    config.interfaces = host.interfaces().to_vec();
    let switch = CheckedSwitch::start(Some(host), &config).unwrap();
    shell(host, "ethtool -L port0 rx 4");
    shell(worker, "ethtool -L eth0 tx 4");
    // Each job has a new port, which lands on a queue by its hash.
    let config = wiresum_collective::Config::new(&switch.local_addr().to_string(), "j", 0, 1);
    eventually("a later queue has frames", || {
        worker
            .run(|| sum_full_packets(&mut Group::join(&config).unwrap()))
            .unwrap();
        switch
            .port()
            .queue_frames
            .iter()
            .skip(1)
            .any(|&frames| frames >= 50)
    });
}

#[test]
fn an_address_that_comes_later_is_served_at_once() {
    for engine in Engine::ALL
        .iter()
        .copied()
        .filter(|_| wiresum_testkit::privileged())
    {
        let network = Network::back_to_back(1).unwrap();
        let host = network.switch();
        let mut config = Config::new(engine, SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 9471));
        config
            .interfaces
            .extend((engine != Engine::Udp).then(|| "eth0".to_owned()));
        let _switch = CheckedSwitch::start(Some(host), &config).unwrap();
        for last in [200, 201] {
            shell(host, &format!("ip address add 10.77.0.{last}/24 dev eth0"));
            let config =
                wiresum_collective::Config::new(&format!("10.77.0.{last}:9471"), "j", 0, 1);
            let job = || sum_full_packets(&mut Group::join(&config).unwrap());
            network.worker(0).run(job).unwrap();
        }
    }
}
