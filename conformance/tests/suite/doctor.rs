//! The doctor on a real driver: every command that it prints must run, and cure what it names.

use std::process::Command;

use serde_json::Value;
use wiresum_dataplane::doctor::examine;

/// The guest's `eth0`. Its driver is bound anew at the end, which undoes every setting.
struct Card {
    address: String,
}

impl Card {
    fn take() -> Option<Card> {
        if !wiresum_testkit::require(std::env::var("GUEST_NIC").is_ok(), "a guest") {
            return None;
        }
        run("ip link set eth0 up");
        let address = &found("eth0")["interfaces"][0]["facts"]["bus"]["address"];
        let address = address.as_str().unwrap().to_owned();
        Some(Card { address })
    }

    fn unbind(&self) -> String {
        format!(
            "echo {0} > /sys/bus/pci/devices/{0}/driver/unbind",
            self.address
        )
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        let line = format!(
            "{0}; echo > /sys/bus/pci/devices/{1}/driver_override; echo {1} > /sys/bus/pci/drivers_probe",
            self.unbind(),
            self.address
        );
        let _ = Command::new("sh").args(["-c", &line]).status();
    }
}

#[track_caller]
fn run(line: &str) {
    println!("$ {line}");
    let output = Command::new("sh").args(["-ec", line]).output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{line}: {complaint}");
}

fn found(target: &str) -> Value {
    serde_json::to_value(examine(Some(target)).unwrap()).unwrap()
}

fn is_igb() -> bool {
    std::env::var("GUEST_NIC").as_deref() == Ok("igb")
}

/// Runs the command in the first problem of `engine`, which must hold `words`.
#[track_caller]
fn cure(target: &str, engine: &str, words: &str) {
    let verdict = &found(target)["engines"][engine];
    let problem = verdict["problems"][0].as_str().unwrap_or_default();
    assert!(problem.contains(words), "{words:?} is not in {verdict}");
    run(problem.split('`').nth(1).unwrap());
}

/// Runs the commands until there are none, and returns their topics.
fn follow_advice() -> Vec<String> {
    let mut topics = Vec::new();
    loop {
        let tuning = found("eth0")["interfaces"][0]["tuning"].take();
        let before = topics.len();
        for advice in tuning.as_array().unwrap() {
            let Some(command) = advice["command"].as_str() else {
                continue;
            };
            let topic = advice["topic"].as_str().unwrap().to_owned();
            assert!(!topics.contains(&topic), "it is still there: {advice}");
            run(command);
            topics.push(topic);
        }
        if topics.len() == before {
            return topics;
        }
    }
}

#[test]
#[ignore = "changes a NIC"]
fn following_the_advice_ends_it_in_the_guest() {
    let Some(_card) = Card::take() else { return };
    run("ethtool -K eth0 gro off");
    let mut expected = vec!["offloads"];
    if is_igb() {
        run("ethtool -L eth0 combined 1");
        expected.extend(["channels", "rings", "rss_hash", "coalescing"]);
    }
    let topics = follow_advice();
    for topic in expected {
        assert!(topics.iter().any(|it| it == topic), "{topic}: {topics:?}");
    }

    let nic = found("eth0")["interfaces"][0].take();
    let interrupts = nic["facts"]["bus"]["interrupts"].as_array().unwrap();
    assert_eq!(nic["receive_queues"], interrupts.len());
    if interrupts.len() > 1 {
        for irq in interrupts.iter().map(|it| &it["irq"]) {
            run(&format!("echo 0 > /proc/irq/{irq}/smp_affinity_list"));
        }
        assert_eq!(follow_advice(), ["interrupts"]);
    }
}

#[test]
#[ignore = "changes a NIC"]
fn the_command_in_a_refusal_cures_it_in_the_guest() {
    let Some(_card) = Card::take() else { return };
    let nic = found("eth0")["interfaces"][0].take();
    if found("eth0")["engines"]["xdp"]["ready"] == false {
        let problems = found("eth0")["engines"]["xdp"]["problems"].to_string();
        assert!(
            problems.contains("no native XDP") && !is_igb(),
            "{problems}"
        );
        return;
    }
    run("ip link set eth0 mtu 9000");
    if nic["facts"]["xdp"]["multi_buffer"] != true {
        cure("eth0", "xdp", "9000, is too large");
    }
    if is_igb() {
        run("ip link set eth0 mtu 1500; ethtool --set-priv-flags eth0 legacy-rx on");
        cure("eth0", "xdp", "legacy-rx");
    }
    assert_eq!(found("eth0")["engines"]["xdp"]["ready"], true);
}

#[test]
#[ignore = "changes a NIC"]
fn a_vlan_on_a_bond_is_judged_by_the_nic_below_in_the_guest() {
    let Some(_card) = Card::take() else { return };
    let alone = found("eth0");
    run("ip link add doctor up type bond mode active-backup
         ip link add link doctor doctor.7 up type vlan id 7");
    let empty = found("doctor.7");
    run("ip link set eth0 down; ip link set eth0 master doctor");
    let stacked = found("doctor.7");
    run("ip link del doctor");
    let problems = empty["engines"]["xdp"]["problems"].to_string();
    assert!(problems.contains("no members"), "{problems}");
    let names = [0, 1].map(|place| &stacked["interfaces"][place]["name"]);
    assert_eq!(names, ["doctor.7", "eth0"]);
    for engine in ["xdp", "afxdp"] {
        assert_eq!(stacked["engines"][engine], alone["engines"][engine]);
    }
}

#[test]
#[ignore = "changes a NIC"]
fn a_port_is_led_to_vfio_and_back_by_its_address_in_the_guest() {
    let Some(card) = Card::take() else { return };
    let address = &card.address;
    assert_eq!(found(address)["interfaces"][0]["name"], "eth0");
    run(&card.unbind());
    cure(address, "dpdk", "has no driver");
    assert_eq!(found(address)["engines"]["dpdk"]["ready"], true);
    let machine = serde_json::to_value(examine(None).unwrap()).unwrap();
    assert_eq!(machine["pci_ports"][0]["address"], **address);
    assert_eq!(machine["pci_ports"][0]["driver"], "vfio-pci");
    cure(address, "udp", "has no interface");
    assert_eq!(found(address)["interfaces"][0]["name"], "eth0");
}
