//! Where packets go in the simulated network.

use std::net::{Ipv4Addr, SocketAddrV4};

use wiresum_protocol::Peer;

const FIRST_HOST: u32 = Ipv4Addr::new(10, 0, 0, 1).to_bits();
const FIRST_SWITCH: u32 = Ipv4Addr::new(10, 255, 0, 1).to_bits();
const LEASE_PORT: u16 = 4000;
/// That of the base path. The others follow it.
const DATA_PORT: u16 = 20_000;
const SWITCH_PORT: u16 = 9471;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Socket {
    /// With the number of its path.
    Data(u16),
    Lease,
}

#[derive(Clone, Copy, Hash)]
pub(crate) enum Address {
    /// Processes are numbered across all runs.
    Process(usize, Socket),
    Switch(usize),
}

impl Address {
    fn socket(self) -> SocketAddrV4 {
        let (host, port) = match self {
            Address::Process(index, Socket::Data(path)) => {
                (FIRST_HOST + index as u32, DATA_PORT + path)
            }
            Address::Process(index, Socket::Lease) => (FIRST_HOST + index as u32, LEASE_PORT),
            Address::Switch(index) => (FIRST_SWITCH + index as u32, SWITCH_PORT),
        };
        SocketAddrV4::new(host.into(), port)
    }

    pub fn seen_by(self, switch: usize) -> Peer {
        Peer::new(self.socket(), *Address::Switch(switch).socket().ip())
    }

    pub fn of(peer: Peer) -> Address {
        let index = |first| (peer.remote.ip().to_bits() - first) as usize;
        match peer.remote.port() {
            SWITCH_PORT => Address::Switch(index(FIRST_SWITCH)),
            LEASE_PORT => Address::Process(index(FIRST_HOST), Socket::Lease),
            port => Address::Process(index(FIRST_HOST), Socket::Data(port - DATA_PORT)),
        }
    }
}
