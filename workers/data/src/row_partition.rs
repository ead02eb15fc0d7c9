//! Dealing rows out to workers, for data parallelism.

use std::ops::ControlFlow;

use crate::sink::RowSink;

/// The rows of one worker: rank `r` of `n` has rows `r`, `r + n`, `r + 2n` and so on.
///
/// Dealing them out in turn keeps a file that is sorted by label from giving a worker one class.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RowShare {
    first: usize,
    step: usize,
}

impl RowShare {
    /// Every row.
    pub const ALL: RowShare = RowShare { first: 0, step: 1 };

    /// The share of one of `world_size` workers.
    ///
    /// # Panics
    /// If `rank` is not below `world_size`.
    pub fn new(rank: usize, world_size: usize) -> RowShare {
        assert!(rank < world_size, "there is no rank {rank} of {world_size}");
        RowShare {
            first: rank,
            step: world_size,
        }
    }

    /// How many of a data set's `rows` rows it has. None, if workers outnumber rows.
    pub fn count(self, rows: usize) -> usize {
        rows.saturating_sub(self.first).div_ceil(self.step)
    }

    /// The data set's number for the share's row `local`.
    #[inline]
    pub fn row(self, local: usize) -> usize {
        self.first + local * self.step
    }

    /// The data set's numbers for all its rows, out of `rows`.
    pub fn rows(self, rows: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
        (0..self.count(rows)).map(move |local| self.row(local))
    }

    /// Room for its part of `values` values, with a margin for rows of unequal length.
    pub(crate) fn expect(self, values: usize) -> usize {
        (values / self.step * 5 / 4 + 1024).min(values)
    }

    /// A sink that passes only these rows on.
    pub(crate) fn filter(self, sink: &mut dyn RowSink) -> impl RowSink {
        RowFilter {
            sink,
            to_skip: self.first,
            step: self.step,
        }
    }
}

struct RowFilter<'a> {
    sink: &'a mut dyn RowSink,
    to_skip: usize,
    step: usize,
}

impl RowSink for RowFilter<'_> {
    fn value(&mut self, column: usize, value: f64) {
        if self.to_skip == 0 {
            self.sink.value(column, value);
        }
    }

    fn run(&mut self, first: usize, values: &[f32]) {
        if self.to_skip == 0 {
            self.sink.run(first, values);
        }
    }

    fn run_f64(&mut self, first: usize, values: &[f64]) {
        if self.to_skip == 0 {
            self.sink.run_f64(first, values);
        }
    }

    fn end_row(&mut self) -> ControlFlow<()> {
        if self.to_skip > 0 {
            self.to_skip -= 1;
            return ControlFlow::Continue(());
        }
        self.to_skip = self.step - 1;
        self.sink.end_row()
    }
}
