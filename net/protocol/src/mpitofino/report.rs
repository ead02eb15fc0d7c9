//! What the registry has to tell its clients and the switch's operator.

use std::net::Ipv4Addr;

use super::control::Response;
use super::{ConnectionId, Violation, WINDOW};
use crate::MAX_RANKS;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    Send(ConnectionId, Response),
    Refused {
        tag: u64,
        client_id: u64,
        address: Ipv4Addr,
        reason: Refusal,
    },
    /// All its clients have asked, but running channels take up the receive ring.
    Queued {
        tag: u64,
    },
    Started {
        tag: u64,
        clients: usize,
    },
    Ended {
        tag: u64,
        cause: ChannelEnd,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("a group has 1 to {MAX_RANKS} clients, not {0}")]
    GroupSize(usize),
    #[error("the client's id is not in its group")]
    NotInGroup,
    #[error("there is no type of channel {0}; only sums of 32-bit integers")]
    ChannelType(u32),
    #[error("{0} is not the number of a queue pair")]
    QueuePair(u32),
    #[error("{0} is not the address of a host")]
    Address(Ipv4Addr),
    #[error(
        "{clients} clients can have {WINDOW} packets in flight each, and none may be lost, but the \
         switch's receive ring holds {ring_frames}, of which it keeps some in reserve"
    )]
    RingTooSmall { clients: usize, ring_frames: usize },
    #[error("the switch is draining, and takes no new channel; try again after its restart")]
    Draining,
    #[error("the switch is full: it holds {0} channels; try again when one has ended")]
    Full(usize),
    #[error("a later process, at {0}, has claimed the same id; give each its own rank")]
    Replaced(Ipv4Addr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChannelEnd {
    #[error("all its clients left")]
    Finished,
    #[error("rank {rank} (client {client_id}) left")]
    Left { rank: u16, client_id: u64 },
    #[error("rank {rank} (client {client_id}) {violation}")]
    Stopped {
        rank: u16,
        client_id: u64,
        violation: Violation,
    },
}
