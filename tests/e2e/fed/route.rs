//! A federation whose way to the switch is barred or broken.

use super::site::{SLOW, Site};
use crate::switch_rig::Switch;

/// Owners look for a switch on loopback at the coordinator's host.
fn switch_beside(site: &Site) -> Switch {
    let (host, _) = site.address.split_once(':').unwrap();
    Switch::start(&format!("--listen {host}:0"))
}

#[test]
#[ignore = "slow: run by make test-all"]
fn an_owner_without_the_switch_s_key_is_sent_away_and_the_others_finish() {
    let site = Site::new();
    site.folder
        .write("key", "a key that is long enough for a switch");
    let coordinator = site.serve("--rounds 4 --secure --key-file key --timeout 3");
    let others = [0, 1].map(|owner| site.join(owner, "--key-file key"));
    site.join(2, "")
        .fails(1, "its packets did not reach the switch in 3 rounds");
    assert_eq!(coordinator.result()["history"][3]["survivors"], 2);
    assert!(others.map(|owner| owner.result()["rounds"] == 4) == [true; 2]);
}

#[test]
fn a_switch_that_is_restarted_changes_no_weight() {
    let site = Site::new();
    let switch = switch_beside(&site);
    let address = switch.address.clone();
    let serve = |name| site.serve(&format!("{SLOW} --switch {address} --output {name}"));
    let owners = site.join_all("");
    serve("whole").result();
    drop(owners);

    let _owners = site.join_all("");
    let coordinator = serve("broken");
    coordinator.logs("round 3 of");
    drop(switch);
    assert!(!coordinator.log().contains("round 60 of"));
    let _switch = Switch::start(&format!("--listen {address}"));
    coordinator.result();
    assert!(site.folder.read("broken") == site.folder.read("whole"));
}

#[test]
#[ignore = "slow: run by make test-all"]
fn a_switch_that_stays_away_fails_the_run_by_its_address() {
    let site = Site::new();
    let switch = switch_beside(&site);
    let address = switch.address.clone();
    let coordinator = site.serve(&format!("--rounds 100000 --switch {address} --timeout 2"));
    let owners = site.join_all("");
    coordinator.logs("round 3 of");
    drop(switch);
    coordinator.fails(1, &address);
    for owner in owners {
        owner.fails(1, "the coordinator says: the run failed");
    }
}
