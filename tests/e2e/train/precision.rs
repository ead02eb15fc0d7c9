//! `--bits` and `wiresum convert`, as a user runs them.

use std::path::Path;

use serde_json::Value;

use crate::common::{assert_fails, json};
use crate::train_folder::{Folder, Sample};

fn folder() -> Folder {
    let (train, test) = (Sample::new(1, 400, 40, 2), Sample::new(2, 100, 40, 2));
    let sparse = (0..200).map(|row| format!("{} {}:0.{row}1 60:1\n", row % 2, 1 + row % 30));
    Folder::with(&[
        ("dense", &train.libsvm(&["0", "1"])),
        ("test", &test.libsvm(&["0", "1"])),
        ("sparse", &sparse.collect::<String>()),
    ])
}

#[track_caller]
fn assert_same_objective(ours: &Value, theirs: &Value, tolerance: f64) {
    let [ours, theirs] = [ours, theirs].map(|result| result["objective"].as_f64().unwrap());
    assert!(
        (ours - theirs).abs() <= tolerance * theirs.abs(),
        "{ours} against {theirs}"
    );
}

#[test]
fn every_model_reaches_the_optimum_of_data_that_rounding_leaves_as_it_is() {
    let mut sample = Sample::new(3, 400, 40, 2);
    // Four levels lie on the grids of 2, 4, 6 and 8 bits.
    let values = sample.rows.iter_mut().flatten();
    values.for_each(|value| {
        *value = value.floor().clamp(-1.0, 2.0) + f64::from(value.fract() == 0.5)
    });
    let ends = [-1.0, 2.0].map(|end| vec![end; 40]);
    sample.rows[..2].clone_from_slice(&ends);
    let folder = Folder::with(&[("levels", &sample.libsvm(&["0", "1"]))]);
    for model in ["logistic", "linear", "svm", "poisson", "softmax"] {
        let train = |bits| {
            folder.train(&format!(
                "levels --model {model} --l2 0.01 --l1 1e-3 --bits {bits}"
            ))
        };
        let full = train(32);
        for bits in [2, 4, 8] {
            let rounded = train(bits);
            assert!(
                rounded["kernel"]
                    .as_str()
                    .unwrap()
                    .starts_with(&format!("packed{bits}-"))
            );
            assert_same_objective(&rounded, &full, 2e-4);
        }
    }
}

#[test]
fn workers_and_their_parallelism_do_not_change_the_problem() {
    let folder = folder();
    for data in ["dense", "sparse"] {
        let train = |more| folder.train(&format!("{data} --l2 0.01 --bits 1 {more}"));
        let alone = train("");
        assert_ne!(
            alone["objective"],
            folder.train(&format!("{data} --l2 0.01"))["objective"]
        );
        assert_same_objective(&train("-n 3"), &alone, 2e-4);
        assert_same_objective(&train("-n 2 --parallel data"), &alone, 2e-4);
    }
}

#[test]
fn a_converted_file_gives_the_model_and_predictions_of_its_source() {
    let folder = folder();
    folder
        .wiresum("convert test --output test.ws")
        .assert()
        .success();
    for (data, rows) in [("dense", 400), ("sparse", 200)] {
        let summary = json(&mut folder.wiresum(&format!("convert {data} --output data.ws --json")));
        assert_eq!(summary["rows"], rows);
        assert_eq!(summary["bytes"], folder.read("data.ws").len());
        for options in ["--epochs 5", "--epochs 5 --bits 3 -n 2"] {
            let theirs = folder.train(&format!("{data} --test test --output theirs {options}"));
            let ours = folder.train(&format!("data.ws --test test.ws --output ours {options}"));
            assert_eq!(folder.read("ours"), folder.read("theirs"));
            assert_eq!(ours["test_accuracy"], theirs["test_accuracy"]);
        }
        assert_eq!(folder.predict("ours test.ws"), folder.predict("ours test"));
    }
}

#[test]
fn wrong_bits_and_broken_files_are_refused() {
    let folder = folder();
    for bits in ["0", "9", "16", "x"] {
        folder.refuses(&format!("train dense --bits {bits}"), "give 1 to 8, or 32");
    }
    let mut ranks = folder.as_ranks("-n 2", "exec $0 train dense --bits $((WIRESUM_RANK + 3))");
    assert_fails(&mut ranks, 2, "--bits");
    folder.refuses(
        "convert dense --output no/such",
        "its folder does not exist",
    );
    folder
        .wiresum("convert dense --output data.ws")
        .assert()
        .success();
    folder.refuses("train data.ws --label 2", "whose label is chosen already");
    let mut bytes = folder.read("data.ws");
    folder.write("short.ws", &bytes[..bytes.len() / 2]);
    folder.refuses("train short.ws", "cut short");
    bytes[100] ^= 1;
    folder.write("damaged.ws", bytes);
    folder.refuses("train damaged.ws -n 2", "is damaged");
}

#[test]
#[ignore = "slow: run by make test-all"]
fn fashion_mnist_loses_under_half_a_point_at_4_bits() {
    let set = Path::new("/usr/share/datasets/fashion-mnist");
    if !wiresum_testkit::require(set.is_dir(), "the package dataset-fashion-mnist") {
        return;
    }
    let accuracy = |bits| {
        let mut train = crate::common::wiresum(&format!(
            "train train-images-idx3-ubyte.gz --test t10k-images-idx3-ubyte.gz \
             --model softmax --epochs 15 --bits {bits} --json"
        ));
        json(train.current_dir(set))["test_accuracy"]
            .as_f64()
            .unwrap()
    };
    let (full, rounded) = (accuracy(32), accuracy(4));
    assert!(
        full > 0.84 && rounded > full - 0.005,
        "{rounded} against {full}"
    );
}
