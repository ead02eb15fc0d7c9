//! What a format is given, and what it gives back.

use std::any::Any;
use std::ops::{ControlFlow, Range};

use crate::dialect::Decimal;
use crate::error::{Fault, refuse};
use crate::input::{self, Bytes, Input};
use crate::labels::LabelsBuilder;
use crate::sink::RowSink;
use crate::source::{Schema, Source};
use crate::text;

/// What a format needs to open a file.
pub(crate) struct OpenRequest<'a> {
    pub(crate) input: &'a Input,
    pub(crate) source: &'a Source,
    /// The columns to line the file up with, when it is not the training file.
    pub(crate) model: Option<&'a Schema>,
    pub(crate) notes: &'a mut Vec<String>,
}

impl OpenRequest<'_> {
    /// The start of the file as text, or `None` if it is binary.
    pub(super) fn text_head(&self) -> Result<Option<Vec<u8>>, Fault> {
        let head = input::head(text::decode(self.input.bytes()))?;
        let start = &head[..head.len().min(512)];
        Ok((!start.contains(&0)).then_some(head))
    }

    /// Refuses the options of a table for a training file that is none.
    pub(super) fn refuse_csv_options(&self, format: &str) -> Result<(), Fault> {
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
pub(crate) trait Reader: Any {
    /// The file's columns, or `None` if only a pass over its rows can tell.
    fn schema(&self) -> Option<&Schema>;

    /// Whether every row has a value for every column, as against naming the columns it uses.
    fn has_fixed_width(&self) -> bool {
        self.schema().is_some()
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

/// Where a reader puts what it reads.
pub(crate) struct Pass<'a> {
    /// The columns that are wanted. A reader need not check the values of the others.
    pub(super) columns: Range<usize>,
    sink: &'a mut dyn RowSink,
    /// `None` if labels are not wanted, and may be absent.
    pub(super) labels: Option<&'a mut LabelsBuilder>,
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
    pub(super) fn wants(&self, column: usize) -> bool {
        self.columns.contains(&column)
    }

    /// A value of a wanted column.
    #[inline]
    pub(super) fn value(&mut self, column: usize, value: f64) {
        self.sink.value(column - self.columns.start, value);
    }

    /// Values of wanted columns.
    pub(super) fn run(&mut self, first: usize, values: &[f32]) {
        self.sink.run(first - self.columns.start, values);
    }

    pub(super) fn run_f64(&mut self, first: usize, values: &[f64]) {
        self.sink.run_f64(first - self.columns.start, values);
    }

    pub(super) fn end_row(&mut self) -> Result<(), Fault> {
        self.rows += 1;
        match self.sink.end_row() {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Fault::Stopped),
        }
    }
}
