//! The entry point: checks the job, sizes the batches, and runs the solver.

use std::time::Instant;

use wiresum_data::{Matrix, RowShare};

use crate::batching::{BatchPlan, ProblemSize};
use crate::collectives::World;
use crate::error::ensure;
use crate::kernel::simd::Isa;
use crate::memory::check_room;

use crate::parallel::data_parallel;
use crate::solver::{Problem, SolverContext, solve};
use crate::{Communicator, Epoch, Error, Input, Outcome, Parallel, Settings};

/// A stored value of a sparse shard takes about as much time and cache as this many dense ones.
const SPARSE_COST: usize = 8;
/// A score takes about as much time beside its products as this many dense values.
const ROW_COST: usize = 64;
/// A dense value takes about as much time as this many packed ones.
const PACKED_GAIN: usize = 4;

/// Trains this rank's part of a model. Every rank of the job calls it, with its own shard.
///
/// `on_epoch` is called once for each epoch, in order. An epoch's objective is measured during the
/// next one, so the call comes that much later.
///
/// The variable `WIRESUM_KERNEL` (`avx512`, `avx2` or `portable`) overrides the choice of kernel.
pub fn train(
    communicator: &mut impl Communicator,
    input: &Input<'_>,
    settings: &Settings,
    mut on_epoch: impl FnMut(&Epoch),
) -> Result<Outcome, Error> {
    World::with(communicator, |world| {
        train_in(world, input, settings, &mut on_epoch)
    })
}

fn train_in(
    world: &World,
    input: &Input<'_>,
    settings: &Settings,
    on_epoch: &mut dyn FnMut(&Epoch),
) -> Result<Outcome, Error> {
    let replicated = input.parallel == Parallel::Data && world.size > 1;
    let share = match replicated {
        true => RowShare::new(world.rank, world.size),
        false => RowShare::ALL,
    };
    input.check_ranks_agree(world, settings)?;
    let (features, values_per_row) = gather_shapes(world, input)?;
    let mut isa = world.all_succeed(input.validate(settings, share).and(Isa::from_env()))?;
    if replicated {
        isa = data_parallel::common_isa(world, isa, &input.shard.matrix)?;
    }
    // The ranks have just met, so the time that any took to load is not counted.
    let began = Instant::now();
    world.take_seconds();

    let rows = input.targets.rows();
    let outputs = settings.family.outputs(input.targets.classes());
    // The passes over the targets take minutes where the residuals would not fit.
    world.all_succeed(check_room(rows.saturating_mul(outputs)))?;
    let replicas = if replicated { world.size } else { 1 };
    let size = ProblemSize {
        rows,
        outputs,
        // A replica works through whole rows without waiting, as a lone rank does.
        ranks: world.size / replicas,
        values_per_row,
    };
    let job = SolverContext {
        world,
        input,
        settings,
        problem: Problem::new(input.targets, settings, outputs),
        plan: BatchPlan::new(size, settings),
        features,
        outputs,
        pass_work: rows as f64 * (outputs * (values_per_row + ROW_COST)) as f64 / replicas as f64,
        isa,
        gpu_rank: settings.device.gpu_rank(world)?,
        replicated,
        share,
        began,
    };
    solve(&job, on_epoch)
}

/// The features of all ranks, and the work of a row on the busiest. Fails if the ranks' columns
/// overlap or leave a gap.
fn gather_shapes(world: &World, input: &Input<'_>) -> Result<(usize, usize), Error> {
    let values_per_row = match &input.shard.matrix {
        Matrix::Dense(dense) => dense.stride(),
        Matrix::Sparse(sparse) => (SPARSE_COST * sparse.nonzeros()).div_ceil(sparse.rows().max(1)),
        Matrix::Packed(packed) => packed.columns().div_ceil(PACKED_GAIN),
    };
    let columns = &input.shard.columns;
    let mine = [columns.start, columns.end, values_per_row].map(|word| word as u64);
    let (mut next, mut features, mut busiest) = (0, 0, 0);
    for (rank, &[start, end, values]) in world.allgather(&mine)?.as_chunks().0.iter().enumerate() {
        if input.parallel == Parallel::Model && start < end {
            ensure!(
                start == next,
                "rank {rank} holds columns {start}..{end}, but the ranks before it end at {next}; \
                 give every rank the same files and options"
            );
            next = end;
        }
        (features, busiest) = (end.max(features), values.max(busiest));
    }
    Ok((features as usize, busiest as usize))
}
