//! The round-trip time, and the retransmission timeout that follows from it.
//!
//! A lost tail is probed after two round trips. But a sum comes back only after the slowest rank
//! has sent, so a late one is far more often a straggler than a lost packet. The timeout therefore
//! also outlasts the waits that have lately ended with no loss.

use std::time::Duration;

use crate::Time;

/// Plain integers, because `Duration`'s arithmetic is a measurable part of a small call.
pub(super) type Nanos = u64;

/// What one sample may add to the estimate, beyond a multiple of it.
const MAX_JUMP: Nanos = 100_000;
/// The least timeout until a sum has come. Ranks start apart, and the round trip is so far that of a
/// join, which on a slow link is a fraction of a full packet's.
const FIRST_TIMEOUT: Nanos = 1_000_000;
/// The longest that stragglers put the first probe off.
const MAX_SKEW: Nanos = 20_000_000;
/// Each sum takes this fraction off what they are allowed.
const SKEW_DECAY: Nanos = 256;
/// After a loss that limit grows back by this with each sum, which bounds what losses cost a packet.
const SKEW_STEP: Nanos = 1_000;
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
            variation: smoothed / 4,
        }
    }

    /// Smooths as RFC 6298 does. A caller that looks late for its sum makes a huge sample, so
    /// one sample can only raise the estimate so far.
    #[inline]
    pub fn update(&mut self, sample: Nanos) {
        let sample = sample.min(MAX_TIMEOUT.min(4 * self.smoothed + MAX_JUMP));
        self.variation = (3 * self.variation + self.smoothed.abs_diff(sample)) / 4;
        self.smoothed = (7 * self.smoothed + sample) / 8;
    }

    /// Takes a delay that may include a wait for other ranks. A rank that is never the last has no
    /// other samples.
    #[inline]
    pub fn update_at_most(&mut self, sample: Nanos) {
        if sample < self.smoothed {
            self.update(sample);
        }
    }

    /// Two round trips, or more where they vary widely.
    #[inline]
    fn upper_bound(&self) -> Nanos {
        self.smoothed + (4 * self.variation).max(self.smoothed).max(1)
    }
}

/// When to send the oldest packet again.
pub(super) struct RetransmitTimer {
    pub rtt: RttEstimator,
    /// Twice the longest recent wait that no loss caused, and the limit on that.
    skew: Nanos,
    max_skew: Nanos,
    min_timeout: Nanos,
    waiting_since: Nanos,
    deadline: Nanos,
}

impl RetransmitTimer {
    pub fn new(initial_rtt: Duration) -> RetransmitTimer {
        RetransmitTimer {
            rtt: RttEstimator::new(initial_rtt),
            skew: 0,
            max_skew: MAX_SKEW,
            min_timeout: FIRST_TIMEOUT,
            waiting_since: 0,
            deadline: 0,
        }
    }

    /// A sum has come that no loss held up, at any rank.
    #[inline]
    pub fn note_sum(&mut self, now: Nanos) {
        self.min_timeout = 0;
        self.max_skew = MAX_SKEW.min(self.max_skew + SKEW_STEP);
        let decayed = self.skew - self.skew / SKEW_DECAY;
        self.skew = decayed.max(2 * self.waited(now)).min(self.max_skew);
    }

    pub fn note_loss(&mut self) {
        (self.skew, self.max_skew, self.min_timeout) = (0, 0, 0);
    }

    #[inline]
    fn waited(&self, now: Nanos) -> Nanos {
        now.saturating_sub(self.waiting_since)
    }

    /// The wait for another oldest packet begins.
    #[inline]
    pub fn restart(&mut self, now: Nanos) {
        self.waiting_since = now;
        self.arm(now, 0);
    }

    /// Backs off with the time already waited.
    pub fn note_retransmission(&mut self, now: Nanos) {
        self.arm(now, self.waited(now) / 2);
    }

    /// The switch has our packet, so only its sum can still be lost. On a path that loses none that
    /// is hardly worth asking about.
    pub fn note_straggler(&mut self, now: Nanos) {
        let waited = self.waited(now);
        self.arm(now, (waited / 2).max(self.max_skew.min(8 * waited)));
    }

    #[inline]
    fn arm(&mut self, now: Nanos, at_least: Nanos) {
        let timeout = self.skew.max(self.rtt.upper_bound()).max(at_least);
        self.deadline = now + timeout.clamp(self.min_timeout, MAX_TIMEOUT);
    }

    pub fn deadline(&self) -> Nanos {
        self.deadline
    }
}
