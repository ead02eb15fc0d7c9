//! Judges each snapshot: whether to keep it, to stop, or to go back.

use crate::archive::StateVisitor;
use crate::solver::problem::Problem;

/// SAGA's estimate of the gap is cautious, so at first it need only reach this many tolerances.
const LENIENCE: f64 = 2.0;
/// That falls by this factor each time a proof refutes the estimate, this many times at most.
const TIGHTENING: (f64, u64) = (0.2, 5);
/// The share of the bias's own objective at which `f32` ends.
const OF_NULL: f64 = 1e-7;
/// For targets that the bias alone fits exactly.
const ABSOLUTE: f64 = 1e-12;

/// A snapshot is bad if its objective is this many times that of the start.
const BAD: f64 = 1.5;
/// With a fixed step, an objective this many times that of the start will not recover.
const HOPELESS: f64 = 1e4;
/// Nor will one that has been bad for this many epochs without getting any better.
const STUCK: usize = 100;
/// The bad snapshots in a row that make training go back to the best.
const PATIENCE: usize = 8;

pub(super) struct ConvergenceMonitor {
    /// The lowest objective of any snapshot.
    pub best: f64,
    /// The objective of the first snapshot, or of the bias alone if that is higher.
    start: Option<f64>,
    null: f64,
    bad_in_a_row: usize,
    /// The lowest of those objectives, and how many of them had been seen by then.
    least_bad: (f64, usize),
    refutations: u64,
}

impl ConvergenceMonitor {
    pub(super) fn new(problem: &Problem<'_>) -> Self {
        Self {
            best: f64::INFINITY,
            start: None,
            null: problem.null_objective,
            bad_in_a_row: 0,
            least_bad: (f64::INFINITY, 0),
            refutations: 0,
        }
    }

    /// Notes a snapshot's objective, and returns whether it is the best so far.
    pub(super) fn note(&mut self, objective: f64) -> bool {
        self.start
            .get_or_insert(objective.max(self.null) + ABSOLUTE);
        self.bad_in_a_row = if self.is_bad(objective) {
            self.bad_in_a_row.saturating_add(1)
        } else {
            0
        };
        if self.bad_in_a_row <= 1 || objective < self.least_bad.0 {
            self.least_bad = (objective, self.bad_in_a_row);
        }
        let improved = objective < self.best;
        self.best = self.best.min(objective);
        improved
    }

    fn exceeds(&self, objective: f64, factor: f64) -> bool {
        !objective.is_finite() || self.start.is_some_and(|start| objective > factor * start)
    }

    pub(super) fn is_bad(&self, objective: f64) -> bool {
        self.exceeds(objective, BAD)
    }

    pub(super) fn is_hopeless(&self, objective: f64) -> bool {
        self.exceeds(objective, HOPELESS)
            || self.bad_in_a_row >= self.least_bad.1.saturating_add(STUCK)
    }

    /// Whether to go back to the best snapshot. It says so once.
    pub(super) fn take_setback(&mut self) -> bool {
        self.bad_in_a_row >= PATIENCE && std::mem::take(&mut self.bad_in_a_row) > 0
    }

    /// Whether the weights' share of the gap is small enough that the rows' share could matter.
    pub(super) fn is_near(&self, problem: &Problem<'_>, weights_gap: f64) -> bool {
        weights_gap <= 2.0 * self.tolerance(problem, self.best.min(self.null))
    }

    /// The estimated gap at which a model with this objective is worth a proof.
    pub(super) fn tolerance(&self, problem: &Problem<'_>, objective: f64) -> f64 {
        let lenience = (0..self.refutations).fold(LENIENCE, |share, _| share * TIGHTENING.0);
        let wanted = lenience * problem.wanted_gap(objective);
        wanted.max(OF_NULL * self.null).max(ABSOLUTE)
    }

    pub(super) fn tighten(&mut self) -> bool {
        self.refutations += 1;
        self.refutations <= TIGHTENING.1
    }

    pub(super) fn visit(&mut self, state: &mut StateVisitor<'_>) {
        let Self {
            best,
            start,
            bad_in_a_row,
            least_bad,
            refutations,
            null: _,
        } = self;
        let (mut started, mut first) = (start.is_some(), start.unwrap_or(0.0));
        state.flag(&mut started);
        state.value(&mut first);
        *start = started.then_some(first);
        state.value(best);
        state.value(refutations);
        *refutations = TIGHTENING.1.min(*refutations);
        state.value(bad_in_a_row);
        state.value(&mut least_bad.0);
        state.value(&mut least_bad.1);
    }
}
