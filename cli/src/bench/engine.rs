//! `wiresum bench engine`.

use clap::{Args, value_parser};
use wiresum_bench_engine::Element;
use wiresum_collective::MAX_CHANNELS;
use wiresum_dataplane::Engine;

use super::print::print_report;
use crate::failure::Failure;

const EXAMPLES: &str = "\
Examples:
  wiresum bench engine
  wiresum bench engine --type f32 --cores 2
  sudo taskset -c 2,3 wiresum bench engine --engine afxdp --json";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct EngineBench {
    /// udp, xdp, afxdp or dpdk; xdp and afxdp need root
    #[arg(long, default_value = "udp")]
    engine: Engine,
    /// What is summed: i32 or f32
    #[arg(long = "type", value_name = "TYPE", default_value = "i32", value_parser = parse_element)]
    element: Element,
    /// Feed one job from memory on K cores; over ports the engine has one
    #[arg(long, value_name = "K", default_value = "1", value_parser = value_parser!(u8).range(1..=i64::from(MAX_CHANNELS)))]
    cores: u8,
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
        let report = wiresum_bench_engine::measure(self.engine, self.element, self.cores.into())
            .map_err(Failure::run)?;
        print_report(&report, self.json)
    }
}

fn parse_element(name: &str) -> Result<Element, &'static str> {
    name.parse().map_err(|_| "use i32 or f32")
}
