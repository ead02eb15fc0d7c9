//! The readers, through the crate's public interface.

mod arrays;
mod converted;
mod csv;
mod dialects;
mod digits;
mod files;
mod labels;
mod libsvm;
mod precision;
mod shards;

use std::io::Write;
use std::ops::ControlFlow;
use std::path::PathBuf;

use flate2::write::GzEncoder;
use tempfile::TempDir;
use wiresum_data::{DataFile, Error, Labels, RowSink, Schema, Shard, Source};

type Rows = Vec<Vec<f32>>;

struct Folder(TempDir);

impl Folder {
    fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    /// A file whose name says nothing of its format.
    fn source(&self, content: impl AsRef<[u8]>) -> Source {
        Source::new(self.file("data", content))
    }
}

/// A whole training file.
#[derive(Debug)]
struct Table {
    rows: Rows,
    labels: Vec<String>,
    schema: Schema,
    notes: String,
}

fn load(source: &Source) -> Result<Table, Error> {
    let mut file = DataFile::open(source)?;
    let (survey, labels) = file.survey()?;
    Ok(Table {
        rows: rows_of(&file.shard(&survey, survey.columns(0, 1))?),
        labels: spell(&labels),
        schema: survey.schema().clone(),
        notes: file.take_notes().chain(labels.doubts()).collect(),
    })
}

#[track_caller]
fn read(content: impl AsRef<[u8]>) -> Table {
    load(&Folder::new().source(content)).unwrap()
}

/// The rows as a model with this schema sees them.
fn stream(source: &Source, model: &Schema) -> Result<Rows, Error> {
    struct CollectingSink(Rows);
    impl RowSink for CollectingSink {
        fn value(&mut self, column: usize, value: f64) {
            self.0.last_mut().unwrap()[column] += value as f32;
        }
        fn end_row(&mut self) -> ControlFlow<()> {
            self.0.push(vec![0.0; self.0[0].len()]);
            ControlFlow::Continue(())
        }
    }
    let mut sink = CollectingSink(vec![vec![0.0; model.features]]);
    DataFile::open_for(source, model)?.stream(&mut sink)?;
    sink.0.pop();
    Ok(sink.0)
}

fn rows_of(shard: &Shard) -> Rows {
    let mut rows = vec![vec![0.0; shard.columns.len()]; shard.rows];
    for (index, row) in rows.iter_mut().enumerate() {
        shard
            .matrix
            .for_each_nonzero(index, |column, value| row[column] = value);
    }
    rows
}

fn spell(labels: &Labels) -> Vec<String> {
    let (classes, rows) = labels.classes().unwrap();
    rows.iter()
        .map(|&class| classes[usize::from(class)].text().into())
        .collect()
}

#[track_caller]
fn assert_error<T>(result: Result<T, Error>, parts: &[&str]) {
    let message = result.err().expect("it was accepted").to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}

#[track_caller]
fn assert_refused(content: impl AsRef<[u8]>, parts: &[&str]) {
    assert_error(load(&Folder::new().source(content)), parts);
}

fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn npy(descr: &str, fortran_order: bool, shape: &[usize], data: &[u8]) -> Vec<u8> {
    let order = if fortran_order { "True" } else { "False" };
    let shape: String = shape.iter().map(|length| format!("{length}, ")).collect();
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    let length = (header.len() as u16).to_le_bytes();
    [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), data].concat()
}
