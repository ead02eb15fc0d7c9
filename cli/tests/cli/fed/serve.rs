//! `fed serve` and `fed join`, with processes that are killed, frozen and restarted.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::Path;

use rustix::process::Signal;

use super::site::{SLOW, Site};
use super::{Party, folder, free_address};
use crate::common::{eventually, json, stdout};
use crate::train_folder::{assert_close, number};

#[test]
fn a_coordinator_that_is_killed_resumes_to_the_same_model_and_a_sound_ledger() {
    let site = Site::new();
    let owners = site.join_all("--secure");
    let whole = site.serve(&format!("{SLOW} --output whole")).result();
    drop(owners.map(Party::result));
    assert!(site.folder.read("model-1") == site.folder.read("whole"));

    let options = format!("{SLOW} --output resumed --ledger ledger --checkpoint state --resume");
    let owners = site.join_all("--secure");
    for round in [5, 20] {
        site.serve(&options).logs(&format!("round {round} of"));
    }
    site.serve(&options.replace("60", "61"))
        .fails(2, "rounds is 61 here, and 60 there");
    let last = site.serve(&options);
    last.logs("resuming after round");
    let resumed = last.result();
    assert!(
        owners
            .map(Party::result)
            .iter()
            .all(|owner| owner["rounds"] == 60)
    );
    assert!(site.folder.read("resumed") == site.folder.read("whole"));
    assert_eq!(resumed["objective"], whole["objective"]);
    let audit = json(
        &mut site
            .folder
            .wiresum("fed verify ledger --roster roster --model whole --json"),
    );
    assert_eq!(audit["rounds"], 60);

    // A run that has ended needs no owners, and its files are never written over.
    assert_eq!(
        site.serve(&options).result()["objective"],
        whole["objective"]
    );
    site.serve("--ledger ledger").fails(2, "holds another run");
    let mut state = site.folder.read("state");
    state[200] ^= 1;
    site.folder.write("state", state);
    site.serve(&options).fails(2, "damaged");
}

#[test]
fn an_owner_that_is_killed_comes_back_and_the_optimum_is_still_reached() {
    let site = Site::new();
    let coordinator = site.serve(&SLOW.replace("60", "150"));
    let [first, second, third] = site.join_all("");
    coordinator.logs("round 3 of");
    // Two of three are a quorum, so a second must go for the run to wait.
    drop(third);
    coordinator.logs("2 of 2 clients");
    drop(second);
    coordinator.logs("waiting for owners");
    first.process.signal(Signal::STOP);
    let back = [site.join(1, ""), site.join(2, "")];
    back.iter().for_each(|owner| owner.logs("joining"));
    first.process.signal(Signal::CONT);
    coordinator.logs("the control variates start afresh");
    let central = site.folder.train("all.csv --model softmax --l2 0.01");
    assert_close(
        number(&coordinator.result(), "objective"),
        number(&central, "objective"),
        2e-2,
    );
    drop(back.map(Party::result));
}

#[test]
#[ignore = "slow: run by make test-all"]
fn a_run_goes_on_without_a_frozen_owner_and_fails_by_name_when_too_few_are_left() {
    let site = Site::new();
    let coordinator = site.serve("--rounds 100000 --secure --timeout 2 --wait 3");
    let [first, second, third] = site.join_all("");
    coordinator.logs("round 3 of");
    third.process.signal(Signal::STOP);
    coordinator.logs("lost 2: it was silent");
    coordinator.logs("2 of 2 clients");
    drop(second);
    coordinator.fails(1, "did not come back within 3 s: 1, 2");
    first.fails(1, "the coordinator says: the run failed");
}

#[test]
fn an_owner_that_misses_the_deadline_is_left_out_and_counts_again_later() {
    let site = Site::new();
    let coordinator = site.serve("--rounds 100000 --local-steps 2000 --deadline 1 --timeout 600");
    let [_first, _second, third] = site.join_all("");
    coordinator.logs("round 2 of");
    third.process.signal(Signal::STOP);
    coordinator.logs("2 is late");
    coordinator.logs("2 of 2 clients");
    let before = coordinator.log().len();
    third.process.signal(Signal::CONT);
    eventually("it counts again", || {
        coordinator.log()[before..].contains("3 of 3 clients")
    });
}

#[test]
fn strangers_and_owners_who_ask_for_more_are_turned_away_and_the_run_goes_on() {
    let site = Site::new();
    let (folder, address) = (&site.folder, &site.address);
    let coordinator = site.serve("--rounds 2");
    for demand in ["--secure", "--threshold 2", "--max-epsilon 8"] {
        site.join(0, demand).fails(1, "does not run with --secure");
    }
    Party::start(
        folder,
        "stranger",
        &format!("join 0.csv --coordinator {address} --name 0"),
    )
    .fails(1, "0 has another key");
    let own = |name| {
        stdout(
            &folder
                .wiresum(&format!("fed keygen {name} --output other-{name}"))
                .assert()
                .success(),
        )
    };
    folder.write("other-roster", own("coordinator") + &own("0"));
    let doubter =
        format!("join 0.csv --coordinator {address} --identity other-0 --roster other-roster");
    Party::start(folder, "doubter", &doubter).fails(1, "coordinator has another key");
    TcpStream::connect(address)
        .unwrap()
        .write_all(b"GET / HTTP/1.1\r\n\r\n")
        .unwrap();
    coordinator.logs("does not speak the protocol");

    let first = site.join(0, "");
    coordinator.logs("0 joined");
    let line = |file: &str, owner| {
        format!("join {file} --coordinator {address} --identity {owner}.id --roster roster")
    };
    Party::start(folder, "twin", &line("0.csv", 0)).fails(1, "connected already");
    folder.write("bare.libsvm", "1 1:1\n");
    Party::start(folder, "bare", &line("bare.libsvm", 1)).fails(1, "only one has a header");
    let others = [site.join(1, ""), site.join(2, "")];
    assert_eq!(coordinator.result()["history"][1]["survivors"], 3);
    assert_eq!(
        first.result()["labels"]
            .as_object()
            .unwrap()
            .keys()
            .next()
            .unwrap(),
        "ant"
    );
    drop(others.map(Party::result));
}

#[test]
fn owners_need_no_keys_for_a_plain_run_and_nobody_waits_for_ever() {
    let (folder, address) = (folder(2), free_address());
    let serve = |options| {
        Party::start(
            &folder,
            "hub",
            &format!("serve --listen {address} --clients 2 --model softmax {options}"),
        )
    };
    let join = |owner, options| {
        Party::start(
            &folder,
            owner,
            &format!("join {owner}.csv --coordinator {address} {options}"),
        )
    };
    join(0, "--wait 0.2").fails(1, &format!("no coordinator at {address}"));
    serve("--wait 0.2").fails(1, "only 0 of 2 owners came");
    serve("--secure").fails(2, "need --identity and --roster");
    let owners = [join(0, ""), join(1, "")];
    assert!(number(&serve("--test test.csv").result(), "test_accuracy") > 0.6);
    drop(owners.map(Party::result));
    folder.refuses("fed keygen a --output all.csv", "exists");
}

#[test]
fn an_owner_leaves_before_it_overspends_and_refuses_a_lower_threshold() {
    let site = Site::new();
    {
        let _coordinator = site.serve("--secure");
        site.join(0, "--threshold 3").fails(1, "a sum of 2 owners");
        site.join(0, "--max-epsilon 8")
            .fails(1, "without differential privacy");
    }
    let coordinator = site.serve("--rounds 8 --secure --step 0.1 --dp-noise 2");
    let others = [site.join(1, ""), site.join(2, "")];
    site.join(0, "--max-epsilon 4")
        .fails(1, "taking part in 4 rounds would spend");
    let result = coordinator.result();
    assert_eq!(result["clients"][0]["rounds"], 3);
    assert!(number(&result["clients"][0], "epsilon") <= 4.0 && number(&result, "epsilon") > 4.0);
    drop(others.map(Party::result));
}

#[test]
fn the_noise_of_real_owners_has_the_stated_size_and_is_new_in_each_run() {
    let site = Site::new();
    let [first, second] = ["first", "second"].map(|name| {
        let owners = site.join_all("");
        let options = "--rounds 1 --secure --threshold 3 --step 1e-9 --dp-noise 3 --dp-clip 1";
        site.serve(&format!("{options} --output {name}")).result();
        drop(owners.map(Party::result));
        site.folder.tensor(name, "weight").1
    });
    // The mean of three owners has a deviation of 1. These bounds fail once in 10¹⁰ runs.
    let squares = first
        .iter()
        .zip(&second)
        .map(|(a, b)| (a - b).powi(2) / 2.0);
    let deviation = (squares.map(f64::from).sum::<f64>() / first.len() as f64).sqrt();
    assert!((0.15..2.3).contains(&deviation), "{deviation}");
}

#[test]
fn a_second_process_of_an_owner_gets_the_seat_only_once_the_first_is_dead() {
    let site = Site::new();
    let coordinator = site.serve("--rounds 100000 --secure --threshold 3 --timeout 600");
    let [_first, _second, third] = site.join_all("");
    coordinator.logs("round 2 of");
    let twin = |name| {
        let line = format!(
            "join 2.csv --coordinator {} --identity 2.id --roster roster",
            site.address
        );
        Party::start(&site.folder, name, &line)
    };
    twin("twin").fails(1, "connected already");
    // A host that has crashed leaves its connection open.
    third.process.signal(Signal::STOP);
    let _heir = twin("heir");
    eventually("the heir", || {
        coordinator.log().matches("2 has connected").count() == 2
    });
    drop(third);
    coordinator.logs("2 has been away");
}

#[test]
fn a_checkpoint_and_a_ledger_of_version_1_are_still_read() {
    let site = Site::new();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/federation-1");
    for name in ["ledger", "state", "model", "roster", "coordinator.id"] {
        site.folder
            .write(name, fs::read(stored.join(name)).unwrap());
    }
    let verify = "fed verify ledger --roster roster --model model --json";
    assert_eq!(json(&mut site.folder.wiresum(verify))["signatures"], 6);
    let serve = format!(
        "serve --listen {} --clients 2 --rounds 2 --algorithm scaffold --secure --roster roster \
         --identity coordinator.id --ledger ledger --checkpoint state --resume --output again",
        site.address
    );
    Party::start(&site.folder, "coordinator", &serve).result();
    assert!(site.folder.read("again") == site.folder.read("model"));
}
