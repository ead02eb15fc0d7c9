//! When to send the oldest packet again.
//!
//! A sum comes back only after the slowest rank has sent, so a late sum is far more often a slow
//! rank than a lost packet. The timer is therefore patient on a path that has not been losing
//! packets, and follows the round trip closely on one that has.

use std::time::Duration;

use crate::Time;

/// Plain integers, because `Duration`'s arithmetic is a measurable part of a small call.
pub(super) type Nanos = u64;

const MIN_PATIENCE: Nanos = 100_000;
const MAX_PATIENCE: Nanos = 20_000_000;
/// Patience grows by this with each sum, which bounds the cost of rare losses per packet.
const PATIENCE_STEP: Nanos = 1_000;
/// A rank that waits for a busy one asks at least this often, and in the end only this often.
const MAX_INTERVAL: Nanos = 250_000_000;

pub(super) struct Timer {
    round_trip: Nanos,
    variation: Nanos,
    patience: Nanos,
    waiting_since: Time,
    deadline: Time,
}

pub(super) fn between(earlier: Time, later: Time) -> Nanos {
    later.saturating_sub(earlier).as_nanos() as Nanos
}

fn capped(duration: Duration) -> Nanos {
    duration.as_nanos().min(MAX_INTERVAL.into()) as Nanos
}

impl Timer {
    pub fn new(round_trip: Duration) -> Timer {
        let round_trip = capped(round_trip);
        Timer {
            round_trip,
            variation: round_trip / 2,
            patience: MAX_PATIENCE,
            waiting_since: Time::ZERO,
            deadline: Time::ZERO,
        }
    }

    /// Smooths as RFC 6298 does. A caller that looks late for its sum makes a huge sample, so
    /// one sample can only raise the estimate so far.
    pub fn measure(&mut self, sample: Nanos) {
        let sample = sample.min(MAX_INTERVAL.min(4 * self.round_trip + MIN_PATIENCE));
        self.variation = (3 * self.variation + self.round_trip.abs_diff(sample)) / 4;
        self.round_trip = (7 * self.round_trip + sample) / 8;
    }

    /// A sum arrived without our having to repeat its packet.
    pub fn note_sum(&mut self) {
        self.patience = MAX_PATIENCE.min(self.patience + PATIENCE_STEP);
    }

    pub fn note_loss(&mut self) {
        self.patience = MIN_PATIENCE;
    }

    /// The wait for another oldest packet begins.
    pub fn restart(&mut self, now: Time) {
        self.waiting_since = now;
        self.arm(now, 0);
    }

    /// Backs off with the time already waited.
    pub fn note_retransmission(&mut self, now: Time) {
        self.arm(now, between(self.waiting_since, now) / 2);
    }

    fn arm(&mut self, now: Time, at_least: Nanos) {
        // On a steady path the variation decays to nothing, and some margin must remain.
        let margin = (4 * self.variation).max(self.round_trip / 4);
        let timeout = self.patience.max(self.round_trip + margin).max(at_least);
        self.deadline = now + Duration::new(0, timeout.min(MAX_INTERVAL) as u32);
    }

    pub fn deadline(&self) -> Time {
        self.deadline
    }
}
