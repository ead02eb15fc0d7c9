//! What a pass over a file gives its rows to.

use std::ops::ControlFlow;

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
