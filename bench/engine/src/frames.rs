//! All the ranks on one port that moves Ethernet frames.

use wiresum_netio::{FramePorts, FrameSender};
use wiresum_protocol::Time;
use wiresum_protocol::client::{Outbox, Socket};
use wiresum_protocol::wire::frame::{DatagramSum, Flow, HEADERS_LEN};

use crate::members::{Ports, Rank};
use crate::pattern::RANKS;

/// The way from each rank to the switch, on port 0. The ranks' IP addresses are consecutive.
pub(crate) type Flows = [Flow; RANKS];

pub(crate) struct SharedPort<'a, P>(pub(crate) &'a mut P, pub(crate) Flows);

impl<P: FramePorts> Ports for SharedPort<'_, P> {
    #[inline]
    fn step(&mut self, now: Time, members: &mut [impl Rank; RANKS]) -> bool {
        let SharedPort(ports, flows) = self;
        let count = ports.receive(|_, frame, _| {
            // `dpdk-testpmd` returns a frame with its addresses as they were.
            if let Some((flow, datagram)) = Flow::receive(frame)
                && let Some(rank) = destination_rank(flows, &flow)
                    .or_else(|| destination_rank(flows, &flow.reversed()))
            {
                members[rank].handle(now, datagram);
            }
        });
        let sender = ports.sender();
        for (member, flow) in members.iter_mut().zip(&*flows) {
            member.poll(now, &mut RankSocket(sender, flow));
        }
        sender.flush();
        count > 0
    }
}

/// One rank's side of the port.
struct RankSocket<'a, S>(&'a mut S, &'a Flow);

impl<S: FrameSender> Outbox for RankSocket<'_, S> {
    /// With no UDP checksum, which no engine reads.
    #[inline]
    fn send_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        let RankSocket(sender, flow) = self;
        sender.send_with(0, HEADERS_LEN + len, |frame| {
            if let Some((headers, datagram)) = frame.split_first_chunk_mut() {
                flow.write_headers(DatagramSum::blank(len), headers);
                headers[HEADERS_LEN - 2..].fill(0);
                fill(datagram);
            }
        });
    }
}

impl<S: FrameSender> Socket for RankSocket<'_, S> {}

/// The rank to which `flow` leads.
#[inline]
pub(crate) fn destination_rank(flows: &Flows, flow: &Flow) -> Option<usize> {
    let (first, to) = (flows[0].source.address, flow.destination.address);
    let rank = to.ip().to_bits().wrapping_sub(first.ip().to_bits()) as usize;
    (flows.get(rank)?.source.address == to).then_some(rank)
}
