//! What goes wrong with data files, as a user of `train` and `predict` meets it.

use crate::common::stderr;
use crate::train_folder::{Folder, Sample, assert_close, npy_header, number};

const BITS: [&str; 2] = ["0", "1"];

/// Asserts that each text gives the very weights of the first.
fn assert_same_weights(texts: &[&str]) {
    let weights = |text: &str| {
        let folder = Folder::with(&[("data", text)]);
        folder.train("data --epochs 3 --output model");
        folder.tensor("model", "weight")
    };
    let reference = weights(texts[0]);
    assert!(reference.1.iter().all(|&weight| weight != 0.0));
    texts[1..]
        .iter()
        .for_each(|text| assert_eq!(weights(text), reference, "{text:?}"));
}

#[test]
fn untidy_libsvm_gives_the_model_of_the_clean_file() {
    assert_same_weights(&[
        "1 1:0.001 2:2\n-1 1:3\n1\n",
        "\u{feff}# by hand\r\n+1 qid:4\t2:2\t1:1e-3 \r\n\r\n-1 qid:4 1:3 # note\r\n+1",
        "1 0:0.001 1:2\n-1 0:3\n1\n",
    ]);
}

#[test]
fn untidy_csv_gives_the_model_of_the_clean_file() {
    assert_same_weights(&[
        "ok,a,b\n1,0.5,2\n0,3,1.25\n",
        "ok;a;b\n1;0,5;2\n0;3;1,25\n",
        "ok\ta\tb\n1\t0.5\t2\n0\t3\t1.25\n",
        "Results, 2024\n\n\"ok\",\"a\",\"b\"\n\"1\",\"0.5\",\"2\"\n,,\n\n0,3,1.25\n",
        "1,0.5,2\n0,3,1.25\n",
    ]);
}

#[test]
fn a_bad_token_or_cell_is_named_with_its_position() {
    for (text, message) in [
        (
            "1 1:1\n0 2:1 2:3\n",
            "data: line 2: \"2:3\": index 2 is repeated",
        ),
        ("1 1:1\n0 2:nan\n", "data: line 2: \"2:nan\""),
        ("1 1:1\n0 2:inf\n", "data: line 2: \"2:inf\""),
        ("1 1:1\n0 2: 3\n", "data: line 2: \"2:\""),
        (
            "1 1:1\n0,1 2:3\n",
            "data: line 2: the label \"0,1\" is a list; multi-label",
        ),
        ("1 1:1\n0 2147483647:1\n", "the limit of 134217728"),
        (
            "y,a,b\n1,2,3\n0,,4\n",
            "data: line 3, column 2 (\"a\"): the cell is empty",
        ),
        (
            "y,a,b\n1,2,3\n0,4,tall\n",
            "data: line 3, column 3 (\"b\"): \"tall\" is not a number",
        ),
    ] {
        Folder::with(&[("data", text)]).refuses("train data", message);
    }
}

#[test]
fn labels_come_back_as_they_were_spelled_and_the_larger_is_positive() {
    for [low, high] in [
        ["0", "1"],
        ["1", "2"],
        ["-1", "+1"],
        ["9", "10"],
        ["ham", "spam"],
    ] {
        let folder = Folder::with(&[("data", &format!("kind,x\n{high},3\n{low},1\n"))]);
        folder.train("data --output model");
        assert_eq!(folder.predict("model data"), [high, low]);
        assert!(folder.tensor("model", "weight").1[0] > 0.0);
    }
}

#[test]
fn labels_that_do_not_suit_the_model_are_named() {
    let folder = Folder::with(&[
        ("three", "3 1:1\n-2 1:2\n7 1:3\n"),
        ("one", "+1 1:1\n1 1:2\n"),
        ("words", "kind,x\ncat,1\ndog,2\n"),
        (
            "prices",
            &(0..2000)
                .map(|row| format!("{row} 1:1\n"))
                .collect::<String>(),
        ),
    ]);
    folder.refuses("train three", "3 labels: -2, 3, 7; use --model softmax");
    folder.refuses("train three --model svm", "3 labels: -2, 3, 7");
    folder.refuses("train one", "every row has the label +1");
    folder.refuses("train one --model softmax", "every row has the label +1");
    folder.refuses(
        "train three --model poisson",
        "row 2 has the negative label -2",
    );
    folder.refuses(
        "train words --model linear",
        "line 2, column 1 (\"kind\"): the label \"cat\"",
    );
    folder.refuses("train prices --model softmax", "2000 different labels");
}

#[test]
fn the_label_column_is_named_once_on_standard_error() {
    let folder = Folder::with(&[("data", "visits,age,smokes\n2,30,0\n5,60,1\n")]);
    for (options, column) in [("", "1 (\"visits\")"), ("--label 3", "3 (\"smokes\")")] {
        let run = folder
            .wiresum(&format!("train data -n 2 --model poisson {options}"))
            .assert();
        let note = format!("the label is column {column}");
        assert_eq!(stderr(&run.success()).matches(&note).count(), 1);
    }
}

#[test]
fn rows_sorted_by_label_train_as_well_as_shuffled_rows() {
    let shuffled = Sample::new(5, 2000, 10, 2).libsvm(&BITS);
    let mut sorted: Vec<_> = shuffled.lines().collect();
    sorted.sort_unstable();
    let folder = Folder::with(&[("shuffled", &shuffled), ("sorted", &sorted.join("\n"))]);
    let (shuffled, sorted) = (folder.train("shuffled"), folder.train("sorted"));
    assert_close(
        number(&sorted, "objective"),
        number(&shuffled, "objective"),
        3e-4,
    );
    assert!(number(&sorted, "epochs") <= 2.0 * number(&shuffled, "epochs"));
}

#[test]
fn a_test_file_with_other_indices_lines_up_with_the_model() {
    let folder = Folder::with(&[
        ("data", "0 0:1\n1 1:1\n0 2:1\n1 3:1\n"),
        ("test", "1 1:1 900:5\n0 2:1\n+1 3:1 4:-9\n"),
    ]);
    assert_eq!(
        folder.train("data --test test --output model -n 2")["test_accuracy"],
        1.0
    );
    assert_eq!(folder.predict("model test"), ["1", "0", "1"]);
}

#[test]
fn a_class_that_only_the_test_file_has_counts_as_wrong() {
    let folder = Folder::with(&[
        ("data", "a,1,0\nb,0,1\nc,0,0\n"),
        ("test", "b,0,1\nd,1,0\n"),
    ]);
    assert_eq!(
        folder.train("data --model softmax --test test")["test_accuracy"],
        0.5
    );
}

#[test]
fn more_workers_than_features_and_fewer_rows_than_a_batch_train() {
    let data = Sample::new(6, 20, 2, 2).csv(&BITS);
    let folder = Folder::with(&[("data", &data)]);
    let alone = folder.train("data --l2 0.1 --test data");
    let spread = folder.train("data --l2 0.1 --test data -n 5 --batch 512 --output model");
    assert_close(
        number(&spread, "objective"),
        number(&alone, "objective"),
        1e-3,
    );
    assert_eq!(folder.tensor("model", "weight").0, [1, 2]);
    assert!(number(&spread, "test_accuracy") > 0.6);
}

#[test]
fn features_on_wildly_different_scales_train_as_well_as_scaled_ones() {
    let mut sample = Sample::new(7, 500, 3, 2);
    let folder = Folder::with(&[("scaled", &sample.csv(&BITS))]);
    for row in &mut sample.rows {
        *row = vec![row[0] * 1e-6, row[1] * 1e7, row[2] * 100.0 + 2000.0];
    }
    folder.write("raw", sample.csv(&BITS));
    let objective = |name| number(&folder.train(&format!("{name} --l2 0 -n 2")), "objective");
    assert_close(objective("raw"), objective("scaled"), 3e-4);
}

#[test]
fn arrays_take_their_labels_from_files_of_their_own() {
    let folder = Folder::with(&[("y", "no\nyes\n"), ("flipped", "yes\nno\n")]);
    folder.write(
        "x",
        [npy_header("|u1", false, "2, 1, 2"), vec![1, 0, 0, 1]].concat(),
    );
    assert_eq!(
        folder.train("x --labels y --test x --test-labels flipped")["test_accuracy"],
        0.0
    );
    folder.refuses("train x", "--labels FILE");
    folder.refuses("train x --labels y --test x", "--test-labels FILE");
}

#[test]
fn a_missing_value_mark_that_becomes_a_class_is_warned_of_once() {
    let folder = Folder::with(&[
        ("two", "x,label\n1,yes\n2,NA\n"),
        ("three", "x,label\n1,yes\n2,NA\n3,no\n"),
    ]);
    for (options, status) in [("two -n 2", 0), ("three", 2)] {
        let mut command = folder.wiresum(&format!("train {options}"));
        let run = command.env("WIRESUM_LOG", "warn").assert().code(status);
        let said = stderr(&run);
        let warnings = said.matches("\"NA\" usually marks a missing value");
        assert_eq!(warnings.count(), 1, "{said}");
    }
}

#[test]
fn grouped_thousands_are_refused_until_the_decimal_mark_is_given() {
    let text = "price;area\n153.338;1.658\n98.500;950\n201.000;2.100\n87.250;820\n130.900;1.400\n";
    let folder = Folder::with(&[("data", text), ("new", "area\n1.000\n")]);
    folder.refuses("train data --model linear", "thousands separator");
    folder.train("data --model linear --decimal comma --test data --output model -n 2");
    let price: f64 = folder.predict("model new --decimal comma")[0]
        .parse()
        .unwrap();
    assert_close(price, 100_740.0, 500.0);
}

#[test]
fn a_column_of_booleans_does_not_take_the_place_of_y() {
    let text = "y,age,sex_male\n1,54,True\n0,21,False\n1,58,False\n0,30,True\n";
    let folder = Folder::with(&[("data", text)]);
    folder.train("data --output model");
    assert_eq!(folder.predict("model data"), ["1", "0", "1", "0"]);
}

#[test]
fn codes_that_are_one_number_do_not_become_one_class() {
    let folder = Folder::with(&[
        ("both", "label,x\n250.1,1\n250.10,5\n300,9\n"),
        ("one", "label,x\n250.1,1\n300,9\n"),
        ("other", "label,x\n250.10,1\n300,9\n"),
    ]);
    folder.refuses("train both --model softmax", "\"250.1\" and \"250.10\"");
    folder.refuses("train one --model softmax --test other", "lacks: 250.10");
    assert_eq!(folder.train("both --model linear")["converged"], true);
}

#[test]
fn predict_does_not_pass_over_an_empty_row() {
    let folder = Folder::with(&[
        ("data", "y,a,b\n2.1,1,5\n3.9,2,3\n6.2,3,8\n8.1,4,1\n"),
        ("new", "a,b\n1,5\n,\n3,8\n"),
    ]);
    folder.train("data --model linear --output model");
    let run = folder.wiresum("predict model new").assert().code(2);
    assert!(stderr(&run).contains("line 3 is an empty row"));

    folder.write("narrow", "y,a\n2.1,1\n3.9,2\n6.2,3\n");
    folder.write("last", "a\n1\n3\n\"\"\n");
    folder.train("narrow --model linear --output model");
    let run = folder.wiresum("predict model last").assert().code(2);
    assert!(stderr(&run).contains("line 4 is an empty row"));
}
