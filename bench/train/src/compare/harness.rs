//! Running wiresum's cases in a lab, and scoring the weights of any system.

use std::path::Path;
use std::process::Command;

use wiresum_lab::Lab;

use super::problem::Problem;
use super::rank::CaseResult;
use super::reference::Reference;
use super::results::OURS;
use super::run::Run;
use super::{Case, Sweep};
use crate::Error;

/// Scores the weights of every system alike.
pub(crate) struct Evaluator<'a> {
    pub(crate) problem: Problem<'a>,
    pub(crate) reference: Reference,
}

impl Evaluator<'_> {
    pub(crate) fn score(&self, system: &str, weights: &[f64]) -> Result<f64, Error> {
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

    pub(crate) fn passes(&self, objective: f64) -> bool {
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
    pub(crate) fn ours(&mut self, case: &Case) -> Result<CaseResult, Error> {
        case.write(self.folder)?;
        match case.workers {
            1 => self.lab.run_without_switch(self.rank)?,
            _ => self.lab.run(self.rank)?,
        }
        let mut result = CaseResult::collect(case, self.folder)?;
        if let Some(evaluator) = self.evaluator {
            let weights = result.weights(evaluator.problem.matrix.columns());
            result.run.metrics.objective = evaluator.score(OURS, &weights)?;
        }
        Ok(result)
    }

    /// Sets the fewest epochs that reach the gap, and gives such a run. Or else the longest tried.
    pub(crate) fn find_epochs(
        &mut self,
        case: &mut Case,
        evaluator: &Evaluator<'_>,
    ) -> Result<CaseResult, Error> {
        let (most, limit) = (case.epochs.unwrap_or(usize::MAX), self.sweep.time_limit);
        let mut cap = most.min(8);
        let longest = loop {
            case.epochs = Some(cap);
            let result = self.ours(case)?;
            let Run { seconds, .. } = result.run;
            if evaluator.passes(result.run.metrics.objective) {
                break result;
            } else if result.run.metrics.epochs < Some(cap) || cap == most || seconds >= limit {
                return Ok(result);
            }
            cap = most.min((cap as f64 * (limit / seconds).min(3.0)) as usize + 1);
        };
        // The history is only a hint: with few bits it is not of the true objective.
        let mut history = longest.run.history.iter();
        let hint = history.find(|point| evaluator.passes(point.objective));
        let mut epochs = hint.map_or(cap / 3 + 1, |point| point.epoch);
        while epochs < cap {
            case.epochs = Some(epochs);
            let result = self.ours(case)?;
            if evaluator.passes(result.run.metrics.objective) {
                return Ok(result);
            }
            epochs += epochs.div_ceil(8);
        }
        case.epochs = Some(cap);
        Ok(longest)
    }
}
