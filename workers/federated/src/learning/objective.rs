//! How good a model is, and whether that is good enough.

use serde::{Deserialize, Serialize};

use super::Metrics;
use crate::config::Configuration;

/// A run that ends above this many times the start's objective has diverged.
const WORST_END: f64 = 1.5;

/// The trainer's objective on some clients' rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Objective {
    /// Counted from the floor. Infinite if some client's numbers overflowed.
    pub excess: f64,
    /// The same for the starting model.
    pub baseline: f64,
    /// The least that the loss can be.
    floor: f64,
}

impl Objective {
    /// From the metrics of clients whose shares add up to `share`, and the raw weights.
    pub(crate) fn new(
        config: &Configuration,
        metrics: &Metrics,
        share: f64,
        weights: impl IntoIterator<Item = f64>,
    ) -> Objective {
        let squares: f64 = weights.into_iter().map(|weight| weight * weight).sum();
        let excess = metrics.loss / share + 0.5 * config.plan.l2 * squares;
        let is_sound = metrics.diverged == 0 && excess.is_finite();
        Objective {
            excess: if is_sound { excess } else { f64::INFINITY },
            baseline: metrics.baseline / share,
            floor: metrics.floor / share,
        }
    }

    pub(crate) fn at(
        config: &Configuration,
        metrics: &Metrics,
        share: f64,
        point: &[f64],
    ) -> Objective {
        let weights = point[config.outputs()..].iter().copied();
        Objective::new(config, metrics, share, weights)
    }

    /// As it is reported.
    pub(crate) fn value(&self) -> Option<f64> {
        Some(self.excess + self.floor).filter(|value| value.is_finite())
    }

    /// Whether it is worse than the starting model's by more than rounding.
    pub(crate) fn is_worse_than_start(&self) -> bool {
        self.excess > self.baseline + self.noise()
    }

    pub(crate) fn has_diverged(&self) -> bool {
        self.excess > WORST_END * self.baseline + self.noise()
    }

    /// Differences below this are rounding.
    pub(crate) fn noise(&self) -> f64 {
        1e-13 * self.baseline + 1e-21
    }

    /// The distance from the minimum that counts as converged.
    pub(crate) fn allowed_gap(&self, tol: f64) -> f64 {
        let (gained, remaining) = (self.baseline - self.excess, self.excess);
        let allowed = (tol * gained).min(tol.max(1e-3) * remaining);
        match tol > 0.0 {
            true => allowed.max(self.noise()),
            false => -1.0,
        }
    }
}

/// Why more rounds would be of no use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StopReason {
    Converged,
    /// There is no optimum.
    Separable,
    /// No step lowers the objective, though the optimum is not shown to be near.
    Stalled,
    /// The same, where this feature has values that dwarf its others.
    Outliers(usize),
}
