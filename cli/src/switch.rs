//! `wiresum switch`: runs a switch until it is told to stop.

use std::net::SocketAddrV4;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use clap::Args;
use signal_hook::consts::{SIGINT, SIGTERM};
use wiresum_dataplane::{Config, Engine, Error};

use crate::failure::Failure;

const EXAMPLES: &str = "\
Examples:
  wiresum switch --listen 127.0.0.1:9471
  sudo wiresum switch --engine xdp --listen 0.0.0.0:9471 --iface eth1 --iface eth2";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Switch {
    /// Where the sums happen: udp (in user space, unprivileged) or xdp (in the driver)
    #[arg(long, default_value_t)]
    engine: Engine,
    /// The IPv4 address and UDP port to serve; 0.0.0.0 for every address
    #[arg(long, value_name = "ADDR:PORT")]
    listen: SocketAddrV4,
    /// An interface for the xdp engine; repeat it for several [default: the one with ADDR]
    #[arg(long = "iface", value_name = "NAME")]
    interfaces: Vec<String>,
    /// The wire format
    #[arg(long, default_value = "native", value_parser = ["native"])]
    protocol: String,
}

impl Switch {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let stop = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&stop)).map_err(Failure::run)?;
        }
        let mut config = Config::new(self.engine, self.listen);
        config.interfaces = self.interfaces;
        let failure = |error: Error| Failure::new(error.is_usage(), error);
        let mut switch = wiresum_dataplane::Switch::open(&config).map_err(failure)?;
        tracing::info!(
            "listening on {} ({} engine, {} protocol)",
            switch.local_addr(),
            self.engine,
            self.protocol
        );
        switch.run(&stop).map_err(failure)?;
        let counters = switch.counters();
        tracing::info!(
            "completed {} sums, dropped {} packets",
            counters.completed(),
            counters.dropped()
        );
        Ok(())
    }
}
