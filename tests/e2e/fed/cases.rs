//! Small federations in which a careless default gives a wrong model or a leak.

use std::fs;
use std::path::Path;

use super::Party;
use super::site::Site;
use crate::train_folder::{Folder, assert_close, number};

fn site() -> Site {
    let folder = Folder::with(&[]);
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/federated");
    for entry in fs::read_dir(stored).unwrap().map(Result::unwrap) {
        let bytes = fs::read(entry.path()).unwrap();
        folder.write(entry.file_name().to_str().unwrap(), bytes);
    }
    Site::in_folder(folder)
}

fn join<'a, const N: usize>(site: &'a Site, name: &str, options: &str) -> [Party<'a>; N] {
    std::array::from_fn(|owner| site.join_only(owner, &format!("{name}-{owner}.csv {options}")))
}

#[test]
fn skewed_counts_reach_the_optimum() {
    let site = site();
    let owners = join::<3>(&site, "visits", "");
    let result = site.serve_only("--model poisson").result();
    assert_close(number(&result, "objective"), 0.500566, 2e-6);
    assert_eq!(result["converged"], true);
    for owner in owners {
        assert!(!owner.log().contains("deviations away"), "{}", owner.log());
        assert_eq!(owner.result()["converged"], true);
    }
}

#[test]
fn no_record_id_leaves_its_host() {
    let site = site();
    let coordinator = site.serve_only("--model softmax --secure --dp-noise 2 --output model");
    let with_y = String::from_utf8(site.folder.read("ids-0.csv")).unwrap();
    site.folder
        .write("unnamed.csv", with_y.replace(",y", ",grade"));
    site.join_only(0, "unnamed.csv")
        .fails(2, "their column is not guessed");
    for owner in join::<3>(&site, "ids", "") {
        owner.fails(2, "REC-");
    }
    assert!(!coordinator.log().contains("joined") && !coordinator.log().contains("REC-"));
}

#[test]
fn a_budget_that_cannot_cover_the_plan_is_refused_before_any_is_spent() {
    let site = site();
    let coordinator = site.serve_only("--secure --step 0.1 --dp-noise 2 --dp-clip 0.5");
    for owner in join::<3>(&site, "clinic", "--max-epsilon 8") {
        owner.fails(1, "taking part in 20 noisy sums would spend");
    }
    assert!(!coordinator.log().contains("joined"));
}

#[test]
fn a_fixed_step_on_raw_features_fails_as_diverged() {
    let site = site();
    let owners = join::<3>(&site, "raw", "");
    site.serve_only("--step 0.1 --output model")
        .fails(1, "diverged");
    assert!(!site.folder.path("model").exists());
    for owner in owners {
        owner.fails(1, "diverged");
    }
}

#[test]
fn another_label_or_a_missing_column_is_refused_unless_the_coordinator_allows_it() {
    let site = site();
    let cases = [
        (
            "survived",
            "the label of 0 is the column \"died\", but that of 2 is \"survived\"",
        ),
        ("lacks", "2 lacks 1 of the columns of 0: \"creatinine\""),
    ];
    for (name, cause) in cases {
        let odd = || site.join_only(2, &format!("clinic-2-{name}.csv"));
        let (coordinator, _first) = (site.serve_only(""), join::<1>(&site, "clinic", ""));
        coordinator.logs("0 joined");
        odd().fails(1, cause);
        coordinator.logs(cause);
        drop((coordinator, _first));

        let _owners = (join::<2>(&site, "clinic", ""), odd());
        site.serve_only("--allow-mismatch").result();
    }
}

#[test]
fn an_owner_whose_column_has_other_units_is_told_how_far_it_lies() {
    let site = site();
    let [first, _second] = join(&site, "clinic", "");
    let third = site.join_only(2, "clinic-2-units.csv");
    site.serve_only("--secure").result();
    third.logs("\"creatinine\" is 87.18 ± 27.19 here, but 0.9972 ± 0.3055 at the other owners");
    assert!(!third.log().contains("\"age\"") && !first.log().contains("deviations away"));
}

#[test]
fn resuming_a_finished_run_is_an_error_and_writes_no_model() {
    let site = site();
    let owners = join::<3>(&site, "clinic", "");
    site.serve_only("--checkpoint state --resume --output old")
        .result();
    drop(owners.map(Party::result));
    let _owners = (
        join::<2>(&site, "clinic", ""),
        site.join_only(2, "clinic-2-new.csv"),
    );
    site.serve_only("--checkpoint state --resume --output new")
        .fails(2, "has finished");
    assert!(!site.folder.path("new").exists());
    site.folder
        .wiresum("fed export state --output again")
        .assert()
        .success();
    assert!(site.folder.read("again") == site.folder.read("old"));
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
