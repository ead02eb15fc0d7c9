//! SAGA in a checkpoint. Its inner layer is every bit that later epochs depend on, in the [`Part`]s.

use twox_hash::XxHash3_64;
use zerocopy::IntoBytes;

use super::batches::Batches;
use super::state::Saga;
use crate::Error;
use crate::archive::Visitor;
use crate::batching::Plan;
use crate::checkpoint::{Header, Inner};
use crate::solver::checkpoint;
use crate::solver::traits::Course;

/// Raise it with any change to what a `visit` method shows, or to what that means. Checkpoints of
/// other revisions are resumed from their outer layer.
pub(super) const REVISION: u64 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    /// The rows' curvature and the step size, which hold for any layout.
    Experience,
    /// All else that the ranks have alike.
    Solver,
    Weights,
    Kernel,
}

impl Part {
    pub(super) const ALL: [Part; 4] = [Part::Experience, Part::Solver, Part::Weights, Part::Kernel];
}

/// The bytes of a part that lie before this rank's and after them.
pub(super) type Margins = [usize; 2];

/// How this run's state lies in a checkpoint.
pub(super) struct Layout {
    pub inner: Inner,
    pub margins: [Margins; 4],
}

impl Saga<'_> {
    /// The walk over one part.
    pub(super) fn part(
        &mut self,
        part: Part,
        [before, after]: Margins,
    ) -> impl FnMut(&mut Visitor<'_>) {
        let Self {
            kernel,
            table,
            batches,
            residuals,
            pace,
            progress,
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
        move |state: &mut Visitor<'_>| {
            state.skip(before);
            match part {
                Part::Experience => {
                    state.value(&mut *residuals.rows);
                    pace.visit(state);
                }
                Part::Solver => {
                    residuals.visit(state);
                    progress.visit(state);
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
                Part::Weights => table.visit(state),
                Part::Kernel => kernel.visit(table, state),
            }
            state.skip(after);
        }
    }

    /// Whether each rank has its own bytes of a part.
    fn is_split(&self, part: Part) -> bool {
        part == Part::Kernel || (part == Part::Weights && !self.job.replicated)
    }

    pub(super) fn layout(&mut self) -> Result<Layout, Error> {
        let (job, columns) = (self.job, &self.job.input.shard.columns);
        // Checkpoints store a digest of this text. The zeros stand for sizes that change no weight.
        let Plan {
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
        for (part, margins) in Part::ALL.into_iter().zip(&mut margins) {
            let is_split = self.is_split(part);
            let mine = Visitor::length(self.part(part, [0; 2]));
            if is_split {
                let (all, rank) = (job.world.allgather(&[mine as u64])?, job.world.rank);
                *margins = [&all[..rank], &all[rank + 1..]]
                    .map(|ranks| ranks.iter().sum::<u64>() as usize);
            }
            lengths.push(margins[0] + mine + margins[1]);
        }
        let inner = Inner {
            revision: REVISION,
            layout: XxHash3_64::oneshot(all.as_bytes()),
            lengths,
        };
        Ok(Layout { inner, margins })
    }

    pub(super) fn write_checkpoint(
        &mut self,
        header: &Header,
        course: &Course,
    ) -> Result<(), Error> {
        let (job, layout) = (self.job, self.layout()?);
        let mut saver = checkpoint::begin(job, header, layout.inner, course);
        for version in checkpoint::MODELS {
            let (mut bias, factor) = (self.raw_bias(version)?, self.problem.units.score.factor);
            let weights = self.table.export(version, factor);
            checkpoint::save_model(&mut saver, job, &mut bias, weights)?;
        }
        let residuals = self.residuals.stored_mut();
        checkpoint::save_residuals(&mut saver, job, residuals)?;

        self.share_rows()?;
        for (part, margins) in Part::ALL.into_iter().zip(layout.margins) {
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
