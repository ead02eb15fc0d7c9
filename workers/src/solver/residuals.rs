//! What every rank remembers about each row, and the work on a micro-batch between its two passes.

use std::marker::PhantomData;

use super::bias::Bias;
use crate::Error;
use crate::kernel::simd::{Isa, vectorised};
use crate::loss::Loss;
use crate::loss::math::max;
use crate::memory::filled;
use crate::pipeline::{Activations, Consumer};

/// Smaller residuals are stored as zero, so that none decays into slow subnormal numbers.
const NEGLIGIBLE: f64 = 1e-20;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Row {
    /// The value, or the number of the class.
    pub target: f64,
    /// The class weight, with a mean of 1.
    pub weight: f32,
    /// Weighted, and from the row's last visit, like the norm.
    pub curvature: f32,
    /// `‖scale × u‖²`, the bias included.
    pub norm: f32,
    /// The curvature for which the columns' scales were chosen.
    pub assumed_curvature: f32,
}

/// How the rows of a batch are to be treated.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Treatment {
    /// Times a row's weight and norm, this is its stiffness; see [`Loss::advance`].
    pub stiffness: f64,
    /// Whether a row starts from its stored residual (SAGA) or from none (SGD).
    pub variance_reduced: bool,
    /// Whether to sum [`Totals::slack`], which costs logarithms.
    pub measure_slack: bool,
}

/// Weighted sums over the rows of an epoch.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    /// The loss of the snapshot.
    pub loss: f64,
    /// The rows' share of the snapshot's duality gap.
    pub slack: f64,
    /// `Σ norm × ‖change‖²`: how far the residuals moved.
    pub travel: f64,
    /// The same, with each term times the share of its change that damping let through.
    pub undamped_travel: f64,
    /// `Σ norm × curvature`.
    pub smoothness: f64,
    /// The share of each row's change that damping held back.
    pub damping: f64,
}

pub(super) struct Residuals<L> {
    pub rows: Vec<Row>,
    pub bias: Bias,
    pub treatment: Treatment,
    pub totals: Totals,
    /// Rows × outputs, without the rows' weights.
    stored: Vec<f32>,
    work: Work,
    isa: Isa,
    loss: PhantomData<L>,
}

/// A micro-batch's numbers side by side, so that the loops over them are vectorised.
struct Work {
    targets: Vec<f64>,
    weights: Vec<f64>,
    results: Vec<f64>,
    stiffness: Vec<f64>,
    before: Vec<f64>,
    after: Vec<f64>,
    changes: Vec<f32>,
}

impl<L: Loss> Residuals<L> {
    pub(super) fn new(
        isa: Isa,
        rows: Vec<Row>,
        bias: Bias,
        micro_batch: usize,
    ) -> Result<Self, Error> {
        let outputs = bias.live.len();
        let (per_row, per_score) = (
            || filled(micro_batch, 0.0),
            || filled(micro_batch * outputs, 0.0),
        );
        Ok(Self {
            stored: filled(rows.len().saturating_mul(outputs), 0.0)?,
            work: Work {
                targets: per_row()?,
                weights: per_row()?,
                results: per_row()?,
                stiffness: per_row()?,
                before: per_score()?,
                after: per_score()?,
                changes: filled(micro_batch * outputs, 0.0)?,
            },
            rows,
            bias,
            treatment: Treatment::default(),
            totals: Totals::default(),
            isa,
            loss: PhantomData,
        })
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.rows) + size_of_val(&*self.stored)
    }

    /// Sets all stored residuals to zero.
    pub(super) fn forget(&mut self) {
        self.stored.fill(0.0);
        self.bias.mean_gradient.fill(0.0);
    }

    #[inline(always)]
    fn outputs(&self) -> usize {
        if L::SCALAR { 1 } else { self.bias.live.len() }
    }

    /// Fetches the rows' state, and completes their scores with the bias.
    #[inline(always)]
    fn load(&mut self, rows: &[u32], activations: &mut Activations<'_>) {
        let outputs = self.outputs();
        for (index, &row) in rows.iter().enumerate() {
            let Row { target, weight, .. } = self.rows[row as usize];
            (self.work.targets[index], self.work.weights[index]) = (target, weight.into());
            let stored = &self.stored[row as usize * outputs..][..outputs];
            for (before, &stored) in self.work.before[index * outputs..].iter_mut().zip(stored) {
                *before = stored.into();
            }
        }
        for (scores, bias) in [
            (&mut *activations.live, &self.bias.live),
            (&mut *activations.snapshot, &self.bias.snapshot),
        ] {
            let bias = &bias[..outputs];
            for scores in scores.chunks_exact_mut(outputs) {
                scores
                    .iter_mut()
                    .zip(bias)
                    .for_each(|(score, bias)| *score += bias);
            }
        }
    }

    /// The weighted sum of the first `rows` results, in an order that no instruction set changes.
    #[inline(always)]
    fn sum_results(&self, rows: usize) -> f64 {
        let terms = self.work.results[..rows].iter().zip(&self.work.weights);
        terms.map(|(result, weight)| result * weight).sum()
    }

    #[inline(always)]
    fn sum_losses(&mut self, scores: &[f64]) -> f64 {
        let outputs = self.outputs();
        let rows = scores.len() / outputs;
        let (results, targets) = (&mut self.work.results[..rows], &self.work.targets[..rows]);
        for ((result, scores), &target) in results
            .iter_mut()
            .zip(scores.chunks_exact(outputs))
            .zip(targets)
        {
            *result = L::value(scores, target);
        }
        self.sum_results(rows)
    }

    /// The loss that the stored residuals predict at these scores, which is at most the true one.
    #[inline(always)]
    fn sum_lower_bounds(&mut self, scores: &[f64]) -> f64 {
        let outputs = self.outputs();
        let rows = scores
            .chunks_exact(outputs)
            .zip(self.work.before.chunks_exact(outputs));
        for ((result, &target), (scores, stored)) in self
            .work
            .results
            .iter_mut()
            .zip(&self.work.targets)
            .zip(rows)
        {
            let linear: f64 = scores
                .iter()
                .zip(stored)
                .map(|(score, stored)| score * stored)
                .sum();
            *result = linear - L::conjugate(stored, target);
        }
        self.sum_results(scores.len() / outputs)
    }

    /// Leaves the new residuals in `after`, and the curvatures in `results`.
    #[inline(always)]
    fn advance(&mut self, scores: &[f64], norms: &[f64]) {
        let outputs = self.outputs();
        let Work {
            targets,
            weights,
            results,
            stiffness,
            before,
            after,
            ..
        } = &mut self.work;
        if !self.treatment.variance_reduced {
            before.fill(0.0);
        }
        for ((stiffness, weight), &norm) in stiffness.iter_mut().zip(weights).zip(norms) {
            *stiffness = self.treatment.stiffness * *weight * (max(norm, 0.0) + self.bias.norm);
        }
        let residuals = before
            .chunks_exact(outputs)
            .zip(after.chunks_exact_mut(outputs));
        let rows = scores
            .chunks_exact(outputs)
            .zip(targets.iter())
            .zip(stiffness.iter());
        for ((result, ((scores, &target), &stiffness)), (before, after)) in
            results.iter_mut().zip(rows).zip(residuals)
        {
            *result = L::advance(scores, target, before, stiffness, after);
        }
    }

    /// Stores the rows' new state, and leaves the weighted changes in `changes`.
    #[inline(always)]
    fn store(&mut self, rows: &[u32], norms: &[f64]) {
        let (outputs, work, mut totals) = (self.outputs(), &mut self.work, self.totals);
        for (index, &row) in rows.iter().enumerate() {
            let (weight, norm) = (work.weights[index], max(norms[index], 0.0) + self.bias.norm);
            let stored = &mut self.stored[row as usize * outputs..][..outputs];
            let mut travel = 0.0;
            for (output, stored) in stored.iter_mut().enumerate() {
                let at = index * outputs + output;
                *stored = if work.after[at].abs() < NEGLIGIBLE {
                    0.0
                } else {
                    work.after[at] as f32
                };
                let change = weight * (f64::from(*stored) - work.before[at]);
                work.changes[at] = change as f32;
                self.bias.batch_gradient[output] += change;
                travel += norm * change * change;
            }
            let (curvature, held) = (
                weight * work.results[index],
                work.stiffness[index] * work.results[index],
            );
            totals.smoothness += norm * curvature;
            let passed = 1.0 / (1.0 + held);
            totals.damping += 1.0 - passed;
            totals.travel += travel;
            totals.undamped_travel += travel * passed;
            let row = &mut self.rows[row as usize];
            (row.curvature, row.norm) = (curvature as f32, norm as f32);
        }
        self.totals = totals;
    }
}

impl<L: Loss> Consumer for Residuals<L> {
    fn consume(&mut self, rows: &[u32], mut activations: Activations<'_>) -> Option<&[f32]> {
        vectorised!(self.isa, {
            self.load(rows, &mut activations);
            let loss = self.sum_losses(activations.snapshot);
            self.totals.loss += loss;
            if self.treatment.measure_slack {
                self.totals.slack += loss - self.sum_lower_bounds(activations.snapshot);
            }
            self.advance(activations.live, activations.norms);
            self.store(rows, activations.norms);
        });
        Some(&self.work.changes[..activations.live.len()])
    }
}

/// Sums the losses of the live weights and of the snapshot, and changes nothing.
pub(super) struct Evaluation<'a, L> {
    pub residuals: &'a mut Residuals<L>,
    pub losses: [f64; 2],
}

impl<L: Loss> Consumer for Evaluation<'_, L> {
    fn consume(&mut self, rows: &[u32], mut activations: Activations<'_>) -> Option<&[f32]> {
        vectorised!(self.residuals.isa, {
            self.residuals.load(rows, &mut activations);
            self.losses[0] += self.residuals.sum_losses(activations.live);
            self.losses[1] += self.residuals.sum_losses(activations.snapshot);
        });
        None
    }
}
