//! A switch's links, addresses and ports, in network namespaces.

use wiresum_lab::Host;

use super::rlimits::{ONCE, Rlimits, SMALL, Switch, empty, refused, works};
use crate::common::stderr;
use crate::switch_harness::{self, inside, options, shell};

fn ip_batch(host: &Host, lines: impl Iterator<Item = String>) {
    let lines = Vec::from_iter(lines).join("\n");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, lines).unwrap();
    shell(host, &format!("ip -batch {}", file.path().display()));
}

#[test]
fn the_least_mtu_is_576() {
    for (engine, network) in switch_harness::each(&["udp"], 1) {
        let switch = inside(network.switch(), || {
            SMALL.switch(&options(&network, engine))
        });
        let worker = network.worker(0);
        let rank = switch.lone_rank("--job j --sizes 4KiB");
        // The rank cannot see this end of its link, and must find the size by probing.
        shell(network.switch(), "ip link set eth0 mtu 576");
        inside(worker, || works(&empty(), &rank));
        shell(network.switch(), "ip link set eth0 mtu 560");
        let rank = format!("{rank} --timeout 1");
        inside(worker, || SMALL.fails(&empty(), &rank, 1, "576"));
    }
}

#[test]
fn xdp_serves_4096_addresses() {
    for (_, network) in switch_harness::each(&["xdp"], 1) {
        let (host, start) = (
            network.switch(),
            "--open --engine xdp --listen 0.0.0.0:9471 --iface eth0",
        );
        let add = |n| format!("address add 198.18.{}.{}/32 dev eth0", n / 256, n % 256);
        let present = shell(host, "ip -4 -oneline address show scope global")
            .lines()
            .count();
        ip_batch(host, (present..4096).map(add));
        let mut switch = inside(host, || SMALL.switch(start));
        switch.address = format!("{}:9471", host.address());
        inside(network.worker(0), || {
            works(&empty(), &switch.lone_rank("--job j"))
        });
        drop(switch);

        ip_batch(host, (4096..4098).map(add));
        let run = inside(host, || fail(SMALL, &format!("switch {start}"), &[]));
        assert!(run.contains("4096"), "{run}");
    }
}

#[test]
#[ignore = "slow: run by make test-all"]
fn xdp_serves_256_interfaces() {
    for (engine, network) in switch_harness::each(&["xdp"], 1) {
        let host = network.switch();
        let pair = |n| format!("link add a{n} up type veth peer name b{n}\nlink set b{n} up");
        ip_batch(host, (0..128).map(pair));
        let start = |more: usize| {
            let names = (0..128).flat_map(|n| [format!("a{n}"), format!("b{n}")]);
            let names = String::from_iter(names.take(more).map(|it| format!(" --iface {it}")));
            format!("{}{names} --iface eth0", options(&network, engine))
        };
        let run = inside(host, || fail(SMALL, &format!("switch {}", start(256)), &[]));
        assert!(run.contains("256"), "{run}");
        let switch = inside(host, || SMALL.switch(&start(255)));
        inside(network.worker(0), || {
            works(&empty(), &switch.lone_rank("--job j"))
        });
    }
}

#[test]
#[ignore = "slow: run by make test-all"]
fn dpdk_serves_32_ports() {
    let limits = Rlimits {
        mebibytes: 8192,
        cpu_seconds: 30,
    };
    for (engine, network) in switch_harness::each(&["dpdk"], 1) {
        let host = network.switch();
        let start = format!("switch {} --iface eth0", options(&network, engine));
        let more_ports = |count: usize| {
            let ports = String::from_iter((0..count).map(|n| format!(" --vdev net_ring{n}")));
            format!("--eal-args=--no-huge -m 4096 --no-pci --no-shconf --no-telemetry{ports}")
        };
        let mut command = limits.command(&start);
        command.arg(more_ports(31));
        let switch = inside(host, || Switch::spawn(command));
        inside(network.worker(0), || {
            works(&empty(), &switch.lone_rank("--job j"))
        });
        drop(switch);
        let run = inside(host, || fail(limits, &start, &[more_ports(32)]));
        assert!(run.contains("maximum number of Ethernet ports"), "{run}");
    }
}

/// What a switch that must not start has to say.
fn fail(limits: Rlimits, arguments: &str, more: &[String]) -> String {
    let mut command = assert_cmd::Command::from_std(limits.command(arguments));
    let run = command
        .args(more)
        .timeout(super::rlimits::DEADLINE)
        .assert();
    assert!(
        matches!(run.get_output().status.code(), Some(1 | 2)),
        "{run}"
    );
    println!("{}", stderr(&run));
    stderr(&run)
}

#[test]
fn a_links_rate_is_from_100_kbit_to_1000_gbit() {
    let folder = empty();
    let job = |rate| format!("bench allreduce -n 2 --sizes 32 {ONCE} --rate {rate}");
    for rate in ["99kbit", "1001gbit"] {
        refused(&folder, &job(rate), "100kbit to 1000gbit");
    }
    if wiresum_testkit::privileged() {
        works(&folder, &job("100kbit"));
        works(&folder, &job("1000gbit"));
    }
}
