//! The options that turn one run into a comparison.

use std::ops::RangeInclusive;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use wiresum_bench_train::compare::{Baseline, Sweep};
use wiresum_data::Bits;
use wiresum_trainer::Parallel;

use crate::failure::Failure;
use crate::placement::parse_workers;
use crate::train::TrainOptions;

const SWEEPS: &str = "Comparisons (every combination is run)";

#[derive(Args)]
pub(super) struct SweepOptions {
    /// Run with each of these numbers of workers, in place of -n; one worker needs no switch
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = parse_workers, help_heading = SWEEPS)]
    sweep_workers: Vec<usize>,
    /// Run with each of these batch sizes
    #[arg(long, value_name = "ROWS,...", value_delimiter = ',', conflicts_with = "batch", help_heading = SWEEPS)]
    sweep_batch: Vec<usize>,
    /// Run with each of these precisions
    #[arg(long, value_name = "BITS,...", value_delimiter = ',', conflicts_with = "bits", help_heading = SWEEPS)]
    sweep_bits: Vec<Bits>,
    /// Run with model parallelism and with data parallelism
    #[arg(long, value_name = "model,data", value_delimiter = ',', conflicts_with = "parallel", help_heading = SWEEPS)]
    sweep_parallel: Vec<Parallel>,
    /// Run with the pipeline on and off
    #[arg(long, value_name = "on,off", value_delimiter = ',', value_parser = ["on", "off"], hide_possible_values = true, conflicts_with = "pipeline", help_heading = SWEEPS)]
    sweep_pipeline: Vec<String>,
    /// Also measure these, on the same links and cores. `unconnected` is as many lone workers at
    /// once, each with its share of the features; the others need --gap
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = baselines(), help_heading = SWEEPS)]
    pub(super) baseline: Vec<Baseline>,
    /// Timed runs of each case, of which the median counts [default: 3]
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u16).range(1..=1000), help_heading = SWEEPS)]
    repeats: Option<u16>,
    /// Time the way to this share of the distance from zero weights to the optimum, such as 1e-3
    #[arg(long, value_parser = within(1e-9..=0.9), allow_hyphen_values = true, conflicts_with = "class_weight", help_heading = SWEEPS)]
    gap: Option<f64>,
    /// The minimum of the objective, if it is known [default: found]
    #[arg(long, value_name = "F", value_parser = within(-1e300..=1e300), allow_hyphen_values = true, requires = "gap", help_heading = SWEEPS)]
    optimum: Option<f64>,
    /// How long a system may take to reach the gap; another trainer's tuning gets five times as long
    #[arg(long, value_name = "SECONDS", value_parser = within(1e-6..=1e6), default_value = "60", allow_hyphen_values = true, requires = "gap", help_heading = SWEEPS)]
    time_limit: f64,
    /// Time the loading of the data instead of training; generated data is written as LIBSVM text
    #[arg(long, conflicts_with_all = ["gap", "bits", "workers", "sweep_workers", "sweep_batch", "sweep_bits", "sweep_parallel", "sweep_pipeline"], help_heading = SWEEPS)]
    pub(super) reader: bool,
}

fn baselines() -> impl TypedValueParser<Value = Baseline> {
    PossibleValuesParser::new(Baseline::ALL.iter().map(|baseline| baseline.name()))
        .try_map(|name| name.parse())
}

fn within(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        let (least, most) = (range.start(), range.end());
        number.ok_or_else(|| format!("give a number from {least:?} to {most:?}"))
    }
}

impl SweepOptions {
    pub(super) fn is_given(&self) -> bool {
        let lists = [
            self.sweep_workers.len(),
            self.sweep_batch.len(),
            self.sweep_bits.len(),
            self.sweep_parallel.len(),
            self.sweep_pipeline.len(),
            self.baseline.len(),
        ];
        lists.iter().any(|&length| length > 0)
            || self.repeats.is_some()
            || self.gap.is_some()
            || self.reader
    }

    pub(super) fn most_workers(&self) -> Option<usize> {
        self.sweep_workers.iter().copied().max()
    }

    pub(super) fn repeats(&self) -> usize {
        self.repeats.unwrap_or(3).into()
    }

    pub(super) fn sweep(&self, options: &TrainOptions, workers: usize) -> Result<Sweep, Failure> {
        let settings = options.settings()?;
        Ok(Sweep {
            workers: values(&self.sweep_workers, |&workers| workers, workers),
            batches: values(&self.sweep_batch, |&rows| Some(rows), settings.batch),
            bits: values(&self.sweep_bits, |&bits| bits, options.bits),
            pipelines: values(&self.sweep_pipeline, |name| name == "on", settings.pipeline),
            splits: values(&self.sweep_parallel, |&split| split, options.parallel),
            baselines: self.baseline.clone(),
            repeats: self.repeats(),
            gap: self.gap,
            optimum: self.optimum,
            time_limit: self.time_limit,
            settings,
        })
    }
}

/// The different values of a sweep, or else the one of a plain run.
fn values<G, T: PartialEq>(given: &[G], meaning: impl Fn(&G) -> T, plain: T) -> Vec<T> {
    let mut values = Vec::new();
    for value in given.iter().map(meaning) {
        if !values.contains(&value) {
            values.push(value);
        }
    }
    if values.is_empty() {
        values.push(plain);
    }
    values
}
