//! One port to a switch, shared by any number of groups.

use std::net::SocketAddrV4;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use wiresum_netio::{AfXdpPort, Idler, Port, RocePort, UdpPort, random_bytes, read_key};
use wiresum_protocol::client::{
    Batcher, CallId, Failure, JoinRequest, Joiner, Membership, Session,
};
use wiresum_protocol::encoding::Call;
use wiresum_protocol::wire::{MAX_PAYLOAD, payload_for_mtu};
use wiresum_protocol::{JobKey, Key, MAX_WINDOW, Nonce, Rank, Shape, Time};

use crate::driver::{Joining, State, Work};
use crate::keeper::Keeper;
use crate::{Config, Error, Group, Protocol, Transport, lock};

/// The longest sleep. It bounds how late a caller hears from the lease thread, or finds that
/// another thread has read its packet.
const NAP: Duration = Duration::from_millis(10);

/// A port to one switch, on which several [`Group`]s can run. Clones share the port.
///
/// [`Group::join`] opens an endpoint for one group. Share one where the transport is
/// [`Transport::AfXdp`], since an interface has room for only one such port.
#[derive(Clone)]
pub struct Endpoint(Arc<Shared>);

struct Shared {
    config: Config,
    /// The largest window and payload that the port can take.
    offer: (u16, u16),
    /// Of its interface.
    mtu: u16,
    key: Option<Key>,
    origin: Instant,
    /// Uncontended unless several threads share the endpoint. It is then not held while waiting.
    state: Arc<Mutex<State>>,
    keeper: Keeper,
}

impl Endpoint {
    /// Opens the switch, transport and interface of `config`. Its job and rank are not used.
    pub fn open(config: &Config) -> Result<Endpoint, Error> {
        if config.protocol == Protocol::SwitchMl {
            return Err(Error::usage(format!(
                "this library does not speak {}; `wiresum bench allreduce` and `wiresum train` do",
                config.protocol
            )));
        }
        config.combination().check().map_err(Error::usage)?;
        let (switch, interface) = (config.switch_address()?, config.interface.as_deref());
        let key = config
            .key_file
            .as_deref()
            .map(read_key)
            .transpose()
            .map_err(Error::usage)?;
        let opened = match config.transport {
            Transport::Udp => Endpoint::on(UdpPort::open(switch, interface), switch, config, key),
            Transport::AfXdp if config.protocol == Protocol::Roce => {
                Endpoint::on(RocePort::open(switch, interface), switch, config, key)
            }
            Transport::AfXdp => {
                Endpoint::on(AfXdpPort::open(switch, interface), switch, config, key)
            }
        };
        opened.map_err(|cause| Error::setup(cause, &config.switch))
    }

    fn on(
        port: Result<impl Port + 'static, wiresum_netio::Error>,
        switch: SocketAddrV4,
        config: &Config,
        key: Option<Key>,
    ) -> Result<Endpoint, Box<dyn std::error::Error>> {
        let port = port?;
        let window = port.capacity().clamp(1, MAX_WINDOW.into());
        let offer = (
            1 << window.ilog2(),
            payload_for_mtu(port.mtu()).min(MAX_PAYLOAD) as u16,
        );
        let mtu = port.interface_mtu().try_into().unwrap_or(u16::MAX);
        let nonce = Nonce(u64::from_le_bytes(random_bytes()?));
        let work = Work::new(Batcher::new(nonce, key.clone(), port.mtu()));
        let state = State {
            driver: Box::new(port),
            work,
            driven: Time::ZERO,
        };
        let (origin, state) = (Instant::now(), Arc::new(Mutex::new(state)));
        let tended = Arc::clone(&state);
        let tend = move || {
            tended
                .try_lock()
                .is_ok_and(|mut state| state.tend(origin.elapsed()))
        };
        let keeper = Keeper::start(UdpPort::open(switch, config.interface.as_deref())?, tend)?;
        Ok(Endpoint(Arc::new(Shared {
            config: config.clone(),
            offer,
            mtu,
            key,
            origin,
            state,
            keeper,
        })))
    }

    /// Joins `job` as `rank`, and waits until all `world_size` ranks have. An endpoint can be
    /// only one rank of any job.
    pub fn join(&self, job: &str, rank: usize, world_size: usize) -> Result<Group, Error> {
        self.join_while(job, rank, world_size, || true)
    }

    /// As [`Endpoint::join`], but asks `keep_waiting` about every 10 ms, with no lock held. If
    /// that says no, the error is what a timeout would have reported at that moment.
    pub fn join_while(
        &self,
        job: &str,
        rank: usize,
        world_size: usize,
        mut keep_waiting: impl FnMut() -> bool,
    ) -> Result<Group, Error> {
        let config = Config {
            job: job.to_owned(),
            rank,
            world_size,
            ..self.0.config.clone()
        };
        config.check()?;
        let nonce = self.start_join(&config)?;
        // Many ranks on one host, all polling for slow replies, would starve each other.
        let mut idler = Idler::never_polling();
        let mut patient = true;
        loop {
            let finished = |state: &mut State| self.finish_join(state, nonce, &config, patient);
            if let Some(membership) = self.block_on(&mut idler, Some(NAP), finished) {
                let membership = membership?;
                log_payload_limit(job, &membership);
                return Ok(Group::new(self.clone(), config, membership));
            }
            patient = keep_waiting();
        }
    }

    fn finish_join(
        &self,
        state: &mut State,
        nonce: Nonce,
        config: &Config,
        patient: bool,
    ) -> Option<Result<Membership, Error>> {
        let joins = &mut state.work.joins;
        let place = joins.iter().position(|joining| joining.nonce == nonce)?;
        let outcome = match state.driver.check() {
            Ok(()) => joins[place]
                .outcome
                .take()
                .or_else(|| (!patient).then(|| Err(joins[place].joiner.diagnose(self.now()))))?
                .map_err(|failure| Error::join(failure, config)),
            Err(cause) => Err(Error::setup(cause, &config.switch)),
        };
        joins.swap_remove(place);
        Some(outcome.inspect(|membership| self.enrol(state, membership)))
    }

    fn start_join(&self, config: &Config) -> Result<Nonce, Error> {
        let random = random_bytes().map_err(|cause| Error::setup(cause, &config.switch))?;
        let (nonce, (window, payload)) = (Nonce(u64::from_le_bytes(random)), self.0.offer);
        let request = JoinRequest {
            name: config.job.clone(),
            rank: Rank(config.rank as u16),
            offer: Shape {
                ranks: config.world_size as u16,
                window,
                payload,
            },
            mtu: self.0.mtu,
            timeout: config.timeout,
            nonce,
            key: self.0.key.clone(),
        };
        let (job, joins) = (config.job.clone(), &mut lock(&self.0.state).work.joins);
        if joins.iter().any(|joining| joining.job == job) {
            return Err(Error::usage(format!(
                "this endpoint is already joining {job:?}; each rank needs its own"
            )));
        }
        joins.push(Joining {
            nonce,
            job,
            joiner: Joiner::new(self.now(), request),
            probed: false,
            outcome: None,
        });
        Ok(nonce)
    }

    fn enrol(&self, state: &mut State, membership: &Membership) {
        state.work.sessions.push(Session::new(membership));
        self.0.keeper.add(membership);
    }

    /// Sends and receives what it can for all groups, and never blocks. Calls that were started
    /// advance here and while some group of the endpoint waits, and otherwise only slowly.
    pub fn progress(&self) {
        let (state, now) = (&mut *lock(&self.0.state), self.now());
        state.drain(now);
        self.transmit(state, now);
    }

    fn now(&self) -> Time {
        self.0.origin.elapsed()
    }

    /// Sends what is due. A timeout or bad news counts only once all that has come is read.
    fn transmit(&self, state: &mut State, now: Time) {
        state.driven = now;
        let news = self.0.keeper.take_news();
        if news || state.work.deadline().is_some_and(|due| due <= now) {
            state.drain(now);
        }
        if news {
            state
                .work
                .sessions
                .iter_mut()
                .for_each(|session| self.0.keeper.inform(session));
        }
        state.driver.transmit(now, &mut state.work);
    }

    /// Runs the port until `finished` has a value, or for `limit`.
    fn block_on<T>(
        &self,
        idler: &mut Idler,
        limit: Option<Duration>,
        mut finished: impl FnMut(&mut State) -> Option<T>,
    ) -> Option<T> {
        let mut end = None;
        loop {
            let mut state = lock(&self.0.state);
            let instant = Instant::now();
            let now = instant - self.0.origin;
            let State { driver, work, .. } = &mut *state;
            let received = driver.receive(now, work);
            self.transmit(&mut state, now);
            let value = finished(&mut state);
            if received || value.is_some() {
                idler.reset(instant);
            }
            if value.is_some() {
                return value;
            }
            let left = limit.map_or(NAP, |limit| {
                end.get_or_insert(now.saturating_add(limit))
                    .saturating_sub(now)
            });
            if left.is_zero() {
                // Otherwise a caller that only polls would move one datagram at a time.
                if received && state.drain(now) {
                    self.transmit(&mut state, now);
                }
                return finished(&mut state);
            }
            if received {
                continue;
            }
            let due = state.work.deadline();
            let nap = due.map_or(NAP, |due| NAP.min(due.saturating_sub(now)));
            // This keeps the lock, and wakes late for timers.
            let unshared = Arc::strong_count(&self.0) == 1;
            if unshared
                && nap == NAP
                && idler.starts_short_wait(instant)
                && state.driver.poll_queue()
            {
                continue;
            }
            drop(state);
            if idler.pause(instant) {
                let sources = lock(&self.0.state).driver.sources();
                sources.sleep(nap.min(left));
            }
        }
    }

    pub(crate) fn assert_same(&self, job: JobKey, value: u64) {
        lock(&self.0.state).work.session(job).assert_same(value);
    }

    pub(crate) fn start(&self, job: JobKey, call: Call, data: &[u8]) -> CallId {
        let state = &mut *lock(&self.0.state);
        let id = state.work.session(job).start(call, data);
        self.transmit(state, self.now());
        id
    }

    /// Returns false if `limit` passed first.
    pub(crate) fn wait(
        &self,
        job: JobKey,
        id: CallId,
        out: &mut [u8],
        idler: &mut Idler,
        limit: Option<Duration>,
    ) -> Result<bool, Failure> {
        let finished = |state: &mut State| match state.work.session(job).take(id, out) {
            Ok(finished) => finished.then_some(Ok(true)),
            Err(failure) => Some(Err(failure)),
        };
        let result = self.block_on(idler, limit, finished).unwrap_or(Ok(false));
        // The others must not wait for a rank that has failed, even if its process lives on.
        result.inspect_err(|_| {
            self.0
                .keeper
                .leave(job, self.inspect(job, Session::farewell))
        })
    }

    /// A fault of the port's own, which is then the cause of a call's failure.
    pub(crate) fn port_error(&self) -> Option<Error> {
        let cause = lock(&self.0.state).driver.check().err()?;
        Some(Error::setup(cause, &self.0.config.switch))
    }

    pub(crate) fn inspect<T>(&self, job: JobKey, look: impl FnOnce(&Session) -> T) -> T {
        look(lock(&self.0.state).work.session(job))
    }

    pub(crate) fn leave(&self, job: JobKey) {
        self.0
            .keeper
            .leave(job, self.inspect(job, Session::farewell));
        lock(&self.0.state)
            .work
            .sessions
            .retain(|session| session.job() != job);
        self.0.keeper.forget(job);
    }
}

fn log_payload_limit(job: &str, membership: &Membership) {
    let Some(limit) = membership.payload_limit else {
        return;
    };
    let payload = membership.shape.payload;
    let message = format!("job {job:?} has packets of {payload} bytes, as {limit}");
    match limit.is_fault() {
        true => tracing::warn!("{message}"),
        false => tracing::info!("{message}"),
    }
}
