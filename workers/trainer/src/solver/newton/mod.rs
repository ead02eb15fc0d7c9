//! Newton's method in `f64`, by preconditioned conjugate gradients. An epoch is one step.
//!
//! It is the only solver that can prove a gap, so it also judges the others' results. Every choice
//! rests on sums that all ranks have received.

mod checkpoint;
mod conjugate_gradients;
mod duality;
mod hessian;
mod line_search;
mod origins;
mod orthant;
mod outliers;
mod preconditioner;
mod quadratic;
mod rounding;
mod state;
mod step;

use super::context::SolverContext;
use super::objective::Objective;
use super::traits::{Candidate, RunState, Solver, StopReason, Termination};
use crate::checkpoint::Header;
use crate::{Error, NonConvergence};
pub(super) use checkpoint::REVISION;
use hessian::Blocks;
use outliers::{Outliers, TEMPERED};
use preconditioner::centre;
pub(super) use state::Newton;
use state::State;

/// Steps in a row that gain nothing, after which rounding is taken to have the last word.
const PATIENCE: u64 = 200;
/// A run that needs this epoch looks for outliers, and spends it on at most this many steps with
/// them tempered.
const TEMPERING: (u64, usize) = (8, 200);

/// The vectors that a step holds at once, as long as a point and as long as the scores.
const POINTS: usize = 13;
const SCORES: usize = 5;

/// The fewest and the most epochs for which another solver keeps the lead.
const HANDOVER: (f64, f64) = (32.0, 300.0);
/// The Newton steps that a problem takes from afar.
const TYPICAL_STEPS: f64 = 4.0;

/// The epochs after which Newton steps should take over from a solver that has not converged: once
/// it has spent what they would.
pub(super) fn handover_epoch(job: &SolverContext<'_>) -> usize {
    let blocks = Blocks::new(job.input.targets.rows(), job.features, job.outputs);
    let work = blocks.map_or(f64::INFINITY, |blocks| TYPICAL_STEPS * blocks.work());
    (work / job.pass_work).clamp(HANDOVER.0, HANDOVER.1) as usize
}

impl<'a> Newton<'a> {
    /// Starts from the best of these models, the initial one, and the bias alone.
    pub(super) fn new(
        job: &'a SolverContext<'a>,
        candidates: Vec<Candidate>,
    ) -> Result<Self, Error> {
        let mut objective = Objective::new(job)?;
        let coarse_column = objective.find_origins()?;
        objective.accelerate()?;
        let columns = objective.column_split()?.total();
        let mut scores = objective.new_scores()?;
        (scores.chunks_mut(job.outputs))
            .for_each(|row| row.copy_from_slice(&objective.problem.null_bias));
        let mut this = Self {
            blocks: Blocks::new(job.input.targets.rows(), columns, job.outputs),
            point: objective.null_point()?,
            scores,
            value: objective.problem.null_objective,
            objective,
            state: State::default(),
            coarse_column,
            outliers: None,
            strictness: 1.0,
        };
        for candidate in this.objective.with_initial(candidates) {
            // Another solver may have separated rows so far that no step would see it.
            if candidate.may_beat(this.value) && !this.objective.problem.may_separate() {
                let mut point = this.objective.import(&candidate.model)?;
                if this.objective.is_shift_invariant() {
                    centre(&mut point[..this.objective.weights()], job.outputs);
                }
                this.offer(point, this.value)?;
            }
        }
        Ok(this)
    }

    /// Solves the problem with its outliers tempered, and keeps the bound and the better point.
    fn temper(&mut self) -> Result<(), Error> {
        let (point, value, state) = (self.point.clone(), self.value, self.state);
        self.objective.tempered = self.outliers()?.factors.clone();
        let start = self.objective.null_point()?;
        self.offer(start, f64::INFINITY)?;
        self.state.idle = 0;
        for _ in 0..TEMPERING.1 {
            self.step()?;
            if self.check()?.is_some() {
                break;
            }
        }
        self.objective.tempered.clear();
        let found = self.point.clone();
        self.offer(point, f64::INFINITY)?;
        self.offer(found, value)?;
        self.state.idle = if self.value < value { 0 } else { state.idle };
        Ok(())
    }

    /// Why no more steps are needed, if none are.
    pub(super) fn check(&mut self) -> Result<Option<StopReason>, Error> {
        let (state, plan) = (self.state, self.objective.job.plan);
        let is_closed = self.value - state.bound <= self.tolerance();
        let is_over = is_closed || state.idle >= PATIENCE;
        if (is_over && state.suspects_separation()) || self.objective.separates(&self.scores)? {
            return Ok(Some(StopReason::Separable));
        }
        Ok(if is_closed && state.unsettled == 0 {
            Some(StopReason::Converged)
        } else if state.idle >= PATIENCE {
            Some(StopReason::Stalled)
        } else {
            (self.iterations() >= plan.max_iterations).then_some(StopReason::EpochLimit)
        })
    }

    pub(super) fn termination(&mut self, stop: StopReason) -> Result<Termination, Error> {
        let named =
            |feature: u64| (feature as usize).min(self.objective.job.features.saturating_sub(1));
        let cancelling = self.state.cancelling_feature.checked_sub(1).map(named);
        let worst = Some(named(self.state.worst_feature));
        let coarse = self.coarse_column.or(cancelling);
        let mut obstacle = coarse.map(|column| NonConvergence::Coarse { column });
        if stop == StopReason::Stalled {
            let &Outliers { ratio, column, .. } = self.outliers()?;
            let outlier = (ratio > TEMPERED).then_some(NonConvergence::Outlier { column });
            obstacle = outlier
                .or(obstacle)
                .or(Some(NonConvergence::Stalled { column: worst }));
        }
        // A regression never lets go of a row, so a huge value's rounding is forgiven for good.
        // That is right where it pins its weight, but several in one row pin only their sum.
        let mut bound = Some(self.state.bound);
        if self.state.forgives == 1 && !self.objective.job.settings.family.is_classifier() {
            let &Outliers {
                may_cancel, column, ..
            } = self.outliers()?;
            if may_cancel {
                (obstacle, bound) = (Some(NonConvergence::Outlier { column }), None);
            }
        }
        // Nor does a bound say anything of digits that were lost.
        bound = bound.filter(|_| coarse.is_none());
        Ok(Termination {
            stop,
            bound,
            obstacle,
        })
    }

    pub(super) fn kernel_name(&self) -> String {
        match self.objective.accelerator {
            Some(_) => "f64-gpu".into(),
            None => format!("f64-{}", self.objective.job.isa.name()),
        }
    }

    /// The most that a step holds, without the factors of the Hessian.
    pub(super) fn state_bytes(&self) -> usize {
        (POINTS * self.point.len() + SCORES * self.scores.len()) * size_of::<f64>()
    }
}

impl Solver for Newton<'_> {
    fn epoch(&mut self, _: usize) -> Result<(f64, Option<StopReason>), Error> {
        let before = self.value;
        self.state.epochs += 1;
        let is_classifier = self.objective.job.settings.family.is_classifier();
        match is_classifier && self.state.epochs == TEMPERING.0 && self.outliers()?.ratio > TEMPERED
        {
            true => self.temper()?,
            false => self.step()?,
        }
        Ok((before, self.check()?))
    }

    fn candidates(&mut self) -> Result<Vec<Candidate>, Error> {
        let (model, estimate) = (self.objective.export(&self.point)?, self.value);
        Ok(vec![Candidate { model, estimate }])
    }

    fn save(&mut self, header: &Header, run_state: &RunState) -> Result<(), Error> {
        self.write_checkpoint(header, run_state)
    }
}
