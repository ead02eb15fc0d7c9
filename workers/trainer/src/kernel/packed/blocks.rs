//! The stretches of a row that the integer loops take at a time.

use std::ops::Range;

use wiresum_data::PackedMatrix;

use crate::kernel::simd::MAX_LANES;

/// The most columns in a block.
pub(super) const MAX_BLOCK: usize = 2048;

/// How a row is cut into blocks. Each has its own unit for the weights.
#[derive(Clone, Copy)]
pub(super) struct Blocks {
    /// Of a row, like the next.
    pub lines: usize,
    /// Padded to whole vectors, as in the table.
    columns: usize,
    pub line_columns: usize,
    block_lines: usize,
}

impl Blocks {
    pub(super) fn new(matrix: &PackedMatrix) -> Self {
        // A block's codes times the largest weights must fit in 31 bits.
        let block_columns = MAX_BLOCK.min(1 << (16 - matrix.bits().get()));
        Self {
            lines: matrix.row_lines(),
            columns: matrix.columns().next_multiple_of(MAX_LANES),
            line_columns: matrix.line_columns(),
            block_lines: block_columns / matrix.line_columns(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.lines.div_ceil(self.block_lines)
    }

    #[inline(always)]
    pub(super) fn lines(&self, block: usize) -> Range<usize> {
        block * self.block_lines..self.lines.min((block + 1) * self.block_lines)
    }

    #[inline(always)]
    pub(super) fn columns(&self, block: usize) -> Range<usize> {
        let lines = self.lines(block);
        lines.start * self.line_columns..self.columns.min(lines.end * self.line_columns)
    }
}
