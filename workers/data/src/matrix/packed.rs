//! A dense matrix of 1 to 8 bits a value.

use std::collections::TryReserveError;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::grid::Grid;
use crate::bits::Bits;
use crate::memory::filled;

/// The 16-bit words in a cache line.
const WORDS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(64))]
struct CacheLine([u16; WORDS]);

fn lines_of(bits: Bits, columns: usize) -> usize {
    (columns * bits.get().next_power_of_two()).div_ceil(16 * WORDS)
}

/// A row-major matrix of codes, with a [`Grid`] for each column.
///
/// A code takes a field of [`width`](Self::width) bits in a 16-bit word. Field `f` of word `w` of
/// a cache line holds that line's column `32 f + w`, so a shift and a mask turn a vector of words
/// into neighbouring columns. Rows are whole lines, padded with code 0.
#[derive(Debug, Clone, PartialEq)]
pub struct PackedMatrix {
    bits: Bits,
    rows: usize,
    grids: Vec<Grid>,
    row_lines: usize,
    /// The lines from one row to the next.
    stride: usize,
    lines: Vec<CacheLine>,
}

impl PackedMatrix {
    /// A matrix of code 0. `bits` is 8 at most.
    pub(crate) fn new(
        bits: Bits,
        rows: usize,
        grids: Vec<Grid>,
    ) -> Result<PackedMatrix, TryReserveError> {
        let stride = PackedMatrix::row_bytes(bits, grids.len()) / size_of::<CacheLine>();
        Ok(PackedMatrix {
            bits,
            rows,
            row_lines: lines_of(bits, grids.len()),
            stride,
            grids,
            lines: filled(rows.saturating_mul(stride), CacheLine([0; WORDS]))?,
        })
    }

    /// The memory that a row of `columns` values takes.
    pub fn row_bytes(bits: Bits, columns: usize) -> usize {
        // An odd number of lines keeps long rows out of each other's cache sets.
        let lines = lines_of(bits, columns);
        (lines | usize::from(lines >= 16)) * size_of::<CacheLine>()
    }

    /// The precision of the codes.
    pub fn bits(&self) -> Bits {
        self.bits
    }

    /// The bits that a code takes in memory: 1, 2, 4 or 8.
    #[inline]
    pub fn width(&self) -> usize {
        self.bits.get().next_power_of_two()
    }

    /// The columns in one cache line.
    #[inline]
    pub fn line_columns(&self) -> usize {
        (16 * WORDS) >> self.width().ilog2()
    }

    /// The number of rows.
    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns, padding excluded.
    #[inline]
    pub fn columns(&self) -> usize {
        self.grids.len()
    }

    /// The cache lines of one row.
    #[inline]
    pub fn row_lines(&self) -> usize {
        self.row_lines
    }

    /// What the codes of each column stand for.
    pub fn grids(&self) -> &[Grid] {
        &self.grids
    }

    /// The lines of all rows.
    #[inline]
    pub fn lines(&self) -> &[[u16; WORDS]] {
        zerocopy::transmute_ref!(self.lines.as_slice())
    }

    /// The lines of one row.
    #[inline]
    pub fn row(&self, row: usize) -> &[[u16; WORDS]] {
        &self.lines()[row * self.stride..][..self.row_lines]
    }

    /// One code.
    pub fn code(&self, row: usize, column: usize) -> u8 {
        let (line, place) = (column / self.line_columns(), column % self.line_columns());
        (self.row(row)[line][place % WORDS] >> (place / WORDS * self.width())) as u8
            & self.bits.top()
    }

    /// What one code stands for.
    pub fn value(&self, row: usize, column: usize) -> f32 {
        let value = self.grids[column].value(self.code(row, column)) as f32;
        // A grid that has a zero may reach past the column's ends.
        value.clamp(f32::MIN, f32::MAX)
    }

    /// Stores a row, given as one code a column.
    pub(crate) fn set_row(&mut self, row: usize, codes: &[u8]) {
        let (width, line_columns) = (self.width(), self.line_columns());
        let lines = &mut self.lines[row * self.stride..][..self.row_lines];
        for (line, codes) in lines.iter_mut().zip(codes.chunks(line_columns)) {
            line.0 = [0; WORDS];
            for (field, codes) in codes.chunks(WORDS).enumerate() {
                for (word, &code) in line.0.iter_mut().zip(codes) {
                    *word |= u16::from(code) << (field * width);
                }
            }
        }
    }
}
