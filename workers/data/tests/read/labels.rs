//! Which labels are one class.

use wiresum_data::{DataFile, Error, Label, Source, convert};

use crate::{Folder, assert_error, npy};

fn classes(source: &Source) -> Result<usize, Error> {
    let (_, labels) = DataFile::open(source)?.survey()?;
    labels.check_classes()?;
    Ok(labels.classes().unwrap().0.len())
}

/// From CSV, LIBSVM, a labels file and a converted file.
fn in_every_format(one: &str, other: &str) -> Vec<Result<usize, Error>> {
    let folder = Folder::new();
    let table = Source::new(folder.file("csv", format!("y,a\n{one},1\n{other},2\n")));
    let pairs = Source::new(folder.file("libsvm", format!("{one} 1:1\n{other} 1:2\n")));
    let mut array = folder.source(npy("|u1", false, &[2, 1], &[1, 2]));
    array.labels = Some(folder.file("labels", format!("{one}\n{other}\n")));
    let converted = Source::new(folder.0.path().join("converted"));
    convert(&table, &converted.path, drop).unwrap();
    [table, pairs, array, converted]
        .iter()
        .map(classes)
        .collect()
}

#[test]
fn spellings_that_may_be_two_codes_are_refused() {
    for [one, other] in [
        ["250.1", "250.10"],
        ["250", "250.0"],
        ["007", "7"],
        ["1e5", "100000"],
        ["0.1", "0.10000000000000000001"],
    ] {
        for classes in in_every_format(one, other) {
            assert_error(classes, &[one, other, "two classes"]);
        }
        assert!(!Label::new(one).same_as(&Label::new(other)));
    }
}

#[test]
fn plain_respellings_are_one_class_and_long_integers_stay_apart() {
    for (one, other, count) in [
        ("+1", "1", 1),
        ("3", "3.0", 1),
        ("-0", "0", 1),
        ("+250.1", "250.1", 1),
        ("9007199254740993", "9007199254740992", 2),
    ] {
        for classes in in_every_format(one, other) {
            assert_eq!(classes.unwrap(), count, "{one} and {other}");
        }
    }
}

#[test]
fn a_guessed_column_of_identifiers_or_measurements_makes_no_classes() {
    let folder = Folder::new();
    let cells: [fn(usize) -> String; 2] =
        [|row| format!("REC-{row}"), |row| format!("{}.5", row % 12)];
    for cell in cells {
        let rows: String = (0..40).map(|row| format!("{},7,3\n", cell(row))).collect();
        let mut source = folder.source(rows);
        assert_error(classes(&source), &["--label"]);
        source.label_column = Some("1".into());
        assert!(classes(&source).unwrap() >= 12);
    }
}
