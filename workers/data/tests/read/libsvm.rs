use wiresum_data::{IndexBase, MAX_FEATURES, Schema};

use crate::{Folder, assert_error, assert_refused, load, read, stream};

#[test]
fn every_usual_spelling_gives_the_same_rows() {
    for text in [
        "1 1:0.001 3:2\n-1 2:-4\n",
        "1 qid:7 1:0.001 3:2\n-1 qid:7 2:-4\n",
        "# made by hand, 2:3\n1 1:0.001 3:2 # first 9:9\n-1 2:-4#second\n",
        "1\t1:0.001\t3:2  \n  -1 \t2:-4 \n",
        "\u{feff}1 1:0.001 3:2\r\n\r\n-1 2:-4\r\n",
        "\n\n1 1:0.001 3:2\r-1 2:-4",
        "1 1:1e-3 3:+2.\n-1 02:-.4E1 3:0\n",
        "1 3:2 1:0.001\n-1 2:-4\n",
        "1 0:0.001 2:2\n-1 1:-4\n",
    ] {
        let table = read(text);
        assert_eq!(
            table.rows,
            [[0.001, 0.0, 2.0], [0.0, -4.0, 0.0]],
            "{text:?}"
        );
        assert_eq!(table.labels, ["1", "-1"], "{text:?}");
    }
}

#[test]
fn a_row_may_have_a_label_and_no_features() {
    assert_eq!(
        read("1\n-1 2:3\n1 \n").rows,
        [[0.0, 0.0], [0.0, 3.0], [0.0, 0.0]]
    );
    let late = read("1\n".repeat(50_000) + "-1 1:3\n");
    assert_eq!((late.rows.len(), late.rows[50_000][0]), (50_001, 3.0));
    assert_refused("1\n-1\n", &["no features"]);
}

#[test]
fn spellings_of_one_number_are_one_class_named_by_the_first() {
    assert_eq!(
        read("+1 1:1\n-0 1:1\n1.0 1:1\n0 1:1").labels,
        ["+1", "-0", "+1", "-0"]
    );
    let identifiers = read("9007199254740993 1:1\n9007199254740992 1:1").labels;
    assert_ne!(identifiers[0], identifiers[1]);
}

#[test]
fn a_bad_token_is_named_with_its_file_and_line() {
    for (row, token, cause) in [
        ("1 2:1 2:5", "2:5", "repeated"),
        ("1 70:1 2:1 70:0", "70:0", "repeated"),
        ("1 2:nan", "2:nan", "finite"),
        ("1 2:-inf", "2:-inf", "finite"),
        ("1 2:1e39", "2:1e39", "32-bit"),
        ("nan 2:1", "nan", "finite"),
        ("1 2:", "2:", "index:value"),
        ("1 2 3:1", "\"2\"", "index:value"),
        ("1 :3", ":3", "whole number"),
        ("1 -2:3", "-2:3", "whole number"),
        ("1 2:3:4", "2:3:4", "not a number"),
        ("1 2:0,5", "2:0,5", "not a number"),
        ("1,2 3:1", "1,2", "multi-label"),
        ("1, 2 3:1", "1,", "multi-label"),
        ("2:1 3:1", "2:1", "not a label"),
        ("spam 3:1", "spam", "not a number"),
    ] {
        assert_refused(
            format!("1 1:1\r\n\r\n{row}\r\n"),
            &["data: line 3", token, cause],
        );
        assert_refused(format!("{row}\n1 1:1\n"), &["data: line 1", token, cause]);
    }
}

#[test]
fn an_index_past_the_limit_is_refused_with_the_limit() {
    for index in ["2147483647", "4294967297", "99999999999999999999999"] {
        assert_refused(
            format!("1 {index}:1\n"),
            &[index, &MAX_FEATURES.to_string()],
        );
    }
}

#[test]
fn a_given_index_base_holds_whatever_the_file_uses() {
    let folder = Folder::new();
    let mut source = folder.source("1 1:5\n");
    assert_eq!(load(&source).unwrap().schema.index_base, IndexBase::One);
    source.index_base = Some(IndexBase::Zero);
    assert_eq!(load(&source).unwrap().rows, [[0.0, 5.0]]);
    folder.source("1 0:5\n");
    source.index_base = Some(IndexBase::One);
    assert_error(load(&source), &["line 1", "--index-base is 1"]);
}

#[test]
fn another_file_lines_up_with_the_model() {
    let folder = Folder::new();
    let from_zero = read("1 0:1 2:1\n").schema;
    let never_zero = folder.source("1 1:5 3:6 2147483647:7\n2:8\n");
    assert_eq!(
        stream(&never_zero, &from_zero).unwrap(),
        [[0.0, 5.0, 0.0], [0.0, 0.0, 8.0]]
    );

    let mut uses_zero = folder.source("1 0:5\n");
    assert_error(
        stream(&uses_zero, &Schema::new(2)),
        &["line 1", "--index-base 0"],
    );
    uses_zero.index_base = Some(IndexBase::Zero);
    assert_eq!(stream(&uses_zero, &Schema::new(2)).unwrap(), [[5.0, 0.0]]);
}

#[test]
fn rows_longer_than_any_buffer_are_read_and_checked() {
    let pairs: String = (1..=200_000)
        .rev()
        .map(|index| format!(" {index}:{index}"))
        .collect();
    let expected: Vec<f32> = (1..=200_000).map(|index| index as f32).collect();
    let comment = "x".repeat(200_000);
    let table = read(format!("1{pairs} #{comment}\n-1{pairs}\n"));
    assert!(table.rows == [expected.clone(), expected]);
    assert_refused(format!("1{pairs} 7:1\n"), &["index 7 is repeated"]);
    assert_refused(format!("1 1:1 2:{comment}"), &["longer than the limit"]);
}

#[test]
fn faults_in_the_middle_of_a_long_row_are_found() {
    let rest: String = (10..40).map(|index| format!(" {index}:0.5")).collect();
    for (pair, problem) in [
        ("1:2", "index 1 is repeated"),
        ("2:nan", "not a finite number"),
        ("2:1e39", "beyond the range"),
        ("2:1.5.2", "is not a number"),
        ("2:", "expected index:value"),
        ("999999999:1", "above the limit"),
    ] {
        assert_refused(format!("1 1:1\n1 1:1 {pair}{rest}\n"), &["line 2", problem]);
    }
    let table = read(format!("1 2:-1.25e1 qid:3 1:+.5\t3:12345678.125{rest}"));
    assert_eq!(table.rows[0][..4], [0.5, -12.5, 12_345_678.0, 0.0]);
}
