//! The second pass: storing one worker's columns.
//!
//! The sinks stop at whatever the survey did not foresee, which means that the file changed.

use std::iter::once;
use std::ops::ControlFlow;

use crate::double_float::{Remainders, split};
use crate::matrix::{DenseMatrix, Shard, SparseMatrix};
use crate::sink::RowSink;

/// The sink that builds a dense [`Shard`].
#[derive(Debug)]
pub struct DenseBuilder {
    matrix: DenseMatrix,
    remainders: Remainders,
    row: usize,
}

impl DenseBuilder {
    /// Keeps [remainders](Shard::remainders) from the first above `tolerance` on. `None` if
    /// memory is short.
    pub fn new(rows: usize, columns: usize, tolerance: f64) -> Option<DenseBuilder> {
        let matrix = DenseMatrix::zeros(rows, columns).ok()?;
        Some(DenseBuilder {
            remainders: Remainders::new(matrix.values().len(), tolerance),
            matrix,
            row: 0,
        })
    }

    /// The shard, which starts at the data set's `first_column`. `None` if memory was short.
    pub fn finish(self, first_column: usize) -> Option<Shard> {
        Some(Shard {
            remainders: self.remainders.finish(self.matrix.values().len())?,
            ..Shard::new(first_column, self.matrix)
        })
    }
}

impl RowSink for DenseBuilder {
    fn value(&mut self, column: usize, value: f64) {
        if self.row < self.matrix.rows() {
            let (value, remainder) = split(value);
            self.matrix.row_mut(self.row)[column] = value;
            if self.remainders.wants(remainder) {
                let at = self.row * self.matrix.stride() + column;
                self.remainders.keep(at, once(remainder));
            }
        }
    }

    fn run(&mut self, first: usize, values: &[f32]) {
        if self.row < self.matrix.rows() {
            self.matrix.row_mut(self.row)[first..][..values.len()].copy_from_slice(values);
        }
    }

    fn run_f64(&mut self, first: usize, values: &[f64]) {
        if self.row < self.matrix.rows() {
            let cells = &mut self.matrix.row_mut(self.row)[first..][..values.len()];
            let mut wanted = false;
            for (cell, (value, remainder)) in cells.iter_mut().zip(values.iter().map(|&v| split(v)))
            {
                *cell = value;
                wanted |= self.remainders.wants(remainder);
            }
            if wanted {
                let at = self.row * self.matrix.stride() + first;
                self.remainders.keep(at, values.iter().map(|&v| split(v).1));
            }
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

/// The sink that builds a sparse [`Shard`].
#[derive(Debug)]
pub struct SparseBuilder {
    matrix: SparseMatrix,
    remainders: Remainders,
    /// Column, value and remainder.
    row: Vec<(u32, f32, f32)>,
    row_has_remainders: bool,
    rows: usize,
    nonzeros: usize,
}

impl SparseBuilder {
    /// Makes room for `expected` values, and takes up to `nonzeros`. Otherwise as
    /// [`DenseBuilder::new`].
    pub fn new(
        rows: usize,
        columns: usize,
        expected: usize,
        nonzeros: usize,
        tolerance: f64,
    ) -> Option<SparseBuilder> {
        // Room for the longest possible row. Pages that no row reaches are never touched.
        let mut row = Vec::new();
        row.try_reserve_exact(columns.min(nonzeros)).ok()?;
        Some(SparseBuilder {
            matrix: SparseMatrix::with_capacity(rows, columns, expected).ok()?,
            remainders: Remainders::new(expected, tolerance),
            row,
            row_has_remainders: false,
            rows,
            nonzeros,
        })
    }

    /// As [`DenseBuilder::finish`].
    pub fn finish(self, first_column: usize) -> Option<Shard> {
        Some(Shard {
            remainders: self.remainders.finish(self.matrix.nonzeros())?,
            ..Shard::new(first_column, self.matrix)
        })
    }
}

impl RowSink for SparseBuilder {
    fn value(&mut self, column: usize, value: f64) {
        let (value, remainder) = split(value);
        if value != 0.0 {
            self.row.push((column as u32, value, remainder));
            self.row_has_remainders |= self.remainders.wants(remainder);
        }
    }

    fn end_row(&mut self) -> ControlFlow<()> {
        let stored = self.matrix.nonzeros();
        if self.matrix.rows() == self.rows || stored + self.row.len() > self.nonzeros {
            return ControlFlow::Break(());
        }
        self.row.sort_unstable_by_key(|&(column, ..)| column);
        if std::mem::take(&mut self.row_has_remainders) {
            let remainders = self.row.iter().map(|&(.., remainder)| remainder);
            self.remainders.keep(stored, remainders);
        }
        let entries = self.row.drain(..).map(|(column, value, _)| (column, value));
        self.matrix.push_row(entries);
        ControlFlow::Continue(())
    }
}
