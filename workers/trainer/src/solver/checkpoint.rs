//! The outer layer of a checkpoint, which is fixed for good and the same for every solver: the
//! history, the best and the last model, and the rows' residuals. The solver's own state follows.

use zerocopy::{FromBytes, IntoBytes};

use super::context::SolverContext;
use super::run_options::options;
use super::traits::{RunState, StopReason};
use crate::archive::StateVisitor;
use crate::checkpoint::{Header, InnerState, Loader, Saver};
use crate::kernel::WeightSet;
use crate::{Coefficients, Epoch, Error};

/// The models, in their order.
pub(super) const MODELS: [WeightSet; 2] = [WeightSet::Best, WeightSet::Live];

/// This run's header, with no epochs and no inner state yet.
pub(super) fn header(job: &SolverContext<'_>) -> Header {
    Header {
        options: options(job.input, job.settings),
        epochs: 0,
        seconds: 0.0,
        converged: false,
        rows: job.input.targets.rows(),
        features: job.features,
        outputs: job.outputs,
        residual_unit: job.problem.residual_unit(),
        inner: InnerState::default(),
    }
}

/// Starts a checkpoint, up to its models.
pub(super) fn begin<'a>(
    job: &SolverContext<'a>,
    header: &Header,
    inner: InnerState,
    run_state: &RunState,
) -> Saver<'a> {
    let header = Header {
        epochs: run_state.epochs,
        seconds: run_state.seconds,
        converged: run_state.stop == Some(StopReason::Converged),
        inner,
        ..header.clone()
    };
    let mut saver = Saver::begin(job.world, job.input.checkpoints, &header);
    let point = |epoch: &Epoch| [epoch.seconds, epoch.objective];
    let mut history: Vec<_> = run_state.history.iter().map(point).collect();
    saver.write(|state| state.value(&mut *history));
    saver
}

/// The walk over a model's outputs × features weights, of which this rank has `mine`.
pub(super) fn weights_of<T: FromBytes + IntoBytes>(
    job: &SolverContext<'_>,
    mine: &mut [T],
) -> impl FnMut(&mut StateVisitor<'_>) {
    let (outputs, features, columns) = (job.outputs, job.features, job.input.shard.columns.clone());
    move |state| {
        for output in 0..outputs {
            state.skip(columns.start * size_of::<T>());
            state.value(&mut mine[output * columns.len()..][..columns.len()]);
            state.skip((features - columns.end) * size_of::<T>());
        }
    }
}

pub(super) fn save_weights<T: FromBytes + IntoBytes>(
    saver: &mut Saver<'_>,
    job: &SolverContext<'_>,
    mine: &mut [T],
) -> Result<(), Error> {
    match job.replicated {
        true => saver.write(weights_of(job, mine)),
        false => saver.collect(weights_of(job, mine))?,
    }
    Ok(())
}

pub(super) fn save_model(
    saver: &mut Saver<'_>,
    job: &SolverContext<'_>,
    bias: &mut [f64],
    mut weights: Vec<f32>,
) -> Result<(), Error> {
    saver.write(|state| state.value(bias));
    save_weights(saver, job, &mut weights)
}

/// A replica's `residuals` are zero for the rows of the others.
pub(super) fn save_residuals(
    saver: &mut Saver<'_>,
    job: &SolverContext<'_>,
    residuals: &mut [f32],
) -> Result<(), Error> {
    let visit = |state: &mut StateVisitor<'_>| state.value(residuals);
    match job.replicated {
        true => saver.collect(visit)?,
        false => saver.write(visit),
    }
    Ok(())
}

pub(super) fn model_bytes(job: &SolverContext<'_>) -> usize {
    job.outputs * (size_of::<f64>() + job.features * size_of::<f32>())
}

pub(super) fn residual_bytes(job: &SolverContext<'_>) -> usize {
    job.outputs * job.input.targets.rows() * size_of::<f32>()
}

pub(super) fn load_model(
    loader: &mut Loader<'_>,
    job: &SolverContext<'_>,
) -> Result<Coefficients, Error> {
    let mut weights = job.zeros::<f32>(job.outputs * job.input.shard.columns.len())?;
    let mut bias = vec![0.0; job.outputs];
    loader.read(|state| state.value(&mut *bias))?;
    loader.read(weights_of(job, &mut weights))?;
    let weights = weights.into_iter().map(f64::from).collect();
    Ok(Coefficients { weights, bias })
}

/// A checkpoint that has been read up to its models.
pub(super) struct ResumedCheckpoint<'a> {
    pub loader: Loader<'a>,
    pub header: Header,
}

impl<'a> ResumedCheckpoint<'a> {
    /// Every rank calls it. `None` if there is no checkpoint to resume.
    pub(super) fn open(
        job: &SolverContext<'a>,
        now: &Header,
    ) -> Result<Option<(Self, RunState)>, Error> {
        let opened = Loader::begin(job.world, job.input.checkpoints, now, job.settings.epochs)?;
        let Some((mut loader, header)) = opened else {
            return Ok(None);
        };
        let mut history = job.zeros::<[f64; 2]>(header.epochs - 1)?;
        loader.read(|state| state.value(&mut *history))?;
        let point = |(epoch, [seconds, objective]): (usize, [f64; 2])| Epoch {
            epoch,
            seconds,
            objective,
        };
        let run_state = RunState {
            epochs: header.epochs,
            seconds: header.seconds,
            stop: header.converged.then_some(StopReason::Converged),
            history: (1..).zip(history).map(point).collect(),
        };
        Ok(Some((Self { loader, header }, run_state)))
    }

    /// Tells the user, given the inner state that this run would write.
    pub(super) fn announce(&self, job: &SolverContext<'_>, now: &InnerState) {
        let caveat = match self.header.inner == *now {
            true => "",
            false => "; workers, kernels or release differ, so the last digits will too",
        };
        if let Some(store) = job.input.checkpoints {
            let (path, epochs) = (store.path().display(), self.header.epochs);
            tracing::info!("resuming from {path} after epoch {epochs}{caveat}");
        }
    }
}
