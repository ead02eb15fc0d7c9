//! Timing the bursts of one polling thread, while some job is timed.

use std::time::Instant;

use wiresum_protocol::switch::{Aggregator, Event};
use wiresum_protocol::wire::data::{Flags, Header, Kind};

use crate::poller::DatagramIo;

/// While a burst is handled it only takes notes, so the logs hold no sum up.
pub struct Stopwatch {
    origin: Instant,
    taken: Vec<Contribution>,
}

struct Contribution {
    datagram: *const u8,
    header: Header,
    made_sum: bool,
}

impl Stopwatch {
    pub fn new(origin: Instant) -> Stopwatch {
        Stopwatch {
            origin,
            taken: Vec::new(),
        }
    }

    #[inline(never)]
    pub fn note(&mut self, datagram: &[u8], event: Event) {
        if matches!(event, Event::Added | Event::Completed)
            && let Some((header, _)) = Header::parse_unchecked(datagram)
            && header.kind == Kind::Contribution
            && header.flags.contains(Flags::TIMED)
        {
            self.taken.push(Contribution {
                datagram: datagram.as_ptr(),
                header,
                made_sum: event == Event::Completed,
            });
        }
    }

    /// Right after the replies have been sent, for a burst that was asked for at `polled`.
    pub fn log(&mut self, polled: Instant, io: &impl DatagramIo, aggregator: &Aggregator) {
        if self.taken.is_empty() {
            return;
        }
        let nanos = |instant: Instant| (instant - self.origin).as_nanos() as u64;
        let departed = nanos(Instant::now());
        for taken in self.taken.drain(..) {
            let arrived = nanos(io.arrival(taken.datagram).unwrap_or(polled));
            aggregator.log(&taken.header, arrived, taken.made_sum.then_some(departed));
        }
    }
}
