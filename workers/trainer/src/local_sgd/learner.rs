//! Passes and steps over one matrix, on the trainer's kernels.

use wiresum_data::Matrix;

use super::standardisation::Standardisation;
use crate::kernel::select::fixed_scale_kernel;
use crate::kernel::{Kernel, Partials, Penalty, Step, WeightTable};
use crate::loss::LossFunction;
use crate::memory::filled;
use crate::{Error, Family};

/// Rows that are scored at a time, so that the backward pass finds them in the cache.
const BLOCK: usize = 32;
/// A gradient is summed in `f32` over at most this many rows.
const RUN: usize = 4096;
const POWER_ROWS: usize = 512;
const POWER_TURNS: usize = 12;

/// How a model fits some rows. All are means over the rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct FitMetrics {
    pub loss: f64,
    /// The share that a classifier gets wrong, or a regression's squared error.
    pub error: f64,
    /// A row's squared norm, standardised.
    pub norm: f64,
    /// That norm times the curvature of the row's loss.
    pub stiffness: f64,
}

/// One step: `y ← (y − size·(gradient + correction)) / (1 + size·penalty)`.
#[derive(Clone, Copy, Debug)]
pub struct SgdStep {
    pub size: f64,
    /// The L2 penalty on the raw weights.
    pub l2: f64,
    /// That on the bias.
    pub bias_l2: f64,
}

/// A model on some rows.
pub struct Learner<'a> {
    kernel: Box<dyn Kernel + 'a>,
    table: WeightTable,
    matrix: &'a Matrix,
    standardisation: &'a Standardisation,
    loss: LossFunction,
    /// What the loss leaves out of its mean over these targets.
    infimum: f64,
    /// Each row's value, or the number of its class.
    targets: &'a [f64],
    bias: Vec<f64>,
    bias_correction: Vec<f64>,
    /// Each row's residuals at the anchor, if there is one.
    anchor: Vec<f32>,
    partials: Vec<f32>,
    changes: Vec<f32>,
    change_sums: Vec<f64>,
}

impl<'a> Learner<'a> {
    /// # Panics
    /// If the targets or the standardisation do not fit the matrix.
    pub fn new(
        matrix: &'a Matrix,
        targets: &'a [f64],
        family: Family,
        outputs: usize,
        standardisation: &'a Standardisation,
    ) -> Result<Self, Error> {
        assert_eq!(
            (matrix.rows(), matrix.columns()),
            (targets.len(), standardisation.scales.len())
        );
        let (kernel, table) = fixed_scale_kernel(
            matrix,
            outputs,
            &standardisation.centres,
            &standardisation.scales,
        )?;
        Ok(Learner {
            kernel,
            table,
            matrix,
            standardisation,
            loss: LossFunction(family),
            infimum: LossFunction(family).units(targets).loss.offset,
            targets,
            bias: vec![0.0; outputs],
            bias_correction: vec![0.0; outputs],
            anchor: Vec::new(),
            partials: vec![0.0; BLOCK * Partials::per_row(outputs)],
            changes: vec![0.0; BLOCK * outputs],
            change_sums: vec![0.0; outputs],
        })
    }

    fn table(&mut self) -> &mut WeightTable {
        self.kernel.release(&mut self.table);
        &mut self.table
    }

    /// Starts from `model`, with no anchor and no correction.
    pub fn load(&mut self, model: &[f32]) {
        let table = self.table();
        table
            .for_each_weight(|at, scale, weight, mean| (*weight, *mean) = (model[at] * scale, 0.0));
        let biases = &model[model.len() - self.bias.len()..];
        for (bias, &given) in self.bias.iter_mut().zip(biases) {
            *bias = f64::from(given) * f64::from(self.standardisation.bias_scale);
        }
        self.bias_correction.fill(0.0);
        self.anchor.clear();
    }

    /// How far the steps have moved the model since `start` was loaded.
    pub fn change_from(&mut self, start: &[f32]) -> Vec<f32> {
        let mut change = vec![0.0; start.len()];
        let table = self.table();
        table.for_each_weight(|at, scale, weight, _| {
            change[at] = (*weight - start[at] * scale) / scale;
        });
        for (at, bias) in (start.len() - self.bias.len()..).zip(&self.bias) {
            change[at] =
                (bias / f64::from(self.standardisation.bias_scale) - f64::from(start[at])) as f32;
        }
        change
    }

    /// Adds `correction(at, scale)`, in standardised units, to the gradient of every later step.
    pub fn add_correction(&mut self, correction: impl Fn(usize, f32) -> f32) {
        let table = self.table();
        table.for_each_weight(|at, scale, _, mean| *mean += correction(at, scale) / scale);
        let (first, scale) = (
            self.bias.len() * self.matrix.columns(),
            self.standardisation.bias_scale,
        );
        for (at, bias_correction) in (first..).zip(&mut self.bias_correction) {
            *bias_correction += f64::from(correction(at, scale) / scale);
        }
    }

    /// Scores the model on every row.
    pub fn fit(&mut self) -> FitMetrics {
        self.pass(false)
    }

    /// As [`fit`](Self::fit), and makes the model the anchor of later steps, as in SVRG: they take
    /// its full gradient, and from their own rows only what has changed since.
    pub fn anchor(&mut self) -> Result<FitMetrics, Error> {
        let length = self.targets.len() * self.bias.len();
        if self.anchor.capacity() < length {
            self.anchor = filled(length, 0.0)?;
        }
        self.anchor.resize(length, 0.0);
        Ok(self.pass(true))
    }

    fn pass(&mut self, anchoring: bool) -> FitMetrics {
        let (count, outputs) = (self.targets.len(), self.bias.len());
        let (mut fit, share) = (FitMetrics::default(), 1.0 / count as f64);
        let (mut anchor, none) = (std::mem::take(&mut self.anchor), vec![0.0; outputs]);
        let loss = self.loss;
        for first in (0..count).step_by(RUN) {
            let rows: Vec<u32> = (first..count.min(first + RUN)).map(|r| r as u32).collect();
            self.sweep(&rows, anchoring, &mut |row, z, y, norm, residual| {
                let curvature = loss.advance(z, y, &none, 0.0, residual);
                fit.loss += share * loss.value(z, y);
                fit.error += error(loss.0, z, y);
                fit.norm += share * norm;
                fit.stiffness += share * norm * curvature;
                if anchoring {
                    for (kept, &new) in anchor[row * outputs..].iter_mut().zip(&*residual) {
                        *kept = new as f32;
                    }
                }
            });
            if anchoring {
                self.record_gradient(rows.len(), share);
            }
        }
        self.anchor = anchor;
        fit.loss += self.infimum;
        fit.error /= count as f64;
        fit
    }

    /// Takes a step on a batch. With an anchor, a row of large norm is damped so that it cannot
    /// overshoot, which changes no fixed point.
    pub fn step(&mut self, rows: &[u32], sgd: SgdStep) {
        let (outputs, learning_rate) = (self.bias.len(), sgd.size / rows.len() as f64);
        let (anchor, loss) = (std::mem::take(&mut self.anchor), self.loss);
        let damping = if anchor.is_empty() {
            0.0
        } else {
            learning_rate
        };
        let mut stored = vec![0.0; outputs];
        self.sweep(rows, true, &mut |row, z, y, norm, change| {
            for (stored, &kept) in stored.iter_mut().zip(anchor.iter().skip(row * outputs)) {
                *stored = f64::from(kept);
            }
            loss.advance(z, y, &stored, damping * norm, change);
            change
                .iter_mut()
                .zip(&stored)
                .for_each(|(new, old)| *new -= old);
        });
        self.anchor = anchor;
        let step = rule(learning_rate, sgd.l2, 0.0);
        self.kernel
            .step(&mut self.table, &step, rows.len(), &self.change_sums);
        let reach = sgd.size * f64::from(self.standardisation.bias_scale).powi(2);
        let gradients = self.change_sums.iter().zip(&self.bias_correction);
        for (bias, (sum, correction)) in self.bias.iter_mut().zip(gradients) {
            let gradient = sum / rows.len() as f64 + correction;
            *bias = (*bias - reach * gradient) / (1.0 + reach * sgd.bias_l2);
        }
    }

    /// The largest eigenvalue of the rows' second moment once standardised, from a sample of them.
    pub fn top_eigenvalue(&self) -> Result<f64, Error> {
        let mut probe = Learner::new(
            self.matrix,
            self.targets,
            Family::Linear,
            1,
            self.standardisation,
        )?;
        let count = self.targets.len();
        let every = count.div_ceil(POWER_ROWS);
        let rows: Vec<u32> = (0..count as u32).step_by(every).collect();
        let features = self.matrix.columns();
        // Any start will do that no data is likely to be orthogonal to.
        let mut vector: Vec<f32> = (0..=features).map(|at| (at as f32).sin() + 0.5).collect();
        let mut length = 0.0;
        for turn in 0..=POWER_TURNS {
            if turn > 0 {
                probe.load(&vector);
                probe.sweep(&rows, true, &mut |_, z, _, _, change| change[0] = z[0]);
                probe.record_gradient(rows.len(), 1.0 / rows.len() as f64);
                let table = probe.table();
                table.for_each_weight(|at, scale, _, mean| vector[at] = *mean * scale);
                vector[features] =
                    probe.bias_correction[0] as f32 * self.standardisation.bias_scale;
            }
            let squares = vector.iter().map(|&value| f64::from(value).powi(2));
            length = squares.sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
            vector
                .iter_mut()
                .for_each(|value| *value = (f64::from(*value) / length) as f32);
        }
        Ok(length)
    }

    /// Adds `share` times the gradient of the last sweep to the correction, and moves no weight.
    fn record_gradient(&mut self, rows: usize, share: f64) {
        self.kernel.step(
            &mut self.table,
            &rule(0.0, 0.0, share),
            rows,
            &self.change_sums,
        );
        for (correction, sum) in self.bias_correction.iter_mut().zip(&self.change_sums) {
            *correction += share * sum;
        }
    }

    /// Gives `respond` each row's number, scores, target and norm. It fills in the row's change,
    /// which goes through the backward pass if that is asked for.
    fn sweep(&mut self, rows: &[u32], backward: bool, respond: &mut Respond<'_>) {
        let (outputs, scoring) = (self.bias.len(), rule(0.0, 0.0, 0.0));
        let (mut z, mut change) = (vec![0.0; outputs], vec![0.0; outputs]);
        let bias_norm = f64::from(self.standardisation.bias_scale).powi(2);
        self.change_sums.fill(0.0);
        for (number, block) in rows.chunks(BLOCK).enumerate() {
            let partials = &mut self.partials[..block.len() * Partials::per_row(outputs)];
            let out = Partials::split(partials, outputs);
            self.kernel
                .forward(&self.table, &rows[number * BLOCK..], &scoring, out);
            let Partials { live, norms, .. } = Partials::split(partials, outputs);
            let changes = &mut self.changes[..block.len() * outputs];
            for (place, &row) in block.iter().enumerate() {
                let (row, at) = (row as usize, place * outputs);
                for output in 0..outputs {
                    z[output] = f64::from(live[at + output]) + self.bias[output];
                }
                let norm = f64::from(norms[place].max(0.0)) + bias_norm;
                respond(row, &z, self.targets[row], norm, &mut change);
                for output in 0..outputs {
                    changes[at + output] = change[output] as f32;
                    self.change_sums[output] += f64::from(changes[at + output]);
                }
            }
            if backward {
                self.kernel.backward(&mut self.table, block, changes);
            }
        }
    }
}

type Respond<'a> = dyn FnMut(usize, &[f64], f64, f64, &mut [f64]) + 'a;

/// The kernel's mean gradient serves as the correction.
fn rule(learning_rate: f64, l2: f64, row_share: f64) -> Step {
    Step {
        learning_rate,
        penalty: Penalty { l2, l1: 0.0 },
        row_share,
        variance_reduced: true,
        look_ahead: false,
    }
}

/// The squared error of a regression, or 1 if a classifier is wrong and else 0.
fn error(family: Family, z: &[f64], y: f64) -> f64 {
    let best = |best: usize, next: usize| if z[next] > z[best] { next } else { best };
    match family {
        Family::Linear => (z[0] - y).powi(2),
        Family::Poisson => (z[0].exp() - y).powi(2),
        Family::Logistic | Family::Svm => f64::from((z[0] > 0.0) != (y > 0.0)),
        Family::Softmax => f64::from((1..z.len()).fold(0, best) as f64 != y),
    }
}
