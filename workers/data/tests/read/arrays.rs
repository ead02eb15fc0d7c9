use wiresum_data::{DataFile, Error, Schema, Source};

use crate::{Folder, Table, assert_error, gzip, load, npy, rows_of, spell, stream};

fn with_labels(data: impl AsRef<[u8]>, labels: impl AsRef<[u8]>) -> Result<Table, Error> {
    let folder = Folder::new();
    let mut source = folder.source(data);
    source.labels = Some(folder.file("labels", labels));
    load(&source)
}

fn idx(code: u8, shape: &[u32], data: &[u8]) -> Vec<u8> {
    let lengths = shape.iter().flat_map(|length| length.to_be_bytes());
    [
        vec![0, 0, code, shape.len() as u8],
        lengths.collect(),
        data.to_vec(),
    ]
    .concat()
}

/// A dtype, its IDX code if it has one, one element's little-endian bytes, and its value.
const ELEMENTS: [(&str, Option<u8>, &[u8], &str); 12] = [
    ("b1", None, &[1], "1"),
    ("u1", None, &[0xfe], "254"),
    ("i1", Some(0x09), &[0xfe], "-2"),
    ("u2", None, &[0xfe, 0xff], "65534"),
    ("i2", Some(0x0b), &[0xfe, 0xff], "-2"),
    ("u4", None, &[0, 1, 0, 0x80], "2147483904"),
    ("i4", Some(0x0c), &[0xfe, 0xff, 0xff, 0xff], "-2"),
    (
        "u8",
        None,
        &[0, 0, 0, 0, 0, 0, 0, 0x80],
        "9223372036854775808",
    ),
    (
        "i8",
        None,
        &[0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
        "-2",
    ),
    ("f2", None, &[0x00, 0xc1], "-2.5"),
    ("f4", Some(0x0d), &[0, 0, 0x20, 0xc0], "-2.5"),
    ("f8", Some(0x0e), &[0, 0, 0, 0, 0, 0, 0x04, 0xc0], "-2.5"),
];

#[test]
fn every_element_type_is_read_in_both_byte_orders() {
    for (dtype, code, little, value) in ELEMENTS {
        let big: Vec<u8> = little.iter().rev().copied().collect();
        let mut files = vec![
            npy(&format!("<{dtype}"), false, &[1], little),
            npy(&format!(">{dtype}"), false, &[1, 1], &big),
        ];
        files.extend(code.map(|code| idx(code, &[1], &big)));
        for file in files {
            let table = with_labels(&file, &file).unwrap();
            assert_eq!(table.rows, [[value.parse::<f32>().unwrap()]], "{dtype}");
            assert_eq!(table.labels, [value], "{dtype}");
        }
    }
}

#[test]
fn idx_pixels_run_from_0_to_1_and_idx_labels_stay_whole() {
    let images = idx(0x08, &[2, 1, 2], &[0, 255, 51, 102]);
    let table = with_labels(gzip(images), gzip(idx(0x08, &[2], &[9, 200]))).unwrap();
    assert_eq!(table.rows, [[0.0, 1.0], [0.2, 0.4]]);
    assert_eq!(table.labels, ["9", "200"]);
}

#[test]
fn labels_may_be_strings_or_lines_of_text() {
    let data = npy("|u1", false, &[2], &[1, 2]);
    let unicode: Vec<u8> = "öx\0cat"
        .chars()
        .flat_map(|c| u32::from(c).to_le_bytes())
        .collect();
    for labels in [
        npy("<U3", false, &[2], &unicode),
        npy("|S4", false, &[2], "öx\0cat\0".as_bytes()),
        "öx\r\n\r\ncat".into(),
    ] {
        assert_eq!(with_labels(&data, labels).unwrap().labels, ["öx", "cat"]);
    }
}

#[test]
fn version_2_headers_are_read() {
    let header = b"{\"shape\":(1L,2L),\"fortran_order\":False,\"descr\":\"|u1\"}\n";
    let file = [
        b"\x93NUMPY\x02\x00",
        &[header.len() as u8, 0, 0, 0][..],
        header,
        &[3, 4],
    ];
    assert_eq!(with_labels(file.concat(), "0").unwrap().rows, [[3.0, 4.0]]);
}

#[test]
fn fortran_order_is_flattened_as_c_order_is() {
    // Element (i, j, k) of a 2 × 2 × 3 array is 100 i + 10 j + k, and i runs fastest.
    let data = [0, 100, 10, 110, 1, 101, 11, 111, 2, 102, 12, 112];
    let file = npy("|u1", true, &[2, 2, 3], &data);
    let rows = [
        [0.0, 1.0, 2.0, 10.0, 11.0, 12.0],
        [100.0, 101.0, 102.0, 110.0, 111.0, 112.0],
    ];
    assert_eq!(with_labels(&file, "0\n1").unwrap().rows, rows);
    assert_eq!(with_labels(gzip(file), "0\n1").unwrap().rows, rows);
}

#[test]
fn arrays_larger_than_the_buffers_give_the_same_shards_in_either_order() {
    let folder = Folder::new();
    for (rows, columns) in [(30_000, 40), (2, 1_100_000)] {
        let value = |row: usize, column: usize| ((row * columns + column) % 1009) as f64;
        for fortran in [false, true] {
            let element = |at| match fortran {
                true => value(at % rows, at / rows),
                false => value(at / columns, at % columns),
            };
            let data: Vec<u8> = (0..rows * columns)
                .map(element)
                .flat_map(f64::to_le_bytes)
                .collect();
            let mut source = folder.source(npy("<f8", fortran, &[rows, columns], &data));
            source.labels = Some(folder.file("labels", "1\n".repeat(rows)));
            let mut file = DataFile::open(&source).unwrap();
            let (survey, _) = file.survey().unwrap();
            for part in [0..columns, survey.columns(1, 3), 0..0] {
                let row = |row| {
                    part.clone()
                        .map(|column| value(row, column) as f32)
                        .collect()
                };
                let expected: Vec<Vec<f32>> = (0..rows).map(row).collect();
                assert!(rows_of(&file.shard(&survey, part.clone()).unwrap()) == expected);
            }
        }
    }
}

#[test]
fn a_header_that_does_not_fit_the_data_is_refused() {
    for (file, cause) in [
        (npy("|u1", false, &[2, 2], &[1, 2, 3]), "cut short"),
        (npy("|u1", true, &[2, 2], &[1, 2, 3]), "cut short"),
        (
            npy("|u1", false, &[2, 2], &[1, 2, 3, 4, 5]),
            "goes on after",
        ),
        (npy("|u1", true, &[2, 2], &[1, 2, 3, 4, 5]), "goes on after"),
        (
            npy("<f8", false, &[4_000_000_000, 100_000_000], &[0; 8]),
            "cut short",
        ),
        (
            npy("<f8", true, &[4_000_000_000, 100_000_000], &[0; 8]),
            "cut short",
        ),
        (npy("<f8", false, &[2, usize::MAX, 2], &[]), "limits"),
        (idx(0x08, &[2, u32::MAX, u32::MAX, u32::MAX], &[]), "limits"),
        (idx(0x08, &[2, 2], &[])[..9].to_vec(), "cut short"),
        (npy("<f8", false, &[2, 0], &[]), "empty"),
        (npy("<f8", false, &[], &[0; 8]), "single value"),
        (npy("|O", false, &[2], &[]), "dtype \"|O\""),
        (npy("<c8", false, &[2], &[0; 16]), "dtype \"<c8\""),
        (npy("<U1", false, &[2], &[0; 8]), "strings"),
        (b"\x93NUMPY\x04\x00\x00\x00".to_vec(), "version 4"),
    ] {
        assert_error(with_labels(file, "0\n1\n"), &["data: ", cause]);
    }
}

#[test]
fn a_value_that_is_not_finite_as_f32_is_named_with_its_place() {
    for (value, cause) in [
        (f64::NAN, "finite"),
        (f64::INFINITY, "finite"),
        (1e300, "\"1e300\""),
    ] {
        let data = [1.0, 2.0, 3.0, value].map(f64::to_le_bytes);
        let file = npy("<f8", false, &[2, 2], data.as_flattened());
        assert_error(with_labels(file, "0\n1\n"), &["row 2, column 2", cause]);
    }
}

#[test]
fn labels_must_be_given_and_must_fit() {
    let data = npy("|u1", false, &[2, 2], &[0, 1, 1, 0]);
    assert_error(load(&Folder::new().source(&data)), &["--labels FILE"]);
    assert_error(with_labels(&data, "0\n1\n1\n"), &["2 rows", "3 labels"]);
    assert_error(with_labels(&data, &data), &["labels: ", "one-hot"]);
    assert_error(with_labels("1 1:1\n", "1\n"), &["in the file itself"]);
}

#[test]
fn prediction_needs_no_labels_but_the_models_width() {
    let folder = Folder::new();
    let source = folder.source(npy("|u1", false, &[1, 2], &[3, 4]));
    assert_eq!(stream(&source, &Schema::new(2)).unwrap(), [[3.0, 4.0]]);
    assert_error(
        stream(&source, &Schema::new(3)),
        &["2 features", "model has 3"],
    );
}

#[test]
fn fashion_mnist_is_read_with_the_labels_beside_it() {
    let Some(folder) = wiresum_testkit::fashion_mnist() else {
        return;
    };
    let mut file = DataFile::open(&Source::new(folder.join("t10k-images-idx3-ubyte.gz"))).unwrap();
    let (survey, labels) = file.survey().unwrap();
    assert_eq!((survey.rows(), survey.features()), (10_000, 784));
    assert_eq!(spell(&labels)[..5], ["9", "2", "1", "1", "6"]);
    assert_eq!(survey.columns(1, 4), 196..392);
    assert!(
        file.take_notes()
            .any(|note| note.contains("t10k-labels-idx1-ubyte.gz"))
    );
}
