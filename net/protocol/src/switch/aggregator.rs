//! The data plane of a user-space engine: from a datagram to its job's slots.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::slot_pool::{LockedChannel, SlotPool, lock};
use super::switchml_pool::SwitchMlPool;
use super::{Counters, Dataplane, EngineError, Event, JobProgress, JobSpec, Limits, Replies};
use crate::timing::RankLog;
use crate::wire::data::{Flags, HEADER_LEN, Header, Kind};
use crate::wire::{Origin, Received, checksum};
use crate::{CallHash, Channel, JobId, JobKey, MAX_JOBS, Peer, Protocol};

/// One thread's view of the jobs. The views share the slots, and each has counters and a list of
/// jobs of its own.
pub struct Aggregator {
    limits: Limits,
    /// What its echoes name.
    core: u8,
    shared: Arc<Shared>,
    jobs: Jobs,
    pool: Option<Arc<SwitchMlPool>>,
    is_timing: bool,
    version: u64,
    counts: Arc<Counts>,
}

type Jobs = Vec<Option<Arc<SlotPool>>>;

struct Shared {
    jobs: Mutex<Jobs>,
    /// With `switchml` this one session takes the place of the jobs.
    pool: Mutex<Option<Arc<SwitchMlPool>>>,
    switchml: bool,
    /// Grows whenever `jobs` or `pool` changes, or a job comes to be timed.
    version: AtomicU64,
    counts: Mutex<Vec<Arc<Counts>>>,
}

/// Written by one thread, on cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
struct Counts([AtomicU64; Event::COUNT]);

impl Aggregator {
    pub fn new(limits: Limits) -> Aggregator {
        Aggregator::with_protocol(Protocol::Native, limits)
    }

    pub fn with_protocol(protocol: Protocol, limits: Limits) -> Aggregator {
        let jobs = Mutex::new(vec![None; MAX_JOBS]);
        Aggregator::view(
            limits,
            0,
            Arc::new(Shared {
                jobs,
                pool: Mutex::default(),
                switchml: protocol == Protocol::SwitchMl,
                version: AtomicU64::new(1),
                counts: Mutex::default(),
            }),
        )
    }

    /// A view for the thread that ranks know as `core`.
    #[must_use]
    pub fn for_core(&self, core: usize) -> Aggregator {
        let core = core.try_into().unwrap_or(u8::MAX);
        Aggregator::view(self.limits, core, Arc::clone(&self.shared))
    }

    fn view(limits: Limits, core: u8, shared: Arc<Shared>) -> Aggregator {
        let counts = Arc::<Counts>::default();
        lock(&shared.counts).push(Arc::clone(&counts));
        Aggregator {
            limits,
            core,
            shared,
            jobs: vec![None; MAX_JOBS],
            pool: None,
            is_timing: false,
            version: 0,
            counts,
        }
    }

    /// Catches up with the other views. A job's memory is freed once every view has.
    #[inline]
    pub fn refresh(&mut self) {
        let version = self.shared.version.load(Ordering::Acquire);
        if version != self.version {
            self.jobs.clone_from(&lock(&self.shared.jobs));
            self.pool.clone_from(&lock(&self.shared.pool));
            self.is_timing = self.jobs.iter().flatten().any(|it| it.logs.get().is_some());
            self.version = version;
        }
    }

    /// Whether some job was timed at the latest [`Aggregator::refresh`].
    #[inline]
    pub fn is_timing(&self) -> bool {
        self.is_timing
    }

    /// Logs a timed contribution that a slot has taken. `departed` is of the sum, if it made one.
    pub fn log(&self, header: &Header, arrived: u64, departed: Option<u64>) {
        let job = self.jobs[header.job.id.index()].as_ref();
        let Some(logs) = job.and_then(|it| it.logs.get().filter(|_| it.key() == header.job)) else {
            return;
        };
        let (mut logs, call) = (lock(logs), CallHash(header.detail));
        logs[header.rank.index()].note_arrival(call, arrived);
        if let Some(departed) = departed {
            (logs.iter_mut()).for_each(|log| log.note_departure(call, arrived, departed));
        }
    }

    fn set(&mut self, job: JobId, spec: Option<&JobSpec>) {
        if self.shared.switchml {
            let pool = spec.map(|spec| Arc::new(SwitchMlPool::new(spec)));
            *lock(&self.shared.pool) = pool;
        } else {
            let slots = spec.map(|spec| Arc::new(SlotPool::new(spec)));
            lock(&self.shared.jobs)[job.index()] = slots;
        }
        self.shared.version.fetch_add(1, Ordering::Release);
        self.refresh();
    }

    /// For datagrams that have arrived together.
    #[inline]
    pub fn burst(&mut self) -> Burst<'_> {
        self.refresh();
        Burst {
            longest: match self.shared.switchml {
                true => 0,
                false => HEADER_LEN + usize::from(self.limits.max_payload),
            },
            counts: &self.counts,
            view: self,
            held: None,
        }
    }

    /// A burst of one.
    pub fn handle<'a>(
        &mut self,
        from: Peer,
        datagram: impl Into<Received<'a>>,
        out: &mut impl Replies,
    ) {
        self.burst().handle(from, datagram.into(), out);
    }
}

/// It locks a channel once for a run of its packets. Nobody else wants that lock, unless some rank
/// could not steer the channel to its core.
pub struct Burst<'a> {
    view: &'a Aggregator,
    /// These two are of the view, but at hand: payloads keep pushing that out of the first cache.
    counts: &'a Counts,
    /// Of a native datagram. SwitchML has none.
    longest: usize,
    held: Option<((JobKey, Channel), LockedChannel<'a>)>,
}

impl Burst<'_> {
    /// Handles any datagram that is not a control message.
    #[inline(always)]
    pub fn handle(
        &mut self,
        from: impl Origin,
        datagram: Received,
        out: &mut impl Replies,
    ) -> Event {
        let event = self.dispatch(from, datagram, out);
        let count = &self.counts.0[event as usize];
        count.store(count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
        event
    }

    /// Must come before any call of the control plane, which reads the slots for a status.
    pub fn unlock(&mut self) {
        self.held = None;
    }

    #[inline(always)]
    fn dispatch(&mut self, from: impl Origin, datagram: Received, out: &mut impl Replies) -> Event {
        let (view, bytes) = (self.view, datagram.bytes);
        if bytes.len() > self.longest {
            return match (view.shared.switchml, checksum::is_framed(bytes)) {
                (true, _) => self.handle_switchml(from.peer(), bytes, out),
                (false, true) => Event::DroppedOversized,
                (false, false) => Event::DroppedMalformed,
            };
        }
        let Some((mut header, payload)) = Header::parse(bytes) else {
            return Event::for_unreadable(bytes);
        };
        if header.kind == Kind::Probe {
            (header.kind, header.channel) = (Kind::Echo, Channel(view.core));
            out.send(from.peer(), &header.seal(payload), payload);
            return Event::Echoed;
        }
        if datagram.is_marked {
            header.flags |= Flags::CONGESTED;
        }
        let (key, port) = ((header.job, header.channel), from.port());
        let channel = match &mut self.held {
            Some((held, channel)) if *held == key => channel,
            _ => {
                self.unlock();
                match lock_channel(&view.jobs, key) {
                    Ok(channel) => &mut self.held.insert((key, channel)).1,
                    Err(dropped) if self.is_current() => return dropped,
                    Err(_) => return self.handle_in_new_job(port, header, payload, out),
                }
            }
        };
        channel.handle(port, header, payload, out)
    }

    #[inline(never)]
    fn handle_switchml(&self, from: Peer, bytes: &[u8], out: &mut impl Replies) -> Event {
        match self.is_current() {
            true => SwitchMlPool::handle(self.view.pool.as_deref(), from, bytes, out),
            false => {
                SwitchMlPool::handle(lock(&self.view.shared.pool).as_deref(), from, bytes, out)
            }
        }
    }

    fn is_current(&self) -> bool {
        self.view.shared.version.load(Ordering::Acquire) == self.view.version
    }

    /// The job may have started since the burst did.
    #[cold]
    fn handle_in_new_job(
        &self,
        port: u16,
        header: Header,
        payload: &[u8],
        out: &mut impl Replies,
    ) -> Event {
        let jobs = lock(&self.view.shared.jobs).clone();
        match lock_channel(&jobs, (header.job, header.channel)) {
            Ok(mut channel) => channel.handle(port, header, payload, out),
            Err(dropped) => dropped,
        }
    }
}

#[inline]
fn lock_channel(
    jobs: &Jobs,
    (job, channel): (JobKey, Channel),
) -> Result<LockedChannel<'_>, Event> {
    match jobs.get(job.id.index()) {
        Some(Some(slots)) if slots.key() == job => {
            slots.lock(channel).ok_or(Event::DroppedMalformed)
        }
        _ => Err(Event::DroppedWrongToken),
    }
}

impl Dataplane for Aggregator {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn check_path(&self, _: Peer) -> Result<(), EngineError> {
        Ok(())
    }

    fn install(&mut self, job: &JobSpec) -> Result<(), EngineError> {
        self.set(job.key.id, Some(job));
        Ok(())
    }

    fn remove(&mut self, job: JobId) {
        self.set(job, None);
    }

    fn counters(&self) -> Counters {
        let mut total = Counters::default();
        for counts in lock(&self.shared.counts).iter() {
            total += Counters::from(
                counts
                    .0
                    .each_ref()
                    .map(|count| count.load(Ordering::Relaxed)),
            );
        }
        total
    }

    fn progress(&self, job: JobId) -> JobProgress {
        let pool = lock(&self.shared.pool).clone();
        if let Some(pool) = pool {
            return pool.progress();
        }
        let slots = lock(&self.shared.jobs)[job.index()].clone();
        slots.map_or_else(JobProgress::default, |slots| slots.progress())
    }

    fn call_logs(&mut self, job: JobId) -> Option<Vec<RankLog>> {
        let slots = lock(&self.shared.jobs)[job.index()].clone()?;
        if slots.start_timing() {
            self.shared.version.fetch_add(1, Ordering::Release);
        }
        slots.logs.get().map(|logs| lock(logs).clone())
    }
}
