//! `fed serve` and `fed join`, with processes that are killed, frozen and restarted.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::Path;

use rustix::process::Signal;

use super::federation::{Federation, SLOW};
use super::{Party, folder, free_address};
use crate::common::{eventually, json, stdout};
use crate::train_folder::{assert_close, number};

#[test]
fn a_coordinator_that_is_killed_resumes_to_the_same_model_and_a_sound_ledger() {
    let federation = Federation::new();
    let clients = federation.join_all("--secure");
    let whole = federation.serve(&format!("{SLOW} --output whole")).result();
    drop(clients.map(Party::result));
    assert!(federation.folder.read("model-1") == federation.folder.read("whole"));

    let options = format!("{SLOW} --output resumed --ledger ledger --checkpoint state --resume");
    let clients = federation.join_all("--secure");
    for round in [5, 20] {
        federation
            .serve(&options)
            .logs(&format!("round {round} of"));
    }
    federation
        .serve(&options.replace("60", "61"))
        .fails(2, "rounds is 61 here, and 60 there");
    let last = federation.serve(&options);
    last.logs("resuming after round");
    let resumed = last.result();
    assert!(
        clients
            .map(Party::result)
            .iter()
            .all(|client| client["rounds"] == 60)
    );
    assert!(federation.folder.read("resumed") == federation.folder.read("whole"));
    assert_eq!(resumed["objective"], whole["objective"]);
    let audit = json(
        &mut federation
            .folder
            .wiresum("fed verify ledger --roster roster --model whole --json"),
    );
    assert_eq!(audit["rounds"], 60);

    // The files of a run that has ended are never written over.
    federation.serve(&options).fails(2, "has finished");
    federation
        .serve("--ledger ledger")
        .fails(2, "holds another run");
    federation
        .serve("--checkpoint state")
        .fails(2, "holds another run");
    let mut state = federation.folder.read("state");
    state[200] ^= 1;
    federation.folder.write("state", state);
    federation.serve(&options).fails(2, "damaged");
}

#[test]
fn a_full_batch_run_that_is_killed_resumes_to_the_same_model_and_refuses_other_rows() {
    let federation = Federation::new();
    for algorithm in ["newton", "lbfgs"] {
        let options = format!("--algorithm {algorithm} --rounds 120 --secure --threshold 3");
        let clients = federation.join_all("");
        federation
            .serve(&format!("{options} --output whole"))
            .result();
        drop(clients.map(Party::result));

        let options = format!("{options} --output resumed --checkpoint {algorithm} --resume");
        let [first, second, third] = federation.join_all("");
        let coordinator = federation.serve(&options);
        coordinator.logs("round 2 of");
        drop((coordinator, third));
        let coordinator = federation.serve(&options);
        let rows = String::from_utf8(federation.folder.read("2.csv")).unwrap();
        federation
            .folder
            .write("other.csv", rows.replacen("\ncow", "\nbee", 1));
        federation
            .join_only(2, "other.csv")
            .fails(1, "its rows are not those");
        let third = federation.join(2, "");
        coordinator.result();
        drop([first, second, third].map(Party::result));
        assert!(federation.folder.read("resumed") == federation.folder.read("whole"));
    }
}

#[test]
fn a_secure_full_batch_run_waits_for_a_client_that_has_left_and_fails_by_name() {
    let federation = Federation::in_folder(folder(4));
    let keygen = federation
        .folder
        .wiresum("fed keygen 3 --output 3.id")
        .assert();
    let line = stdout(&keygen.success()).into_bytes();
    (federation.folder).write("roster", [federation.folder.read("roster"), line].concat());
    let serve = format!(
        "serve --listen {} --clients 4 --model softmax --secure --tol 0 --rounds 100000 --wait 2 \
         --sample 3 --identity coordinator.id --roster roster",
        federation.address
    );
    let clients = [0, 1, 2, 3].map(|client| federation.join(client, ""));
    clients.iter().for_each(|client| client.logs("waiting for"));
    let coordinator = Party::start(&federation.folder, "coordinator", &serve);
    coordinator.logs("round 2 of");
    let [_first, _second, _third, fourth] = clients;
    drop(fourth);
    coordinator.fails(1, "did not come back within 2 s: 3; a sum without a client");
}

#[test]
fn a_client_that_is_killed_comes_back_and_the_optimum_is_still_reached() {
    let federation = Federation::new();
    let coordinator = federation.serve(&SLOW.replace("60", "150"));
    let [first, second, third] = federation.join_all("");
    coordinator.logs("round 3 of");
    // Two of three are a quorum, so a second must go for the run to wait.
    drop(third);
    coordinator.logs("2 of 2 clients");
    drop(second);
    coordinator.logs("waiting for clients");
    first.process.signal(Signal::STOP);
    let back = [federation.join(1, ""), federation.join(2, "")];
    back.iter().for_each(|client| client.logs("joining"));
    first.process.signal(Signal::CONT);
    coordinator.logs("the control variates start afresh");
    let central = federation.folder.train("all.csv --model softmax --l2 0.01");
    assert_close(
        number(&coordinator.result(), "objective"),
        number(&central, "objective"),
        2e-2,
    );
    drop(back.map(Party::result));
}

#[test]
#[ignore = "slow: run by make test-all"]
fn a_run_goes_on_without_a_frozen_client_and_fails_by_name_when_too_few_are_left() {
    let federation = Federation::new();
    let coordinator = federation.serve("--rounds 100000 --secure --timeout 2 --wait 3");
    let [first, second, third] = federation.join_all("");
    coordinator.logs("round 3 of");
    third.process.signal(Signal::STOP);
    coordinator.logs("lost 2: it was silent");
    coordinator.logs("2 of 2 clients");
    drop(second);
    coordinator.fails(1, "did not come back within 3 s: 1, 2");
    first.fails(1, "the coordinator says: the run failed");
}

#[test]
fn a_client_that_misses_the_deadline_is_left_out_and_counts_again_later() {
    let federation = Federation::new();
    let coordinator =
        federation.serve("--rounds 100000 --local-steps 2000 --deadline 1 --timeout 600");
    let [_first, _second, third] = federation.join_all("");
    coordinator.logs("round 2 of");
    // The deadline is for training. One that is frozen in the sum is waited for, so it is let go on.
    eventually("2 is late", || {
        third.process.signal(Signal::CONT);
        std::thread::sleep(std::time::Duration::from_millis(100));
        third.process.signal(Signal::STOP);
        std::thread::sleep(std::time::Duration::from_secs(2));
        coordinator.log().contains("2 is late")
    });
    coordinator.logs("2 of 2 clients");
    let before = coordinator.log().len();
    third.process.signal(Signal::CONT);
    eventually("it counts again", || {
        coordinator.log()[before..].contains("3 of 3 clients")
    });
}

#[test]
fn strangers_and_clients_who_ask_for_more_are_turned_away_and_the_run_goes_on() {
    let federation = Federation::new();
    let (folder, address) = (&federation.folder, &federation.address);
    let coordinator = federation.serve("--rounds 2");
    for policy in ["--secure", "--threshold 2", "--max-epsilon 8"] {
        federation
            .join(0, policy)
            .fails(1, "does not run with --secure");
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

    let first = federation.join(0, "");
    coordinator.logs("0 joined");
    let line = |file: &str, client| {
        format!("join {file} --coordinator {address} --identity {client}.id --roster roster")
    };
    Party::start(folder, "twin", &line("0.csv", 0)).fails(1, "connected already");
    folder.write("bare.libsvm", "1 1:1\n");
    Party::start(folder, "bare", &line("bare.libsvm", 1)).fails(1, "0 has labels such as");
    let others = [federation.join(1, ""), federation.join(2, "")];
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
fn clients_need_no_keys_for_a_plain_run_and_nobody_waits_for_ever() {
    let (folder, address) = (folder(2), free_address());
    let serve = |options| {
        Party::start(
            &folder,
            "hub",
            &format!("serve --listen {address} --clients 2 --model softmax {options}"),
        )
    };
    let join = |client, options| {
        Party::start(
            &folder,
            client,
            &format!("join {client}.csv --coordinator {address} {options}"),
        )
    };
    join(0, "--wait 0.2").fails(1, &format!("no coordinator at {address}"));
    serve("--wait 0.2").fails(1, "only 0 of 2 clients came");
    serve("--secure").fails(2, "need --identity and --roster");
    let clients = [join(0, ""), join(1, "")];
    assert!(number(&serve("--test test.csv").result(), "test_accuracy") > 0.6);
    drop(clients.map(Party::result));
    folder.refuses("fed keygen a --output all.csv", "exists");
}

#[test]
fn a_client_refuses_a_lower_threshold_or_no_privacy() {
    let federation = Federation::new();
    let _coordinator = federation.serve("--secure");
    federation
        .join(0, "--threshold 3")
        .fails(1, "a sum of 2 clients");
    federation
        .join_only(0, "0.csv")
        .fails(1, "join with --threshold 2 to agree");
    federation
        .join(0, "--max-epsilon 8")
        .fails(1, "without differential privacy");
}

#[test]
fn a_client_that_is_sampled_more_often_than_its_budget_allows_sits_out() {
    let federation = Federation::new();
    // Each can expect 4 of the 6 rounds, for an ε of 4.38, and this seed selects one for more.
    let coordinator = federation.serve("--rounds 6 --sample 2 --secure --step 0.1 --dp-noise 2");
    let clients = federation.join_all("--max-epsilon 4.5");
    assert!(number(&coordinator.result(), "aborted_rounds") > 0.0);
    for client in clients.map(Party::result) {
        assert!(number(&client, "epsilon") <= 4.5);
    }
    assert!(federation.folder.path("model-0").exists());
}

#[test]
fn beyond_loopback_a_listener_needs_a_roster_or_open() {
    let folder = folder(2);
    let serve = "fed serve --listen 0.0.0.0:0 --clients 2";
    folder.refuses(serve, "give --identity and --roster");
    let gossip = "fed gossip 0.csv --peers 127.0.0.1:1,127.0.0.1:2 --rank 0 --listen 0.0.0.0:0";
    folder.refuses(gossip, "or --open");
    // It refuses its options only after it has been let onto the address.
    folder.refuses(
        &format!("{serve} --open --secure"),
        "--secure and --ledger need",
    );
}

#[test]
fn the_coordinators_own_switch_answers_no_stranger() {
    let federation = Federation::new();
    let coordinator = federation.serve("");
    coordinator.logs("listening on");
    let status = format!("status --switch {}", federation.address);
    eventually("a refusal", || {
        let output = federation.folder.wiresum(&status).output().unwrap();
        !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("key")
    });
}

#[test]
fn the_noise_of_real_clients_has_the_stated_size_and_is_new_in_each_run() {
    let federation = Federation::new();
    let [first, second] = ["first", "second"].map(|name| {
        let clients = federation.join_all("");
        let options = "--rounds 1 --secure --threshold 3 --step 1e-9 --dp-noise 3 --dp-clip 1";
        federation
            .serve(&format!("{options} --output {name}"))
            .result();
        drop(clients.map(Party::result));
        federation.folder.tensor(name, "weight").1
    });
    // The mean of three clients has a deviation of 1. These bounds fail once in 10¹⁰ runs.
    let squares = first
        .iter()
        .zip(&second)
        .map(|(a, b)| (a - b).powi(2) / 2.0);
    let deviation = (squares.sum::<f64>() / first.len() as f64).sqrt();
    assert!((0.15..2.3).contains(&deviation), "{deviation}");
}

#[test]
fn a_second_process_of_a_client_takes_over_only_once_the_first_is_dead() {
    let federation = Federation::new();
    let coordinator = federation.serve("--rounds 100000 --secure --threshold 3 --timeout 600");
    let [_first, _second, third] = federation.join_all("");
    coordinator.logs("round 2 of");
    let twin = |name| {
        let line = format!(
            "join 2.csv --coordinator {} --identity 2.id --roster roster",
            federation.address
        );
        Party::start(&federation.folder, name, &line)
    };
    twin("twin").fails(1, "connected already");
    // A host that has crashed leaves its connection open.
    third.process.signal(Signal::STOP);
    let _standby = twin("standby");
    eventually("the standby", || {
        coordinator.log().matches("2 has connected").count() == 2
    });
    drop(third);
    coordinator.logs("2 has been away");
}

#[test]
fn a_checkpoint_and_a_ledger_of_version_1_are_still_read() {
    let federation = Federation::new();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/federation-1");
    for name in ["ledger", "state", "model", "roster", "coordinator.id"] {
        federation
            .folder
            .write(name, fs::read(stored.join(name)).unwrap());
    }
    let verify = "fed verify ledger --roster roster --model model --json";
    assert_eq!(
        json(&mut federation.folder.wiresum(verify))["signatures"],
        6
    );
    let serve = format!(
        "serve --listen {} --clients 2 --rounds 2 --algorithm scaffold --secure --roster roster \
         --identity coordinator.id --ledger ledger --checkpoint state --resume --output again",
        federation.address
    );
    Party::start(&federation.folder, "coordinator", &serve).fails(2, "has finished");
    assert!(!federation.folder.path("again").exists());
    let export = "fed export state --output again";
    federation.folder.wiresum(export).assert().success();
    assert!(federation.folder.read("again") == federation.folder.read("model"));
}

#[test]
fn an_unfinished_run_of_version_1_goes_on_to_a_sound_ledger() {
    let federation = Federation::new();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/federation-1");
    let names = ["roster", "coordinator.id", "a.id", "b.id", "a.csv", "b.csv"];
    for name in names
        .into_iter()
        .chain(["unfinished-ledger", "unfinished-state"])
    {
        federation
            .folder
            .write(name, fs::read(stored.join(name)).unwrap());
    }
    let start = |name, line: String| {
        let keys = format!("--roster roster --identity {name}.id");
        Party::start(&federation.folder, name, &format!("{line} {keys}"))
    };
    let address = &federation.address;
    let _clients = ["a", "b"].map(|name| {
        start(
            name,
            format!("join {name}.csv --coordinator {address} --threshold 2"),
        )
    });
    let serve = format!(
        "serve --listen {address} --clients 2 --rounds 6 --local-steps 100000 --algorithm fedavg \
         --secure --ledger unfinished-ledger --checkpoint unfinished-state --resume --output model"
    );
    let coordinator = start("coordinator", serve);
    coordinator.logs("resuming after round");
    assert!(number(&coordinator.result(), "objective") < 0.03);
    let verify = "fed verify unfinished-ledger --roster roster --model model --json";
    assert_eq!(json(&mut federation.folder.wiresum(verify))["rounds"], 6);
}
