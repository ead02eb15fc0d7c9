//! `wiresum soak`.

use std::time::Duration;

use clap::Args;
use wiresum_dataplane::Engine;
use wiresum_soak::{self as soak, Settings};

use crate::bench::print::print_report;
use crate::failure::Failure;

const EXAMPLES: &str = "\
Examples:
  sudo wiresum soak
  sudo wiresum soak --runs 1000 --sums 1 --job-seconds 1
  wiresum soak --sums 0 --seed 1000000 --json";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Soak {
    /// How many scenarios the simulator runs
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    runs: u64,
    /// Check at least this many sums, of one packet each, over real links; any but 0 needs root
    #[arg(long, value_name = "N", default_value_t = 100_000_000)]
    sums: u64,
    /// An engine to use on real links; repeat it for several [default: all four]
    #[arg(long = "engine", value_name = "ENGINE")]
    engines: Vec<Engine>,
    /// The seed of the first scenario and of the first round; the others count up
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How long the longest job of each round runs
    #[arg(long, value_name = "SECONDS", default_value = "20", value_parser = job_time)]
    job_seconds: Duration,
    /// Print one JSON object instead of tables
    #[arg(long)]
    json: bool,
    /// Be a switch or a rank of a soak
    #[arg(long, hide = true, value_name = "CONFIG")]
    child: Option<String>,
}

impl Soak {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        if let Some(config) = &self.child {
            return soak::serve(config).map_err(Failure::run);
        }
        if self.runs == 0 && self.sums == 0 {
            return Err(Failure::usage(
                "--runs and --sums are both 0: there is nothing to do",
            ));
        }
        let settings = Settings {
            seed: self.seed,
            runs: self.runs,
            sums: self.sums,
            engines: match self.engines.is_empty() {
                true => Engine::ALL.to_vec(),
                false => self.engines,
            },
            job_time: self.job_seconds,
        };
        let report = soak::run(&settings).map_err(Failure::run)?;
        print_report(&report, self.json)
    }
}

fn job_time(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok();
    let seconds = seconds.filter(|seconds| (0.1..=86_400.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("give a number of seconds from 0.1 to 86400")
}
