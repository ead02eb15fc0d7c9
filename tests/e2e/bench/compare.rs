//! `wiresum bench train` with sweeps, a gap or external trainers.

use serde_json::{Value, json};

use crate::common::{assert_fails, json, stdout, wiresum};
use crate::train_folder::{Folder, Sample, assert_close, number};

fn results(object: &Value) -> &[Value] {
    object["results"].as_array().unwrap()
}

fn fields(object: &Value, names: &[&str]) -> Value {
    let pick = |row: &Value| {
        names
            .iter()
            .map(|&name| row[name].clone())
            .collect::<Value>()
    };
    results(object).iter().map(pick).collect()
}

#[test]
fn every_combination_runs_with_its_own_options() {
    let object = json(&mut wiresum(
        "bench train --shape 256x64 --epochs 3 --l2 0.1 --sweep-workers 1,2 --sweep-batch 16 \
         --sweep-pipeline on,off --sweep-parallel model,data --baseline unconnected --repeats 2 --json",
    ));
    assert_eq!(
        fields(
            &object,
            &[
                "system", "workers", "engine", "batch", "parallel", "pipeline"
            ]
        ),
        json!([
            ["wiresum", 1, "none", 16, "model", true],
            ["wiresum", 2, "udp", 16, "model", true],
            ["wiresum", 2, "udp", 16, "model", false],
            ["wiresum", 2, "udp", 16, "data", true],
            ["wiresum", 2, "udp", 16, "data", false],
            ["unconnected", 2, "none", 16, "model", true],
        ])
    );
    let rows = results(&object);
    for row in rows {
        let [seconds, waited] = ["seconds", "wait_seconds"].map(|name| number(row, name));
        assert!((number(row, "min_seconds")..=number(row, "max_seconds")).contains(&seconds));
        assert_close(number(row, "compute_seconds") + waited, seconds, 1e-9);
        assert_eq!(waited > 0.0, row["engine"] == "udp", "{row}");
        let scaling = number(row, "samples_per_second") / number(&rows[0], "samples_per_second");
        assert_close(number(row, "scaling"), scaling, 1e-9);
        assert_eq!(row["runs"].as_array().unwrap().len(), 2);
        assert_eq!(row["runs"][1]["history"][2]["epoch"], 3);
        assert_eq!(
            json!([row["generated"], row["nonzeros"]]),
            json!([true, 256 * 64])
        );
    }
    let objective = |at: usize| number(&rows[at], "objective");
    assert_close(objective(0), objective(1), 1e-4);
    assert_eq!(objective(1), objective(2));
    assert!(
        objective(5) > objective(0) + 0.01,
        "half of the features fit worse"
    );
}

#[test]
fn a_sweep_of_shapes_brackets_the_break_even_point() {
    let arguments = "bench train --shape 64x16,64x48 --epochs 2 --sweep-workers 1,2 --repeats 1";
    let object = json(&mut wiresum(&format!("{arguments} --json")));
    let loses = |at: usize| number(&results(&object)[at], "scaling") <= 1.0;
    let expected = match (loses(1), loses(3)) {
        (_, true) => json!([48.0, null]),
        (true, false) => json!([16.0, 48.0]),
        (false, false) => json!([null, 16.0]),
    };
    let point = &object["break_even"][0];
    assert_eq!(json!([point["loses_at"], point["pays_from"]]), expected);
    let table = stdout(&wiresum(arguments).assert().success());
    assert!(table.contains("64x48 (generated): 64 rows"), "{table}");
    assert!(table.contains("2 workers, the default batch: "), "{table}");
}

#[test]
fn a_named_shape_has_the_size_of_its_set() {
    let object = json(&mut wiresum(
        "bench train --shape rcv1 --epochs 1 --repeats 1 --json",
    ));
    assert_eq!(
        fields(
            &object,
            &["data", "generated", "rows", "features", "nonzeros"]
        ),
        json!([["rcv1 shape", true, 20_242, 47_236, 20_242 * 74]])
    );
}

#[test]
fn a_file_is_trained_for_just_the_epochs_that_reach_the_gap() {
    let folder = Folder::with(&[("data", &Sample::new(3, 300, 20, 3).csv(&["a", "b", "c"]))]);
    let common = "data --label kind --model softmax --l2 0.01";
    let bench = |options: &str| folder.wiresum(&format!("bench train {common} --json {options}"));
    let object = json(&mut bench(
        "--gap 1e-3 -n 2 --sweep-parallel model,data --repeats 1",
    ));
    let converged = number(&folder.train(common), "objective");
    for row in results(&object) {
        assert_eq!(
            json!([row["reached"], row["generated"]]),
            json!([true, false])
        );
        assert_close(number(row, "start"), 3_f64.ln(), 1e-12);
        assert_close(number(row, "optimum"), converged, 2e-4);
        let history = row["runs"][0]["history"].as_array().unwrap();
        let [.., before, last] = &history[..] else {
            panic!("{row}");
        };
        assert_close(number(last, "objective"), number(row, "objective"), 1e-5);
        assert!(number(row, "gap") <= 1e-3);
        assert!(number(before, "objective") > number(row, "target_objective"));
    }
    for limit in ["--epochs 1", "--time-limit 1e-6"] {
        let object = json(&mut bench(&format!("--gap 1e-4 {limit}")));
        assert_eq!(results(&object)[0]["reached"], false);
        assert!(results(&object)[0]["note"].is_string());
    }
    assert_fails(&mut bench("--gap 1e-3 --optimum 1"), 1, "not the optimum");
}

#[test]
fn comparisons_that_make_no_sense_are_refused() {
    for (arguments, message) in [
        ("--baseline torch", "--gap 1e-3"),
        ("--baseline unconnected", "add -n 2"),
        (
            "--baseline unconnected -n 2 --gap 0.1",
            "cannot go with --gap",
        ),
        ("--gap 0.1 --l1 0.1", "no --l1"),
        ("--gap nan", "give a number"),
        ("--gap 0.1 --optimum 5", "no gap to close"),
        ("--sweep-batch 8,0", "--batch is 0"),
        ("--sweep-batch 8 --batch 8", "cannot be used with"),
        ("--reader --baseline torch", "no reader"),
        ("--gap 0.1 --baseline sklearn", "pip install scikit-learn"),
    ] {
        let mut command = wiresum(&format!("bench train --shape 20x5 {arguments}"));
        assert_fails(command.env("WIRESUM_PYTHON", "/bin/false"), 2, message);
    }
    assert_fails(&mut wiresum("bench train no-such-file"), 2, "no-such-file");
    assert_fails(&mut wiresum("bench train -"), 2, "pipe");
}

/// `None` if the external trainers are not installed.
fn with_trainers(arguments: &str) -> Option<Value> {
    let python = wiresum_testkit::python(&["liblinear", "sklearn", "torch"])?;
    let mut command = wiresum(&format!("bench train --repeats 1 --json {arguments}"));
    Some(json(command.env("WIRESUM_PYTHON", python)))
}

#[test]
#[ignore = "slow: run by make test-all"]
fn external_trainers_solve_the_same_problem_or_are_left_out() {
    for (model, density, baselines) in [
        ("logistic", 1.0, "liblinear,sklearn,torch"),
        ("softmax", 0.1, "liblinear,sklearn,torch"),
        ("svm", 1.0, "liblinear,sklearn"),
        ("linear", 0.1, "liblinear,sklearn"),
        ("poisson", 1.0, "sklearn"),
    ] {
        let Some(object) = with_trainers(&format!(
            "--shape 200x40 --density {density} --model {model} --l2 0.1 --gap 1e-3 -n 2 \
             --baseline {baselines}"
        )) else {
            return;
        };
        assert_eq!(results(&object).len(), 1 + baselines.split(',').count());
        for row in results(&object) {
            if model == "softmax" && row["system"] == "liblinear" {
                assert!(row["note"].as_str().unwrap().contains("another problem"));
            } else {
                assert_eq!(row["reached"], true, "{row}");
                assert!((-5e-5..=1e-3).contains(&number(row, "gap")), "{row}");
            }
        }
    }
}

#[test]
#[ignore = "slow: run by make test-all"]
fn a_trainer_that_misses_the_time_limit_is_reported_as_such() {
    let arguments = "--shape 200x40 --gap 1e-3 --time-limit 1e-6 --baseline liblinear";
    let Some(object) = with_trainers(arguments) else {
        return;
    };
    let row = &results(&object)[1];
    assert_eq!(row["reached"], false);
    assert!(row["note"].as_str().unwrap().contains("time limit"));
}

#[test]
#[ignore = "slow: run by make test-all"]
fn both_readers_load_the_same_file() {
    let Some(object) = with_trainers("--shape 300x50 --density 0.2 --reader --baseline sklearn")
    else {
        return;
    };
    assert_eq!(
        fields(&object, &["system", "rows", "nonzeros"]),
        json!([["wiresum", 300, 3000], ["sklearn", 300, 3000]])
    );
}
