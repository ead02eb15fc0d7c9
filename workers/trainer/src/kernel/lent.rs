//! The CPU kernels for a caller that chooses the centres, the scales and the mean gradient itself.

use wiresum_data::Matrix;

use super::Kernel;
use super::dense::DenseKernel;
use super::simd::Isa;
use super::sparse::SparseKernel;
use super::sparse::columns::Usage;
use super::weight_table::*;
use crate::Error;

pub(crate) type Lent<'a> = Box<dyn Kernel<Weights = Table> + Send + 'a>;

/// A kernel whose every step moves every column, even one that `matrix` never uses.
pub(crate) fn lend<'a>(
    matrix: &'a Matrix,
    outputs: usize,
    centres: &[f32],
    scales: &[f32],
) -> Result<Lent<'a>, Error> {
    let isa = Isa::from_env()?;
    match matrix {
        Matrix::Dense(dense) => {
            let mut kernel = DenseKernel::new(isa, dense, outputs)?;
            kernel.adopt(centres, scales);
            Ok(Box::new(kernel))
        }
        Matrix::Sparse(sparse) => {
            // As if one more row used every column, and all rows made one batch: none is rare.
            let mut usage = Usage::of(sparse)?;
            usage.counts.iter_mut().for_each(|count| *count += 1);
            usage.rows += 1;
            let batch = usage.rows;
            let mut kernel = SparseKernel::with_usage(isa, sparse, usage, outputs, batch)?;
            kernel.table.adopt(centres, scales);
            kernel.note_centres();
            Ok(Box::new(kernel))
        }
        Matrix::Packed(_) => Err(Error::Invalid(
            "local steps need the features at 32 bits".into(),
        )),
    }
}

impl Table {
    /// For a table in which every column is centred.
    pub(super) fn adopt(&mut self, centres: &[f32], scales: &[f32]) {
        for index in 0..self.centred.len() {
            let Centred { column, centre } = self.centred[index];
            let column = column as usize;
            *self.at(column, centre) = centres[column];
            *self.at(column, SCALE) = scales[column];
        }
    }

    /// Visits each weight with its place in outputs × columns, its scale and its mean gradient.
    #[inline]
    pub(crate) fn for_each_weight(
        &mut self,
        mut visit: impl FnMut(usize, f32, &mut f32, &mut f32),
    ) {
        let (columns, outputs) = (self.columns, self.outputs);
        let (across, along) = (self.column_stride, self.field_stride);
        let values = self.values_mut();
        for output in 0..outputs {
            let [live, mean] = [LIVE, MEAN_GRADIENT].map(|which| field(output, which) * along);
            for column in 0..columns {
                let fields = &mut values[column * across..];
                let (head, tail) = fields.split_at_mut(mean);
                let scale = head[SCALE * along];
                visit(
                    output * columns + column,
                    scale,
                    &mut head[live],
                    &mut tail[0],
                );
            }
        }
    }
}
