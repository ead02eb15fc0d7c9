//! The loss of each family, as the solver needs it.
//!
//! All ranks run this on the same numbers and must get the same bits, so it keeps to [`math`] and
//! plain arithmetic. Every method is inlined into a vectorised loop.

mod linear;
mod logistic;
mod poisson;
mod softmax;
mod svm;
#[cfg(test)]
mod tests;

pub(crate) use linear::Linear;
pub(crate) use logistic::Logistic;
pub(crate) use poisson::Poisson;
pub(crate) use softmax::Softmax;
pub(crate) use svm::Svm;

use crate::math::{max, min};

/// Rows are taken this many at a time, which the compiler turns into vectors.
pub(crate) const LANES: usize = 8;
/// One number for each of those rows.
pub(crate) type Lanes = [f64; LANES];

/// A convex loss of one row. `z` is its scores, and `y` its value or the number of its class.
///
/// A *residual* is the gradient of the loss by the scores, at some scores.
pub(crate) trait Loss {
    /// Whether a row always has one score.
    const SCALAR: bool = true;
    /// Whether the curvature has no jump.
    const IS_SMOOTH: bool = true;
    /// Whether it falls for ever as a row's [`margin`](Self::margin) grows.
    const HAS_MARGIN: bool = false;
    /// The least difference in the mean loss that [`math`] can tell, in the loss's own units.
    const RESOLUTION: f64 = 1e-12;

    /// The loss less its infimum, so never negative.
    fn value(z: &[f64], y: f64) -> f64;

    /// The convex conjugate of [`value`](Self::value).
    fn conjugate(residual: &[f64], y: f64) -> f64;

    /// Moves a stored residual towards the one at `z`, and returns a bound on the curvature
    /// between the two.
    ///
    /// The step that follows will move the scores by `stiffness` times the change, against it.
    /// The residual stops at or before the point where it would then be exact: all the way if
    /// `stiffness` is 0. This is what keeps a row of any size from overshooting.
    fn advance(z: &[f64], y: f64, stored: &[f64], stiffness: f64, moved: &mut [f64]) -> f64;

    /// Sets the residual, and a number for each output from which the Hessian follows.
    fn derivatives(z: &[f64], y: f64, residual: &mut [f64], curvature: &mut [f64]);

    /// An entry of the Hessian. A loss that is not scalar must replace this and the next.
    #[inline(always)]
    fn hessian(curvature: &[f64], _row: usize, _column: usize) -> f64 {
        curvature[0]
    }

    /// Multiplies a change of the scores by the Hessian.
    #[inline(always)]
    fn curve(curvature: &[f64], change: &mut [f64]) {
        change[0] *= curvature[0];
    }

    /// Moves a predicted residual to where the conjugate is finite.
    fn confine(residual: &mut [f64], curvature: &[f64], y: f64);

    /// How far the loss at `z` lies above the bound that a residual gives: the Fenchel–Young gap.
    #[inline(always)]
    fn slack(z: &[f64], y: f64, residual: &[f64]) -> f64 {
        let product: f64 = z.iter().zip(residual).map(|(z, r)| z * r).sum();
        Self::value(z, y) + Self::conjugate(residual, y) - product
    }

    /// By how much scores favour the row's class over any other.
    fn margin(_z: &[f64], _y: f64) -> f64 {
        0.0
    }

    /// [`value`](Self::value) for rows side by side, with an entry of `z` for each output. A loss
    /// that is not scalar must replace this and the next two.
    #[inline(always)]
    fn values(z: &[Lanes], y: Lanes) -> Lanes {
        let mut values = z[0];
        for lane in 0..LANES {
            values[lane] = Self::value(&[values[lane]], y[lane]);
        }
        values
    }

    /// [`conjugate`](Self::conjugate) for rows side by side.
    #[inline(always)]
    fn conjugates(residuals: &[Lanes], y: Lanes) -> Lanes {
        let mut values = residuals[0];
        for lane in 0..LANES {
            values[lane] = Self::conjugate(&[values[lane]], y[lane]);
        }
        values
    }

    /// [`advance`](Self::advance) for rows side by side.
    #[inline(always)]
    fn advance_all(
        z: &[Lanes],
        y: Lanes,
        stored: &[Lanes],
        stiffness: Lanes,
        moved: &mut [Lanes],
    ) -> Lanes {
        let (z, stored) = (z[0], stored[0]);
        let (mut curvatures, mut after) = ([0.0; LANES], [[0.0]; LANES]);
        for lane in 0..LANES {
            let (z, stored) = ([z[lane]], [stored[lane]]);
            curvatures[lane] =
                Self::advance(&z, y[lane], &stored, stiffness[lane], &mut after[lane]);
        }
        moved[0].copy_from_slice(after.as_flattened());
        curvatures
    }

    /// The best bias of a model without weights, given the targets and the rows' weights.
    fn null_bias(rows: impl Iterator<Item = (f64, f64)>, outputs: usize) -> Vec<f64>;

    /// Units in which the scores and the loss are about 1.
    fn units(_targets: &[f64]) -> Units {
        Units::NATURAL
    }
}

/// How the solver's numbers map to the user's: `factor × ours + offset`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Units {
    pub target: Affine,
    /// Its factor is a power of two, so weights convert exactly.
    pub score: Affine,
    pub loss: Affine,
}

impl Units {
    pub(crate) const NATURAL: Self = Self {
        target: Affine::IDENTITY,
        score: Affine::IDENTITY,
        loss: Affine::IDENTITY,
    };
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Affine {
    pub factor: f64,
    pub offset: f64,
}

impl Affine {
    const IDENTITY: Self = Self {
        factor: 1.0,
        offset: 0.0,
    };

    pub(crate) fn outward(self, ours: f64) -> f64 {
        self.factor * ours + self.offset
    }

    pub(crate) fn inward(self, theirs: f64) -> f64 {
        (theirs - self.offset) / self.factor
    }
}

/// Stands in for a share of 0, whose best score would be −∞.
const LEAST_SHARE: f64 = 1e-15;

/// A probability or rate, or 0 if it is so small that `exp` may have clamped it.
#[inline(always)]
fn flushed(chance: f64) -> f64 {
    if chance < 1e-100 { 0.0 } else { chance }
}

/// Whether a step is predicted to leave nothing of a probability or rate but rounding errors, which
/// a huge feature would magnify.
#[inline(always)]
fn vanishes(predicted: f64, now: f64) -> bool {
    predicted < 1e-3 * now
}

fn weighted_mean(rows: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (sum, mass) = rows.fold((0.0, 0.0), |(sum, mass), (y, weight)| {
        (sum + weight * y, mass + weight)
    });
    sum / mass
}

/// The largest `p (1 − p)` between two probabilities.
#[inline(always)]
fn peak_variance(a: f64, b: f64) -> f64 {
    let p = min(max(0.5, min(a, b)), max(a, b));
    max(p * (1.0 - p), 0.0)
}

/// For a residual that grows like `e^z`: the lowest `e^z` at which a step can rightly end, given
/// its value now and at the stored residual.
///
/// A step that lowers the score by more than 1 raises the residual by more than `1 / stiffness`.
#[inline(always)]
fn anchor(now: f64, stored: f64, stiffness: f64) -> f64 {
    max(
        stored,
        min(now * (1.0 / std::f64::consts::E), 1.0 / stiffness),
    )
}

/// The slope of a chord, but at most `bound`, which also stands in where the chord is too short.
#[inline(always)]
fn chord_slope(rise: f64, run: f64, bound: f64) -> f64 {
    let slope = min(rise / run, bound);
    if (run.abs() > 1e-3) & (rise * run > 0.0) {
        slope
    } else {
        bound
    }
}
