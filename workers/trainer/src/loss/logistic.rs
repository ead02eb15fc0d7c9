//! The logistic loss. A residual is the probability of class 1, less the class.

use super::common::{
    LEAST_SHARE, anchor, chord_slope, flushed, peak_variance, vanishes, weighted_mean,
};
use super::traits::Loss;
use crate::math::{exp, ln, max, min, x_ln_x};

pub(crate) struct Logistic;

impl Loss for Logistic {
    const HAS_MARGIN: bool = true;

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

    #[inline(always)]
    fn derivatives(z: &[f64], y: f64, residual: &mut [f64], curvature: &mut [f64]) {
        let sign = 1.0 - 2.0 * y;
        let odds = exp(sign * z[0]);
        let right = 1.0 / (1.0 + odds);
        let wrong = flushed(odds * right);
        (residual[0], curvature[0]) = (sign * wrong, wrong * right);
    }

    fn confine(residual: &mut [f64], curvature: &[f64], y: f64) {
        let sign = 1.0 - 2.0 * y;
        let wrong = sign * residual[0];
        let is_gone = vanishes(wrong, curvature[0]);
        residual[0] = if is_gone { 0.0 } else { sign * min(wrong, 1.0) };
    }

    fn margin(z: &[f64], y: f64) -> f64 {
        (2.0 * y - 1.0) * z[0]
    }

    fn null_bias(rows: impl Iterator<Item = (f64, f64)>, _: usize) -> Vec<f64> {
        let share = weighted_mean(rows);
        vec![ln(max(share, LEAST_SHARE) / max(1.0 - share, LEAST_SHARE))]
    }
}
