//! The training loop: the epochs one after another, their history, and the checkpoints between.

use std::time::Instant;

use super::checkpoint::{self, ResumedCheckpoint};
use super::context::SolverContext;
use super::traits::{RunState, Solver, StopReason};
use crate::checkpoint::{CheckpointSchedule, Header};
use crate::{Epoch, Error};

/// Takes solvers through their epochs.
pub(super) struct TrainingLoop<'a> {
    pub run_state: RunState,
    job: &'a SolverContext<'a>,
    checkpoints: Option<(CheckpointSchedule, Header)>,
    /// The seconds before the run was resumed.
    earlier: f64,
    on_epoch: &'a mut dyn FnMut(&Epoch),
}

impl<'a> TrainingLoop<'a> {
    /// Also opens the checkpoint to resume from, if there is one.
    pub(super) fn new(
        job: &'a SolverContext<'a>,
        on_epoch: &'a mut dyn FnMut(&Epoch),
    ) -> Result<(Self, Option<ResumedCheckpoint<'a>>), Error> {
        let schedule = CheckpointSchedule::agree(job.world, job.input.checkpoints)?;
        let checkpoints = schedule.map(|schedule| (schedule, checkpoint::header(job)));
        let (resumed, run_state) = match &checkpoints {
            Some((_, header)) => ResumedCheckpoint::open(job, header)?.unzip(),
            None => (None, None),
        };
        let run_state = run_state.unwrap_or_default();
        let training_loop = Self {
            earlier: run_state.seconds,
            run_state,
            job,
            checkpoints,
            on_epoch,
        };
        Ok((training_loop, resumed))
    }

    pub(super) fn seconds(&self) -> f64 {
        self.earlier + self.job.began.elapsed().as_secs_f64()
    }

    fn stop(&self) -> Option<StopReason> {
        let is_capped = self.run_state.epochs >= self.job.plan.max_epochs;
        self.run_state
            .stop
            .or(is_capped.then_some(StopReason::EpochLimit))
    }

    /// Runs epochs until the solver stops, or the run has had `handover` epochs.
    pub(super) fn run(
        &mut self,
        solver: &mut dyn Solver,
        handover: usize,
    ) -> Result<Option<StopReason>, Error> {
        if let Some((schedule, _)) = &mut self.checkpoints {
            schedule.restart(self.run_state.epochs, Instant::now());
        }
        let is_over = |this: &Self| this.stop().is_some() || this.run_state.epochs >= handover;
        while !is_over(self) {
            let (objective, stop) = solver.epoch(self.run_state.epochs + 1)?;
            self.record(objective);
            self.run_state.epochs += 1;
            (self.run_state.seconds, self.run_state.stop) = (self.seconds(), stop);
            let is_last = is_over(self);
            if let Some((schedule, header)) = &mut self.checkpoints
                && (is_last || schedule.is_due(self.job.world, self.run_state.epochs)?)
            {
                let began = Instant::now();
                solver.save(header, &self.run_state)?;
                schedule.restart(self.run_state.epochs, began);
            }
        }
        Ok(self.stop())
    }

    /// Notes the objective of the last epoch, if there has been one.
    pub(super) fn record(&mut self, objective: f64) {
        if self.run_state.epochs > 0 {
            let epoch = Epoch {
                epoch: self.run_state.epochs,
                seconds: self.run_state.seconds,
                objective: self.job.problem.units.loss.outward(objective),
            };
            self.run_state.history.push(epoch);
            (self.on_epoch)(&epoch);
        }
    }
}
