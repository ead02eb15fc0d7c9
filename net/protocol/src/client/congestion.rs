//! The congestion window: how many of a rank's packets may be without their sums.
//!
//! The window falls at most once a round, which is the time that a packet takes to be answered.
//! A job moves at the pace of its smallest window, so one rank's cut relieves every link.
//!
//! | A round has | The window |
//! |---|---|
//! | our own losses in a row, as when a burst overflows a queue | halves |
//! | any rank's loss behind a queue, on a path that lately overflowed | falls by a quarter |
//! | only slow sums, as the rounds before had | halves |
//! | the same, at a small window | stays, and that delay counts as other people's |
//! | a prompt sum | grows by one, or doubles if no sum would then be slow, and none was lost |
//!
//! Other losses are taken for noise, which sending less would not cure.

use std::time::Duration;

use super::rtt::Nanos;
use crate::Seq;

/// The window before anything is known of the path.
const INITIAL_WINDOW: u32 = 64;
/// Delay cuts the window no further, as later sums must be able to reveal a loss.
const MIN_DELAY_WINDOW: u32 = 8;
const MIN_WINDOW: u32 = 2;
/// A sum is never slow before this. Ranks that share a core keep each other waiting for as long.
const DELAY_TARGET: Nanos = 4_000_000;
/// A delay below this shows no queue: a host takes as long to go through a batch.
const MIN_QUEUE_DELAY: Nanos = 100_000;
/// A late rank delays one window of packets, which can fall into two rounds.
const SLOW_ROUNDS: u32 = 3;
/// This many losses in a row are an overflow.
const RUN: u32 = 3;
/// So are `EXCESS` more than one in `NOISE` packets.
const NOISE: u64 = 20;
const EXCESS: u64 = 10;
/// For how many rounds an overflow is remembered.
const OVERFLOW_MEMORY: u32 = 128;

pub(super) struct CongestionWindow {
    packets: u32,
    window: u32,
    round: Round,
    /// The least delay of the last round.
    delay: Nanos,
    /// The delay of the path without our packets.
    base_delay: Nanos,
    slow_rounds: u32,
    overflow_memory: u32,
    /// The latest loss, and the length of the run that it ends.
    run: (Seq, u32),
    /// The packet by which noise would account for all losses so far.
    noise_horizon: Seq,
    /// Packets before this were sent under a window that has since been cut.
    cut_at: Seq,
    /// The last packet of the latest burst that began with none in flight.
    burst_end: Seq,
}

struct Round {
    /// The sum of this packet, or of a later one, ends it.
    end: Seq,
    least_delay: Nanos,
    /// Endless if a packet may have been lost.
    most_delay: Nanos,
    /// Whether a packet had to wait for room. Other rounds say nothing about the window.
    full: bool,
}

impl Round {
    fn until(end: Seq) -> Round {
        Round {
            end,
            least_delay: Nanos::MAX,
            most_delay: 0,
            full: false,
        }
    }
}

impl CongestionWindow {
    /// The first window already waits behind itself, so `rtt` must come from before it.
    pub fn new(window: u16, rtt: Duration) -> CongestionWindow {
        CongestionWindow {
            packets: INITIAL_WINDOW.min(window.into()),
            window: window.into(),
            round: Round::until(Seq(0)),
            delay: 0,
            base_delay: rtt.as_nanos() as Nanos,
            slow_rounds: 0,
            overflow_memory: 0,
            run: (Seq(0), 0),
            noise_horizon: Seq(0),
            cut_at: Seq(0),
            burst_end: Seq(0),
        }
    }

    pub fn packets(&self) -> u64 {
        self.packets.into()
    }

    /// A packet has to wait for room.
    pub fn note_full(&mut self) {
        self.round.full = true;
    }

    /// Packets up to `last` leave with none in flight. Only the last shows the queue that they
    /// make.
    pub fn note_burst(&mut self, last: Seq) {
        self.burst_end = last;
    }

    /// A sum has overtaken another, which may turn out to be lost.
    pub fn note_disorder(&mut self) {
        self.round.most_delay = Nanos::MAX;
    }

    /// The sum of `seq` came `delay` after its only transmission. `next` is the first unsent.
    #[inline]
    pub fn note_delay(&mut self, seq: Seq, delay: Nanos, next: Seq) {
        self.base_delay = self.base_delay.min(delay);
        if seq < self.burst_end {
            return;
        }
        self.round.least_delay = self.round.least_delay.min(delay);
        self.round.most_delay = self.round.most_delay.max(delay);
        if seq >= self.round.end {
            let round = std::mem::replace(&mut self.round, Round::until(next));
            self.delay = round.least_delay;
            if round.full {
                self.adapt(round.most_delay, next);
            }
        }
    }

    /// Past `least`, and well past the delay of the path. Half of that limit is less than
    /// `base_delay`, so a cut shows if `base_delay` is too high.
    fn limit(&self, least: Nanos) -> Nanos {
        least.max(self.base_delay.saturating_add(self.base_delay / 2))
    }

    fn adapt(&mut self, most_delay: Nanos, next: Seq) {
        self.overflow_memory = self.overflow_memory.saturating_sub(1);
        let limit = self.limit(DELAY_TARGET);
        if self.delay <= limit {
            self.slow_rounds = 0;
            let doubled = most_delay.saturating_add(most_delay.saturating_sub(self.base_delay));
            let free = self.overflow_memory == 0 && doubled <= limit;
            return self.set(self.packets + if free { self.packets } else { 1 });
        }
        self.slow_rounds += 1;
        if self.slow_rounds < SLOW_ROUNDS {
            return;
        }
        self.slow_rounds = 0;
        if self.packets > MIN_DELAY_WINDOW {
            self.cut(MIN_DELAY_WINDOW.max(self.packets / 2), next);
        } else {
            // To go on yielding would hand the link to whoever fills its queue.
            self.base_delay = self.delay;
        }
    }

    /// It took our repeat to get the sum of `seq`.
    pub fn note_loss(&mut self, seq: Seq, next: Seq) {
        let (latest, length) = self.run;
        self.run = (seq, if seq == latest + 1 { length + 1 } else { 1 });
        let limit = seq + EXCESS * NOISE;
        self.noise_horizon = limit.min(self.noise_horizon.max(seq) + NOISE);
        let overflowed = self.run.1 >= RUN;
        if overflowed || self.noise_horizon == limit {
            self.overflow_memory = OVERFLOW_MEMORY;
        }
        if overflowed && seq >= self.cut_at {
            self.cut(self.packets / 2, next);
        }
    }

    /// Later sums have come without that of `seq`. It takes another round to learn whose loss
    /// that was, which is too long to go on filling a queue.
    pub fn note_gap(&mut self, seq: Seq, next: Seq) {
        if seq >= self.cut_at
            && self.overflow_memory > 0
            && self.delay > self.limit(MIN_QUEUE_DELAY)
        {
            self.cut(3 * self.packets / 4, next);
        }
    }

    fn cut(&mut self, packets: u32, next: Seq) {
        self.set(packets);
        (self.cut_at, self.round) = (next, Round::until(next));
    }

    fn set(&mut self, packets: u32) {
        self.packets = packets.max(MIN_WINDOW).min(self.window);
    }
}
