//! Least squares.

use super::common::weighted_mean;
use super::traits::Loss;
use super::units::{Affine, Units};
use crate::math::power_of_two;

pub(crate) struct Linear;

impl Loss for Linear {
    const RESOLUTION: f64 = 1e-22;

    #[inline(always)]
    fn value(z: &[f64], y: f64) -> f64 {
        0.5 * (z[0] - y) * (z[0] - y)
    }

    #[inline(always)]
    fn conjugate(residual: &[f64], y: f64) -> f64 {
        residual[0] * (0.5 * residual[0] + y)
    }

    #[inline(always)]
    fn advance(z: &[f64], y: f64, stored: &[f64], stiffness: f64, moved: &mut [f64]) -> f64 {
        moved[0] = stored[0] + (z[0] - y - stored[0]) / (1.0 + stiffness);
        1.0
    }

    #[inline(always)]
    fn derivatives(z: &[f64], y: f64, residual: &mut [f64], curvature: &mut [f64]) {
        (residual[0], curvature[0]) = (z[0] - y, 1.0);
    }

    fn confine(_: &mut [f64], _: &[f64], _: f64) {}

    /// In this form a close fit keeps its digits.
    fn slack(z: &[f64], y: f64, residual: &[f64]) -> f64 {
        Self::value(residual, z[0] - y)
    }

    fn null_bias(rows: impl Iterator<Item = (f64, f64)>, _: usize) -> Vec<f64> {
        vec![weighted_mean(rows)]
    }

    fn units(targets: &[f64]) -> Units {
        let mean = weighted_mean(targets.iter().map(|&y| (y, 1.0)));
        let variance = weighted_mean(targets.iter().map(|&y| ((y - mean) * (y - mean), 1.0)));
        let exponent = (variance.sqrt().to_bits() >> 52) as i32 - 1023;
        let factor = if variance > 0.0 {
            power_of_two(exponent.max(-120))
        } else {
            1.0
        };
        let standard = Affine {
            factor,
            offset: mean,
        };
        Units {
            target: standard,
            score: standard,
            loss: Affine {
                factor: factor * factor,
                offset: 0.0,
            },
        }
    }
}
