//! The bias, which every rank holds and steps alike.

use super::snapshot::{FLAT, FLATTEST, SnapshotSummary};
use crate::archive::StateVisitor;
use crate::kernel::{Step, WeightSet};

/// The bias of the centred features, one an output, in the same versions as the weights.
pub(super) struct Bias {
    pub live: Vec<f64>,
    pub snapshot: Vec<f64>,
    pub best: Vec<f64>,
    /// The mean of the rows' stored residuals.
    pub mean_gradient: Vec<f64>,
    /// The sum of this batch's changes.
    pub batch_gradient: Vec<f64>,
    /// The mean curvature of the rows.
    pub curvature: f64,
    /// The square of its scale: what it adds to each row's norm.
    pub norm: f64,
}

impl Bias {
    pub(super) fn new(start: Vec<f64>) -> Self {
        Self {
            mean_gradient: vec![0.0; start.len()],
            batch_gradient: vec![0.0; start.len()],
            snapshot: start.clone(),
            best: start.clone(),
            live: start,
            curvature: 1.0,
            norm: 1.0,
        }
    }

    pub(super) fn version(&mut self, version: WeightSet) -> &mut [f64] {
        match version {
            WeightSet::Live => &mut self.live,
            WeightSet::Snapshot => &mut self.snapshot,
            WeightSet::Best => &mut self.best,
        }
    }

    /// Ends a batch of `rows` rows.
    pub(super) fn step(&mut self, step: &Step, rows: usize) {
        let gradients = self.batch_gradient.iter_mut().zip(&mut self.mean_gradient);
        for (bias, (batch, mean)) in self.live.iter_mut().zip(gradients) {
            *bias -= self.norm * step.unpenalised(*batch, *mean, rows as f64);
            *mean += std::mem::take(batch) * step.row_share;
        }
    }

    /// As for the weights.
    pub(super) fn take_snapshot(&mut self, keep: bool, step: &Step) -> SnapshotSummary {
        let distances = self
            .live
            .iter()
            .zip(&self.snapshot)
            .map(|(live, old)| live - old);
        let travel: f64 = distances.map(|distance| distance * distance).sum();
        let gradient: f64 = self
            .mean_gradient
            .iter()
            .map(|gradient| gradient * gradient)
            .sum();
        let epoch_step = self.norm * step.learning_rate / step.row_share;
        if keep {
            self.best.copy_from_slice(&self.snapshot);
        }
        self.snapshot.copy_from_slice(&self.live);
        SnapshotSummary {
            penalty: 0.0,
            gap: (gradient / FLAT + travel / (epoch_step * epoch_step * FLATTEST))
                / (2.0 * self.curvature),
            travel: 0.0,
            scaled_travel: travel / self.norm,
        }
    }

    pub(super) fn visit(&mut self, state: &mut StateVisitor<'_>) {
        let Self {
            live,
            snapshot,
            best,
            mean_gradient,
            batch_gradient,
            curvature,
            norm,
        } = self;
        for values in [live, snapshot, best, mean_gradient, batch_gradient] {
            state.value(&mut **values);
        }
        state.value(curvature);
        state.value(norm);
    }
}
