//! `wiresum predict --metrics`.

use assert_cmd::Command;
use serde_json::{Value, json};

use super::trained;
use crate::common::{json, stderr};
use crate::train_folder::{Folder, Sample, assert_close, npy_header, number};

fn metrics(folder: &Folder, data: &str) -> Value {
    json(&mut folder.wiresum(&format!("predict model {data} --metrics --json")))
}

#[test]
fn a_small_case_with_ties_comes_out_as_worked_by_hand() {
    let test = "1 1:2\n1 1:1\n0 1:1\n0 1:1\n1 1:-1\n0 1:-2\n0 1:-2\n";
    let folder = Folder::with(&[("data", "0 1:-1\n1 1:1\n"), ("test", test)]);
    folder.train("data --l2 0.1 --output model");
    let found = metrics(&folder, "test");
    for (name, value) in [
        ("rows", 7.0),
        ("accuracy", 4.0 / 7.0),
        ("auc", (4.0 + 3.0 + 2.0) / 12.0),
        ("precision", 2.0 / 4.0),
        ("recall", 2.0 / 3.0),
        ("f1", 4.0 / 7.0),
    ] {
        assert_close(number(&found, name), value, 1e-12);
    }
    assert_eq!(found["classes"][0]["label"], 0);
    let text = folder.predict("model test --metrics");
    assert!(
        text.contains(&"auc               0.750000".into()),
        "{text:?}"
    );
}

#[test]
fn figures_that_a_file_does_not_define_are_null() {
    let (folder, _) = trained("svm", &["0", "1"]);
    folder.write("ones", "1 1:1\n1 2:1\n");
    let found = metrics(&folder, "ones");
    assert_eq!(
        json!([found["auc"], found["log_loss"], found["accuracy"]]),
        json!([null, null, 0.5])
    );
    let run = folder.wiresum("predict model ones --metrics").assert();
    assert!(stderr(&run).contains("no AUC"));
    folder.train("data --model linear --output model");
    assert_eq!(metrics(&folder, "ones")["r2"], Value::Null);
}

#[test]
fn unknown_labels_count_as_wrong_among_many_classes_and_are_refused_with_two() {
    let (folder, _) = trained("softmax", &["1", "2", "3"]);
    folder.write("test", "1 1:9\n2 2:9\n3 3:9\n4 1:9\n");
    let found = metrics(&folder, "test");
    assert_eq!(found["accuracy"], 0.75);
    assert_eq!(found["classes"][0]["precision"], 0.5);
    let (folder, _) = trained("logistic", &["0", "1"]);
    folder.write("test", "-1 1:1\n1 2:1\n");
    folder.refuses("predict model test --metrics", "training file lacks: -1");
}

#[test]
fn labels_come_from_a_pipe_or_from_a_file_beside_an_array() {
    let (folder, _) = trained("logistic", &["0", "1"]);
    let mut piped = folder.wiresum("predict model - --metrics --json");
    assert_eq!(
        json(piped.write_stdin(folder.read("data"))),
        metrics(&folder, "data")
    );
    let mut array = npy_header("|u1", false, "2, 9");
    array.extend((0..18).map(|at| if at == 0 || at == 10 { 9 } else { 0 }));
    folder.write("array", array);
    folder.write("answers", "0\n1\n");
    folder.refuses("predict model array --metrics", "with --labels FILE");
    assert_eq!(metrics(&folder, "array --labels answers")["accuracy"], 1.0);
}

const SKLEARN: &str = "
import json, sys
import numpy as np
from scipy.special import softmax
from sklearn import metrics as m
model, y, z = json.load(sys.stdin)
y, z = np.array(y), np.array(z)
if model in ('linear', 'poisson'):
    p = np.exp(z[:, 0]) if model == 'poisson' else z[:, 0]
    out = dict(rmse=m.root_mean_squared_error(y, p), mae=m.mean_absolute_error(y, p), r2=m.r2_score(y, p))
    if model == 'poisson':
        out['poisson_deviance'] = m.mean_poisson_deviance(y, p)
else:
    p = softmax(z if z.shape[1] > 1 else np.hstack([0 * z, z]), axis=1)
    two, guess = p.shape[1] == 2, p.argmax(1)
    three = m.precision_recall_fscore_support(y, guess, average='binary' if two else 'macro')
    out = dict(zip(['precision', 'recall', 'f1'], three), accuracy=m.accuracy_score(y, guess))
    out['auc'] = m.roc_auc_score(y, p[:, 1] if two else p, multi_class='ovr')
    if model != 'svm':
        out['log_loss'] = m.log_loss(y, p)
print(json.dumps(out))
";

#[test]
#[ignore = "slow: run by make test-all"]
fn metrics_are_those_of_scikit_learn() {
    let Some(python) = wiresum_testkit::python(&["sklearn"]) else {
        return;
    };
    for (model, classes, figures) in [
        ("logistic", 2, 6),
        ("svm", 2, 5),
        ("softmax", 2, 6),
        ("softmax", 4, 6),
        ("linear", 4, 3),
        ("poisson", 4, 4),
    ] {
        let labels = &["0", "1", "2", "3"][..classes];
        let (folder, _) = trained(model, labels);
        // With so few features many rows are alike, and their scores tie.
        let test = Sample::new(9, 500, 2, classes);
        folder.write("test", test.libsvm(labels));
        let input = json!([model, test.classes, test.scores(&folder, "model")]).to_string();
        let expected = json(
            Command::new(&python)
                .args(["-c", SKLEARN])
                .write_stdin(input),
        );
        let (expected, found) = (expected.as_object().unwrap(), metrics(&folder, "test"));
        assert_eq!(expected.len(), figures);
        for (name, value) in expected {
            assert_close(number(&found, name), value.as_f64().unwrap(), 1e-9);
        }
    }
}
