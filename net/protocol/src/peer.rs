//! Who a packet is from, or for, as a switch sees it.

use std::net::{Ipv4Addr, SocketAddrV4};

use crate::wire::frame::{Flow, Station, Vlan};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    pub remote: SocketAddrV4,
    /// The address that it sent to. A switch with several must answer from the same one.
    pub local: Ipv4Addr,
    /// Known to engines that move whole frames. Behind a socket the kernel finds the way.
    pub link: Option<Link>,
}

/// The first hop towards a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    /// Which of the switch's ports.
    pub port: u8,
    pub remote_mac: [u8; 6],
    pub local_mac: [u8; 6],
    pub vlan: Vlan,
    /// Whether datagrams travel as RoCEv2 messages. The peer's port is then its queue pair.
    pub roce: bool,
}

impl Peer {
    pub fn new(remote: SocketAddrV4, local: Ipv4Addr) -> Peer {
        Peer {
            remote,
            local,
            link: None,
        }
    }

    /// The sender of a frame that came in on `port`.
    #[inline]
    pub fn of_frame(port: u8, flow: &Flow) -> Peer {
        Peer {
            remote: flow.source.address,
            local: *flow.destination.address.ip(),
            link: Some(Link {
                port,
                remote_mac: flow.source.mac,
                local_mac: flow.destination.mac,
                vlan: flow.vlan,
                roce: false,
            }),
        }
    }

    /// The flow towards this peer over `link`, from the switch's UDP port.
    #[inline]
    pub fn flow(&self, link: Link, udp_port: u16) -> Flow {
        Flow {
            source: Station {
                mac: link.local_mac,
                address: SocketAddrV4::new(self.local, udp_port),
            },
            destination: Station {
                mac: link.remote_mac,
                address: self.remote,
            },
            vlan: link.vlan,
        }
    }
}
