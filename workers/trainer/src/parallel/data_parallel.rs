//! What data parallelism needs before the solver starts.

use wiresum_data::{Matrix, SparseMatrix};
use zerocopy::transmute_mut;

use crate::Error;
use crate::collectives::World;
use crate::kernel::ColumnUsage;
use crate::kernel::simd::Isa;

/// The best instruction set that all ranks have. Copies of the weights stay equal only if all
/// ranks round alike, so they must also store their rows alike.
pub(crate) fn common_isa(world: &World, mine: Isa, matrix: &Matrix) -> Result<Isa, Error> {
    const SLOWEST_FIRST: [&str; 3] = ["portable", "avx2", "avx512"];
    let level = SLOWEST_FIRST.iter().position(|&name| name == mine.name());
    let storage = match matrix {
        Matrix::Sparse(_) => "sparse",
        _ => "dense",
    };
    world.check_equal(&[("the columns", format!("{} {storage}", matrix.columns()))])?;
    let least = world
        .allgather(&[level.unwrap_or(0) as u64])?
        .into_iter()
        .min();
    Isa::named(SLOWEST_FIRST[least.unwrap_or(0) as usize])
}

/// How the rows of all ranks together use the columns.
pub(crate) fn usage(world: &World, mine: &SparseMatrix) -> Result<ColumnUsage, Error> {
    let mut usage = world.all_succeed(ColumnUsage::of(mine))?;
    world.allreduce_chunked(transmute_mut!(usage.counts.as_mut_slice()))?;
    let all = world.allgather(&[usage.rows as u64, usage.longest as u64])?;
    let ranks = all.as_chunks::<2>().0.iter();
    usage.rows = ranks.clone().map(|[rows, _]| *rows as usize).sum();
    usage.longest = ranks
        .map(|[_, longest]| *longest as usize)
        .fold(0, usize::max);
    // An unused column would travel with every batch.
    usage.most_unused = mine.columns() / 64;
    Ok(usage)
}
