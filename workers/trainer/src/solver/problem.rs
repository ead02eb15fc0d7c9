//! The problem in the solvers' own units, where targets, scores and the loss are about 1.

use crate::kernel::Penalty;
use crate::loss::{Loss, LossFunction, Units, with_loss};
use crate::{Settings, Targets};

/// A gap within `--tol` of the gain must also be within this many times that of the objective that
/// remains, so that a close fit gets its digits too.
const OF_REMAINDER: f64 = 30.0;
/// No gap need be below this share of the objective, where `f64` sums end.
const FINEST: f64 = 1e-10;

pub(crate) struct Problem<'a> {
    pub loss: LossFunction,
    pub units: Units,
    pub penalty: Penalty,
    /// The best bias of a model without weights.
    pub null_bias: Vec<f64>,
    /// The objective of that model.
    pub null_objective: f64,
    targets: &'a Targets,
    settings: &'a Settings,
}

impl<'a> Problem<'a> {
    pub(crate) fn new(targets: &'a Targets, settings: &'a Settings, outputs: usize) -> Self {
        let loss = LossFunction(settings.family);
        let mut units = Units::NATURAL;
        match (targets, &settings.class_weights) {
            (Targets::Values(values), _) => units = loss.units(values),
            (Targets::Classes { of_row, .. }, Some(weights)) => {
                let total: f64 = of_row.iter().map(|&class| weights[class as usize]).sum();
                units.loss.factor = total / of_row.len() as f64;
            }
            (Targets::Classes { .. }, None) => {}
        }
        let ratio = units.score.factor / units.loss.factor;
        let mut problem = Self {
            loss,
            units,
            penalty: Penalty {
                l2: settings.l2 * ratio * units.score.factor,
                l1: settings.l1 * ratio,
            },
            null_bias: Vec::new(),
            null_objective: 0.0,
            targets,
            settings,
        };
        let rows = || (0..targets.rows()).map(|row| problem.row(row));
        let bias = loss.null_bias(rows(), outputs);
        let losses = rows().map(|(target, weight)| weight * loss.value(&bias, target));
        problem.null_objective = losses.sum::<f64>() / targets.rows() as f64;
        problem.null_bias = bias;
        problem
    }

    /// A row's value or the number of its class, and its weight. The weights have a mean of 1.
    #[inline]
    pub(super) fn row(&self, row: usize) -> (f64, f64) {
        match (self.targets, &self.settings.class_weights) {
            (Targets::Values(values), _) => (self.units.target.inward(values[row]), 1.0),
            (Targets::Classes { of_row, .. }, None) => (of_row[row].into(), 1.0),
            (Targets::Classes { of_row, .. }, Some(weights)) => {
                let class = of_row[row];
                (
                    class.into(),
                    weights[class as usize] / self.units.loss.factor,
                )
            }
        }
    }

    /// Whether classes that can be separated would leave it without an optimum.
    pub(super) fn may_separate(&self) -> bool {
        let has_margin = with_loss!(self.loss.0, |L| L::HAS_MARGIN);
        has_margin && self.penalty.l2 == 0.0 && self.penalty.l1 == 0.0
    }

    /// A step size of the user's in these units.
    pub(super) fn step_size(&self, step: f64) -> f64 {
        step * self.units.loss.factor / (self.units.score.factor * self.units.score.factor)
    }

    /// A residual times this is the gradient of the row's loss by its score, in the user's units.
    pub(super) fn residual_unit(&self) -> f64 {
        match self.targets {
            Targets::Classes { .. } => 1.0,
            Targets::Values(_) => self.units.loss.factor / self.units.score.factor,
        }
    }

    /// The gap that `--tol` asks of a model with this objective.
    pub(super) fn wanted_gap(&self, objective: f64) -> f64 {
        self.settings.tol * (self.null_objective - objective).min(OF_REMAINDER * objective)
    }

    fn finest_gap(&self, objective: f64) -> f64 {
        FINEST * objective.min(self.null_objective) + with_loss!(self.loss.0, |L| L::RESOLUTION)
    }

    /// The gap at which a model with this objective has converged.
    pub(super) fn tolerance(&self, objective: f64) -> f64 {
        self.wanted_gap(objective).max(self.finest_gap(objective))
    }

    /// Whether `bound` proves that a model with this objective has converged.
    pub(super) fn is_closed(&self, objective: f64, bound: f64) -> bool {
        objective - bound <= self.tolerance(objective)
    }

    /// The most that the gap can be, as a share of what the optimum gains over the bias alone. A
    /// gain too small to measure counts as the least that is not.
    pub(super) fn relative_gap(&self, objective: f64, bound: f64) -> f64 {
        let least_gain = self.finest_gap(objective) / self.settings.tol;
        (objective - bound).max(0.0) / (self.null_objective - bound).max(least_gain)
    }
}
