use wiresum_data::{DataFile, Error, Source, convert};

use crate::{Folder, Table, assert_error, assert_refused, load, read, stream};

const CLEAN: &str = "kind,width,mass\ncat,1.5,20\ndog,-0.25,3\n";
const ROWS: [[f32; 2]; 2] = [[1.5, 20.0], [-0.25, 3.0]];

fn with_label(text: &str, column: &str) -> Result<Table, Error> {
    let folder = Folder::new();
    let mut source = folder.source(text);
    source.label_column = Some(column.into());
    load(&source)
}

#[test]
fn every_usual_layout_gives_the_same_rows() {
    for text in [
        CLEAN,
        "kind;width;mass\ncat;1.5;20\ndog;-0.25;3",
        "kind;width;mass\ncat;1,5;20\ndog;-0,25;3\n",
        "cat;1,5;20\ndog;-0,25;3\n",
        "kind\twidth, cm\tmass, g\ncat\t1,5\t20\ndog\t-0,25\t3\n",
        "kind,width,mass\ncat,\"1,5\",20\ndog,\"-0,25\",3\n",
        "kind|width|mass\ncat|1.5|20\ndog|-0.25|3\n",
        "  cat   1.5  20 \n  dog -0.25   3 \n",
        "\"kind\",\"width\",\"a \"\"mass\"\"\"\n\"cat\",\"1.5\",\"20\"\n\"dog\",\"-0.25\",\"3\"\n",
        "kind, width, mass\ncat , \"1.5\", 20\u{a0}\ndog, -.25, 3e0\n",
        "\u{feff}kind,width,mass\r\ncat,1.5,20\r\ndog,-0.25,3\r\n",
        "kind,width,mass\rcat,1.5,20\rdog,-0.25,3\r",
        "Pets, by size\n\nkind;width;mass\ncat;1,5;20\ndog;-0,25;3\n",
        "Pets,,\n,,\nkind,width,mass\ncat,1.5,20\ndog,-0.25,3\n",
        "Pets, 2024\nkind,width,mass\ncat,1.5,20\ndog,-0.25,3\n",
        "sep=;\nkind;width;mass\ncat;1.5;20\ndog;-0.25;3\n",
        "# kind,width,mass\ncat,1.5,20\n# checked\ndog,-0.25,3\n",
        "kind,width,mass,\n\ncat,1.5,20,\n  \n,,,\ndog,-0.25,3,\n,,,\n",
        "cat,1.5,20\ndog,-0.25,3\n",
        "1.5,20,cat\n-0.25,3,dog\n",
        "x,y,class\n1.5,20,cat\n-0.25,3,dog\n",
        "width,Label,mass\n1.5,cat,20\n-0.25,dog,3\n",
        ",kind,width,mass\n0,cat,1.5,20\n1,dog,-0.25,3\n",
        "label,0,1\ncat,1.5,20\ndog,-0.25,3\n",
    ] {
        let table = load(&Folder::new().source(text)).unwrap_or_else(|e| panic!("{text:?}: {e}"));
        assert_eq!(table.rows, ROWS, "{text:?}");
        assert_eq!(table.labels, ["cat", "dog"], "{text:?}");
    }
}

#[test]
fn utf_16_is_read_and_labels_in_other_encodings_are_refused() {
    let text = "\u{feff}kind\twidth\r\nchèvre\t1\r\n";
    let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(little).labels, ["chèvre"]);
    assert_eq!(
        read(b"kind,gr\xf6\xdfe\ncat,1\n")
            .schema
            .feature_names
            .unwrap(),
        ["größe"]
    );
    assert_refused(b"kind,width\nch\xe8vre,1\n", &["line 2", "UTF-8"]);
}

#[test]
fn the_label_is_the_first_column_unless_a_name_marks_another() {
    let first = read("visits,a,b\n7,1,2\n");
    assert_eq!(
        (first.labels, first.rows),
        (vec!["7".into()], vec![vec![1.0, 2.0]])
    );
    assert!(
        first.notes.contains("the label is column 1 (\"visits\")"),
        "{}",
        first.notes
    );
    assert_eq!(read("a,b,y\n1,2,7\n").labels, ["7"]);
    assert_eq!(read("y,x,target\n1,2,7\n").labels, ["7"]);
    assert_refused("y,b,class\n1,2,7\n", &["(\"y\") or column 3", "--label"]);
    assert_eq!(read("7,1,2\n").labels, ["7"]);
}

#[test]
fn true_and_false_are_features_unless_they_are_the_only_likely_label() {
    let table = read("y,age,sex_male\n1,34,True\n0,21,FALSE\n");
    assert_eq!(table.labels, ["1", "0"]);
    assert_eq!(table.rows, [[34.0, 1.0], [21.0, 0.0]]);
    assert_eq!(read("34,True\n21,False\n").labels, ["True", "False"]);
    assert_eq!(read("cat,True\ndog,False\n").rows, [[1.0], [0.0]]);
}

#[test]
fn a_label_column_that_is_in_doubt_must_be_named() {
    let numbered: String = (1..=12).map(|row| format!("{row},7,2.5\n")).collect();
    for text in [
        "survived,age,sex\n1,34,male\n0,21,female\n",
        "survived,age,male\n1,34,True\n0,21,False\n",
        "male,age,survived\n1,34,0\n0,21,1\n",
        ",male,age,survived\n0,1,34,0\n1,0,21,1\n",
        "1,34,True\n0,21,False\n",
        "x,y,kind\n1,2,cat\n",
        &format!("id,area,price\n{numbered}"),
    ] {
        assert_refused(text, &["--label"]);
    }
}

#[test]
fn an_empty_row_is_refused_where_leaving_it_out_would_shift_predictions() {
    let folder = Folder::new();
    let (one, two) = (read("y,a\n1,2\n").schema, read("y,a,b\n1,2,3\n").schema);
    for (text, model, line) in [
        ("a,b\n1,5\n,\n3,8\n", &two, "line 3 "),
        ("a,b\n\"\",\"\"\n3,8\n", &two, "line 2 "),
        (",\n1,5\n3,8\n", &two, "line 1 "),
        ("a\n1\n\n3\n", &one, "line 3 "),
        ("a\n\n3\n", &one, "line 2 "),
        ("a\n1\n\"\"\n3\n", &one, "line 3 "),
        ("\n1\n3\n", &one, "line 1 "),
        ("1:1 2:5\n\n1:3 2:8\n", &two, "line 2 "),
    ] {
        assert_error(stream(&folder.source(text), model), &[line, "remove it"]);
    }
    for text in [
        "a,b\n1,5\n\n3,8\n,\n,\n",
        "1:1 2:5\n# checked\n1:3 2:8\n\n",
        "0 1:1 2:5\n\n0 1:3 2:8\n",
    ] {
        let rows = stream(&folder.source(text), &two).unwrap();
        assert_eq!(rows, [[1.0, 5.0], [3.0, 8.0]], "{text:?}");
    }
    assert_error(stream(&folder.source("1\n3\n"), &two), &["1 columns"]);
}

#[test]
fn with_guessing_off_the_label_needs_a_name_and_no_value_is_shown() {
    let folder = Folder::new();
    let open = |text: &str| {
        let mut source = folder.source(text);
        source.guess_label = false;
        load(&source)
    };
    assert_eq!(open("age,y\n30,1\n").unwrap().labels, ["1"]);
    for text in ["record,age\nREC-7,30\n", "REC-7,30\n", "REC-7,old\nb,3\n"] {
        let message = open(text).unwrap_err().to_string();
        assert!(
            message.contains("--label") && !message.contains("REC-7"),
            "{message}"
        );
    }
}

#[test]
fn the_label_column_is_chosen_by_name_or_number() {
    for column in ["mass", "MASS", "3", "last"] {
        let table = with_label("a,b,mass\n1,2,7\n", column).unwrap();
        assert_eq!(
            (table.labels, table.rows),
            (vec!["7".into()], vec![vec![1.0, 2.0]])
        );
    }
    assert_eq!(
        with_label("2020,2019,price\n1,2,7\n", "price")
            .unwrap()
            .labels,
        ["7"]
    );
    assert_error(
        with_label(CLEAN, "size"),
        &["\"size\"", "\"kind\", \"width\", \"mass\""],
    );
    assert_error(with_label(CLEAN, "0"), &["from 1 to 3"]);
    assert_error(with_label(CLEAN, "4"), &["from 1 to 3"]);
    assert_error(with_label("a,a\n1,2\n", "a"), &["several columns"]);
    assert_error(with_label("1 1:2\n", "1"), &["--label", "LIBSVM"]);
}

#[test]
fn a_bad_cell_is_named_with_its_line_and_column() {
    for (row, cause) in [
        ("0,,3", "empty"),
        ("0,n/a,3", "\"n/a\" is not a number"),
        ("0,2 kg,3", "\"2 kg\" is not a number"),
        ("0,\"1,234.5\",3", "thousands"),
        ("0,NaN,3", "finite"),
        ("0,1e300,3", "32-bit"),
    ] {
        let place = "line 4, column 2 (\"a\")";
        assert_refused(format!("y,a,b\r\n1,2,3\r\n\r\n{row}\r\n"), &[place, cause]);
        assert_refused(format!("y,a,b\n1,2,3\n\n{row}"), &[place, cause]);
        // With no header, a damaged first row must not pass for one.
        assert_refused(
            format!("{row}\n1,2,3\n4,5,6\n"),
            &["line 1, column 2", cause],
        );
    }
    assert_refused("y,a,b\n1,2,\n", &["line 2, column 3", "empty"]);
}

#[test]
fn a_row_of_the_wrong_length_is_refused() {
    assert_refused("y,a,b\n1,2,3\n4,5\n", &["line 3 has 2 cells", "3 columns"]);
    assert_refused("y,a,b\n1,2,3\n4,5,6,7\n", &["line 3 has 4 cells"]);
    assert_refused("9\n1,2,3\n4,5,6\n", &["line 1 has 1 cell"]);
    assert_refused("y,a\n1,2,5\n0,3,5\n", &["line 2 has 3 cells"]);
    assert_refused("y,a,b\n", &["no rows"]);
    assert_refused("y,a\n1,2\n0,\"3\n1,2", &["line 3, column 2", "quote"]);
    let open_quote = format!("y,a\n1,2\n0,\"3\n{}", "1,2\n".repeat(20_000));
    assert_refused(open_quote, &["line 3, column 2", "quote"]);
}

#[test]
fn a_missing_label_is_refused() {
    assert_refused("y,a\n1,2\n,3\n", &["line 3, column 1", "empty"]);
    assert_refused(
        "y,a\n1,2\n#N/A,3\n0,4\n",
        &["line 3, column 1", "missing value"],
    );
    assert_eq!(read("region,a\nEU,2\nNA,3\n").labels, ["EU", "NA"]);
}

#[test]
fn guesses_and_doubtful_labels_are_noted() {
    let strays = format!("k,a\n{}c\u{430}t,1\n", "cat,1\ndog,2\n".repeat(10));
    for (text, note) in [
        ("Pets\nkind,width,mass\ncat,1,2\n", "starts at line 2"),
        (",y,a\n0,1,2\n", "row numbers"),
        ("k,a\n1,1\n2,1\n3+,1\n", "word among numbers"),
        ("k,a\ncat,1\nCat.,1\n", "look alike"),
        (&strays, "only one row"),
    ] {
        let notes = read(text).notes;
        assert!(notes.contains(note), "{note:?} is not in: {notes}");
    }
}

#[test]
fn columns_are_matched_to_the_model_by_name_or_else_by_position() {
    let (folder, model) = (Folder::new(), read(CLEAN).schema);
    for text in [
        CLEAN,
        "mass,kind,width\n20,cat,1.5\n3,dog,-0.25\n",
        "Width ,MASS\n1.5,20\n-0.25,3\n",
        "id,width,remark,mass,kind\na,1.5,,20,\nb,-0.25,fine,3,?\n",
        "cat,1.5,20\ndog,-0.25,3\n",
        "1.5,20\n-0.25,3\n",
    ] {
        assert_eq!(
            stream(&folder.source(text), &model).unwrap(),
            ROWS,
            "{text:?}"
        );
    }
    let refused = |text, parts| assert_error(stream(&folder.source(text), &model), parts);
    refused("kind,width\ncat,1\n", &["needs a column named \"mass\""]);
    refused("width,mass,mass\n1,2,3\n", &["several columns"]);
    refused("1,2,3,4\n", &["4 columns", "2 features"]);
}

#[test]
fn a_header_that_contradicts_the_positions_is_refused() {
    let folder = Folder::new();
    let repeating = folder.source("y,a,a,b\n1,2,3,4\n");
    let converted = Source::new(folder.0.path().join("converted"));
    convert(&repeating, &converted.path, drop).unwrap();
    let model = load(&converted).unwrap().schema;
    assert_eq!(model, load(&repeating).unwrap().schema);
    for text in ["A,a,b\n5,6,7\n", "a,a,y,b\n5,6,0,7\n", "5,6,7\n"] {
        assert_eq!(
            stream(&folder.source(text), &model).unwrap(),
            [[5.0, 6.0, 7.0]]
        );
    }
    let reordered = folder.source("y,b,a,a\n1,7,5,6\n");
    convert(&reordered, &converted.path, drop).unwrap();
    for source in [reordered, converted] {
        assert_error(stream(&source, &model), &["another order"]);
    }
    let label_first = read("7,1,2\n").schema;
    let label_last = folder.source("a,b,label\n1,2,7\n");
    assert_error(stream(&label_last, &label_first), &["column 3", "--label"]);
}

#[test]
fn a_file_with_no_header_has_its_label_where_the_training_file_had() {
    let model = with_label("1,7,2\n", "2").unwrap().schema;
    assert_eq!(
        stream(&Folder::new().source("3,9,4\n"), &model).unwrap(),
        [[3.0, 4.0]]
    );
}

#[test]
fn a_feature_named_like_the_label_is_told_from_it_by_position() {
    let (folder, model) = (Folder::new(), with_label("a,a\n1,7\n", "2").unwrap().schema);
    assert_eq!(
        stream(&folder.source("a,a\n3,9\n"), &model).unwrap(),
        [[3.0]]
    );
    assert_error(
        stream(&folder.source("a,b,a\n3,5,9\n"), &model),
        &["several columns"],
    );
}

#[test]
fn a_class_named_like_the_label_column_does_not_make_its_row_a_header() {
    let model = read("spam,links\nham,0\n").schema;
    assert_eq!(
        stream(&Folder::new().source("spam,9\nspam,8\n"), &model).unwrap(),
        [[9.0], [8.0]]
    );
}

#[test]
fn a_test_file_needs_its_label_column() {
    let folder = Folder::new();
    let file = DataFile::open_for(&folder.source("width,mass\n1,2\n"), &read(CLEAN).schema);
    assert_error(file.unwrap().survey(), &["no label column \"kind\""]);
}

#[test]
fn a_header_too_wide_to_keep_still_names_the_label() {
    let line = |cell: fn(usize) -> String| (0..100_000).map(cell).collect::<Vec<_>>().join(";");
    let text = line(|at| format!("gene {at}")) + "\n" + &line(|at| format!("{at},5"));
    let table = with_label(&text, "gene 70000").unwrap();
    assert_eq!(table.labels, ["70000,5"]);
    assert_eq!(table.rows[0][69_999..70_001], [69_999.5, 70_001.5]);
    assert_eq!(
        (table.schema.features, table.schema.feature_names),
        (99_999, None)
    );
}

#[test]
fn labels_too_many_for_classes_keep_their_values() {
    let folder = Folder::new();
    let text: String = (0..70_000).map(|row| format!("{row}.5,1\n")).collect();
    let (_, labels) = DataFile::open(&folder.source(&text))
        .unwrap()
        .survey()
        .unwrap();
    assert!(labels.classes().is_none());
    assert!(
        labels
            .values()
            .unwrap()
            .eq((0..70_000).map(|row| f64::from(row) + 0.5))
    );
    assert_refused(text + "total,1\n", &["line 70001", "\"total\""]);
}

#[test]
fn a_missing_value_mark_among_words_is_a_class_with_a_note() {
    let table = read("x,label\n1,cat\n2,NA\n3,dog\n4,NA\n");
    assert_eq!(table.labels, ["cat", "NA", "dog", "NA"]);
    assert!(table.notes.contains("\"NA\" usually marks a missing value"));
    assert!(table.notes.contains("2 of 4 rows"));
}
