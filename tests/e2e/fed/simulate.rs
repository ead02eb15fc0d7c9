//! `fed simulate`, `fed verify` and `bench fed`.

use serde_json::Value;
use wiresum_testkit::{fashion_mnist, privileged, python};

use super::folder;
use crate::common::{assert_fails, json, stdout, wiresum};
use crate::train_folder::{Folder, assert_close, number};

fn simulate(folder: &Folder, arguments: &str) -> Value {
    json(&mut folder.wiresum(&format!(
        "fed simulate all.csv --model softmax --json {arguments}"
    )))
}

fn survivors(result: &Value) -> Vec<f64> {
    result["history"]
        .as_array()
        .unwrap()
        .iter()
        .map(|round| number(round, "survivors"))
        .collect()
}

#[test]
fn a_simulation_reaches_the_trainers_objective_and_reports_each_client() {
    let folder = folder(1);
    let central = folder.train("all.csv --model softmax --l2 0.01 --test test.csv");
    let options = "--clients 6 --rounds 60 --algorithm scaffold --partition shards:1 --l2 0.01 --test test.csv --output m";
    let result = simulate(&folder, options);
    assert_close(
        number(&result, "objective"),
        number(&central, "objective"),
        1e-3,
    );
    let expected = String::from_utf8(folder.read("test.csv")).unwrap();
    let predicted = folder.predict("m test.csv");
    let right = predicted
        .iter()
        .zip(expected.lines().skip(1))
        .filter(|(label, row)| row.starts_with(*label));
    assert_close(
        number(&result, "test_accuracy"),
        right.count() as f64 / 200.0,
        1e-9,
    );
    for client in result["clients"].as_array().unwrap() {
        let labels = client["labels"].as_object().unwrap();
        assert!(
            labels.len() <= 2 && number(client, "accuracy") > 0.4,
            "{client}"
        );
        assert_eq!(
            labels.values().filter_map(Value::as_f64).sum::<f64>(),
            number(client, "rows")
        );
    }
}

#[test]
fn secure_gives_the_plain_model_under_dropout_and_loss_and_its_ledger_verifies() {
    let (folder, options) = (
        folder(1),
        "--clients 5 --rounds 5 --algorithm fedavg --partition dirichlet:0.5 --dropout 0.3 --seed 3",
    );
    let plain = simulate(&folder, &format!("{options} --output plain"));
    assert!(
        survivors(&plain)
            .iter()
            .all(|count| (3.0..=4.0).contains(count))
    );
    simulate(
        &folder,
        &format!("{options} --output secure --secure --ledger ledger --loss 0.03"),
    );
    assert!(folder.read("plain") == folder.read("secure"));

    let verified = folder
        .wiresum("fed verify ledger --model secure")
        .assert()
        .success();
    assert!(stdout(&verified).contains("5 rounds (0 aborted), 5 clients"));
    let ledger = String::from_utf8(folder.read("ledger")).unwrap();
    let kept = ledger
        .split_inclusive('\n')
        .filter(|line| !line.contains("\"round\":3,"));
    folder.write("cut", kept.collect::<String>());
    assert_fails(
        &mut folder.wiresum("fed verify cut"),
        1,
        "round 3 is missing",
    );
    folder.refuses("fed verify absent", "absent: No such file");
}

#[test]
fn privacy_reports_what_it_spent_and_what_it_shortened() {
    let options = "--clients 3 --rounds 20 --step 0.5 --dp-noise 1 --dp-clip 0.01 --secure";
    let result = simulate(&folder(1), options);
    assert_close(number(&result, "epsilon"), 28.373474, 1e-5);
    assert_eq!(result["clients"][0]["clipped_updates"], 20);
    assert!(result["objective"].is_null() && result["history"][0]["objective"].is_null());
}

#[test]
fn wrong_options_and_data_are_refused_with_the_cause() {
    let folder = folder(1);
    let cases = [
        ("--clients 256", "1 to 255"),
        ("--clients 2 --rounds 100001", "1 to 100000"),
        ("--clients 2 -n 3", "give one of them"),
        ("--clients 4 --sample 5", "--sample is 5"),
        ("--clients 4 --secure --threshold 2", "give 3 to 4"),
        ("--clients 1 --secure", "at least 2 clients"),
        ("--clients 2 --dropout 1", "--dropout is 1"),
        ("--clients 2 --tol 1", "--tol is 1"),
        ("--clients 2 --mu 1", "--mu is for"),
        (
            "--clients 2 --dp-noise 1 --algorithm newton",
            "need another --algorithm",
        ),
        (
            "--clients 2 --dp-noise 1 --algorithm scaffold",
            "does not go with scaffold",
        ),
        ("--clients 2 --partition dirichlet:0", "A is from"),
        (
            "--clients 2 --topology ring --secure",
            "--secure needs the switch topology",
        ),
        ("--clients 2 --topology ring --loss 0.1", "has no switch"),
        ("--clients 65 --topology expander", "2 to 64 peers"),
        ("--clients 2 --protocol switchml", "use native or roce"),
        ("--clients 2 --output all.csv", "named twice"),
        ("--clients 2", "all.csv: 3 different labels"),
        ("--clients 2 --model linear", "all.csv"),
        (
            "--clients 200 --model softmax --partition shards:3",
            "400 rows are too few",
        ),
        ("--clients 2 --model softmax --test absent", "absent"),
    ];
    for (options, cause) in cases {
        folder.refuses(&format!("fed simulate all.csv {options}"), cause);
    }
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn every_engine_gives_the_same_model_on_veth_in_the_guest() {
    if !privileged() {
        return;
    }
    let (folder, options) = (folder(1), "--clients 4 --rounds 4 --secure --dropout 0.25");
    simulate(&folder, &format!("{options} --output udp"));
    for (engine, more) in [
        ("xdp", ""),
        ("afxdp", "--transport afxdp --protocol roce"),
        ("dpdk", ""),
    ] {
        let result = simulate(
            &folder,
            &format!("{options} --output {engine} --engine {engine} {more}"),
        );
        assert!(
            result["engine"] == engine && folder.read(engine) == folder.read("udp"),
            "{engine}"
        );
    }
}

#[test]
#[ignore = "slow: run by make test-all"]
fn scaffold_comes_within_two_points_of_central_accuracy_on_skewed_fashion_mnist() {
    /// That of the exact optimum.
    const CENTRAL: f64 = 0.8462;
    let Some(data) = fashion_mnist() else { return };
    let mut command = wiresum(
        "fed simulate train-images-idx3-ubyte.gz --test t10k-images-idx3-ubyte.gz --model softmax \
         --clients 16 --rounds 30 --algorithm scaffold --partition dirichlet:0.1 --secure --json",
    );
    let result = json(command.current_dir(data));
    assert!(
        number(&result, "test_accuracy") > CENTRAL - 0.02,
        "{result}"
    );
}

#[test]
#[ignore = "slow: run by make test-all"]
fn the_benchmark_runs_flower_beside_ours() {
    let Some(python) = python(&["flwr"]) else {
        return;
    };
    let mut command = wiresum(
        "bench fed --clients 4 --parameters 500 --rounds 1 --repeats 1 --baseline flower --json",
    );
    let result = json(command.env("WIRESUM_PYTHON", python));
    let rounds = result["rounds"].as_array().unwrap();
    let systems: Vec<_> = rounds
        .iter()
        .map(|entry| entry["system"].as_str().unwrap())
        .collect();
    assert_eq!(systems, ["wiresum", "wiresum-secure", "flower"]);
    assert!(rounds.iter().all(|entry| number(entry, "p50_ms") > 0.0));
}
