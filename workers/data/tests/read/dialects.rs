//! What a CSV file may leave open: its decimal mark, its header and its delimiter.

use wiresum_data::{DataFile, Decimal, Dialect, Error};

use crate::{Folder, Table, assert_error, assert_refused, load, read};

const THOUSANDS: &str = "price;area\n153.338;1.658\n98.500;950\n";

fn with(text: &str, set: impl Fn(&mut Dialect)) -> Result<Table, Error> {
    let folder = Folder::new();
    let mut source = folder.source(text);
    set(&mut source.dialect);
    load(&source)
}

fn with_decimal(text: &str, mark: Decimal) -> Result<Table, Error> {
    with(text, |dialect| dialect.decimal = Some(mark))
}

#[test]
fn a_mark_that_may_separate_thousands_is_not_guessed_at() {
    for text in [
        THOUSANDS,
        "y;a\n1;1.658\n0;2.100\n",
        "y\ta\n1\t1.658\n0\t2.100\n",
        "y\ta\n1\t1,658\n0\t2,100\n",
        "y,a\n1,1.658\n0,950\n",
        "y,a\n1.658,1\n950,2\n",
        "y;a\n1;1,658\n0;950\n",
        "y,a\n1,\"1,658\"\n0,950\n",
        "y;a\n1;1.658\n0;0,5\n",
        "y;a\n1;1.658.000\n",
        "y;a\n1.658,5;1\n",
        "y;a\n1;1 658\n",
    ] {
        assert_refused(text, &["thousands", "--decimal point", "--decimal comma"]);
    }
    let folder = Folder::new();
    let mut source = folder.source(crate::npy("|u1", false, &[2, 1], &[1, 2]));
    source.labels = Some(folder.file("labels", "1.658\n950\n"));
    assert_error(load(&source), &["labels: line 1", "--decimal"]);
    source.dialect.decimal = Some(Decimal::Comma);
    assert_eq!(load(&source).unwrap().labels, ["1658", "950"]);
}

#[test]
fn one_number_that_cannot_be_grouped_or_the_usual_mark_settles_it() {
    for text in [
        "y\ta\n1\t1,658\n0,5\t950\n",
        "y;a\n1;1.658\n0.5;950\n",
        "y,a\n950,1.658\n0,2.100\n",
        "y;a\n950;1,658\n0;2,100\n",
    ] {
        assert_eq!(read(text).rows[0], [1.658], "{text:?}");
    }
}

#[test]
fn with_the_decimal_mark_given_thousands_separators_are_read() {
    let table = with_decimal(THOUSANDS, Decimal::Comma).unwrap();
    assert_eq!(table.rows, [[1658.0], [950.0]]);
    assert_eq!(table.labels, ["153338", "98500"]);
    assert_eq!(
        with_decimal(THOUSANDS, Decimal::Point).unwrap().rows[0],
        [1.658]
    );
    for (cell, mark) in [
        ("-1.234.567,5", Decimal::Comma),
        ("-1\u{202f}234\u{202f}567,5", Decimal::Comma),
        ("-1,234,567.5", Decimal::Point),
        ("-1'234'567.5", Decimal::Point),
        ("-12,34,567.5", Decimal::Point),
    ] {
        let table = with_decimal(&format!("1;{cell}\n0;2\n"), mark).unwrap();
        assert_eq!(table.rows, [[-1_234_567.5], [2.0]], "{cell}");
    }
    for row in ["1;1.5", "1;0.658", "1;1.65.800.000", "1;1234.567", "1.5;1"] {
        let table = with_decimal(&format!("y;a\n{row}\n"), Decimal::Comma);
        assert_error(table, &["line 2", "not a number with --decimal comma"]);
    }
}

#[test]
fn the_two_readings_of_one_file_are_different_data() {
    let folder = Folder::new();
    let [point, comma] = [Decimal::Point, Decimal::Comma].map(|mark| {
        let mut source = folder.source(THOUSANDS);
        source.dialect.decimal = Some(mark);
        DataFile::open(&source)
            .unwrap()
            .survey()
            .unwrap()
            .0
            .fingerprint()
    });
    assert_ne!(point, comma);
}

#[test]
fn a_first_line_that_could_be_either_needs_the_header_option() {
    for text in [
        "0,1,2\n1,5,5\n",
        "kind,2019,2020\ncat,5,5\n",
        "price,400,500\n7,5,5\n",
    ] {
        assert_refused(text, &["line 1", "--header yes"]);
        for (header, rows) in [(true, 1), (false, 2)] {
            let table = with(text, |dialect| dialect.header = Some(header)).unwrap();
            assert_eq!(table.rows.len(), rows, "{text:?}");
        }
    }
    assert_eq!(read("0,1,2,3,4\n1,5,5,5,5\n").rows.len(), 1);
    let words = with("a,b\n1,2\n", |dialect| dialect.header = Some(false));
    assert_error(words, &["line 1, column 2"]);
}

#[test]
fn a_header_may_start_with_a_hash() {
    for text in ["# a,b,y\n2,3,1\n", "#,a,b,y\n1,2,3,1\n"] {
        let table = read(text);
        assert_eq!(table.schema.feature_names.unwrap(), ["a", "b"]);
        assert_eq!(table.rows, [[2.0, 3.0]]);
    }
}

#[test]
fn a_given_delimiter_holds_whatever_the_file_looks_like() {
    let delimited = |text, name: &str| with(text, |it| it.delimiter = Some(name.parse().unwrap()));
    assert_eq!(delimited("y:a\n1:2\n", ":").unwrap().rows, [[2.0]]);
    assert_eq!(delimited("1\t2,5\n", "tab").unwrap().rows, [[2.5]]);
    assert_error(delimited("1 1:2\n", ";"), &["--delimiter", "LIBSVM"]);
}
