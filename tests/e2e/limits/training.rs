//! The sizes of the trainer's numbers.

use serde_json::Value;

use super::rlimits::{empty, refused, works};
use crate::train_folder::{Folder, assert_close, number};

/// A table whose one feature is `spell` of a number near 1, and tells the class in most rows.
fn table(spell: impl Fn(usize, f64) -> f64) -> Folder {
    let row = |row: usize| {
        let value = (row % 16) as f64 / 4.0 - 2.0;
        let class = usize::from(value > 0.0) ^ usize::from(row.is_multiple_of(5));
        format!("{class},{:e}\n", spell(row, value))
    };
    Folder::with(&[("data", &String::from_iter((0..160).map(row)))])
}

fn train(folder: &Folder) -> Value {
    let said = works(folder, "train data --l2 0 --json");
    serde_json::from_str(said.lines().next().unwrap()).unwrap()
}

#[test]
fn a_label_is_within_1e30() {
    let folder = empty();
    folder.write("data", "1e30 1:1\n-1e30 1:-1\n");
    works(&folder, "train data --model linear --output model");
    let predicted = works(&folder, "predict model data");
    let first: f64 = predicted.lines().next().unwrap().parse().unwrap();
    assert_close(first / 1e30, 1.0, 0.01);
    folder.write("data", "1.01e30 1:1\n-1e30 1:-1\n");
    refused(&folder, "train data --model linear", "1e30");
}

#[test]
fn a_penalty_or_a_class_weight_is_at_most_1e15() {
    let folder = table(|_, value| value);
    for option in ["--l2 ", "--l1 ", "--class-weight 1:"] {
        works(&folder, &format!("train data {option}1e15"));
        refused(&folder, &format!("train data {option}1.01e15"), "0 to 1e15");
    }
}

#[test]
fn a_features_spread_mean_and_outliers_do_no_harm_within_their_limits() {
    let optimum = number(&train(&table(|_, value| value)), "objective");
    let spellings: [fn(usize, f64) -> f64; 4] = [
        |_, value| value * 1e38,
        |_, value| value * 1e-37,
        |_, value| value + 1e11,
        |row, value| if row == 14 { 3e38 } else { value },
    ];
    for spell in spellings {
        let result = train(&table(spell));
        assert_close(number(&result, "objective"), optimum, 5e-3);
        assert_eq!(result["converged"], true, "{result}");
    }
}

#[test]
fn past_those_limits_the_feature_is_named() {
    let far = works(&table(|_, value| value + 1e13), "train data");
    assert!(
        far.contains("feature 1 differ only after their 11th digit"),
        "{far}"
    );
    let (tiny, huge) = (table(|_, x| x * 1e-44), table(|_, x| x * 2e38));
    refused(&tiny, "train data --l2 0", "feature 1 is too small");
    refused(&huge, "train data", "32-bit float");
}
