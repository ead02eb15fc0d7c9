//! Chooses the step size, and the damping that makes it safe.
//!
//! With damped residuals SAGA is a primal-dual method that is stable at any step size. A larger
//! step damps the residuals more, so that the mean gradient remembers more epochs and acts as
//! momentum. The best step is the one at which weights and residuals travel equally far.
//!
//! That balance is found only slowly, so wide data, whose best step is hundreds of times the safe
//! one, starts from a guess. The guess is on *trial*: it is cut back quickly if it proves too large.

use zerocopy::{FromBytes, IntoBytes};

use super::residuals::Totals;
use super::snapshot::Summary;
use crate::archive::Visitor;
use crate::batching::Plan;

/// A typical row's first stiffness times its curvature, where rows far outnumber features. Early
/// noise is costly there, so it is small.
const FIRST_DAMPING: f64 = 0.5;
/// A damping up to this is soon put right by the balance, and needs no trial.
const SAFE_DAMPING: f64 = 2.0;
/// The first damping of rows that are all unlike each other, and few enough to be fitted one by one.
const BOLDEST_DAMPING: f64 = 400.0;
/// The epochs that a trial lasts.
const TRIAL_EPOCHS: u32 = 16;
/// A step on trial is cut if the balance is below this share of it.
const TRIAL_BALANCE: f64 = 0.5;
/// L2 shrinks the weights by at most this share in an epoch on trial. A step that large already
/// takes them where the residuals point, and a larger one only holds the residuals back.
const TRIAL_SHRINKAGE: f64 = 0.25;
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
    /// The number of columns, each counted by the loss's share of its curvature.
    pub dimensions: f64,
    /// L2's share of the curvature of the columns that make up a row.
    pub penalty_share: f64,
    /// How many rows in general position each column lets the model fit at no loss.
    pub capacity: f64,
}

impl Geometry {
    /// The damping at which one epoch would settle the flattest direction.
    fn first_damping(&self, rows: f64) -> f64 {
        let width = self.dimensions / rows;
        // The least eigenvalue of independent columns, by the Marchenko–Pastur law.
        let least = (1.0 - (self.capacity * width).sqrt()).max(0.0).powi(2);
        let flattest = least + (1.0 - least) * self.penalty_share;
        // Columns that move together count as fewer, and the rows' cosines tell how many at least.
        let freedom = (self.capacity / (self.coherence.powi(2) * rows)).min(1.0);
        let most = SAFE_DAMPING + BOLDEST_DAMPING * freedom.powi(2);
        (width / flattest).max(FIRST_DAMPING).min(most)
    }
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
    /// The epochs of the trial that are left.
    trial: u32,
    /// The step size at [`SAFE_DAMPING`], below which a trial cuts nothing.
    safe_gain: f64,
    rows: f64,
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
            trial: 0,
            safe_gain: 0.0,
            rows: rows as f64,
            plan,
            window: Window::default(),
        };
        pace.set_geometry(geometry);
        let damping = geometry.first_damping(pace.rows);
        pace.gain = damping / (pace.crowding() * geometry.smoothness);
        if damping > SAFE_DAMPING {
            pace.trial = TRIAL_EPOCHS;
        }
        pace
    }

    pub(super) fn set_geometry(&mut self, geometry: &Geometry) {
        let Plan { batch, run, .. } = self.plan;
        self.neighbours =
            geometry.coherence * (batch - run) as f64 + geometry.run_coherence * (run - 1) as f64;
        self.safe_gain = SAFE_DAMPING / (self.crowding() * geometry.smoothness);
        if self.trial > 0 {
            self.cut_to(TRIAL_SHRINKAGE / (self.rows * geometry.penalty_share));
        }
    }

    fn cut_to(&mut self, gain: f64) {
        self.gain = self.gain.min(gain.max(self.safe_gain));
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
        if self.trial > 0 {
            self.trial -= 1;
            let balanced = BALANCE * (weights.scaled_travel / resistance).sqrt();
            if balanced < TRIAL_BALANCE * self.gain && self.gain > self.safe_gain {
                self.cut_to((balanced * self.gain).sqrt());
                self.window = Window::default();
                return;
            }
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
            trial,
            safe_gain,
            window,
            rows: _,
            plan: _,
        } = self;
        state.value(gain);
        state.value(neighbours);
        state.value(activity);
        state.value(caution);
        state.value(trial);
        state.value(safe_gain);
        state.value(window);
    }
}
