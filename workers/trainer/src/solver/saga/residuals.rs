//! What every rank remembers about each row, and the work on a micro-batch between its two passes.

use zerocopy::{FromBytes, IntoBytes};

use super::bias::Bias;
use crate::archive::StateVisitor;
use crate::kernel::WeightSet;
use crate::kernel::simd::{Isa, prefetch, vectorised};
use crate::loss::{LANES, Lanes, Loss, with_loss};
use crate::math::max;
use crate::memory::filled;
use crate::parallel::{Activations, Consumer};
use crate::{Error, Family};

/// Smaller residuals are stored as zero, so that none decays into slow subnormal numbers.
const NEGLIGIBLE: f64 = 1e-20;

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes)]
#[repr(C)]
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
pub(super) struct RowUpdate {
    /// Times a row's weight and norm, this is its stiffness; see [`Loss::advance`].
    pub stiffness: f64,
    /// Whether a row starts from its stored residual (SAGA) or from none (SGD).
    pub variance_reduced: bool,
    /// Whether to sum [`EpochTotals::slack`], which costs logarithms.
    pub measure_slack: bool,
}

/// Weighted sums over the rows of an epoch.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct EpochTotals {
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

pub(super) struct Residuals {
    pub rows: Vec<Row>,
    pub bias: Bias,
    pub row_update: RowUpdate,
    pub totals: EpochTotals,
    /// Rows × outputs, without the rows' weights.
    stored: Vec<f32>,
    work: Workspace,
    isa: Isa,
    family: Family,
}

/// A micro-batch's numbers side by side, padded to whole groups of [`LANES`] rows.
/// Those with one for each output lie where [`place`] says, except for `changes`.
struct Workspace {
    live: Vec<f64>,
    snapshot: Vec<f64>,
    targets: Vec<f64>,
    weights: Vec<f64>,
    results: Vec<f64>,
    stiffness: Vec<f64>,
    before: Vec<f64>,
    after: Vec<f64>,
    changes: Vec<f32>,
}

/// Group by group, and within a group output by output.
#[inline(always)]
fn place(row: usize, output: usize, outputs: usize) -> usize {
    (row / LANES * outputs + output) * LANES + row % LANES
}

impl Residuals {
    pub(super) fn new(
        isa: Isa,
        family: Family,
        rows: Vec<Row>,
        bias: Bias,
        micro_batch: usize,
    ) -> Result<Self, Error> {
        let (outputs, micro_batch) = (bias.live.len(), micro_batch.next_multiple_of(LANES));
        let (per_row, per_score) = (
            || filled(micro_batch, 0.0),
            || filled(micro_batch * outputs, 0.0),
        );
        Ok(Self {
            stored: filled(rows.len().saturating_mul(outputs), 0.0)?,
            work: Workspace {
                live: per_score()?,
                snapshot: per_score()?,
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
            row_update: RowUpdate::default(),
            totals: EpochTotals::default(),
            isa,
            family,
        })
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.rows) + size_of_val(&*self.stored)
    }

    /// Rows × outputs, without the rows' weights.
    pub(super) fn stored_mut(&mut self) -> &mut [f32] {
        &mut self.stored
    }

    /// The rows and their residuals have places of their own in a checkpoint.
    pub(super) fn visit(&mut self, state: &mut StateVisitor<'_>) {
        let Self {
            bias,
            rows: _,
            stored: _,
            row_update: _,
            totals: _,
            work: _,
            isa: _,
            family: _,
        } = self;
        bias.visit(state);
    }

    /// The summed loss of the snapshot on these rows. It changes nothing.
    pub(super) fn snapshot_loss(&mut self, rows: &[u32], activations: &Activations<'_>) -> f64 {
        with_loss!(self.family, |L| {
            self.load::<L>(rows, activations);
            self.sum_losses::<L>(rows.len())
        })
    }

    /// Sets all stored residuals to zero.
    pub(super) fn forget(&mut self) {
        self.stored.fill(0.0);
        self.bias.mean_gradient.fill(0.0);
    }

    #[inline(always)]
    fn outputs<L: Loss>(&self) -> usize {
        if L::SCALAR { 1 } else { self.bias.live.len() }
    }

    /// Fetches the rows' state, and completes their scores with the bias.
    #[inline(always)]
    fn load<L: Loss>(&mut self, rows: &[u32], activations: &Activations<'_>) {
        let (outputs, work, bias) = (self.outputs::<L>(), &mut self.work, &self.bias);
        for (index, &row) in rows.iter().enumerate() {
            let Row { target, weight, .. } = self.rows[row as usize];
            (work.targets[index], work.weights[index]) = (target, weight.into());
            let norm = max(activations.norms[index], 0.0) + bias.norm;
            work.stiffness[index] = self.row_update.stiffness * f64::from(weight) * norm;
            let stored = &self.stored[row as usize * outputs..][..outputs];
            for (output, &stored) in stored.iter().enumerate() {
                let (from, at) = (index * outputs + output, place(index, output, outputs));
                work.before[at] = stored.into();
                work.live[at] = activations.live[from] + bias.live[output];
                work.snapshot[at] = activations.snapshot[from] + bias.snapshot[output];
            }
        }
    }

    /// Sets each group's results, and perhaps its `after`, from its scores, targets, residuals and
    /// stiffness.
    #[inline(always)]
    fn map_rows<L: Loss>(
        &mut self,
        rows: usize,
        version: WeightSet,
        compute: impl Fn(&[Lanes], Lanes, &[Lanes], Lanes, &mut [Lanes]) -> Lanes,
    ) {
        let (outputs, work) = (self.outputs::<L>(), &mut self.work);
        let scores = if version == WeightSet::Live {
            &work.live
        } else {
            &work.snapshot
        };
        for group in 0..rows.div_ceil(LANES) {
            let span = group * outputs..(group + 1) * outputs;
            work.results.as_chunks_mut().0[group] = compute(
                &scores.as_chunks().0[span.clone()],
                work.targets.as_chunks().0[group],
                &work.before.as_chunks().0[span.clone()],
                work.stiffness.as_chunks().0[group],
                &mut work.after.as_chunks_mut().0[span],
            );
        }
    }

    /// The weighted sum of the first `rows` results, in an order that no instruction set changes.
    #[inline(always)]
    fn sum_results(&self, rows: usize) -> f64 {
        let terms = self.work.results[..rows].iter().zip(&self.work.weights);
        terms.map(|(result, weight)| result * weight).sum()
    }

    #[inline(always)]
    fn sum_losses<L: Loss>(&mut self, rows: usize) -> f64 {
        self.map_rows::<L>(
            rows,
            WeightSet::Snapshot,
            #[inline(always)]
            |scores, target, _, _, _| L::values(scores, target),
        );
        self.sum_results(rows)
    }

    /// The loss that the stored residuals predict for the snapshot, which is at most the true one.
    #[inline(always)]
    fn sum_lower_bounds<L: Loss>(&mut self, rows: usize) -> f64 {
        self.map_rows::<L>(
            rows,
            WeightSet::Snapshot,
            #[inline(always)]
            |scores, targets, stored, _, _| {
                let mut bounds = L::conjugates(stored, targets).map(|value| -value);
                for (scores, stored) in scores.iter().zip(stored) {
                    for lane in 0..LANES {
                        bounds[lane] += scores[lane] * stored[lane];
                    }
                }
                bounds
            },
        );
        self.sum_results(rows)
    }

    /// Leaves the new residuals in `after`, and the curvatures in `results`.
    #[inline(always)]
    fn advance<L: Loss>(&mut self, rows: usize) {
        if !self.row_update.variance_reduced {
            self.work.before.fill(0.0);
        }
        self.map_rows::<L>(
            rows,
            WeightSet::Live,
            #[inline(always)]
            |scores, target, before, stiffness, after| {
                L::advance_all(scores, target, before, stiffness, after)
            },
        );
    }

    fn update<L: Loss>(&mut self, rows: &[u32], activations: Activations<'_>) {
        vectorised!(self.isa, {
            self.load::<L>(rows, &activations);
            let loss = self.sum_losses::<L>(rows.len());
            self.totals.loss += loss;
            if self.row_update.measure_slack {
                self.totals.slack += loss - self.sum_lower_bounds::<L>(rows.len());
            }
            self.advance::<L>(rows.len());
            self.store::<L>(rows, activations.norms);
        });
    }

    /// Stores the rows' new state, and leaves the weighted changes in `changes`.
    #[inline(always)]
    fn store<L: Loss>(&mut self, rows: &[u32], norms: &[f64]) {
        let (outputs, work, mut totals) = (self.outputs::<L>(), &mut self.work, self.totals);
        for (index, &row) in rows.iter().enumerate() {
            let (weight, norm) = (work.weights[index], max(norms[index], 0.0) + self.bias.norm);
            let stored = &mut self.stored[row as usize * outputs..][..outputs];
            let mut travel = 0.0;
            for (output, stored) in stored.iter_mut().enumerate() {
                let at = place(index, output, outputs);
                *stored = if work.after[at].abs() < NEGLIGIBLE {
                    0.0
                } else {
                    work.after[at] as f32
                };
                let change = weight * (f64::from(*stored) - work.before[at]);
                work.changes[index * outputs + output] = change as f32;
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

impl Consumer for Residuals {
    fn expect(&self, rows: &[u32]) {
        for &row in rows {
            prefetch(self.rows.as_ptr().wrapping_add(row as usize));
            prefetch(
                self.stored
                    .as_ptr()
                    .wrapping_add(row as usize * self.bias.live.len()),
            );
        }
    }

    fn consume(&mut self, rows: &[u32], activations: Activations<'_>) -> Option<&[f32]> {
        let scores = activations.live.len();
        with_loss!(self.family, |L| self.update::<L>(rows, activations));
        Some(&self.work.changes[..scores])
    }
}
