//! The rule that moves a weight, shared by all kernels.

use super::simd::Vector;

/// The penalty on the weights.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Penalty {
    pub l2: f64,
    pub l1: f64,
}

/// The step of a batch.
///
/// A weight moves by the batch's stochastic gradient, and by the mean gradient and the penalty.
/// Those two cover a *span* of rows: the batch, or for a rare column of a sparse shard the mean
/// distance between the batches that use it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    /// The step size for each row: that of a batch over its rows.
    pub learning_rate: f64,
    pub penalty: Penalty,
    /// One over the number of rows in the data set.
    pub row_share: f64,
    /// Whether the mean gradient drives the weights (SAGA), or is only recorded (SGD).
    pub variance_reduced: bool,
    /// Whether the mean gradient is taken with this batch in it, as damped rows need.
    pub look_ahead: bool,
}

impl Step {
    /// What to subtract from an unpenalised weight of scale 1.
    pub(crate) fn unpenalised(&self, batch_gradient: f64, mean_gradient: f64, span: f64) -> f64 {
        let ahead = if self.look_ahead {
            batch_gradient * self.row_share
        } else {
            0.0
        };
        let mean_term = if self.variance_reduced {
            span * (mean_gradient + ahead)
        } else {
            0.0
        };
        self.learning_rate * (batch_gradient + mean_term)
    }
}

/// A [`Step`] spread over the lanes of a vector.
#[derive(Clone, Copy)]
pub(super) struct UpdateRule<V> {
    learning_rate: V,
    l2: V,
    l1: V,
    row_share: V,
    /// 1 or 0, like the next.
    variance_reduced: V,
    look_ahead: V,
}

impl<V: Vector> UpdateRule<V> {
    #[inline(always)]
    pub(super) fn new(step: &Step) -> Self {
        Self {
            learning_rate: V::splat(step.learning_rate as f32),
            l2: V::splat((step.penalty.l2 as f32).min(f32::MAX)),
            l1: V::splat((step.penalty.l1 as f32).min(f32::MAX)),
            row_share: V::splat(step.row_share as f32),
            variance_reduced: V::splat(f32::from(step.variance_reduced)),
            look_ahead: V::splat(f32::from(step.look_ahead)),
        }
    }

    /// The factor by which L2 shrinks a weight over a span.
    ///
    /// Here and below the scale is applied twice and never squared, which could overflow.
    #[inline(always)]
    pub(super) fn shrink(&self, scale: V, span: V) -> V {
        let one = V::splat(1.0);
        one.div(
            self.learning_rate
                .mul(span)
                .mul_add(scale.mul(self.l2).mul(scale), one),
        )
    }

    /// The new weight and the new mean gradient.
    #[inline(always)]
    pub(super) fn apply(&self, weight: V, batch: V, mean: V, scale: V, span: V) -> (V, V) {
        let (zero, one) = (V::splat(0.0), V::splat(1.0));
        let shrink = self.shrink(scale, span);
        let new_mean = batch.mul_add(self.row_share, mean);
        // Looking ahead is a second proximal step, so the stochastic gradient shrinks again.
        let stochastic = batch.mul(self.look_ahead.mul_add(shrink.sub(one), one));
        let mean_term = batch.mul(self.look_ahead).mul_add(self.row_share, mean);
        let gradient = span
            .mul(self.variance_reduced)
            .mul_add(mean_term, stochastic);
        let moved = weight.sub(gradient.mul(scale).mul(self.learning_rate).mul(scale));
        let threshold = self
            .learning_rate
            .mul(span)
            .mul(self.l1)
            .mul(scale)
            .mul(scale);
        let cut = moved.min(threshold).max(zero.sub(threshold));
        (moved.sub(cut).mul(shrink), new_mean)
    }
}
