//! One system with one set of options: finding what it needs to reach the gap, and timing it.

use std::path::Path;
use std::process::Command;

use wiresum_lab::Lab;

use super::peers::{Answer, Installed, Request};
use super::rank::Whole;
use super::results::{OURS, Race, Row, Setup};
use super::run::{Medians, Point, Run};
use super::{About, Baseline, Case, Error, Peer, Problem, Reference, Sweep};

const TOO_SLOW: &str = "did not reach the gap within the time limit";
const CUT_SHORT: &str = "tuning ran out of time; a larger --time-limit may help it";

/// Scores the weights of every system alike.
pub(crate) struct Judge<'a> {
    pub(crate) problem: Problem<'a>,
    pub(crate) reference: Reference,
}

impl Judge<'_> {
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

/// Where and how an entrant runs.
pub(crate) struct Track<'a> {
    pub(crate) lab: &'a mut Lab,
    pub(crate) sweep: &'a Sweep,
    pub(crate) folder: &'a Path,
    pub(crate) rank: &'a dyn Fn() -> Command,
    pub(crate) judge: Option<&'a Judge<'a>>,
}

impl Track<'_> {
    fn ours(&mut self, case: &Case) -> Result<Whole, Error> {
        case.write(self.folder)?;
        match case.workers {
            1 => self.lab.run_without_switch(self.rank)?,
            _ => self.lab.run(self.rank)?,
        }
        let mut whole = Whole::collect(case, self.folder)?;
        if let Some(judge) = self.judge {
            let weights = whole.weights(judge.problem.matrix.columns());
            whole.run.figures.objective = judge.score(OURS, &weights)?;
        }
        Ok(whole)
    }

    /// Sets the fewest epochs that reach the gap, and gives such a run. Or else the longest tried.
    fn find_epochs(&mut self, case: &mut Case, judge: &Judge<'_>) -> Result<Whole, Error> {
        let (most, limit) = (case.epochs.unwrap_or(usize::MAX), self.sweep.time_limit);
        let mut cap = most.min(8);
        let longest = loop {
            case.epochs = Some(cap);
            let whole = self.ours(case)?;
            let Run { seconds, .. } = whole.run;
            if judge.passes(whole.run.figures.objective) {
                break whole;
            } else if whole.run.figures.epochs < Some(cap) || cap == most || seconds >= limit {
                return Ok(whole);
            }
            cap = most.min((cap as f64 * (limit / seconds).min(3.0)) as usize + 1);
        };
        // The history is only a hint: with few bits it is not of the true objective.
        let mut history = longest.run.history.iter();
        let hint = history.find(|point| judge.passes(point.objective));
        let mut epochs = hint.map_or(cap / 3 + 1, |point| point.epoch);
        while epochs < cap {
            case.epochs = Some(epochs);
            let whole = self.ours(case)?;
            if judge.passes(whole.run.figures.objective) {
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
    Peer(&'a Installed),
}

pub(crate) struct Entrant<'a> {
    kind: Kind<'a>,
    row: Row,
    /// A peer's shorter fits, which stand for the history that it does not give.
    earlier: Vec<Point>,
    /// It cannot reach the gap, and is not timed again.
    retired: bool,
}

impl<'a> Entrant<'a> {
    pub(crate) fn new(kind: Kind<'a>, lab: &Lab, about: &About, sweep: &Sweep) -> Entrant<'a> {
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
            about: about.clone(),
            model: sweep.settings.family.name(),
            workers: spec.workers,
            oversubscribed: lab.is_oversubscribed(),
            engine,
            transport,
            setup: Setup::NotRun {},
            medians: None,
            race: None,
            scaling: None,
            note: None,
            runs: Vec::new(),
        };
        Entrant {
            kind,
            row,
            earlier: Vec::new(),
            retired: false,
        }
    }

    /// Finds the quickest way to the gap. If there is none, the closest attempt is the result.
    pub(crate) fn prepare(
        &mut self,
        track: &mut Track<'_>,
        judge: &Judge<'_>,
    ) -> Result<(), Error> {
        let mut miss = TOO_SLOW;
        let run = match &mut self.kind {
            Kind::Ours(case) => {
                let whole = track.find_epochs(case, judge)?;
                if whole.run.seconds < track.sweep.time_limit {
                    miss = "stopped short of the gap, as converged or at --epochs";
                }
                self.row.setup = setup(case, &whole);
                Some(whole.run)
            }
            Kind::Peer(installed) => match installed.peer.objection(judge.problem.family) {
                Some(objection) => {
                    miss = objection;
                    None
                }
                None => {
                    tracing::info!("{}: tuning {}", self.row.about.name, self.row.system);
                    let installed = *installed;
                    self.peer(installed, track, judge)?
                }
            },
        };
        let in_time = |run: &Run| run.seconds <= track.sweep.time_limit;
        if !run
            .as_ref()
            .is_some_and(|run| judge.passes(run.figures.objective) && in_time(run))
        {
            (self.retired, self.row.note) = (true, self.row.note.or(Some(miss)));
            self.row.runs.extend(run);
        }
        Ok(())
    }

    pub(crate) fn time(&mut self, track: &mut Track<'_>) -> Result<(), Error> {
        let run = match (&self.kind, track.judge) {
            _ if self.retired => None,
            (Kind::Ours(case), _) => {
                let whole = track.ours(case)?;
                self.row.setup = setup(case, &whole);
                Some(whole.run)
            }
            (Kind::Peer(installed), Some(judge)) => self.peer(installed, track, judge)?,
            (Kind::Peer(_), None) => None,
        };
        self.row.runs.extend(run);
        Ok(())
    }

    /// Tunes the first time, and from then on repeats what tuning chose.
    fn peer(
        &mut self,
        installed: &Installed,
        track: &Track<'_>,
        judge: &Judge<'_>,
    ) -> Result<Option<Run>, Error> {
        let choice = match &self.row.setup {
            Setup::Peer { choice, .. } => Some(choice),
            _ => None,
        };
        let (optimum, target) = (judge.reference.optimum, judge.reference.target);
        let request = Request {
            choice,
            batch: track.sweep.settings.batch,
            // Tuning scores in single precision, and must not settle on a fit that then misses.
            target: target - 1e-3 * (target - optimum),
            time_limit: track.sweep.time_limit,
        };
        let Some(answer) = installed.ask(track.lab, &request)? else {
            self.row.note = Some(CUT_SHORT);
            return Ok(None);
        };
        let objective = judge.score(self.row.system, &answer.weights)?;
        let Answer { seconds, .. } = answer;
        let mut run = Run::new(seconds, answer.wait_seconds, objective);
        let epoch = answer.choice.effort;
        if installed.peer == Peer::Torch {
            run.figures.epochs = Some(epoch);
            run.figures.epoch_seconds = Some(seconds / epoch as f64);
            run.figures.samples_per_second =
                Some(self.row.about.rows as f64 * epoch as f64 / seconds);
        }
        if answer.cut_short {
            self.row.note = Some(CUT_SHORT);
        }
        self.earlier.extend(answer.history);
        run.history.clone_from(&self.earlier);
        run.history.push(Point {
            epoch,
            seconds,
            objective,
        });
        self.row.setup = Setup::Peer {
            version: answer.version,
            choice: answer.choice,
        };
        Ok(Some(run))
    }

    pub(crate) fn finish(self, judge: Option<&Judge<'_>>) -> Row {
        let mut row = self.row;
        row.medians = Medians::of(&row.runs);
        let objective = row.medians.map(|medians| medians.figures.objective);
        row.race = judge.map(|judge| Race {
            reached: !self.retired && objective.is_some_and(|value| judge.passes(value)),
            gap: objective.map(|value| judge.reference.gap(value)),
            reference: judge.reference,
        });
        if !self.retired && row.race.is_some_and(|race| !race.reached) {
            row.note = Some("reached the gap in tuning, but not when it was timed");
        }
        row
    }
}

fn setup(case: &Case, whole: &Whole) -> Setup {
    Setup::Ours {
        plan: whole.plan.clone(),
        bits: case.bits,
        pipeline: case.pipeline,
        parallel: case.parallel().to_string(),
        case: case.clone(),
    }
}
