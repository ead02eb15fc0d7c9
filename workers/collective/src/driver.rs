//! The event loop: it gives the protocol's endpoint a port, a clock and a way to wait.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use wiresum_netio::{IdleStrategy, Port, random_bytes};
use wiresum_protocol::client::{
    CallId, CallQueue, Endpoint, Failure, GsoDiscovery, Handshake, JoinRequest, Membership,
};
use wiresum_protocol::encoding::Call;
use wiresum_protocol::{JobKey, Key, Nonce, Time};

use crate::heartbeat::{Heartbeat, HeartbeatThread};
use crate::lock;

/// The longest sleep. It bounds how late a caller hears from the heartbeat thread, or finds that
/// another thread has read its packet.
const MAX_SLEEP: Duration = Duration::from_millis(10);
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

    /// Returns false if the limit passed first.
    fn wait(&self, job: JobKey, id: CallId, out: &mut [u8], wait: Wait) -> Result<bool, Cause>;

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

impl<P: Port, H: Handshake> State<P, H> {
    fn drain(&mut self, now: Time) -> bool {
        self.endpoint.drain(now, &mut self.port)
    }

    fn poll(&mut self, now: Time) {
        self.polled = now;
        for fallback in self.endpoint.poll(now, &mut self.port) {
            tracing::info!("{fallback}");
        }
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
        Wait {
            idle,
            limit,
            is_alone,
        }: Wait,
        mut finished: impl FnMut(&mut State<P, H>, Time) -> Option<T>,
    ) -> Option<T> {
        let mut end = None;
        loop {
            let mut guard = lock(&self.state);
            let (state, instant) = (&mut *guard, Instant::now());
            let now = instant - self.origin;
            let received = state.endpoint.receive(now, &mut state.port);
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
            if received {
                continue;
            }
            let due = state.endpoint.deadline();
            let sleep = due.map_or(MAX_SLEEP, |due| MAX_SLEEP.min(due.saturating_sub(now)));
            // This keeps the lock, and wakes late for timers.
            if is_alone
                && sleep == MAX_SLEEP
                && idle.starts_short_wait(instant)
                && state.port.poll_queue()
            {
                continue;
            }
            drop(guard);
            if idle.pause(instant) {
                let sources = lock(&self.state).port.sources().clone();
                sources.sleep(sleep.min(left));
            }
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
            let wait = Wait {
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

    fn wait(&self, job: JobKey, id: CallId, out: &mut [u8], wait: Wait) -> Result<bool, Cause> {
        let finished = |state: &mut State<P, H>, _| match state.endpoint.calls(job).take(id, out) {
            Ok(is_done) => is_done.then_some(Ok(true)),
            // A fault of the port's own is the cause of whatever the job saw.
            Err(failure) => Some(Err(state
                .port
                .check()
                .map_or_else(Cause::Port, |()| Cause::Job(failure)))),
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
        lock(&self.state).endpoint.leave(self.origin.elapsed(), job);
        self.heartbeat.wait_until_left(job);
    }
}
