//! All that Newton's method holds between two steps.

use zerocopy::{FromBytes, IntoBytes};

use super::hessian::Blocks;
use super::outliers::Outliers;
use crate::Error;
use crate::solver::objective::Objective;

/// Without a penalty, steps that have closed the gap settle within a few more if an optimum exists.
/// If this many each take most of some row's residual, the rows are being separated.
const SEPARATING_STEPS: u64 = 8;

pub(crate) struct Newton<'a> {
    pub(super) objective: Objective<'a>,
    pub(super) point: Vec<f64>,
    /// Those of the point.
    pub(super) scores: Vec<f64>,
    pub(super) value: f64,
    pub(super) state: State,
    pub(super) blocks: Option<Blocks>,
    /// The data set's number for a column whose values differ in too few of their digits.
    pub(super) coarse_column: Option<usize>,
    /// Looked for only when they could matter.
    pub(super) outliers: Option<Outliers>,
    /// The share of the problem's tolerance that it works to.
    pub strictness: f64,
}

/// All that steps remember beside the point.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct State {
    /// No model has a lower objective.
    pub bound: f64,
    /// Of conjugate gradients, in all steps.
    pub iterations: u64,
    /// Counts the steps in a row that have gained nothing.
    pub idle: u64,
    /// 1 if the last step's proof left the gap open.
    pub doubted: u64,
    /// The steps in a row that had little left to gain, but did not show that an optimum exists.
    pub unsettled: u64,
    /// Those of Newton's method alone.
    pub epochs: u64,
    /// The one with most of the last proof's gap.
    pub worst_feature: u64,
    /// 1 if that proof forgave any rounding.
    pub forgives: u64,
    /// One whose terms in the scores are too large for their digits, counted from 1; or else 0.
    pub cancelling_feature: u64,
}

impl State {
    pub(super) fn suspects_separation(&self) -> bool {
        self.unsettled >= SEPARATING_STEPS
    }
}

impl Newton<'_> {
    /// Moves to a point, unless its objective is above `most`.
    pub(super) fn offer(&mut self, point: Vec<f64>, most: f64) -> Result<(), Error> {
        let mut scores = self.objective.new_scores()?;
        let value = self.objective.value(&point, &mut scores)?;
        if value <= most {
            (self.point, self.scores, self.value) = (point, scores, value);
        }
        Ok(())
    }

    pub(super) fn outliers(&mut self) -> Result<&Outliers, Error> {
        let found = (self.outliers.take()).map_or_else(|| self.objective.find_outliers(), Ok)?;
        Ok(self.outliers.insert(found))
    }

    pub(super) fn tolerance(&self) -> f64 {
        self.strictness * self.objective.problem.tolerance(self.value)
    }

    /// The passes over the data beyond one an epoch.
    pub(crate) fn iterations(&self) -> usize {
        self.state.iterations as usize
    }
}
