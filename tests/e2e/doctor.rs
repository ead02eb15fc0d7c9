//! `wiresum doctor`: its verdicts must be those of really starting an engine.

use serde_json::Value;
use wiresum_lab::{Host, Layout, Network};

use crate::common::{Unprivileged, assert_fails, json, stdout, wiresum};
use crate::switch_harness::{ENGINES, Switch, inside, network, shell, xdp_program};

fn examine(host: &Host, interface: &str) -> Value {
    let arguments = format!("doctor --json --iface {interface}");
    inside(host, || json(&mut wiresum(&arguments)))
}

fn ready_engines(found: &Value) -> Vec<&'static str> {
    let is_ready = |engine: &&str| found["engines"][engine]["ready"] == true;
    ENGINES.into_iter().filter(is_ready).collect()
}

#[track_caller]
fn assert_problem(readiness: &Value, words: &str) {
    assert_eq!(readiness["ready"], false);
    let problems = readiness["problems"].to_string();
    assert!(problems.contains(words), "{words:?} is not in {problems}");
}

#[test]
fn a_sound_interface_is_described_and_left_as_it_was() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut layout = Layout::new(1);
    (layout.single_nic, layout.queues, layout.mtu) = (true, 3, 2000);
    let network = Network::build(&layout).unwrap();
    let state = || shell(network.switch(), "ip -d -s -s link; ethtool -k eth0");
    let before = state();
    let found = examine(network.switch(), "eth0");
    assert_eq!(state(), before);
    assert_eq!(ready_engines(&found), ENGINES);
    assert_eq!(found["transports"]["afxdp"]["ready"], true);
    assert_eq!(found["transports"]["dpdk"]["ready"], true);
    assert_eq!(found["tools"]["lab"]["ready"], true);
    let nic = &found["interfaces"][0];
    assert_eq!([&nic["name"], &nic["driver"]], ["eth0", "veth"]);
    assert_eq!([&nic["mtu"], &nic["receive_queues"]], [2000, 3]);
    assert!(nic["native_xdp"] != false && nic["zero_copy"] == false);
    assert_eq!(nic["facts"]["channels"]["rx"], 3);
    // The machine's own sysfs may have an eth0 too, which is another device.
    assert!(nic["facts"]["bus"].is_null());
    assert_eq!(nic["tuning"], serde_json::json!([]));
    let advice = found["engines"]["afxdp"]["advice"].to_string();
    assert!(advice.contains("has no zero-copy"), "{advice}");
}

#[test]
fn what_would_stop_an_engine_is_foreseen() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let network = network(1);
    let host = network.switch();
    let switch = Switch::on(&network, "xdp");
    let id = xdp_program(host).unwrap();
    shell(
        host,
        "ip link add jumbo up mtu 9000 type veth peer idle; ip link add br9 up type bridge",
    );
    for (interface, problem, ready) in [
        (
            "eth0",
            &format!("wiresum_switch, id {id}")[..],
            &["udp", "dpdk"][..],
        ),
        ("br9", "no native XDP", &["udp", "dpdk"]),
        ("idle", "ip link set idle up", &[]),
    ] {
        let found = examine(host, interface);
        assert_eq!(ready_engines(&found), ready);
        assert_problem(&found["engines"]["xdp"], problem);
        assert_problem(&found["transports"]["afxdp"], problem);
    }
    let jumbo = examine(host, "jumbo");
    assert_eq!(ready_engines(&jumbo), ENGINES);
    assert_eq!(jumbo["interfaces"][0]["single_buffer_mtu"], 3502);
    assert_eq!(xdp_program(host), Some(id));
    switch.run_job(network.workers(), "");
}

#[test]
fn a_user_without_privileges_or_open_mpi_is_told_how_to_get_the_rest() {
    let user = Unprivileged::new();
    let found = json(user.wiresum("doctor --json").env("PATH", user.home()));
    assert_eq!(ready_engines(&found), ["udp"]);
    assert_problem(
        &found["engines"]["xdp"],
        "CAP_BPF, CAP_PERFMON, CAP_NET_ADMIN",
    );
    assert_problem(&found["engines"]["afxdp"], "CAP_NET_RAW");
    assert_problem(&found["transports"]["dpdk"], "CAP_NET_RAW");
    assert_problem(&found["tools"]["lab"], "root");
    assert_problem(&found["tools"]["openmpi"], "openmpi-bin");
    let text = stdout(&user.wiresum("doctor").assert().success());
    for line in ["udp engine       ready", "xdp engine       NOT READY"] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
fn an_unknown_interface_is_an_error() {
    let mut doctor = wiresum("doctor --iface absent9");
    assert_fails(&mut doctor, 1, "no interface \"absent9\"");
}
