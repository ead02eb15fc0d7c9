//! What the solver puts in a checkpoint, in two layers.
//!
//! The outer layer is fixed for good: the history, the best and the last model, and the rows'
//! residuals. The inner one is every bit that later epochs depend on, in the [`Part`]s.

use twox_hash::XxHash3_64;
use zerocopy::IntoBytes;

use super::course::Course;
use super::replica::Batches;
use super::{Job, Training};
use crate::agreement::all_succeed;
use crate::exchange::gather;
use crate::kernel::{Kernel, Version, Weights};
use crate::loss::Loss;
use crate::model::checkpoint::{Header, Inner, Saver, options};
use crate::plan::Plan;
use crate::visitor::Visitor;
use crate::{Error, Exchange};

/// Raise it with any change to what a `visit` method shows, or to what that means. Checkpoints of
/// other revisions are resumed from their outer layer.
pub(super) const REVISION: u64 = 2;

/// The models of the outer layer, in their order.
pub(super) const MODELS: [Version; 2] = [Version::Best, Version::Live];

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
    /// With no epochs yet.
    pub header: Header,
    pub margins: [Margins; 4],
}

impl<L: Loss, K: Kernel, E: Exchange> Training<'_, L, K, E> {
    /// The walk over one part, and the exchange, which the walk leaves alone.
    pub(super) fn part(
        &mut self,
        part: Part,
        [before, after]: Margins,
    ) -> (&mut E, impl FnMut(&mut Visitor<'_>)) {
        let Self {
            kernel,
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
            pipeline,
            replica,
            // Each epoch draws its own.
            order: _,
        } = batches;
        let codec = &mut pipeline.codec;
        let visit = move |state: &mut Visitor<'_>| {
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
                Part::Weights => kernel.weights().visit(state),
                Part::Kernel => kernel.visit(state),
            }
            state.skip(after);
        };
        (&mut *pipeline.exchange, visit)
    }

    /// Whether each rank has its own bytes of a part.
    fn is_split(&self, part: Part) -> bool {
        part == Part::Kernel || (part == Part::Weights && !self.job.replicated)
    }

    pub(super) fn layout(&mut self) -> Result<Layout, Error> {
        let (job, columns) = (self.job, &self.job.input.shard.columns);
        // Neither of these two changes any weight.
        let plan = Plan {
            max_epochs: 0,
            depth: 0,
            ..job.plan
        };
        let kernel = self.kernel.name();
        let setup = format!("{plan:?} {kernel} {columns:?} {}", job.replicated);
        let mine = [XxHash3_64::oneshot(setup.as_bytes()), columns.end as u64];
        let all = gather(self.batches.pipeline.exchange, &mine)?;
        let features = all.iter().skip(1).step_by(2).max().copied().unwrap_or(0);

        let (mut margins, mut lengths) = ([[0; 2]; 4], Vec::new());
        for (part, margins) in Part::ALL.into_iter().zip(&mut margins) {
            let is_split = self.is_split(part);
            let (exchange, visit) = self.part(part, [0; 2]);
            let mine = Visitor::length(visit);
            if is_split {
                let (all, rank) = (gather(exchange, &[mine as u64])?, exchange.rank());
                *margins = [&all[..rank], &all[rank + 1..]]
                    .map(|ranks| ranks.iter().sum::<u64>() as usize);
            }
            lengths.push(margins[0] + mine + margins[1]);
        }
        let units = &self.problem.units;
        let header = Header {
            options: options(job.input, job.settings),
            epochs: 0,
            seconds: 0.0,
            converged: false,
            shape: [self.rows(), features as usize, job.outputs],
            residual_unit: match job.settings.family.is_classifier() {
                true => 1.0,
                false => units.loss.factor / units.score.factor,
            },
            inner: Inner {
                revision: REVISION,
                layout: XxHash3_64::oneshot(all.as_bytes()),
                lengths,
            },
        };
        Ok(Layout { header, margins })
    }

    /// Every rank calls it between two epochs. It changes nothing that training depends on.
    pub(super) fn save(&mut self, layout: &Layout, course: &Course) -> Result<(), Error> {
        let header = Header {
            epochs: course.epochs,
            seconds: course.seconds,
            converged: course.converged,
            ..layout.header.clone()
        };
        let mut saver = Saver::begin(self.job.input.checkpoints, &header);
        let points = course.history.iter();
        let mut history: Vec<_> = points
            .map(|epoch| [epoch.seconds, epoch.objective])
            .collect();
        saver.write(|state| state.value(&mut *history));
        for version in MODELS {
            self.save_model(&mut saver, version, header.shape[1])?;
        }
        // A replica's residuals are zero for the rows of the others.
        let residuals = |state: &mut Visitor<'_>| state.value(self.residuals.stored_mut());
        match self.job.replicated {
            true => saver.collect(self.batches.pipeline.exchange, residuals)?,
            false => saver.write(residuals),
        }

        self.share_rows()?;
        for (part, margins) in Part::ALL.into_iter().zip(layout.margins) {
            let is_split = self.is_split(part);
            let (exchange, visit) = self.part(part, margins);
            match is_split {
                true => saver.collect(exchange, visit)?,
                false => saver.write(visit),
            }
        }
        // What a lost GPU has left must not replace a good checkpoint.
        all_succeed(self.batches.pipeline.exchange, self.kernel.check())?;
        saver.finish(self.batches.pipeline.exchange)
    }

    fn save_model(
        &mut self,
        saver: &mut Saver<'_>,
        version: Version,
        features: usize,
    ) -> Result<(), Error> {
        let (centres, units) = (self.centre_scores(version)?, self.problem.units.score);
        let biases = self.residuals.bias.version(version).iter().zip(centres);
        let mut bias: Vec<_> = biases
            .map(|(bias, centre)| units.outward(bias - centre))
            .collect();
        saver.write(|state| state.value(&mut *bias));

        let mut weights = self.kernel.weights().export(version, units.factor);
        let visit = weights_of(self.job, features, &mut weights);
        match self.job.replicated {
            true => saver.write(visit),
            false => saver.collect(self.batches.pipeline.exchange, visit)?,
        }
        Ok(())
    }
}

/// The walk over a model's outputs × `features` weights, of which this rank has `mine`.
pub(super) fn weights_of(
    job: &Job<'_>,
    features: usize,
    mine: &mut [f32],
) -> impl FnMut(&mut Visitor<'_>) {
    let (outputs, columns) = (job.outputs, job.input.shard.columns.clone());
    move |state| {
        for output in 0..outputs {
            state.skip(columns.start * size_of::<f32>());
            state.value(&mut mine[output * columns.len()..][..columns.len()]);
            state.skip((features - columns.end) * size_of::<f32>());
        }
    }
}
