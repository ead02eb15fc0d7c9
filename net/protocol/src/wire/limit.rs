//! Why a job's packets are smaller than some rank's interface could carry.

use std::fmt;
use std::net::SocketAddrV4;

use super::field::{Field, enum_fields};
use crate::Rank;

/// What set a job's payload. Each `payload` is in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PayloadLimit {
    Interface {
        rank: Rank,
        mtu: u16,
    },
    Transport {
        rank: Rank,
        payload: u16,
    },
    /// The rank sent larger probes, and got no echo of them.
    Path {
        rank: Rank,
        payload: u16,
        mtu: u16,
    },
    Engine {
        payload: u16,
    },
    /// The leaf's engine, or its path upstream.
    Leaf {
        address: SocketAddrV4,
        payload: u16,
    },
    /// A switch's queue must hold the smallest window of each child on its port.
    Queue {
        bytes: u32,
        children: u16,
    },
}

impl PayloadLimit {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            PayloadLimit::Interface { .. } => "interface",
            PayloadLimit::Transport { .. } => "transport",
            PayloadLimit::Path { .. } => "path",
            PayloadLimit::Engine { .. } => "engine",
            PayloadLimit::Leaf { .. } => "leaf",
            PayloadLimit::Queue { .. } => "queue",
        }
    }

    pub fn rank(self) -> Option<Rank> {
        match self {
            PayloadLimit::Interface { rank, .. }
            | PayloadLimit::Transport { rank, .. }
            | PayloadLimit::Path { rank, .. } => Some(rank),
            _ => None,
        }
    }

    /// Whether it shows a network that is set up wrongly.
    pub fn is_fault(self) -> bool {
        matches!(self, PayloadLimit::Path { .. })
    }
}

impl fmt::Display for PayloadLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            PayloadLimit::Interface { rank, mtu } => {
                write!(f, "rank {rank}'s interface has MTU {mtu}")
            }
            PayloadLimit::Transport { rank, payload } => {
                write!(f, "rank {rank}'s transport takes at most {payload} bytes")
            }
            PayloadLimit::Path { rank, payload, mtu } => write!(
                f,
                "rank {rank}'s probes above {payload} bytes were lost on the path, though its \
                 interface has MTU {mtu}"
            ),
            PayloadLimit::Engine { payload } => {
                write!(f, "the switch's engine takes at most {payload} bytes")
            }
            PayloadLimit::Leaf { address, payload } => {
                write!(f, "the leaf at {address} takes at most {payload} bytes")
            }
            PayloadLimit::Queue { bytes, children } => write!(
                f,
                "a switch's queue of {bytes} bytes is shared by {children} ranks"
            ),
        }
    }
}

enum_fields! { PayloadLimit:
    1 => Interface { rank: a, mtu: b }
    2 => Transport { rank: a, payload: b }
    3 => Path { rank: a, payload: b, mtu: c }
    4 => Engine { payload: a }
    5 => Leaf { address: a, payload: b }
    6 => Queue { bytes: a, children: b }
}
