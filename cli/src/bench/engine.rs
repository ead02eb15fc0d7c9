//! `wiresum bench engine`.

use clap::Args;
use wiresum_dataplane::Engine;

use super::print::print_report;
use crate::failure::Failure;

const EXAMPLES: &str = "\
Examples:
  wiresum bench engine
  sudo taskset -c 2,3 wiresum bench engine --engine afxdp --json";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct EngineBench {
    /// udp, xdp, afxdp or dpdk; xdp and afxdp need root
    #[arg(long, default_value = "udp")]
    engine: Engine,
    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,
    /// Be the load generator's process in a measurement of the dpdk engine
    #[arg(long, hide = true, value_name = "CONFIG")]
    generate: Option<String>,
}

impl EngineBench {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        if let Some(config) = &self.generate {
            return wiresum_bench_engine::generate(config).map_err(Failure::run);
        }
        let report = wiresum_bench_engine::measure(self.engine).map_err(Failure::run)?;
        print_report(&report, self.json)
    }
}
