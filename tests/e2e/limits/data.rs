//! Data files.

use super::rlimits::{Rlimits, SMALL, empty, refused, works};
use crate::train_folder::npy_header;

const FEATURES: usize = 1 << 27;

#[test]
fn the_highest_index_trains_in_little_memory() {
    let folder = empty();
    folder.write("data", format!("0 1:1\n1 {}:1\n", FEATURES + 1));
    refused(&folder, "train data", "limit of 134217728");
    folder.write(
        "data",
        npy_header("|u1", false, &format!("2, {}", FEATURES + 1)),
    );
    refused(&folder, "train data", "134217728 features");

    folder.write("data", format!("0 1:1\n1 {FEATURES}:1\n"));
    let said = "out of memory";
    let roomy = Rlimits {
        mebibytes: 2048,
        ..SMALL
    };
    assert!(
        roomy
            .works(&folder, "train data --test data --json")
            .contains("\"test_accuracy\":1.0")
    );
    SMALL.fails(&folder, "train data", 1, said);
}

/// So many rows would take 150 GB, so a header only promises them.
#[test]
fn a_file_has_fewer_than_2_to_the_32_rows() {
    let folder = empty();
    folder.write("labels", "0\n1\n");
    for (rows, message) in [(0, "is cut short"), (1, "limits are 4294967295 rows")] {
        let rows = u64::from(u32::MAX) + rows;
        folder.write("data", npy_header("|u1", false, &format!("{rows}, 1")));
        refused(&folder, "train data --labels labels", message);
    }
}

fn classes(count: usize, rows: usize) -> String {
    String::from_iter((0..rows).map(|row| format!("{} 1:{}\n", row % count, row % 7)))
}

#[test]
fn over_1000_classes_need_two_rows_each() {
    let (folder, train) = (empty(), "train data --model softmax --epochs 1");
    for (count, rows) in [(1000, 1000), (1001, 2002)] {
        folder.write("data", classes(count, rows));
        works(&folder, train);
    }
    folder.write("data", classes(1001, 2001));
    refused(&folder, train, "too many to be classes");
}

/// Training keeps a number for each row and class, which here would be 34 GB.
#[test]
fn a_file_has_65536_classes_or_any_number_of_values() {
    let (folder, train) = (empty(), "train data --model softmax");
    folder.write("data", classes(65_536, 2 * 65_536));
    SMALL.fails(&folder, train, 1, "memory");
    folder.write("data", classes(65_537, 2 * 65_537));
    refused(&folder, train, "over 65536 different labels");
    works(&folder, "train data --model linear --epochs 1");
}

#[test]
fn a_word_that_is_a_label_has_256_bytes() {
    let (folder, word) = (empty(), "é".repeat(128));
    folder.write("data", format!("label,x\n{word},1\nb,-1\n"));
    works(&folder, "train data --output model");
    assert!(works(&folder, "predict model data").starts_with(&format!("{word}\nb\n")));
    folder.write("data", format!("label,x\n{word}x,1\nb,-1\n"));
    refused(&folder, "train data", "limit of 256 bytes");
}

#[test]
fn a_cell_or_a_pair_has_64_kib() {
    let folder = empty();
    for (before, start) in [("y,x\n0,-1\n1,", "1."), ("0 1:-1\n1 ", "1:1.")] {
        let file = |length: usize| format!("{before}{start}{}\n", "0".repeat(length - start.len()));
        folder.write("data", file(65_536));
        works(&folder, "train data --epochs 1");
        folder.write("data", file(65_537));
        refused(&folder, "train data", "65536 bytes");
    }
}

#[test]
fn columns_are_matched_by_name_up_to_65536_or_2_mib_of_names() {
    let folder = empty();
    for (columns, length, has_names) in [
        (65_536, 6, true),
        (65_537, 6, false),
        (1024, 2048, true),
        (1025, 2048, false),
    ] {
        let name = |column| format!("c{column:0>digits$}", digits = length - 1);
        let header = Vec::from_iter((0..columns).map(name)).join(",");
        let row = |value: &str| vec![value; columns].join(",");
        folder.write("data", format!("{header}\n{}\n{}\n", row("0"), row("1")));
        let said = works(&folder, "train data --label 1 --epochs 0 --output model");
        assert_eq!(said.contains("by position"), !has_names, "{said}");
        let model = String::from_utf8_lossy(&folder.read("model")).into_owned();
        assert_eq!(model.contains(&name(columns - 1)), has_names);
    }
}

#[test]
fn a_table_starts_within_100_records() {
    let folder = empty();
    let file = |above| {
        format!(
            "{}label,a,b\n{}",
            "note\n".repeat(above),
            "0,1,2\n1,2,1\n".repeat(9)
        )
    };
    folder.write("data", file(98));
    assert!(works(&folder, "train data").contains("starts at line 99"));
    folder.write("data", file(99));
    refused(&folder, "train data", "line 100");
}

#[test]
fn a_string_in_an_array_has_4096_characters() {
    let folder = empty();
    folder.write(
        "data",
        [npy_header("|u1", false, "2, 1"), vec![0, 1]].concat(),
    );
    let labels = |width: usize| {
        let mut words = vec![0; 2 * width];
        (words[0], words[width]) = (b'a', b'b');
        [npy_header(&format!("|S{width}"), false, "2,"), words].concat()
    };
    folder.write("labels", labels(4096));
    works(&folder, "train data --labels labels");
    folder.write("labels", labels(4097));
    refused(&folder, "train data --labels labels", "4096");
}
