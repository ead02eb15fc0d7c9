//! Going on from a checkpoint: bit for bit if its inner layer fits this run, and otherwise from
//! its models and residuals.

use super::residuals::Residuals;
use super::save::{REVISION, StateLayout, StatePart};
use super::state::Saga;
use crate::Error;
use crate::checkpoint::{Header, InnerState, Loader};
use crate::kernel::{Step, WeightSet};
use crate::parallel::{Activations, Consumer, Health};
use crate::solver::checkpoint::{self, ResumedCheckpoint};
use crate::solver::final_model;

impl Saga<'_> {
    /// Every rank calls it before the first epoch.
    pub(in crate::solver) fn resume(
        &mut self,
        resumed: ResumedCheckpoint<'_>,
    ) -> Result<(), Error> {
        let layout = self.layout()?;
        resumed.announce(self.job, &layout.inner);
        let ResumedCheckpoint { mut loader, header } = resumed;
        if header.inner != layout.inner {
            return self.rebuild(&mut loader, &header, &layout.inner);
        }
        self.restore(&mut loader, &layout)?;
        self.first_epoch = self.first_epoch.min(header.epochs);
        Ok(())
    }

    fn restore(&mut self, loader: &mut Loader<'_>, layout: &StateLayout) -> Result<(), Error> {
        loader.skip(checkpoint::MODELS.len() * checkpoint::model_bytes(self.job));
        self.load_residuals(loader)?;
        for (part, margins) in StatePart::ALL.into_iter().zip(layout.margins) {
            loader.read(self.part(part, margins))?;
        }
        Ok(())
    }

    fn load_residuals(&mut self, loader: &mut Loader<'_>) -> Result<(), Error> {
        let stored = self.residuals.stored_mut();
        loader.read(|state| state.value(stored))?;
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
        now: &InnerState,
    ) -> Result<(), Error> {
        self.load_model(loader, WeightSet::Best)?;
        self.take_snapshot(false)?;
        self.best_penalty = self.summary.penalty;
        self.load_model(loader, WeightSet::Live)?;
        self.load_residuals(loader)?;
        let factor = (saved.residual_unit / self.problem.residual_unit()) as f32;
        self.residuals
            .stored_mut()
            .iter_mut()
            .for_each(|residual| *residual *= factor);

        let best = self.replay()? + self.best_penalty;
        self.monitor.note(best);
        self.take_snapshot(false)?;
        // That summary spans no epoch, so it says nothing of the gap.
        self.summary.gap = f64::INFINITY;
        self.first_epoch = saved.epochs;

        if saved.inner.revision == REVISION && saved.inner.lengths.first() == now.lengths.first() {
            loader.read(self.part(StatePart::Experience, [0; 2]))?;
            self.review_scales()?;
        }
        Ok(())
    }

    /// Overwrites the live weights, or for the best ones all versions.
    fn load_model(&mut self, loader: &mut Loader<'_>, version: WeightSet) -> Result<(), Error> {
        let units = self.problem.units.score;
        let model = checkpoint::load_model(loader, self.job)?;
        let (weights, bias) = (model.weights, model.bias);

        let versions: &[WeightSet] = if version == WeightSet::Live {
            self.table.import_live(&weights, 1.0 / units.factor);
            &[WeightSet::Live]
        } else {
            self.table.import(&weights, 1.0 / units.factor);
            &[WeightSet::Live, WeightSet::Snapshot, WeightSet::Best]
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
            learning_rate: 0.0,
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
            let health = self.batches.run(
                &mut *self.kernel,
                &mut self.table,
                &step,
                places.clone(),
                &mut replay,
            )?;
            let damping = self.residuals.totals.damping;
            if self.end_batch(&step, (places.len(), damping), health)? == Health::Diverged {
                self.check_kernel()?;
                return Err(final_model::out_of_range());
            }
        }
        self.kernel.release(&mut self.table);
        self.job.sum_over_rows(std::slice::from_mut(&mut loss))?;
        Ok(loss / rows as f64)
    }
}

/// Sums the snapshot's loss, and gives each row's whole residual as its change.
struct Replay<'a> {
    residuals: &'a mut Residuals,
    loss: &'a mut f64,
    changes: &'a mut Vec<f32>,
}

impl Consumer for Replay<'_> {
    fn consume(&mut self, rows: &[u32], activations: Activations<'_>) -> Option<&[f32]> {
        *self.loss += self.residuals.snapshot_loss(rows, &activations);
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
