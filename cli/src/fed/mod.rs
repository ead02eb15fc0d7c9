//! `wiresum fed`.

mod export;
mod gossip;
mod join;
mod keys;
mod options;
mod serve;
mod simulate;
mod summary;
mod verify;

use clap::Subcommand;

use crate::failure::Failure;

pub(crate) const EXAMPLES: &str = "\
Examples:
  wiresum fed simulate a9a --clients 8 --partition dirichlet:0.5 --secure
  wiresum fed serve --listen 0.0.0.0:9481 --clients 3 --open --output model.safetensors
  wiresum fed join mine.csv --coordinator hub:9481";

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one value, made once")]
pub(crate) enum Fed {
    /// Split one file among client processes on this machine, and train on the parts
    Simulate(simulate::Simulate),
    /// Coordinate clients who each keep their own file
    Serve(serve::Serve),
    /// Take part in a federation with one's own file
    Join(join::Join),
    /// Train with other clients as peers, with no coordinator and no switch
    Gossip(gossip::Gossip),
    /// Make an identity, and print its line for the roster
    Keygen(keys::Keygen),
    /// Write the model that a coordinator's checkpoint holds
    Export(export::Export),
    /// Check a ledger
    Verify(verify::Verify),
}

impl Fed {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        match self {
            Fed::Simulate(command) => command.execute(),
            Fed::Serve(command) => command.execute(),
            Fed::Join(command) => command.execute(),
            Fed::Gossip(command) => command.execute(),
            Fed::Keygen(command) => command.execute(),
            Fed::Export(command) => command.execute(),
            Fed::Verify(command) => command.execute(),
        }
    }
}

impl From<wiresum_federated::Error> for Failure {
    fn from(error: wiresum_federated::Error) -> Failure {
        Failure::new(error.is_usage(), error)
    }
}
