//! The squared hinge.

use super::common::weighted_mean;
use super::traits::Loss;
use crate::math::max;

pub(crate) struct Svm;

/// −1 for class 0, and +1 for class 1.
#[inline(always)]
fn sign(class: f64) -> f64 {
    2.0 * class - 1.0
}

impl Loss for Svm {
    const IS_SMOOTH: bool = false;

    #[inline(always)]
    fn value(z: &[f64], y: f64) -> f64 {
        let shortfall = max(1.0 - sign(y) * z[0], 0.0);
        shortfall * shortfall
    }

    #[inline(always)]
    fn conjugate(residual: &[f64], y: f64) -> f64 {
        residual[0] * (0.25 * residual[0] + sign(y))
    }

    #[inline(always)]
    fn advance(z: &[f64], y: f64, stored: &[f64], stiffness: f64, moved: &mut [f64]) -> f64 {
        let (pull, wanted) = (-sign(y) * stored[0], 2.0 * (1.0 - sign(y) * z[0]));
        let new_pull = max(pull + (wanted - pull) / (1.0 + 2.0 * stiffness), 0.0);
        moved[0] = -sign(y) * new_pull;
        if pull + new_pull > 0.0 { 2.0 } else { 0.0 }
    }

    #[inline(always)]
    fn derivatives(z: &[f64], y: f64, residual: &mut [f64], curvature: &mut [f64]) {
        let shortfall = max(1.0 - sign(y) * z[0], 0.0);
        residual[0] = -2.0 * sign(y) * shortfall;
        curvature[0] = if shortfall > 0.0 { 2.0 } else { 0.0 };
    }

    fn confine(residual: &mut [f64], _: &[f64], y: f64) {
        if sign(y) * residual[0] > 0.0 {
            residual[0] = 0.0;
        }
    }

    fn null_bias(rows: impl Iterator<Item = (f64, f64)>, _: usize) -> Vec<f64> {
        vec![sign(weighted_mean(rows))]
    }
}
