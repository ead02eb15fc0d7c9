//! Chooses the step size, and the damping that makes it safe.
//!
//! With damped residuals SAGA is a primal-dual method that is stable at any step size. A larger
//! step damps the residuals more, so that the mean gradient remembers more epochs and acts as
//! momentum. The best step is the one at which weights and residuals travel equally far.
//!
//! That balance is found only slowly, so wide data, whose best step is hundreds of times the safe
//! one, starts from a guess. The guess is on *trial*: it is cut back quickly if it proves too
//! large.

use zerocopy::{FromBytes, IntoBytes};

use super::residuals::EpochTotals;
use super::snapshot::SnapshotSummary;
use crate::archive::StateVisitor;
use crate::batching::BatchPlan;

/// A typical row's first stiffness times its curvature, where rows far outnumber features. Early
/// noise is costly there, so it is small.
const FIRST_DAMPING: f64 = 0.5;
/// A damping up to this is soon put right by the balance, and needs no trial.
const SAFE_DAMPING: f64 = 2.0;
/// The first damping of rows that are all unlike each other, and few enough to be fitted one by
/// one.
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
pub(super) struct RowGeometry {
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

impl RowGeometry {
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
pub(super) struct StepSizeController {
    /// The step size for each row.
    pub learning_rate: f64,
    /// How many other rows of a batch push the same way as one, if all are active.
    neighbours: f64,
    /// The running mean of the rows' damping: flat rows take no part in a batch.
    activity: f64,
    /// Multiplies `neighbours`, and grows with each setback.
    caution: f64,
    /// The epochs of the trial that are left.
    trial: u32,
    /// The step size at [`SAFE_DAMPING`], below which a trial cuts nothing.
    safe_rate: f64,
    rows: f64,
    plan: BatchPlan,
    window: BalanceWindow,
}

/// Sums over the epochs since the step size last changed.
#[derive(Debug, Default, FromBytes, IntoBytes)]
#[repr(C)]
struct BalanceWindow {
    weights: f64,
    residuals: f64,
    /// How many times over the residuals were replaced.
    renewal: f64,
}

impl StepSizeController {
    pub(super) fn new(geometry: &RowGeometry, plan: BatchPlan, rows: usize) -> Self {
        let mut controller = Self {
            learning_rate: 0.0,
            neighbours: 0.0,
            activity: 0.5,
            caution: CAUTION * (1.0 + plan.batch as f64 / rows as f64),
            trial: 0,
            safe_rate: 0.0,
            rows: rows as f64,
            plan,
            window: BalanceWindow::default(),
        };
        controller.set_geometry(geometry);
        let damping = geometry.first_damping(controller.rows);
        controller.learning_rate = damping / (controller.crowding() * geometry.smoothness);
        if damping > SAFE_DAMPING {
            controller.trial = TRIAL_EPOCHS;
        }
        controller
    }

    pub(super) fn set_geometry(&mut self, geometry: &RowGeometry) {
        let BatchPlan { batch, run, .. } = self.plan;
        self.neighbours =
            geometry.coherence * (batch - run) as f64 + geometry.run_coherence * (run - 1) as f64;
        self.safe_rate = SAFE_DAMPING / (self.crowding() * geometry.smoothness);
        if self.trial > 0 {
            self.cut_to(TRIAL_SHRINKAGE / (self.rows * geometry.penalty_share));
        }
    }

    fn cut_to(&mut self, learning_rate: f64) {
        self.learning_rate = self.learning_rate.min(learning_rate.max(self.safe_rate));
    }

    /// How much further a batch moves a row's scores than the row alone would.
    fn crowding(&self) -> f64 {
        1.0 + self.caution * self.neighbours * self.activity
    }

    /// See [`RowUpdate::stiffness`](super::residuals::Treatment::stiffness).
    pub(super) fn stiffness(&self) -> f64 {
        self.learning_rate * self.crowding()
    }

    /// Notes the summed damping of a batch's rows.
    pub(super) fn after_batch(&mut self, damping: f64, rows: usize) {
        self.activity += (damping - self.activity * rows as f64) / (rows as f64 + ACTIVITY_ROWS);
    }

    /// Notes an epoch. At the end of a window, moves the step size towards the balance.
    ///
    /// A window lasts until the residuals have been renewed. Reacting sooner would pump the
    /// weights' oscillation.
    pub(super) fn rebalance(&mut self, weights: &SnapshotSummary, rows: &EpochTotals) {
        let resistance = self.crowding() * (rows.travel + rows.smoothness * weights.travel);
        if resistance.is_nan() || rows.travel <= 0.0 {
            return;
        }
        if self.trial > 0 {
            self.trial -= 1;
            let balanced = BALANCE * (weights.scaled_travel / resistance).sqrt();
            if balanced < TRIAL_BALANCE * self.learning_rate && self.learning_rate > self.safe_rate
            {
                self.cut_to((balanced * self.learning_rate).sqrt());
                self.window = BalanceWindow::default();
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
            self.learning_rate *= (balanced / self.learning_rate).sqrt().clamp(0.5, 2.0);
        }
    }

    /// After an epoch of SGD that did not lower the objective.
    pub(super) fn slow_down(&mut self) {
        self.learning_rate *= 0.7;
    }

    /// After an epoch that had to be undone.
    pub(super) fn retreat(&mut self) {
        self.learning_rate *= 0.25;
        self.caution *= 1.25;
        self.window = BalanceWindow::default();
    }

    pub(super) fn visit(&mut self, state: &mut StateVisitor<'_>) {
        let Self {
            learning_rate,
            neighbours,
            activity,
            caution,
            trial,
            safe_rate,
            window,
            rows: _,
            plan: _,
        } = self;
        state.value(learning_rate);
        state.value(neighbours);
        state.value(activity);
        state.value(caution);
        state.value(trial);
        state.value(safe_rate);
        state.value(window);
    }
}
