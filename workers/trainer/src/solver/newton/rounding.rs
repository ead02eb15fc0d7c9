//! How much of a gradient is only rounding. That much is forgiven, or no proof could close where
//! the features are large and the penalty small. It is all that the proof takes on trust.

use crate::Error;
use crate::kernel::Power;
use crate::loss::{Loss, with_loss};
use crate::solver::objective::Objective;

/// Values hold 14 digits, and files often no more. Their errors are independent, so this bounds
/// the share of the terms' norm that they add up to.
const OF_VALUE: f64 = 2e-13;
/// Rounding cannot matter while no column's curvature is this many times L2's.
const STEEP: f64 = 1e12;

impl Objective<'_> {
    /// The sum of a column's raw values squared, times the rows' curvature. `moments` are those of
    /// the design's values.
    pub(super) fn raw_moment(&self, moments: &[f64], place: usize) -> f64 {
        let (outputs, origin) = (
            self.job.outputs,
            self.design.origin(place / self.job.outputs),
        );
        moments[place] + origin * origin * moments[self.weights() + place % outputs]
    }

    /// The error of each place of the gradient of these weighted `residuals`, which it uses up.
    pub(super) fn rounding(
        &self,
        (curvatures, moments): (&[f64], &[f64]),
        residuals: &mut [f64],
    ) -> Result<Vec<f64>, Error> {
        let (outputs, weights) = (self.job.outputs, self.weights());
        let mut errors = self.new_point()?;
        let steepest = (0..weights).map(|place| self.raw_moment(moments, place));
        let steepest = [steepest.fold(0.0, f64::max)].into_iter();
        if self.max_over_ranks(steepest)? < STEEP * self.problem.penalty.l2 {
            return Ok(errors);
        }
        let is_smooth = with_loss!(self.loss.0, |L| L::IS_SMOOTH);
        let rows = residuals
            .chunks_mut(outputs)
            .zip(curvatures.chunks(outputs));
        for ((_, weight), (residuals, curvatures)) in self.rows().zip(rows) {
            for (output, residual) in residuals.iter_mut().enumerate() {
                // A residual is also as uncertain as its score, unless its row has been let go:
                // that may be the one with a huge value.
                let slope = weight * self.loss.hessian(curvatures, output, output);
                let is_held = is_smooth && *residual != 0.0;
                *residual = *residual * *residual + f64::from(is_held) * slope * slope;
            }
        }
        let mut squares = self.new_point()?;
        self.backward(Power::Squared, residuals, &mut squares)?;

        // The terms' sizes add up to at most `root` times their norm. Rows that are sorted make the
        // errors of a running sum grow by that much again.
        let root = (self.job.input.targets.rows() as f64).sqrt();
        let of_sum = f64::EPSILON * (8.0 + 0.25 * root) * root;
        for (place, error) in errors.iter_mut().enumerate() {
            *error = of_sum * squares[place].sqrt();
            if place < weights {
                *error += OF_VALUE * self.raw_moment(&squares, place).sqrt();
            }
        }
        Ok(errors)
    }
}

/// What can be gained from a slope with this error, along a direction of at least this curvature.
pub(super) fn worth(slope: f64, error: f64, curvature: f64) -> f64 {
    let excess = if slope.abs() <= error {
        0.0
    } else {
        slope.abs() - error
    };
    0.5 * excess / curvature.max(f64::MIN_POSITIVE) * excess
}
