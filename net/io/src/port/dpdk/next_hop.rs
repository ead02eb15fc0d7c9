//! Finding the MAC address and the VLAN by which the switch is reached.

use std::net::Ipv4Addr;

use wiresum_protocol::Time;
use wiresum_protocol::client::{Outbox, Socket};
use wiresum_protocol::wire::frame::{Flow, Vlan};

use super::backlog::Backlog;
use super::stack::Source;
use crate::neighbour::{OwnedPort, sender_of};
use crate::{Error, FrameSender, UdpPort};

/// The datagrams that can wait for the first ARP reply.
const UNRESOLVED: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct NextHop {
    pub mac: [u8; 6],
    pub vlan: Vlan,
}

pub struct Resolver {
    pub known: Option<NextHop>,
    /// Data that was sent before then. Heartbeats come only later.
    pub unresolved: Backlog,
    method: Method,
}

enum Method {
    /// On a port that DPDK owns. `target` is the switch or a gateway.
    Arp {
        us: OwnedPort,
        target: Ipv4Addr,
        vlan: Vlan,
    },
    /// The kernel sends until replies have shown the way, which leaves routing and ARP to it.
    Kernel {
        /// By [`Source`]. They also hold our UDP ports.
        sockets: Box<[UdpPort; 2]>,
        /// No checksum covers the MAC address of a reply, so two in a row must agree.
        latest: Option<NextHop>,
    },
}

impl Resolver {
    pub fn by_arp(us: OwnedPort, target: Ipv4Addr, vlan: Vlan) -> Resolver {
        Resolver::new(Method::Arp { us, target, vlan })
    }

    pub fn by_kernel(sockets: [UdpPort; 2]) -> Resolver {
        Resolver::new(Method::Kernel {
            sockets: Box::new(sockets),
            latest: None,
        })
    }

    fn new(method: Method) -> Resolver {
        Resolver {
            known: None,
            unresolved: Backlog::new(UNRESOLVED),
            method,
        }
    }

    /// Looks for the next hop, which may have changed. ARP keeps the old one meanwhile.
    #[cold]
    pub fn resolve(&mut self, out: &mut impl FrameSender) {
        match &mut self.method {
            Method::Arp { us, target, vlan } => us.request_arp(*target, *vlan, out),
            Method::Kernel { latest, .. } => (self.known, *latest) = (None, None),
        }
    }

    /// Takes a datagram while the next hop is not known.
    #[cold]
    pub fn send_with(&mut self, source: Source, len: usize, fill: impl FnOnce(&mut [u8])) {
        match (&mut self.method, source) {
            (Method::Arp { .. }, Source::Data) => self.unresolved.push_with(len, fill),
            (Method::Arp { .. }, Source::Heartbeat) => {}
            (Method::Kernel { sockets, .. }, _) => {
                let socket = &mut sockets[source as usize];
                socket.send_with(len, fill);
                socket.flush();
            }
        }
    }

    /// Notes a datagram from the switch while the next hop is not known.
    #[cold]
    pub fn note_reply(&mut self, reply: &Flow) {
        if let Method::Kernel { latest, .. } = &mut self.method {
            let (mac, vlan) = (reply.source.mac, reply.vlan);
            let hop = NextHop { mac, vlan };
            self.known = latest.replace(hop).filter(|&before| before == hop);
        }
    }

    /// Takes a frame that is not from the switch to us, such as ARP or ping.
    #[cold]
    pub fn other_frame(&mut self, frame: &[u8], out: &mut impl FrameSender) {
        if let Method::Arp { us, target, vlan } = self.method {
            us.answer(frame, out);
            let sender = sender_of(frame).filter(|it| (it.0, it.2) == (target, vlan));
            self.known = sender
                .map(|(_, mac, _)| NextHop { mac, vlan })
                .or(self.known);
        }
    }

    /// Whether the kernel has got a reply that the port named `port` should have got.
    pub fn check(&mut self, port: &str) -> Result<(), Error> {
        let Method::Kernel { sockets, .. } = &mut self.method else {
            return Ok(());
        };
        match self.known.is_none() && sockets[Source::Data as usize].receive(Time::ZERO, |_| ()) {
            true => Err(Error::WrongInterface(port.to_owned())),
            false => Ok(()),
        }
    }

    /// Says so if ARP has never been answered.
    pub fn diagnose(&self, port: &str) -> Option<Error> {
        match self.method {
            Method::Arp { target, .. } if self.known.is_none() => Some(Error::NoArpReply {
                address: target,
                port: port.to_owned(),
            }),
            _ => None,
        }
    }
}
