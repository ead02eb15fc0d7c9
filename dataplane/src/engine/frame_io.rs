//! What the engines that move whole frames share: from a frame to a datagram, and back.

use std::net::SocketAddrV4;
use std::time::Duration;

use wiresum_netio::{FramePorts, FrameSender};
use wiresum_protocol::NextHop;
use wiresum_protocol::switch::{Peer, Recipient, Replies};
use wiresum_protocol::wire::frame::{DatagramSum, Flow, HEADERS_LEN, Vlan};
use wiresum_protocol::wire::{Origin, Received, roce};

use super::addresses::{AddressTable, Addresses};
use super::roce::QueuePairs;
use crate::poller::DatagramIo;

/// The part of a network stack that an engine supplies for itself, one for each thread.
pub trait NetworkStack: Send {
    /// Takes a frame that is not UDP to the switch, such as ARP or ping.
    fn other_frame(&mut self, port: u8, frame: &[u8], sender: &mut impl FrameSender);

    /// Sends to a peer that has no next hop yet: the switch upstream, until it has answered. The
    /// datagram may be dropped, as it is sent again.
    fn send_routed(&mut self, to: Peer, datagram: &[u8], sender: &mut impl FrameSender);
}

/// One thread's ports, as datagrams for [`crate::poller::Poller`].
pub struct FrameIo<P, H> {
    pub ports: P,
    pub stack: H,
    pub addresses: AddressTable,
    pub udp_port: u16,
    /// Present if the switch speaks RoCE, beside plain control messages on `udp_port`.
    pub roce: Option<QueuePairs>,
}

/// The sender of a frame that has been parsed.
#[derive(Clone, Copy)]
pub struct FrameOrigin<'a> {
    frame: &'a [u8],
    port: u8,
    vlan: Vlan,
    /// With RoCE, the low 16 bits of its queue pair's number, and the other 8.
    udp_port: u16,
    roce: Option<u8>,
}

impl<'a> FrameOrigin<'a> {
    #[inline(always)]
    fn new(port: u8, frame: &'a [u8], flow: &Flow) -> FrameOrigin<'a> {
        FrameOrigin {
            frame,
            port,
            vlan: flow.vlan,
            udp_port: flow.source.address.port(),
            roce: None,
        }
    }
}

impl Origin for FrameOrigin<'_> {
    #[inline(always)]
    fn port(self) -> u16 {
        self.udp_port
    }

    fn peer(self) -> Peer {
        let (mut flow, _) = Flow::parse(self.frame).expect("it has been parsed");
        flow.vlan = self.vlan;
        flow.source.address.set_port(self.udp_port);
        let mut peer = Peer::of_frame(self.port, &flow);
        peer.next_hop
            .iter_mut()
            .for_each(|hop| hop.roce = self.roce);
        peer
    }
}

pub struct FrameReplies<'a, S, H> {
    sender: &'a mut S,
    stack: &'a mut H,
    udp_port: u16,
    roce: Option<&'a QueuePairs>,
}

impl<S: FrameSender, H: NetworkStack> Replies for FrameReplies<'_, S, H> {
    #[inline(never)]
    fn send(&mut self, to: Peer, head: &[u8], payload: &[u8]) {
        let parts = [head, payload];
        match (to.next_hop, self.roce.zip(to.queue_pair())) {
            (None, _) => self.stack.send_routed(to, &parts.concat(), self.sender),
            (Some(next_hop), Some((roce, queue_pair))) => {
                roce.send(to, next_hop, queue_pair, parts, self.sender)
            }
            (Some(next_hop), _) => {
                let sum = DatagramSum::of_parts(head, payload);
                send_datagram(to, next_hop, self.udp_port, parts, sum, self.sender);
            }
        }
    }

    #[inline(always)]
    fn send_to_all<'r>(
        &mut self,
        all: impl Iterator<Item = &'r Recipient>,
        head: &[u8],
        payload: &[u8],
    ) {
        let (sum, udp_port) = (DatagramSum::of_parts(head, payload), self.udp_port);
        for to in all {
            let Some((port, vlan, template)) = &to.template else {
                self.send(to.peer, head, payload);
                continue;
            };
            self.sender.send_on(
                *port,
                *vlan,
                HEADERS_LEN + head.len() + payload.len(),
                #[inline(always)]
                |frame: &mut [u8]| {
                    if let Some((headers, datagram)) = frame.split_first_chunk_mut() {
                        template.write(udp_port, sum, headers);
                        datagram[..head.len()].copy_from_slice(head);
                        datagram[head.len()..].copy_from_slice(payload);
                    }
                },
            );
        }
    }
}

/// Frames one UDP datagram, which comes in two parts.
#[inline(always)]
pub fn send_datagram(
    to: Peer,
    next_hop: NextHop,
    from_port: u16,
    [head, payload]: [&[u8]; 2],
    sum: DatagramSum,
    sender: &mut impl FrameSender,
) {
    let len = head.len() + payload.len();
    // Whether the closures are inlined would otherwise depend on how the crate is cut into units.
    sender.send_on(
        next_hop.port,
        next_hop.vlan,
        HEADERS_LEN + len,
        #[inline(always)]
        |frame: &mut [u8]| {
            if let Some((headers, datagram)) = frame.split_first_chunk_mut() {
                to.flow(next_hop, from_port).write_headers(sum, headers);
                datagram[..head.len()].copy_from_slice(head);
                datagram[head.len()..].copy_from_slice(payload);
            }
        },
    );
}

enum NoDatagram {
    /// It is for the network stack.
    Other,
    Damaged,
}

/// For any frame, with a look at all addresses and VLANs.
#[inline(never)]
fn classify<'a>(
    port: u8,
    frame: &'a [u8],
    addresses: &Addresses,
    udp_port: u16,
    roce: Option<&QueuePairs>,
) -> Result<(FrameOrigin<'a>, Received<'a>), NoDatagram> {
    let (flow, datagram) = Flow::receive(frame).ok_or(NoDatagram::Other)?;
    let flow = addresses.admit(port, flow).ok_or(NoDatagram::Other)?;
    let source = FrameOrigin::new(port, frame, &flow);
    match (flow.destination.address.port(), roce) {
        (to, _) if to == udp_port => Ok((source, datagram)),
        (roce::UDP_PORT, Some(pairs)) => {
            let (queue_pair, bytes) = pairs
                .receive(frame, datagram.bytes)
                .ok_or(NoDatagram::Damaged)?;
            Ok((
                FrameOrigin {
                    udp_port: queue_pair as u16,
                    roce: Some((queue_pair >> 16) as u8),
                    ..source
                },
                Received { bytes, ..datagram },
            ))
        }
        _ => Err(NoDatagram::Other),
    }
}

impl<P: FramePorts + 'static, H: NetworkStack + 'static> DatagramIo for FrameIo<P, H> {
    type From<'a> = FrameOrigin<'a>;
    type Out<'a> = FrameReplies<'a, P::Sender, H>;

    #[inline]
    fn receive(
        &mut self,
        mut visit: impl FnMut(FrameOrigin<'_>, Received, &mut Self::Out<'_>),
    ) -> bool {
        let (stack, udp_port, roce) = (&mut self.stack, self.udp_port, self.roce.as_ref());
        let addresses = self.addresses.current();
        let plain = addresses
            .plain
            .map(|ip| (SocketAddrV4::new(ip, udp_port), Vlan::NONE));
        let count = self.ports.receive(move |port, frame, sender| {
            let received = match Flow::receive(frame) {
                Some((flow, datagram)) if Some((flow.destination.address, flow.vlan)) == plain => {
                    Ok((FrameOrigin::new(port, frame, &flow), datagram))
                }
                _ => classify(port, frame, addresses, udp_port, roce),
            };
            if let Err(NoDatagram::Other) = received {
                stack.other_frame(port, frame, sender);
            }
            if let Ok((from, datagram)) = received {
                let mut out = FrameReplies {
                    sender,
                    stack,
                    udp_port,
                    roce,
                };
                visit(from, datagram, &mut out);
            }
        });
        count > 0
    }

    fn send_with(&mut self, fill: impl FnOnce(&mut Self::Out<'_>)) {
        let (sender, stack, udp_port) = (self.ports.sender(), &mut self.stack, self.udp_port);
        fill(&mut FrameReplies {
            sender,
            stack,
            udp_port,
            roce: self.roce.as_ref(),
        });
        self.ports.sender().flush();
    }

    fn sleep(&mut self, limit: Duration, expecting: bool) {
        self.ports.sleep(limit, expecting);
    }
}
