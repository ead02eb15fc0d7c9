//! The load generator: it keeps every rank's window full, and checks every word that comes back.
//!
//! It needs nothing but its ports, and a [`Load`] and a [`RoundStats`] can be serialised, so it can run
//! in another process.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use wiresum_protocol::client::Socket;
use wiresum_protocol::wire::Received;
use wiresum_protocol::wire::data::{Header, Kind};
use wiresum_protocol::{Channel, JobKey, Seq, Time};

use crate::members::{Job, Member, Ports, Rank};
use crate::pattern::{DATAGRAM, Element, Pattern, RANKS};
use crate::{Error, cpu};

/// Untimed, from the first result on.
const WARM_UP: Duration = Duration::from_millis(50);
const FIRST_RESULT_LIMIT: Duration = Duration::from_secs(10);
/// A rank whose window has not moved for this long sends all that is unanswered again.
const TIMEOUT: Duration = Duration::from_millis(10);
/// The widest that the ranks ask for.
const WINDOW: u16 = 64;

/// One round's work.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Load {
    pub(crate) target: Target,
    pub(crate) element: Element,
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
    let (pattern, origin) = (Pattern::new(load.element), Instant::now());
    let (window, members) = match load.target {
        Target::Engine => {
            let job = Job::join(ports, origin, (1, WINDOW))?;
            (job.window, job.members.map(Some))
        }
        Target::Forwarder { window } => (window, [const { None }; RANKS]),
    };
    let mut members = members.into_iter().enumerate();
    let senders = std::array::from_fn(|_| {
        let (rank, member) = members.next().expect("there is one for each rank");
        Sender::new(&pattern, rank, member, window)
    });
    let mut round = Round {
        ports,
        origin,
        senders,
    };
    let stats = round.measure(load.span);
    let members = round.senders.iter_mut().filter_map(|it| it.member.as_mut());
    members.for_each(|member| member.leave(origin.elapsed()));
    round.ports.step(origin.elapsed(), &mut round.senders);
    stats.map(|stats| RoundStats { window, ..stats })
}

/// One rank's packets, in a fixed window. A real rank's work would make it the limit.
struct Sender<'a> {
    pattern: &'a Pattern,
    rank: usize,
    /// A forwarder has no job, and its answer is the packet itself.
    member: Option<Member>,
    job: JobKey,
    /// The first packet that is unanswered, and the first that is unsent.
    base: Seq,
    next: Seq,
    /// By `seq` modulo the window.
    is_answered: Vec<bool>,
    moved_at: Time,
    retransmits: u64,
    first_wrong: Option<Seq>,
}

impl<'a> Sender<'a> {
    fn new(pattern: &'a Pattern, rank: usize, member: Option<Member>, window: u16) -> Sender<'a> {
        Sender {
            pattern,
            rank,
            job: member.as_ref().map_or(JobKey::default(), |it| it.job),
            member,
            base: Seq(0),
            next: Seq(0),
            is_answered: vec![false; window.into()],
            moved_at: Time::ZERO,
            retransmits: 0,
            first_wrong: None,
        }
    }

    #[inline]
    fn place(&self, seq: Seq) -> usize {
        seq.0 as usize & (self.is_answered.len() - 1)
    }

    #[inline]
    fn send(&self, seq: Seq, socket: &mut impl Socket) {
        let header = self.pattern.header((self.job, Channel(0)), self.rank, seq);
        let payload = self.pattern.of(self.rank, seq);
        socket.send_with(DATAGRAM, |datagram| payload.write(header, datagram));
    }
}

impl Rank for Sender<'_> {
    #[inline]
    fn handle(&mut self, now: Time, datagram: Received) {
        let header = Header::parse_unchecked(datagram.bytes).map(|(header, _)| header);
        let (header, expected) = match (header.filter(|it| it.job == self.job), &mut self.member) {
            (Some(it), Some(_)) if matches!(it.kind, Kind::Sum | Kind::SumAgain) => {
                (it, self.pattern.sum(it.seq))
            }
            (Some(it), None) => (it, self.pattern.of(self.rank, it.seq)),
            (_, member) => return member.iter_mut().for_each(|it| it.handle(now, datagram)),
        };
        if !expected.is_in(header, datagram.bytes) {
            self.first_wrong.get_or_insert(header.seq);
        } else if (self.base..self.next).contains(&header.seq) {
            let place = self.place(header.seq);
            self.is_answered[place] = true;
        }
    }

    #[inline]
    fn poll(&mut self, now: Time, socket: &mut impl Socket) {
        loop {
            let place = self.place(self.base);
            if !std::mem::take(&mut self.is_answered[place]) {
                break;
            }
            (self.base, self.moved_at) = (self.base + 1, now);
        }
        if now > self.moved_at + TIMEOUT {
            self.moved_at = now;
            for seq in (self.base.0..self.next.0).map(Seq) {
                if !self.is_answered[self.place(seq)] {
                    self.retransmits += 1;
                    self.send(seq, socket);
                }
            }
        }
        while self.next < self.base + self.is_answered.len() as u64 {
            self.send(self.next, socket);
            self.next = self.next + 1;
        }
        socket.flush();
        self.member.iter_mut().for_each(|it| it.poll(now, socket));
    }
}

struct Round<'a, P> {
    ports: &'a mut P,
    origin: Instant,
    senders: [Sender<'a>; RANKS],
}

impl<P: Ports> Round<'_, P> {
    fn measure(&mut self, span: Duration) -> Result<RoundStats, Error> {
        let limit = self.origin.elapsed() + FIRST_RESULT_LIMIT;
        while self.exchange(WARM_UP)?.packets == 0 {
            if self.origin.elapsed() > limit {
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
        let (before, start) = (self.totals()?, self.origin.elapsed());
        let (mut now, end, mut waiting) = (start, start + span, Duration::ZERO);
        while now < end {
            let received = self.ports.step(now, &mut self.senders);
            let last = std::mem::replace(&mut now, self.origin.elapsed());
            if !received {
                waiting += now - last;
            }
        }
        let after = self.totals()?;
        Ok(RoundStats {
            packets: after.packets - before.packets,
            retransmits: after.retransmits - before.retransmits,
            wall: now - start,
            waiting,
            ..RoundStats::default()
        })
    }

    /// The counts since the start, unless a result was wrong.
    fn totals(&self) -> Result<RoundStats, Error> {
        let mut totals = RoundStats::default();
        for (rank, sender) in self.senders.iter().enumerate() {
            if let Some(Seq(seq)) = sender.first_wrong {
                return Err(Error::WrongResult(format!("packet {seq} of rank {rank}")));
            }
            totals.packets += sender.base.0;
            totals.retransmits += sender.retransmits;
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
            element: Element::I32,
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
