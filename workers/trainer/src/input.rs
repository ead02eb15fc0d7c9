//! What one rank trains on, and the checks on it.

use wiresum_data::{RowShare, Shard};

use crate::checkpoint::Store;
use crate::{Coefficients, Error, Family, Parallel, Settings, Targets};

/// Rows are numbered with 32 bits.
const MAX_ROWS: usize = u32::MAX as usize;
/// The largest regression target.
const MAX_TARGET: f64 = 1e30;

/// One rank's part of a training job.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Input<'a> {
    /// This rank's columns. Those of all ranks follow each other in rank order, from column 0.
    /// With [`Parallel::Data`] it has all columns of this rank's rows instead.
    pub shard: &'a Shard,
    /// How the data was split into shards. By columns, by default.
    pub parallel: Parallel,
    /// The targets of all rows.
    pub targets: &'a Targets,
    /// A digest of the whole data set, on which the ranks must agree. 0 by default.
    pub fingerprint: u64,
    /// This rank's part of a model to start from. None by default.
    pub initial: Option<&'a Coefficients>,
    /// A digest of the whole initial model, on which the ranks must agree. 0 by default.
    pub initial_fingerprint: u64,
    /// Where rank 0 keeps checkpoints.
    pub(crate) checkpoints: Option<&'a Store>,
}

impl<'a> Input<'a> {
    /// An input with no digest and no initial model.
    pub fn new(shard: &'a Shard, targets: &'a Targets) -> Self {
        Self {
            shard,
            parallel: Parallel::Model,
            targets,
            fingerprint: 0,
            initial: None,
            initial_fingerprint: 0,
            checkpoints: None,
        }
    }

    pub(crate) fn validate(&self, settings: &Settings, share: RowShare) -> Result<(), Error> {
        settings.validate()?;
        self.parallel.check(settings.device)?;
        let (rows, targets) = (self.shard.matrix.rows(), self.targets.rows());
        ensure(share.count(targets) == rows, || {
            format!(
                "the data has {rows} rows but {} labels",
                share.count(targets)
            )
        })?;
        ensure((1..=MAX_ROWS).contains(&targets), || {
            format!("the data has {targets} rows; training takes 1 to {MAX_ROWS}")
        })?;
        match self.targets {
            Targets::Classes { of_row, count } => check_classes(of_row, *count, settings)?,
            Targets::Values(values) => check_values(values, settings)?,
        }
        let Some(Coefficients { weights, bias }) = self.initial else {
            return Ok(());
        };
        let (outputs, columns) = (
            settings.family.outputs(self.targets.classes()),
            self.shard.matrix.columns(),
        );
        ensure(
            bias.len() == outputs && weights.len() == outputs * columns,
            || {
                format!(
                    "the initial model has {} biases and {} weights here, but {outputs} outputs and {columns} columns are trained",
                    bias.len(),
                    weights.len()
                )
            },
        )?;
        ensure(
            weights.iter().chain(bias).all(|value| value.is_finite()),
            || "the initial model holds a NaN or an infinity; train without --init".into(),
        )
    }
}

fn ensure(holds: bool, message: impl FnOnce() -> String) -> Result<(), Error> {
    if holds {
        Ok(())
    } else {
        Err(Error::Invalid(message()))
    }
}

fn check_classes(of_row: &[u32], count: usize, settings: &Settings) -> Result<(), Error> {
    let family = settings.family;
    ensure(family.is_classifier(), || {
        format!("the {family} model needs numbers as labels, not classes")
    })?;
    ensure(count >= 2, || {
        format!("the {family} model needs two classes, but the labels have {count}")
    })?;
    ensure(count == 2 || family == Family::Softmax, || {
        format!(
            "the {family} model takes two classes, but the labels have {count}; use --model softmax"
        )
    })?;
    let highest = of_row.iter().copied().max().unwrap_or(0);
    ensure((highest as usize) < count, || {
        format!("a row has class {highest}, but there are {count} classes")
    })?;
    let Some(weights) = &settings.class_weights else {
        return Ok(());
    };
    ensure(weights.len() == count, || {
        format!(
            "--class-weight has {} weights for {count} classes",
            weights.len()
        )
    })?;
    ensure(
        of_row.iter().any(|&class| weights[class as usize] > 0.0),
        || "--class-weight is 0 for every row; give some class a weight above 0".into(),
    )
}

fn check_values(values: &[f64], settings: &Settings) -> Result<(), Error> {
    let family = settings.family;
    ensure(!family.is_classifier(), || {
        format!("the {family} model needs classes as labels, not numbers")
    })?;
    ensure(settings.class_weights.is_none(), || {
        format!("the {family} model has no classes; leave out --class-weight")
    })?;
    let least = if family == Family::Poisson {
        0.0
    } else {
        -MAX_TARGET
    };
    match values
        .iter()
        .position(|value| !(least..=MAX_TARGET).contains(value))
    {
        Some(row) => Err(Error::Invalid(format!(
            "row {} has the label {:?}, but the {family} model takes labels from {least:?} to {MAX_TARGET:?}",
            row + 1,
            values[row]
        ))),
        None => Ok(()),
    }
}
