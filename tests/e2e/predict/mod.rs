//! `wiresum predict`, and the model file.

mod outputs;

use std::process::Stdio;

use safetensors::SafeTensors;
use serde_json::json;

use crate::common::{Running, background, json, stdout};
use crate::train_folder::{Folder, Sample, assert_close, npy_header};

/// Written by the first release, from a table of pets by `width` and `mass`. Never replace it.
const VERSION_1: &[u8] = include_bytes!("version-1.safetensors");
const PETS: &str = "mass,width\n30,5\n4,2\n0.02,0.3\n";

fn pets() -> Folder {
    let folder = Folder::with(&[("pets", PETS)]);
    folder.write("model", VERSION_1);
    folder
}

#[test]
fn a_version_1_file_still_opens() {
    assert_eq!(pets().predict("model pets"), ["dog", "cat", "mouse"]);
}

#[test]
fn predictions_follow_from_the_tensors_for_every_model() {
    for (model, labels) in [
        ("logistic", &["2", "10"][..]),
        ("svm", &["-1", "+1"]),
        ("softmax", &["-3", "2", "10"]),
        ("linear", &["-1.5", "7"]),
        ("poisson", &["0", "4"]),
    ] {
        let sample = Sample::new(4, 100, 21, labels.len());
        let folder = Folder::with(&[("data", &sample.libsvm(labels))]);
        folder.train(&format!(
            "data -n 2 --model {model} --l2 0.1 --output model"
        ));
        let outputs = if model == "softmax" { 3 } else { 1 };
        assert_eq!(folder.tensor("model", "weight").0, [outputs, 21]);
        let predictions = folder.predict("model data");
        assert_eq!(predictions.len(), 100);
        for (z, predicted) in sample.scores(&folder, "model").iter().zip(predictions) {
            let best = (0..outputs).max_by(|&a, &b| z[a].total_cmp(&z[b])).unwrap();
            match model {
                "linear" => assert_close(predicted.parse().unwrap(), z[0], 1e-5),
                "poisson" => assert_close(predicted.parse().unwrap(), z[0].exp(), 1e-5),
                "softmax" => assert_eq!(predicted, labels[best]),
                _ => assert_eq!(predicted, labels[usize::from(z[0] > 0.0)]),
            }
        }
    }
}

#[test]
fn the_metadata_names_the_version_the_model_the_labels_and_the_index_base() {
    let folder = Folder::with(&[("data", "+1 0:1\n-1 1:1\n")]);
    folder.train("data --model svm --output model");
    let (_, header) = SafeTensors::read_metadata(&folder.read("model")).unwrap();
    let expected = json!({
        "format": "wiresum", "format_version": "1", "model": "svm",
        "labels": r#"["-1","+1"]"#, "index_base": "0",
    });
    assert_eq!(json!(header.metadata()), expected);
}

#[test]
fn rows_may_come_in_another_format_or_through_a_pipe() {
    let folder = pets();
    folder.write(
        "array",
        [npy_header("|u1", true, "2, 2"), vec![5, 2, 30, 4]].concat(),
    );
    assert_eq!(folder.predict("model array"), ["dog", "cat"]);
    let piped = folder
        .wiresum("predict model -")
        .write_stdin("1:5 2:30\n")
        .assert()
        .success();
    assert_eq!(stdout(&piped), "dog\n");
}

#[test]
fn json_has_words_as_strings_and_numbers_as_numbers() {
    let folder = pets();
    let words = json(&mut folder.wiresum("predict model pets --json"));
    assert_eq!(words, json!({"predictions": ["dog", "cat", "mouse"]}));
    folder.write("data", "+1 1:1\n-1 2:1\n");
    folder.train("data --output signs");
    let numbers = json(&mut folder.wiresum("predict signs data --json"));
    assert_eq!(numbers, json!({"predictions": [1, -1]}));
}

#[test]
fn a_newer_or_damaged_model_file_is_refused() {
    let folder = pets();
    let edited = |old: &str, new: &str| {
        let at = VERSION_1
            .windows(old.len())
            .position(|part| part == old.as_bytes())
            .unwrap();
        [
            &VERSION_1[..at],
            new.as_bytes(),
            &VERSION_1[at + old.len()..],
        ]
        .concat()
    };
    let most = &VERSION_1[..VERSION_1.len() - 4];
    for (bytes, message) in [
        (
            edited(r#"version":"1"#, r#"version":"3"#),
            "format version 3",
        ),
        (edited(r#"version":"1"#, r#"version":"2"#), "f64 vector"),
        (edited("wiresum", "pytorch"), "not written by wiresum"),
        (edited("softmax", "poisson"), "its labels cannot be"),
        (
            edited("softmax", "softmix"),
            "its model cannot be \"softmix\"",
        ),
        (edited(r#"\"cat\","#, "        "), "3 rows of weights"),
        (edited("[3,2]", "[2,3]"), "damaged"),
        (edited("[3,2]", "[3,9]"), "damaged"),
        (edited("F32", "I32"), "f32 vector"),
        ([most, &f32::NAN.to_le_bytes()].concat(), "NaN"),
        (most.to_vec(), "its header promises"),
        ([VERSION_1, b"\n"].concat(), "its header promises"),
        (VERSION_1[..50].to_vec(), "cut short"),
        (Vec::new(), "cut short"),
        (PETS.into(), "not a model file"),
    ] {
        folder.write("bad", bytes);
        folder.refuses("predict bad pets", message);
    }
}

#[test]
fn unreadable_rows_are_refused() {
    let folder = pets();
    folder.write("partial", "mass\n3\n");
    folder.refuses("predict model partial", "needs a column named \"width\"");
    folder.refuses("predict model absent", "absent: No such file");
    folder.write("bad", "mass,width\nheavy,3\n");
    folder.refuses("predict model bad", "line 2, column 1");
}

#[test]
fn a_closed_output_ends_predict_quietly() {
    let folder = pets();
    folder.write("many", "1:5 2:30\n".repeat(100_000));
    let mut command = background("predict model many");
    command.current_dir(folder.path("")).stdout(Stdio::piped());
    let mut run = Running(command.spawn().unwrap());
    drop(run.0.stdout.take());
    assert!(run.wait().success());
}
