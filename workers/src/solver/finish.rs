//! Rounds the result to `f32`, and measures the objective of exactly that model.

use twox_hash::XxHash3_64;
use zerocopy::IntoBytes;

use super::Training;
use super::residuals::Evaluation;
use crate::agreement::all_succeed;
use crate::exchange::gather;
use crate::kernel::{Kernel, TILE, Version, Weights};
use crate::loss::Loss;
use crate::pipeline::Health;
use crate::{Coefficients, Error, Exchange};

/// The share of the gain over a model of zeros that rounding may cost a converged model.
const ROUNDING_ALLOWANCE: f64 = 5e-4;

pub(super) struct Finished {
    pub coefficients: Coefficients,
    /// In the user's units.
    pub objective: f64,
    /// False if an `f32` bias is too coarse for features that lie very far from zero.
    pub survived_rounding: bool,
}

pub(super) fn out_of_range() -> Error {
    Error::Invalid(
        "the scores or weights do not fit in f32; scale the features and labels nearer to 1, \
         and check the initial model if there is one"
            .into(),
    )
}

/// Replicas take the same steps with the same instructions, so this fails only on a faulty host.
fn check_copies(exchange: &mut impl Exchange, weights: &[f32]) -> Result<(), Error> {
    let digests = gather(exchange, &[XxHash3_64::oneshot(weights.as_bytes())])?;
    match digests.iter().position(|&digest| digest != digests[0]) {
        None => Ok(()),
        Some(rank) => Err(Error::Exchange(
            format!(
                "rank {rank} ended with other weights than rank 0; \
                 check that both run the same release, and the memory of their hosts"
            )
            .into(),
        )),
    }
}

impl<L: Loss, K: Kernel, E: Exchange> Training<'_, L, K, E> {
    /// Takes the last weights, or the best snapshot if that is better and the step was not fixed.
    pub(super) fn finish(&mut self, epochs: usize) -> Result<Finished, Error> {
        self.kernel.weights().recall_best(Version::Snapshot);
        let bias = &mut self.residuals.bias;
        bias.snapshot.copy_from_slice(&bias.best);
        let (last_bias, best_bias) = (
            self.round_bias(Version::Live)?,
            self.round_bias(Version::Snapshot)?,
        );
        let [last, best] = self.evaluate()?;
        all_succeed(self.batches.pipeline.exchange, self.kernel.check())?;

        let (version, bias, objective) = match self.job.settings.step {
            Some(step) if self.progress.is_bad(last) => {
                return Err(Error::Diverged {
                    epoch: epochs,
                    step,
                });
            }
            None if best < last || last.is_nan() => (Version::Snapshot, best_bias, best),
            _ => (Version::Live, last_bias, last),
        };
        let weights = self
            .kernel
            .weights()
            .export(version, self.problem.units.score.factor);
        let finite =
            objective.is_finite() && weights.iter().chain(&bias).all(|value| value.is_finite());
        all_succeed(
            self.batches.pipeline.exchange,
            if finite { Ok(()) } else { Err(out_of_range()) },
        )?;
        if self.job.replicated {
            check_copies(self.batches.pipeline.exchange, &weights)?;
        }

        let unrounded = self.progress.best;
        let allowance = ROUNDING_ALLOWANCE * (self.problem.zero_objective - unrounded);
        Ok(Finished {
            coefficients: Coefficients::from_f32(&weights, &bias),
            objective: self.problem.units.loss.outward(objective),
            survived_rounding: objective - unrounded
                <= allowance.max(self.progress.tolerance(unrounded)),
        })
    }

    /// Returns the bias for raw features, and moves the centred one to match its rounding.
    fn round_bias(&mut self, version: Version) -> Result<Vec<f32>, Error> {
        let (centres, units) = (self.centre_scores(version)?, self.problem.units.score);
        let round = |(bias, centre): (&mut f64, f64)| {
            let rounded = units.outward(*bias - centre) as f32;
            *bias = units.inward(rounded.into()) + centre;
            rounded
        };
        Ok(self
            .residuals
            .bias
            .version(version)
            .iter_mut()
            .zip(centres)
            .map(round)
            .collect())
    }

    /// The objectives of the live weights and of the best, which the snapshot now holds.
    fn evaluate(&mut self) -> Result<[f64; 2], Error> {
        // Memory delivers long runs fastest.
        let run = (self.batches.order.len() / (64 * TILE)).max(1);
        self.batches.shuffle(&mut self.random, run);
        let (step, rows) = (self.step(), self.rows());
        let mut evaluation = Evaluation {
            residuals: &mut self.residuals,
            losses: [0.0; 2],
        };
        let health = self
            .batches
            .run(&mut self.kernel, &step, 0..rows, &mut evaluation)?;
        let [last, best] = evaluation.losses;
        let mut sums = [last, best, f64::from(health == Health::Diverged)];
        self.batches.sum_over_rows(&mut sums)?;
        let [last, best, diverged] = sums.map(|sum| sum / rows as f64);
        Ok(if diverged == 0.0 {
            [last + self.summary.penalty, best + self.best_penalty]
        } else {
            [f64::INFINITY, self.progress.best]
        })
    }
}
