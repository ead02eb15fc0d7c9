//! The client: all that a process does on one socket to a switch, in any wire format.

use std::sync::Arc;
use std::time::Duration;

use super::format::{Handshake, WireFormat};
use super::{
    CallQueue, Failure, GsoDiscovery, GsoFallback, JoinRequest, Leases, Membership, Path, Session,
    Socket,
};
use crate::wire::Received;
use crate::{JobIdentity, JobKey, Nonce, Time};

/// The most bursts read before sending again, so that a flood cannot stop retransmission.
const DRAIN_LIMIT: usize = 256;
/// Reading a path costs a system call, so those on which nothing is awaited are read only this often.
const SWEEP_INTERVAL: Duration = Duration::from_millis(1);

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
    next_sweep: Time,
    /// Those of jobs that were left, to be closed.
    retired: Vec<Path>,
    /// Empty between calls, and kept for its capacity.
    awaited: Vec<Path>,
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
            next_sweep: Time::ZERO,
            retired: Vec::new(),
            awaited: Vec::new(),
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
    pub fn session(&mut self, job: JobKey) -> &mut Session<H::Format> {
        let found = self.sessions.iter_mut().find(|it| it.job() == job);
        found.expect("a session stays until it is left")
    }

    #[inline]
    pub fn calls(&mut self, job: JobKey) -> &mut CallQueue {
        &mut self.session(job).calls
    }

    /// Drops the job's calls. Its lease stays until it has told the switch, and its paths until the
    /// next [`Endpoint::poll`].
    pub fn leave(&mut self, now: Time, job: JobKey) {
        for session in self.sessions.extract_if(.., |it| it.job() == job) {
            self.leases.leave(now, job, session.leave_reason());
            self.retired.extend(session.into_paths());
        }
    }

    /// Fails the job's calls, which gives up any memory that was lent to them, and tells the switch.
    pub fn abandon(&mut self, now: Time, job: JobKey) {
        let session = self.session(job);
        session.calls.fail(Failure::Abandoned);
        let reason = session.leave_reason();
        self.leases.leave(now, job, reason);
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
    pub fn handle<'a>(&mut self, now: Time, datagram: impl Into<Received<'a>>) {
        let datagram = datagram.into();
        if !self.sessions.iter_mut().any(|it| it.handle(now, datagram)) {
            self.handle_control(now, datagram.bytes);
        }
    }

    fn handle_control(&mut self, now: Time, datagram: &[u8]) {
        if H::Format::is_damaged(datagram) {
            return (self.sessions.iter_mut()).for_each(|it| it.calls.damaged += 1);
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

    /// Takes one burst from each path on which something is awaited. Returns false if nothing had
    /// arrived.
    #[inline]
    pub fn receive(&mut self, now: Time, socket: &mut impl Socket) -> bool {
        match self.sessions.iter().any(Session::has_paths) {
            true => self.receive_on_paths(now, socket),
            false => socket.receive(now, |datagram| self.handle(now, datagram)),
        }
    }

    fn receive_on_paths<S: Socket>(&mut self, now: Time, socket: &mut S) -> bool {
        let (mut paths, sweeps) = (std::mem::take(&mut self.awaited), now >= self.next_sweep);
        paths.extend((sweeps || !self.joins.is_empty()).then_some(Path::BASE));
        for path in self.sessions.iter().flat_map(|it| it.paths::<S>(sweeps)) {
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
        if sweeps {
            self.next_sweep = now + SWEEP_INTERVAL;
        }
        let mut received = false;
        for path in paths.drain(..) {
            let visit = |datagram: Received| self.handle(now, datagram);
            received |= match path {
                Path::BASE => socket.receive(now, visit),
                path => socket.receive_on(path, now, visit),
            };
        }
        self.awaited = paths;
        received
    }

    /// Takes all that has arrived. Returns false if nothing had.
    pub fn drain(&mut self, now: Time, socket: &mut impl Socket) -> bool {
        let bursts = (0..DRAIN_LIMIT).take_while(|_| {
            self.next_sweep = now;
            self.receive(now, socket)
        });
        bursts.count() > 0
    }

    /// Sends what is due, and returns the directions in which batches have just been given up.
    #[inline(always)]
    pub fn poll(&mut self, now: Time, socket: &mut impl Socket) -> Vec<GsoFallback> {
        let has_fault = self.leases.take_fault_flag();
        let has_chores = has_fault || !self.joins.is_empty() || !self.retired.is_empty();
        let is_probing = socket.batches().is_some() && self.gso.deadline() <= now;
        match has_chores || is_probing || !self.sessions.iter().all(Session::is_idle) {
            true => self.work(now, has_fault, socket),
            false => Vec::new(),
        }
    }

    fn work(&mut self, now: Time, has_fault: bool, socket: &mut impl Socket) -> Vec<GsoFallback> {
        // A timeout or bad news counts only once all that has come is read.
        if has_fault || self.deadline().is_some_and(|due| due <= now) {
            self.drain(now, socket);
        }
        // First, so that its verdicts come before a welcome, and apply to the packets below.
        let fallbacks = match socket.batches().filter(|_| self.gso.deadline() <= now) {
            Some(batches) => self.gso.poll(now, batches),
            None => Vec::new(),
        };
        self.retired
            .drain(..)
            .for_each(|path| socket.close_path(path));
        for session in self.sessions.iter_mut().filter(|it| !it.calls.has_failed()) {
            if has_fault {
                let (fault, failure) = self.leases.fault_of(session.job());
                fault.into_iter().for_each(|it| session.note_fault(it));
                failure.into_iter().for_each(|it| session.calls.fail(it));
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
