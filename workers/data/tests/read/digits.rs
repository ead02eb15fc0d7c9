//! Numbers with more digits than an `f32` has.

use wiresum_data::{Bits, DataFile, Matrix, RowShare, Shard, Source, convert};

use crate::{Folder, assert_error, load, npy};

const MILLIS: f64 = 1_700_000_006_186.0;

fn exact(shard: &Shard) -> Vec<Vec<f64>> {
    let mut rows = vec![vec![0.0; shard.columns.len()]; shard.rows];
    for (index, row) in rows.iter_mut().enumerate() {
        let remainder = |at: usize| {
            shard
                .remainders
                .as_ref()
                .map_or(0.0, |all| f64::from(all[at]))
        };
        match &shard.matrix {
            Matrix::Dense(dense) => {
                for (column, &value) in dense.row(index).iter().enumerate() {
                    row[column] = f64::from(value) + remainder(index * dense.stride() + column);
                }
            }
            Matrix::Sparse(sparse) => {
                for at in sparse.offsets()[index]..sparse.offsets()[index + 1] {
                    row[sparse.indices()[at] as usize] =
                        f64::from(sparse.values()[at]) + remainder(at);
                }
            }
            Matrix::Packed(packed) => {
                for (column, grid) in packed.grids().iter().enumerate() {
                    row[column] = grid.value(packed.code(index, column));
                }
            }
        }
    }
    rows
}

fn shard(source: &Source, share: RowShare) -> Shard {
    let mut file = DataFile::open(source).unwrap();
    let (survey, _) = file.survey().unwrap();
    file.shard_of_rows(&survey, share).unwrap()
}

#[test]
fn every_format_keeps_unix_milliseconds() {
    let folder = Folder::new();
    let rows = [[0.5, MILLIS], [0.0, MILLIS + 1.0], [-MILLIS, 3.0]];
    let flat = rows.as_flattened();
    let text = |line: fn(&[f64; 2]) -> String| rows.iter().map(line).collect::<String>().into();
    let floats: Vec<u8> = flat.iter().flat_map(|it| it.to_le_bytes()).collect();
    let files: [(Vec<u8>, bool); 3] = [
        (text(|[a, b]| format!("1,{a},{b}\n")), false),
        (text(|[a, b]| format!("1 2:{b} 1:{a}\n")), false),
        (npy("<f8", false, &[3, 2], &floats), true),
    ];
    for (content, is_array) in files {
        let mut source = folder.source(content);
        source.labels = is_array.then(|| folder.file("labels", "0\n1\n0\n"));
        assert_eq!(exact(&shard(&source, RowShare::ALL)), rows);
        let share = shard(&source, RowShare::new(0, 2));
        assert_eq!(exact(&share), [rows[0], rows[2]]);
    }
    let mut source = folder.source(npy("<i4", false, &[1, 1], &1_700_000_001i32.to_le_bytes()));
    source.labels = Some(folder.file("labels", "0\n"));
    assert_eq!(exact(&shard(&source, RowShare::ALL)), [[1_700_000_001.0]]);
}

#[test]
fn sparse_remainders_follow_the_sorted_values() {
    let folder = Folder::new();
    let source = folder.source(format!("1 5:2\n1 900:{MILLIS} 7:16777217\n1 1:4\n"));
    let shard = shard(&source, RowShare::ALL);
    assert!(matches!(shard.matrix, Matrix::Sparse(_)));
    assert_eq!(shard.remainders.as_ref().unwrap().len(), 4);
    let row = &exact(&shard)[1];
    assert_eq!([row[6], row[899]], [16_777_217.0, MILLIS]);
}

#[test]
fn remainders_take_memory_only_where_something_worth_it_is_lost() {
    let folder = Folder::new();
    let has_remainders = |source: &Source| shard(source, RowShare::ALL).remainders.is_some();
    assert!(!has_remainders(&folder.source("1,0.5,3\n0,2,0.25\n")));
    let mut small = folder.source("1,0.1,3\n0,2,0.25\n");
    assert!(has_remainders(&small));
    small.bits = Bits::new(4).unwrap();
    assert!(!has_remainders(&small));

    let values = 0.1f64.to_le_bytes().repeat(65 << 16);
    let mut large = folder.source(npy("<f8", false, &[65, 1 << 16], &values));
    large.labels = Some(folder.file("labels", "0\n".repeat(65)));
    assert!(!has_remainders(&large));
    large.rounding_tolerance = 1e-10;
    assert!(has_remainders(&large));
}

#[test]
fn a_converted_file_keeps_the_digits_and_is_of_version_2_only_then() {
    let folder = Folder::new();
    let output = folder.0.path().join("converted");
    for (text, version) in [
        ("1,0.5,3\n0,2,0.25\n".into(), 1),
        (format!("1,0.5,{MILLIS}\n0,2,7\n"), 2),
        (format!("1 900:{MILLIS}\n0 1:7\n"), 2),
    ] {
        let source = folder.source(text);
        convert(&source, &output, drop).unwrap();
        assert_eq!(std::fs::read(&output).unwrap()[8], version);
        let [ours, theirs] = [&Source::new(&output), &source].map(|it| shard(it, RowShare::ALL));
        assert_eq!(exact(&ours), exact(&theirs));
    }
}

#[test]
fn regression_labels_keep_their_digits_however_many_differ() {
    let folder = Folder::new();
    let labels = || (0..66_000).map(|row| MILLIS + f64::from(row));
    let source = folder.source(labels().map(|y| format!("{y} 1:1\n")).collect::<String>());
    let converted = Source::new(folder.0.path().join("converted"));
    convert(&source, &converted.path, drop).unwrap();
    for source in [source, converted] {
        let (_, read) = DataFile::open(&source).unwrap().survey().unwrap();
        assert!(read.values().unwrap().eq(labels()));
    }
}

/// Loads the file and its converted form, and asserts that both are refused with `problem`, or both taken.
#[track_caller]
fn assert_loads(text: &str, set: impl Fn(&mut Source), problem: Option<&str>) {
    let folder = Folder::new();
    let (source, converted) = (folder.source(text), folder.0.path().join("converted"));
    convert(&source, &converted, drop).unwrap();
    for mut source in [source, Source::new(converted)] {
        set(&mut source);
        match problem {
            Some(problem) => assert_error(load(&source), &[problem]),
            None => drop(load(&source).unwrap()),
        }
    }
}

#[test]
fn bits_refuse_a_column_that_f32_would_flatten() {
    let bits = |source: &mut Source| source.bits = Bits::new(8).unwrap();
    let later = MILLIS + 20_000.0;
    let dense = format!("y,z,time\n0,1,{MILLIS}\n1,2,{later}\n");
    assert_loads(&dense, bits, Some("column \"time\" varies too little"));
    let sparse = format!("0 90:{MILLIS}\n1 90:{later}\n");
    assert_loads(&sparse, bits, Some("feature 90 varies too little"));
    let harmless =
        "y,constant,noise,seconds\n0,0.1,0.3,1700000001\n1,0.1,0.30000000000000004,1700086401\n";
    assert_loads(harmless, bits, None);
}

#[test]
fn a_column_too_small_for_f32_is_refused_where_it_could_count() {
    let exactly = |source: &mut Source| source.rounding_tolerance = 0.0;
    let text = "y,z,mass\n0,1,1e-50\n1,2,3e-50\n";
    assert_loads(text, exactly, Some("column \"mass\" is too small"));
    assert_loads(text, |_| {}, None);
    assert_loads("y,p\n0,1e-300\n1,0.5\n", exactly, None);
}
