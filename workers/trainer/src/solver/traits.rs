//! What the training loop asks of a solver, and what a solver gives back.

use super::objective::Model;
use crate::checkpoint::Header;
use crate::{Epoch, Error, NonConvergence};

/// A way to lower the objective, an epoch at a time. Every rank makes the same calls.
pub(super) trait Solver {
    /// Runs the epoch of this number. Returns the objective with which the one before ended, since
    /// scoring that costs no pass of its own, and why this one is the last if it is.
    fn epoch(&mut self, number: usize) -> Result<(f64, Option<StopReason>), Error>;

    /// The models that it offers as its result, the last one first.
    fn candidates(&mut self) -> Result<Vec<Candidate>, Error>;

    /// Writes a checkpoint between two epochs, and changes nothing that later ones depend on.
    fn save(&mut self, header: &Header, run_state: &RunState) -> Result<(), Error>;
}

/// Why a solver takes no more epochs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StopReason {
    /// By the solver's own measure, which only that of Newton's method proves.
    Converged,
    Separable,
    /// Its arithmetic takes it no further.
    Stalled,
    EpochLimit,
}

/// How far a run has come.
#[derive(Default)]
pub(super) struct RunState {
    pub epochs: usize,
    /// At the end of the last epoch, those before a checkpoint included.
    pub seconds: f64,
    pub stop: Option<StopReason>,
    /// Of all epochs but the last, whose objective the next one measures.
    pub history: Vec<Epoch>,
}

/// An objective that was measured in `f32` is about this far off.
const ESTIMATE_ERROR: f64 = 1e-6;

pub(super) struct Candidate {
    pub model: Model,
    /// Its objective as its solver measured it, which spares scoring it if another is better.
    pub estimate: f64,
}

impl Candidate {
    pub(super) fn may_beat(&self, objective: f64) -> bool {
        self.estimate * (1.0 + ESTIMATE_ERROR) < objective
    }

    pub(super) fn unscored(model: Model) -> Self {
        Self {
            model,
            estimate: f64::NEG_INFINITY,
        }
    }
}

/// What is known when the solvers have stopped.
#[derive(Clone, Copy)]
pub(super) struct Termination {
    pub stop: StopReason,
    /// No model has a lower objective.
    pub bound: Option<f64>,
    /// A column that keeps the run from converging.
    pub obstacle: Option<NonConvergence>,
}

impl Termination {
    pub(super) fn unproven(stop: StopReason) -> Self {
        Self {
            stop,
            bound: None,
            obstacle: None,
        }
    }
}
