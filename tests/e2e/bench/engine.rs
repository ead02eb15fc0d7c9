//! `wiresum bench engine`. The rates depend on the machine, so only their relations are checked.

use crate::common::{Unprivileged, assert_fails, json, wiresum};

fn has_two_cpus() -> bool {
    let cpus = wiresum_dataplane::allowed_cpus().unwrap();
    wiresum_testkit::require(cpus.len() >= 2, "two CPUs")
}

fn assert_complete(report: &serde_json::Value, engine: &str, ports: &str) {
    let number = |name: &str| report[name].as_f64().unwrap();
    assert_eq!(report["engine"], engine);
    assert_eq!(report["ports"], ports);
    assert_eq!((number("ranks"), number("payload_bytes")), (8.0, 1432.0));
    let fed = [
        "memory",
        "memory_i32",
        "unconnected",
        "bare",
        "worker",
        "memcpy",
    ];
    for kind in fed.into_iter().chain(["delivered", "forwarding"]) {
        assert!(number(&format!("{kind}_gbit_per_s")) > 0.0, "{report}");
    }
    // The rate is that of checked results, over three rounds of at least 0.4 s.
    let checked_gbit = number("checked_packets") * 1432.0 * 8.0 / 1e9;
    assert!(number("delivered_gbit_per_s") <= checked_gbit / 1.2);
    assert!(number("delivered_cpu_ns_per_packet") > 0.0);
    assert!(number("idle_cpu_share") < 0.02, "{report}");
}

#[test]
fn the_udp_engine_is_measured_without_privileges() {
    if has_two_cpus() {
        let user = Unprivileged::new();
        let report = json(&mut user.wiresum("bench engine --type f32 --cores 2 --json"));
        assert_eq!(
            (&report["type"], &report["cores"]),
            (&"f32".into(), &2.into())
        );
        assert_complete(&report, "udp", "loopback");
        assert_fails(&mut user.wiresum("bench engine --engine afxdp"), 1, "root");
    }
}

#[test]
#[ignore = "slow: run by make test-all"]
fn the_xdp_and_afxdp_engines_are_measured_on_veth() {
    if has_two_cpus() && wiresum_testkit::privileged() {
        for engine in ["xdp", "afxdp"] {
            let command = format!("bench engine --engine {engine} --cores 2 --json");
            assert_complete(&json(&mut wiresum(&command)), engine, "veth");
        }
    }
}

#[test]
#[ignore = "slow: run by make test-all"]
fn the_dpdk_engine_is_measured_on_memif_against_testpmd_without_privileges() {
    if has_two_cpus() && wiresum_testkit::program("dpdk-testpmd") {
        let user = Unprivileged::new();
        let mut command = user.wiresum("bench engine --engine dpdk --json");
        assert_complete(&json(&mut command), "dpdk", "memif");
        assert_fails(command.env("PATH", ""), 1, "apt install dpdk-dev");
    }
}

#[test]
fn an_unknown_engine_and_a_single_cpu_are_refused() {
    assert_fails(&mut wiresum("bench engine --engine tofino"), 2, "tofino");
    assert_fails(&mut wiresum("bench engine --type f64"), 2, "i32 or f32");
    assert_fails(&mut wiresum("bench engine --cores 0"), 2, "--cores");
    let cpu = wiresum_dataplane::allowed_cpus().unwrap()[0];
    wiresum_dataplane::pin_to_cpu(cpu).unwrap();
    assert_fails(&mut wiresum("bench engine"), 1, "need a CPU each");
}
