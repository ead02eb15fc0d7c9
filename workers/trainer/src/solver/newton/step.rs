//! One Newton step: its direction, its length, and the proof that it gives.

use super::conjugate_gradients::{Direction, StoppingCriteria};
use super::hessian::{Blocks, TRIFLE};
use super::orthant::Orthant;
use super::preconditioner::Preconditioner;
use super::quadratic::Quadratic;
use super::state::Newton;
use crate::Error;
use crate::kernel::Power;

/// The most iterations of conjugate gradients for one direction.
const MAX_ITERATIONS: usize = 1000;
/// The most directions for one step, each with more of L1's zeros held.
const MAX_ROUNDS: usize = 8;
/// A gain below this share of the tolerance is nothing.
const NOTHING: f64 = 1e-3;
/// An idle step that promised nothing counts as this many. One that did promise was stopped by a
/// hinge or a zero, which the next step knows of.
const HOPELESS: u64 = 16;

/// The share of the objective that its own rounding may cost a bound.
const ROUNDING: f64 = 1e-13;
/// A value this many times the typical one makes its row look separable for several steps.
const MISLEADING: f64 = 1e4;

/// Where larger terms than this cancel, the 14 digits of a value leave a score too few.
const LARGEST_TERM: f64 = 1e12;

impl Newton<'_> {
    /// The Hessian is factored once conjugate gradients alone have spent what that takes. Returns
    /// its blocks if so, and otherwise the iterations until then.
    fn budget(&self) -> (Option<Blocks>, usize) {
        let Some(blocks) = self.blocks else {
            return (None, MAX_ITERATIONS);
        };
        let iterations = (blocks.work() - 2.0 * TRIFLE).max(0.0) / self.objective.job.pass_work;
        match (iterations as usize).saturating_sub(self.iterations()) {
            0 => (Some(blocks), MAX_ITERATIONS),
            left => (None, left.min(MAX_ITERATIONS)),
        }
    }

    fn direction(
        &mut self,
        model: &Quadratic,
        orthant: &mut Orthant,
        work: &mut [f64],
    ) -> Result<Direction, Error> {
        let (point, weights) = (&self.point, self.objective.weights());
        let size = |place: usize| [f64::from(place < weights) * point[place].abs()];
        let has_l1 = self.objective.problem.penalty.l1 > 0.0;
        let l1_norm = has_l1.then(|| self.objective.sum_over_point(size));
        let l1_norm = l1_norm.transpose()?.map(|[norm]| norm);
        let mut rounds = 0;
        loop {
            let (blocks, most_iterations) = self.budget();
            let criteria = StoppingCriteria {
                tolerance: self.tolerance(),
                is_doubted: self.state.doubted == 1,
                objective: self.value,
                l1_norm,
                most_iterations,
            };
            let (objective, free) = (&self.objective, &*orthant.free);
            let preconditioner = Preconditioner::new(objective, model, blocks, free, work)?;
            let start = (orthant.gradient(&model.gradient), free);
            let mut found = objective.minimise(model, &preconditioner, start, criteria, work)?;
            self.state.iterations += found.iterations as u64;
            let mut held = [orthant.hold_zeros(&self.point, &mut found.point) as f64];
            objective.job.sum_over_columns(&mut held)?;
            rounds += 1;
            if held == [0.0] || rounds == MAX_ROUNDS {
                return Ok(found);
            }
        }
    }

    /// Whether rows whose margins keep growing at no cost show that there is no optimum. They may
    /// instead have a huge value, behind which a gain is hidden.
    fn watches_separation(&mut self) -> Result<bool, Error> {
        let is_open = self.objective.problem.may_separate() && !self.state.suspects_separation();
        Ok(is_open && self.outliers()?.ratio < MISLEADING)
    }

    /// Tightens the bound from the point, by the `changes` of the scores that solved the model.
    fn prove(&mut self, model: &Quadratic, mut changes: Vec<f64>, gain: f64) -> Result<(), Error> {
        let proof = (self.objective).certify(model, &self.point, &self.scores, &mut changes)?;
        let tolerance = self.tolerance();
        let is_closed = proof.gap <= tolerance;
        let is_final = is_closed || (gain <= tolerance && self.watches_separation()?);
        let is_unsettled = is_final && proof.is_unsettled && self.objective.problem.may_separate();
        let state = &mut self.state;
        state.bound = state.bound.max(self.value * (1.0 - ROUNDING) - proof.gap);
        state.worst_feature = proof.worst_feature as u64;
        state.forgives = proof.forgives.into();
        state.doubted = (!is_closed).into();
        if !state.suspects_separation() {
            state.unsettled = if is_unsettled { state.unsettled + 1 } else { 0 };
        }
        Ok(())
    }

    /// The best point along a direction, whose own scores are `changes`.
    fn search(
        &mut self,
        orthant: &Orthant,
        found: &Direction,
        changes: &[f64],
    ) -> Result<Vec<f64>, Error> {
        let is_hidden = self.state.doubted == 1 && found.gain <= NOTHING * self.tolerance();
        let watches = self.watches_separation()?;
        let (objective, here) = (&self.objective, (&*self.point, &*self.scores));
        let kinks = orthant.kinks(&self.point, &found.point);
        let first_kink = -objective.max_over_ranks(kinks.map(|length| -length))?;
        let line = objective.line(here, (&found.point, changes), first_kink)?;
        let leap = (is_hidden && !watches).then(|| objective.leap(&line, self.value));
        let best = match leap.transpose()?.flatten() {
            Some(leap) => leap,
            // A longer step would leave the other rows too unsettled for the next one to leap, or
            // separate rows too fast for that to be seen.
            None if is_hidden || watches => objective.search(&line.at_most(1.0))?,
            None => objective.search(&line)?,
        };
        if first_kink < 1.0 {
            // Stopping at the first zero is sure to gain. Letting each weight stop at its own may
            // gain far more.
            let projected = orthant.project(&self.point, &found.point);
            let mut moves = objective.new_scores()?;
            objective.forward(Power::Plain, &projected, &mut moves)?;
            let line = objective.line(here, (&projected, &moves), 1.0)?;
            let other = objective.search(&line)?;
            if other.value < best.value {
                return Ok(orthant.moved(&self.point, &projected, other.length));
            }
        }
        Ok(orthant.moved(&self.point, &found.point, best.length))
    }

    pub(super) fn step(&mut self) -> Result<(), Error> {
        let (before, old_gap) = (self.value, self.value - self.state.bound);
        let mut changes = self.objective.new_scores()?;
        let model = (self.objective).expand(&self.point, &self.scores, &mut changes)?;
        let (weights, l1) = (self.objective.weights(), self.objective.problem.penalty.l1);
        let mut orthant = Orthant::new(&self.point[..weights], &model.gradient, l1);
        let found = self.direction(&model, &mut orthant, &mut changes)?;
        (self.objective).forward(Power::Plain, &found.point, &mut changes)?;
        // The weights' own rounding may undo what the line search saw.
        let next = self.search(&orthant, &found, &changes)?;
        self.offer(next, before * (1.0 + ROUNDING))?;

        let (point, moments) = (&self.point, &model.second_moments);
        let (term, feature) = self.objective.largest_feature(|objective, place| {
            let mass = moments[weights + place % objective.job.outputs];
            point[place].abs() * (objective.raw_moment(moments, place) / mass).sqrt()
        })?;
        self.state.cancelling_feature = if term > LARGEST_TERM {
            1 + feature as u64
        } else {
            0
        };

        let tolerance = self.tolerance();
        if found.is_solved || found.gain <= tolerance {
            self.prove(&model, changes, found.gain)?;
        }
        let (gain, gap) = (before - self.value, self.value - self.state.bound);
        if gain > tolerance && self.state.suspects_separation() {
            // Those rows only stood in the way of the others.
            self.state.unsettled = 0;
        }
        let is_idle = gain <= NOTHING * tolerance && gap > 0.5 * old_gap;
        let is_hopeless = found.gain <= tolerance || gain == 0.0;
        let count = if is_hopeless { HOPELESS } else { 1 };
        self.state.idle = if is_idle { self.state.idle + count } else { 0 };
        let iterations = self.state.iterations;
        tracing::debug!("a Newton step gained {gain:e}; gap {gap:e} after {iterations} iterations");
        Ok(())
    }
}
