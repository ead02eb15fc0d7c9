//! The doctor on real drivers: every command that it prints must run, and fix what it names.

use serde_json::Value;
use wiresum_conformance::guest::{Guest, Nics};
use wiresum_conformance::{inside, shell};
use wiresum_dataplane::doctor::examine;

fn found(nics: &Nics, target: Option<&str>) -> Value {
    let examination = inside(Some(nics.switch()), || examine(target).unwrap());
    serde_json::to_value(examination).unwrap()
}

fn eth0(nics: &Nics) -> Value {
    found(nics, Some("eth0"))
}

fn run(nics: &Nics, line: &str) {
    println!("$ {line}");
    shell(nics.switch(), line);
}

/// Runs the command in the first problem of `readiness`, which must hold `words`.
#[track_caller]
fn fix(nics: &Nics, readiness: &Value, words: &str) {
    let problem = readiness["problems"][0].as_str().unwrap_or_default();
    assert!(problem.contains(words), "{words:?} is not in {readiness}");
    run(nics, problem.split('`').nth(1).unwrap());
}

/// Runs the commands until there are none. Returns their topics, and the NIC as it then is.
fn follow_advice(nics: &Nics) -> (Vec<String>, Value) {
    let mut topics = Vec::new();
    loop {
        let nic = eth0(nics)["interfaces"][0].take();
        let before = topics.len();
        for advice in nic["tuning"].as_array().unwrap() {
            let Some(command) = advice["command"].as_str() else {
                continue;
            };
            let topic = advice["topic"].as_str().unwrap().to_owned();
            assert!(!topics.contains(&topic), "it is still there: {advice}");
            run(nics, command);
            topics.push(topic);
        }
        if topics.len() == before {
            return (topics, nic);
        }
    }
}

#[test]
#[ignore = "needs a guest"]
fn following_the_advice_ends_it_on_every_nic_in_the_guest() {
    let nics = Nics::take(1);
    run(&nics, "ethtool -K eth0 gro off");
    let mut expected = vec!["offloads"];
    if Guest::this().nic == "igb" {
        run(&nics, "ethtool -L eth0 combined 1");
        expected.extend(["channels", "rings", "rss_hash", "coalescing"]);
    }
    let (topics, nic) = follow_advice(&nics);
    for topic in expected {
        assert!(topics.iter().any(|it| it == topic), "{topic}: {topics:?}");
    }

    let interrupts = nic["facts"]["bus"]["interrupts"].as_array().unwrap();
    assert_eq!(nic["receive_queues"], interrupts.len());
    if interrupts.len() > 1 {
        for irq in interrupts.iter().map(|it| &it["irq"]) {
            run(
                &nics,
                &format!("echo 0 > /proc/irq/{irq}/smp_affinity_list"),
            );
        }
        assert_eq!(follow_advice(&nics).0, ["interrupts"]);
    }
}

#[test]
#[ignore = "needs a guest"]
fn verdicts_are_the_drivers_and_their_commands_fix_them_on_every_nic_in_the_guest() {
    let (nics, guest) = (Nics::take(1), Guest::this());
    let first = eth0(&nics);
    let nic = &first["interfaces"][0];
    println!("{}", nic["facts"]);
    assert_eq!(first["engines"]["xdp"]["ready"], guest.native_xdp);
    assert_eq!(nic["zero_copy"], guest.zero_copy);
    if !guest.native_xdp {
        return;
    }
    let xdp = || eth0(&nics)["engines"]["xdp"].take();
    run(&nics, "ip link set eth0 mtu 9000");
    if nic["facts"]["xdp"]["multi_buffer"] != true {
        fix(&nics, &xdp(), "9000, is too large");
    }
    if guest.nic == "igb" {
        run(&nics, "ethtool --set-priv-flags eth0 legacy-rx on");
        let problems = xdp()["problems"].to_string();
        assert!(problems.contains("mtu 2022"), "{problems}");
        run(&nics, "ip link set eth0 mtu 2022");
        fix(&nics, &xdp(), "legacy-rx is on");
        run(&nics, "ip link set eth0 mtu 3046");
    }
    assert_eq!(xdp()["ready"], true);
    drop(nics.start(&nics.config(wiresum_dataplane::Engine::Xdp)));
}

#[test]
#[ignore = "needs a guest"]
fn a_vlan_on_a_bond_is_diagnosed_by_the_nic_below_in_the_guest() {
    let nics = Nics::take(1);
    run(&nics, "ip link add bond0 up type bond mode active-backup");
    run(&nics, "ip link add link bond0 bond0.7 up type vlan id 7");
    let problems = found(&nics, Some("bond0.7"))["engines"]["xdp"]["problems"].to_string();
    assert!(problems.contains("no members"), "{problems}");
    run(
        &nics,
        "ip link set eth0 down; ip link set eth0 master bond0",
    );
    run(&nics, "ethtool --set-priv-flags eth0 legacy-rx on");
    let stacked = found(&nics, Some("bond0.7"));
    let names = [0, 1].map(|index| &stacked["interfaces"][index]["name"]);
    assert_eq!(names, ["bond0.7", "eth0"]);
    assert_eq!(stacked["engines"]["afxdp"]["ready"], true);
    fix(&nics, &stacked["engines"]["xdp"], "eth0 legacy-rx off");
}

#[test]
#[ignore = "needs a guest"]
fn a_port_is_led_to_vfio_and_back_by_its_address_in_the_guest() {
    let nics = Nics::take(1);
    let address = nics.pci_address(0);
    let port = || found(&nics, Some(&address));
    assert_eq!(port()["interfaces"][0]["name"], "eth0");
    let driver = format!("/sys/bus/pci/devices/{address}/driver");
    run(&nics, &format!("echo {address} > {driver}/unbind"));
    fix(&nics, &port()["engines"]["dpdk"], "has no driver");
    let bound = port();
    assert_eq!(bound["engines"]["dpdk"]["ready"], true);
    let listed = found(&nics, None)["pci_ports"][0].take();
    assert_eq!(
        [&listed["address"], &listed["driver"]],
        [&address, "vfio-pci"]
    );
    fix(&nics, &bound["engines"]["udp"], "has no interface");
    assert!(std::fs::read_link(driver).unwrap().ends_with("igb"));
}
