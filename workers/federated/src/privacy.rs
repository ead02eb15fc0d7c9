//! Differential privacy for a client's whole data set: clipping, noise, and the ε that is spent.

use rand::{Rng, RngExt};
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::bytes::all_finite;
use crate::error::ensure_usage;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Privacy {
    /// The largest L2 norm of an update.
    pub clip: f64,
    /// The noise in a sum has at least this many times `clip` as its deviation.
    pub noise: f64,
    pub delta: f64,
}

impl Privacy {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let Privacy { clip, noise, delta } = *self;
        ensure_usage!(
            (1e-12..=1e12).contains(&clip),
            "--dp-clip is {clip:?}; give 1e-12 to 1e12"
        );
        ensure_usage!(
            (1e-3..=1e4).contains(&noise),
            "--dp-noise is {noise:?}; give 0.001 to 10000"
        );
        ensure_usage!(
            (1e-20..1.0).contains(&delta),
            "--dp-delta is {delta:?}; give 1e-20 or more, and less than 1"
        );
        Ok(())
    }

    /// A client's share of the noise: that of any `threshold` clients is enough.
    pub(crate) fn deviation(&self, threshold: usize) -> f64 {
        self.noise * self.clip / (threshold as f64).sqrt()
    }

    /// A power of two that no noisy value will reach.
    pub(crate) fn range(&self, threshold: usize) -> i32 {
        libm::ilogb(self.clip + 12.0 * self.deviation(threshold)) + 1
    }

    /// Clips an update and adds noise. Returns whether it was too long.
    pub(crate) fn clip_and_add_noise(
        &self,
        update: &mut [f32],
        threshold: usize,
        rng: &mut dyn Rng,
    ) -> bool {
        if !all_finite(update) {
            update.fill(0.0);
        }
        let squares = update.iter().map(|&value| f64::from(value).powi(2));
        let factor = (self.clip / squares.sum::<f64>().sqrt()).min(1.0);
        let deviation = self.deviation(threshold);
        for value in update {
            let noise: f64 = rng.sample(StandardNormal);
            *value = (f64::from(*value) * factor + noise * deviation) as f32;
        }
        factor < 1.0
    }

    /// The ε of a client that took part in `rounds` sums.
    ///
    /// Gaussian mechanisms compose into one, whose privacy curve is known exactly (Balle and Wang,
    /// ICML 2018, theorem 8). Sampling earns no credit, as the coordinator knows whom it asked.
    pub fn epsilon(&self, rounds: u32) -> f64 {
        if rounds == 0 {
            return 0.0;
        }
        let mu = f64::from(rounds).sqrt() / self.noise;
        let delta_at = |epsilon: f64| {
            let (near, far) = (epsilon / mu - mu / 2.0, epsilon / mu + mu / 2.0);
            log_tail(near).exp() - (epsilon + log_tail(far)).exp()
        };
        let (mut low, mut high) = (0.0, mu * (mu / 2.0 + 10.0));
        for _ in 0..100 {
            let middle = 0.5 * (low + high);
            match delta_at(middle) > self.delta {
                true => low = middle,
                false => high = middle,
            }
        }
        high
    }
}

/// The logarithm of the chance that a standard normal value exceeds `x`.
fn log_tail(x: f64) -> f64 {
    if x < 30.0 {
        return (0.5 * libm::erfc(x / std::f64::consts::SQRT_2)).ln();
    }
    let inverse = x.powi(-2);
    let series = 1.0 - inverse * (1.0 - 3.0 * inverse * (1.0 - 5.0 * inverse));
    -0.5 * (x * x + std::f64::consts::TAU.ln()) + (series / x).ln()
}
