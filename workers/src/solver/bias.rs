//! The bias, which every rank holds and steps alike.

use crate::kernel::{Step, Version};

/// Where the gap assumes that the bias has at least this share of its own curvature. Centring
/// parts it from the weights, so that is far more than is assumed of a column.
const FLATTEST_DIRECTION: f64 = 1e-3;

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

    pub(super) fn version(&mut self, version: Version) -> &mut [f64] {
        match version {
            Version::Live => &mut self.live,
            Version::Snapshot => &mut self.snapshot,
            Version::Best => &mut self.best,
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

    /// Its share of the duality gap.
    pub(super) fn gap(&self) -> f64 {
        let squares: f64 = self
            .mean_gradient
            .iter()
            .map(|gradient| gradient * gradient)
            .sum();
        squares / (2.0 * FLATTEST_DIRECTION * self.curvature)
    }

    /// As for the weights. Returns the scaled square of the distance from the last snapshot.
    pub(super) fn take_snapshot(&mut self, keep: bool) -> f64 {
        let distances = self
            .live
            .iter()
            .zip(&self.snapshot)
            .map(|(live, old)| live - old);
        let travel: f64 = distances.map(|distance| distance * distance).sum();
        if keep {
            self.best.copy_from_slice(&self.snapshot);
        }
        self.snapshot.copy_from_slice(&self.live);
        travel / self.norm
    }
}
