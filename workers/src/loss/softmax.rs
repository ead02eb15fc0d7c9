//! Cross-entropy. A residual is each class's probability, less 1 for the row's own class.

use super::math::{exp, ln, max, min, x_ln_x};
use super::{LEAST_SHARE, Loss, anchor, peak_variance};

pub(crate) struct Softmax;

#[inline(always)]
fn largest(values: &[f64]) -> f64 {
    values
        .iter()
        .fold(f64::MIN, |largest, &value| max(value, largest))
}

#[inline(always)]
fn indicator(class: usize, y: f64) -> f64 {
    if class == y as usize { 1.0 } else { 0.0 }
}

impl Loss for Softmax {
    const SCALAR: bool = false;

    #[inline(always)]
    fn value(z: &[f64], y: f64) -> f64 {
        let top = largest(z);
        let mut total = 0.0;
        for &score in z {
            total += exp(score - top);
        }
        top - z[y as usize] + ln(total)
    }

    #[inline(always)]
    fn conjugate(residual: &[f64], y: f64) -> f64 {
        let mut total = 0.0;
        for (class, &residual) in residual.iter().enumerate() {
            total += x_ln_x(residual + indicator(class, y));
        }
        total
    }

    #[inline(always)]
    fn advance(z: &[f64], y: f64, stored: &[f64], stiffness: f64, moved: &mut [f64]) -> f64 {
        let top = largest(z);
        for (odds, &score) in moved.iter_mut().zip(z) {
            *odds = exp(score - top);
        }
        let total = moved.iter().sum::<f64>();
        let (share, level) = (1.0 / total, top + ln(total));
        let (mut variance, mut rise, mut run) = (0.0, 0.0, 0.0);
        for (class, ((moved, &stored), &score)) in moved.iter_mut().zip(stored).zip(z).enumerate() {
            let (now, before) = (*moved * share, stored + indicator(class, y));
            variance = max(peak_variance(now, before), variance);
            rise += (now - before) * (now - before);
            run += (now - before) * (score - level - ln(anchor(now, before, stiffness)));
            *moved = now - indicator(class, y);
        }
        let curvature = if run > 1e-13 {
            min(rise / run, 2.0 * variance)
        } else {
            2.0 * variance
        };
        let damping = 1.0 / (1.0 + stiffness * curvature);
        for (moved, &stored) in moved.iter_mut().zip(stored) {
            *moved = stored + (*moved - stored) * damping;
        }
        curvature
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
