//! The entry point: checks the job, picks the kernel and the loss, and runs the solver.

use std::time::Instant;

use wiresum_data::Matrix;

use crate::batching::{Plan, Size};
use crate::collectives::{Numbered, Timed, agree, all_succeed, gather};
use crate::kernel::simd::Isa;
use crate::kernel::{DenseKernel, Kernel, PackedKernel, SparseKernel};
use crate::loss::{Linear, Logistic, Poisson, Softmax, Svm};
use crate::parallel::data_parallel;
use crate::solver::{Job, solve};
use crate::{Epoch, Error, Exchange, Family, Input, Outcome, Parallel, Settings};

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
        isa = data_parallel::common_isa(exchange, isa, &input.shard.matrix)?;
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
    let shapes = gather(
        exchange,
        &[values_per_row as u64, input.shard.columns.end as u64],
    )?;
    let most = |field: usize| {
        shapes[field..]
            .iter()
            .step_by(2)
            .max()
            .map_or(0, |&most| most as usize)
    };
    let size = Size {
        rows,
        outputs,
        // A replica works through whole rows without waiting, as a lone rank does.
        ranks: if replicated { 1 } else { exchange.world_size() },
        values_per_row: most(0),
    };
    let job = Job {
        input,
        settings,
        plan: Plan::new(size, settings),
        features: most(1),
        outputs,
        pass_work: rows as f64 * (outputs * (most(0) + ROW_COST)) as f64
            / if replicated {
                exchange.world_size() as f64
            } else {
                1.0
            },
        isa,
        gpu_seat: settings.device.gpu_seat(exchange)?,
        replicated,
        began,
    };

    let outcome = match (&input.shard.matrix, job.gpu_seat) {
        #[cfg(feature = "gpu")]
        (matrix, Some(seat)) => with_kernel(exchange, &job, on_epoch, |_| {
            Ok(crate::kernel::gpu::GpuKernel::new(
                seat, isa, matrix, outputs, &job.plan,
            ))
        }),
        (Matrix::Dense(dense), _) => with_kernel(exchange, &job, on_epoch, |_| {
            Ok(DenseKernel::new(isa, dense, outputs))
        }),
        (Matrix::Packed(packed), _) => with_kernel(exchange, &job, on_epoch, |_| {
            Ok(PackedKernel::new(isa, packed, outputs))
        }),
        (Matrix::Sparse(sparse), _) => with_kernel(exchange, &job, on_epoch, |exchange| {
            let batch = job.plan.batch;
            if !replicated {
                return Ok(SparseKernel::new(isa, sparse, outputs, batch));
            }
            let usage = data_parallel::usage(exchange, sparse)?;
            Ok(SparseKernel::with_usage(isa, sparse, usage, outputs, batch))
        }),
    }?;
    Ok(Outcome {
        wait_seconds: exchange.take_seconds(),
        ..outcome
    })
}

/// `kernel` gives an outer error on every rank, and an inner one on this rank alone.
fn with_kernel<'e, K: Kernel>(
    exchange: &mut Timed<'e>,
    job: &Job<'_>,
    on_epoch: &mut dyn FnMut(&Epoch),
    kernel: impl FnOnce(&mut Timed<'e>) -> Result<Result<K, Error>, Error>,
) -> Result<Outcome, Error> {
    let kernel = |exchange: &mut Timed<'e>| {
        let mine = kernel(exchange)?;
        all_succeed(exchange, mine)
    };
    match job.settings.family {
        Family::Logistic => solve::<Logistic, _, _>(exchange, kernel, job, on_epoch),
        Family::Linear => solve::<Linear, _, _>(exchange, kernel, job, on_epoch),
        Family::Svm => solve::<Svm, _, _>(exchange, kernel, job, on_epoch),
        Family::Poisson => solve::<Poisson, _, _>(exchange, kernel, job, on_epoch),
        Family::Softmax => solve::<Softmax, _, _>(exchange, kernel, job, on_epoch),
    }
}
