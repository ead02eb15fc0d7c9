//! The entry point: checks the job, picks the kernel and the loss, and runs the solver.

use std::time::Instant;

use wiresum_data::Matrix;

use crate::agreement::{agree, all_succeed};
use crate::exchange::gather;
use crate::kernel::simd::Isa;
use crate::kernel::{DenseKernel, Kernel, PackedKernel, SparseKernel};
use crate::loss::{Linear, Logistic, Poisson, Softmax, Svm};
use crate::plan::{Plan, Size};
use crate::solver::{Job, solve};
use crate::waiting::{Numbered, Timed};
use crate::{Epoch, Error, Exchange, Family, Input, Outcome, Parallel, Settings, parallel};

/// A stored value of a sparse shard takes about as much time and cache as this many dense ones.
const SPARSE_COST: usize = 8;
/// A dense value takes about as much time as this many packed ones.
const PACKED_GAIN: usize = 4;

/// Trains this rank's part of a model. Every rank of the job calls it, with its own shard.
///
/// `on_epoch` is called once for each epoch, in order. An epoch's objective is measured during the
/// next one, so the call comes that much later.
///
/// The variable `WIRESUM_KERNEL` (`avx512`, `avx2` or `portable`) overrides the choice of kernel.
pub fn train(
    exchange: &mut impl Exchange,
    input: &Input<'_>,
    settings: &Settings,
    mut on_epoch: impl FnMut(&Epoch),
) -> Result<Outcome, Error> {
    let exchange = &mut Numbered::new(exchange);
    train_over(&mut Timed::new(exchange), input, settings, &mut on_epoch)
}

fn train_over(
    exchange: &mut Timed<'_>,
    input: &Input<'_>,
    settings: &Settings,
    on_epoch: &mut dyn FnMut(&Epoch),
) -> Result<Outcome, Error> {
    let valid = input.validate(settings, input.parallel.rows(exchange));
    let mut isa = agree(exchange, input, settings, valid.and(Isa::from_env()))?;
    let replicated = input.parallel == Parallel::Data && exchange.world_size() > 1;
    if replicated {
        isa = parallel::common_isa(exchange, isa, &input.shard.matrix)?;
    }
    // The ranks have just met, so the time that any took to load is not counted.
    let began = Instant::now();
    exchange.take_seconds();

    let (rows, outputs) = (
        input.targets.rows(),
        settings.family.outputs(input.targets.classes()),
    );
    let values_per_row = match &input.shard.matrix {
        Matrix::Dense(dense) => dense.stride(),
        Matrix::Sparse(sparse) => (SPARSE_COST * sparse.nonzeros()).div_ceil(sparse.rows().max(1)),
        Matrix::Packed(packed) => packed.columns().div_ceil(PACKED_GAIN),
    };
    let most = gather(exchange, &[values_per_row as u64])?
        .into_iter()
        .max();
    let size = Size {
        rows,
        outputs,
        // A replica works through whole rows without waiting, as a lone rank does.
        ranks: if replicated { 1 } else { exchange.world_size() },
        values_per_row: most.unwrap_or(0) as usize,
    };
    let job = Job {
        input,
        settings,
        plan: Plan::new(size, settings),
        outputs,
        isa,
        replicated,
        began,
    };

    #[cfg_attr(not(feature = "gpu"), expect(unused_variables))]
    let seat = settings.device.gpu_seat(exchange)?;
    let outcome = match &input.shard.matrix {
        #[cfg(feature = "gpu")]
        matrix if seat.is_some() => with_kernel(
            exchange,
            crate::kernel::gpu::GpuKernel::new(seat.unwrap_or(0), isa, matrix, outputs, &job.plan),
            &job,
            on_epoch,
        ),
        Matrix::Dense(dense) => with_kernel(
            exchange,
            DenseKernel::new(isa, dense, outputs),
            &job,
            on_epoch,
        ),
        Matrix::Sparse(sparse) if replicated => {
            let usage = parallel::usage(exchange, sparse)?;
            let kernel = SparseKernel::with_usage(isa, sparse, usage, outputs, job.plan.batch);
            with_kernel(exchange, kernel, &job, on_epoch)
        }
        Matrix::Packed(packed) => with_kernel(
            exchange,
            PackedKernel::new(isa, packed, outputs),
            &job,
            on_epoch,
        ),
        Matrix::Sparse(sparse) => with_kernel(
            exchange,
            SparseKernel::new(isa, sparse, outputs, job.plan.batch),
            &job,
            on_epoch,
        ),
    }?;
    Ok(Outcome {
        wait_seconds: exchange.take_seconds(),
        ..outcome
    })
}

fn with_kernel(
    exchange: &mut Timed<'_>,
    kernel: Result<impl Kernel, Error>,
    job: &Job<'_>,
    on_epoch: &mut dyn FnMut(&Epoch),
) -> Result<Outcome, Error> {
    let kernel = all_succeed(exchange, kernel)?;
    match job.settings.family {
        Family::Logistic => solve::<Logistic>(exchange, kernel, job, on_epoch),
        Family::Linear => solve::<Linear>(exchange, kernel, job, on_epoch),
        Family::Svm => solve::<Svm>(exchange, kernel, job, on_epoch),
        Family::Poisson => solve::<Poisson>(exchange, kernel, job, on_epoch),
        Family::Softmax => solve::<Softmax>(exchange, kernel, job, on_epoch),
    }
}
