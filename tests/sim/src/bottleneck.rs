//! Links with a rate, and a queue that drops what does not fit, and may mark before that.

use std::time::Duration;

use wiresum_protocol::Time;

/// The longest frame on Ethernet.
pub(crate) const FRAME: usize = 1514;

/// The limit on the links between processes and their switches, each way.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Bottleneck {
    pub bits_per_second: u64,
    /// How many of the longest frames can wait.
    pub queue: usize,
    /// A packet that allows it is marked if it finds more of them waiting than this.
    pub marks_above: Option<usize>,
    /// The limit is on each switch's one link, and not on each process's.
    pub shared: bool,
    /// A TCP stream runs all the time on the first of these links, towards the switch.
    pub stream: bool,
}

impl Bottleneck {
    /// A link for each process, with no other traffic.
    pub fn new(bits_per_second: u64, queue: usize) -> Bottleneck {
        Bottleneck {
            bits_per_second,
            queue,
            marks_above: None,
            shared: false,
            stream: false,
        }
    }

    fn time_for(&self, bytes: usize) -> Duration {
        Duration::from_nanos(8_000_000_000 * bytes as u64 / self.bits_per_second)
    }
}

/// What data packets met at the bottlenecks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    pub passed: u64,
    pub dropped: u64,
    pub marked: u64,
    /// The time that those that passed spent there, in all.
    pub waited: Duration,
    /// The frames of the stream that passed between the first data packet and the last.
    pub streamed: u64,
}

/// One direction of a link.
pub(crate) struct Queue {
    pub link: Bottleneck,
    pub empty_at: Time,
}

impl Queue {
    pub fn is_congested(&self, now: Time) -> bool {
        let is_past = |frames| self.empty_at > now + self.link.time_for(frames * FRAME);
        self.link.marks_above.is_some_and(is_past)
    }

    /// How long after `now` a frame has left, unless it is dropped.
    pub fn pass(&mut self, now: Time, bytes: usize) -> Option<Duration> {
        let wait = self.empty_at.saturating_sub(now) + self.link.time_for(bytes);
        (wait <= self.link.time_for(self.link.queue * FRAME)).then(|| {
            self.empty_at = now + wait;
            wait
        })
    }
}
