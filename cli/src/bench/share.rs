//! `wiresum bench share`.

use std::time::Duration;

use clap::{Args, value_parser};
use wiresum_bench_allreduce::share::{self, Settings};
use wiresum_dataplane::Engine;
use wiresum_lab::{Loss, Rate, Spec};

use super::print::print_report;
use crate::failure::Failure;
use crate::placement::parse_workers;

const EXAMPLES: &str = "\
Examples:
  sudo wiresum bench share --rate 250mbit
  sudo wiresum bench share --rate 250mbit --tcp cubic
  sudo wiresum bench share --rate 100mbit --jobs 1 --small
  sudo wiresum bench share -n 4 --engine xdp --switch-rate 1gbit --jobs 1 --tcp bbr --json";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Share {
    /// The number of hosts, each with one rank of every job
    #[arg(short = 'n', long, value_name = "N", default_value_t = 2, value_parser = parse_workers)]
    workers: usize,
    /// The number of jobs, up to 8
    #[arg(long, value_name = "K", default_value_t = 2, value_parser = value_parser!(u8).range(..=8))]
    jobs: u8,
    /// Add a TCP stream to the switch's host, with this congestion control, such as cubic
    #[arg(long, value_name = "NAME")]
    tcp: Vec<String>,
    /// Add a job of 32-byte calls, and time them alone and then beside the others
    #[arg(long)]
    small: bool,
    /// The switch's engine: udp, xdp, afxdp or dpdk
    #[arg(long, default_value = "udp")]
    engine: Engine,
    /// Limit each host's link, such as 250mbit
    #[arg(long)]
    rate: Option<Rate>,
    /// Give the switch one link, which all hosts share, and limit it
    #[arg(long, value_name = "RATE")]
    switch_rate: Option<Rate>,
    /// Drop this fraction of packets each way, such as 0.01
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    loss: Option<Loss>,
    /// How long to measure, after a second's warm-up
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u64).range(1..=3600))]
    seconds: u64,
    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,
}

impl Share {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let mut spec = Spec::new(self.workers);
        (spec.engine, spec.loss) = (self.engine, self.loss.unwrap_or_default());
        (spec.rate, spec.switch_rate) = (self.rate, self.switch_rate);
        let settings = Settings {
            jobs: self.jobs.into(),
            streams: self.tcp,
            small: self.small,
            time: Duration::from_secs(self.seconds),
        };
        let report = share::measure(&spec, &settings)?;
        print_report(&report, self.json)
    }
}
