//! The objective in the solver's own units, where targets, scores and the loss are about 1.

use super::Job;
use super::conditioning::LEAST_CURVATURE;
use super::residuals::Row;
use crate::kernel::Penalty;
use crate::loss::{Loss, Units};
use crate::memory::{check_room, filled};
use crate::{Error, Targets};

pub(super) struct Problem {
    pub units: Units,
    pub penalty: Penalty,
    /// The best bias of a model without weights.
    pub null_bias: Vec<f64>,
    /// The objective of that model.
    pub null_objective: f64,
    /// The objective of the model that is all zeros in the user's units.
    pub zero_objective: f64,
}

impl Problem {
    pub(super) fn new<L: Loss>(job: &Job<'_>) -> Result<(Self, Vec<Row>), Error> {
        let (units, mut rows) = normalised_rows::<L>(job)?;
        // The passes below take minutes where the residuals would not fit.
        check_room(rows.len().saturating_mul(job.outputs))?;
        let null_bias = L::null_bias(
            rows.iter().map(|row| (row.target, row.weight.into())),
            job.outputs,
        );
        let (zeros, mut ignored) = (vec![0.0; job.outputs], vec![0.0; job.outputs]);
        for row in &mut rows {
            let curvature = L::advance(&null_bias, row.target, &zeros, 0.0, &mut ignored);
            row.assumed_curvature = (row.weight * curvature as f32).max(LEAST_CURVATURE);
        }
        let objective = |bias: &[f64]| {
            let losses = rows
                .iter()
                .map(|row| f64::from(row.weight) * L::value(bias, row.target));
            losses.sum::<f64>() / rows.len() as f64
        };
        let ratio = units.score.factor / units.loss.factor;
        let problem = Self {
            penalty: Penalty {
                l2: job.settings.l2 * ratio * units.score.factor,
                l1: job.settings.l1 * ratio,
            },
            null_objective: objective(&null_bias),
            zero_objective: objective(&vec![units.score.inward(0.0); job.outputs]),
            null_bias,
            units,
        };
        Ok((problem, rows))
    }

    /// A step size of the user's in these units.
    pub(super) fn step_size(&self, step: f64) -> f64 {
        step * self.units.loss.factor / (self.units.score.factor * self.units.score.factor)
    }
}

fn normalised_rows<L: Loss>(job: &Job<'_>) -> Result<(Units, Vec<Row>), Error> {
    let mut rows = filled(
        job.input.targets.rows(),
        Row {
            weight: 1.0,
            ..Row::default()
        },
    )?;
    match job.input.targets {
        Targets::Values(values) => {
            let units = L::units(values);
            for (row, &value) in rows.iter_mut().zip(values) {
                row.target = units.target.inward(value);
            }
            Ok((units, rows))
        }
        Targets::Classes { of_row, .. } => {
            let weights = job.settings.class_weights.as_deref();
            let weight = |class: u32| weights.map_or(1.0, |weights| weights[class as usize]);
            let mut units = Units::NATURAL;
            units.loss.factor =
                of_row.iter().map(|&class| weight(class)).sum::<f64>() / rows.len() as f64;
            for (row, &class) in rows.iter_mut().zip(of_row) {
                (row.target, row.weight) =
                    (class.into(), (weight(class) / units.loss.factor) as f32);
            }
            Ok((units, rows))
        }
    }
}
