//! What the solvers need of a loss.

use super::units::Units;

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
    /// The least difference in the mean loss that [`math`](crate::math) can tell, in the loss's own units.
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
