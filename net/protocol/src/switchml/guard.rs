//! How a rank notices a sum that holds the wrong packets, with no help from the switch.
//!
//! All ranks derive the same number from their calls so far and the packet's place. They put it
//! where a packet has room to spare, and know what the switch must make of it:
//!
//! - The exponents carry a byte and its complement. Both maxima come back unchanged only if every
//!   packet in the sum had that byte.
//! - The last word, if the call leaves it free, carries a number that depends on the rank too. Its
//!   sum also shows a packet that was added twice.

use crate::{CallHash, Rank, Seq};

#[derive(Clone, Copy)]
pub(super) struct Guard(u64);

impl Guard {
    #[inline]
    pub fn new(history: CallHash, seq: Seq) -> Guard {
        Guard(history.with(seq.0).0)
    }

    #[inline]
    pub fn exponents(self) -> [i8; 2] {
        [self.0 as i8, !self.0 as i8]
    }

    /// An odd number, times a power of two of the rank's own.
    #[inline]
    pub fn word(self, rank: Rank) -> u32 {
        self.odd() << rank.0
    }

    /// The sum of [`Guard::word`] over all ranks.
    #[inline]
    pub fn total(self, ranks: usize) -> u32 {
        self.odd().wrapping_mul(u32::MAX >> (32 - ranks))
    }

    fn odd(self) -> u32 {
        (self.0 >> 32) as u32 | 1
    }
}
