//! The precision in which features are held.

use std::fmt;
use std::str::FromStr;

/// The bits of one feature value: 1 to 8, or 32 for values as they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Bits(u8);

impl Bits {
    /// 32-bit floats.
    pub const FULL: Bits = Bits(32);

    /// `None` unless `bits` is 1 to 8, or 32.
    pub fn new(bits: u32) -> Option<Bits> {
        matches!(bits, 1..=8 | 32).then_some(Bits(bits as u8))
    }

    /// 1 to 8 bits, in that order.
    pub fn reduced() -> impl Iterator<Item = Bits> {
        (1..=8).map(Bits)
    }

    /// The number of bits.
    pub fn get(self) -> usize {
        self.0.into()
    }

    /// The highest code of a reduced precision.
    pub(crate) fn top(self) -> u8 {
        u8::MAX >> (8 - self.0)
    }
}

impl Default for Bits {
    fn default() -> Bits {
        Bits::FULL
    }
}

impl FromStr for Bits {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Bits, Self::Err> {
        let bits = text.parse().ok().and_then(Bits::new);
        bits.ok_or("give 1 to 8, or 32 for the features as they are")
    }
}

impl fmt::Display for Bits {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
