//! What a poller does when there is nothing to read: spin, yield or sleep.
//!
//! Spinning is fastest on a core of one's own, yielding among pollers that share a core, and
//! sleeping beside a process that never yields. What comes of yielding tells these cases apart.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

/// A wait that has lasted this long gains little from polling.
const POLL_FOR: Duration = Duration::from_millis(2);
/// How long a poller that seems alone spins before it yields its core.
const SPIN_FOR: Duration = Duration::from_micros(20);
/// A round trip on a fast network takes less than this.
const SHORT_WAIT: Duration = Duration::from_micros(50);
/// The core counts as shared until this many yields in a row have run no other thread.
const SHARED_FOR: u32 = 64;
/// A yield that takes longer than this gave away a whole time slice.
const STARVED: Duration = Duration::from_micros(700);
/// After losing this much time to such yields in one period, sleep instead for a period.
const STARVED_LIMIT: Duration = Duration::from_millis(20);
const PERIOD: Duration = Duration::from_millis(50);

pub struct IdleStrategy {
    poll_for: Duration,
    waiting_since: Option<Instant>,
    last_was_short: bool,
    spin_until: Instant,
    shared: u32,
    switches: libc::c_long,
    period_start: Instant,
    starved: Duration,
    sleep_until: Instant,
}

impl Default for IdleStrategy {
    fn default() -> IdleStrategy {
        let now = Instant::now();
        IdleStrategy {
            poll_for: POLL_FOR,
            waiting_since: None,
            last_was_short: false,
            spin_until: now,
            shared: SHARED_FOR,
            switches: involuntary_switches(),
            period_start: now,
            starved: Duration::ZERO,
            sleep_until: now,
        }
    }
}

impl IdleStrategy {
    /// For waits that are not worth a moment's polling.
    pub fn never_polling() -> IdleStrategy {
        IdleStrategy {
            poll_for: Duration::ZERO,
            ..IdleStrategy::default()
        }
    }

    /// There was work, so the next wait is a new one.
    pub fn reset(&mut self, now: Instant) {
        if let Some(since) = self.waiting_since.take() {
            self.last_was_short = now < since + SHORT_WAIT;
        }
    }

    /// Whether a wait that starts now will likely be short, on a core that nobody else wants.
    /// The caller may then pass it in any way that it likes.
    pub fn starts_short_wait(&mut self, now: Instant) -> bool {
        let short = self.waiting_since.is_none() && self.last_was_short && self.shared == 0;
        if short {
            (self.waiting_since, self.spin_until) = (Some(now), now + SPIN_FOR);
        }
        short
    }

    /// Passes a little time. Returns true if the caller should sleep instead of polling again.
    #[must_use]
    pub fn pause(&mut self, now: Instant) -> bool {
        let since = *self.waiting_since.get_or_insert_with(|| {
            self.spin_until = now + SPIN_FOR;
            now
        });
        if now < self.sleep_until || now >= since + self.poll_for {
            return true;
        }
        if self.shared > 0 || now >= self.spin_until {
            self.yield_core();
        }
        false
    }

    fn yield_core(&mut self) {
        let before = Instant::now();
        std::thread::yield_now();
        let after = Instant::now();
        let took = after - before;
        self.spin_until = after + SPIN_FOR;
        self.shared = self.shared.saturating_sub(1);
        if self.shared == 0 {
            let switches = involuntary_switches();
            if std::mem::replace(&mut self.switches, switches) != switches {
                self.shared = SHARED_FOR;
            }
        }
        if took > STARVED {
            if before > self.period_start + PERIOD {
                (self.period_start, self.starved) = (before, Duration::ZERO);
            }
            self.starved += took;
            if self.starved > STARVED_LIMIT {
                self.sleep_until = after + 10 * PERIOD;
            }
        }
    }
}

/// How often another thread has run in place of this one. A yield's duration cannot tell: one that
/// runs nobody takes as long on some machines as two switches do on others.
fn involuntary_switches() -> libc::c_long {
    // SAFETY: the structure holds only integers, and outlives the call that fills it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage.ru_nivcsw
    }
}

/// Sleeps until one of `sources` can be read, `limit` passes or a signal comes.
pub fn sleep_until_readable(sources: &[impl AsFd], limit: Duration) {
    let limit = Timespec {
        tv_sec: limit.as_secs() as _,
        tv_nsec: limit.subsec_nanos() as _,
    };
    // Whatever ended the sleep, the caller polls again.
    let _ = match sources {
        [only] => rustix::event::poll(&mut [PollFd::new(only, PollFlags::IN)], Some(&limit)),
        [one, other] => {
            let mut both = [one, other].map(|fd| PollFd::new(fd, PollFlags::IN));
            rustix::event::poll(&mut both, Some(&limit))
        }
        _ => {
            let mut all = Vec::from_iter(sources.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
            rustix::event::poll(&mut all, Some(&limit))
        }
    };
}
