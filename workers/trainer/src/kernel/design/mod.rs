//! A shard as a design matrix in `f64`: the file's own numbers, and the two products with them.
//!
//! It holds no weights. Sums keep one order and nothing is fused, so every CPU gives the same bits.

mod dense;
mod sparse;
#[cfg(test)]
pub(super) mod tests;

use std::borrow::Cow;

use wiresum_data::{Matrix, Shard};

use super::simd::{Isa, vectorised};
use super::sparse::columns::{Usage, drop_unused};
use crate::Error;
use crate::memory::filled;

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
pub(crate) struct Design<'a> {
    isa: Isa,
    shard: &'a Shard,
    outputs: usize,
    columns: usize,
    /// Of a sparse shard, in this matrix's numbering.
    indices: Cow<'a, [u32]>,
    /// The shard's number for each column, if some are left out.
    kept: Option<Vec<u32>>,
    /// One a column, padded to whole [`dense::GROUP`]s. Empty while all are 0.
    origins: Vec<f64>,
}

impl<'a> Design<'a> {
    /// `usage` is that of a sparse shard.
    pub(crate) fn new(
        isa: Isa,
        shard: &'a Shard,
        usage: Option<Usage>,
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
            self.origins = filled(self.columns.next_multiple_of(dense::GROUP), 0.0)?;
        }
        self.origins[column] = origin;
        Ok(())
    }

    /// A copy on the GPU of this seat, if that can multiply by it.
    #[cfg_attr(not(feature = "gpu"), expect(unused_variables))]
    pub(crate) fn on_gpu(&self, seat: usize) -> Result<Option<Box<dyn Operator>>, Error> {
        #[cfg(feature = "gpu")]
        if let Some(copy) = super::gpu::GpuOperator::new(seat, self, self.outputs)? {
            return Ok(Some(Box::new(copy)));
        }
        Ok(None)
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

    /// Visits the stored values of a row, in the order of their columns.
    #[inline]
    pub(crate) fn for_each(&self, row: usize, mut visit: impl FnMut(usize, f64)) {
        match &self.shard.matrix {
            Matrix::Sparse(sparse) => sparse::entries(self, sparse, row, Power::Plain)
                .for_each(|(column, value)| visit(column, value)),
            _ => (0..self.columns).for_each(|column| visit(column, self.value(row, column))),
        }
    }
}

impl Operator for Design<'_> {
    fn forward(&self, power: Power, of_columns: &[f64], of_rows: &mut [f64]) -> Result<(), Error> {
        of_rows.fill(0.0);
        vectorised!(self.isa, {
            match &self.shard.matrix {
                Matrix::Sparse(rows) => sparse::forward(self, rows, power, of_columns, of_rows),
                _ => dense::forward(self, power, of_columns, of_rows)?,
            }
            Ok(())
        })
    }

    fn backward(&self, power: Power, of_rows: &[f64], of_columns: &mut [f64]) -> Result<(), Error> {
        of_columns.fill(0.0);
        vectorised!(self.isa, {
            match &self.shard.matrix {
                Matrix::Sparse(rows) => sparse::backward(self, rows, power, of_rows, of_columns),
                _ => dense::backward(self, power, of_rows, of_columns)?,
            }
            Ok(())
        })
    }
}
