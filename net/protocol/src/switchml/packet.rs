//! SwitchML's one packet: a header of 10 bytes, and 64 or 256 big-endian words.

use super::SLOTS;

pub const HEADER_LEN: usize = 10;
pub const MAX_PAYLOAD: usize = Size::Large.bytes();

/// The high four bits of the first byte. The P4 program writes them and never reads them.
const MESSAGE_TYPE: u8 = 1 << 4;
const SIZE_BITS: u8 = 0b111;
const SET_BIT: u16 = 1 << 15;

/// The two payload sizes that the P4 program takes, by their numbers on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Small = 1,
    /// A Tofino takes it only with its four pipes folded into one.
    Large = 3,
}

impl Size {
    pub const fn bytes(self) -> usize {
        128 << self as usize
    }

    /// The smallest that has room for `len` bytes, or else the largest.
    pub(super) fn holding(len: usize) -> Size {
        match len <= Size::Small.bytes() {
            true => Size::Small,
            false => Size::Large,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub size: Size,
    /// This and `id` mean nothing to the switch. A reply has those of the packet that caused it.
    pub call: u8,
    pub id: u32,
    /// Below [`SLOTS`].
    pub slot: u16,
    /// Which of the slot's two sets.
    pub set: bool,
    /// A reply has the largest of each.
    pub exponents: [i8; 2],
}

impl Header {
    /// The payload has the length of the header's size.
    #[inline]
    pub fn parse(datagram: &[u8]) -> Option<(Header, &[u8])> {
        let (&[kind, call, a, b, c, d, high, low, e0, e1], payload) =
            datagram.split_first_chunk::<HEADER_LEN>()?;
        let size = [Size::Small, Size::Large]
            .into_iter()
            .find(|&size| size as u8 == kind & SIZE_BITS && size.bytes() == payload.len())?;
        let index = u16::from_be_bytes([high, low]);
        let header = Header {
            size,
            call,
            id: u32::from_le_bytes([a, b, c, d]),
            slot: index & !SET_BIT,
            set: index & SET_BIT != 0,
            exponents: [e0 as i8, e1 as i8],
        };
        (usize::from(header.slot) < SLOTS).then_some((header, payload))
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; HEADER_LEN] {
        let kind = MESSAGE_TYPE | self.size as u8;
        let [a, b, c, d] = self.id.to_le_bytes();
        let [high, low] = (self.slot | if self.set { SET_BIT } else { 0 }).to_be_bytes();
        let [e0, e1] = self.exponents.map(|exponent| exponent as u8);
        [kind, self.call, a, b, c, d, high, low, e0, e1]
    }
}
