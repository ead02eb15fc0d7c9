//! The solvers, and which of them runs when.
//!
//! SAGA is the fast way to the neighbourhood of the optimum, and works in `f32`. Newton's method
//! finishes in `f64`, and only its proof makes a run converged. All ranks decide alike, from sums
//! that all have received.

mod checkpoint;
mod final_model;
mod newton;
mod objective;
mod problem;
mod random;
mod saga;
mod training_loop;

use std::time::Instant;

use crate::batching::Plan;
use crate::checkpoint::Header;
use crate::collectives::all_succeed;
use crate::kernel::Kernel;
use crate::kernel::simd::Isa;
use crate::loss::Loss;
use crate::memory::check_room;
use crate::{Epoch, Error, Exchange, Input, Outcome, Settings, SolverKind};
use checkpoint::Resumed;
use final_model::{Candidate, Finished, Verdict};
use newton::Newton;
use objective::Objective;
use problem::Problem;
use saga::Saga;
use training_loop::{Course, Driver, Stop};

/// When Newton's method judges another solver's model, its bound is this much finer.
const JUDGE_STRICTNESS: f64 = 0.1;

/// A job on which all ranks agree.
pub(crate) struct Job<'a> {
    pub input: &'a Input<'a>,
    pub settings: &'a Settings,
    pub plan: Plan,
    /// Of all ranks.
    pub features: usize,
    pub outputs: usize,
    /// The multiplications that take the busiest rank as long as a pass over the data.
    pub pass_work: f64,
    pub isa: Isa,
    /// This rank's number among those on its host that use a GPU, if it does.
    pub gpu_seat: Option<usize>,
    /// Whether several ranks hold all weights, and a share of the rows each.
    pub replicated: bool,
    pub began: Instant,
}

/// A way to lower the objective, an epoch at a time. Every rank makes the same calls.
trait Solver {
    type Exchange: Exchange;

    fn exchange(&mut self) -> &mut Self::Exchange;

    /// Runs the epoch of this number. Returns the objective with which the one before ended, since
    /// scoring that costs no pass of its own, and why this one is the last if it is.
    fn epoch(&mut self, number: usize) -> Result<(f64, Option<Stop>), Error>;

    /// The models that it offers as its result, the last one first.
    fn candidates(&mut self) -> Result<Vec<Candidate>, Error>;

    /// Writes a checkpoint between two epochs, and changes nothing that later ones depend on.
    fn save(&mut self, header: &Header, course: &Course) -> Result<(), Error>;
}

struct Run<'a> {
    job: &'a Job<'a>,
    problem: &'a Problem<'a>,
    driver: Driver<'a>,
    resumed: Option<Resumed<'a>>,
    kernel: String,
    state_bytes: usize,
    extra_passes: usize,
}

/// What SAGA leaves.
enum Lead {
    Finished(Finished),
    Handover(Vec<Candidate>),
}

/// `kernel` makes SAGA's kernel, if that runs.
pub(crate) fn solve<L: Loss, K: Kernel, E: Exchange>(
    exchange: &mut E,
    kernel: impl FnOnce(&mut E) -> Result<K, Error>,
    job: &Job<'_>,
    on_epoch: &mut dyn FnMut(&Epoch),
) -> Result<Outcome, Error> {
    // The passes over the targets take minutes where the residuals would not fit.
    let room = check_room(job.input.targets.rows().saturating_mul(job.outputs));
    all_succeed(exchange, room)?;
    let problem = &Problem::new::<L>(job);
    let (driver, resumed) = Driver::new(exchange, job, problem, on_epoch)?;
    let resumes_newton =
        (resumed.iter()).any(|from| from.header.inner.revision == newton::REVISION);
    let mut run = Run {
        job,
        problem,
        driver,
        resumed,
        kernel: String::new(),
        state_bytes: 0,
        extra_passes: 0,
    };
    let lead = match job.settings.solver_in_effect() {
        SolverKind::Newton => Lead::Handover(Vec::new()),
        SolverKind::Auto if problem.may_separate() => Lead::Handover(Vec::new()),
        _ if resumes_newton => Lead::Handover(Vec::new()),
        _ => {
            let kernel = kernel(exchange)?;
            run.saga(Saga::<L, K, E>::start(exchange, kernel, job, problem)?)?
        }
    };
    let finished = match lead {
        Lead::Finished(finished) => finished,
        Lead::Handover(candidates) => run.newton::<L, E>(exchange, candidates)?,
    };
    run.driver.record(finished.objective);
    Ok(Outcome {
        objective: problem.units.loss.outward(finished.objective),
        converged: finished.shortfall.is_none(),
        shortfall: finished.shortfall,
        gap: finished.gap,
        epochs: run.driver.course.epochs,
        passes: run.driver.course.epochs + run.extra_passes,
        seconds: run.driver.seconds(),
        history: run.driver.course.history,
        wait_seconds: 0.0,
        kernel: run.kernel,
        batch: job.plan.batch,
        micro_batch: job.plan.micro_batch,
        state_bytes: run.state_bytes + size_of_val(&*finished.model.weights),
        coefficients: finished.model,
    })
}

impl Run<'_> {
    fn saga<L: Loss, K: Kernel, E: Exchange>(
        &mut self,
        mut saga: Saga<'_, L, K, E>,
    ) -> Result<Lead, Error> {
        let (job, problem) = (self.job, self.problem);
        if let Some(resumed) = self.resumed.take() {
            saga.resume(resumed)?;
        }
        (self.kernel, self.state_bytes) = (saga.kernel_name(), saga.state_bytes());
        let hands_over = job.settings.solver_in_effect() == SolverKind::Auto;
        let handover = hands_over.then(|| newton::handover_epoch(job));
        loop {
            let stop = self.driver.run(&mut saga, handover.unwrap_or(usize::MAX))?;
            if hands_over && stop != Some(Stop::Capped) {
                self.driver.course.stop = None;
                return Ok(Lead::Handover(saga.candidates()?));
            }
            let mut verdict = Verdict::unproven(stop.unwrap_or(Stop::Capped));
            // Separable classes are the usual reason to reach the default cap.
            let is_suspect = problem.may_separate() && job.settings.epochs.is_none();
            if verdict.stop == Stop::Converged || is_suspect {
                let candidates = saga.candidates()?;
                let objective = Objective::<L, E>::new(saga.exchange(), job, problem)?;
                let judged = judge(objective, candidates)?;
                if verdict.stop == Stop::Converged || judged.stop == Stop::Separable {
                    verdict = judged;
                }
            }
            let candidates = saga.candidates()?;
            let objective = Objective::<L, E>::new(saga.exchange(), job, problem)?;
            let finished = final_model::finish(objective, candidates, verdict)?;
            saga.check_divergence(finished.objective, self.driver.course.epochs)?;
            let finished = finished.in_range()?;
            let is_refuted = verdict.stop == Stop::Converged && finished.shortfall.is_some();
            if !(is_refuted && saga.tighten()) {
                return Ok(Lead::Finished(finished));
            }
            self.driver.course.stop = None;
        }
    }

    fn newton<L: Loss, E: Exchange>(
        &mut self,
        exchange: &mut E,
        candidates: Vec<Candidate>,
    ) -> Result<Finished, Error> {
        let (job, problem) = (self.job, self.problem);
        let mut newton = Newton::new(Objective::<L, E>::new(exchange, job, problem)?, candidates)?;
        if let Some(resumed) = self.resumed.take() {
            newton.resume(resumed)?;
        }
        if self.kernel.is_empty() {
            self.kernel = newton.kernel_name();
        }
        self.state_bytes = self.state_bytes.max(newton.state_bytes());
        self.driver.course.stop = newton.check()?;
        let stop = self.driver.run(&mut newton, usize::MAX)?;
        self.extra_passes = newton.iterations();
        let verdict = newton.verdict(stop.unwrap_or(Stop::Capped))?;
        let candidates = newton.candidates()?;
        drop(newton);
        let objective = Objective::<L, E>::new(exchange, job, problem)?;
        final_model::finish(objective, candidates, verdict)?.in_range()
    }
}

/// Finds how low the objective can go, by Newton steps on a copy of another solver's model.
fn judge<L: Loss, E: Exchange>(
    objective: Objective<'_, L, E>,
    candidates: Vec<Candidate>,
) -> Result<Verdict, Error> {
    let mut newton = Newton::new(objective, candidates)?;
    newton.strictness = JUDGE_STRICTNESS;
    let mut stop = newton.check()?;
    loop {
        match stop {
            Some(stop) => return newton.verdict(stop),
            None => stop = newton.epoch(0)?.1,
        }
    }
}
