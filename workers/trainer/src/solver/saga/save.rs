//! SAGA in a checkpoint. Its inner layer is every bit that later epochs depend on, in the
//! [`StatePart`]s.

use twox_hash::XxHash3_64;
use zerocopy::IntoBytes;

use super::batches::Batches;
use super::state::Saga;
use crate::Error;
use crate::archive::StateVisitor;
use crate::batching::BatchPlan;
use crate::checkpoint::{Header, InnerState};
use crate::solver::checkpoint;
use crate::solver::traits::RunState;

/// Raise it with any change to what a `visit` method shows, or to what that means. Checkpoints of
/// other revisions are resumed from their outer layer.
pub(super) const REVISION: u64 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StatePart {
    /// The rows' curvature and the step size, which hold for any layout.
    Experience,
    /// All else that the ranks have alike.
    Solver,
    Weights,
    Kernel,
}

impl StatePart {
    pub(super) const ALL: [StatePart; 4] = [
        StatePart::Experience,
        StatePart::Solver,
        StatePart::Weights,
        StatePart::Kernel,
    ];
}

/// The bytes of a part that lie before this rank's and after them.
pub(super) type Margins = [usize; 2];

/// How this run's state lies in a checkpoint.
pub(super) struct StateLayout {
    pub inner: InnerState,
    pub margins: [Margins; 4],
}

impl Saga<'_> {
    /// The walk over one part.
    pub(super) fn part(
        &mut self,
        part: StatePart,
        [before, after]: Margins,
    ) -> impl FnMut(&mut StateVisitor<'_>) {
        let Self {
            kernel,
            table,
            batches,
            residuals,
            controller,
            monitor,
            random,
            summary,
            best_penalty,
            outlier_doubts,
            refreshed,
            doubtful,
            first_epoch,
            job: _,
            problem: _,
        } = self;
        let Batches {
            job: _,
            pipeline,
            replica,
            // Each epoch draws its own.
            order: _,
        } = batches;
        let codec = &mut pipeline.codec;
        move |state: &mut StateVisitor<'_>| {
            state.skip(before);
            match part {
                StatePart::Experience => {
                    state.value(&mut *residuals.rows);
                    controller.visit(state);
                }
                StatePart::Solver => {
                    residuals.visit(state);
                    monitor.visit(state);
                    random.visit(state);
                    state.value(summary);
                    state.value(best_penalty);
                    state.value(outlier_doubts);
                    state.flag(refreshed);
                    state.flag(doubtful);
                    state.value(first_epoch);
                    codec.visit(state);
                    replica.iter_mut().for_each(|replica| replica.visit(state));
                }
                StatePart::Weights => table.visit(state),
                StatePart::Kernel => kernel.visit(table, state),
            }
            state.skip(after);
        }
    }

    /// Whether each rank has its own bytes of a part.
    fn is_split(&self, part: StatePart) -> bool {
        part == StatePart::Kernel || (part == StatePart::Weights && !self.job.replicated)
    }

    pub(super) fn layout(&mut self) -> Result<StateLayout, Error> {
        let (job, columns) = (self.job, &self.job.input.shard.columns);
        // Checkpoints store a digest of this text. The zeros stand for sizes that change no weight.
        let BatchPlan {
            batch,
            micro_batch,
            run,
            sample_rows,
            depth: _,
            max_epochs: _,
            max_iterations: _,
        } = job.plan;
        let setup = format!(
            "Plan {{ batch: {batch}, micro_batch: {micro_batch}, depth: 0, run: {run}, \
             max_epochs: 0, max_iterations: 0, sample_rows: {sample_rows} }} {} {columns:?} {}",
            self.kernel.name(job.isa),
            job.replicated
        );
        let mine = [XxHash3_64::oneshot(setup.as_bytes())];
        let all = self.job.world.allgather(&mine)?;

        let (mut margins, mut lengths) = ([[0; 2]; 4], Vec::new());
        for (part, margins) in StatePart::ALL.into_iter().zip(&mut margins) {
            let is_split = self.is_split(part);
            let mine = StateVisitor::length(self.part(part, [0; 2]));
            if is_split {
                let (all, rank) = (job.world.allgather(&[mine as u64])?, job.world.rank);
                *margins = [&all[..rank], &all[rank + 1..]]
                    .map(|ranks| ranks.iter().sum::<u64>() as usize);
            }
            lengths.push(margins[0] + mine + margins[1]);
        }
        let inner = InnerState {
            revision: REVISION,
            layout: XxHash3_64::oneshot(all.as_bytes()),
            lengths,
        };
        Ok(StateLayout { inner, margins })
    }

    pub(super) fn write_checkpoint(
        &mut self,
        header: &Header,
        run_state: &RunState,
    ) -> Result<(), Error> {
        let (job, layout) = (self.job, self.layout()?);
        let mut saver = checkpoint::begin(job, header, layout.inner, run_state);
        for version in checkpoint::MODELS {
            let (mut bias, factor) = (self.raw_bias(version)?, self.problem.units.score.factor);
            let weights = self.table.export(version, factor);
            checkpoint::save_model(&mut saver, job, &mut bias, weights)?;
        }
        let residuals = self.residuals.stored_mut();
        checkpoint::save_residuals(&mut saver, job, residuals)?;

        self.share_rows()?;
        for (part, margins) in StatePart::ALL.into_iter().zip(layout.margins) {
            match self.is_split(part) {
                true => saver.collect(self.part(part, margins))?,
                false => saver.write(self.part(part, margins)),
            }
        }
        // What a lost GPU has left must not replace a good checkpoint.
        self.check_kernel()?;
        saver.finish()
    }
}
