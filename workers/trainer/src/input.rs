//! What one rank trains on, and the checks on it.

use twox_hash::XxHash3_64;
use wiresum_data::{MAX_ROWS, RowShare, Shard};
use zerocopy::IntoBytes;

use crate::checkpoint::CheckpointStore;
use crate::collectives::{World, or_none, show_digest};
use crate::error::ensure;
use crate::{Coefficients, Error, Family, Parallel, Settings, Targets};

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
    pub(crate) checkpoints: Option<&'a CheckpointStore>,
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

    /// Fails on every rank if any two were given different data, settings or initial models.
    pub(crate) fn check_ranks_agree(
        &self,
        world: &World,
        settings: &Settings,
    ) -> Result<(), Error> {
        let hash = |seed, bytes: &[u8]| show_digest(XxHash3_64::oneshot_with_seed(seed, bytes));
        let labels = match self.targets {
            Targets::Classes { of_row, count } => hash(*count as u64, of_row.as_bytes()),
            Targets::Values(values) => hash(0, values.as_bytes()),
        };
        let class_weights = (settings.class_weights.as_ref()).map(|it| hash(0, it.as_bytes()));
        let initial = (self.initial).map(|it| hash(self.initial_fingerprint, it.bias.as_bytes()));
        let pipeline = if settings.pipeline { "on" } else { "off" };
        world.check_equal(&[
            ("--model", settings.family.to_string()),
            ("--parallel", self.parallel.to_string()),
            ("the number of rows", self.targets.rows().to_string()),
            ("--bits", self.shard.bits.to_string()),
            ("the labels", labels),
            ("the data", show_digest(self.fingerprint)),
            ("--l2", settings.l2.to_string()),
            ("--l1", settings.l1.to_string()),
            ("--class-weight", or_none(class_weights)),
            ("--solver", settings.solver.to_string()),
            ("--tol", settings.tol.to_string()),
            ("--step", or_none(settings.step)),
            ("--epochs", or_none(settings.epochs)),
            ("--batch", or_none(settings.batch)),
            ("--micro-batch", or_none(settings.micro_batch)),
            ("--pipeline", pipeline.into()),
            ("--seed", settings.seed.to_string()),
            ("the initial model (--init)", or_none(initial)),
        ])
    }

    pub(crate) fn validate(&self, settings: &Settings, share: RowShare) -> Result<(), Error> {
        settings.validate()?;
        self.parallel.check(settings.device)?;
        let (rows, targets) = (self.shard.matrix.rows(), self.targets.rows());
        let labels = share.count(targets);
        ensure!(
            labels == rows,
            "the data has {rows} rows but {labels} labels"
        );
        ensure!(
            (1..=MAX_ROWS).contains(&targets),
            "the data has {targets} rows; training takes 1 to {MAX_ROWS}"
        );
        match self.targets {
            Targets::Classes { of_row, count } => check_classes(of_row, *count, settings)?,
            Targets::Values(values) => check_values(values, settings)?,
        }
        let Some(Coefficients { weights, bias }) = self.initial else {
            return Ok(());
        };
        let outputs = settings.family.outputs(self.targets.classes());
        let columns = self.shard.matrix.columns();
        ensure!(
            bias.len() == outputs && weights.len() == outputs * columns,
            "the initial model has {} biases and {} weights here, but {outputs} outputs and {columns} columns are trained",
            bias.len(),
            weights.len()
        );
        ensure!(
            weights.iter().chain(bias).all(|value| value.is_finite()),
            "the initial model holds a NaN or an infinity; train without --init"
        );
        Ok(())
    }
}

fn check_classes(of_row: &[u32], count: usize, settings: &Settings) -> Result<(), Error> {
    let family = settings.family;
    ensure!(
        family.is_classifier(),
        "the {family} model needs numbers as labels, not classes"
    );
    ensure!(
        count >= 2,
        "the {family} model needs two classes, but the labels have {count}"
    );
    ensure!(
        count == 2 || family == Family::Softmax,
        "the {family} model takes two classes, but the labels have {count}; use --model softmax"
    );
    let highest = of_row.iter().copied().max().unwrap_or(0);
    ensure!(
        (highest as usize) < count,
        "a row has class {highest}, but there are {count} classes"
    );
    if let Some(weights) = &settings.class_weights {
        ensure!(
            weights.len() == count,
            "--class-weight has {} weights for {count} classes",
            weights.len()
        );
        ensure!(
            of_row.iter().any(|&class| weights[class as usize] > 0.0),
            "--class-weight is 0 for every row; give some class a weight above 0"
        );
    }
    Ok(())
}

fn check_values(values: &[f64], settings: &Settings) -> Result<(), Error> {
    let family = settings.family;
    ensure!(
        !family.is_classifier(),
        "the {family} model needs classes as labels, not numbers"
    );
    ensure!(
        settings.class_weights.is_none(),
        "the {family} model has no classes; leave out --class-weight"
    );
    let least = match family {
        Family::Poisson => 0.0,
        _ => -MAX_TARGET,
    };
    for (row, value) in (1_usize..).zip(values) {
        ensure!(
            (least..=MAX_TARGET).contains(value),
            "row {row} has the label {value:?}, but the {family} model takes labels from {least:?} to {MAX_TARGET:?}"
        );
    }
    Ok(())
}
