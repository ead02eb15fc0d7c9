//! The training loop: the epochs one after another, their history, and the checkpoints between.

use std::time::Instant;

use super::checkpoint::{self, Resumed};
use super::context::Job;
use super::traits::{Course, Solver, Stop};
use crate::checkpoint::{Header, Schedule};
use crate::{Epoch, Error};

/// Takes solvers through their epochs.
pub(super) struct Driver<'a> {
    pub course: Course,
    job: &'a Job<'a>,

    checkpoints: Option<(Schedule, Header)>,
    /// The seconds of earlier sittings.
    earlier: f64,
    on_epoch: &'a mut dyn FnMut(&Epoch),
}

impl<'a> Driver<'a> {
    /// Also opens the checkpoint to resume from, if there is one.
    pub(super) fn new(
        job: &'a Job<'a>,

        on_epoch: &'a mut dyn FnMut(&Epoch),
    ) -> Result<(Self, Option<Resumed<'a>>), Error> {
        let schedule = Schedule::agree(job.world, job.input.checkpoints)?;
        let checkpoints = schedule.map(|schedule| (schedule, checkpoint::header(job)));
        let (resumed, course) = match &checkpoints {
            Some((_, header)) => Resumed::open(job, header)?.unzip(),
            None => (None, None),
        };
        let course = course.unwrap_or_default();
        let driver = Self {
            earlier: course.seconds,
            course,
            job,
            checkpoints,
            on_epoch,
        };
        Ok((driver, resumed))
    }

    pub(super) fn seconds(&self) -> f64 {
        self.earlier + self.job.began.elapsed().as_secs_f64()
    }

    fn stop(&self) -> Option<Stop> {
        let is_capped = self.course.epochs >= self.job.plan.max_epochs;
        self.course.stop.or(is_capped.then_some(Stop::Capped))
    }

    /// Runs epochs until the solver stops, or the run has had `handover` epochs.
    pub(super) fn run(
        &mut self,
        solver: &mut dyn Solver,
        handover: usize,
    ) -> Result<Option<Stop>, Error> {
        if let Some((schedule, _)) = &mut self.checkpoints {
            schedule.restart(self.course.epochs, Instant::now());
        }
        let is_over = |this: &Self| this.stop().is_some() || this.course.epochs >= handover;
        while !is_over(self) {
            let (objective, stop) = solver.epoch(self.course.epochs + 1)?;
            self.record(objective);
            self.course.epochs += 1;
            (self.course.seconds, self.course.stop) = (self.seconds(), stop);
            let is_last = is_over(self);
            if let Some((schedule, header)) = &mut self.checkpoints
                && (is_last || schedule.is_due(self.job.world, self.course.epochs)?)
            {
                let began = Instant::now();
                solver.save(header, &self.course)?;
                schedule.restart(self.course.epochs, began);
            }
        }
        Ok(self.stop())
    }

    /// Notes the objective of the last epoch, if there has been one.
    pub(super) fn record(&mut self, objective: f64) {
        if self.course.epochs > 0 {
            let epoch = Epoch {
                epoch: self.course.epochs,
                seconds: self.course.seconds,
                objective: self.job.problem.units.loss.outward(objective),
            };
            self.course.history.push(epoch);
            (self.on_epoch)(&epoch);
        }
    }
}
