//! Tables on which an estimate of the gap is wrong. "Converged" and the printed objective must hold
//! for the model file, on the numbers in the table.

use crate::common::{stderr, stdout};
use crate::train_folder::{Folder, assert_close, number};

macro_rules! table {
    ($name:literal) => {
        include_str!(concat!("../../fixtures/tables/", $name, ".csv"))
    };
}

/// The objective of the file `model`, at the default penalty.
fn objective(folder: &Folder, table: &str, is_linear: bool) -> f64 {
    let [weights, bias] = ["weight", "bias"].map(|name| folder.tensor("model", name).1);
    let loss = |line: &str| {
        let row: Vec<f64> = line.split(',').map(|cell| cell.parse().unwrap()).collect();
        let score = (row[1..].iter().zip(&weights)).fold(bias[0], |sum, (x, w)| sum + x * w);
        match is_linear {
            true => 0.5 * (score - row[0]).powi(2),
            false => ((1.0 - 2.0 * row[0]) * score).exp().ln_1p(),
        }
    };
    let losses: Vec<_> = table.lines().skip(1).map(loss).collect();
    let penalty = 0.5e-4 * weights.iter().map(|weight| weight * weight).sum::<f64>();
    losses.iter().sum::<f64>() / losses.len() as f64 + penalty
}

/// Trains in every way, and returns the weights of each.
fn assert_optimum(table: &str, model: &str, optimum: f64) -> Vec<Vec<f64>> {
    let folder = Folder::with(&[("table.csv", table)]);
    let train = |way| {
        let options = format!("--label 1 --model {model} --output model {way}");
        let result = folder.train(&format!("table.csv {options}"));
        assert_eq!(result["converged"], true, "{way}: {result}");
        let of_file = objective(&folder, table, model == "linear");
        assert_close(number(&result, "objective"), of_file, 1e-8);
        assert_close(of_file, optimum, 5e-6);
        folder.tensor("model", "weight").1
    };
    let ways = ["", "--solver newton", "-n 3", "-n 2 --parallel data"];
    ways.into_iter().map(train).collect()
}

#[test]
fn a_total_beside_its_parts() {
    assert_optimum(table!("total"), "linear", 0.517456);
}

#[test]
fn start_and_end_times() {
    assert_optimum(table!("sessions"), "logistic", 0.383754);
}

#[test]
fn times_in_milliseconds() {
    assert_optimum(table!("millis"), "logistic", 0.376867);
}

#[test]
fn one_huge_sentinel() {
    for weights in assert_optimum(table!("sentinel"), "logistic", 0.484682) {
        assert_close(weights[0], 1.82, 0.01);
    }
}

#[test]
fn powers_of_x() {
    for weight in assert_optimum(table!("quintic"), "linear", 0.00025).concat() {
        assert_close(weight, 1.0, 2e-3);
    }
}

#[test]
fn a_model_that_needs_f64_is_scored_and_trained_on_as_it_is() {
    let folder = Folder::with(&[("table.csv", table!("millis"))]);
    let first = folder.train("table.csv --output model");
    let scored = folder.train("table.csv --init model --epochs 0 --output copy");
    assert_eq!(scored["objective"], first["objective"]);
    assert!(folder.read("copy") == folder.read("model"));
    let again = folder.train("table.csv --init model --epochs 1");
    assert!(number(&again, "objective") <= number(&first, "objective"));
}

#[test]
fn separable_classes_without_a_penalty_have_no_optimum() {
    let folder = Folder::with(&[("table.csv", table!("separable"))]);
    for solver in ["auto", "newton", "saga"] {
        let options = format!("table.csv --l2 0 --solver {solver}");
        let result = folder.train(&options);
        assert!(result["separable"] == true && result["converged"] == false);
        let run = folder
            .wiresum(&format!("train {options}"))
            .assert()
            .success();
        assert!(stdout(&run).contains("separable classes, so no optimum"));
        assert!(stderr(&run).contains("give an --l2 above 0"));
    }
    assert_eq!(folder.train("table.csv")["converged"], true);
}

#[test]
fn a_column_with_too_few_digits_left_is_named() {
    let row = |row: u64| {
        format!(
            "{},{},{}\n",
            row % 7,
            row % 3,
            1_700_000_000_000_000 + 9 * (row % 7)
        )
    };
    let table = format!("y,x,serial\n{}", (0..50).map(row).collect::<String>());
    let folder = Folder::with(&[("table.csv", &table)]);
    for workers in [1, 2] {
        let command = format!("train table.csv --model linear -n {workers}");
        let run = folder.wiresum(&command).assert().success();
        assert!(stdout(&run).contains("(not converged)"));
        assert!(stderr(&run).contains("feature \"serial\" differ only after their 11th digit"));
    }
}

#[test]
fn tol_sets_the_gap_that_is_proven() {
    let folder = Folder::with(&[("table.csv", table!("sentinel"))]);
    let [loose, tight] = ["0.1", "1e-9"].map(|tol| folder.train(&format!("table.csv --tol {tol}")));
    assert!(number(&loose, "gap") <= 0.1 && number(&tight, "gap") <= 1e-9);
    assert!(number(&loose, "epochs") < number(&tight, "epochs"));
    for tol in ["0", "1", "nan"] {
        folder.refuses(
            &format!("train table.csv --tol {tol}"),
            "give a number from 1e-10",
        );
    }
    folder.refuses(
        "train table.csv --solver newton --step 1",
        "leave out --step",
    );
}
