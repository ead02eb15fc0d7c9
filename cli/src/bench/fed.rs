//! `wiresum bench fed`.

use clap::{Args, value_parser};
use wiresum_bench_federated::{Error, Settings, run};
use wiresum_collective::Transport;
use wiresum_dataplane::Engine;

use super::print::print_report;
use crate::failure::Failure;
use crate::relaunch;

const EXAMPLES: &str = "\
Examples:
  wiresum bench fed --baseline flower --flower-shares 16,5";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct FedBench {
    /// The number of clients
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u8).range(3..))]
    clients: u8,
    /// The size of the model
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = value_parser!(u32).range(2..=1 << 22))]
    parameters: u32,
    /// Timed rounds in each run, after one that is not
    #[arg(long, value_name = "R", default_value_t = 5, value_parser = value_parser!(u32).range(1..10_000))]
    rounds: u32,
    /// Runs of each system, in turns
    #[arg(long, value_name = "K", default_value_t = 3, value_parser = value_parser!(u32).range(1..=1000))]
    repeats: u32,
    /// Also time Flower's SecAgg+. It needs a Python with `flwr`; see WIRESUM_PYTHON
    #[arg(long, value_parser = ["flower"])]
    baseline: Option<String>,
    /// Among how many clients Flower splits a secret; fewer is faster, and weaker [default: all,
    /// as we do]
    #[arg(long, value_name = "K,...", value_delimiter = ',', requires = "baseline", value_parser = value_parser!(u8).range(3..))]
    flower_shares: Vec<u8>,
    /// The switch's engine: udp, or as root xdp, afxdp or dpdk
    #[arg(long, default_value = "udp")]
    engine: Engine,
    /// How clients send: udp, or as root afxdp, dpdk or verbs
    #[arg(long, default_value_t)]
    transport: Transport,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl FedBench {
    pub(crate) fn execute(mut self) -> Result<(), Failure> {
        if self.flower_shares.iter().max() > Some(&self.clients) {
            return Err(Failure::usage(
                "--flower-shares cannot be more than --clients",
            ));
        } else if self.baseline.is_some() && self.flower_shares.is_empty() {
            self.flower_shares.push(self.clients);
        }
        let results = run(&Settings {
            program: relaunch::this_program(),
            placement: vec![
                format!("--engine={}", self.engine),
                format!("--transport={}", self.transport),
            ],
            clients: self.clients.into(),
            parameters: self.parameters as usize,
            rounds: self.rounds,
            repeats: self.repeats,
            flower: self.flower_shares.into_iter().map(usize::from).collect(),
        });
        let results =
            results.map_err(|error| Failure::new(matches!(error, Error::Usage(_)), error))?;
        print_report(&results, self.json)
    }
}
