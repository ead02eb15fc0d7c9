//! A data packet: part of a SEND on an unreliable connection, with 64 big-endian words and no
//! header of its own.

use crate::wire::counters::Event;
use crate::wire::frame::{DatagramSum, Flow, HEADERS_LEN, Vlan};
pub use crate::wire::roce::LOW_24;
use crate::wire::roce::{self, CRC_LEN, MESSAGE_START, MIGRATED};

pub const WORDS: usize = 64;
pub const PAYLOAD: usize = 4 * WORDS;
/// Without a VLAN tag.
pub const FRAME_LEN: usize = roce::frame_len(PAYLOAD);

const BTH_LEN: usize = MESSAGE_START - HEADERS_LEN;
const PADDING_AND_VERSION: u8 = 0x3f;

/// A packet's place in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Opcode {
    SendFirst = 0x20,
    SendMiddle = 0x21,
    SendLast = 0x22,
    SendOnly = 0x24,
}

impl Opcode {
    /// Of packet `index` in a message of `count`.
    pub fn of(index: usize, count: usize) -> Opcode {
        match (index == 0, index + 1 == count) {
            (true, true) => Opcode::SendOnly,
            (true, false) => Opcode::SendFirst,
            (false, false) => Opcode::SendMiddle,
            (false, true) => Opcode::SendLast,
        }
    }
}

/// What varies in the base transport header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub opcode: Opcode,
    /// The receiver's.
    pub queue_pair: u32,
    pub psn: u32,
}

impl Header {
    /// Reads a frame that [`Flow::parse`] has found `datagram` in, or says why it is dropped.
    #[inline]
    pub fn parse<'a>(
        frame: &[u8],
        datagram: &'a [u8],
    ) -> Result<(Header, &'a [u8; PAYLOAD]), Event> {
        let parts = datagram.split_first_chunk().and_then(|(bth, rest)| {
            let (payload, crc) = rest.split_first_chunk()?;
            let covered = Vlan::split(frame).1.get(..FRAME_LEN - CRC_LEN)?;
            Some((bth, payload, <[u8; CRC_LEN]>::try_from(crc).ok()?, covered))
        });
        let (bth, payload, crc, covered) = parts.ok_or(Event::DroppedMalformed)?;
        if crc != roce::invariant_crc(covered) {
            return Err(Event::DroppedDamaged);
        }
        let [opcode, flags, _, _, _, q2, q1, q0, _, p2, p1, p0]: [u8; BTH_LEN] = *bth;
        let opcode = Opcode::from_repr(opcode).filter(|_| flags & PADDING_AND_VERSION == 0);
        let header = Header {
            opcode: opcode.ok_or(Event::DroppedMalformed)?,
            queue_pair: u32::from_be_bytes([0, q2, q1, q0]),
            psn: u32::from_be_bytes([0, p2, p1, p0]),
        };
        Ok((header, payload))
    }

    /// Fills an untagged frame of [`FRAME_LEN`] bytes. Zeros follow fewer than [`WORDS`] words.
    #[inline]
    pub fn write(self, flow: &Flow, words: &[i32], frame: &mut [u8]) {
        let (covered, crc) = frame.split_at_mut(FRAME_LEN - CRC_LEN);
        let (headers, rest) = covered.split_first_chunk_mut().expect("it is that long");
        flow.write_headers(DatagramSum::blank(FRAME_LEN - HEADERS_LEN), headers);
        // No UDP checksum, as from adapters and the Tofino.
        headers[HEADERS_LEN - 2..].fill(0);
        let (bth, payload) = rest.split_at_mut(BTH_LEN);
        let ([_, q2, q1, q0], [_, p2, p1, p0]) =
            (self.queue_pair.to_be_bytes(), self.psn.to_be_bytes());
        let opcode = self.opcode as u8;
        bth.copy_from_slice(&[opcode, MIGRATED, 0xff, 0xff, 0, q2, q1, q0, 0, p2, p1, p0]);
        encode(words, payload);
        crc.copy_from_slice(&roce::invariant_crc(covered));
    }
}

/// Writes `words` to the start of `payload`, and zeros to the rest.
#[inline]
pub fn encode(words: &[i32], payload: &mut [u8]) {
    let (filled, padding) = payload.split_at_mut(size_of_val(words));
    for (bytes, word) in filled.as_chunks_mut().0.iter_mut().zip(words) {
        *bytes = word.to_be_bytes();
    }
    padding.fill(0);
}

/// Reads as many words as both have.
#[inline]
pub fn decode(payload: &[u8], words: &mut [i32]) {
    for (word, bytes) in words.iter_mut().zip(payload.as_chunks().0) {
        *word = i32::from_be_bytes(*bytes);
    }
}
