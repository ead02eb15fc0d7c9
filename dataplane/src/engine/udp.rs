//! The `udp` engine: the slot rule in Rust, on the switch's own socket.

use wiresum_netio::Server;
use wiresum_protocol::switch::{Counters, Dataplane, Limits, Peer, Tables};
use wiresum_protocol::wire::MAX_PAYLOAD;

use super::Running;
use crate::loss::Lossy;
use crate::{Config, Error};

pub fn start(config: &Config, server: &Server) -> Result<Tables, Error> {
    if !config.interfaces.is_empty() {
        return Err(Error::UnusedInterface);
    }
    let queue_bytes = server.queue_bytes().map_err(|source| Error::Listen {
        address: config.listen,
        source,
    })?;
    Ok(Tables::new(Limits {
        engine: "udp",
        max_payload: MAX_PAYLOAD as u16,
        queue_bytes,
    }))
}

impl Running for Tables {
    fn dataplane(&mut self) -> &mut dyn Dataplane {
        self
    }

    fn counters(&self) -> Counters {
        Dataplane::counters(self)
    }

    fn handle(&mut self, from: Peer, datagram: &[u8], out: &mut Lossy<Server>) {
        Tables::handle(self, from, datagram, out);
    }

    fn adds_behind_socket(&self) -> bool {
        true
    }
}
