//! Small federations in which a careless default gives a wrong model or a leak.

use std::fs;
use std::path::Path;

use super::Party;
use super::federation::Federation;
use crate::train_folder::{Folder, assert_close, number};

fn federation() -> Federation {
    let folder = Folder::with(&[]);
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/federated");
    for entry in fs::read_dir(stored).unwrap().map(Result::unwrap) {
        let bytes = fs::read(entry.path()).unwrap();
        folder.write(entry.file_name().to_str().unwrap(), bytes);
    }
    Federation::in_folder(folder)
}

fn join<'a, const N: usize>(
    federation: &'a Federation,
    name: &str,
    options: &str,
) -> [Party<'a>; N] {
    std::array::from_fn(|client| {
        federation.join_only(client, &format!("{name}-{client}.csv {options}"))
    })
}

#[test]
fn skewed_counts_reach_the_optimum() {
    let federation = federation();
    let clients = join::<3>(&federation, "visits", "");
    let result = federation.serve_only("--model poisson").result();
    assert_close(number(&result, "objective"), 0.500566, 2e-6);
    assert_eq!(result["converged"], true);
    for client in clients {
        assert!(
            !client.log().contains("deviations away"),
            "{}",
            client.log()
        );
        assert_eq!(client.result()["converged"], true);
    }
}

#[test]
fn no_record_id_leaves_its_host() {
    let federation = federation();
    let coordinator = federation.serve_only("--model softmax --secure --dp-noise 2 --output model");
    let with_y = String::from_utf8(federation.folder.read("ids-0.csv")).unwrap();
    federation
        .folder
        .write("unnamed.csv", with_y.replace(",y", ",grade"));
    federation
        .join_only(0, "unnamed.csv")
        .fails(2, "their column is not guessed");
    for client in join::<3>(&federation, "ids", "") {
        client.fails(2, "REC-");
    }
    assert!(!coordinator.log().contains("joined") && !coordinator.log().contains("REC-"));
}

#[test]
fn a_budget_that_cannot_cover_the_plan_is_refused_before_any_is_spent() {
    let federation = federation();
    let coordinator = federation.serve_only("--secure --step 0.1 --dp-noise 2 --dp-clip 0.5");
    for client in join::<3>(&federation, "clinic", "--max-epsilon 8") {
        client.fails(1, "taking part in 20 noisy sums would spend");
    }
    assert!(!coordinator.log().contains("joined"));
}

#[test]
fn a_fixed_step_on_raw_features_fails_as_diverged() {
    let federation = federation();
    let clients = join::<3>(&federation, "raw", "");
    federation
        .serve_only("--step 0.1 --output model")
        .fails(1, "diverged");
    assert!(!federation.folder.path("model").exists());
    for client in clients {
        client.fails(1, "diverged");
    }
}

#[test]
fn another_label_or_a_missing_column_is_refused_unless_the_coordinator_allows_it() {
    let federation = federation();
    let cases = [
        (
            "survived",
            "the label of 0 is the column \"died\", but that of 2 is \"survived\"",
        ),
        ("lacks", "2 lacks 1 of the columns of 0: \"creatinine\""),
    ];
    for (name, cause) in cases {
        let odd = || federation.join_only(2, &format!("clinic-2-{name}.csv"));
        let (coordinator, _first) = (
            federation.serve_only(""),
            join::<1>(&federation, "clinic", ""),
        );
        coordinator.logs("0 joined");
        odd().fails(1, cause);
        coordinator.logs(cause);
        drop((coordinator, _first));

        let _clients = (join::<2>(&federation, "clinic", ""), odd());
        federation.serve_only("--allow-mismatch").result();
    }
}

#[test]
fn a_client_whose_column_has_other_units_is_told_how_far_it_lies() {
    let federation = federation();
    let [first, _second] = join(&federation, "clinic", "");
    let third = federation.join_only(2, "clinic-2-units.csv");
    federation.serve_only("--secure").result();
    third.logs("\"creatinine\" is 87.18 ± 27.19 here, but 0.9972 ± 0.3055 at the other clients");
    assert!(!third.log().contains("\"age\"") && !first.log().contains("deviations away"));
}

#[test]
fn resuming_a_finished_run_is_an_error_and_writes_no_model() {
    let federation = federation();
    let clients = join::<3>(&federation, "clinic", "");
    federation
        .serve_only("--checkpoint state --resume --output old")
        .result();
    drop(clients.map(Party::result));
    let _clients = (
        join::<2>(&federation, "clinic", ""),
        federation.join_only(2, "clinic-2-new.csv"),
    );
    federation
        .serve_only("--checkpoint state --resume --output new")
        .fails(2, "has finished");
    assert!(!federation.folder.path("new").exists());
    federation
        .folder
        .wiresum("fed export state --output again")
        .assert()
        .success();
    assert!(federation.folder.read("again") == federation.folder.read("old"));
}

#[test]
fn a_column_whose_sentinel_hides_the_optimum_is_named() {
    let rows = (0..40).map(|row| format!("{},{},{}\n", row % 7, row % 5, row % 7 - row % 5));
    let table = format!("age,dose,y\n1e20,1e20,1\n{}", rows.collect::<String>());
    let folder = Folder::with(&[]);
    folder.write("table.csv", table);
    let simulate = "simulate table.csv --model linear --clients 2";
    let run = Party::start(&folder, "simulation", simulate);
    run.logs("has values that dwarf its others");
    assert_eq!(run.result()["converged"], false);
}
