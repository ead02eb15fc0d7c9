//! The load generator: it keeps every rank's window full, and checks every word that comes back.
//!
//! It needs nothing but its ports, and a [`Load`] and a [`RoundStats`] can be serialised, so it can run
//! in another process.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use wiresum_netio::{FramePorts, FrameSender};
use wiresum_protocol::client::Outbox;
use wiresum_protocol::wire::data::{HEADER_LEN, Header, Kind};
use wiresum_protocol::wire::frame::Flow;
use wiresum_protocol::{JobKey, Rank, Seq, Token};

use crate::members::{self, Flows, RankPort};
use crate::pattern::Pattern;
use crate::{Error, PAYLOAD, RANKS, cpu};

/// Untimed, from the first result on.
const WARM_UP: Duration = Duration::from_millis(50);
/// A packet that is unanswered at two checks this far apart is sent again.
const RETRANSMIT_TIMEOUT: Duration = Duration::from_millis(20);
const FIRST_RESULT_LIMIT: Duration = Duration::from_secs(10);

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
pub(crate) fn run(
    ports: &mut impl FramePorts,
    flows: &Flows,
    load: Load,
) -> Result<RoundStats, Error> {
    let (members, job, window) = match load.target {
        Target::Engine => {
            let members = members::join(ports, flows)?;
            let (job, window) = (members[0].job, members[0].params.window);
            (members, job, window)
        }
        Target::Forwarder { window } => {
            let job = JobKey {
                token: Token(members::random()?),
                ..JobKey::default()
            };
            (Vec::new(), job, window)
        }
    };
    let mut ranks = Ranks::new(flows, job, window, load.target);
    let stats = ranks.measure(ports, load.span);
    members::leave(ports.sender(), flows, &members);
    stats
}

/// A place in a rank's window.
#[derive(Clone, Copy)]
struct InFlight {
    seq: Seq,
    /// It was unanswered at the last check.
    overdue: bool,
}

struct Ranks<'a> {
    flows: &'a Flows,
    job: JobKey,
    window: u16,
    target: Target,
    patterns: [Pattern; RANKS],
    total: Pattern,
    /// By rank, and then by `seq` modulo the window.
    in_flight: [Vec<InFlight>; RANKS],
    stats: RoundStats,
    wrong: Option<(usize, Seq)>,
}

impl Ranks<'_> {
    fn new(flows: &Flows, job: JobKey, window: u16, target: Target) -> Ranks<'_> {
        // The first check sends these.
        let unsent = |seq| InFlight {
            seq: Seq(seq),
            overdue: true,
        };
        Ranks {
            flows,
            job,
            window,
            target,
            patterns: std::array::from_fn(Pattern::of),
            total: Pattern::total(),
            in_flight: std::array::from_fn(|_| (0..window.into()).map(unsent).collect()),
            stats: RoundStats::default(),
            wrong: None,
        }
    }

    fn measure(
        &mut self,
        ports: &mut impl FramePorts,
        span: Duration,
    ) -> Result<RoundStats, Error> {
        let start = Instant::now();
        while self.stats.packets == 0 {
            if start.elapsed() > FIRST_RESULT_LIMIT {
                return Err(Error::NoResult);
            }
            self.retransmit_overdue(ports.sender());
            self.exchange(ports, RETRANSMIT_TIMEOUT)?;
        }
        self.exchange(ports, WARM_UP)?;
        self.stats = RoundStats::default();
        let (cpu, start) = (cpu::machine_time()?, Instant::now());
        self.exchange(ports, span)?;
        Ok(RoundStats {
            wall: start.elapsed(),
            cpu: cpu::machine_time()?.saturating_sub(cpu),
            window: self.window,
            ..self.stats
        })
    }

    fn exchange(&mut self, ports: &mut impl FramePorts, span: Duration) -> Result<(), Error> {
        let mut now = Instant::now();
        let (end, mut next_check) = (now + span, now + RETRANSMIT_TIMEOUT);
        while now < end {
            if now >= next_check {
                self.retransmit_overdue(ports.sender());
                next_check = now + RETRANSMIT_TIMEOUT;
            }
            let count = ports.receive(|_, frame, sender| self.take(frame, sender));
            ports.sender().flush();
            if let Some((rank, Seq(seq))) = self.wrong {
                return Err(Error::WrongResult(format!("packet {seq} of rank {rank}")));
            }
            let before = std::mem::replace(&mut now, Instant::now());
            if count == 0 {
                self.stats.waiting += now - before;
            }
        }
        Ok(())
    }

    /// Checks a result, and sends the packet for which it makes room.
    #[inline]
    fn take(&mut self, frame: &[u8], sender: &mut impl FrameSender) {
        let Some((rank, seq, payload)) = self.parse(frame) else {
            return;
        };
        let place = &mut self.in_flight[rank][seq.0 as usize & usize::from(self.window - 1)];
        if place.seq != seq {
            return;
        }
        let expected = match self.target {
            Target::Engine => &self.total,
            Target::Forwarder { .. } => &self.patterns[rank],
        };
        if !expected.matches(seq, payload) {
            self.wrong.get_or_insert((rank, seq));
        }
        let next = seq + self.window.into();
        *place = InFlight {
            seq: next,
            overdue: false,
        };
        self.stats.packets += 1;
        self.send(rank, next, sender);
    }

    /// The rank, number and words of a result of this round.
    #[inline]
    fn parse<'f>(&self, frame: &'f [u8]) -> Option<(usize, Seq, &'f [u8])> {
        let (flow, datagram) = Flow::parse(frame)?;
        let (header, payload) = Header::parse(datagram)?;
        let rank = match (self.target, header.kind) {
            (Target::Engine, Kind::Sum | Kind::SumAgain) => {
                members::destination_rank(self.flows, &flow)?
            }
            (Target::Forwarder { .. }, Kind::Contribution) => header.rank.index(),
            _ => return None,
        };
        (header.job == self.job && rank < RANKS).then_some((rank, header.seq, payload))
    }

    #[inline]
    fn send(&self, rank: usize, seq: Seq, sender: &mut impl FrameSender) {
        let header = contribution(self.job, rank, seq);
        RankPort(sender, &self.flows[rank]).send_with(HEADER_LEN + PAYLOAD, |datagram| {
            let (head, payload) = datagram.split_at_mut(HEADER_LEN);
            head.copy_from_slice(&header.to_bytes());
            self.patterns[rank].write(seq, payload);
        });
    }

    fn retransmit_overdue(&mut self, sender: &mut impl FrameSender) {
        for place in 0..usize::from(self.window) {
            for rank in 0..RANKS {
                let packet = &mut self.in_flight[rank][place];
                if std::mem::replace(&mut packet.overdue, true) {
                    let seq = packet.seq;
                    self.stats.retransmits += 1;
                    self.send(rank, seq, sender);
                }
            }
        }
        sender.flush();
    }
}

pub(crate) fn contribution(job: JobKey, rank: usize, seq: Seq) -> Header {
    Header {
        kind: Kind::Contribution,
        job,
        rank: Rank(rank as u16),
        seq,
        detail: 0,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::feed::flows;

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
        run(&mut reflector, &flows(), load)
    }

    #[test]
    fn one_wrong_bit_in_one_result_fails_the_round() {
        let outcome = run_with(|sent, frame| *frame.last_mut().unwrap() ^= u8::from(sent == 40));
        assert!(matches!(outcome, Err(Error::WrongResult(_))), "{outcome:?}");
    }

    #[test]
    fn lost_packets_are_sent_again_and_counted() {
        let stats = run_with(|sent, frame| frame.retain(|_| sent % 5 != 0)).unwrap();
        assert!(stats.retransmits > 0 && stats.packets > 0, "{stats:?}");
    }
}
