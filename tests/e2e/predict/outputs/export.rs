//! `wiresum export`, checked with LIBLINEAR's own program.

use assert_cmd::Command;

use super::{numbers, trained};
use crate::train_folder::{Folder, Sample, assert_close};

const EXPORT: &str = "export model --format liblinear --output exported";

/// The lines that `liblinear-predict` writes, if it succeeds.
fn liblinear(folder: &Folder, options: &[&str], data: &str) -> Option<Vec<String>> {
    let mut command = Command::new("liblinear-predict");
    command.current_dir(folder.path("")).args(options);
    command.args([data, "exported", "out"]).ok().ok()?;
    let text = String::from_utf8(folder.read("out")).unwrap();
    Some(text.lines().map(String::from).collect())
}

#[test]
fn liblinear_predicts_the_same() {
    if !wiresum_testkit::program("liblinear-predict") {
        return;
    }
    for (model, labels) in [
        ("logistic", &["-1", "+1"][..]),
        ("logistic", &["10", "2.0"]),
        ("svm", &["0", "1"]),
        ("softmax", &["3", "7"]),
        ("softmax", &["10", "-3", "2", "0"]),
        ("linear", &["-1.5", "7"]),
    ] {
        let (folder, _) = trained(model, labels);
        folder.wiresum(EXPORT).assert().success().stdout("");
        // More features than the model has, and a row with none.
        let rows = Sample::new(8, 200, 12, labels.len()).libsvm(labels) + labels[0] + "\n";
        folder.write("test", rows);
        let ours = folder.predict("model test");
        let theirs = liblinear(&folder, &[], "test").unwrap();
        assert_eq!((ours.len(), theirs.len()), (201, 201));
        assert!(ours.iter().any(|prediction| *prediction != ours[0]));
        for (ours, theirs) in ours.iter().zip(&theirs) {
            assert_close(ours.parse().unwrap(), theirs.parse().unwrap(), 1e-4);
        }
    }
}

#[test]
fn liblinear_gives_the_same_probabilities_or_none() {
    if !wiresum_testkit::program("liblinear-predict") {
        return;
    }
    for model in ["logistic", "softmax"] {
        let (folder, _) = trained(model, &["3", "7"]);
        folder.wiresum(EXPORT).assert().success();
        let ours = folder.predict("model data --probabilities");
        let theirs = liblinear(&folder, &["-b", "1"], "data").unwrap();
        assert_eq!((&*ours[0], &*theirs[0]), ("3,7", "labels 7 3"));
        for (ours, theirs) in ours.iter().zip(&theirs).skip(1) {
            assert_close(numbers(ours, ',')[1], numbers(theirs, ' ')[1], 1e-5);
        }
    }
    let (folder, _) = trained("softmax", &["1", "2", "3"]);
    folder.wiresum(EXPORT).assert().success();
    assert_eq!(liblinear(&folder, &["-b", "1"], "data"), None);
}

#[test]
fn what_liblinear_would_get_wrong_is_refused_and_nothing_is_written() {
    for (data, model, message) in [
        ("0 1:1\n3 2:1\n", "poisson", "no Poisson model"),
        ("0 0:1\n1 1:1\n", "logistic", "numbered from 0"),
        ("0.5 1:1\n1 2:1\n", "logistic", "the label 0.5"),
        ("1 1:1\n3000000000 2:1\n", "svm", "the label 3000000000"),
        ("y,x\ncat,1\ndog,2\n", "logistic", "the label \"cat\""),
    ] {
        let folder = Folder::with(&[("data", data), ("exported", "older")]);
        folder.train(&format!("data --model {model} --l2 0.1 --output model"));
        folder.refuses(EXPORT, message);
        assert_eq!(folder.read("exported"), b"older");
        assert_eq!(folder.names(), ["data", "exported", "model"]);
    }
    let (folder, _) = trained("logistic", &["0", "1"]);
    folder.refuses("export model --output model", "would replace this model");
    folder.refuses("export model --output no/such", "folder does not exist");
    folder.refuses("export data --output exported", "not a model file");
}
