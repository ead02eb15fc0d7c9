//! The logistic loss. A residual is the probability of class 1, less the class.

use super::math::{exp, ln, max, x_ln_x};
use super::{LEAST_SHARE, Loss, anchor, chord_slope, peak_variance, weighted_mean};

pub(crate) struct Logistic;

impl Loss for Logistic {
    #[inline(always)]
    fn value(z: &[f64], y: f64) -> f64 {
        let wrong = (1.0 - 2.0 * y) * z[0];
        max(wrong, 0.0) + ln(1.0 + exp(-wrong.abs()))
    }

    #[inline(always)]
    fn conjugate(residual: &[f64], _: f64) -> f64 {
        x_ln_x(residual[0].abs()) + x_ln_x(1.0 - residual[0].abs())
    }

    #[inline(always)]
    fn advance(z: &[f64], y: f64, stored: &[f64], stiffness: f64, moved: &mut [f64]) -> f64 {
        let sign = 1.0 - 2.0 * y;
        let (odds, before) = (exp(sign * z[0]), stored[0].abs());
        let error = odds / (1.0 + odds);
        let run = sign * z[0] - ln(anchor(odds, before / max(1.0 - before, 1e-8), stiffness));
        let curvature = chord_slope(error - before, run, peak_variance(error, before));
        moved[0] = stored[0] + (sign * error - stored[0]) / (1.0 + stiffness * curvature);
        curvature
    }

    fn null_bias(rows: impl Iterator<Item = (f64, f64)>, _: usize) -> Vec<f64> {
        let share = weighted_mean(rows);
        vec![ln(max(share, LEAST_SHARE) / max(1.0 - share, LEAST_SHARE))]
    }
}
