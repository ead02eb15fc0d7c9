//! Data-plane packets: a 40-byte header, then a payload or, in a bare header, none.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::checksum;
use crate::encoding::Reduction;
use crate::{Channel, JobId, JobKey, MAX_JOBS, Rank, Seq, Token};

/// The first byte of every packet.
pub const MAGIC: u8 = b'W';
/// The second byte of every packet.
pub const VERSION: u8 = 2;
/// The third byte is the kind. Kinds below this one belong to the data plane.
pub const FIRST_CONTROL_KIND: u8 = 0x10;
/// Every packet is padded with zeros to a multiple of this, which any element divides.
pub const PAYLOAD_UNIT: usize = 8;
pub const HEADER_LEN: usize = size_of::<RawHeader>();

/// Where a packet has its kind, its channel and its job's index, for filters that steer it.
pub const KIND_OFFSET: usize = std::mem::offset_of!(RawHeader, kind);
pub const CHANNEL_OFFSET: usize = std::mem::offset_of!(RawHeader, channel);
pub const JOB_OFFSET: usize = std::mem::offset_of!(RawHeader, job);
pub const SEQ_OFFSET: usize = std::mem::offset_of!(RawHeader, seq);

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Flags: u8 {
        /// The sender of a contribution needs only the header of the sum.
        const DECLINES = 1;
        /// A queue has marked a packet of this sum.
        const CONGESTED = 2;
        /// A loss has held a packet of this sum up.
        const RECOVERED = 4;
        /// The sender of a contribution takes this channel's replies at the port that it sent from.
        const TO_SOURCE = 8;
        /// The switch is to [time](crate::timing) it.
        const TIMED = 16;
        /// Those that a sum has if any of its contributions had them.
        const ECHOED = Flags::CONGESTED.bits() | Flags::RECOVERED.bits() | Flags::TIMED.bits();
    }
}

const _: () = assert!(MAX_JOBS <= 1 << u8::BITS);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Kind {
    /// A rank's elements, if it has any in this packet. `detail` is its call hash.
    Contribution = 1,
    /// A finished sum, sent to all. `rank` is the rank that finished it.
    Sum = 2,
    /// A finished sum, sent again to one rank.
    SumAgain = 3,
    /// The slot is still filling. `detail` is the bitmap of the ranks that it lacks.
    Missing = 4,
    /// Ranks made different calls at `seq`.
    Mismatch = 5,
    /// Tries the path at its own size. The token is the sender's nonce.
    Probe = 6,
    /// A probe, returned whole. `channel` is the core that it reached.
    Echo = 7,
}

impl Kind {
    #[inline]
    fn from_byte(byte: u8) -> Option<Kind> {
        use Kind::*;
        Some(match byte {
            1 => Contribution,
            2 => Sum,
            3 => SumAgain,
            4 => Missing,
            5 => Mismatch,
            6 => Probe,
            7 => Echo,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Header {
    pub kind: Kind,
    pub flags: Flags,
    pub reduction: Reduction,
    pub channel: Channel,
    pub job: JobKey,
    /// A local rank, or one of the few values just below 2¹⁶ that stand for none.
    pub rank: Rank,
    pub seq: Seq,
    /// Its meaning depends on the kind.
    pub detail: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawHeader {
    magic: u8,
    version: u8,
    kind: u8,
    flags: u8,
    reduction: u8,
    channel: u8,
    job: u8,
    rank: i8,
    checksum: U64,
    token: U64,
    seq: U64,
    detail: U64,
}

impl RawHeader {
    #[inline(always)]
    fn job(&self) -> JobKey {
        JobKey {
            id: JobId(self.job.into()),
            token: Token(self.token.get()),
        }
    }
}

impl Header {
    /// One of a sum of 32-bit words, on the first channel.
    pub fn new(kind: Kind, job: JobKey, rank: Rank, seq: Seq, detail: u64) -> Header {
        Header {
            kind,
            flags: Flags::empty(),
            reduction: Reduction::WORD_SUM,
            channel: Channel(0),
            job,
            rank,
            seq,
            detail,
        }
    }

    /// Splits a datagram into header and payload, if it is an intact data-plane packet.
    #[inline(always)]
    pub fn parse(datagram: &[u8]) -> Option<(Header, &[u8])> {
        Header::parse_unchecked(checksum::is_intact(datagram).then_some(datagram)?)
    }

    /// The same with no look at its checksum.
    #[inline(always)]
    pub fn parse_unchecked(datagram: &[u8]) -> Option<(Header, &[u8])> {
        let (raw, payload) = RawHeader::read_from_prefix(datagram).ok()?;
        let header = Header {
            kind: Kind::from_byte(raw.kind)?,
            flags: Flags::from_bits(raw.flags)?,
            reduction: Reduction::from_byte(raw.reduction)?,
            channel: Channel(raw.channel),
            job: raw.job(),
            rank: Rank(raw.rank as u16),
            seq: Seq(raw.seq.get()),
            detail: raw.detail.get(),
        };
        Some((header, payload))
    }

    /// The job and channel that a datagram claims to be of, before the cost of checking it.
    #[inline(always)]
    pub fn claim(datagram: &[u8]) -> Option<(JobKey, Channel)> {
        let (raw, _) = RawHeader::read_from_prefix(datagram).ok()?;
        Some((raw.job(), Channel(raw.channel)))
    }

    /// The bytes that go before `payload`.
    #[inline(always)]
    pub fn seal(self, payload: &[u8]) -> [u8; HEADER_LEN] {
        let mut head = zerocopy::transmute!(RawHeader {
            magic: MAGIC,
            version: VERSION,
            kind: self.kind as u8,
            flags: self.flags.bits(),
            reduction: self.reduction.to_byte(),
            channel: self.channel.0,
            job: self.job.id.0 as u8,
            rank: self.rank.0 as i8,
            checksum: U64::ZERO,
            token: self.job.token.0.into(),
            seq: self.seq.0.into(),
            detail: self.detail.into(),
        });
        let checksum = checksum::of(&head, payload);
        head[checksum::FIELD].copy_from_slice(&checksum.to_le_bytes());
        head
    }

    /// The whole datagram, for paths that can afford to allocate.
    pub fn with_payload(self, payload: &[u8]) -> Vec<u8> {
        [&self.seal(payload), payload].concat()
    }
}

/// Whether `datagram` is for the control plane, which runs in user space on every engine.
/// That includes the echoes of a leaf's own probes, and all packets of other versions.
#[inline]
pub fn is_control(datagram: &[u8]) -> bool {
    matches!(*datagram, [MAGIC, version, kind, ..]
        if version != VERSION || kind >= FIRST_CONTROL_KIND || kind == Kind::Echo as u8)
}

/// Whether a mark on the datagram that starts with `head` would make a rank send less.
#[inline(always)]
pub(super) fn is_congestion_controlled(head: &[u8]) -> bool {
    matches!(*head, [MAGIC, VERSION, kind, ..] if kind <= Kind::SumAgain as u8)
}

/// Turns words from memory order to big-endian, or back.
#[multiversion::multiversion(targets("x86_64+avx2"))]
pub(crate) fn swap_words(words: &mut [u8]) {
    for word in words.as_chunks_mut().0 {
        *word = u32::from_le_bytes(*word).to_be_bytes();
    }
}
