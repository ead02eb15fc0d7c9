//! The event loop: it gives the protocol's endpoint a port, a clock and a way to wait.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use wiresum_netio::{IdleStrategy, Port, random_bytes};
use wiresum_protocol::client::{
    CallQueue, Endpoint, Failure, GsoDiscovery, GsoFallback, Handshake, JoinRequest, Membership,
};
use wiresum_protocol::encoding::{Call, Lent};
use wiresum_protocol::{CallId, JobKey, Key, Nonce, Time};

use crate::heartbeat::{Heartbeat, HeartbeatThread};
use crate::{lock, threads};

/// The longest sleep. It bounds how late a caller hears from the heartbeat thread, or finds that
/// another thread has read its packet.
const MAX_SLEEP: Duration = Duration::from_millis(10);
/// The same for a caller that is polling.
const MAX_WATCH: Duration = Duration::from_micros(200);
/// Calls count as abandoned once no caller has moved them for this long.
const ABANDONED: Duration = Duration::from_millis(50);

/// What ended a join or a call.
pub(crate) enum Cause {
    Port(wiresum_netio::Error),
    Job(Failure),
    AlreadyJoining,
}

/// What a port can take.
#[derive(Clone, Copy)]
pub(crate) struct PortLimits {
    pub capacity: usize,
    pub mtu: usize,
    pub interface_mtu: usize,
}

/// How a caller waits.
pub(crate) struct Wait<'a> {
    pub idle: &'a mut IdleStrategy,
    pub limit: Option<Duration>,
    /// No other thread can want the port, so the lock may be held while waiting.
    pub is_alone: bool,
    /// A job whose channels that many threads may move, if it is alone.
    pub threads: Option<(JobKey, usize)>,
}

/// An [`EventLoop`] of any port and wire format, at the cost of one indirect call a method.
pub(crate) trait Driver: Send + Sync {
    fn limits(&self) -> PortLimits;

    fn is_empty(&self) -> bool;

    /// Asks `keep_waiting` now and then, with no lock held.
    fn join(
        &self,
        request: JoinRequest,
        keep_waiting: &mut dyn FnMut() -> bool,
    ) -> Result<Membership, Cause>;

    fn start(&self, job: JobKey, call: Call, data: &[u8]) -> CallId;

    fn start_lent(&self, job: JobKey, call: Call, memory: Box<dyn Lent>) -> CallId;

    /// Fails the job, which gives up the memory that was lent to it.
    fn abandon(&self, job: JobKey);

    /// Returns false if the limit passed first.
    fn wait(&self, job: JobKey, id: CallId, out: &mut [u8], wait: &mut Wait)
    -> Result<bool, Cause>;

    fn with_calls(&self, job: JobKey, visit: &mut dyn FnMut(&mut CallQueue));

    fn progress(&self);

    fn leave(&self, job: JobKey);
}

pub(crate) struct EventLoop<P, H: Handshake> {
    origin: Instant,
    limits: PortLimits,
    /// Uncontended unless several threads share the endpoint. It is then not held while waiting.
    state: Arc<Mutex<State<P, H>>>,
    heartbeat: HeartbeatThread,
}

struct State<P, H: Handshake> {
    port: P,
    endpoint: Endpoint<H>,
    /// When a caller last polled.
    polled: Time,
}

#[cold]
fn log(fallback: GsoFallback) {
    tracing::info!("{fallback}");
}

/// What ended a caller's watch on its port.
#[derive(PartialEq)]
enum Watched {
    /// One was taken at that time.
    Datagram(Instant),
    Time,
    /// Polling is no longer worth it.
    Sleep,
}

impl<P: Port, H: Handshake> State<P, H> {
    #[inline]
    fn receive(&mut self, now: Time) -> bool {
        self.endpoint.receive(now, &mut self.port)
    }

    /// Does nothing but look for a datagram, for at most `limit`, so that it notices one soon.
    #[inline]
    fn watch(
        &mut self,
        idle: &mut IdleStrategy,
        (start, origin): (Instant, Instant),
        limit: Duration,
    ) -> Watched {
        let (mut instant, end) = (start, start + limit.min(MAX_WATCH));
        let mut has_polled = idle.starts_short_wait(start) && self.port.poll_queue();
        while instant < end {
            if !std::mem::take(&mut has_polled) && idle.pause(instant) {
                return Watched::Sleep;
            }
            instant = Instant::now();
            if self.receive(instant - origin) {
                return Watched::Datagram(instant);
            }
        }
        Watched::Time
    }

    fn drain(&mut self, now: Time) -> bool {
        self.endpoint.drain(now, &mut self.port)
    }

    #[inline(always)]
    fn poll(&mut self, now: Time) {
        self.polled = now;
        for fallback in self.endpoint.poll(now, &mut self.port) {
            log(fallback);
        }
    }

    /// Returns whether anything came, or `None` if the job has nothing for threads.
    #[cold]
    fn run_threads(
        &mut self,
        (job, threads): (JobKey, usize),
        origin: Instant,
        limit: Duration,
    ) -> Option<bool> {
        let session = self.endpoint.session(job);
        let arrivals = threads::run_turn(session, &mut self.port, threads, origin, limit)?;
        for datagram in &arrivals.strays {
            self.endpoint.handle(origin.elapsed(), datagram);
        }
        Some(arrivals.has_any)
    }

    /// Moves calls whose caller is busy or blocked elsewhere, perhaps on a rank that is waiting
    /// for one of these packets. Returns whether they advanced. An idle port is read too, as that
    /// is when it follows changes to its NIC.
    fn progress_in_background(&mut self, now: Time) -> bool {
        let polled = self.polled;
        if now < polled + ABANDONED {
            return false;
        }
        let is_busy = self.endpoint.deadline().is_some();
        let received = self.drain(now);
        if is_busy {
            self.poll(now);
            self.polled = polled;
        }
        is_busy && received
    }
}

impl<P: Port + 'static, H: Handshake + 'static> EventLoop<P, H> {
    pub fn start(
        port: P,
        heartbeat_port: impl Port + 'static,
        key: Option<Key>,
    ) -> io::Result<Self> {
        let (heartbeat, nonce) = (
            Heartbeat::new()?,
            Nonce(u64::from_le_bytes(random_bytes()?)),
        );
        let limits = PortLimits {
            capacity: port.capacity(),
            mtu: port.mtu(),
            interface_mtu: port.interface_mtu(),
        };
        let gso = GsoDiscovery::new(nonce, key, limits.mtu);
        let state = Arc::new(Mutex::new(State {
            port,
            endpoint: Endpoint::new(gso, Arc::clone(&heartbeat.leases)),
            polled: Time::ZERO,
        }));
        let (origin, shared) = (heartbeat.origin, Arc::clone(&state));
        let progress = move || {
            let state = shared.try_lock();
            state.is_ok_and(|mut state| state.progress_in_background(origin.elapsed()))
        };
        Ok(EventLoop {
            origin,
            limits,
            state,
            heartbeat: heartbeat.spawn(heartbeat_port, progress)?,
        })
    }

    /// Runs the port until `finished` has a value, or the limit has passed.
    fn block_on<T>(
        &self,
        wait: &mut Wait,
        mut finished: impl FnMut(&mut State<P, H>, Time) -> Option<T>,
    ) -> Option<T> {
        let (idle, limit, is_alone) = (&mut *wait.idle, wait.limit, wait.is_alone);
        let mut end = None;
        let mut guard = lock(&self.state);
        let mut instant = Instant::now();
        let mut received = guard.receive(instant - self.origin);
        loop {
            let (state, now) = (&mut *guard, instant - self.origin);
            state.poll(now);
            let value = finished(state, now);
            if received || value.is_some() {
                idle.reset(instant);
            }
            if value.is_some() {
                return value;
            }
            let left = limit.map_or(MAX_SLEEP, |limit| {
                end.get_or_insert(now.saturating_add(limit))
                    .saturating_sub(now)
            });
            if left.is_zero() {
                // Otherwise a caller that only polls would move one datagram at a time.
                if received && state.drain(now) {
                    state.poll(now);
                }
                return finished(state, now);
            }
            // While a straggler is awaited, nothing comes, and one thread is enough.
            if let Some(threads) = wait.threads.filter(|_| is_alone && received)
                && let Some(has_any) = state.run_threads(threads, self.origin, left)
            {
                instant = Instant::now();
                received = has_any | state.receive(instant - self.origin);
                continue;
            }
            let due = state.endpoint.deadline();
            let sleep = due
                .map_or(left, |due| left.min(due.saturating_sub(now)))
                .min(MAX_SLEEP);
            let must_sleep = match (received, is_alone) {
                (true, _) => false,
                (false, true) => match state.watch(idle, (instant, self.origin), sleep) {
                    Watched::Datagram(at) => {
                        (instant, received) = (at, true);
                        continue;
                    }
                    watched => watched == Watched::Sleep,
                },
                (false, false) => {
                    drop(guard);
                    let must_sleep = idle.pause(instant);
                    guard = lock(&self.state);
                    must_sleep
                }
            };
            if must_sleep && guard.port.prepare_to_sleep() {
                let sources = guard.port.sources().clone();
                drop(guard);
                sources.sleep(sleep.saturating_sub(instant.elapsed()));
                guard = lock(&self.state);
            } else if !is_alone {
                drop(guard);
                guard = lock(&self.state);
            }
            instant = Instant::now();
            received = guard.receive(instant - self.origin);
        }
    }
}

impl<P: Port + 'static, H: Handshake + 'static> Driver for EventLoop<P, H> {
    fn limits(&self) -> PortLimits {
        self.limits
    }

    fn is_empty(&self) -> bool {
        lock(&self.state).endpoint.is_empty()
    }

    fn join(
        &self,
        request: JoinRequest,
        keep_waiting: &mut dyn FnMut() -> bool,
    ) -> Result<Membership, Cause> {
        let nonce = request.nonce;
        if !lock(&self.state)
            .endpoint
            .join(self.origin.elapsed(), request)
        {
            return Err(Cause::AlreadyJoining);
        }
        // Many ranks on one host, all polling for slow replies, would starve each other.
        let (mut idle, mut is_cancelled) = (IdleStrategy::never_polling(), false);
        loop {
            let finished = |State { port, endpoint, .. }: &mut State<P, H>, now| {
                if let Err(error) = port.check() {
                    endpoint.cancel_join(now, nonce);
                    return Some(Err(Cause::Port(error)));
                }
                match endpoint.finish_join(now, nonce) {
                    None if is_cancelled => endpoint.cancel_join(now, nonce).map(Err),
                    outcome => outcome,
                }
                .map(|outcome| {
                    outcome.map_err(|it| port.diagnose().map_or(Cause::Job(it), Cause::Port))
                })
            };
            let wait = &mut Wait {
                threads: None,
                idle: &mut idle,
                limit: Some(MAX_SLEEP),
                is_alone: false,
            };
            if let Some(outcome) = self.block_on(wait, finished) {
                return outcome;
            }
            is_cancelled = !keep_waiting();
        }
    }

    fn start(&self, job: JobKey, call: Call, data: &[u8]) -> CallId {
        let mut state = lock(&self.state);
        let id = state.endpoint.calls(job).start(call, data);
        state.poll(self.origin.elapsed());
        id
    }

    fn start_lent(&self, job: JobKey, call: Call, memory: Box<dyn Lent>) -> CallId {
        lock(&self.state)
            .endpoint
            .calls(job)
            .start_lent(call, memory)
    }

    fn abandon(&self, job: JobKey) {
        lock(&self.state)
            .endpoint
            .abandon(self.origin.elapsed(), job);
    }

    fn wait(
        &self,
        job: JobKey,
        id: CallId,
        out: &mut [u8],
        wait: &mut Wait,
    ) -> Result<bool, Cause> {
        let finished = |state: &mut State<P, H>, _| {
            match state.endpoint.calls(job).take(id, out) {
                Ok(is_done) => is_done.then_some(Ok(true)),
                // A fault of the port's own is the cause of whatever the job saw.
                Err(failure) => Some(Err(state
                    .port
                    .check()
                    .map_or_else(Cause::Port, |()| Cause::Job(failure)))),
            }
        };
        self.block_on(wait, finished).unwrap_or(Ok(false))
    }

    fn with_calls(&self, job: JobKey, visit: &mut dyn FnMut(&mut CallQueue)) {
        visit(lock(&self.state).endpoint.calls(job));
    }

    fn progress(&self) {
        let (mut state, now) = (lock(&self.state), self.origin.elapsed());
        state.drain(now);
        state.poll(now);
    }

    fn leave(&self, job: JobKey) {
        let (mut state, now) = (lock(&self.state), self.origin.elapsed());
        state.endpoint.leave(now, job);
        state.poll(now);
        drop(state);
        self.heartbeat.wait_until_left(job);
    }
}
