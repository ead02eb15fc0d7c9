//! The round-trip time, and the retransmission timeout that follows from it.
//!
//! A sum comes back only after the slowest rank has sent, so a late sum is far more often a
//! straggler than a lost packet. The timeout therefore has a high floor on a path that has not
//! been losing packets, and follows the RTT closely on one that has.

use std::time::Duration;

use crate::Time;

/// Plain integers, because `Duration`'s arithmetic is a measurable part of a small call.
pub(super) type Nanos = u64;

/// The range of the timeout's floor.
const MIN_FLOOR: Nanos = 100_000;
const MAX_FLOOR: Nanos = 20_000_000;
/// The floor grows by this with each sum, which bounds the cost of rare losses per packet.
const FLOOR_STEP: Nanos = 1_000;
/// A rank that waits for a busy one asks at least this often, and in the end only this often.
const MAX_TIMEOUT: Nanos = 250_000_000;

#[inline]
pub(super) fn nanos(time: Time) -> Nanos {
    time.as_nanos() as Nanos
}

pub(super) struct RttEstimator {
    smoothed: Nanos,
    variation: Nanos,
}

impl RttEstimator {
    fn new(initial: Duration) -> RttEstimator {
        let smoothed = initial.as_nanos().min(MAX_TIMEOUT.into()) as Nanos;
        RttEstimator {
            smoothed,
            variation: smoothed / 2,
        }
    }

    /// Smooths as RFC 6298 does. A caller that looks late for its sum makes a huge sample, so
    /// one sample can only raise the estimate so far.
    #[inline]
    pub fn update(&mut self, sample: Nanos) {
        let sample = sample.min(MAX_TIMEOUT.min(4 * self.smoothed + MIN_FLOOR));
        self.variation = (3 * self.variation + self.smoothed.abs_diff(sample)) / 4;
        self.smoothed = (7 * self.smoothed + sample) / 8;
    }

    /// On a steady path the variation decays to nothing, and some margin must remain.
    fn upper_bound(&self) -> Nanos {
        self.smoothed + (4 * self.variation).max(self.smoothed / 4)
    }
}

/// When to send the oldest packet again.
pub(super) struct RetransmitTimer {
    pub rtt: RttEstimator,
    floor: Nanos,
    waiting_since: Nanos,
    deadline: Nanos,
}

impl RetransmitTimer {
    pub fn new(initial_rtt: Duration) -> RetransmitTimer {
        RetransmitTimer {
            rtt: RttEstimator::new(initial_rtt),
            floor: MAX_FLOOR,
            waiting_since: 0,
            deadline: 0,
        }
    }

    /// A sum arrived without our having to repeat its packet.
    pub fn note_sum(&mut self) {
        self.floor = MAX_FLOOR.min(self.floor + FLOOR_STEP);
    }

    pub fn note_loss(&mut self) {
        self.floor = MIN_FLOOR;
    }

    /// The wait for another oldest packet begins.
    #[inline]
    pub fn restart(&mut self, now: Nanos) {
        self.waiting_since = now;
        self.arm(now, 0);
    }

    /// Backs off with the time already waited.
    pub fn note_retransmission(&mut self, now: Nanos) {
        self.arm(now, now.saturating_sub(self.waiting_since) / 2);
    }

    fn arm(&mut self, now: Nanos, at_least: Nanos) {
        let timeout = self.floor.max(self.rtt.upper_bound()).max(at_least);
        self.deadline = now + timeout.min(MAX_TIMEOUT);
    }

    pub fn deadline(&self) -> Nanos {
        self.deadline
    }
}
