//! The ways a shard's values are stored.

pub(crate) mod grid;
pub(crate) mod packed;

use std::collections::TryReserveError;
use std::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::bits::Bits;
use crate::memory::filled;
use packed::PackedMatrix;

/// Some columns of every row of a data set: what one worker holds.
#[derive(Debug, Clone, PartialEq)]
pub struct Shard {
    /// The number of rows.
    pub rows: usize,
    /// Which of the data set's columns these are. Empty when workers outnumber features.
    pub columns: Range<usize>,
    /// The values. Its column 0 is the data set's column `columns.start`.
    pub matrix: Matrix,
    /// The precision that the values were rounded to.
    pub bits: Bits,
    /// What rounding to `f32` took from each value, laid out as [`DenseMatrix::values`] or
    /// [`SparseMatrix::values`]. The two add up, in `f64`, to 48 bits of the file's number. `None`
    /// if nothing above the [tolerance](crate::Source::rounding_tolerance) was lost, and with fewer
    /// than 32 `bits`.
    pub remainders: Option<Vec<f32>>,
}

impl Shard {
    /// A shard whose first column is the data set's column `first_column`.
    pub fn new(first_column: usize, matrix: impl Into<Matrix>) -> Shard {
        let matrix = matrix.into();
        Shard {
            rows: matrix.rows(),
            columns: first_column..first_column + matrix.columns(),
            bits: match &matrix {
                Matrix::Packed(packed) => packed.bits(),
                _ => Bits::FULL,
            },
            matrix,
            remainders: None,
        }
    }
}

/// A matrix, stored in the way that suits its density and precision.
#[derive(Debug, Clone, PartialEq)]
pub enum Matrix {
    /// Every value is stored.
    Dense(DenseMatrix),
    /// Only the non-zeros are stored.
    Sparse(SparseMatrix),
    /// Every value is stored, in a few bits.
    Packed(PackedMatrix),
}

impl Matrix {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        match self {
            Matrix::Dense(dense) => dense.rows(),
            Matrix::Sparse(sparse) => sparse.rows(),
            Matrix::Packed(packed) => packed.rows(),
        }
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        match self {
            Matrix::Dense(dense) => dense.columns(),
            Matrix::Sparse(sparse) => sparse.columns(),
            Matrix::Packed(packed) => packed.columns(),
        }
    }

    /// Calls `visit` with the column and value of each non-zero of a row, in column order.
    pub fn for_each_nonzero(&self, row: usize, mut visit: impl FnMut(usize, f32)) {
        let mut visit = |column, value| {
            if value != 0.0 {
                visit(column, value);
            }
        };
        match self {
            Matrix::Dense(dense) => {
                for (column, &value) in dense.row(row).iter().enumerate() {
                    visit(column, value);
                }
            }
            Matrix::Sparse(sparse) => {
                let (indices, values) = sparse.row(row);
                for (&column, &value) in indices.iter().zip(values) {
                    visit(column as usize, value);
                }
            }
            Matrix::Packed(packed) => {
                (0..packed.columns()).for_each(|column| visit(column, packed.value(row, column)));
            }
        }
    }

    /// Replaces each non-zero float with `map(row, column, value)`.
    pub(crate) fn map_nonzeros(&mut self, map: impl Fn(usize, usize, f32) -> f32) {
        let map = |row, column, value: &mut f32| {
            if *value != 0.0 {
                *value = map(row, column, *value);
            }
        };
        for row in 0..self.rows() {
            match self {
                Matrix::Dense(dense) => {
                    for (column, value) in dense.row_mut(row).iter_mut().enumerate() {
                        map(row, column, value);
                    }
                }
                Matrix::Sparse(sparse) => {
                    for at in sparse.offsets[row]..sparse.offsets[row + 1] {
                        map(row, sparse.indices[at] as usize, &mut sparse.values[at]);
                    }
                }
                Matrix::Packed(_) => {}
            }
        }
    }
}

impl From<DenseMatrix> for Matrix {
    fn from(dense: DenseMatrix) -> Matrix {
        Matrix::Dense(dense)
    }
}

impl From<SparseMatrix> for Matrix {
    fn from(sparse: SparseMatrix) -> Matrix {
        Matrix::Sparse(sparse)
    }
}

impl From<PackedMatrix> for Matrix {
    fn from(packed: PackedMatrix) -> Matrix {
        Matrix::Packed(packed)
    }
}

/// Rows of a [`DenseMatrix`] are padded to a multiple of this many values: one cache line.
pub const LANES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(64))]
struct CacheLine([f32; LANES]);

/// A row-major matrix. Each row starts on a 64-byte boundary and is padded with zeros.
#[derive(Debug, Clone, PartialEq)]
pub struct DenseMatrix {
    rows: usize,
    columns: usize,
    lines: Vec<CacheLine>,
}

impl DenseMatrix {
    /// A matrix of zeros, to be filled through [`row_mut`](Self::row_mut).
    pub fn zeros(rows: usize, columns: usize) -> Result<DenseMatrix, TryReserveError> {
        let count = rows.saturating_mul(columns.div_ceil(LANES));
        let lines = filled(count, CacheLine([0.0; LANES]))?;
        Ok(DenseMatrix {
            rows,
            columns,
            lines,
        })
    }

    /// A matrix of `value(row, column)`, called in row-major order.
    pub fn from_fn(
        rows: usize,
        columns: usize,
        mut value: impl FnMut(usize, usize) -> f32,
    ) -> Result<DenseMatrix, TryReserveError> {
        let mut matrix = DenseMatrix::zeros(rows, columns)?;
        for row in 0..rows {
            for (column, cell) in matrix.row_mut(row).iter_mut().enumerate() {
                *cell = value(row, column);
            }
        }
        Ok(matrix)
    }

    /// The number of rows.
    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns, padding excluded.
    #[inline]
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The distance between rows, in values: `columns` rounded up to a multiple of [`LANES`].
    #[inline]
    pub fn stride(&self) -> usize {
        self.columns.next_multiple_of(LANES)
    }

    /// All `rows × stride` values.
    #[inline]
    pub fn values(&self) -> &[f32] {
        let lines: &[[f32; LANES]] = zerocopy::transmute_ref!(self.lines.as_slice());
        lines.as_flattened()
    }

    /// One row with its padding: `stride` values.
    #[inline]
    pub fn padded_row(&self, row: usize) -> &[f32] {
        &self.values()[row * self.stride()..][..self.stride()]
    }

    /// One row: `columns` values.
    #[inline]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.padded_row(row)[..self.columns]
    }

    /// One row to write to. The padding is out of reach, so it stays zero.
    #[inline]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let start = row * self.stride();
        let lines: &mut [[f32; LANES]] = zerocopy::transmute_mut!(self.lines.as_mut_slice());
        &mut lines.as_flattened_mut()[start..][..self.columns]
    }
}

/// A matrix in compressed sparse rows.
///
/// The indices of a row increase strictly and are below `columns`. Kernels may rely on that.
#[derive(Debug, Clone, PartialEq)]
pub struct SparseMatrix {
    columns: usize,
    offsets: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<f32>,
}

impl SparseMatrix {
    /// A matrix with no rows yet, and room for `rows` rows that hold `nonzeros` values in all.
    pub fn with_capacity(
        rows: usize,
        columns: usize,
        nonzeros: usize,
    ) -> Result<SparseMatrix, TryReserveError> {
        let mut matrix = SparseMatrix {
            columns,
            offsets: vec![0],
            indices: Vec::new(),
            values: Vec::new(),
        };
        matrix.offsets.try_reserve_exact(rows)?;
        matrix.indices.try_reserve_exact(nonzeros)?;
        matrix.values.try_reserve_exact(nonzeros)?;
        Ok(matrix)
    }

    /// Appends a row of `(column, value)` pairs.
    ///
    /// # Panics
    /// If the columns do not increase strictly, or one is out of range.
    pub fn push_row(&mut self, entries: impl IntoIterator<Item = (u32, f32)>) {
        let mut next = 0;
        for (index, value) in entries {
            assert!(
                (next..self.columns).contains(&(index as usize)),
                "column {index} is out of order or out of range"
            );
            next = index as usize + 1;
            self.indices.push(index);
            self.values.push(value);
        }
        self.offsets.push(self.indices.len());
    }

    /// The number of rows.
    #[inline]
    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The number of columns.
    #[inline]
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The number of stored values.
    #[inline]
    pub fn nonzeros(&self) -> usize {
        self.values.len()
    }

    /// The columns and values of one row.
    #[inline]
    pub fn row(&self, row: usize) -> (&[u32], &[f32]) {
        let span = self.offsets[row]..self.offsets[row + 1];
        (&self.indices[span.clone()], &self.values[span])
    }

    /// Where each row starts in [`indices`](Self::indices), and where the last one ends.
    #[inline]
    pub fn offsets(&self) -> &[usize] {
        &self.offsets
    }

    /// The column of every stored value, row after row.
    #[inline]
    pub fn indices(&self) -> &[u32] {
        &self.indices
    }

    /// Every stored value, row after row.
    #[inline]
    pub fn values(&self) -> &[f32] {
        &self.values
    }
}
