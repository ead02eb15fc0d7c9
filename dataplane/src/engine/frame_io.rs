//! What the engines that move whole frames share: from a frame to a datagram, and back.

use std::time::Duration;

use wiresum_netio::{FramePorts, FrameSender};
use wiresum_protocol::NextHop;
use wiresum_protocol::switch::{Peer, Replies};
use wiresum_protocol::wire::frame::{DatagramSum, Flow, HEADERS_LEN};
use wiresum_protocol::wire::roce;

use super::addresses::AddressTable;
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

pub struct FrameReplies<'a, S, H> {
    sender: &'a mut S,
    stack: &'a mut H,
    udp_port: u16,
    roce: Option<&'a QueuePairs>,
}

impl<S: FrameSender, H: NetworkStack> Replies for FrameReplies<'_, S, H> {
    #[inline(always)]
    fn send(&mut self, to: Peer, head: &[u8], payload: &[u8]) {
        self.send_to_all(std::iter::once(to), head, payload);
    }

    #[inline(always)]
    fn send_to_all(&mut self, peers: impl Iterator<Item = Peer>, head: &[u8], payload: &[u8]) {
        let (parts, sum) = ([head, payload], DatagramSum::of_parts(head, payload));
        for to in peers {
            match (to.next_hop, self.roce) {
                (None, _) => self.stack.send_routed(to, &parts.concat(), self.sender),
                (Some(next_hop), Some(roce)) if next_hop.roce => {
                    roce.send(to, next_hop, parts, self.sender)
                }
                (Some(next_hop), _) => {
                    send_datagram(to, next_hop, self.udp_port, parts, sum, self.sender)
                }
            }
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

impl<P: FramePorts + 'static, H: NetworkStack + 'static> DatagramIo for FrameIo<P, H> {
    type Out<'a> = FrameReplies<'a, P::Sender, H>;

    #[inline]
    fn receive(&mut self, mut visit: impl FnMut(Peer, &[u8], &mut Self::Out<'_>)) -> bool {
        let (stack, udp_port, roce) = (&mut self.stack, self.udp_port, self.roce.as_ref());
        let addresses = self.addresses.current();
        let count = self.ports.receive(|port, frame, sender| {
            let ours = Flow::parse(frame)
                .and_then(|(flow, datagram)| Some((addresses.admit(port, flow)?, datagram)));
            let to = ours.map(|(flow, _)| flow.destination.address.port());
            let received = match (ours, roce) {
                (Some((flow, datagram)), _) if to == Some(udp_port) => {
                    Some((Peer::of_frame(port, &flow), datagram))
                }
                (Some(parsed), Some(pairs)) if to == Some(roce::UDP_PORT) => {
                    pairs.receive(port, frame, parsed)
                }
                _ => return stack.other_frame(port, frame, sender),
            };
            if let Some((from, datagram)) = received {
                let mut out = FrameReplies {
                    sender,
                    stack,
                    udp_port,
                    roce,
                };
                visit(from, datagram, &mut out);
            }
        });
        self.ports.sender().flush();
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
