//! The client: all that a process does on one socket to a switch, in any wire format.

use std::sync::Arc;

use super::format::{Handshake, WireFormat};
use super::{
    CallQueue, Failure, GsoDiscovery, GsoFallback, JoinRequest, Leases, Membership, Session, Socket,
};
use crate::{JobIdentity, JobKey, Nonce, Time};

/// The most bursts read before sending again, so that a flood cannot stop retransmission.
const DRAIN_LIMIT: usize = 256;

/// Joins jobs by the handshake `H`, moves their calls in its wire format, and leaves them.
///
/// Its driver hands it what arrives, by [`Endpoint::receive`] or [`Endpoint::handle`], and calls
/// [`Endpoint::poll`] after that, after starting a call, and at [`Endpoint::deadline`]. It drives
/// the [`Leases`] likewise, on a socket and a thread of their own.
pub struct Endpoint<H: Handshake> {
    sessions: Vec<Session<H::Format>>,
    joins: Vec<Joining<H>>,
    gso: GsoDiscovery,
    leases: Arc<Leases>,
}

struct Joining<H> {
    nonce: Nonce,
    job: JobIdentity,
    handshake: H,
    /// Whether GSO discovery has been told what the path carries.
    is_probed: bool,
    outcome: Option<Result<Membership, Failure>>,
}

impl<H: Handshake> Endpoint<H> {
    pub fn new(gso: GsoDiscovery, leases: Arc<Leases>) -> Endpoint<H> {
        Endpoint {
            sessions: Vec::new(),
            joins: Vec::new(),
            gso,
            leases,
        }
    }

    /// Starts a join, which is then known by its nonce. Returns false, and does nothing, if that
    /// job is being joined already: the switch tells ranks apart by their sockets.
    pub fn join(&mut self, now: Time, request: JoinRequest) -> bool {
        let is_new = self
            .joins
            .iter()
            .all(|joining| joining.job != request.identity);
        self.joins.extend(is_new.then(|| Joining {
            nonce: request.nonce,
            job: request.identity.clone(),
            handshake: H::new(now, request),
            is_probed: false,
            outcome: None,
        }));
        is_new
    }

    /// The outcome of a join, once it has one. From then on the job has its [`Endpoint::calls`].
    pub fn finish_join(&mut self, now: Time, nonce: Nonce) -> Option<Result<Membership, Failure>> {
        let is_done = |joining: &Joining<_>| joining.nonce == nonce && joining.outcome.is_some();
        let index = self.joins.iter().position(is_done)?;
        let outcome = self.joins.swap_remove(index).outcome?;
        Some(outcome.inspect(|membership| {
            self.sessions.push(Session::new(membership));
            if H::Format::HAS_HEARTBEATS {
                self.leases.add(now, membership);
            }
        }))
    }

    /// Ends a join, with the error that a timeout would have given at this moment.
    pub fn cancel_join(&mut self, now: Time, nonce: Nonce) -> Option<Failure> {
        let index = self.joins.iter().position(|it| it.nonce == nonce)?;
        Some(self.joins.swap_remove(index).handshake.diagnose(now))
    }

    /// Of a job that has been joined and not left.
    #[inline]
    pub fn calls(&mut self, job: JobKey) -> &mut CallQueue {
        let found = self.sessions.iter_mut().find(|it| it.job() == job);
        &mut found.expect("a session stays until it is left").calls
    }

    /// Drops the job's calls. Its lease stays until it has told the switch.
    pub fn leave(&mut self, now: Time, job: JobKey) {
        for session in self.sessions.extract_if(.., |it| it.job() == job) {
            self.leases.leave(now, job, session.leave_reason());
        }
    }

    /// Whether it has no job, and is joining none.
    pub fn is_empty(&self) -> bool {
        self.sessions.is_empty() && self.joins.is_empty()
    }

    /// When [`Endpoint::poll`] next has something to do, if no packet comes first.
    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        let joins = self.joins.iter().map(|it| it.handshake.deadline());
        let sessions = self.sessions.iter().filter_map(Session::deadline);
        sessions.chain(joins).min()
    }

    /// Takes any datagram from the switch.
    #[inline]
    pub fn handle(&mut self, now: Time, datagram: &[u8]) {
        if !self.sessions.iter_mut().any(|it| it.handle(now, datagram)) {
            self.handle_control(now, datagram);
        }
    }

    fn handle_control(&mut self, now: Time, datagram: &[u8]) {
        if H::Format::is_damaged(datagram) {
            return (self.sessions.iter_mut()).for_each(|it| it.calls.stats.damaged += 1);
        }
        self.gso.handle(now, datagram);
        for joining in &mut self.joins {
            joining.handshake.handle(now, datagram);
            if let Some(payload) = joining.handshake.batch_payload()
                && !std::mem::replace(&mut joining.is_probed, true)
            {
                self.gso.start(payload);
            }
        }
    }

    /// Takes one burst. Returns false if nothing had arrived.
    #[inline]
    pub fn receive(&mut self, now: Time, socket: &mut impl Socket) -> bool {
        socket.receive(now, |datagram| self.handle(now, datagram))
    }

    /// Takes all that has arrived. Returns false if nothing had.
    pub fn drain(&mut self, now: Time, socket: &mut impl Socket) -> bool {
        let bursts = (0..DRAIN_LIMIT).take_while(|_| self.receive(now, socket));
        bursts.count() > 0
    }

    /// Sends what is due, and returns the directions in which batches have just been given up.
    #[inline]
    pub fn poll(&mut self, now: Time, socket: &mut impl Socket) -> Vec<GsoFallback> {
        // A timeout or bad news counts only once all that has come is read.
        let has_fault = self.leases.take_fault_flag();
        if has_fault || self.deadline().is_some_and(|due| due <= now) {
            self.drain(now, socket);
        }
        // First, so that its verdicts come before a welcome, and apply to the packets below.
        let fallbacks = match socket.batches().filter(|_| self.gso.deadline() <= now) {
            Some(batches) => self.gso.poll(now, batches),
            None => Vec::new(),
        };
        for session in self.sessions.iter_mut().filter(|it| !it.calls.has_failed()) {
            if has_fault {
                let (fault, failure) = self.leases.fault_of(session.job());
                fault.into_iter().for_each(|it| session.note_fault(it));
                failure.into_iter().for_each(|it| session.note_failure(it));
            }
            session.poll(now, socket);
            if let Some((losses, params)) = session.take_losses() {
                self.gso.note_losses(losses, params);
            }
            // The others must not wait for a rank that has failed, even if its process lives on.
            if session.calls.has_failed() {
                self.leases
                    .leave(now, session.job(), session.leave_reason());
            }
        }
        for joining in &mut self.joins {
            joining.outcome = joining.handshake.poll(now, socket);
        }
        socket.flush();
        fallbacks
    }
}
