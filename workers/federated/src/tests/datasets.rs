//! Clients whose files differ.

use wiresum_data::IndexBase;
use wiresum_trainer::Family;

use super::harness::*;
use crate::config::{Columns, Configuration, DatasetInfo};

use crate::{Identity, TrainingPlan};

fn run(family: Family, files: &[&str]) -> Finished {
    let files = files.iter().map(|&text| text.into()).collect();
    let federation = Federation::on_files(family, files, 3);
    federation.with(|plan| plan.allow_mismatch = true).run()
}

fn classes(finished: &Finished) -> Vec<String> {
    finished
        .model()
        .classes()
        .iter()
        .map(|label| label.text().into())
        .collect()
}

#[test]
fn libsvm_files_that_lack_labels_features_or_index_0_give_the_model_of_complete_ones() {
    let sparse = run(
        Family::Softmax,
        &[
            "10 1:1\n10 2:2\n",
            "9 0:1 1:-1\n2 1:3\n",
            "+2 4:1\n9.0 2:1\n",
        ],
    );
    let complete = run(
        Family::Softmax,
        &[
            "10 0:0 1:1 4:0\n10 2:2\n",
            "9 0:1 1:-1 4:0\n2 1:3\n",
            "2 0:0 4:1\n9 2:1\n",
        ],
    );
    assert_eq!(classes(&sparse), ["2", "9", "10"]);
    assert_eq!(
        (
            sparse.model().schema().features,
            sparse.model().schema().index_base
        ),
        (5, IndexBase::Zero)
    );
    assert!(sparse.bytes() == complete.bytes());
}

#[test]
fn csv_columns_are_matched_by_name_and_a_missing_one_is_zero_where_that_is_allowed() {
    let first = "label,age,dose\nill,50,1\nill,60,3\n";
    let ragged = run(
        Family::Logistic,
        &[first, "Weight;Age;label\n70;20;well\n80;30;well\n"],
    );
    let aligned = run(
        Family::Logistic,
        &[
            "label,age,dose,Weight\nill,50,1,0\nill,60,3,0\n",
            "label,age,dose,Weight\nwell,20,0,70\nwell,30,0,80\n",
        ],
    );
    assert_eq!(classes(&ragged), ["ill", "well"]);
    assert_eq!(
        ragged.model().schema().feature_names.as_deref().unwrap(),
        ["age", "dose", "Weight"]
    );
    assert_eq!(ragged.parameters(), aligned.parameters());
}

#[test]
fn clients_who_all_have_one_and_the_same_label_are_told_so() {
    let error = run(Family::Logistic, &["1 1:1\n", "1 1:2\n"])
        .report
        .unwrap_err();
    assert!(
        error.is_usage() && error.to_string().contains("together are 1,"),
        "{error}"
    );
}

#[test]
fn files_that_cannot_go_together_are_refused_with_the_cause() {
    let table = |features| Columns {
        features,
        indexed: false,
        from_zero: false,
        names: None,
        label_name: None,
        label_position: None,
    };
    let named = |label: &str, feature: &str| Columns {
        names: Some(vec![feature.into()]),
        label_name: Some(label.into()),
        ..table(1)
    };
    let cases = [
        ((table(2), "0"), (table(3), "1"), "give the files headers"),
        (
            (table(1), "0"),
            (named("y", "x"), "1"),
            "only one has a header",
        ),
        (
            (named("x", "y"), "0"),
            (named("y", "x"), "1"),
            "the label of a is the column \"x\", but that of b is \"y\"",
        ),
        (
            (named("y", "age"), "0"),
            (named("y", "dose"), "1"),
            "b lacks 1 of the columns of a: \"age\"",
        ),
        (
            (table(1), "0"),
            (table(1), "ill"),
            "such as \"0\", but b such as \"ill\"",
        ),
        (
            (table(1), "Ill"),
            (table(1), "ill"),
            "\"Ill\", but b spells it \"ill\"",
        ),
        ((table(1), "0 1"), (table(1), "-1 1"), "3 labels: -1, 0, 1"),
        ((table(1), "0 2.5"), (table(1), "0 2.50"), "two classes"),
        (
            (table(1 << 24), "0"),
            (table(1 << 24), "1"),
            "the limit is 16777216",
        ),
    ];
    let [a, b] = ["a", "b"].map(|name| Identity::unproven(name).unwrap().party());
    for (first, second, cause) in cases {
        let [first, second] = [first, second].map(|(columns, labels)| DatasetInfo {
            rows: 1,
            columns,
            labels: labels.split(' ').map(String::from).collect(),
        });
        let error = Configuration::draft(
            &TrainingPlan::new(Family::Logistic, 2, 1),
            [(&a, &first), (&b, &second)],
        )
        .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
