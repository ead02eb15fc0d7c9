//! The broadcast that tells mpitofino's node daemons where the control service is.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use wiresum_netio::{Interface, Topology};
use wiresum_protocol::mpitofino::{Beacon, CONTROL_PORT};

pub const INTERVAL: Duration = Duration::from_secs(1);

/// The address to announce for a service at `controller`, which may be unspecified. `None` if no
/// daemon could connect to it: one that tries and fails exits.
pub fn announced(controller: SocketAddr) -> Option<Ipv4Addr> {
    match controller {
        SocketAddr::V4(it) if it.port() == CONTROL_PORT && !it.ip().is_loopback() => Some(*it.ip()),
        _ => None,
    }
}

/// A client's port is learnt from its packets, so every beacon names the first.
pub fn datagram(controller: Ipv4Addr) -> [u8; 6] {
    let beacon = Beacon {
        switch_port: 0,
        controller,
    };
    beacon.to_bytes()
}

/// Sends through the kernel, on the links where it has the switch's address.
pub struct Broadcaster {
    pub controller: Ipv4Addr,
    pub listen: Ipv4Addr,
    /// The engine's.
    pub ports: Vec<Interface>,
}

impl Broadcaster {
    pub fn send(&self) -> Result<(), String> {
        let network = Topology::read().map_err(|error| error.to_string())?;
        // One address for each interface, as a daemon exits when it hears of a second.
        let mut sources = BTreeMap::new();
        for (index, address) in network.addresses() {
            let is_served = |port: &Interface| network.tag_on(port.index, index).is_some();
            let is_ours = self.listen.is_unspecified() || self.listen == address;
            if is_ours && self.ports.iter().any(is_served) {
                sources.entry(index).or_insert(address);
            }
        }
        let outcomes = Vec::from_iter(sources.into_values().map(|source| {
            let sent = self.send_from(source);
            sent.map_err(|error| format!("cannot send mpitofino's beacon from {source}: {error}"))
        }));
        outcomes.into_iter().collect()
    }

    /// Linux sends such a broadcast on the interface that has its source address.
    fn send_from(&self, source: Ipv4Addr) -> io::Result<()> {
        let socket = UdpSocket::bind((source, 0))?;
        socket.set_broadcast(true)?;
        let controller = Some(self.controller).filter(|it| !it.is_unspecified());
        let datagram = datagram(controller.unwrap_or(source));
        socket
            .send_to(&datagram, (Ipv4Addr::BROADCAST, Beacon::UDP_PORT))
            .map(drop)
    }
}
