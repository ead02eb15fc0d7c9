//! Chooses the step size, and the damping that makes it safe.
//!
//! With damped residuals SAGA is a primal-dual method that is stable at any step size. A larger
//! step damps the residuals more, so that the mean gradient remembers more epochs and acts as
//! momentum. The best step is the one at which weights and residuals travel equally far.

use super::residuals::Totals;
use crate::kernel::Summary;

pub(super) fn tune(name: &str, default: f64) -> f64 {
    std::env::var(name).map_or(default, |v| v.parse().unwrap())
}

/// What the rows look like once the columns are centred and scaled.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Geometry {
    /// The root mean square of the cosine between two rows. It bounds the share of the curvature
    /// that lies in any one direction.
    pub coherence: f64,
    pub typical_norm: f64,
    /// A typical row's norm times its curvature.
    pub smoothness: f64,
}

#[derive(Debug)]
pub(super) struct Pace {
    /// The step size for each row.
    pub gain: f64,
    /// How many other rows of a batch push the same way as one, if all are active.
    neighbours: f64,
    /// The running mean of the rows' damping: flat rows take no part in a batch.
    activity: f64,
    /// Multiplies `neighbours`, and grows with each setback.
    caution: f64,
    batch: usize,
}

impl Pace {
    pub(super) fn new(geometry: &Geometry, batch: usize) -> Self {
        let mut pace = Self {
            gain: 0.0,
            neighbours: 0.0,
            activity: 0.5,
            caution: tune("CAUTION", 1.0),
            batch,
        };
        pace.set_geometry(geometry);
        pace.gain = tune("S0", 0.5) / (pace.crowding() * geometry.smoothness);
        pace
    }

    pub(super) fn set_geometry(&mut self, geometry: &Geometry) {
        self.neighbours = geometry.coherence * (self.batch - 1) as f64;
    }

    /// How much further a batch moves a row's scores than the row alone would.
    fn crowding(&self) -> f64 {
        1.0 + self.caution * self.neighbours * self.activity
    }

    /// See [`Treatment::stiffness`](super::residuals::Treatment::stiffness).
    pub(super) fn stiffness(&self) -> f64 {
        self.gain * self.crowding()
    }

    /// Notes the summed damping of a batch's rows.
    pub(super) fn after_batch(&mut self, damping: f64, rows: usize) {
        self.activity += (damping - self.activity * rows as f64) / (rows as f64 + 64.0);
    }

    /// Moves the step size towards the balance that the last epoch shows.
    pub(super) fn rebalance(&mut self, weights: &Summary, rows: &Totals, l2: f64) {
        let resistance = self.crowding() * (rows.travel + rows.smoothness * l2 * weights.travel);
        let balanced = tune("BAL", 0.7) * (weights.scaled_travel / resistance).sqrt();
        if balanced.is_finite() && balanced > 0.0 {
            self.gain *= (balanced / self.gain).sqrt().clamp(0.5, 2.0);
        }
    }

    pub(super) fn slow_down(&mut self) {
        self.gain *= 0.7;
    }

    /// After an epoch that had to be undone.
    pub(super) fn retreat(&mut self) {
        self.gain *= 0.25;
        self.caution *= 2.0;
    }
}
