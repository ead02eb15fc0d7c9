//! What a rank and its switch say to each other about batches: runs of datagrams that a kernel
//! takes as one packet (UDP GSO), and that something on the way must segment.

use std::fmt;

use super::data::{HEADER_LEN, Header, Kind};
use super::field::{Field, enum_fields, struct_fields};
use super::frame::IP_UDP_LEN;
use super::{MAX_PAYLOAD, PAYLOAD_UNIT};
use crate::{JobKey, Nonce, Proof, Rank, Seq, Token};

/// The limit of the oldest kernels that have GSO.
pub const MAX_DATAGRAMS: usize = 64;
/// What one IP packet holds.
pub const MAX_BYTES: usize = u16::MAX as usize - IP_UDP_LEN;

/// A rank's report on the switch's batches. The switch sends it batches only while it reports
/// [`GsoState::Segmented`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GsoReport {
    pub nonce: Nonce,
    pub cookie: u64,
    pub proof: Option<Proof>,
    /// Comes back in the answer.
    pub round: u32,
    pub state: GsoState,
    /// Asks for this in place of an acknowledgement. The switch sends it once such reports have
    /// brought as many bytes as it has.
    pub probe: Option<GsoProbe>,
}

/// How the batches in one direction were last seen to arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GsoState {
    /// They have not been tried, or are in doubt.
    Unproven,
    /// As separate datagrams, which is right.
    Segmented,
    /// This many probes in a row did not come.
    Lost { bytes: u16, probes: u8 },
    /// A probe came as one datagram.
    Unsegmented { bytes: u16 },
}

impl GsoState {
    pub fn is_broken(self) -> bool {
        matches!(self, GsoState::Lost { .. } | GsoState::Unsegmented { .. })
    }
}

impl fmt::Display for GsoState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            GsoState::Unproven => write!(f, "batches are not proven"),
            GsoState::Segmented => write!(f, "batches arrive"),
            GsoState::Lost { bytes, probes } => write!(
                f,
                "{probes} batches of {bytes} bytes in a row were lost, while the single datagram \
                 behind each arrived"
            ),
            GsoState::Unsegmented { bytes } => {
                write!(f, "a batch of {bytes} bytes arrived as one datagram")
            }
        }
    }
}

/// A probe's `seq`. The probes that find the MTU have 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToSwitch = 1,
    FromSwitch = 2,
}

/// A batch of probes or echoes, and then one more by itself. That one is the control: if it comes
/// and the batch does not, the path carries such datagrams, but perhaps no batch of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GsoProbe {
    pub payload: u16,
    pub count: u8,
}

impl GsoProbe {
    /// The control's rank field. The others have their index in the batch there.
    pub const CONTROL: Rank = Rank::NONE;
    /// That of a [`GsoProbe::ping`].
    pub const PING: Rank = Rank(Rank::NONE.0 - 1);

    /// As near to `count` datagrams as a batch can have.
    pub fn new(payload: u16, count: usize) -> GsoProbe {
        let most = MAX_DATAGRAMS.min(MAX_BYTES / (HEADER_LEN + usize::from(payload)));
        let count = count.min(most).max(2) as u8;
        GsoProbe { payload, count }
    }

    pub fn is_valid(self) -> bool {
        let payload = usize::from(self.payload);
        (1..=MAX_PAYLOAD).contains(&payload)
            && payload.is_multiple_of(PAYLOAD_UNIT)
            && self == GsoProbe::new(self.payload, self.count.into())
    }

    /// The length of each datagram.
    pub fn segment(self) -> usize {
        HEADER_LEN + usize::from(self.payload)
    }

    /// The length of the batch.
    pub fn bytes(self) -> usize {
        usize::from(self.count) * self.segment()
    }

    /// The batch, and the control.
    pub fn datagrams(self, direction: Direction, nonce: Nonce, round: u32) -> (Vec<u8>, Vec<u8>) {
        let zeros = vec![0; self.payload.into()];
        let kind = match direction {
            Direction::ToSwitch => Kind::Probe,
            Direction::FromSwitch => Kind::Echo,
        };
        let datagram = |rank| header(kind, rank, direction, nonce, round).with_payload(&zeros);
        let batch = Vec::from_iter((0..self.count.into()).map(Rank).map(datagram));
        (batch.concat(), datagram(GsoProbe::CONTROL))
    }

    /// A short probe, whose echo shows that the probe of `round` is in no queue any more.
    pub fn ping(direction: Direction, nonce: Nonce, round: u32) -> Vec<u8> {
        header(Kind::Probe, GsoProbe::PING, direction, nonce, round)
            .with_payload(&[0; PAYLOAD_UNIT])
    }
}

fn header(kind: Kind, rank: Rank, direction: Direction, nonce: Nonce, round: u32) -> Header {
    let job = JobKey {
        token: Token(nonce.0),
        ..JobKey::default()
    };
    Header::new(kind, job, rank, Seq(direction as u64), round.into())
}

struct_fields! {
    GsoReport { nonce, cookie, proof, round, state, probe }
    GsoProbe { payload, count }
}

enum_fields! { GsoState:
    0 => Unproven {}
    1 => Segmented {}
    2 => Lost { bytes: a, probes: b }
    3 => Unsegmented { bytes: a }
}
