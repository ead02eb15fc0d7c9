//! Going on from a checkpoint: bit for bit if its inner layer fits this run, and otherwise from
//! its models and residuals.

use super::course::Course;
use super::residuals::{Evaluation, Residuals};
use super::saving::{Layout, MODELS, Part, REVISION, weights_of};
use super::{Training, finish};
use crate::agreement::all_succeed;
use crate::kernel::{Kernel, Step, Version, Weights};
use crate::loss::Loss;
use crate::memory::filled;
use crate::model::checkpoint::{Header, Loader};
use crate::pipeline::{Activations, Consumer, Health};
use crate::{Epoch, Error, Exchange};

impl<L: Loss, K: Kernel, E: Exchange> Training<'_, L, K, E> {
    /// Every rank calls it before the first epoch. With no checkpoint to resume it does nothing.
    pub(super) fn resume(&mut self, layout: &Layout) -> Result<Course, Error> {
        let (job, now) = (self.job, &layout.header);
        let (exchange, store) = (&mut *self.batches.pipeline.exchange, job.input.checkpoints);
        let Some((mut loader, saved)) = Loader::begin(exchange, store, now, job.settings.epochs)?
        else {
            return Ok(Course::default());
        };
        let is_exact = saved.inner == now.inner;
        if let Some(store) = store {
            let caveat = match is_exact {
                true => "",
                false => "; workers, kernels or release differ, so the last digits will too",
            };
            let (path, epochs) = (store.path().display(), saved.epochs);
            tracing::info!("resuming from {path} after epoch {epochs}{caveat}");
        }

        let mut history = all_succeed(exchange, filled(saved.epochs - 1, [0.0; 2]))?;
        loader.read(exchange, |state| state.value(&mut *history))?;
        if is_exact {
            self.restore(&mut loader, layout)?;
            self.first_epoch = self.first_epoch.min(saved.epochs);
        } else {
            self.rebuild(&mut loader, &saved, now)?;
        }
        let point = |(epoch, [seconds, objective]): (usize, [f64; 2])| Epoch {
            epoch,
            seconds,
            objective,
        };
        Ok(Course {
            epochs: saved.epochs,
            seconds: saved.seconds,
            converged: saved.converged,
            history: (1..).zip(history).map(point).collect(),
        })
    }

    fn restore(&mut self, loader: &mut Loader<'_>, layout: &Layout) -> Result<(), Error> {
        let [_, features, outputs] = layout.header.shape;
        loader.skip(MODELS.len() * outputs * (size_of::<f64>() + features * size_of::<f32>()));
        self.load_residuals(loader)?;
        for (part, margins) in Part::ALL.into_iter().zip(layout.margins) {
            let (exchange, visit) = self.part(part, margins);
            loader.read(exchange, visit)?;
        }
        Ok(())
    }

    fn load_residuals(&mut self, loader: &mut Loader<'_>) -> Result<(), Error> {
        let (exchange, stored) = (
            &mut *self.batches.pipeline.exchange,
            self.residuals.stored_mut(),
        );
        loader.read(exchange, |state| state.value(stored))?;
        if let Some(replica) = &self.batches.replica {
            for (row, residuals) in (0..).zip(stored.chunks_mut(self.job.outputs)) {
                if replica.local(row).is_none() {
                    residuals.fill(0.0);
                }
            }
        }
        Ok(())
    }

    fn rebuild(
        &mut self,
        loader: &mut Loader<'_>,
        saved: &Header,
        now: &Header,
    ) -> Result<(), Error> {
        self.load_model(loader, Version::Best, now.shape[1])?;
        self.take_snapshot(false)?;
        self.best_penalty = self.summary.penalty;
        self.load_model(loader, Version::Live, now.shape[1])?;
        self.load_residuals(loader)?;
        let factor = (saved.residual_unit / now.residual_unit) as f32;
        self.residuals
            .stored_mut()
            .iter_mut()
            .for_each(|residual| *residual *= factor);

        let best = self.replay()? + self.best_penalty;
        self.progress.note(best);
        self.take_snapshot(false)?;
        // That summary spans no epoch, so it says nothing of the gap.
        self.summary.gap = f64::INFINITY;
        self.first_epoch = saved.epochs;

        if saved.inner.revision == REVISION
            && saved.inner.lengths.first() == now.inner.lengths.first()
        {
            let (exchange, visit) = self.part(Part::Experience, [0; 2]);
            loader.read(exchange, visit)?;
            self.review_scales()?;
        }
        Ok(())
    }

    /// Overwrites the live weights, or for the best ones all versions.
    fn load_model(
        &mut self,
        loader: &mut Loader<'_>,
        version: Version,
        features: usize,
    ) -> Result<(), Error> {
        let (job, units) = (self.job, self.problem.units.score);
        let exchange = &mut *self.batches.pipeline.exchange;
        let weights = filled(job.outputs * job.input.shard.columns.len(), 0.0);
        let (mut weights, mut bias) = (all_succeed(exchange, weights)?, vec![0.0; job.outputs]);
        loader.read(exchange, |state| state.value(&mut *bias))?;
        loader.read(exchange, weights_of(job, features, &mut weights))?;

        let versions: &[Version] = if version == Version::Live {
            self.kernel
                .weights()
                .import_live(&weights, 1.0 / units.factor);
            &[Version::Live]
        } else {
            self.kernel.weights().import(&weights, 1.0 / units.factor);
            &[Version::Live, Version::Snapshot, Version::Best]
        };
        for (output, centre) in self.centre_scores(version)?.into_iter().enumerate() {
            for &version in versions {
                self.residuals.bias.version(version)[output] = units.inward(bias[output]) + centre;
            }
        }
        Ok(())
    }

    /// Makes the mean gradient that of the stored residuals, by a pass whose steps have no length.
    /// Returns the mean loss of the snapshot.
    fn replay(&mut self) -> Result<f64, Error> {
        let (rows, batch) = (self.rows(), self.job.plan.batch);
        let step = Step {
            gain: 0.0,
            ..self.step()
        };
        let (mut loss, mut changes) = (0.0, Vec::new());
        for start in (0..rows).step_by(batch) {
            let mut replay = Replay {
                residuals: &mut self.residuals,
                loss: &mut loss,
                changes: &mut changes,
            };
            let places = start..rows.min(start + batch);
            let health = self
                .batches
                .run(&mut self.kernel, &step, places.clone(), &mut replay)?;
            let damping = self.residuals.totals.damping;
            if self.end_batch(&step, (places.len(), damping), health)? == Health::Diverged {
                all_succeed(self.batches.pipeline.exchange, self.kernel.check())?;
                return Err(finish::out_of_range());
            }
        }
        self.batches
            .sum_over_rows(std::slice::from_mut(&mut loss))?;
        Ok(loss / rows as f64)
    }
}

/// Sums the snapshot's loss, and gives each row's whole residual as its change.
struct Replay<'a, L> {
    residuals: &'a mut Residuals<L>,
    loss: &'a mut f64,
    changes: &'a mut Vec<f32>,
}

impl<L: Loss> Consumer for Replay<'_, L> {
    fn consume(&mut self, rows: &[u32], activations: Activations<'_>) -> Option<&[f32]> {
        let mut evaluation = Evaluation {
            residuals: self.residuals,
            losses: [0.0; 2],
        };
        evaluation.consume(rows, activations);
        *self.loss += evaluation.losses[1];

        let outputs = self.residuals.bias.live.len();
        self.changes.clear();
        for &row in rows {
            let weight = f64::from(self.residuals.rows[row as usize].weight);
            for output in 0..outputs {
                let stored = self.residuals.stored_mut()[row as usize * outputs + output];
                let change = weight * f64::from(stored);
                self.residuals.bias.batch_gradient[output] += change;
                self.changes.push(change as f32);
            }
        }
        Some(self.changes)
    }
}
