//! What every solver knows about a run.

use std::time::Instant;

use wiresum_data::{Matrix, RowShare};

use super::problem::Problem;
use crate::batching::BatchPlan;
use crate::collectives::World;
use crate::kernel::ColumnUsage;
use crate::kernel::simd::Isa;
use crate::memory::filled;
use crate::parallel::data_parallel;
use crate::{Error, Input, Settings};

/// A run on which all ranks agree.
pub(crate) struct SolverContext<'a> {
    pub world: &'a World<'a>,
    pub input: &'a Input<'a>,
    pub settings: &'a Settings,
    pub problem: Problem<'a>,
    pub plan: BatchPlan,
    /// Of all ranks.
    pub features: usize,
    pub outputs: usize,
    /// The multiplications that take the busiest rank as long as a pass over the data.
    pub pass_work: f64,
    pub isa: Isa,
    /// This rank's number among those on its host that use a GPU, if it does.
    pub gpu_rank: Option<usize>,
    /// Whether several ranks hold all weights, and a share of the rows each.
    pub replicated: bool,
    /// This rank's rows.
    pub share: RowShare,
    pub began: Instant,
}

impl SolverContext<'_> {
    /// Fails on every rank if memory is short on any.
    pub(super) fn zeros<T: Clone + Default>(&self, length: usize) -> Result<Vec<T>, Error> {
        self.world.all_succeed(filled(length, T::default()))
    }

    /// Whether the ranks hold different columns.
    pub(super) fn splits_columns(&self) -> bool {
        !self.replicated && self.world.size > 1
    }

    /// Completes sums over this rank's columns.
    pub(super) fn sum_over_columns(&self, values: &mut [f64]) -> Result<(), Error> {
        match self.splits_columns() {
            true => self.world.allreduce_f64(values),
            false => Ok(()),
        }
    }

    /// Completes sums over this rank's rows.
    pub(super) fn sum_over_rows(&self, values: &mut [f64]) -> Result<(), Error> {
        match self.replicated {
            true => self.world.allreduce_f64(values),
            false => Ok(()),
        }
    }

    /// How the rows of the data set use this rank's columns, if the shard is sparse.
    pub(super) fn usage(&self) -> Result<Option<ColumnUsage>, Error> {
        match &self.input.shard.matrix {
            Matrix::Sparse(sparse) if self.replicated => {
                data_parallel::usage(self.world, sparse).map(Some)
            }
            Matrix::Sparse(sparse) => self.world.all_succeed(ColumnUsage::of(sparse).map(Some)),
            // Other ranks may store their columns in another way.
            _ if self.replicated => Ok(None),
            _ => self.world.all_succeed(Ok(None)),
        }
    }
}
