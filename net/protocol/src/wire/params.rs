//! A job's parameters.

use super::{MAX_PAYLOAD, PAYLOAD_UNIT};
use crate::{MAX_CHANNELS, MAX_WINDOW, MAX_WORLD, RankSet, Seq};

/// The sizes that a job fixes when it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JobParams {
    pub ranks: u16,
    /// In a rank's offer, 0 leaves the choice to the switch.
    pub channels: u8,
    /// W: packets in flight per rank and channel. A power of two.
    pub window: u16,
    /// The most bytes of numbers in one packet. A multiple of [`PAYLOAD_UNIT`].
    pub payload: u16,
}

impl JobParams {
    pub fn is_valid(self) -> bool {
        let payload = usize::from(self.payload);
        (1..=MAX_WORLD).contains(&usize::from(self.ranks))
            && (1..=MAX_CHANNELS).contains(&self.channels)
            && self.window.is_power_of_two()
            && self.window <= MAX_WINDOW
            && (1..=MAX_PAYLOAD).contains(&payload)
            && payload.is_multiple_of(PAYLOAD_UNIT)
    }

    pub fn is_valid_offer(self) -> bool {
        let channels = self.channels.max(1);
        JobParams { channels, ..self }.is_valid()
    }

    /// Of each channel: 2W. With W slots a lost result could be overwritten before it is sent again.
    #[inline]
    pub fn slots(self) -> u64 {
        2 * u64::from(self.window)
    }

    #[inline]
    pub fn slot_of(self, seq: Seq) -> usize {
        (seq.0 & (self.slots() - 1)) as usize
    }

    #[inline]
    pub fn everyone(self) -> RankSet {
        RankSet::first(self.ranks)
    }
}
