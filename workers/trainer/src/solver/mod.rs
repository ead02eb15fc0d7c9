//! The solvers, and which of them runs when.
//!
//! SAGA is the fast way to the neighbourhood of the optimum, and works in `f32`. Newton's method
//! finishes in `f64`, and only its proof makes a run converged. All ranks decide alike, from sums
//! that all have received.

mod checkpoint;
mod context;
mod final_model;
mod newton;
mod objective;
mod problem;
mod random;
mod run_options;
mod saga;
mod training_loop;
mod traits;

pub(crate) use context::SolverContext;
pub(crate) use problem::Problem;

use crate::{Epoch, Error, Outcome, SolverKind};
use checkpoint::ResumedCheckpoint;
use final_model::{FinalModel, finish};
use newton::Newton;
use saga::Saga;
use training_loop::TrainingLoop;
use traits::{Candidate, Solver, StopReason, Termination};

/// When Newton's method judges another solver's model, its bound is this much finer.
const CERTIFICATE_STRICTNESS: f64 = 0.1;

struct SolverRun<'a> {
    job: &'a SolverContext<'a>,

    training_loop: TrainingLoop<'a>,
    resumed: Option<ResumedCheckpoint<'a>>,
    kernel: String,
    state_bytes: usize,
    extra_passes: usize,
}

/// What SAGA leaves.
enum SagaOutcome {
    Finished(FinalModel),
    Handover(Vec<Candidate>),
}

pub(crate) fn solve(
    job: &SolverContext<'_>,
    on_epoch: &mut dyn FnMut(&Epoch),
) -> Result<Outcome, Error> {
    let problem = &job.problem;
    let (training_loop, resumed) = TrainingLoop::new(job, on_epoch)?;
    let resumes_newton =
        (resumed.iter()).any(|from| from.header.inner.revision == newton::REVISION);
    let mut run = SolverRun {
        job,
        training_loop,
        resumed,
        kernel: String::new(),
        state_bytes: 0,
        extra_passes: 0,
    };
    let lead = match job.settings.solver_in_effect() {
        SolverKind::Newton => SagaOutcome::Handover(Vec::new()),
        SolverKind::Auto if problem.may_separate() => SagaOutcome::Handover(Vec::new()),
        _ if resumes_newton => SagaOutcome::Handover(Vec::new()),
        _ => run.saga()?,
    };
    let finished = match lead {
        SagaOutcome::Finished(finished) => finished,
        SagaOutcome::Handover(candidates) => run.newton(candidates)?,
    };
    run.training_loop.record(finished.objective);
    Ok(Outcome {
        objective: problem.units.loss.outward(finished.objective),
        converged: finished.shortfall.is_none(),
        shortfall: finished.shortfall,
        gap: finished.gap,
        epochs: run.training_loop.run_state.epochs,
        passes: run.training_loop.run_state.epochs + run.extra_passes,
        seconds: run.training_loop.seconds(),
        history: run.training_loop.run_state.history,
        wait_seconds: job.world.take_seconds(),
        kernel: run.kernel,
        batch: job.plan.batch,
        micro_batch: job.plan.micro_batch,
        state_bytes: run.state_bytes + size_of_val(&*finished.model.weights),
        coefficients: finished.model,
    })
}

impl SolverRun<'_> {
    fn saga(&mut self) -> Result<SagaOutcome, Error> {
        let (job, mut saga) = (self.job, Saga::start(self.job)?);
        if let Some(resumed) = self.resumed.take() {
            saga.resume(resumed)?;
        }
        (self.kernel, self.state_bytes) = (saga.kernel_name(), saga.state_bytes());
        let hands_over = job.settings.solver_in_effect() == SolverKind::Auto;
        let handover = hands_over.then(|| newton::handover_epoch(job));
        loop {
            let stop = self
                .training_loop
                .run(&mut saga, handover.unwrap_or(usize::MAX))?;
            if hands_over && stop != Some(StopReason::EpochLimit) {
                self.training_loop.run_state.stop = None;
                return Ok(SagaOutcome::Handover(saga.candidates()?));
            }
            let mut termination = Termination::unproven(stop.unwrap_or(StopReason::EpochLimit));
            // Separable classes are the usual reason to reach the default cap.
            let is_suspect = job.problem.may_separate() && job.settings.epochs.is_none();
            if termination.stop == StopReason::Converged || is_suspect {
                let certified = certify(job, saga.candidates()?)?;
                if termination.stop == StopReason::Converged
                    || certified.stop == StopReason::Separable
                {
                    termination = certified;
                }
            }
            let finished = finish(job, saga.candidates()?, termination)?;
            saga.check_divergence(finished.objective, self.training_loop.run_state.epochs)?;
            let finished = finished.in_range()?;
            let is_refuted =
                termination.stop == StopReason::Converged && finished.shortfall.is_some();
            if !(is_refuted && saga.tighten()) {
                return Ok(SagaOutcome::Finished(finished));
            }
            self.training_loop.run_state.stop = None;
        }
    }

    fn newton(&mut self, candidates: Vec<Candidate>) -> Result<FinalModel, Error> {
        let mut newton = Newton::new(self.job, candidates)?;
        if let Some(resumed) = self.resumed.take() {
            newton.resume(resumed)?;
        }
        if self.kernel.is_empty() {
            self.kernel = newton.kernel_name();
        }
        self.state_bytes = self.state_bytes.max(newton.state_bytes());
        self.training_loop.run_state.stop = newton.check()?;
        let stop = self.training_loop.run(&mut newton, usize::MAX)?;
        self.extra_passes = newton.iterations();
        let termination = newton.termination(stop.unwrap_or(StopReason::EpochLimit))?;
        let candidates = newton.candidates()?;
        drop(newton);
        finish(self.job, candidates, termination)?.in_range()
    }
}

/// Finds how low the objective can go, by Newton steps on a copy of another solver's model.
fn certify(job: &SolverContext<'_>, candidates: Vec<Candidate>) -> Result<Termination, Error> {
    let mut newton = Newton::new(job, candidates)?;
    newton.strictness = CERTIFICATE_STRICTNESS;
    let mut stop = newton.check()?;
    loop {
        match stop {
            Some(stop) => return newton.termination(stop),
            None => stop = newton.epoch(0)?.1,
        }
    }
}
