//! One rank's process, wired as the client library wires it: the joiner and then the session on
//! the data socket, and the lease on a socket of its own.

use std::collections::VecDeque;
use std::time::Duration;

use wiresum_protocol::client::{CallId, Failure, JoinRequest, Joiner, Lease, Membership, Session};
use wiresum_protocol::encoding::Collective;
use wiresum_protocol::wire::data::Header;
use wiresum_protocol::{Nonce, Time};

use crate::oracle::Oracle;
use crate::report::{Ending, Outcome};
use crate::scenario::{Plan, Step};

/// The datagrams that a data socket holds while nobody reads it.
const SOCKET_BUFFER: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Socket {
    Data,
    Lease,
}

/// What a process has sent, by socket.
#[derive(Default)]
pub(crate) struct Sent {
    pub data: Vec<Vec<u8>>,
    pub lease: Vec<Vec<u8>>,
}

pub(crate) struct Process<'a> {
    plan: &'a Plan,
    pub mtu: usize,
    pub lag: Duration,
    inbox: Vec<Vec<u8>>,
    stage: Stage,
    lease: Option<Lease>,
    next_step: usize,
    in_flight: VecDeque<Pending>,
    busy_until: Time,
    pub outcome: Outcome,
}

enum Stage {
    Joining(Box<Joiner>),
    Working(Box<Session>),
    Ended,
}

struct Pending {
    id: CallId,
    index: usize,
    result_len: usize,
}

/// Why a program stopped.
enum Stop {
    Blocked,
    Ended(Ending),
    WrongResult(String),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Stop {
        Stop::Ended(Ending::Failed(failure))
    }
}

impl<'a> Process<'a> {
    pub fn new(name: &str, plan: &'a Plan, nonce: Nonce) -> Process<'a> {
        let request = JoinRequest {
            name: name.to_owned(),
            rank: plan.rank,
            offer: plan.offer,
            mtu: u16::MAX,
            timeout: plan.timeout,
            nonce,
            key: None,
        };
        Process {
            plan,
            mtu: plan.mtu,
            lag: Duration::ZERO,
            inbox: Vec::new(),
            stage: Stage::Joining(Box::new(Joiner::new(plan.starts_at, request))),
            lease: None,
            next_step: 0,
            in_flight: VecDeque::new(),
            busy_until: Time::ZERO,
            outcome: Outcome::new(plan.rank),
        }
    }

    /// Whether the program has ended and the lease has nothing more to say.
    pub fn has_exited(&self) -> bool {
        matches!(self.stage, Stage::Ended) && self.lease.as_ref().is_none_or(Lease::is_closed)
    }

    /// When to wake the process if no packet comes first.
    pub fn deadline(&self, now: Time) -> Option<Time> {
        let lease = self.lease.as_ref().filter(|lease| !lease.is_closed());
        let main = match &self.stage {
            Stage::Joining(joiner) => Some(joiner.deadline()),
            Stage::Working(_) if now < self.busy_until => Some(self.busy_until),
            Stage::Working(session) => session.deadline(),
            Stage::Ended => None,
        };
        main.into_iter().chain(lease.map(Lease::deadline)).min()
    }

    pub fn receive(&mut self, now: Time, socket: Socket, datagram: Vec<u8>) {
        match (socket, &mut self.lease) {
            (Socket::Lease, Some(lease)) => lease.handle(now, &datagram),
            (Socket::Data, _) if self.inbox.len() < SOCKET_BUFFER => self.inbox.push(datagram),
            _ => {}
        }
    }

    pub fn kill(&mut self, now: Time) {
        if !matches!(self.stage, Stage::Ended) {
            self.end(now, Ending::Crashed);
        }
        self.lease = None;
    }

    /// Lets both of the process's threads run. The error describes a wrong result.
    pub fn wake(&mut self, now: Time, oracle: &mut Oracle, sent: &mut Sent) -> Result<(), String> {
        self.join(now, sent);
        self.renew(now, sent);
        if now >= self.busy_until {
            self.work(now, oracle, sent)?;
        }
        self.renew(now, sent);
        Ok(())
    }

    fn renew(&mut self, now: Time, sent: &mut Sent) {
        if let Some(lease) = &mut self.lease {
            lease.poll(now, &mut sent.lease);
        }
    }

    fn join(&mut self, now: Time, sent: &mut Sent) {
        let Stage::Joining(joiner) = &mut self.stage else {
            return;
        };
        for datagram in self.inbox.drain(..) {
            joiner.handle(now, &datagram);
        }
        match joiner.poll(now, &mut sent.data) {
            Some(Ok(membership)) => self.begin(now, &membership),
            Some(Err(failure)) => self.end(now, Ending::Failed(failure)),
            None => {}
        }
    }

    fn begin(&mut self, now: Time, membership: &Membership) {
        self.outcome.joined = Some((now, membership.shape));
        self.lease = Some(Lease::new(now, membership));
        self.stage = Stage::Working(Box::new(Session::new(membership)));
    }

    fn work(&mut self, now: Time, oracle: &mut Oracle, sent: &mut Sent) -> Result<(), String> {
        let mut session = match std::mem::replace(&mut self.stage, Stage::Ended) {
            Stage::Working(session) => session,
            other => {
                self.stage = other;
                return Ok(());
            }
        };
        self.catch_up(now, &mut session);
        let stop = loop {
            session.poll(now, &mut sent.data);
            if let Err(stop) = self.step(now, &mut session, oracle) {
                break stop;
            }
        };
        self.outcome.stats = session.stats();
        let finished = matches!(stop, Stop::Ended(Ending::Finished));
        if let Some(lease) = &mut self.lease
            && (finished || session.failure().is_some())
        {
            self.outcome.left_at.get_or_insert(now);
            lease.leave(now, session.farewell());
        }
        self.stage = Stage::Working(session);
        match stop {
            Stop::Blocked => {}
            Stop::Ended(Ending::Crashed) => self.kill(now),
            Stop::Ended(ending) => self.end(now, ending),
            Stop::WrongResult(why) => return Err(why),
        }
        Ok(())
    }

    /// Hands the session what has arrived, and the lease's news.
    fn catch_up(&mut self, now: Time, session: &mut Session) {
        for datagram in self.inbox.drain(..) {
            if let Some((header, payload)) = Header::parse(&datagram) {
                session.handle(now, header, payload);
            }
        }
        if let Some(fault) = self.lease.as_ref().and_then(Lease::fault) {
            session.note_fault(fault);
        }
        if let Some(failure) = self.lease.as_ref().and_then(Lease::failure) {
            session.note_failure(failure.clone());
        }
    }

    fn step(&mut self, now: Time, session: &mut Session, oracle: &mut Oracle) -> Result<(), Stop> {
        let step = match self.plan.program.get(self.next_step) {
            Some(&step) => step,
            None if self.in_flight.is_empty() => return Err(Stop::Ended(Ending::Finished)),
            None => Step::WaitOldest,
        };
        match step {
            Step::Start(call, values) => {
                let index = session.stats().calls as usize;
                let data = oracle.inputs.of(self.plan.rank, index, call, values);
                let copies = match call.collective {
                    Collective::AllGather => self.plan.offer.ranks.into(),
                    _ => 1,
                };
                self.in_flight.push_back(Pending {
                    id: session.start(call, &data),
                    index,
                    result_len: copies * data.len(),
                });
            }
            Step::WaitOldest => self.wait(0, session, oracle)?,
            Step::WaitNewest => {
                self.wait(self.in_flight.len().saturating_sub(1), session, oracle)?;
            }
            Step::Compute(time) => self.busy_until = now + time,
            Step::ShrinkMtu(mtu) => self.mtu = mtu,
            Step::Lag(lag) => self.lag = lag,
            Step::Crash => return Err(Stop::Ended(Ending::Crashed)),
        }
        self.next_step += 1;
        match now < self.busy_until {
            true => Err(Stop::Blocked),
            false => Ok(()),
        }
    }

    fn wait(
        &mut self,
        place: usize,
        session: &mut Session,
        oracle: &mut Oracle,
    ) -> Result<(), Stop> {
        let Some(pending) = self.in_flight.get(place) else {
            return Ok(());
        };
        if !session.is_settled(pending.id) {
            return Err(Stop::Blocked);
        }
        let (index, mut result) = (pending.index, vec![0; pending.result_len]);
        let verdict = match session.take(pending.id, &mut result)? {
            true => oracle.check(self.plan.offer.ranks, index, result),
            false => Err("it is settled, yet has no result".to_owned()),
        };
        verdict.map_err(|why| Stop::WrongResult(format!("call {}: {why}", index + 1)))?;
        self.in_flight.remove(place);
        self.outcome.results += 1;
        Ok(())
    }

    fn end(&mut self, now: Time, ending: Ending) {
        self.stage = Stage::Ended;
        self.outcome.ending = ending;
        self.outcome.ended_at = now;
    }
}
