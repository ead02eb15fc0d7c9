//! The first pass: how large a data set is, and where its work lies.

use std::ops::{ControlFlow, Range};

use twox_hash::XxHash3_64;

use crate::double_float::Digits;
use crate::histogram::Histogram;
use crate::limits::MAX_ROWS;
use crate::matrix::LANES;
use crate::sink::RowSink;
use crate::source::Schema;

/// What the first pass over a file found. Ranks that read the same content get the same survey.
#[derive(Debug, Clone)]
pub struct Survey {
    pub(crate) rows: usize,
    pub(crate) schema: Schema,
    pub(crate) histogram: Histogram,
    pub(crate) digits: Digits,
    /// The reader's number for the first feature: 1 if it counts from 0 and the file from 1.
    pub(crate) origin: usize,
    pub(crate) content: u64,
    pub(crate) labels_content: u64,
}

impl Survey {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of features.
    pub fn features(&self) -> usize {
        self.schema.features
    }

    /// The number of values that are not zero.
    pub fn nonzeros(&self) -> u64 {
        self.nonzeros_in(&(0..self.features()))
    }

    /// The columns, as a model should remember them.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// A hash of the unpacked content of the file and of its labels file, and of how it was read.
    pub fn fingerprint(&self) -> u64 {
        let words = [
            self.content,
            self.labels_content,
            self.schema.features as u64,
            self.schema.index_base as u64,
            self.schema.label_position.unwrap_or(0) as u64,
        ];
        XxHash3_64::oneshot(words.map(u64::to_le_bytes).as_flattened())
    }

    /// The columns of one of `world_size` workers. The ranges follow each other in rank order.
    ///
    /// # Panics
    /// If `rank` is not below `world_size`.
    pub fn columns(&self, rank: usize, world_size: usize) -> Range<usize> {
        assert!(rank < world_size, "there is no rank {rank} of {world_size}");
        let features = self.features();
        if self.is_dense() {
            // Zeros that are stored cost as much as any other value.
            let edge = |rank: usize| (features * rank).div_ceil(world_size);
            return edge(rank)..edge(rank + 1);
        }
        let edges = self.sparse_edges(world_size);
        edges[rank]..edges[rank + 1]
    }

    /// The `parts + 1` edges of ranges of columns that have about as much work each.
    pub(crate) fn sparse_edges(&self, parts: usize) -> Vec<usize> {
        let all = self.as_read(&(0..self.features()));
        let edges = self.histogram.split(&all, parts).into_iter();
        edges.map(|edge| edge - self.origin).collect()
    }

    /// `columns` in the reader's numbering.
    pub(crate) fn as_read(&self, columns: &Range<usize>) -> Range<usize> {
        columns.start + self.origin..columns.end + self.origin
    }

    pub(crate) fn nonzeros_in(&self, columns: &Range<usize>) -> u64 {
        self.histogram.nonzeros(&self.as_read(columns))
    }

    /// Whether a quarter of the values or more are not zero.
    pub fn is_dense(&self) -> bool {
        4 * self.nonzeros() >= self.rows as u64 * self.features() as u64
    }

    /// The values that the shards of all workers store together, padding aside.
    pub(crate) fn stored_values(&self) -> u64 {
        match self.is_dense() {
            true => self.rows as u64 * self.features() as u64,
            false => self.nonzeros(),
        }
    }

    /// The bytes that `columns` take as a dense and as a sparse matrix.
    pub(crate) fn sizes(&self, columns: &Range<usize>) -> (u64, u64) {
        let rows = self.rows as u64;
        let dense = rows * columns.len().next_multiple_of(LANES) as u64 * 4;
        (dense, (rows + self.nonzeros_in(columns)) * 8)
    }

    /// Dense kernels are several times faster a value, which is worth twice the memory.
    pub(crate) fn prefers_dense(&self, columns: &Range<usize>) -> bool {
        const SMALL: u64 = 8 << 20;
        let (dense, sparse) = self.sizes(columns);
        let little_padding = columns.len() >= LANES / 2;
        let like_its_peers = self.is_dense() && (little_padding || dense <= SMALL);
        !columns.is_empty() && (like_its_peers || dense <= 2 * sparse)
    }
}

/// The sink of the first pass.
#[derive(Default)]
pub(crate) struct SurveySink {
    pub(crate) rows: usize,
    /// One past the highest column, zeros included.
    pub(crate) end: usize,
    pub(crate) uses_column_0: bool,
    pub(crate) histogram: Histogram,
    pub(crate) digits: Digits,
}

impl SurveySink {
    fn add_run(&mut self, first: usize, values: impl ExactSizeIterator<Item = f32>) {
        self.end = self.end.max(first + values.len());
        self.uses_column_0 |= first == 0;
        self.histogram.add_run(first, values);
    }
}

impl RowSink for SurveySink {
    fn value(&mut self, column: usize, value: f64) {
        self.end = self.end.max(column + 1);
        self.uses_column_0 |= column == 0;
        self.histogram.add(column, value as f32);
        self.digits.add(&[value]);
    }

    fn run(&mut self, first: usize, values: &[f32]) {
        self.add_run(first, values.iter().copied());
    }

    fn run_f64(&mut self, first: usize, values: &[f64]) {
        self.add_run(first, values.iter().map(|&value| value as f32));
        self.digits.add(values);
    }

    fn end_row(&mut self) -> ControlFlow<()> {
        self.rows += 1;
        if self.rows > MAX_ROWS {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }
}
