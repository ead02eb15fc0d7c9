//! The course of a run: its epochs one after another, their history, and the checkpoints between.

use std::time::Instant;

use super::{Job, Training};
use crate::kernel::Kernel;
use crate::loss::Loss;
use crate::model::checkpoint::Schedule;
use crate::{Epoch, Error, Exchange, Outcome};

/// How far a run has come.
#[derive(Default)]
pub(super) struct Course {
    pub epochs: usize,
    /// At the end of the last epoch, those before a checkpoint included.
    pub seconds: f64,
    pub converged: bool,
    /// Of all epochs but the last, whose objective the next one measures.
    pub history: Vec<Epoch>,
}

impl Course {
    fn is_over(&self, job: &Job<'_>) -> bool {
        self.converged || self.epochs >= job.plan.max_epochs
    }

    /// Notes the objective of the last epoch, if there has been one.
    fn record(&mut self, objective: f64, on_epoch: &mut dyn FnMut(&Epoch)) {
        if self.epochs > 0 {
            let epoch = Epoch {
                epoch: self.epochs,
                seconds: self.seconds,
                objective,
            };
            self.history.push(epoch);
            on_epoch(&epoch);
        }
    }
}

pub(crate) fn solve<L: Loss>(
    exchange: &mut impl Exchange,
    kernel: impl Kernel,
    job: &Job<'_>,
    on_epoch: &mut dyn FnMut(&Epoch),
) -> Result<Outcome, Error> {
    let schedule = Schedule::agree(exchange, job.input.checkpoints)?;
    let mut training = Training::<L, _, _>::start(exchange, kernel, job)?;
    let (mut course, mut checkpoints) = (Course::default(), None);
    if let Some(mut schedule) = schedule {
        let layout = training.layout()?;
        course = training.resume(&layout)?;
        schedule.restart(course.epochs, Instant::now());
        checkpoints = Some((schedule, layout));
    }
    let earlier = course.seconds;
    let seconds = || earlier + job.began.elapsed().as_secs_f64();

    while !course.is_over(job) {
        let (objective, converged) = training.epoch(course.epochs + 1)?;
        course.record(training.problem.units.loss.outward(objective), on_epoch);
        (course.epochs, course.seconds) = (course.epochs + 1, seconds());
        course.converged = converged;
        if let Some((schedule, layout)) = &mut checkpoints
            && (course.is_over(job)
                || schedule.is_due(training.batches.pipeline.exchange, course.epochs)?)
        {
            let began = Instant::now();
            training.save(layout, &course)?;
            schedule.restart(course.epochs, began);
        }
    }
    let model = training.finish(course.epochs)?;
    course.record(model.objective, on_epoch);
    let state_bytes = training.state_bytes() + size_of_val(&*model.coefficients.weights);
    Ok(Outcome {
        coefficients: model.coefficients,
        objective: model.objective,
        epochs: course.epochs,
        converged: course.converged && model.survived_rounding,
        history: course.history,
        seconds: seconds(),
        wait_seconds: 0.0,
        kernel: training.kernel.name(),
        batch: job.plan.batch,
        micro_batch: job.plan.micro_batch,
        state_bytes,
    })
}
