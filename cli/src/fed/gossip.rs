//! `wiresum fed gossip`.

use std::net::{SocketAddr, SocketAddrV4, ToSocketAddrs};

use clap::Args;
use wiresum_federated::{LocalDataset, Peer, Topology, gossip};

use super::keys::AdmissionOptions;
use super::options::{
    NETWORK, ResultOptions, TimeoutOptions, TrainingOptions, parse_address, refuse_overlap,
};
use super::{serve, summary};
use crate::data_options::DataOptions;
use crate::failure::Failure;

const EXAMPLES: &str = "\
Examples:
  # On host b
  wiresum fed gossip mine.libsvm --peers a:9481,b:9481,c:9481 --rank 1 \\
      --identity b.identity --roster roster.txt --output model.safetensors";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Gossip {
    #[command(flatten)]
    data: DataOptions,
    /// Every peer, this one included, in the same order on all
    #[arg(long, value_name = "HOST:PORT,...", required = true, value_delimiter = ',', value_parser = parse_address)]
    peers: Vec<String>,
    /// This peer's place among them, from 0
    #[arg(long, value_name = "R")]
    rank: usize,
    /// ring, or expander, which mixes faster with up to six neighbours
    #[arg(long, default_value = "ring")]
    topology: Topology,
    #[command(flatten)]
    training: TrainingOptions,
    #[command(flatten)]
    results: ResultOptions,
    #[command(flatten)]
    admission: AdmissionOptions,
    /// Where to listen [default: this peer's address in --peers]
    #[arg(long, value_name = "ADDR:PORT", help_heading = NETWORK)]
    listen: Option<SocketAddrV4>,
    #[command(flatten)]
    timeouts: TimeoutOptions,
}

impl Gossip {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let (plan, rank) = (self.training.plan(self.peers.len(), None, true)?, self.rank);
        self.topology.check(&plan)?;
        let own = self.peers.get(rank).ok_or_else(|| {
            Failure::usage(format!(
                "--rank is {rank}, but the {} peers are numbered from 0",
                self.peers.len()
            ))
        })?;
        let keys = &self.admission.keys;
        let inputs = self.data.inputs().chain(self.results.inputs());
        refuse_overlap(&[&self.results.output], inputs.chain(keys.inputs()))?;
        let address = self.listen.map_or_else(|| resolve(own), Ok)?;
        self.admission.check(address)?;
        let dataset = LocalDataset::open_private(&self.data.source())?;
        let peer = Peer {
            plan,
            topology: self.topology,
            rank,
            credentials: keys.credentials(&format!("peer-{rank}"))?,
            listener: serve::listen(address)?.0,
            addresses: self.peers,
            timeouts: self.timeouts.timeouts(),
            dropout: None,
            test: self.results.test(self.data.source().dialect),
            output: self.results.output.clone(),
        };
        summary::print(&gossip(peer, &dataset)?, &self.results)
    }
}

fn resolve(address: &str) -> Result<SocketAddrV4, Failure> {
    let mut all = address.to_socket_addrs().into_iter().flatten();
    let found = all.find_map(|found| match found {
        SocketAddr::V4(found) => Some(found),
        SocketAddr::V6(_) => None,
    });
    found.ok_or_else(|| Failure::usage(format!("{address} has no IPv4 address; give --listen")))
}
