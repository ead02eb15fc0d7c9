//! Rounding features to a few bits as they are loaded, in two passes over the rows.
//!
//! The first finds each column's extent over all rows. The second rounds. A code follows from
//! the value, its column's extent and its place in the whole data set, so it is the same whichever
//! worker holds it.

use std::ops::{ControlFlow, Range};

use zerocopy::FromZeros;

use crate::bits::Bits;
use crate::matrix::Shard;
use crate::matrix::grid::{Extent, Grid, dither};
use crate::matrix::packed::PackedMatrix;
use crate::memory::{filled, zeroed};
use crate::row_partition::RowShare;
use crate::sink::RowSink;

/// The sink that finds where the values of some columns lie. It must see every row.
#[derive(Debug)]
pub struct ExtentSink {
    first_column: usize,
    rows: usize,
    pub(crate) columns: Vec<Extent>,
    /// Left zero for a file of `f32`s.
    spans: Vec<ColumnRange>,
}

/// Where the non-zeros of a column lie before they are rounded to `f32`, and the most that one
/// loses.
#[derive(Debug, Clone, Copy, FromZeros)]
struct ColumnRange {
    least: f64,
    most: f64,
    loss: f64,
}

impl ColumnRange {
    #[inline]
    fn add(&mut self, value: f64) {
        if value != 0.0 {
            let is_first = self.least == 0.0;
            self.least = if is_first {
                value
            } else {
                self.least.min(value)
            };
            self.most = if is_first {
                value
            } else {
                self.most.max(value)
            };
            self.loss = self.loss.max((value - f64::from(value as f32)).abs());
        }
    }

    fn size(self) -> f64 {
        self.least.abs().max(self.most.abs())
    }
}

impl ExtentSink {
    /// For these columns of a data set. `None` if memory is short.
    pub fn new(columns: Range<usize>) -> Option<ExtentSink> {
        Some(ExtentSink {
            first_column: columns.start,
            rows: 0,
            // The pages of columns that no row uses are never touched.
            columns: zeroed(columns.len())?,
            spans: zeroed(columns.len())?,
        })
    }

    /// The columns in which rounding to `f32`, which comes first, moves a value by more than half a
    /// level of 8 bits. Only the levels of dense data cover a column's zeros.
    pub(crate) fn too_fine(&self, is_dense: bool) -> impl Iterator<Item = usize> {
        /// Values closer than this share of their size differ by the noise of arithmetic.
        const NOISE: f64 = 1e-14;
        let columns = (self.first_column..).zip(self.spans.iter().zip(&self.columns));
        columns.filter_map(move |(column, (span, extent))| {
            let covers_zero = is_dense && (extent.nonzeros as usize) < self.rows;
            let range = span.most - span.least;
            let varies = range > NOISE * span.size() && span.size() >= f32::MIN_POSITIVE.into();
            (varies && !covers_zero && 2.0 * 255.0 * span.loss > range).then_some(column)
        })
    }

    /// The columns that lose something to `f32`, and lie wholly below its normal range.
    pub(crate) fn too_small(&self) -> impl Iterator<Item = usize> {
        let is_lost =
            |span: &ColumnRange| span.loss > 0.0 && span.size() < f32::MIN_POSITIVE.into();
        let columns = (self.first_column..).zip(&self.spans);
        columns.filter_map(move |(column, span)| is_lost(span).then_some(column))
    }

    /// The sink that packs the rows of `share`, out of the same columns of a dense data set.
    /// `None` if memory is short.
    ///
    /// # Panics
    /// If `bits` is 32.
    pub fn packer(self, bits: Bits, share: RowShare) -> Option<Packer> {
        assert_ne!(bits, Bits::FULL, "32 bits are not packed");
        let grids = grids(&self.columns, self.rows, bits)?;
        Some(Packer {
            values: filled(grids.len(), 0.0).ok()?,
            codes: filled(grids.len(), 0).ok()?,
            matrix: PackedMatrix::new(bits, share.count(self.rows), grids).ok()?,
            first_column: self.first_column,
            share,
            row: 0,
        })
    }

    /// Rounds the non-zeros of a shard of a sparse data set, which holds the rows of `share` and
    /// the same columns. They stay floats.
    ///
    /// # Panics
    /// If `bits` is 32.
    pub fn round_nonzeros(&self, bits: Bits, share: RowShare, shard: &mut Shard) {
        assert_ne!(bits, Bits::FULL, "32 bits are not rounded");
        (shard.bits, shard.remainders) = (bits, None);
        shard.matrix.map_nonzeros(|row, column, value| {
            let grid = Grid::of_nonzeros(self.columns[column], bits);
            let dither = dither(share.row(row), self.first_column + column);
            grid.value(grid.code(value, dither, bits)) as f32
        });
    }
}

impl RowSink for ExtentSink {
    fn value(&mut self, column: usize, value: f64) {
        self.columns[column].add(value as f32);
        self.spans[column].add(value);
    }

    fn run(&mut self, first: usize, values: &[f32]) {
        for (extent, &value) in self.columns[first..].iter_mut().zip(values) {
            extent.add(value);
        }
    }

    fn end_row(&mut self) -> ControlFlow<()> {
        self.rows += 1;
        ControlFlow::Continue(())
    }
}

/// The grids of columns of `rows` values. `None` if memory is short.
pub(crate) fn grids(extents: &[Extent], rows: usize, bits: Bits) -> Option<Vec<Grid>> {
    let mut grids = Vec::new();
    grids.try_reserve_exact(extents.len()).ok()?;
    let grid = |&extent| Grid::of_column(extent, rows, bits);
    grids.extend(extents.iter().map(grid));
    Some(grids)
}

/// The sink that rounds the rows of a share, and must be given only those.
#[derive(Debug)]
pub struct Packer {
    matrix: PackedMatrix,
    first_column: usize,
    share: RowShare,
    row: usize,
    values: Vec<f32>,
    codes: Vec<u8>,
}

impl Packer {
    /// The rounded rows.
    pub fn finish(self) -> Shard {
        Shard::new(self.first_column, self.matrix)
    }
}

impl RowSink for Packer {
    fn value(&mut self, column: usize, value: f64) {
        self.values[column] = value as f32;
    }

    fn run(&mut self, first: usize, values: &[f32]) {
        self.values[first..][..values.len()].copy_from_slice(values);
    }

    fn run_f64(&mut self, first: usize, values: &[f64]) {
        for (cell, &value) in self.values[first..].iter_mut().zip(values) {
            *cell = value as f32;
        }
    }

    fn end_row(&mut self) -> ControlFlow<()> {
        if self.row == self.matrix.rows() {
            return ControlFlow::Break(());
        }
        let (row, bits) = (self.share.row(self.row), self.matrix.bits());
        let cells = self.values.iter().zip(self.matrix.grids());
        for (column, (code, (&value, grid))) in self.codes.iter_mut().zip(cells).enumerate() {
            *code = grid.code(value, dither(row, self.first_column + column), bits);
        }
        self.matrix.set_row(self.row, &self.codes);
        self.values.fill(0.0);
        self.row += 1;
        ControlFlow::Continue(())
    }
}
