//! The load generator's ranks, joining and leaving a job as real ones do.

use std::time::{Duration, Instant};

use wiresum_netio::{FramePorts, FrameSender, random_bytes};
use wiresum_protocol::client::{
    Handshake, JoinRequest, Lease, LeaveReason, Membership, NativeHandshake, Outbox,
};
use wiresum_protocol::wire::data::HEADER_LEN;
use wiresum_protocol::wire::frame::{Flow, HEADERS_LEN, IP_UDP_LEN};
use wiresum_protocol::{BASIC_WINDOW, JobParams, Nonce, Rank, Seq, Time};

use crate::{Error, PAYLOAD, RANKS};

/// The way from each rank to the switch, on port 0. The ranks' addresses differ.
pub(crate) type Flows = [Flow; RANKS];

const JOIN_LIMIT: Duration = Duration::from_secs(20);
/// Longer than any round, so that the ranks need send no heartbeats.
const LEASE: Duration = Duration::from_secs(600);

/// One rank's side of a port.
pub(crate) struct RankPort<'a, S>(pub(crate) &'a mut S, pub(crate) &'a Flow);

impl<S: FrameSender> Outbox for RankPort<'_, S> {
    #[inline]
    fn send_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        let RankPort(sender, flow) = self;
        sender.send_with(0, HEADERS_LEN + len, |frame| {
            let (headers, datagram) = frame.split_at_mut(HEADERS_LEN);
            headers.copy_from_slice(&flow.headers(len));
            fill(datagram);
        });
    }
}

/// The rank to which `flow` leads.
#[inline]
pub(crate) fn destination_rank(flows: &Flows, flow: &Flow) -> Option<usize> {
    let is_its = |own: &Flow| own.source.address == flow.destination.address;
    flows.iter().position(is_its)
}

pub(crate) fn random() -> Result<u64, Error> {
    let bytes = random_bytes().map_err(Error::io("get random bytes"))?;
    Ok(u64::from_le_bytes(bytes))
}

/// Starts a new job, and returns its members by rank.
pub(crate) fn join(ports: &mut impl FramePorts, flows: &Flows) -> Result<Vec<Membership>, Error> {
    let (start, id) = (Instant::now(), random()?);
    let request = |rank| JoinRequest {
        name: format!("bench-{id:016x}"),
        rank: Rank(rank),
        offer: JobParams {
            ranks: RANKS as u16,
            window: BASIC_WINDOW,
            payload: PAYLOAD as u16,
        },
        mtu: (IP_UDP_LEN + HEADER_LEN + PAYLOAD) as u16,
        timeout: LEASE,
        nonce: Nonce(id ^ u64::from(rank)),
        key: None,
    };
    let joiners = (0..RANKS as u16).map(|rank| NativeHandshake::new(Time::ZERO, request(rank)));
    let mut joiners: Vec<_> = joiners.collect();
    while start.elapsed() < JOIN_LIMIT {
        let mut members = Vec::new();
        for (handshake, flow) in joiners.iter_mut().zip(flows) {
            let outcome = handshake.poll(start.elapsed(), &mut RankPort(ports.sender(), flow));
            members.extend(
                outcome
                    .transpose()
                    .map_err(|why| Error::Join(format!("{why:?}")))?,
            );
        }
        match members.first().map(|member| member.params.payload) {
            Some(payload) if usize::from(payload) != PAYLOAD => {
                let why = format!("the path carries {payload} bytes a packet, not {PAYLOAD}");
                return Err(Error::Join(why));
            }
            _ if members.len() == RANKS => return Ok(members),
            _ => ports.sender().flush(),
        }
        let count = ports.receive(|_, frame, _| {
            if let Some((flow, datagram)) = Flow::parse(frame)
                && let Some(rank) = destination_rank(flows, &flow)
            {
                joiners[rank].handle(start.elapsed(), datagram);
            }
        });
        if count == 0 {
            ports.sleep(Duration::from_millis(1), true);
        }
    }
    Err(Error::Join(format!("no welcome came in {JOIN_LIMIT:?}")))
}

/// Says goodbye once, without waiting for the answer.
pub(crate) fn leave(sender: &mut impl FrameSender, flows: &Flows, members: &[Membership]) {
    for (member, flow) in members.iter().zip(flows) {
        let reason = LeaveReason {
            at: Seq(0),
            mismatch: false,
        };
        let mut lease = Lease::new(Time::ZERO, member);
        lease.leave(Time::ZERO, reason);
        lease.poll(Time::ZERO, &mut RankPort(sender, flow));
    }
    sender.flush();
}
