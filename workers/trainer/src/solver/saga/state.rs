//! All that SAGA holds, and the steps on it that epochs, reconditioning and checkpoints share.

use super::batches::Batches;
use super::monitor::ConvergenceMonitor;
use super::residuals::{Residuals, Row};
use super::snapshot::SnapshotSummary;
use super::step_size::StepSizeController;
use crate::kernel::{Kernel, Step, WeightSet, WeightTable};
use crate::parallel::Health;
use crate::solver::context::SolverContext;
use crate::solver::problem::Problem;
use crate::solver::random::SplitMix64;
use crate::{Error, SolverKind};

/// Rows whose state is passed round at a time.
const PIECE: usize = 1 << 15;

pub(crate) struct Saga<'a> {
    pub(super) job: &'a SolverContext<'a>,
    pub(super) problem: &'a Problem<'a>,
    pub(super) kernel: Box<dyn Kernel + 'a>,
    pub(super) table: WeightTable,
    pub(super) batches: Batches<'a>,
    pub(super) residuals: Residuals,
    pub(super) controller: StepSizeController,
    pub(super) monitor: ConvergenceMonitor,
    pub(super) random: SplitMix64,
    /// Of the snapshot, over all ranks and the bias.
    pub(super) summary: SnapshotSummary,
    /// The penalty on the best snapshot.
    pub(super) best_penalty: f64,
    /// How often outliers have put off the end.
    pub(super) outlier_doubts: usize,
    /// Whether the mean gradient has been started afresh, to shed an outlier's rounding errors.
    pub(super) refreshed: bool,
    /// Whether the last epoch closed the gap, but with scales that must be reviewed first.
    pub(super) doubtful: bool,
    /// The epochs that lie before this solver's first: those of a checkpoint that it rebuilt.
    pub(super) first_epoch: usize,
}

impl Saga<'_> {
    /// Fails on every rank if the device of any has failed.
    pub(super) fn check_kernel(&self) -> Result<(), Error> {
        self.job.world.all_succeed(self.kernel.check())
    }

    /// For the raw features, in the user's units.
    pub(super) fn raw_bias(&mut self, version: WeightSet) -> Result<Vec<f64>, Error> {
        let (centres, units) = (self.centre_scores(version)?, self.problem.units.score);
        let biases = self.residuals.bias.version(version).iter().zip(centres);
        Ok(biases
            .map(|(bias, centre)| units.outward(bias - centre))
            .collect())
    }

    /// Of all ranks.
    pub(super) fn rows(&self) -> usize {
        self.residuals.rows.len()
    }

    pub(super) fn step(&self) -> Step {
        let (step, is_saga) = (
            self.job.settings.step,
            self.job.settings.solver != SolverKind::Sgd,
        );
        Step {
            learning_rate: step.map_or(self.controller.learning_rate, |step| {
                self.problem.step_size(step) / self.job.plan.batch as f64
            }),
            penalty: self.problem.penalty,
            row_share: 1.0 / self.rows() as f64,
            variance_reduced: is_saga,
            look_ahead: is_saga && step.is_none(),
        }
    }

    /// Moves the weights after a batch of `rows` rows, which began with this total of damping.
    pub(super) fn end_batch(
        &mut self,
        step: &Step,
        (rows, damping): (usize, f64),
        health: Health,
    ) -> Result<Health, Error> {
        let (kernel, table, residuals) = (&mut *self.kernel, &mut self.table, &mut self.residuals);
        let health =
            self.batches
                .sum_gradient(kernel, table, residuals, (rows, damping), health)?;
        kernel.step(table, step, rows, &residuals.bias.batch_gradient);
        residuals.bias.step(step, rows);
        Ok(health)
    }

    pub(super) fn take_snapshot(&mut self, keep: bool) -> Result<(), Error> {
        let step = self.step();
        let mine = self.table.take_snapshot(keep, &step);
        let mut sums = [mine.penalty, mine.gap, mine.travel, mine.scaled_travel];
        self.check_kernel()?;
        self.batches.sum_over_columns(&mut sums)?;
        let [penalty, gap, travel, scaled_travel] = sums;
        let bias = self.residuals.bias.take_snapshot(keep, &step);
        self.summary = SnapshotSummary {
            penalty,
            gap: gap + bias.gap,
            travel,
            scaled_travel: scaled_travel + bias.scaled_travel,
        };
        Ok(())
    }

    pub(super) fn centre_scores(&mut self, version: WeightSet) -> Result<Vec<f64>, Error> {
        let mut scores = self.table.centre_scores(version);
        self.batches.sum_over_columns(&mut scores)?;
        Ok(scores)
    }

    /// Fetches what other replicas have learnt about their rows. Call it before reading all rows.
    pub(super) fn share_rows(&mut self) -> Result<(), Error> {
        let Some(replica) = &mut self.batches.replica else {
            return Ok(());
        };
        if std::mem::replace(&mut replica.knows_all_rows, true) {
            return Ok(());
        }
        let (world, mut mine) = (self.job.world, Vec::new());
        // Rows are dealt out in turn, so each piece begins with one of rank 0's.
        for rows in self
            .residuals
            .rows
            .chunks_mut(PIECE.next_multiple_of(world.size))
        {
            let own = rows.iter_mut().skip(world.rank).step_by(world.size);
            mine.clear();
            mine.extend(own.map(|row| learnt(row).map(|value| *value)));
            mine.resize(rows.len().div_ceil(world.size), [0.0; 2]);
            let all = world.allgather(&mine)?;
            for (at, row) in rows.iter_mut().enumerate() {
                let [curvature, norm] = learnt(row);
                [*curvature, *norm] = all[at % world.size * mine.len() + at / world.size];
            }
        }
        Ok(())
    }
}

/// What a visit changes about a row.
fn learnt(row: &mut Row) -> [&mut f32; 2] {
    let Row {
        curvature,
        norm,
        target: _,
        weight: _,
        assumed_curvature: _,
    } = row;
    [curvature, norm]
}
