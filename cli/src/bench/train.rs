//! `wiresum bench train`.

use clap::Args;
use serde::Serialize;
use wiresum_bench::train::{Density, Generated, Report, Shape};
use wiresum_workers::Exchange;

use crate::failure::Failure;
use crate::output;
use crate::placement::{Placement, Role};
use crate::relaunch::relaunch;
use crate::train::{TrainOptions, Worker};

const EXAMPLES: &str = "\
Examples:
  wiresum bench train --shape 4096x32768
  wiresum bench train --shape 20242x47236 --density 0.0016 --epochs 20 --json
  sudo wiresum bench train --shape 6000x5000 --batch 16 -n 2 --engine xdp";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Train {
    /// The size of the generated data
    #[arg(long, value_name = "ROWSxFEATURES")]
    shape: Shape,
    /// The share of values that are not zero; below 1 the sparse kernel runs
    #[arg(
        long,
        value_name = "D",
        default_value = "1",
        allow_hyphen_values = true
    )]
    density: Density,
    #[command(flatten)]
    options: TrainOptions,
    #[command(flatten)]
    placement: Placement,
}

/// Training's own JSON fields, and the benchmark's beside them.
#[derive(Serialize)]
struct Both<S> {
    #[serde(flatten)]
    report: Report,
    #[serde(flatten)]
    summary: S,
}

impl Train {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let mut settings = self.options.settings()?;
        let mut worker = match self.placement.role()? {
            Role::Launcher(spec) => return relaunch(&spec),
            Role::Alone => Worker::alone(),
            Role::Rank(config) => Worker::join(&config)?,
        };
        let data = Generated::new(
            self.shape,
            self.density,
            settings.family,
            worker.rank(),
            worker.world_size(),
        );
        let data = data.map_err(Failure::usage)?;
        if let Some(weights) = &self.options.class_weight {
            settings.class_weights = Some(weights.resolve(&data.classes(), data.input().targets)?);
        }
        let (outcome, summary) = worker.train(&data.input(), &settings)?;
        if !worker.speaks() {
            return Ok(());
        }
        let report = Report::measure(&data, &outcome);
        if self.options.json {
            output::print_json(&Both { report, summary })
        } else {
            output::print(format_args!("{summary}{report}"))
        }
    }
}
