//! Moving a SwitchML client's packets through a port.

use std::thread;
use std::time::{Duration, Instant};

use crate::line::Line;
use crate::{Config, Op, Stats};
use wiresum_netio::{Idler, Port, status};
use wiresum_protocol::client::CallId;
use wiresum_protocol::encoding::{Call, Collective, Type};
use wiresum_protocol::switchml::packet::{HEADER_LEN, MAX_PAYLOAD, Size};
use wiresum_protocol::switchml::{Client, Trouble, job_name};
use wiresum_protocol::wire::frame::IP_UDP_LEN;
use wiresum_protocol::{BASIC_WINDOW, Rank, RankList, Time};

use super::setup::Session;

/// What results call the engine of a switch that is not ours.
const FOREIGN_ENGINE: &str = "external";
/// The longest sleep.
const NAP: Duration = Duration::from_millis(10);
/// The most bursts read before sending again, so that a flood cannot stop retransmission.
const DRAIN_LIMIT: usize = 256;
/// How often a large packet is tried before the job settles for small ones. Round `i` waits `i` ms.
const PROBE_ROUNDS: u64 = 24;
/// How long our own switch gets to say what a job that has timed out was waiting for.
const INQUEST: Duration = Duration::from_millis(300);
const LARGE_DATAGRAM: usize = HEADER_LEN + MAX_PAYLOAD;

pub struct Link<P> {
    port: P,
    client: Client,
    session: Session,
    switch: String,
    origin: Instant,
    idler: Idler,
    /// The first error, which every later call repeats.
    failure: Option<String>,
}

impl<P: Port> Link<P> {
    pub fn open(port: P, session: Session, config: &Config) -> Result<Link<P>, String> {
        let rank = Rank(config.rank as u16);
        let mut link = Link {
            client: Client::new(session.id, rank, config.world_size, config.timeout),
            port,
            session,
            switch: config.switch.clone(),
            origin: Instant::now(),
            idler: Idler::default(),
            failure: None,
        };
        let (largest, window) = link.negotiate(config.world_size)?;
        if largest == Size::Small && config.rank == 0 {
            tracing::info!(
                "packets carry 256 bytes: those of 1,024 get no answer, as on a Tofino without \
                 --enable-folded-pipe, or with more than 16 ranks"
            );
        }
        link.client.widen(largest, window);
        Ok(link)
    }

    /// Finds the packet size and the window that suit every rank. No controller says whether its
    /// switch takes large packets, so the ranks try one, and compare notes in small ones.
    fn negotiate(&mut self, ranks: usize) -> Result<(Size, usize), String> {
        let window = (self.session.window(ranks, LARGE_DATAGRAM))
            .min(self.port.capacity())
            .min(BASIC_WINDOW.into());
        let fits = self.port.mtu() >= IP_UDP_LEN + LARGE_DATAGRAM;
        let least = Call {
            collective: Collective::AllReduce(Op::Min),
            element: Type::U8,
            len: 2,
        };
        let mut notes = [0, window as u8];
        for round in 0..PROBE_ROUNDS {
            thread::sleep(Duration::from_millis(round));
            self.progress();
            notes[0] = u8::from(fits && self.client.probe(&mut self.port));
            let id = self.start(least, &notes);
            self.wait(id, &mut notes, None)
                .map_err(|cause| match round {
                    0 => format!(
                        "{cause}; the controller has the switch at {}",
                        self.session.switch
                    ),
                    _ => cause,
                })?;
            if notes[0] == 1 {
                return Ok((Size::Large, notes[1].into()));
            }
        }
        Ok((Size::Small, notes[1].into()))
    }

    fn receive(&mut self, now: Time) -> bool {
        self.port
            .receive(now, |datagram| self.client.handle(now, datagram))
    }

    fn drain(&mut self, now: Time) {
        (0..DRAIN_LIMIT).take_while(|_| self.receive(now)).count();
    }

    /// Sends what is due. A timeout counts only once all that has come is read.
    fn transmit(&mut self, now: Time) {
        if self.client.deadline().is_some_and(|due| due <= now) {
            self.drain(now);
        }
        self.client.poll(now, &mut self.port);
        self.port.flush();
    }

    fn run_until(
        &mut self,
        id: CallId,
        out: &mut [u8],
        end: Option<Instant>,
    ) -> Result<bool, Trouble> {
        loop {
            let instant = Instant::now();
            let now = instant - self.origin;
            let received = self.receive(now);
            self.transmit(now);
            let finished = self.client.take(id, out)?;
            if received || finished {
                self.idler.reset(instant);
            }
            if finished || end.is_some_and(|end| instant >= end) {
                return Ok(finished);
            }
            if received {
                continue;
            }
            let due = self.client.deadline();
            let nap = due.map_or(NAP, |due| NAP.min(due.saturating_sub(now)));
            if nap == NAP && self.idler.starts_short_wait(instant) && self.port.poll_queue() {
                continue;
            }
            if self.idler.pause(instant) {
                self.port.sources().sleep(nap);
            }
        }
    }

    fn explain(&mut self, trouble: &Trouble) -> String {
        let Trouble::Unanswered { .. } = trouble else {
            return trouble.to_string();
        };
        let unknown = "a rank or the switch is gone, a rank is slower than --timeout or made \
                       another call, or a new job took the switch; SwitchML does not say which";
        let cause = match self.port.check() {
            Err(error) => error.to_string(),
            Ok(()) => self.ask_switch().unwrap_or_else(|| unknown.to_owned()),
        };
        format!("{trouble}: {cause}")
    }

    /// Only ours may be asked: a Tofino would take the question for a packet to add.
    fn ask_switch(&self) -> Option<String> {
        self.session.engine.as_ref()?;
        let Ok(status) = status::Client::new(&self.switch, None, INQUEST)
            .ok()?
            .read()
        else {
            return Some("the switch does not answer".to_owned());
        };
        let name = job_name(self.session.id);
        let job = status.jobs.iter().find(|job| job.name == name);
        let awaited = job.map(|job| job.members.iter().filter(|member| member.awaited));
        match awaited.map(|late| late.map(|member| member.rank).collect::<RankList>()) {
            None => Some("the switch has restarted, or a new job has taken it".to_owned()),
            Some(ranks) if ranks.is_empty() => None,
            Some(ranks) => Some(format!(
                "the switch waits for {ranks}, which may be gone, slower than --timeout, or in another call"
            )),
        }
    }
}

impl<P: Port> Line for Link<P> {
    fn session(&self) -> u64 {
        self.session.id
    }

    fn engine(&self) -> &str {
        self.session.engine.as_deref().unwrap_or(FOREIGN_ENGINE)
    }

    fn stats(&self) -> Stats {
        self.client.stats()
    }

    fn start(&mut self, call: Call, data: &[u8]) -> CallId {
        let id = self.client.start(call, data);
        self.transmit(self.origin.elapsed());
        id
    }

    fn wait(
        &mut self,
        id: CallId,
        out: &mut [u8],
        limit: Option<Duration>,
    ) -> Result<bool, String> {
        let end = limit.and_then(|limit| Instant::now().checked_add(limit));
        self.run_until(id, out, end).map_err(|trouble| {
            let failure = self
                .failure
                .take()
                .unwrap_or_else(|| self.explain(&trouble));
            self.failure.insert(failure).clone()
        })
    }

    fn is_settled(&self, id: CallId) -> bool {
        self.client.is_settled(id)
    }

    fn progress(&mut self) {
        let now = self.origin.elapsed();
        self.drain(now);
        self.transmit(now);
    }
}
