//! Scoring a point on the file's own numbers.

use wiresum_trainer::Family;

use super::linalg::axpy;
use super::losses::{error, infimum, loss};
use super::{Metrics, Scaling};
use crate::config::Configuration;
use crate::data::Rows;

pub(crate) struct Evaluator<'a> {
    pub family: Family,
    pub(super) outputs: usize,
    pub(super) rows: &'a Rows,
    /// The mean infimum of the rows' losses.
    pub(super) floor: f64,
    /// The mean loss of the starting model, above that.
    baseline: f64,
}

impl<'a> Evaluator<'a> {
    pub(crate) fn new(config: &Configuration, rows: &'a Rows, scaling: &Scaling) -> Self {
        let (family, mut residual) = (config.plan.model, scaling.biases.clone());
        let (mut floor, mut baseline) = (0.0, 0.0);
        for &y in &rows.targets {
            floor += infimum(family, y);
            baseline += loss(family, &scaling.biases, y, &mut residual);
        }
        let count = rows.targets.len() as f64;
        Evaluator {
            family,
            outputs: config.outputs(),
            rows,
            floor: floor / count,
            baseline: baseline / count,
        }
    }

    /// What a client of this share reports of a mean loss, which is counted from the floor.
    pub(crate) fn metrics(&self, loss: f64, share: f64) -> Metrics {
        Metrics {
            loss: share * loss,
            floor: share * self.floor,
            baseline: share * self.baseline,
            ..Metrics::default()
        }
    }

    pub(crate) fn score(&self, point: &[f64], share: f64) -> Metrics {
        let mut residual = vec![0.0; self.outputs];
        let mean = self.mean(point, |_, z, y| loss(self.family, z, y, &mut residual));
        self.metrics(mean, share)
    }

    /// The share that a classifier gets wrong, or a regression's mean squared error.
    pub(crate) fn error(&self, point: &[f64]) -> f64 {
        self.mean(point, |_, z, y| error(self.family, z, y))
    }

    /// The mean loss, and the gradient of the summed loss by the raw parameters.
    pub(super) fn gradient(&self, point: &[f64]) -> (f64, Vec<f64>) {
        let (mut gradient, mut residual) = (vec![0.0; point.len()], vec![0.0; self.outputs]);
        let mean = self.mean(point, |entries, z, y| {
            let value = loss(self.family, z, y, &mut residual);
            axpy(&mut gradient, 1.0, &residual);
            for &(column, value) in entries {
                axpy(
                    &mut gradient[(column + 1) * self.outputs..],
                    value,
                    &residual,
                );
            }
            value
        });
        (mean, gradient)
    }

    /// The mean of what `measure` makes of each row's non-zeros, scores and target.
    fn mean(
        &self,
        point: &[f64],
        mut measure: impl FnMut(&[(usize, f64)], &[f64], f64) -> f64,
    ) -> f64 {
        let (biases, weights) = point.split_at(self.outputs);
        let (mut entries, mut z, mut total) = (Vec::new(), biases.to_vec(), 0.0);
        for (row, &y) in self.rows.targets.iter().enumerate() {
            self.rows.read(row, &mut entries);
            z.copy_from_slice(biases);
            for &(column, value) in &entries {
                axpy(&mut z, value, &weights[column * self.outputs..]);
            }
            total += measure(&entries, &z, y);
        }
        total / self.rows.targets.len() as f64
    }
}
