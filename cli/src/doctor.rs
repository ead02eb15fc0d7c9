//! `wiresum doctor`: what this machine can run, and how to enable the rest.

use clap::Args;
use wiresum_dataplane::doctor::{Readiness, examine};
use wiresum_lab::{Layout, Network};
use wiresum_trainer::Device;

use crate::failure::Failure;
use crate::output;

const EXAMPLES: &str = "\
Examples:
  wiresum doctor
  sudo wiresum doctor --iface eth1
  sudo wiresum doctor --iface 0000:3b:00.0
  sudo wiresum doctor --iface eth1 --json | jq .engines.xdp.ready

Run it as the user that will run wiresum. It attaches nothing, and changes no interface.";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Doctor {
    /// Check the engines and transports on this interface or PCI address, and say how to tune it
    #[arg(long, value_name = "NAME")]
    iface: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let mut diagnosis = examine(self.iface.as_deref()).map_err(Failure::run)?;
        let open_mpi = wiresum_bench_allreduce::check_mpi();
        diagnosis.tools.extend([
            ("gpu", try_gpu()),
            ("lab", Readiness::of(try_lab())),
            ("openmpi", Readiness::of(open_mpi)),
        ]);
        match self.json {
            true => output::print_json(&diagnosis),
            false => output::print(diagnosis),
        }
    }
}

fn try_gpu() -> Readiness {
    let outcome = Device::Gpu.probe();
    let mut readiness = Readiness::of(outcome.as_ref().map(drop));
    if let Ok(Some(caveat)) = outcome {
        readiness.advise(caveat);
    }
    readiness
}

/// Builds a private network with loss and a rate, which takes every tool that a lab can need.
fn try_lab() -> Result<(), Box<dyn std::error::Error>> {
    let mut layout = Layout::new(1);
    (layout.loss, layout.rate) = ("0.01".parse()?, Some("1gbit".parse()?));
    Ok(Network::build(&layout).map(drop)?)
}
