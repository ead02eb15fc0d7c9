//! A Newton step from a summed Hessian.

use super::basis::Basis;
use super::derivatives::Evaluation;
use crate::learning::linalg::{Cholesky, Pivot, at, dot, size};

/// A pivot below this share of its diagonal element is lost in the rounding of the sums.
const RESOLUTION: f64 = 1e-11;
/// A coordinate below this share of its terms is the rounding of the data: its column repeats
/// earlier ones.
const ALIASED: f64 = 1e-15;
/// Where no penalty keeps weights off the last digit of a printed number, it is this share.
const ALIASED_UNPENALISED: f64 = 1e-14;
/// This share of the diagonal is added to it.
const DAMPING: f64 = 1e-13;
/// The curvature has settled once no pivot falls below this share of what it was.
const SETTLED: f64 = 0.7;

pub(super) struct Step {
    /// In the renewed basis.
    pub direction: Vec<f64>,
    /// The objective's derivative along it.
    pub slope: f64,
    /// Whether the curvature is as it was at the point before. Until then a few rows, whose
    /// curvature is about to fade, may hide a long way down.
    pub settled: bool,
}

/// Renews `basis`, and `pivots`, which are those of the raw parameters at the point before.
pub(super) fn step(
    evaluation: Evaluation,
    l2: f64,
    basis: &mut Basis,
    pivots: &mut Vec<f64>,
) -> Step {
    let (gradient, mut hessian) = (evaluation.gradient, evaluation.hessian);
    let (width, parameters) = (basis.features + 1, gradient.len());
    let outputs = parameters / width;
    // The mean curvature of the outputs, which share one basis.
    let mut mean = Vec::with_capacity(size(width));
    for (one, other) in (0..width).flat_map(|one| (0..=one).map(move |other| (one, other))) {
        let place = |output, second| at(one * outputs + output, other * outputs + second);
        let penalty = match other {
            0 => 0.0,
            _ => l2 * dot(basis.row(one - 1).1, basis.row(other - 1).1),
        };
        (0..outputs).for_each(|output| hessian[place(output, output)] += penalty);
        let sum: f64 = (0..outputs).map(|own| hessian[place(own, own)]).sum();
        mean.push(sum / outputs as f64);
        // Softmax does not change if all scores rise alike. The gradient has no part that way, so
        // curvature there changes no step.
        for output in (0..outputs).filter(|_| outputs > 1) {
            for second in 0..if one == other { output + 1 } else { outputs } {
                hessian[place(output, second)] += sum / (outputs * outputs) as f64;
            }
        }
    }

    let least = match l2 > 0.0 {
        true => ALIASED,
        false => ALIASED_UNPENALISED,
    };
    let mut aliased = vec![false; width];
    let shared = Cholesky::new(mean, width, |coordinate, pivot, diagonal| {
        let resolution = RESOLUTION * diagonal + 1e-16;
        let rounding = match coordinate {
            0 => resolution,
            _ => (least * basis.reach(coordinate - 1)).powi(2),
        };
        if pivot > resolution.max(rounding) {
            return Pivot::Keep(pivot);
        }
        aliased[coordinate] = rounding >= resolution;
        // What the sums cannot resolve is magnified for the next round.
        Pivot::Drop(if aliased[coordinate] { 1.0 } else { resolution })
    });

    let before = std::mem::take(pivots);
    let mut settled = !before.is_empty();
    let factor = Cholesky::new(hessian, parameters, |place, pivot, diagonal| {
        let coordinate = place / outputs;
        if shared.dropped[coordinate] {
            settled &= aliased[coordinate];
            pivots.push(f64::MAX);
            return Pivot::Drop(1.0);
        }
        let pivot = pivot.max(0.0) + DAMPING * diagonal;
        let raw = pivot / basis.scale(coordinate).powi(2);
        settled &= before.get(place).is_some_and(|old| raw >= SETTLED * old);
        pivots.push(raw);
        Pivot::Keep(pivot)
    });
    let mut direction: Vec<f64> = gradient.iter().map(|value| -value).collect();
    factor.solve(&mut direction);
    let slope = dot(&gradient, &direction);
    basis.renew(&shared, &mut direction);
    Step {
        direction,
        slope,
        settled,
    }
}
