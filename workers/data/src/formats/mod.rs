//! The file formats. A new one is a module with an `open` function, and a line in [`FORMATS`].

mod array;
pub(crate) mod converted;
mod csv;
mod element;
mod idx;
mod libsvm;
mod npy;

use std::ops::{ControlFlow, Range};

use crate::dialect::Decimal;
use crate::error::{Fault, refuse};
use crate::input::{self, Bytes, Input};
use crate::labels::LabelsBuilder;
use crate::source::{Schema, Source};
use crate::text;
use converted::Converted;

pub use self::csv::fold as fold_name;

/// Gives a reader if the file, which starts with these bytes, is of this format.
type Open = fn(&[u8], &mut Request) -> Result<Option<Box<dyn Reader>>, Fault>;

/// Tried in order. CSV has no mark of its own, and takes all text that is left.
const FORMATS: &[Open] = &[
    npy::open,
    converted::open,
    idx::open,
    libsvm::open,
    csv::open,
];

/// Files that users bring and we do not read: their first bytes, what they are, what to do.
const FOREIGN: &[(&[u8], &str, &str)] = &[
    (b"BZh91AY", "packed by bzip2", "unpack it with bunzip2"),
    (b"\xfd7zXZ", "packed by xz", "unpack it with unxz"),
    (
        b"\x28\xb5\x2f\xfd",
        "packed by zstd",
        "unpack it with unzstd",
    ),
    (b"\x1f\x8b", "gzipped twice", "unpack it with gunzip"),
    (
        b"PK\x03\x04",
        "a zip archive, .npz file or workbook",
        "unzip it, or save it as CSV",
    ),
    (b"PAR1\x15", "Parquet", "save it as CSV or .npy"),
    (b"\x89HDF", "HDF5", "save it as .npy"),
    (
        b"version https://git-lfs",
        "only a Git LFS pointer",
        "run git lfs pull",
    ),
];

/// What a format needs to open a file.
pub(crate) struct Request<'a> {
    pub(crate) input: &'a Input,
    pub(crate) source: &'a Source,
    /// The columns to line the file up with, when it is not the training file.
    pub(crate) model: Option<&'a Schema>,
    pub(crate) notes: &'a mut Vec<String>,
}

impl Request<'_> {
    /// The start of the file as text, or `None` if it is binary.
    fn text_head(&self) -> Result<Option<Vec<u8>>, Fault> {
        let head = input::head(text::decode(self.input.bytes()))?;
        let start = &head[..head.len().min(512)];
        Ok((!start.contains(&0)).then_some(head))
    }

    /// Refuses the options of a table for a training file that is none.
    fn refuse_csv_options(&self, format: &str) -> Result<(), Fault> {
        if self.source.label_column.is_some() && self.model.is_none() {
            refuse!("--label names a column of a CSV file, but this is {format}; leave it out");
        }
        let dialect = self.source.dialect;
        if (dialect.delimiter.is_some() || dialect.header.is_some()) && self.model.is_none() {
            refuse!("--delimiter and --header are for CSV, but this is {format}; leave them out");
        }
        Ok(())
    }
}

/// A file of one format, ready to be read any number of times.
pub(crate) trait Reader {
    /// The file's columns, or `None` if only a pass over its rows can tell.
    fn schema(&self) -> Option<&Schema>;

    /// Whether every row has a value for every column, as against naming the columns it uses.
    fn has_fixed_width(&self) -> bool {
        self.schema().is_some()
    }

    /// Itself, if the file is a converted one. That has its survey, labels and codes ready.
    fn converted(&self) -> Option<&Converted> {
        None
    }

    /// Whether the format keeps labels beside the features.
    fn has_labels(&self) -> bool;

    /// Whether the label column was told from its place or its cells.
    fn guessed_the_label(&self) -> bool {
        false
    }

    /// Gives `pass` every row, with no column twice in a row.
    fn read(&self, bytes: &mut Bytes, pass: &mut Pass) -> Result<(), Fault>;
}

pub(crate) fn open(request: &mut Request) -> Result<Box<dyn Reader>, Fault> {
    let head = input::head(request.input.bytes())?;
    if head.is_empty() {
        refuse!("the file is empty");
    }
    refuse_foreign(&head)?;
    for open in FORMATS {
        if let Some(reader) = open(&head, request)? {
            return Ok(reader);
        }
    }
    refuse!("this is not IDX or .npy data, and its NUL bytes rule out LIBSVM and CSV text")
}

/// The header of a file that holds one array.
pub(crate) fn array(head: &[u8]) -> Result<Option<array::Array>, Fault> {
    refuse_foreign(head)?;
    npy::header(head)?.map_or_else(|| idx::header(head), |array| Ok(Some(array)))
}

fn refuse_foreign(head: &[u8]) -> Result<(), Fault> {
    match FOREIGN.iter().find(|(magic, ..)| head.starts_with(magic)) {
        Some((_, what, fix)) => refuse!("the file is {what}; {fix}"),
        None => Ok(()),
    }
}

/// Receives rows piece by piece, so that no row has to fit in memory.
///
/// Columns are counted from the first one asked for. They may come in any order, but only once
/// a row. Values are the file's own, and within the range of an `f32`. Zeros may be given or left
/// out.
pub trait RowSink {
    /// One value of the current row.
    fn value(&mut self, column: usize, value: f64);

    /// Neighbouring values of the current row, from a file that has no more digits than these.
    fn run(&mut self, first: usize, values: &[f32]) {
        for (column, &value) in (first..).zip(values) {
            self.value(column, value.into());
        }
    }

    /// The same from a file that has more.
    fn run_f64(&mut self, first: usize, values: &[f64]) {
        for (column, &value) in (first..).zip(values) {
            self.value(column, value);
        }
    }

    /// The current row is complete. `Break` ends the pass.
    fn end_row(&mut self) -> ControlFlow<()>;
}

/// Where a reader puts what it reads.
pub(crate) struct Pass<'a> {
    /// The columns that are wanted. A reader need not check the values of the others.
    columns: Range<usize>,
    sink: &'a mut dyn RowSink,
    /// `None` if labels are not wanted, and may be absent.
    labels: Option<&'a mut LabelsBuilder>,
    /// Results are matched to rows by their order, so nothing that may be a row is passed over.
    pub(crate) is_positional: bool,
    /// Set by a reader that has read thousands separators under this decimal mark.
    pub(crate) grouping: Option<Decimal>,
    rows: u64,
}

impl<'a> Pass<'a> {
    pub(crate) fn new(
        columns: Range<usize>,
        sink: &'a mut dyn RowSink,
        labels: Option<&'a mut LabelsBuilder>,
    ) -> Pass<'a> {
        Pass {
            columns,
            sink,
            labels,
            is_positional: false,
            grouping: None,
            rows: 0,
        }
    }

    /// The number of complete rows.
    pub(crate) fn rows(&self) -> u64 {
        self.rows
    }

    #[inline]
    fn wants(&self, column: usize) -> bool {
        self.columns.contains(&column)
    }

    /// A value of a wanted column.
    #[inline]
    fn value(&mut self, column: usize, value: f64) {
        self.sink.value(column - self.columns.start, value);
    }

    /// Values of wanted columns.
    fn run(&mut self, first: usize, values: &[f32]) {
        self.sink.run(first - self.columns.start, values);
    }

    fn run_f64(&mut self, first: usize, values: &[f64]) {
        self.sink.run_f64(first - self.columns.start, values);
    }

    fn end_row(&mut self) -> Result<(), Fault> {
        self.rows += 1;
        match self.sink.end_row() {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Fault::Stopped),
        }
    }
}
