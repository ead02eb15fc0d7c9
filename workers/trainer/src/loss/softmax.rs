//! Cross-entropy. A residual is each class's probability, less 1 for the row's own class.
//!
//! The arithmetic is on `N` rows side by side, class by class, so that it fills whole vectors
//! whatever the number of classes.

// One index walks several arrays in step, in the form that the compiler vectorises.
#![allow(clippy::needless_range_loop)]

use super::common::{LEAST_SHARE, anchor, flushed, peak_variance, vanishes};
use super::traits::{Lanes, Loss};
use crate::math::{exp, ln, max, min, x_ln_x};

pub(crate) struct Softmax;

#[inline(always)]
fn largest<const N: usize>(z: &[[f64; N]]) -> [f64; N] {
    let mut top = [f64::MIN; N];
    for scores in z {
        for row in 0..N {
            top[row] = max(scores[row], top[row]);
        }
    }
    top
}

#[inline(always)]
fn indicator(class: usize, y: f64) -> f64 {
    if class as f64 == y { 1.0 } else { 0.0 }
}

#[inline(always)]
fn values<const N: usize>(z: &[[f64; N]], y: [f64; N]) -> [f64; N] {
    let (top, mut totals, mut own) = (largest(z), [0.0; N], [0.0; N]);
    for (class, scores) in z.iter().enumerate() {
        for row in 0..N {
            totals[row] += exp(scores[row] - top[row]);
            own[row] += scores[row] * indicator(class, y[row]);
        }
    }
    for row in 0..N {
        totals[row] = top[row] - own[row] + ln(totals[row]);
    }
    totals
}

#[inline(always)]
fn conjugates<const N: usize>(residuals: &[[f64; N]], y: [f64; N]) -> [f64; N] {
    let mut totals = [0.0; N];
    for (class, residuals) in residuals.iter().enumerate() {
        for row in 0..N {
            totals[row] += x_ln_x(residuals[row] + indicator(class, y[row]));
        }
    }
    totals
}

#[inline(always)]
fn advance<const N: usize>(
    z: &[[f64; N]],
    y: [f64; N],
    stored: &[[f64; N]],
    stiffness: [f64; N],
    moved: &mut [[f64; N]],
) -> [f64; N] {
    let (top, mut totals) = (largest(z), [0.0; N]);
    for (odds, &scores) in moved.iter_mut().zip(z) {
        for row in 0..N {
            odds[row] = exp(scores[row] - top[row]);
            totals[row] += odds[row];
        }
    }
    let [mut share, mut level, mut variance, mut rise, mut run] = [[0.0; N]; 5];
    for row in 0..N {
        (share[row], level[row]) = (1.0 / totals[row], top[row] + ln(totals[row]));
    }
    for (class, ((moved, &stored), &scores)) in moved.iter_mut().zip(stored).zip(z).enumerate() {
        for row in 0..N {
            let own = indicator(class, y[row]);
            let (now, before) = (moved[row] * share[row], stored[row] + own);
            let end = ln(anchor(now, before, stiffness[row]));
            variance[row] = max(peak_variance(now, before), variance[row]);
            rise[row] += (now - before) * (now - before);
            run[row] += (now - before) * (scores[row] - level[row] - end);
            moved[row] = now - own;
        }
    }
    let [mut curvature, mut damping] = [[0.0; N]; 2];
    for row in 0..N {
        let bound = 2.0 * variance[row];
        let slope = min(rise[row] / run[row], bound);
        curvature[row] = if run[row] > 1e-13 { slope } else { bound };
        damping[row] = 1.0 / (1.0 + stiffness[row] * curvature[row]);
    }
    for (moved, &stored) in moved.iter_mut().zip(stored) {
        for row in 0..N {
            moved[row] = stored[row] + (moved[row] - stored[row]) * damping[row];
        }
    }
    curvature
}

/// The sum of all numbers but one. Taking that from 1 would lose a small sum.
#[inline(always)]
fn sum_of_others(numbers: &[f64], class: usize) -> f64 {
    numbers[..class].iter().chain(&numbers[class + 1..]).sum()
}

impl Loss for Softmax {
    const SCALAR: bool = false;
    const HAS_MARGIN: bool = true;

    fn value(z: &[f64], y: f64) -> f64 {
        values(z.as_chunks().0, [y])[0]
    }

    fn conjugate(residual: &[f64], y: f64) -> f64 {
        conjugates(residual.as_chunks().0, [y])[0]
    }

    fn advance(z: &[f64], y: f64, stored: &[f64], stiffness: f64, moved: &mut [f64]) -> f64 {
        let (z, stored) = (z.as_chunks().0, stored.as_chunks().0);
        advance(z, [y], stored, [stiffness], moved.as_chunks_mut().0)[0]
    }

    /// The curvature is the classes' probabilities.
    #[inline(always)]
    fn derivatives(z: &[f64], y: f64, residual: &mut [f64], curvature: &mut [f64]) {
        let [top] = largest(z.as_chunks().0);
        (curvature.iter_mut().zip(z)).for_each(|(odds, z)| *odds = flushed(exp(z - top)));
        let share = 1.0 / curvature.iter().sum::<f64>();
        curvature.iter_mut().for_each(|odds| *odds *= share);
        residual.copy_from_slice(curvature);
        residual[y as usize] = -sum_of_others(curvature, y as usize);
    }

    #[inline(always)]
    fn hessian(chances: &[f64], row: usize, column: usize) -> f64 {
        chances[row]
            * match row == column {
                false => -chances[column],
                true if chances[row] > 0.5 => sum_of_others(chances, row),
                true => 1.0 - chances[row],
            }
    }

    #[inline(always)]
    fn curve(chances: &[f64], change: &mut [f64]) {
        // Counting from a class that is almost certain keeps its small result accurate.
        let likeliest = chances.iter().position(|&chance| chance > 0.5);
        let (origin, mut mean) = (change[likeliest.unwrap_or(0)], 0.0);
        for (change, chance) in change.iter_mut().zip(chances) {
            *change -= origin;
            mean += chance * *change;
        }
        for (change, chance) in change.iter_mut().zip(chances) {
            *change = chance * (*change - mean);
        }
    }

    fn confine(residual: &mut [f64], chances: &[f64], y: f64) {
        let own = y as usize;
        for class in (0..residual.len()).filter(|&class| class != own) {
            if vanishes(residual[class], chances[class]) {
                residual[class] = 0.0;
            }
        }
        let wrong = sum_of_others(residual, own);
        residual[own] = -wrong;
        if wrong > 1.0 {
            residual.iter_mut().for_each(|residual| *residual /= wrong);
        }
    }

    fn margin(z: &[f64], y: f64) -> f64 {
        let others = (0..z.len()).filter(|&class| class != y as usize);
        z[y as usize] - others.map(|class| z[class]).fold(f64::MIN, max)
    }

    #[inline(always)]
    fn values(z: &[Lanes], y: Lanes) -> Lanes {
        values(z, y)
    }

    #[inline(always)]
    fn conjugates(residuals: &[Lanes], y: Lanes) -> Lanes {
        conjugates(residuals, y)
    }

    #[inline(always)]
    fn advance_all(
        z: &[Lanes],
        y: Lanes,
        stored: &[Lanes],
        stiffness: Lanes,
        moved: &mut [Lanes],
    ) -> Lanes {
        advance(z, y, stored, stiffness, moved)
    }

    fn null_bias(rows: impl Iterator<Item = (f64, f64)>, outputs: usize) -> Vec<f64> {
        let mut masses = vec![0.0; outputs];
        rows.for_each(|(y, weight)| masses[y as usize] += weight);
        let even = masses.iter().sum::<f64>() / outputs as f64;
        masses
            .iter()
            .map(|mass| ln(max(mass / even, LEAST_SHARE)))
            .collect()
    }
}
