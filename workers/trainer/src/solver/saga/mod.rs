//! SAGA by mini-batches, in `f32`, and plain SGD as its special case.
//!
//! An epoch visits every row once. The same pass scores the *snapshot*, the weights with which the
//! epoch before ended, so the true objective and the duality gap cost no pass of their own.
//! Everything here is computed alike on every rank, from sums that all have received.

mod batches;
mod bias;
mod conditioning;
mod monitor;
mod residuals;
mod resume;
mod save;
mod snapshot;
mod state;
mod step_size;
#[cfg(test)]
mod tests;
mod weights;

pub(super) use state::Saga;

use super::context::SolverContext;
use super::objective::Model;
use super::random::SplitMix64;
use super::traits::{Candidate, RunState, Solver, StopReason};
use crate::checkpoint::Header;
use crate::kernel::select::cpu_kernel;
use crate::kernel::{Kernel, WeightSet, WeightTable};
use crate::memory::filled;
use crate::parallel::Health;
use crate::{Error, SolverKind};
use batches::Batches;
use bias::Bias;
use monitor::ConvergenceMonitor;
use residuals::{EpochTotals, Residuals, Row, RowUpdate};
use snapshot::SnapshotSummary;
use step_size::{RowGeometry, StepSizeController};

/// The scales are reviewed after epochs 2, 4, 8 and so on, and then this often.
const REVIEW_EVERY: usize = 32;

impl<'a> Saga<'a> {
    pub(super) fn start(job: &'a SolverContext<'a>) -> Result<Self, Error> {
        let (problem, (mut kernel, mut table)) = (&job.problem, new_kernel(job)?);
        let score = problem.units.score;
        let bias = match (job.input.initial, job.settings.step) {
            (Some(initial), _) => initial.bias.iter().map(|&it| score.inward(it)).collect(),
            (None, Some(_)) => vec![score.inward(0.0); job.outputs],
            (None, None) => problem.null_bias.clone(),
        };
        let residuals = first_rows(job).and_then(|rows| {
            Residuals::new(
                job.isa,
                job.settings.family,
                rows,
                Bias::new(bias),
                job.plan.micro_batch,
            )
        });
        let residuals = job.world.all_succeed(residuals)?;
        if let Some(initial) = job.input.initial {
            table.import(&initial.weights, 1.0 / problem.units.score.factor);
        }
        let mut training = Self {
            job,
            batches: Batches::new(job, &mut *kernel, &mut table)?,
            kernel,
            table,
            controller: StepSizeController::new(
                &RowGeometry::default(),
                job.plan,
                residuals.rows.len(),
            ),
            monitor: ConvergenceMonitor::new(problem),
            random: SplitMix64::new(job.settings.seed),
            summary: SnapshotSummary::default(),
            best_penalty: 0.0,
            outlier_doubts: 0,
            refreshed: false,
            doubtful: false,
            first_epoch: 0,
            residuals,
            problem,
        };
        let geometry = training.recondition(true)?;
        training.controller = StepSizeController::new(&geometry, job.plan, training.rows());
        training.batches.pipeline.codec.reset(geometry.typical_norm);
        if job.input.initial.is_some() {
            if job.settings.step.is_none() {
                training.table.clear_constant_columns();
            }
            training.take_snapshot(false)?;
            training.best_penalty = training.summary.penalty;
        }
        Ok(training)
    }

    pub(super) fn kernel_name(&self) -> String {
        self.kernel.name(self.job.isa)
    }

    fn export(&mut self, version: WeightSet) -> Result<Model, Error> {
        let factor = self.problem.units.score.factor;
        Ok(Model {
            weights: self.table.export_used(version, factor),
            bias: self.raw_bias(version)?,
        })
    }

    /// Fails if a fixed step has left the objective far above that of the start.
    pub(super) fn check_divergence(&self, objective: f64, epoch: usize) -> Result<(), Error> {
        match self.job.settings.step {
            Some(step) if self.monitor.is_bad(objective) => Err(Error::Diverged { epoch, step }),
            _ => Ok(()),
        }
    }

    /// After its estimate of the gap was refuted: asks more of the next, if that can still help.
    pub(super) fn tighten(&mut self) -> bool {
        self.monitor.tighten()
    }

    fn run_epoch(&mut self, epoch: usize) -> Result<(f64, Option<StopReason>), Error> {
        if epoch > 1 {
            self.prepare_next(epoch - 1 - self.first_epoch)?;
        }
        let near = self.monitor.is_near(self.problem, self.summary.gap);
        let health = self.pass(near)?;
        self.kernel.release(&mut self.table);
        self.batches.sum_totals(&mut self.residuals.totals)?;
        let (totals, rows) = (self.residuals.totals, self.rows() as f64);
        let objective = match health {
            Health::Finite => totals.loss / rows + self.summary.penalty,
            Health::Diverged => f64::INFINITY,
        };
        let tolerance = self.monitor.tolerance(self.problem, objective);
        let gap_closed =
            near && objective.is_finite() && self.summary.gap + totals.slack / rows <= tolerance;
        self.doubtful = gap_closed && self.doubt_gap()?;
        // No loss is negative, so the objective itself bounds the gap too.
        let converged = (gap_closed && !self.doubtful) || objective <= tolerance;

        let improved = self.monitor.note(objective);
        if improved {
            self.best_penalty = self.summary.penalty;
        }
        self.take_snapshot(improved)?;
        match self.job.settings.step {
            Some(step) if self.monitor.is_hopeless(objective) => {
                return Err(Error::Diverged { epoch, step });
            }
            Some(_) => return Ok((objective, converged.then_some(StopReason::Converged))),
            None if self.monitor.best.is_infinite() => {
                return Ok((objective, Some(StopReason::Stalled)));
            }
            None => self.adapt(health, improved)?,
        }
        Ok((
            self.monitor.best,
            converged.then_some(StopReason::Converged),
        ))
    }

    /// Whether a closed gap may be owed to scales that are out of date, or to a spoilt gradient,
    /// which it then drops.
    fn doubt_gap(&mut self) -> Result<bool, Error> {
        self.share_rows()?;
        if conditioning::is_overstated(&self.residuals.rows) {
            return Ok(true);
        }
        if self.outlier_doubts < conditioning::MAX_OUTLIER_DOUBTS && self.outliers_may_hide_gap()? {
            self.outlier_doubts += 1;
            return Ok(true);
        }
        let Residuals { rows, bias, .. } = &self.residuals;
        if self.refreshed || !conditioning::has_swamping_row(rows, bias.curvature) {
            return Ok(false);
        }
        self.refreshed = true;
        self.table.forget_gradient();
        self.residuals.forget();
        Ok(true)
    }

    /// After this solver has run `epoch` epochs.
    fn prepare_next(&mut self, epoch: usize) -> Result<(), Error> {
        if self.job.settings.solver == SolverKind::Sgd {
            self.table.forget_gradient();
            self.residuals.bias.mean_gradient.fill(0.0);
        }
        let review = epoch > 1 && (epoch.is_power_of_two() || epoch.is_multiple_of(REVIEW_EVERY));
        if review || self.doubtful {
            self.share_rows()?;
        }
        let stale = review
            && (conditioning::is_stale(&self.residuals.rows) || self.outliers_may_hide_gap()?);
        if self.doubtful || stale {
            self.review_scales()?;
        }
        Ok(())
    }

    pub(super) fn state_bytes(&self) -> usize {
        self.kernel.state_bytes()
            + self.table.bytes()
            + self.residuals.bytes()
            + self.batches.bytes()
    }

    /// Steps through all rows in a new order, and leaves their totals in the residuals.
    fn pass(&mut self, measure_slack: bool) -> Result<Health, Error> {
        self.batches.shuffle(&mut self.random, self.job.plan.run);
        self.residuals.totals = EpochTotals::default();
        let step = self.step();
        for start in (0..self.rows()).step_by(self.job.plan.batch) {
            let length = self.job.plan.batch.min(self.rows() - start);
            let stiffness = if self.job.settings.step.is_none() {
                self.controller.stiffness()
            } else {
                0.0
            };
            self.residuals.row_update = RowUpdate {
                stiffness,
                variance_reduced: step.variance_reduced,
                measure_slack,
            };
            let damping = self.residuals.totals.damping;

            let places = start..start + length;
            let health = self.batches.run(
                &mut *self.kernel,
                &mut self.table,
                &step,
                places,
                &mut self.residuals,
            )?;
            let health = self.end_batch(&step, (length, damping), health)?;
            if health == Health::Diverged {
                return Ok(health);
            }
            self.controller
                .after_batch(self.residuals.totals.damping - damping, length);
        }
        Ok(Health::Finite)
    }

    /// Sets the step size for the next epoch, and goes back to the best snapshot if need be.
    fn adapt(&mut self, health: Health, improved: bool) -> Result<(), Error> {
        if health == Health::Diverged || self.monitor.take_setback() {
            self.controller.retreat();
            self.table.recall_best(WeightSet::Live);
            self.table.forget_gradient();
            self.residuals.forget();
            let bias = &mut self.residuals.bias;
            bias.live.copy_from_slice(&bias.best);
            self.batches.pipeline.codec.narrow();
            return self.take_snapshot(false);
        }
        match self.job.settings.solver {
            SolverKind::Sgd if improved => {}
            SolverKind::Sgd => self.controller.slow_down(),
            _ => self
                .controller
                .rebalance(&self.summary, &self.residuals.totals),
        }
        Ok(())
    }
}

impl Solver for Saga<'_> {
    fn epoch(&mut self, number: usize) -> Result<(f64, Option<StopReason>), Error> {
        self.run_epoch(number)
    }

    /// With a fixed step the last model is the only one.
    fn candidates(&mut self) -> Result<Vec<Candidate>, Error> {
        let mut candidates = vec![Candidate::unscored(self.export(WeightSet::Live)?)];
        if self.job.settings.step.is_none() {
            let (model, estimate) = (self.export(WeightSet::Best)?, self.monitor.best);
            candidates.push(Candidate { model, estimate });
        }
        self.check_kernel()?;
        Ok(candidates)
    }

    fn save(&mut self, header: &Header, run_state: &RunState) -> Result<(), Error> {
        self.write_checkpoint(header, run_state)
    }
}

/// The rows, with the curvature that they have under the bias alone.
fn first_rows(job: &SolverContext<'_>) -> Result<Vec<Row>, Error> {
    let problem = &job.problem;
    let mut rows = filled(job.input.targets.rows(), Row::default())?;
    let (zeros, mut ignored) = (vec![0.0; job.outputs], vec![0.0; job.outputs]);
    for (number, row) in rows.iter_mut().enumerate() {
        let (target, weight) = problem.row(number);
        let curvature = problem
            .loss
            .advance(&problem.null_bias, target, &zeros, 0.0, &mut ignored);
        (row.target, row.weight) = (target, weight as f32);
        row.assumed_curvature = (row.weight * curvature as f32).max(conditioning::LEAST_CURVATURE);
    }
    Ok(rows)
}

fn new_kernel<'a>(job: &SolverContext<'a>) -> Result<(Box<dyn Kernel + 'a>, WeightTable), Error> {
    let (isa, matrix, outputs, usage) =
        (job.isa, &job.input.shard.matrix, job.outputs, job.usage()?);
    job.world.all_succeed(match job.gpu_rank {
        #[cfg(feature = "gpu")]
        Some(gpu_rank) => {
            crate::kernel::gpu::GpuKernel::new(gpu_rank, isa, matrix, outputs, job.plan.gpu_sizes())
                .map(|(kernel, table)| (Box::new(kernel) as _, table))
        }
        _ => cpu_kernel(isa, matrix, usage, outputs, job.plan.batch),
    })
}
