//! When to send the oldest packet again.
//!
//! A sum comes back only after the slowest rank has sent, so a late sum is far more often a slow
//! rank than a lost packet. The timer is therefore patient on a path that has not been losing
//! packets, and follows the round trip closely on one that has.

use std::time::Duration;

use crate::Time;

const MIN_PATIENCE: Duration = Duration::from_micros(100);
const MAX_PATIENCE: Duration = Duration::from_millis(20);
/// Patience grows by this with each sum, which bounds the cost of rare losses per packet.
const PATIENCE_STEP: Duration = Duration::from_micros(1);
/// A rank that waits for a busy one asks at least this often, and in the end only this often.
const MAX_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Timer {
    round_trip: Duration,
    variation: Duration,
    patience: Duration,
    waiting_since: Time,
    last_sent: Time,
}

impl Timer {
    pub fn new(round_trip: Duration) -> Timer {
        let round_trip = round_trip.min(MAX_INTERVAL);
        Timer {
            round_trip,
            variation: round_trip / 2,
            patience: MAX_PATIENCE,
            waiting_since: Time::ZERO,
            last_sent: Time::ZERO,
        }
    }

    /// Smooths as RFC 6298 does. A caller that looks late for its sum makes a huge sample, so
    /// one sample can only raise the estimate so far.
    pub fn measure(&mut self, sample: Duration) {
        let sample = sample
            .min(4 * self.round_trip + MIN_PATIENCE)
            .min(MAX_INTERVAL);
        self.variation = (3 * self.variation + self.round_trip.abs_diff(sample)) / 4;
        self.round_trip = (7 * self.round_trip + sample) / 8;
    }

    /// A sum arrived; `repaired` says that it took our retransmission to get it.
    pub fn note_sum(&mut self, repaired: bool) {
        self.patience = match repaired {
            true => MIN_PATIENCE,
            false => MAX_PATIENCE.min(self.patience + PATIENCE_STEP),
        };
    }

    /// The wait for another oldest packet begins.
    pub fn restart(&mut self, now: Time) {
        self.waiting_since = now;
        self.last_sent = now;
    }

    pub fn note_retransmission(&mut self, now: Time) {
        self.last_sent = now;
    }

    /// Backs off with the time already waited.
    pub fn deadline(&self) -> Time {
        // On a steady path the variation decays to nothing, and some margin must remain.
        let margin = (4 * self.variation).max(self.round_trip / 4);
        let timeout = self.patience.max(self.round_trip + margin);
        let waited = self.last_sent.saturating_sub(self.waiting_since);
        self.last_sent + timeout.max(waited / 2).min(MAX_INTERVAL)
    }
}
