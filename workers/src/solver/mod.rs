//! An epoch, and what the solver makes of it.
//!
//! An epoch visits every row once. The same pass scores the *snapshot*, the weights with which the
//! epoch before ended, so the true objective and the duality gap cost no pass of their own.
//! Everything here is computed alike on every rank, from sums that all have received.

mod bias;
mod conditioning;
mod course;
mod finish;
mod pace;
mod problem;
mod progress;
mod random;
mod replica;
mod residuals;
mod resuming;
mod saving;
#[cfg(test)]
mod tests;

use std::time::Instant;

use crate::agreement::all_succeed;
use crate::kernel::simd::Isa;
use crate::kernel::{Kernel, Step, Summary, Version, Weights};
use crate::loss::Loss;
use crate::pipeline::Health;
use crate::plan::Plan;
use crate::{Error, Exchange, Input, Settings, Solver};
use bias::Bias;
pub(crate) use course::solve;
use pace::Pace;
use problem::Problem;
use progress::Progress;
use random::Random;
use replica::Batches;
use residuals::{Residuals, Totals, Treatment};

/// The scales are reviewed after epochs 2, 4, 8 and so on, and then this often.
const REVIEW_EVERY: usize = 32;

/// A job on which all ranks agree.
pub(crate) struct Job<'a> {
    pub input: &'a Input<'a>,
    pub settings: &'a Settings,
    pub plan: Plan,
    pub outputs: usize,
    pub isa: Isa,
    /// Whether several ranks hold all weights, and a share of the rows each.
    pub replicated: bool,
    pub began: Instant,
}

struct Training<'a, L, K, E: Exchange> {
    job: &'a Job<'a>,
    problem: Problem,
    kernel: K,
    batches: Batches<'a, E>,
    residuals: Residuals<L>,
    pace: Pace,
    progress: Progress,
    random: Random,
    /// Of the snapshot, over all ranks and the bias.
    summary: Summary,
    /// The penalty on the best snapshot.
    best_penalty: f64,
    /// How often outliers have put off the end.
    outlier_doubts: usize,
    /// Whether the mean gradient has been started afresh, to shed an outlier's rounding errors.
    refreshed: bool,
    /// Whether the last epoch closed the gap, but with scales that must be reviewed first.
    doubtful: bool,
    /// The epochs that lie before this solver's first: those of a checkpoint that it rebuilt.
    first_epoch: usize,
}

impl<'a, L: Loss, K: Kernel, E: Exchange> Training<'a, L, K, E> {
    fn start(exchange: &'a mut E, mut kernel: K, job: &'a Job<'a>) -> Result<Self, Error> {
        let state = Problem::new::<L>(job).and_then(|(problem, rows)| {
            let score = problem.units.score;
            let bias = match (job.input.initial, job.settings.step) {
                (Some(initial), _) => initial
                    .bias
                    .iter()
                    .map(|&bias| score.inward(bias))
                    .collect(),
                (None, Some(_)) => vec![score.inward(0.0); job.outputs],
                (None, None) => problem.null_bias.clone(),
            };
            Ok((
                Residuals::new(job.isa, rows, Bias::new(bias), job.plan.micro_batch)?,
                problem,
            ))
        });
        let (residuals, problem) = all_succeed(exchange, state)?;
        if let Some(initial) = job.input.initial {
            let weights: Vec<f32> = initial.weights.iter().map(|&it| it as f32).collect();
            kernel
                .weights()
                .import(&weights, 1.0 / problem.units.score.factor);
        }
        let mut training = Self {
            job,
            batches: Batches::new(exchange, &mut kernel, job)?,
            kernel,
            pace: Pace::new(&pace::Geometry::default(), job.plan, residuals.rows.len()),
            progress: Progress::new(&problem),
            random: Random::new(job.settings.seed),
            summary: Summary::default(),
            best_penalty: 0.0,
            outlier_doubts: 0,
            refreshed: false,
            doubtful: false,
            first_epoch: 0,
            residuals,
            problem,
        };
        let geometry = training.recondition(true)?;
        training.pace = Pace::new(&geometry, job.plan, training.rows());
        training.batches.pipeline.codec.reset(geometry.typical_norm);
        if job.input.initial.is_some() {
            if job.settings.step.is_none() {
                training.kernel.weights().clear_constant_columns();
            }
            training.take_snapshot(false)?;
            training.best_penalty = training.summary.penalty;
        }
        Ok(training)
    }

    /// Runs an epoch. Returns the objective to report for the one before, and whether that one
    /// had converged.
    fn epoch(&mut self, epoch: usize) -> Result<(f64, bool), Error> {
        if epoch > 1 {
            self.prepare_next(epoch - 1 - self.first_epoch)?;
        }
        let near = self.progress.is_near(self.summary.gap);
        let health = self.pass(near)?;
        self.batches.sum_totals(&mut self.residuals.totals)?;
        let (totals, rows) = (self.residuals.totals, self.rows() as f64);
        let objective = match health {
            Health::Finite => totals.loss / rows + self.summary.penalty,
            Health::Diverged => f64::INFINITY,
        };
        let tolerance = self.progress.tolerance(objective);
        let gap_closed =
            near && objective.is_finite() && self.summary.gap + totals.slack / rows <= tolerance;
        self.doubtful = gap_closed && self.doubt_gap()?;
        // No loss is negative, so the objective itself bounds the gap too.
        let converged = (gap_closed && !self.doubtful) || objective <= tolerance;

        let improved = self.progress.note(objective);
        if improved {
            self.best_penalty = self.summary.penalty;
        }
        self.take_snapshot(improved)?;
        match self.job.settings.step {
            Some(step) if self.progress.is_hopeless(objective) => {
                return Err(Error::Diverged { epoch, step });
            }
            Some(_) => {}
            None => self.adapt(health, improved)?,
        }
        let fixed_step = self.job.settings.step.is_some();
        Ok((
            if fixed_step {
                objective
            } else {
                self.progress.best
            },
            converged,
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
        self.kernel.weights().forget_gradient();
        self.residuals.forget();
        Ok(true)
    }

    /// After this solver has run `epoch` epochs.
    fn prepare_next(&mut self, epoch: usize) -> Result<(), Error> {
        if self.job.settings.solver == Solver::Sgd {
            self.kernel.weights().forget_gradient();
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

    fn review_scales(&mut self) -> Result<(), Error> {
        let geometry = self.recondition(false)?;
        self.pace.set_geometry(&geometry);
        self.batches.pipeline.codec.reset(geometry.typical_norm);
        Ok(())
    }

    /// Of all ranks.
    fn rows(&self) -> usize {
        self.residuals.rows.len()
    }

    fn state_bytes(&self) -> usize {
        self.kernel.state_bytes() + self.residuals.bytes() + self.batches.bytes()
    }

    fn step(&self) -> Step {
        let Settings { step, solver, .. } = *self.job.settings;
        Step {
            gain: step.map_or(self.pace.gain, |step| {
                self.problem.step_size(step) / self.job.plan.batch as f64
            }),
            penalty: self.problem.penalty,
            row_share: 1.0 / self.rows() as f64,
            variance_reduced: solver == Solver::Saga,
            look_ahead: solver == Solver::Saga && step.is_none(),
        }
    }

    /// Steps through all rows in a new order, and leaves their totals in the residuals.
    fn pass(&mut self, measure_slack: bool) -> Result<Health, Error> {
        self.batches.shuffle(&mut self.random, self.job.plan.run);
        self.residuals.totals = Totals::default();
        let step = self.step();
        for start in (0..self.rows()).step_by(self.job.plan.batch) {
            let length = self.job.plan.batch.min(self.rows() - start);
            let stiffness = if self.job.settings.step.is_none() {
                self.pace.stiffness()
            } else {
                0.0
            };
            self.residuals.treatment = Treatment {
                stiffness,
                variance_reduced: step.variance_reduced,
                measure_slack,
            };
            let damping = self.residuals.totals.damping;

            let places = start..start + length;
            let health = self
                .batches
                .run(&mut self.kernel, &step, places, &mut self.residuals)?;
            let health = self.end_batch(&step, (length, damping), health)?;
            if health == Health::Diverged {
                return Ok(health);
            }
            self.pace
                .after_batch(self.residuals.totals.damping - damping, length);
        }
        Ok(Health::Finite)
    }

    /// Moves the weights after a batch of `rows` rows, which began with this total of damping.
    fn end_batch(
        &mut self,
        step: &Step,
        (rows, damping): (usize, f64),
        health: Health,
    ) -> Result<Health, Error> {
        let (kernel, residuals) = (&mut self.kernel, &mut self.residuals);
        let health = self
            .batches
            .sum_gradient(kernel, residuals, (rows, damping), health)?;
        kernel.step(step, rows, &residuals.bias.batch_gradient);
        residuals.bias.step(step, rows);
        Ok(health)
    }

    fn take_snapshot(&mut self, keep: bool) -> Result<(), Error> {
        let step = self.step();
        let mine = self.kernel.weights().take_snapshot(keep, &step);
        let mut sums = [mine.penalty, mine.gap, mine.travel, mine.scaled_travel];
        all_succeed(self.batches.pipeline.exchange, self.kernel.check())?;
        self.batches.sum_over_columns(&mut sums)?;
        let [penalty, gap, travel, scaled_travel] = sums;
        let bias = self.residuals.bias.take_snapshot(keep, &step);
        self.summary = Summary {
            penalty,
            gap: gap + bias.gap,
            travel,
            scaled_travel: scaled_travel + bias.scaled_travel,
        };
        Ok(())
    }

    /// Sets the step size for the next epoch, and goes back to the best snapshot if need be.
    fn adapt(&mut self, health: Health, improved: bool) -> Result<(), Error> {
        if self.progress.best.is_infinite() {
            return Err(finish::out_of_range());
        }
        if health == Health::Diverged || self.progress.take_setback() {
            self.pace.retreat();
            self.kernel.weights().recall_best(Version::Live);
            self.kernel.weights().forget_gradient();
            self.residuals.forget();
            let bias = &mut self.residuals.bias;
            bias.live.copy_from_slice(&bias.best);
            self.batches.pipeline.codec.narrow();
            return self.take_snapshot(false);
        }
        match self.job.settings.solver {
            Solver::Saga => self.pace.rebalance(&self.summary, &self.residuals.totals),
            Solver::Sgd if improved => {}
            Solver::Sgd => self.pace.slow_down(),
        }
        Ok(())
    }
}
