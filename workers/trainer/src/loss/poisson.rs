//! Poisson regression with a log link. A residual is the rate, less the count.

use super::common::{LEAST_SHARE, anchor, chord_slope, flushed, vanishes, weighted_mean};
use super::traits::Loss;
use super::units::{Affine, Units};
use crate::math::{exp, ln, max, min, x_ln_x};

pub(crate) struct Poisson;

/// Keeps a residual within `f32`.
const MAX_RATE: f64 = 1e30;

/// The least that `exp(z) − y z` can be.
#[inline(always)]
fn infimum(y: f64) -> f64 {
    y - x_ln_x(y)
}

impl Loss for Poisson {
    #[inline(always)]
    fn value(z: &[f64], y: f64) -> f64 {
        exp(z[0]) - y * z[0] - infimum(y)
    }

    #[inline(always)]
    fn conjugate(residual: &[f64], y: f64) -> f64 {
        infimum(y) - infimum(residual[0] + y)
    }

    #[inline(always)]
    fn advance(z: &[f64], y: f64, stored: &[f64], stiffness: f64, moved: &mut [f64]) -> f64 {
        let rate = min(exp(z[0]), MAX_RATE);
        let before = max(stored[0] + y, 0.0);
        let run = z[0] - ln(anchor(rate, before, stiffness));
        let curvature = chord_slope(rate - before, run, max(rate, before));
        moved[0] = stored[0] + (rate - y - stored[0]) / (1.0 + stiffness * curvature);
        curvature
    }

    #[inline(always)]
    fn derivatives(z: &[f64], y: f64, residual: &mut [f64], curvature: &mut [f64]) {
        let rate = flushed(exp(z[0]));
        (residual[0], curvature[0]) = (rate - y, rate);
    }

    fn confine(residual: &mut [f64], curvature: &[f64], y: f64) {
        if vanishes(residual[0] + y, curvature[0]) {
            residual[0] = -y;
        }
    }

    fn null_bias(rows: impl Iterator<Item = (f64, f64)>, _: usize) -> Vec<f64> {
        vec![ln(max(weighted_mean(rows), LEAST_SHARE))]
    }

    fn units(targets: &[f64]) -> Units {
        let mean = weighted_mean(targets.iter().map(|&y| (y, 1.0)));
        let factor = if mean > 0.0 { mean } else { 1.0 };
        let least = weighted_mean(targets.iter().map(|&y| (infimum(y), 1.0)));
        Units {
            target: Affine {
                factor,
                offset: 0.0,
            },
            score: Affine {
                factor: 1.0,
                offset: ln(factor),
            },
            loss: Affine {
                factor,
                offset: least,
            },
        }
    }
}
