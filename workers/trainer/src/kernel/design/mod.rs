//! A shard as a design matrix in `f64`: the file's own numbers, and the two products with them.
//!
//! It holds no weights. Sums keep one order and nothing is fused, so every CPU gives the same bits.

mod dense;
mod matrix;
mod sparse;
#[cfg(test)]
pub(super) mod tests;

use wiresum_data::Matrix;

pub(crate) use matrix::{DesignMatrix, Operator, Power};

use super::simd::vectorised;
use crate::Error;

impl Operator for DesignMatrix<'_> {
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
