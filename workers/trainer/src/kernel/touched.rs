//! The columns that a batch of a sparse shard has used.

use super::weight_table::{SPAN, WeightTable};

/// The rare columns that the current batch has used. Their spans are negated meanwhile.
pub(crate) struct TouchedColumns {
    pub(super) columns: Vec<u32>,
    pub(super) count: usize,
}

impl TouchedColumns {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            columns: vec![0; capacity + 1],
            count: 0,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&*self.columns)
    }

    pub(crate) fn columns(&self) -> &[u32] {
        &self.columns[..self.count]
    }

    /// Adds a rare column, unless it is there already.
    #[inline(always)]
    pub(crate) fn add(&mut self, table: &mut WeightTable, column: u32) {
        let span = table.at(column as usize, SPAN);
        self.columns[self.count] = column;
        self.count += usize::from(*span > 0.0);
        *span = -span.abs();
    }

    pub(crate) fn take(&mut self) -> &[u32] {
        &self.columns[..std::mem::take(&mut self.count)]
    }
}
