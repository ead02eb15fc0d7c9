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

/// Rows of a class and a count up to `most`, which tells the class more or less.
fn counts(most: u64) -> Vec<(u8, u64, u64)> {
    let mut random = fastrand::Rng::with_seed(most);
    let mut row = |_| {
        let count = random.u64(..most);
        let score = 10.0 * count as f64 / most as f64 - 5.0;
        let class = random.f64() < 1.0 / (1.0 + (-score).exp());
        (class.into(), count, random.u64(..700_000_000_000))
    };
    (0..300).map(&mut row).collect()
}

#[test]
fn a_difference_in_the_last_digits_of_large_numbers_is_found_or_named() {
    type Spelling = fn(u64, u64) -> (u64, u64);
    // Milliseconds over years; one day's, after a 0 for "missing"; and ids with too many digits.
    let cases: [(u64, Spelling, bool); 3] = [
        (
            200,
            |count, time| (1_000_000_000_000 + time, 1_000_000_000_000 + time + count),
            true,
        ),
        (100, |count, _| (0, 1_700_000_000_000 + count), true),
        (10, |count, time| (100 * time, 100 * time + count), false),
    ];
    for (most, spell, converges) in cases {
        let [mut hidden, mut plain] = ["y,a,b\n0,0,0\n"; 2].map(String::from);
        for (class, count, time) in counts(most) {
            let (a, b) = spell(count, time);
            hidden += &format!("{class},{a},{b}\n");
            plain += &format!("{class},0,{count}\n");
        }
        let folder = Folder::with(&[("hidden", &hidden), ("plain", &plain)]);
        // The plain table offers no more, so its optimum is hardly lower.
        let expected = number(&folder.train("plain"), "objective");
        for way in ["", "--l2 0", "-n 2"] {
            let run = folder
                .wiresum(&format!("train hidden --json {way}"))
                .assert()
                .success();
            let result: serde_json::Value = serde_json::from_str(&stdout(&run)).unwrap();
            assert_eq!(result["converged"], converges, "{most} {way}: {result}");
            match converges {
                true => assert!(
                    number(&result, "objective") < expected + 2e-4,
                    "{most} {way}"
                ),
                false => assert!(stderr(&run).contains("feature \""), "{}", stderr(&run)),
            }
        }
    }
}

#[test]
fn a_column_that_even_f64_flattens_is_named() {
    let row = |(class, count, _)| format!("{class},{}\n", 1_700_000_000_000_000_000_u64 + count);
    let table = format!(
        "y,time\n{}",
        counts(100).into_iter().map(row).collect::<String>()
    );
    let folder = Folder::with(&[("table.csv", &table)]);
    let run = folder.wiresum("train table.csv").assert().success();
    assert!(stdout(&run).contains("(not converged)") && stderr(&run).contains("feature \"time\""));
}

#[test]
fn sentinels_that_could_cancel_in_a_regression_are_named() {
    let row = |(_, a, b): (u8, u64, u64)| format!("{},{a},{}\n", a + 99 - b % 99, b % 99);
    let rows: String = counts(100).into_iter().map(row).collect();
    let folder = Folder::with(&[("table.csv", &format!("y,a,b\n99,1e20,1e20\n{rows}"))]);
    let run = folder
        .wiresum("train table.csv --model linear -n 2")
        .assert()
        .success();
    assert!(stdout(&run).contains("(not converged)") && stderr(&run).contains("its usual ones"));
}

#[test]
fn an_indicator_of_rows_of_one_class_is_separation_whatever_the_seed() {
    let row = |(class, count, _)| {
        format!(
            "{class},{count},{}\n",
            u8::from(class == 1 && count % 20 == 0)
        )
    };
    let table = format!(
        "y,a,b\n{}",
        counts(100).into_iter().map(row).collect::<String>()
    );
    let folder = Folder::with(&[("table.csv", &table)]);
    for way in [
        "--seed 1",
        "--seed 2",
        "--seed 3",
        "--solver saga",
        "-n 2 --parallel data",
    ] {
        assert_eq!(
            folder.train(&format!("table.csv --l2 0 {way}"))["separable"],
            true,
            "{way}"
        );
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
