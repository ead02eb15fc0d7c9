//! The load generator: it keeps every rank's window full, and checks every word that comes back.
//!
//! It needs nothing but its ports, and a [`Load`] and a [`RoundStats`] can be serialised, so it can run
//! in another process.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wiresum_protocol::client::{CallId, Handshake, NativeHandshake};
use wiresum_protocol::encoding::Stream;
use wiresum_protocol::{BASIC_WINDOW, Seq};

use crate::echo::EchoHandshake;
use crate::members::{Job, Ports};
use crate::pattern::{PAYLOAD, Pattern, RANKS, WORDS};
use crate::{Error, cpu};

/// Untimed, from the first result on.
const WARM_UP: Duration = Duration::from_millis(50);
const FIRST_RESULT_LIMIT: Duration = Duration::from_secs(10);
/// Each rank makes one call, which no round is long enough to finish.
const CALL_WORDS: usize = usize::MAX / PAYLOAD * WORDS;

/// One round's work.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Load {
    pub(crate) target: Target,
    pub(crate) span: Duration,
}

/// What is at the other end of the ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Target {
    /// The ranks join a job, and each gets each sum.
    Engine,
    /// Each packet comes back, with its addresses swapped or not.
    Forwarder { window: u16 },
}

/// What happened in the timed part of a round.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RoundStats {
    /// Results that were checked. Each answers one packet of one rank.
    pub(crate) packets: u64,
    pub(crate) retransmits: u64,
    pub(crate) window: u16,
    pub(crate) wall: Duration,
    /// Of all the machine's cores together.
    pub(crate) cpu: Duration,
    /// The part of `wall` in which the generator had nothing to do.
    pub(crate) waiting: Duration,
}

/// Runs one round on the calling thread, which should have a core of its own.
pub(crate) fn run<P: Ports>(ports: &mut P, load: Load) -> Result<RoundStats, Error> {
    match load.target {
        Target::Engine => {
            let job = Job::<P, NativeHandshake>::join(ports, BASIC_WINDOW)?;
            Round::start(job, |_| Pattern::total()).run(load.span)
        }
        Target::Forwarder { window } => {
            let job = Job::<P, EchoHandshake>::join(ports, window)?;
            Round::start(job, Pattern::of).run(load.span)
        }
    }
}

/// One rank's call.
struct CheckedStream {
    sent: Pattern,
    expected: Pattern,
    results: Arc<Results>,
}

#[derive(Default)]
struct Results {
    checked: AtomicU64,
    first_wrong: OnceLock<Seq>,
}

impl Stream for CheckedStream {
    fn encode(&self, offset: usize, out: &mut [u8]) {
        self.sent.write(Seq((offset / PAYLOAD) as u64), out);
    }

    fn decode(&mut self, offset: usize, sum: &[u8]) {
        let seq = Seq((offset / PAYLOAD) as u64);
        if !self.expected.matches(seq, sum) {
            let _ = self.results.first_wrong.set(seq);
        }
        // Sums come in order, which saves a locked addition.
        self.results.checked.store(seq.0 + 1, Ordering::Relaxed);
    }
}

struct Round<'a, P, H: Handshake> {
    job: Job<'a, P, H>,
    calls: [(CallId, Arc<Results>); RANKS],
}

impl<'a, P: Ports, H: Handshake> Round<'a, P, H> {
    fn start(mut job: Job<'a, P, H>, expected: fn(usize) -> Pattern) -> Self {
        let calls = std::array::from_fn(|rank| {
            let results = Arc::default();
            let stream = Box::new(CheckedStream {
                sent: Pattern::of(rank),
                expected: expected(rank),
                results: Arc::clone(&results),
            });
            let calls = job.members[rank].calls();
            (calls.start_stream(CALL_WORDS, stream), results)
        });
        Round { job, calls }
    }

    fn run(mut self, span: Duration) -> Result<RoundStats, Error> {
        let stats = self.measure(span);
        self.job.leave();
        stats
    }

    fn measure(&mut self, span: Duration) -> Result<RoundStats, Error> {
        let limit = self.job.now() + FIRST_RESULT_LIMIT;
        while self.exchange(WARM_UP)?.packets == 0 {
            if self.job.now() > limit {
                return Err(Error::NoResult);
            }
        }
        self.exchange(WARM_UP)?;
        let cpu = cpu::machine_time()?;
        let stats = self.exchange(span)?;
        let cpu = cpu::machine_time()?.saturating_sub(cpu);
        Ok(RoundStats { cpu, ..stats })
    }

    /// Drives the ranks for `span`, and reads the clock once a burst. It leaves `cpu` at zero.
    fn exchange(&mut self, span: Duration) -> Result<RoundStats, Error> {
        let (before, start) = (self.totals()?, self.job.now());
        let (mut now, end, mut waiting) = (start, start + span, Duration::ZERO);
        while now < end {
            let received = self.job.step(now);
            let last = std::mem::replace(&mut now, self.job.now());
            if !received {
                waiting += now - last;
            }
        }
        let after = self.totals()?;
        Ok(RoundStats {
            packets: after.packets - before.packets,
            retransmits: after.retransmits - before.retransmits,
            window: self.job.window,
            wall: now - start,
            cpu: Duration::ZERO,
            waiting,
        })
    }

    /// The counts since the start, unless a result was wrong or a call has failed.
    fn totals(&mut self) -> Result<RoundStats, Error> {
        let mut totals = RoundStats::default();
        for (rank, (id, results)) in self.calls.iter().enumerate() {
            if let Some(Seq(seq)) = results.first_wrong.get() {
                return Err(Error::WrongResult(format!("packet {seq} of rank {rank}")));
            }
            let calls = self.job.members[rank].calls();
            calls.take(*id, &mut [])?;
            totals.packets += results.checked.load(Ordering::Relaxed);
            totals.retransmits += calls.stats().retransmits;
        }
        Ok(totals)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use wiresum_netio::{FramePorts, FrameSender};

    use wiresum_protocol::wire::checksum;
    use wiresum_protocol::wire::frame::HEADERS_LEN;

    use super::*;
    use crate::feed::flows;
    use crate::frames::SharedPort;

    /// A forwarder that passes each frame to a fault, with its number. An empty frame is lost.
    struct Reflector {
        frames: VecDeque<Vec<u8>>,
        sent: usize,
        fault: fn(usize, &mut Vec<u8>),
    }

    impl FrameSender for Reflector {
        fn send_with(&mut self, _: u8, len: usize, fill: impl FnOnce(&mut [u8])) {
            let mut frame = vec![0; len];
            fill(&mut frame);
            (self.fault)(self.sent, &mut frame);
            self.sent += 1;
            self.frames.push_back(frame);
        }

        fn flush(&mut self) {}
    }

    impl FramePorts for Reflector {
        type Sender = Reflector;

        fn receive(&mut self, mut visit: impl FnMut(u8, &[u8], &mut Reflector)) -> usize {
            let frame = self.frames.pop_front();
            frame.map(|frame| visit(0, &frame, self)).iter().count()
        }

        fn sender(&mut self) -> &mut Reflector {
            self
        }

        fn sleep(&mut self, _: Duration, _: bool) {}
    }

    fn run_with(fault: fn(usize, &mut Vec<u8>)) -> Result<RoundStats, Error> {
        let mut reflector = Reflector {
            frames: VecDeque::new(),
            sent: 0,
            fault,
        };
        let load = Load {
            target: Target::Forwarder { window: 2 },
            span: Duration::from_millis(300),
        };
        run(&mut SharedPort(&mut reflector, flows()), load)
    }

    #[test]
    fn one_wrong_bit_in_one_result_fails_the_round() {
        let outcome = run_with(|sent, frame| {
            *frame.last_mut().unwrap() ^= u8::from(sent == 40);
            checksum::seal(&mut frame[HEADERS_LEN..]);
        });
        assert!(matches!(outcome, Err(Error::WrongResult(_))), "{outcome:?}");
    }

    #[test]
    fn lost_packets_are_sent_again_and_counted() {
        let stats = run_with(|sent, frame| frame.retain(|_| sent % 5 != 0)).unwrap();
        assert!(stats.retransmits > 0 && stats.packets > 0, "{stats:?}");
    }
}
