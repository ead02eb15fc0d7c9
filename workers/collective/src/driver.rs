//! Moving packets between one port and the sessions that share it.

use std::time::Duration;

use wiresum_netio::{Error, Port, Sources};
use wiresum_protocol::client::{Batcher, Failure, Joiner, Membership, Session};
use wiresum_protocol::wire::data::Header;
use wiresum_protocol::{JobKey, Nonce, Time};

/// Everything that an endpoint's callers are waiting for.
pub(crate) struct Work {
    pub sessions: Vec<Session>,
    pub joins: Vec<Joining>,
    pub batcher: Batcher,
}

pub(crate) struct Joining {
    pub nonce: Nonce,
    pub job: String,
    pub joiner: Joiner,
    /// Whether the batcher has been told what the path carries.
    pub probed: bool,
    pub outcome: Option<Result<Membership, Failure>>,
}

impl Work {
    pub fn new(batcher: Batcher) -> Work {
        Work {
            sessions: Vec::new(),
            joins: Vec::new(),
            batcher,
        }
    }

    pub fn session(&mut self, job: JobKey) -> &mut Session {
        let found = self
            .sessions
            .iter_mut()
            .find(|session| session.job() == job);
        found.expect("a group's session stays until the group is dropped")
    }

    /// When something is next due, if no packet comes first.
    pub fn deadline(&self) -> Option<Time> {
        let joins = self.joins.iter().map(|joining| joining.joiner.deadline());
        self.sessions
            .iter()
            .filter_map(Session::deadline)
            .chain(joins)
            .min()
    }
}

/// A [`Port`] of any type, at the cost of one indirect call a burst.
pub(crate) trait Driver: Send {
    /// Hands over one burst. Returns false if nothing had arrived.
    fn receive(&mut self, now: Time, work: &mut Work) -> bool;

    fn transmit(&mut self, now: Time, work: &mut Work);

    fn poll_queue(&mut self) -> bool;

    fn sources(&self) -> Sources;

    fn check(&mut self) -> Result<(), Error>;
}

impl<P: Port> Driver for P {
    fn receive(&mut self, now: Time, work: &mut Work) -> bool {
        Port::receive(self, now, |datagram| {
            if let Some((header, payload)) = Header::parse(datagram)
                && let Some(session) = work
                    .sessions
                    .iter_mut()
                    .find(|session| session.job() == header.job)
            {
                return session.handle(now, header, payload);
            }
            work.batcher.handle(now, datagram);
            for joining in &mut work.joins {
                joining.joiner.handle(now, datagram);
                let payload = joining.joiner.payload();
                if payload != 0 && !std::mem::replace(&mut joining.probed, true) {
                    work.batcher.start(payload);
                }
            }
        })
    }

    fn transmit(&mut self, now: Time, work: &mut Work) {
        // First, so that its verdicts come before a welcome, and apply to the packets below.
        if work.batcher.deadline() <= now
            && let Some(port) = self.batches()
        {
            for fallback in work.batcher.poll(now, port) {
                tracing::info!("{fallback}");
            }
        }
        for session in &mut work.sessions {
            session.poll(now, self);
            if let losses @ 1.. = session.take_losses() {
                work.batcher.note_losses(losses, session.used_shape());
            }
        }
        for joining in &mut work.joins {
            joining.outcome = joining.joiner.poll(now, self);
        }
        self.flush();
    }

    fn poll_queue(&mut self) -> bool {
        Port::poll_queue(self)
    }

    fn sources(&self) -> Sources {
        Port::sources(self).clone()
    }

    fn check(&mut self) -> Result<(), Error> {
        Port::check(self)
    }
}

/// The most bursts read before sending again, so that a flood cannot stop retransmission.
const DRAIN_LIMIT: usize = 256;
/// Calls count as abandoned once no caller has moved them for this long.
const ABANDONED: Duration = Duration::from_millis(50);

/// A port with its work.
pub(crate) struct State {
    pub driver: Box<dyn Driver>,
    pub work: Work,
    /// When a caller last ran the port.
    pub driven: Time,
}

impl State {
    /// Returns whether anything had arrived.
    pub fn drain(&mut self, now: Time) -> bool {
        (0..DRAIN_LIMIT)
            .take_while(|_| self.driver.receive(now, &mut self.work))
            .count()
            > 0
    }

    /// Moves calls whose caller is busy or blocked elsewhere, perhaps on a rank that is waiting
    /// for one of these packets. Returns whether they advanced. An idle port is read too, as that
    /// is when it follows changes to its NIC.
    pub fn tend(&mut self, now: Time) -> bool {
        if now < self.driven + ABANDONED {
            return false;
        }
        let is_idle = self.work.deadline().is_none();
        let received = self.drain(now);
        if is_idle {
            return false;
        }
        self.driver.transmit(now, &mut self.work);
        received
    }
}
