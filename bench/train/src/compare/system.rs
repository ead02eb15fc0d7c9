//! One system with one set of options: finding what it needs to reach the gap, and timing it.

use std::path::Path;
use std::process::Command;

use wiresum_lab::Lab;

use super::external::{ExternalTrainer, Request, Response};
use super::rank::CaseResult;
use super::results::{Convergence, OURS, Row, Setup};
use super::run::{HistoryPoint, Medians, Run};
use super::{Baseline, Case, DatasetInfo, Error, Peer, Problem, Reference, Sweep};

const TOO_SLOW: &str = "did not reach the gap within the time limit";
const CUT_SHORT: &str = "tuning ran out of time; a larger --time-limit may help it";

/// Scores the weights of every system alike.
pub(crate) struct Evaluator<'a> {
    pub(crate) problem: Problem<'a>,
    pub(crate) reference: Reference,
}

impl Evaluator<'_> {
    fn score(&self, system: &str, weights: &[f64]) -> Result<f64, Error> {
        let (given, unknowns) = (weights.len(), self.problem.unknowns());
        if given != unknowns {
            return Err(Error::Failed(format!(
                "{system} gave {given} weights for a model of {unknowns}"
            )));
        }
        let objective = self.problem.objective(weights);
        self.reference.check(system, objective)?;
        Ok(objective)
    }

    fn passes(&self, objective: f64) -> bool {
        objective <= self.reference.target
    }
}

/// Where and how a system runs.
pub(crate) struct Harness<'a> {
    pub(crate) lab: &'a mut Lab,
    pub(crate) sweep: &'a Sweep,
    pub(crate) folder: &'a Path,
    pub(crate) rank: &'a dyn Fn() -> Command,
    pub(crate) evaluator: Option<&'a Evaluator<'a>>,
}

impl Harness<'_> {
    fn ours(&mut self, case: &Case) -> Result<CaseResult, Error> {
        case.write(self.folder)?;
        match case.workers {
            1 => self.lab.run_without_switch(self.rank)?,
            _ => self.lab.run(self.rank)?,
        }
        let mut whole = CaseResult::collect(case, self.folder)?;
        if let Some(evaluator) = self.evaluator {
            let weights = whole.weights(evaluator.problem.matrix.columns());
            whole.run.metrics.objective = evaluator.score(OURS, &weights)?;
        }
        Ok(whole)
    }

    /// Sets the fewest epochs that reach the gap, and gives such a run. Or else the longest tried.
    fn find_epochs(
        &mut self,
        case: &mut Case,
        evaluator: &Evaluator<'_>,
    ) -> Result<CaseResult, Error> {
        let (most, limit) = (case.epochs.unwrap_or(usize::MAX), self.sweep.time_limit);
        let mut cap = most.min(8);
        let longest = loop {
            case.epochs = Some(cap);
            let whole = self.ours(case)?;
            let Run { seconds, .. } = whole.run;
            if evaluator.passes(whole.run.metrics.objective) {
                break whole;
            } else if whole.run.metrics.epochs < Some(cap) || cap == most || seconds >= limit {
                return Ok(whole);
            }
            cap = most.min((cap as f64 * (limit / seconds).min(3.0)) as usize + 1);
        };
        // The history is only a hint: with few bits it is not of the true objective.
        let mut history = longest.run.history.iter();
        let hint = history.find(|point| evaluator.passes(point.objective));
        let mut epochs = hint.map_or(cap / 3 + 1, |point| point.epoch);
        while epochs < cap {
            case.epochs = Some(epochs);
            let whole = self.ours(case)?;
            if evaluator.passes(whole.run.metrics.objective) {
                return Ok(whole);
            }
            epochs += epochs.div_ceil(8);
        }
        case.epochs = Some(cap);
        Ok(longest)
    }
}

pub(crate) enum Kind<'a> {
    Ours(Case),
    Peer(&'a ExternalTrainer),
}

pub(crate) struct SystemUnderTest<'a> {
    kind: Kind<'a>,
    row: Row,
    /// A peer's shorter fits, which stand for the history that it does not give.
    earlier: Vec<HistoryPoint>,
    /// It cannot reach the gap, and is not timed again.
    gave_up: bool,
}

impl<'a> SystemUnderTest<'a> {
    pub(crate) fn new(
        kind: Kind<'a>,
        lab: &Lab,
        dataset: &DatasetInfo,
        sweep: &Sweep,
    ) -> SystemUnderTest<'a> {
        let (spec, none) = (lab.spec(), || String::from("none"));
        let (system, engine, transport) = match &kind {
            Kind::Ours(case) if case.unconnected => (Baseline::Unconnected.name(), none(), "none"),
            Kind::Ours(case) if case.workers == 1 => (OURS, none(), "none"),
            Kind::Ours(_) => (OURS, spec.engine.to_string(), spec.transport()),
            Kind::Peer(one) if one.peer == Peer::Torch && spec.workers > 1 => {
                (one.peer.name(), none(), "gloo")
            }
            Kind::Peer(one) => (one.peer.name(), none(), "none"),
        };
        let row = Row {
            system,
            dataset: dataset.clone(),
            model: sweep.settings.family.name(),
            workers: spec.workers,
            oversubscribed: lab.is_oversubscribed(),
            engine,
            transport,
            setup: Setup::NotRun {},
            medians: None,
            convergence: None,
            scaling: None,
            note: None,
            runs: Vec::new(),
        };
        SystemUnderTest {
            kind,
            row,
            earlier: Vec::new(),
            gave_up: false,
        }
    }

    /// Finds the quickest way to the gap. If there is none, the closest attempt is the result.
    pub(crate) fn prepare(
        &mut self,
        harness: &mut Harness<'_>,
        evaluator: &Evaluator<'_>,
    ) -> Result<(), Error> {
        let mut miss = TOO_SLOW;
        let run = match &mut self.kind {
            Kind::Ours(case) => {
                let whole = harness.find_epochs(case, evaluator)?;
                if whole.run.seconds < harness.sweep.time_limit {
                    miss = "stopped short of the gap, as converged or at --epochs";
                }
                self.row.setup = setup(case, &whole);
                Some(whole.run)
            }
            Kind::Peer(trainer) => match trainer.baseline.unsupported(evaluator.problem.family) {
                Some(unsupported) => {
                    miss = unsupported;
                    None
                }
                None => {
                    tracing::info!("{}: tuning {}", self.row.dataset.name, self.row.system);
                    let trainer = *trainer;
                    self.peer(trainer, harness, evaluator)?
                }
            },
        };
        let in_time = |run: &Run| run.seconds <= harness.sweep.time_limit;
        if !run
            .as_ref()
            .is_some_and(|run| evaluator.passes(run.metrics.objective) && in_time(run))
        {
            (self.gave_up, self.row.note) = (true, self.row.note.or(Some(miss)));
            self.row.runs.extend(run);
        }
        Ok(())
    }

    pub(crate) fn time(&mut self, harness: &mut Harness<'_>) -> Result<(), Error> {
        let run = match (&self.kind, harness.evaluator) {
            _ if self.gave_up => None,
            (Kind::Ours(case), _) => {
                let whole = harness.ours(case)?;
                self.row.setup = setup(case, &whole);
                Some(whole.run)
            }
            (Kind::Peer(trainer), Some(evaluator)) => self.peer(trainer, harness, evaluator)?,
            (Kind::Peer(_), None) => None,
        };
        self.row.runs.extend(run);
        Ok(())
    }

    /// Tunes the first time, and from then on repeats what tuning chose.
    fn peer(
        &mut self,
        trainer: &ExternalTrainer,
        harness: &Harness<'_>,
        evaluator: &Evaluator<'_>,
    ) -> Result<Option<Run>, Error> {
        let choice = match &self.row.setup {
            Setup::Peer { choice, .. } => Some(choice),
            _ => None,
        };
        let (optimum, target) = (evaluator.reference.optimum, evaluator.reference.target);
        let request = Request {
            choice,
            batch: harness.sweep.settings.batch,
            // Tuning scores in single precision, and must not settle on a fit that then misses.
            target: target - 1e-3 * (target - optimum),
            time_limit: harness.sweep.time_limit,
        };
        let Some(response) = trainer.run(harness.lab, &request)? else {
            self.row.note = Some(CUT_SHORT);
            return Ok(None);
        };
        let objective = evaluator.score(self.row.system, &response.weights)?;
        let Response { seconds, .. } = response;
        let mut run = Run::new(seconds, response.wait_seconds, objective);
        let epoch = response.choice.effort;
        if trainer.baseline == Peer::Torch {
            run.metrics.epochs = Some(epoch);
            run.metrics.epoch_seconds = Some(seconds / epoch as f64);
            run.metrics.samples_per_second =
                Some(self.row.dataset.rows as f64 * epoch as f64 / seconds);
        }
        if response.cut_short {
            self.row.note = Some(CUT_SHORT);
        }
        self.earlier.extend(response.history);
        run.history.clone_from(&self.earlier);
        run.history.push(HistoryPoint {
            epoch,
            seconds,
            objective,
        });
        self.row.setup = Setup::Peer {
            version: response.version,
            choice: response.choice,
        };
        Ok(Some(run))
    }

    pub(crate) fn finish(self, evaluator: Option<&Evaluator<'_>>) -> Row {
        let mut row = self.row;
        row.medians = Medians::of(&row.runs);
        let objective = row.medians.map(|medians| medians.metrics.objective);
        row.convergence = evaluator.map(|evaluator| Convergence {
            reached: !self.gave_up && objective.is_some_and(|value| evaluator.passes(value)),
            gap: objective.map(|value| evaluator.reference.gap(value)),
            reference: evaluator.reference,
        });
        if !self.gave_up
            && row
                .convergence
                .is_some_and(|convergence| !convergence.reached)
        {
            row.note = Some("reached the gap in tuning, but not when it was timed");
        }
        row
    }
}

fn setup(case: &Case, whole: &CaseResult) -> Setup {
    Setup::Ours {
        parameters: whole.parameters.clone(),
        bits: case.bits,
        pipeline: case.pipeline,
        parallel: case.parallel().to_string(),
        case: case.clone(),
    }
}
