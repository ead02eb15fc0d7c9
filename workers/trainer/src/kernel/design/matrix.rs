//! The values of the design matrix, and what a product with it is.

use std::borrow::Cow;

use wiresum_data::{Matrix, Shard, SparseMatrix};

use crate::Error;
use crate::kernel::simd::Isa;
use crate::kernel::sparse::columns::{ColumnUsage, drop_unused};
use crate::memory::filled;

/// The neighbouring columns that one shift and mask take from a packed line.
pub(super) const GROUP: usize = 32;

/// What a product makes of each value of the matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Power {
    Plain,
    Squared,
}

impl Power {
    #[inline(always)]
    pub(crate) fn of(self, value: f64) -> f64 {
        match self {
            Self::Plain => value,
            Self::Squared => value * value,
        }
    }
}

/// Multiplies by a matrix `X`. Each row and each column has a number for every output.
pub(crate) trait Operator {
    /// `of_rows = X · of_columns`.
    fn forward(&self, power: Power, of_columns: &[f64], of_rows: &mut [f64]) -> Result<(), Error>;

    /// `of_columns = Xᵀ · of_rows`.
    fn backward(&self, power: Power, of_rows: &[f64], of_columns: &mut [f64]) -> Result<(), Error>;
}

/// A shard's values, each less the *origin* of its column. Unused columns may be left out.
pub(crate) struct DesignMatrix<'a> {
    pub(super) isa: Isa,
    pub(super) shard: &'a Shard,
    pub outputs: usize,
    pub(super) columns: usize,
    /// Of a sparse shard, in this matrix's numbering.
    pub(super) indices: Cow<'a, [u32]>,
    /// The shard's number for each column, if some are left out.
    kept: Option<Vec<u32>>,
    /// One a column, padded to whole [`GROUP`]s. Empty while all are 0.
    pub(super) origins: Vec<f64>,
}

impl<'a> DesignMatrix<'a> {
    /// `usage` is that of a sparse shard.
    pub(crate) fn new(
        isa: Isa,
        shard: &'a Shard,
        usage: Option<ColumnUsage>,
        outputs: usize,
    ) -> Result<Self, Error> {
        let (indices, kept) = match (&shard.matrix, usage) {
            (Matrix::Sparse(sparse), Some(mut usage)) => {
                drop_unused(sparse, &mut usage.counts, usage.most_unused)?
            }
            (Matrix::Sparse(sparse), None) => (Cow::Borrowed(sparse.indices()), None),
            _ => (Cow::default(), None),
        };
        Ok(Self {
            isa,
            shard,
            outputs,
            columns: kept.as_ref().map_or(shard.matrix.columns(), Vec::len),
            indices,
            kept,
            origins: Vec::new(),
        })
    }

    #[cfg(feature = "gpu")]
    pub(crate) fn shard(&self) -> &'a Shard {
        self.shard
    }

    pub(crate) fn rows(&self) -> usize {
        self.shard.rows
    }

    pub(crate) fn columns(&self) -> usize {
        self.columns
    }

    /// The shard's number for a column.
    pub(crate) fn shard_column(&self, column: usize) -> usize {
        let kept = self.kept.as_ref();
        kept.map_or(column, |kept| kept[column] as usize)
    }

    pub(crate) fn origin(&self, column: usize) -> f64 {
        self.origins.get(column).copied().unwrap_or(0.0)
    }

    /// Every row must store a value in that column.
    pub(crate) fn set_origin(&mut self, column: usize, origin: f64) -> Result<(), Error> {
        if self.origins.is_empty() {
            self.origins = filled(self.columns.next_multiple_of(GROUP), 0.0)?;
        }
        self.origins[column] = origin;
        Ok(())
    }

    /// Whether every value is an `f32`.
    #[cfg(feature = "gpu")]
    pub(crate) fn fits_f32(&self) -> bool {
        // Two floats within a factor of two differ by a float.
        let is_f32 = |&origin: &f64| f64::from(origin as f32) == origin;
        self.shard.remainders.is_none() && self.origins.iter().all(is_f32)
    }

    /// The value that the shard stores at this place of its `values`, with its remainder.
    #[inline(always)]
    fn stored(&self, values: &[f32], at: usize) -> f64 {
        let remainders = self.shard.remainders.as_ref();
        f64::from(values[at]) + remainders.map_or(0.0, |remainders| remainders[at].into())
    }

    pub(crate) fn value(&self, row: usize, column: usize) -> f64 {
        let value = match &self.shard.matrix {
            Matrix::Dense(dense) => self.stored(dense.values(), row * dense.stride() + column),
            Matrix::Packed(packed) => packed.grids()[column].value(packed.code(row, column)),
            Matrix::Sparse(sparse) => {
                let (start, end) = (sparse.offsets()[row], sparse.offsets()[row + 1]);
                let place = self.indices[start..end].binary_search(&(column as u32));
                place.map_or(0.0, |place| self.stored(sparse.values(), start + place))
            }
        };
        value - self.origin(column)
    }

    #[inline(always)]
    pub(super) fn entries(
        &self,
        matrix: &SparseMatrix,
        row: usize,
        power: Power,
    ) -> impl Iterator<Item = (usize, f64)> {
        (matrix.offsets()[row]..matrix.offsets()[row + 1]).map(move |at| {
            let column = self.indices[at] as usize;
            let value = self.stored(matrix.values(), at) - self.origin(column);
            (column, power.of(value))
        })
    }

    /// Visits the stored values of a row, in the order of their columns.
    #[inline]
    pub(crate) fn for_each(&self, row: usize, mut visit: impl FnMut(usize, f64)) {
        match &self.shard.matrix {
            Matrix::Sparse(sparse) => self
                .entries(sparse, row, Power::Plain)
                .for_each(|(column, value)| visit(column, value)),
            _ => (0..self.columns).for_each(|column| visit(column, self.value(row, column))),
        }
    }
}
