//! The engines. Each is a [`Dataplane`], which the control plane drives.

mod udp;
mod xdp;

use wiresum_netio::Server;
use wiresum_protocol::switch::{Counters, Dataplane, Peer};

use crate::loss::Lossy;
use crate::{Config, Engine, Error};

pub trait Running: Send {
    fn dataplane(&mut self) -> &mut dyn Dataplane;

    fn counters(&self) -> Counters;

    /// Takes a datagram that reached the switch's socket and is not a control message.
    fn handle(&mut self, from: Peer, datagram: &[u8], out: &mut Lossy<Server>);

    /// Whether sums wait for the socket, so that it is worth polling.
    fn adds_behind_socket(&self) -> bool;
}

pub fn start(config: &Config, server: &Server) -> Result<Box<dyn Running>, Error> {
    Ok(match config.engine {
        Engine::Udp => Box::new(udp::start(config, server)?),
        Engine::Xdp => Box::new(xdp::Xdp::start(config, server)?),
    })
}
