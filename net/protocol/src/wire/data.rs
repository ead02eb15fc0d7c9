//! Data-plane packets: a 32-byte header, then 32-bit words.

use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{JobId, JobKey, Rank, Seq, Token};

/// The first byte of every packet.
pub const MAGIC: u8 = b'W';
/// The second byte of every packet.
pub const VERSION: u8 = 1;
/// The third byte is the kind. Kinds below this one belong to the data plane.
pub const FIRST_CONTROL_KIND: u8 = 0x10;
/// Payloads are padded with zeros to a multiple of this, so engines add in whole blocks.
pub const PAYLOAD_UNIT: usize = 32;
pub const HEADER_LEN: usize = size_of::<RawHeader>();

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Kind {
    /// A rank's words. `detail` is its call hash.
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
    /// A probe, returned whole.
    Echo = 7,
}

impl Kind {
    #[inline]
    fn from_byte(byte: u8) -> Option<Kind> {
        use Kind::*;
        let kinds = [Contribution, Sum, SumAgain, Missing, Mismatch, Probe, Echo];
        kinds.get(usize::from(byte).checked_sub(1)?).copied()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Header {
    pub kind: Kind,
    pub job: JobKey,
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
    reserved: u8,
    job: U16,
    rank: U16,
    token: U64,
    seq: U64,
    detail: U64,
}

impl Header {
    /// Splits a datagram into header and payload, if it is a well-formed data-plane packet.
    #[inline]
    pub fn parse(datagram: &[u8]) -> Option<(Header, &[u8])> {
        let (raw, payload) = RawHeader::read_from_prefix(datagram).ok()?;
        let ours = (raw.magic, raw.version, raw.reserved) == (MAGIC, VERSION, 0);
        let header = Header {
            kind: Kind::from_byte(raw.kind)?,
            job: JobKey {
                id: JobId(raw.job.get()),
                token: Token(raw.token.get()),
            },
            rank: Rank(raw.rank.get()),
            seq: Seq(raw.seq.get()),
            detail: raw.detail.get(),
        };
        (ours && payload.len().is_multiple_of(PAYLOAD_UNIT)).then_some((header, payload))
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; HEADER_LEN] {
        zerocopy::transmute!(RawHeader {
            magic: MAGIC,
            version: VERSION,
            kind: self.kind as u8,
            reserved: 0,
            job: self.job.id.0.into(),
            rank: self.rank.0.into(),
            token: self.job.token.0.into(),
            seq: self.seq.0.into(),
            detail: self.detail.into(),
        })
    }

    /// The whole datagram, for paths that can afford to allocate.
    pub fn with_payload(self, payload: &[u8]) -> Vec<u8> {
        [&self.to_bytes(), payload].concat()
    }
}

/// Whether `datagram` is for the control plane, which runs in user space on every engine.
/// That includes the echoes of a leaf's own probes.
#[inline]
pub fn is_control(datagram: &[u8]) -> bool {
    matches!(datagram, [MAGIC, VERSION, kind, ..] if *kind >= FIRST_CONTROL_KIND || *kind == Kind::Echo as u8)
}

/// Turns words from memory order to big-endian, or back.
#[multiversion::multiversion(targets("x86_64+avx2"))]
pub(crate) fn swap_words(words: &mut [u8]) {
    for word in words.as_chunks_mut().0 {
        *word = u32::from_le_bytes(*word).to_be_bytes();
    }
}
