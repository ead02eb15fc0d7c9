//! A federation whose way to the switch is barred or broken.

use super::federation::{Federation, SLOW};
use crate::switch_harness::Switch;

/// Clients look for a switch on loopback at the coordinator's host.
fn switch_beside(federation: &Federation) -> Switch {
    let (host, _) = federation.address.split_once(':').unwrap();
    Switch::start(&format!("--listen {host}:0"))
}

#[test]
#[ignore = "slow: run by make test-all"]
fn a_client_without_the_switch_s_key_is_sent_away_and_the_others_finish() {
    let federation = Federation::new();
    federation
        .folder
        .write("key", "a key that is long enough for a switch");
    let coordinator = federation.serve("--rounds 4 --secure --key-file key --timeout 3");
    let others = [0, 1].map(|client| federation.join(client, "--key-file key"));
    federation
        .join(2, "")
        .fails(1, "its packets did not reach the switch in 3 rounds");
    assert_eq!(coordinator.result()["history"][3]["survivors"], 2);
    assert!(others.map(|client| client.result()["rounds"] == 4) == [true; 2]);
}

#[test]
fn a_switch_that_is_restarted_changes_no_weight() {
    let federation = Federation::new();
    let switch = switch_beside(&federation);
    let address = switch.address.clone();
    let serve = |name| federation.serve(&format!("{SLOW} --switch {address} --output {name}"));
    let clients = federation.join_all("");
    serve("whole").result();
    drop(clients);

    let _clients = federation.join_all("");
    let coordinator = serve("broken");
    coordinator.logs("round 3 of");
    drop(switch);
    assert!(!coordinator.log().contains("round 60 of"));
    let _switch = Switch::start(&format!("--listen {address}"));
    coordinator.result();
    assert!(federation.folder.read("broken") == federation.folder.read("whole"));
}

#[test]
#[ignore = "slow: run by make test-all"]
fn a_switch_that_stays_away_fails_the_run_by_its_address() {
    let federation = Federation::new();
    let switch = switch_beside(&federation);
    let address = switch.address.clone();
    let coordinator = federation.serve(&format!("--rounds 100000 --switch {address} --timeout 2"));
    let clients = federation.join_all("");
    coordinator.logs("round 3 of");
    drop(switch);
    coordinator.fails(1, &address);
    for client in clients {
        client.fails(1, "the coordinator says: the run failed");
    }
}
