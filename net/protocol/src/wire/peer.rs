//! Who a packet is from, or for, as a switch sees it.

use std::net::{Ipv4Addr, SocketAddrV4};

use super::frame::{Flow, Station, Vlan};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    pub remote: SocketAddrV4,
    /// The address that it sent to. A switch with several must answer from the same one.
    pub local: Ipv4Addr,
    /// Known to engines that move whole frames. Behind a socket the kernel finds the way.
    pub next_hop: Option<NextHop>,
}

/// Who sent a datagram. Of a contribution's sender only the port matters, so an engine need not
/// put the rest together.
pub trait Origin: Copy {
    fn port(self) -> u16;

    fn peer(self) -> Peer;
}

impl Origin for Peer {
    #[inline(always)]
    fn port(self) -> u16 {
        self.remote.port()
    }

    #[inline(always)]
    fn peer(self) -> Peer {
        self
    }
}

/// The first hop towards a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NextHop {
    /// Which of the switch's ports.
    pub port: u8,
    pub remote_mac: [u8; 6],
    pub local_mac: [u8; 6],
    pub vlan: Vlan,
    /// Present if datagrams travel as RoCEv2 messages: the top 8 bits of the queue pair's number.
    /// The peer's port is then the other 16.
    pub roce: Option<u8>,
}

impl Peer {
    pub fn new(remote: SocketAddrV4, local: Ipv4Addr) -> Peer {
        Peer {
            remote,
            local,
            next_hop: None,
        }
    }

    /// The sender of a frame that came in on `port`.
    #[inline]
    pub fn of_frame(port: u8, flow: &Flow) -> Peer {
        Peer {
            remote: flow.source.address,
            local: *flow.destination.address.ip(),
            next_hop: Some(NextHop {
                port,
                remote_mac: flow.source.mac,
                local_mac: flow.destination.mac,
                vlan: flow.vlan,
                roce: None,
            }),
        }
    }

    /// The number of its queue pair, if the peer speaks RoCE.
    #[inline]
    pub fn queue_pair(&self) -> Option<u32> {
        Some(u32::from(self.next_hop?.roce?) << 16 | u32::from(self.remote.port()))
    }

    /// The flow towards this peer over `next_hop`, from the switch's UDP port.
    #[inline]
    pub fn flow(&self, next_hop: NextHop, udp_port: u16) -> Flow {
        Flow {
            source: Station {
                mac: next_hop.local_mac,
                address: SocketAddrV4::new(self.local, udp_port),
            },
            destination: Station {
                mac: next_hop.remote_mac,
                address: self.remote,
            },
            vlan: next_hop.vlan,
        }
    }
}
