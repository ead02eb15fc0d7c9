//! The payloads that the ranks send, and their sums. They are made once, with their checksums, so
//! that sending one is a copy and checking one a comparison.

use serde::{Deserialize, Serialize};
use wiresum_protocol::encoding::{Op, Reduction, Type};
use wiresum_protocol::wire::checksum::{self, FIELD};
use wiresum_protocol::wire::data::{HEADER_LEN, Header, Kind};
use wiresum_protocol::wire::payload_for_mtu;
use wiresum_protocol::{CallHash, Channel, JobKey, Rank, Seq};

pub(crate) const RANKS: usize = 8;
pub(crate) const PAYLOAD: usize = payload_for_mtu(1500);
pub(crate) const DATAGRAM: usize = HEADER_LEN + PAYLOAD;
/// After so many packets the payloads repeat. It is odd, so a slot never gets the same one twice running.
const PERIOD: usize = 3;

/// What is summed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::EnumString, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Element {
    I32,
    F32,
}

impl Element {
    pub(crate) fn wire_type(self) -> Type {
        match self {
            Element::I32 => Type::I32,
            Element::F32 => Type::F32,
        }
    }

    #[inline(always)]
    pub(crate) fn add(self, a: [u8; 4], b: [u8; 4]) -> [u8; 4] {
        match self {
            Element::I32 => i32::from_le_bytes(a)
                .wrapping_add(i32::from_le_bytes(b))
                .to_le_bytes(),
            Element::F32 => (f32::from_le_bytes(a) + f32::from_le_bytes(b)).to_le_bytes(),
        }
    }

    fn of_random(self, bits: i32) -> [u8; 4] {
        match self {
            Element::I32 => bits.to_le_bytes(),
            Element::F32 => (bits as f32 / 1e6).to_le_bytes(),
        }
    }
}

#[repr(C, align(64))]
pub(crate) struct Payload {
    pub(crate) bytes: [u8; PAYLOAD],
    /// What it adds to a header's checksum, which is linear.
    checksum: u64,
}

impl Payload {
    fn new(word: impl Fn(usize) -> [u8; 4]) -> Payload {
        let bytes = std::array::from_fn(|at| word(at / 4)[at % 4]);
        let checksum = checksum::of(&[0; HEADER_LEN], &bytes);
        Payload { bytes, checksum }
    }

    /// What [`Header::seal`] gives for it.
    #[inline]
    pub(crate) fn seal(&self, header: Header) -> [u8; HEADER_LEN] {
        let mut head = header.seal(&[]);
        add_to_checksum(&mut head, self.checksum);
        head
    }

    #[inline]
    pub(crate) fn write(&self, header: Header, datagram: &mut [u8]) {
        datagram[..HEADER_LEN].copy_from_slice(&self.seal(header));
        datagram[HEADER_LEN..].copy_from_slice(&self.bytes);
    }

    /// Whether `datagram`, which has `header`, is right in every byte.
    #[inline]
    pub(crate) fn is_in(&self, header: Header, datagram: &[u8]) -> bool {
        datagram.split_first_chunk() == Some((&self.seal(header), &self.bytes))
    }
}

#[inline]
pub(crate) fn add_to_checksum(datagram: &mut [u8], more: u64) {
    let field = u64::from_le_bytes(datagram[FIELD].try_into().expect("it has 8 bytes"));
    datagram[FIELD].copy_from_slice(&field.wrapping_add(more).to_le_bytes());
}

pub(crate) struct Pattern {
    pub(crate) element: Element,
    reduction: Reduction,
    /// Each rank's, and then their sum.
    payloads: Vec<[Payload; RANKS + 1]>,
}

impl Pattern {
    pub(crate) fn new(element: Element) -> Pattern {
        let payloads = (0..PERIOD).map(|phase| {
            let word = |rank: usize, at: usize| {
                let CallHash(random) = CallHash(phase as u64).with((at * RANKS + rank) as u64);
                element.of_random(random as i32)
            };
            let sum =
                |at| (1..RANKS).fold(word(0, at), |sum, rank| element.add(sum, word(rank, at)));
            std::array::from_fn(|rank| match rank {
                RANKS => Payload::new(sum),
                _ => Payload::new(|at| word(rank, at)),
            })
        });
        Pattern {
            element,
            reduction: Reduction::new(Op::Sum, element.wire_type()).expect("numbers have sums"),
            payloads: payloads.collect(),
        }
    }

    #[inline]
    pub(crate) fn of(&self, rank: usize, seq: Seq) -> &Payload {
        &self.payloads[seq.0 as usize % PERIOD][rank]
    }

    #[inline]
    pub(crate) fn sum(&self, seq: Seq) -> &Payload {
        self.of(RANKS, seq)
    }

    #[inline]
    pub(crate) fn header(
        &self,
        (job, channel): (JobKey, Channel),
        rank: usize,
        seq: Seq,
    ) -> Header {
        Header {
            reduction: self.reduction,
            channel,
            ..Header::new(Kind::Contribution, job, Rank(rank as u16), seq, 0)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_is_intact_and_every_byte_of_it_is_checked() {
        let (pattern, seq, mut datagram) = (Pattern::new(Element::F32), Seq(77), [0; DATAGRAM]);
        let header = pattern.header((JobKey::default(), Channel(1)), 3, seq);
        let payload = pattern.of(3, seq);
        payload.write(header, &mut datagram);
        assert_eq!(Header::parse(&datagram), Some((header, &payload.bytes[..])));
        assert!(payload.is_in(header, &datagram));
        assert!(!pattern.of(3, seq + 1).is_in(header, &datagram));
        for place in 0..DATAGRAM {
            let mut damaged = datagram;
            damaged[place] ^= 1;
            assert!(!payload.is_in(header, &damaged), "byte {place}");
        }
    }
}
