//! The second pass: storing one worker's columns.
//!
//! The sinks stop at whatever the survey did not foresee, which means that the file changed.

use std::ops::ControlFlow;

use crate::formats::RowSink;
use crate::matrix::{DenseMatrix, SparseMatrix};

pub(crate) struct DenseFill {
    pub(crate) matrix: DenseMatrix,
    row: usize,
}

impl DenseFill {
    pub(crate) fn new(rows: usize, columns: usize) -> Option<DenseFill> {
        let matrix = DenseMatrix::zeros(rows, columns).ok()?;
        Some(DenseFill { matrix, row: 0 })
    }
}

impl RowSink for DenseFill {
    fn value(&mut self, column: usize, value: f32) {
        if self.row < self.matrix.rows() {
            self.matrix.row_mut(self.row)[column] = value;
        }
    }

    fn run(&mut self, first: usize, values: &[f32]) {
        if self.row < self.matrix.rows() {
            self.matrix.row_mut(self.row)[first..][..values.len()].copy_from_slice(values);
        }
    }

    fn end_row(&mut self) -> ControlFlow<()> {
        if self.row == self.matrix.rows() {
            return ControlFlow::Break(());
        }
        self.row += 1;
        ControlFlow::Continue(())
    }
}

pub(crate) struct SparseFill {
    pub(crate) matrix: SparseMatrix,
    row: Vec<(u32, f32)>,
    rows: usize,
    nonzeros: usize,
}

impl SparseFill {
    /// Makes room for `expected` values, and takes up to `nonzeros`.
    pub(crate) fn new(
        rows: usize,
        columns: usize,
        expected: usize,
        nonzeros: usize,
    ) -> Option<SparseFill> {
        // Room for the longest possible row. Pages that no row reaches are never touched.
        let mut row = Vec::new();
        row.try_reserve_exact(columns.min(nonzeros)).ok()?;
        Some(SparseFill {
            matrix: SparseMatrix::with_capacity(rows, columns, expected).ok()?,
            row,
            rows,
            nonzeros,
        })
    }
}

impl RowSink for SparseFill {
    fn value(&mut self, column: usize, value: f32) {
        if value != 0.0 {
            self.row.push((column as u32, value));
        }
    }

    fn end_row(&mut self) -> ControlFlow<()> {
        let stored = self.matrix.nonzeros() + self.row.len();
        if self.matrix.rows() == self.rows || stored > self.nonzeros {
            return ControlFlow::Break(());
        }
        self.row.sort_unstable_by_key(|&(column, _)| column);
        self.matrix.push_row(self.row.drain(..));
        ControlFlow::Continue(())
    }
}
