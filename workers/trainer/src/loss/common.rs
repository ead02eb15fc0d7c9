//! Arithmetic that several losses share.

use crate::math::{max, min};

/// Stands in for a share of 0, whose best score would be −∞.
pub(super) const LEAST_SHARE: f64 = 1e-15;

/// A probability or rate, or 0 if it is so small that `exp` may have clamped it.
#[inline(always)]
pub(super) fn flushed(chance: f64) -> f64 {
    if chance < 1e-100 { 0.0 } else { chance }
}

/// Whether a step is predicted to leave nothing of a probability or rate but rounding errors, which
/// a huge feature would magnify.
#[inline(always)]
pub(super) fn vanishes(predicted: f64, now: f64) -> bool {
    predicted < 1e-3 * now
}

pub(super) fn weighted_mean(rows: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (sum, mass) = rows.fold((0.0, 0.0), |(sum, mass), (y, weight)| {
        (sum + weight * y, mass + weight)
    });
    sum / mass
}

/// The largest `p (1 − p)` between two probabilities.
#[inline(always)]
pub(super) fn peak_variance(a: f64, b: f64) -> f64 {
    let p = min(max(0.5, min(a, b)), max(a, b));
    max(p * (1.0 - p), 0.0)
}

/// For a residual that grows like `e^z`: the lowest `e^z` at which a step can rightly end, given
/// its value now and at the stored residual.
///
/// A step that lowers the score by more than 1 raises the residual by more than `1 / stiffness`.
#[inline(always)]
pub(super) fn anchor(now: f64, stored: f64, stiffness: f64) -> f64 {
    max(
        stored,
        min(now * (1.0 / std::f64::consts::E), 1.0 / stiffness),
    )
}

/// The slope of a chord, but at most `bound`, which also stands in where the chord is too short.
#[inline(always)]
pub(super) fn chord_slope(rise: f64, run: f64, bound: f64) -> f64 {
    let slope = min(rise / run, bound);
    if (run.abs() > 1e-3) & (rise * run > 0.0) {
        slope
    } else {
        bound
    }
}
