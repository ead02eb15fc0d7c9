//! Newton's method in a checkpoint. Its inner layer is the point in `f64`, which suits any layout.

use twox_hash::XxHash3_64;
use zerocopy::IntoBytes;

use super::state::Newton;
use crate::Error;
use crate::archive::StateVisitor;
use crate::checkpoint::{Header, InnerState};
use crate::solver::checkpoint::{self, ResumedCheckpoint};
use crate::solver::traits::RunState;

/// Raise it with any change to [`State`](super::state::State), to the origins, or to what they
/// mean. Those of SAGA stay below 1,000.
pub(in crate::solver) const REVISION: u64 = 1001;

impl Newton<'_> {
    fn inner(&mut self) -> Result<InnerState, Error> {
        let job = self.objective.job;
        let on_gpu = self.objective.accelerator.is_some();
        let mine = [job.input.shard.columns.end as u64, on_gpu.into()];
        let layout = self.objective.job.world.allgather(&mine)?;
        let numbers = [job.outputs, job.outputs * job.features];
        let [bias, weights] = numbers.map(|count| count * size_of::<f64>());
        Ok(InnerState {
            revision: REVISION,
            layout: XxHash3_64::oneshot(layout.as_bytes()),
            lengths: vec![size_of_val(&self.state) + bias, weights],
        })
    }

    pub(super) fn write_checkpoint(
        &mut self,
        header: &Header,
        run_state: &RunState,
    ) -> Result<(), Error> {
        let (job, inner) = (self.objective.job, self.inner()?);
        let objective = &self.objective;
        let mut saver = checkpoint::begin(job, header, inner, run_state);
        let mut model = objective.export(&self.point)?;
        for _ in checkpoint::MODELS {
            let weights = objective.spread(model.weights.iter().map(|&weight| weight as f32));
            checkpoint::save_model(&mut saver, job, &mut model.bias, weights)?;
        }

        let mut stored = vec![0.0; job.input.targets.rows() * job.outputs];
        let [mut residuals, mut ignored] = [(); 2].map(|()| vec![0.0; job.outputs]);
        for (row, ((target, _), scores)) in objective
            .rows()
            .zip(self.scores.chunks(job.outputs))
            .enumerate()
        {
            objective
                .loss
                .derivatives(scores, target, &mut residuals, &mut ignored);
            let stored = &mut stored[job.share.row(row) * job.outputs..];
            (stored.iter_mut().zip(&residuals)).for_each(|(to, &from)| *to = from as f32);
        }
        checkpoint::save_residuals(&mut saver, job, &mut stored)?;

        saver.write(|state: &mut StateVisitor<'_>| {
            state.value(&mut self.state);
            state.value(&mut self.point[objective.weights()..]);
        });
        let mut weights = objective.spread(model.weights.into_iter());
        checkpoint::save_weights(&mut saver, job, &mut weights)?;
        saver.finish()
    }

    /// Takes the checkpoint's point if Newton's method wrote it, and otherwise its best model.
    pub(in crate::solver) fn resume(
        &mut self,
        resumed: ResumedCheckpoint<'_>,
    ) -> Result<(), Error> {
        let (job, now) = (self.objective.job, self.inner()?);
        resumed.announce(job, &now);
        let ResumedCheckpoint { mut loader, header } = resumed;
        let objective = &self.objective;
        let mut model = checkpoint::load_model(&mut loader, job)?;
        if (header.inner.revision, &header.inner.lengths) != (now.revision, &now.lengths) {
            let point = objective.import(&objective.compact(&model))?;
            return self.offer(point, self.value);
        }
        loader.skip(checkpoint::model_bytes(job) + checkpoint::residual_bytes(job));
        let mut bias = vec![0.0; job.outputs];
        loader.read(|state| {
            state.value(&mut self.state);
            state.value(&mut *bias);
        })?;
        loader.read(checkpoint::weights_of(job, &mut model.weights))?;
        let mut point = objective.import(&objective.compact(&model))?;
        point[objective.weights()..].copy_from_slice(&bias);
        self.offer(point, f64::INFINITY)
    }
}
