//! Chooses the step size, and the damping that makes it safe.
//!
//! With damped residuals SAGA is a primal-dual method that is stable at any step size. A larger
//! step damps the residuals more, so that the mean gradient remembers more epochs and acts as
//! momentum. The best step is the one at which weights and residuals travel equally far.

use zerocopy::{FromBytes, IntoBytes};

use super::residuals::Totals;
use crate::kernel::Summary;
use crate::plan::Plan;
use crate::visitor::Visitor;

/// A typical row's first stiffness times its curvature. Early noise is costly, so it is small.
const FIRST_DAMPING: f64 = 0.3;
/// Steps are stable until a batch moves the scores twice as far as its rows expect, so the
/// crowding need not be counted in full. Looking ahead takes that margin back in a large batch.
const CAUTION: f64 = 0.6;
/// The step is held a little below the balance, so that mere noise lowers it.
const BALANCE: f64 = 0.8;
/// The running mean of the damping remembers about this many rows.
const ACTIVITY_ROWS: f64 = 64.0;

/// What the rows look like once the columns are centred and scaled.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Geometry {
    /// The root mean square of the cosine between two rows. It bounds the share of the curvature
    /// that lies in any one direction.
    pub coherence: f64,
    /// The same between a row and the next in the file.
    pub run_coherence: f64,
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
    plan: Plan,
    window: Window,
}

/// Sums over the epochs since the step size last changed.
#[derive(Debug, Default, FromBytes, IntoBytes)]
#[repr(C)]
struct Window {
    weights: f64,
    residuals: f64,
    /// How many times over the residuals were replaced.
    renewal: f64,
}

impl Pace {
    pub(super) fn new(geometry: &Geometry, plan: Plan, rows: usize) -> Self {
        let mut pace = Self {
            gain: 0.0,
            neighbours: 0.0,
            activity: 0.5,
            caution: CAUTION * (1.0 + plan.batch as f64 / rows as f64),
            plan,
            window: Window::default(),
        };
        pace.set_geometry(geometry);
        pace.gain = FIRST_DAMPING / (pace.crowding() * geometry.smoothness);
        pace
    }

    pub(super) fn set_geometry(&mut self, geometry: &Geometry) {
        let Plan { batch, run, .. } = self.plan;
        self.neighbours =
            geometry.coherence * (batch - run) as f64 + geometry.run_coherence * (run - 1) as f64;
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
        self.activity += (damping - self.activity * rows as f64) / (rows as f64 + ACTIVITY_ROWS);
    }

    /// Notes an epoch. At the end of a window, moves the step size towards the balance.
    ///
    /// A window lasts until the residuals have been renewed. Reacting sooner would pump the
    /// weights' oscillation.
    pub(super) fn rebalance(&mut self, weights: &Summary, rows: &Totals) {
        let resistance = self.crowding() * (rows.travel + rows.smoothness * weights.travel);
        if resistance.is_nan() || rows.travel <= 0.0 {
            return;
        }
        self.window.weights += weights.scaled_travel;
        self.window.residuals += resistance;
        self.window.renewal += rows.undamped_travel / rows.travel;
        if self.window.renewal < 1.0 {
            return;
        }
        let window = std::mem::take(&mut self.window);
        let balanced = BALANCE * (window.weights / window.residuals).sqrt();
        if balanced.is_finite() && balanced > 0.0 {
            self.gain *= (balanced / self.gain).sqrt().clamp(0.5, 2.0);
        }
    }

    /// After an epoch of SGD that did not lower the objective.
    pub(super) fn slow_down(&mut self) {
        self.gain *= 0.7;
    }

    /// After an epoch that had to be undone.
    pub(super) fn retreat(&mut self) {
        self.gain *= 0.25;
        self.caution *= 1.25;
        self.window = Window::default();
    }

    pub(super) fn visit(&mut self, state: &mut Visitor<'_>) {
        let Self {
            gain,
            neighbours,
            activity,
            caution,
            window,
            plan: _,
        } = self;
        state.value(gain);
        state.value(neighbours);
        state.value(activity);
        state.value(caution);
        state.value(window);
    }
}
