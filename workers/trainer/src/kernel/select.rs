//! Picks the kernel that suits a shard and a device.

use wiresum_data::Matrix;

#[cfg(feature = "gpu")]
use super::gpu::GpuOperator;

use super::dense::DenseKernel;
use super::design::{DesignMatrix, Operator};
use super::packed::PackedKernel;
use super::simd::Isa;
use super::sparse::SparseKernel;
use super::sparse::columns::ColumnUsage;
use super::traits::{KernelAndTable, boxed};
use crate::Error;

/// `usage` is that of a sparse shard.
pub(crate) fn cpu_kernel(
    isa: Isa,
    matrix: &Matrix,
    usage: Option<ColumnUsage>,
    outputs: usize,
    batch: usize,
) -> Result<KernelAndTable<'_>, Error> {
    match matrix {
        Matrix::Dense(dense) => DenseKernel::new(isa, dense, outputs).map(boxed),
        Matrix::Packed(packed) => PackedKernel::new(isa, packed, outputs).map(boxed),
        Matrix::Sparse(sparse) => {
            let usage = usage.map_or_else(|| ColumnUsage::of(sparse), Ok)?;
            SparseKernel::with_usage(isa, sparse, usage, outputs, batch).map(boxed)
        }
    }
}

/// A copy of the design matrix on the GPU of this rank, if that can multiply by it.
#[cfg_attr(not(feature = "gpu"), expect(unused_variables))]
pub(crate) fn gpu_operator(
    gpu_rank: usize,
    design: &DesignMatrix<'_>,
) -> Result<Option<Box<dyn Operator>>, Error> {
    #[cfg(feature = "gpu")]
    if let Some(copy) = GpuOperator::new(gpu_rank, design, design.outputs)? {
        return Ok(Some(Box::new(copy)));
    }
    Ok(None)
}

/// A CPU kernel for a caller that chooses the centres, the scales and the mean gradient itself.
/// Its every step moves every column, even one that `matrix` never uses.
pub(crate) fn fixed_scale_kernel<'a>(
    matrix: &'a Matrix,
    outputs: usize,
    centres: &[f32],
    scales: &[f32],
) -> Result<KernelAndTable<'a>, Error> {
    let isa = Isa::from_env()?;
    match matrix {
        Matrix::Dense(dense) => {
            let (mut kernel, mut table) = DenseKernel::new(isa, dense, outputs)?;
            table.adopt(centres, scales);
            kernel.adopt(centres, scales);
            Ok((Box::new(kernel), table))
        }
        Matrix::Sparse(sparse) => {
            // As if one more row used every column, and all rows made one batch: none is rare.
            let mut usage = ColumnUsage::of(sparse)?;
            usage.counts.iter_mut().for_each(|count| *count += 1);
            usage.rows += 1;
            let batch = usage.rows;
            let (mut kernel, mut table) =
                SparseKernel::with_usage(isa, sparse, usage, outputs, batch)?;
            table.adopt(centres, scales);
            kernel.note_centres(&table);
            Ok((Box::new(kernel), table))
        }
        Matrix::Packed(_) => Err(Error::usage("local steps need the features at 32 bits")),
    }
}
