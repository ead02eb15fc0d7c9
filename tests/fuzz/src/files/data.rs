//! Data files. However a good one is read, it gives the same values.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use wiresum_data::{Bits, DataFile, IndexBase, RowShare, RowSink, Source, Survey, convert};

use super::{DENSE, SPARSE, TABLE, path, taken, write};
use crate::input::Input;
use crate::{Target, assert_printable};

/// Wider files are only surveyed, as a rounded shard takes memory for each column.
pub const WIDEST: usize = 5000;

pub const LIBSVM: Target = Target {
    name: "libsvm",
    run: libsvm,
    seeds: || {
        let odd = "\u{feff}+1 qid:3 0:1e-3\t9:.5 # note\r\n\n-1.0 4:-12345678.1234567 3:7 \n";
        with_each_choice(&[DENSE, SPARSE, odd, &DENSE.repeat(3)])
    },
};

pub const CSV: Target = Target {
    name: "csv",
    run: csv,
    seeds: || {
        with_each_choice(&[
            TABLE,
            "Title\n\n;\"x 1\";Target\r\n0;1,5;1\r\n;;\r\n1; \"2\";0\r\n",
            "# note\n1\t2.5\t3\n0\t1e2\t-4\n",
            "0 1 2 3 4\n1  5 5 5 5\n",
        ])
    },
};

pub const ARRAY: Target = Target {
    name: "array",
    run: array,
    seeds: || {
        let npy = |descr: &str, order: &str, shape: &str, bytes: usize| {
            let header = format!("{{'descr':'{descr}','fortran_order':{order},'shape':({shape})}}");
            let start = [1, 0, header.len() as u8, 0];
            let data = vec![0x3c; bytes];
            [&b"\0\x93NUMPY"[..], &start, header.as_bytes(), &data].concat()
        };
        vec![
            npy("<f4", "False", "2,3", 24),
            npy(">i2", "True", "2,2,3", 24),
            npy("<f2", "False", "2,", 4),
            npy("<f8", "False", "2,", 16),
            npy("|S2", "False", "2,", 4),
            npy("<U1", "False", "2,", 8),
            b"\0\0\0\x08\x02\0\0\0\x02\0\0\0\x02\x01\x00\xff\x07".to_vec(),
        ]
    },
};

/// The first byte of an input chooses the [`options`].
fn with_each_choice(texts: &[&str]) -> Vec<Vec<u8>> {
    let seeds = |text: &&str| [0, 0xf3].map(|choice| [&[choice], text.as_bytes()].concat());
    texts.iter().flat_map(seeds).collect()
}

fn options(choice: u8, content: &[u8]) -> Source {
    let mut source = Source::new(write("data", content));
    source.bits = Bits::new(u32::from(choice >> 4) % 9).unwrap_or_default();
    source
}

/// Tabs keep the reader off its fast path, so the two paths check each other.
fn libsvm(input: &[u8]) -> bool {
    let mut input = Input(input);
    let choice = input.byte();
    let read_as = |content: &[u8]| {
        let mut source = options(choice, content);
        source.index_base =
            [None, Some(IndexBase::Zero), Some(IndexBase::One), None][usize::from(choice % 4)];
        source
    };
    let source = read_as(input.0);
    let is_libsvm = DataFile::open(&source).is_ok_and(|file| !file.has_fixed_width());
    let Some(values) = is_libsvm.then(|| check(&source)).flatten() else {
        return false;
    };
    if input.0.is_ascii() {
        let tab = |&byte: &u8| if byte == b' ' { b'\t' } else { byte };
        let source = read_as(&Vec::from_iter(input.0.iter().map(tab)));
        let mut file = DataFile::open(&source).unwrap();
        let (survey, _) = file.survey().unwrap();
        assert_eq!(Values::of(&file, &survey), Some(values));
    }
    true
}

fn csv(input: &[u8]) -> bool {
    let mut input = Input(input);
    let choice = input.byte();
    let mut source = options(choice, input.0);
    let column = [None, Some("a"), Some("2"), Some("last")][usize::from(choice % 4)];
    source.label_column = column.map(String::from);
    check(&source).is_some()
}

/// The file is tried as features and as labels, of two rows.
fn array(input: &[u8]) -> bool {
    let mut input = Input(input);
    let mut features = options(input.byte(), input.0);
    features.labels = Some(write("labels", "0\n1\n"));
    let mut labelled = Source::new(write("pixels", b"\0\0\x08\x01\0\0\0\x02\x01\x02"));
    labelled.labels = Some(features.path.clone());
    let labels = taken(DataFile::open(&labelled).unwrap().survey());
    check(&features).is_some() || labels.is_some()
}

/// The file's values, unless it is refused.
fn check(source: &Source) -> Option<Values> {
    let mut exact = source.clone();
    exact.bits = Bits::FULL;
    let mut file = taken(DataFile::open(&exact))?;
    let (survey, labels) = taken(file.survey())?;
    let notes = file.take_notes().chain(labels.doubts());
    notes.for_each(assert_printable);
    let values = Values::of(&file, &survey).expect("a second pass is taken as the first was");
    assert_eq!(values.rows, labels.rows());
    assert_eq!(values.nonzeros.len() as u64, survey.nonzeros());
    if survey.features() > WIDEST {
        return Some(values);
    }
    assert_eq!(Values::of_shards(&file, &survey), values);

    let mut predicted = Values::default();
    let for_its_model = DataFile::open_for(&exact, survey.schema()).unwrap();
    match for_its_model.stream(&mut predicted) {
        Ok(()) => assert_eq!(predicted, values),
        Err(error) => assert!(error.to_string().contains("is an empty row"), "{error}"),
    }

    if source.bits != Bits::FULL {
        let mut converted = Source::new(path("converted"));
        converted.bits = source.bits;
        convert(&exact, &converted.path, drop).unwrap();
        let [rounded, stored] = [source, &converted].map(|source| {
            let mut file = DataFile::open(source).unwrap();
            let (survey, _) = file.survey().unwrap();
            taken(file.shard_of_rows(&survey, RowShare::ALL))
        });
        assert_eq!(rounded, stored);
    }
    Some(values)
}

/// A sink that holds its reader to the promises of [`RowSink`].
#[derive(Debug, Default, PartialEq)]
pub struct Values {
    rows: usize,
    nonzeros: BTreeMap<(usize, usize), f32>,
}

impl Values {
    pub fn of(file: &DataFile, survey: &Survey) -> Option<Values> {
        let (mut values, features) = (Values::default(), survey.features());
        taken(file.replay(survey, 0..features, &mut values))?;
        assert_eq!(values.rows, survey.rows());
        assert!(values.nonzeros.keys().all(|&(_, column)| column < features));
        Some(values)
    }

    /// As three workers load it.
    fn of_shards(file: &DataFile, survey: &Survey) -> Values {
        let mut nonzeros = BTreeMap::new();
        for rank in 0..3 {
            let shard = file.shard(survey, survey.columns(rank, 3)).unwrap();
            for row in 0..shard.rows {
                shard.matrix.for_each_nonzero(row, |column, value| {
                    nonzeros.insert((row, shard.columns.start + column), value);
                });
            }
        }
        let rows = survey.rows();
        Values { rows, nonzeros }
    }
}

impl RowSink for Values {
    fn value(&mut self, column: usize, value: f64) {
        let value = value as f32;
        assert!(value.is_finite());
        if value != 0.0 {
            assert_eq!(self.nonzeros.insert((self.rows, column), value), None);
        }
    }

    fn end_row(&mut self) -> ControlFlow<()> {
        self.rows += 1;
        ControlFlow::Continue(())
    }
}
