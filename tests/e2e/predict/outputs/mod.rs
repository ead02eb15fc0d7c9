//! What else comes of a model: probabilities, metrics and LIBLINEAR's format.

mod export;
mod metrics;

use serde_json::json;

use crate::common::json;
use crate::train_folder::{Folder, Sample, assert_close};

/// A folder with `data`, and a `model` that was trained on it.
fn trained(model: &str, labels: &[&str]) -> (Folder, Sample) {
    let sample = Sample::new(7, 120, 9, labels.len());
    let folder = Folder::with(&[("data", &sample.libsvm(labels))]);
    folder.train(&format!("data --model {model} --l2 0.05 --output model"));
    (folder, sample)
}

fn numbers(line: &str, separator: char) -> Vec<f64> {
    let cells = line.split(separator);
    cells.map(|cell| cell.parse().unwrap()).collect()
}

#[test]
fn probabilities_follow_from_the_scores() {
    for (model, labels) in [
        ("logistic", &["-1", "+1"][..]),
        ("softmax", &["-3", "2", "10"]),
    ] {
        let (folder, sample) = trained(model, labels);
        let lines = folder.predict("model data --probabilities");
        assert_eq!((&lines[0], lines.len()), (&labels.join(","), 121));
        let object = json(&mut folder.wiresum("predict model data --probabilities --json"));
        let values = labels.iter().map(|label| label.parse().unwrap());
        assert_eq!(object["labels"], json!(values.collect::<Vec<i32>>()));
        for (row, mut scores) in sample.scores(&folder, "model").into_iter().enumerate() {
            if scores.len() == 1 {
                scores.insert(0, 0.0);
            }
            let sum: f64 = scores.iter().map(|score| score.exp()).sum();
            for (class, score) in scores.iter().enumerate() {
                let listed = object["probabilities"][row][class].as_f64().unwrap();
                assert_close(listed, score.exp() / sum, 1e-12);
                assert_close(numbers(&lines[row + 1], ',')[class], listed, 1e-15);
            }
        }
    }
}

#[test]
fn huge_scores_give_probabilities_and_a_finite_log_loss() {
    let (folder, _) = trained("logistic", &["0", "1"]);
    folder.write("far", "0 2:1e30\n1 1:1e30\n");
    let lines = folder.predict("model far --probabilities");
    assert_eq!(lines[1..], ["0.0,1.0", "1.0,0.0"]);
    let metrics = json(&mut folder.wiresum("predict model far --metrics --json"));
    assert!(metrics["log_loss"].as_f64().unwrap() > 1e28);
    assert_eq!(metrics["auc"], 0.0);
}

#[test]
fn labels_stay_text_in_the_header() {
    let table = "kind,x\n=1+1,1\n\"a,b\",2\n\"say \"\"hi\"\"\",3\n@x,4\n\"-2,x\",5\n";
    let folder = Folder::with(&[("data", table)]);
    folder.train("data --label kind --model softmax --l2 0.1 --output model");
    assert_eq!(
        folder.predict("model data --probabilities")[0],
        r#""'-2,x",'=1+1,'@x,"a,b","say ""hi""""#
    );
    let object = json(&mut folder.wiresum("predict model data --probabilities --json"));
    assert_eq!(
        object["labels"],
        json!(["-2,x", "=1+1", "@x", "a,b", "say \"hi\""])
    );
}

#[test]
fn models_without_probabilities_say_so() {
    for model in ["svm", "linear", "poisson"] {
        let (folder, _) = trained(model, &["0", "1"]);
        folder.refuses(
            "predict model data --probabilities",
            "gives no probabilities",
        );
    }
}
