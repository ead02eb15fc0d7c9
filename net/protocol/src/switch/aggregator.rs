//! The data plane of a user-space engine: from a datagram to its job's slots.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::slot_pool::{SlotPool, lock};
use super::switchml_pool::SwitchMlPool;
use super::{Counters, Dataplane, EngineError, Event, JobProgress, JobSpec, Limits, Replies};
use crate::wire::checksum;
use crate::wire::data::{HEADER_LEN, Header, Kind};
use crate::{JobId, MAX_JOBS, Peer, Protocol};

/// One thread's view of the jobs. A clone is a view for another thread: it shares the slots, and
/// has counters and a list of jobs of its own, so a packet takes no lock but its slot's.
pub struct Aggregator {
    limits: Limits,
    shared: Arc<Shared>,
    jobs: Jobs,
    pool: Option<Arc<SwitchMlPool>>,
    version: u64,
    counts: Arc<Counts>,
}

type Jobs = Vec<Option<Arc<SlotPool>>>;

struct Shared {
    jobs: Mutex<Jobs>,
    /// With `switchml` this one session takes the place of the jobs.
    pool: Mutex<Option<Arc<SwitchMlPool>>>,
    switchml: bool,
    /// Grows whenever `jobs` or `pool` changes.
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
            Arc::new(Shared {
                jobs,
                pool: Mutex::default(),
                switchml: protocol == Protocol::SwitchMl,
                version: AtomicU64::new(1),
                counts: Mutex::default(),
            }),
        )
    }

    fn view(limits: Limits, shared: Arc<Shared>) -> Aggregator {
        let counts = Arc::<Counts>::default();
        lock(&shared.counts).push(Arc::clone(&counts));
        Aggregator {
            limits,
            shared,
            jobs: vec![None; MAX_JOBS],
            pool: None,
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
            self.version = version;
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

    /// Handles any datagram that is not a control message.
    #[inline]
    pub fn handle(&mut self, from: Peer, datagram: &[u8], out: &mut impl Replies) {
        self.refresh();
        let count = &self.counts.0[self.dispatch(from, datagram, out) as usize];
        count.store(count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }

    #[inline]
    fn dispatch(&self, from: Peer, datagram: &[u8], out: &mut impl Replies) -> Event {
        if self.shared.switchml {
            return SwitchMlPool::handle(self.pool.as_deref(), from, datagram, out);
        }
        if datagram.len() > HEADER_LEN + usize::from(self.limits.max_payload) {
            return match checksum::is_framed(datagram) {
                true => Event::DroppedOversized,
                false => Event::DroppedMalformed,
            };
        }
        let Some((header, payload)) = Header::parse(datagram) else {
            return Event::for_unreadable(datagram);
        };
        if header.kind == Kind::Probe {
            let kind = Kind::Echo;
            out.send(from, &Header { kind, ..header }.seal(payload), payload);
            return Event::Echoed;
        }
        match self.jobs.get(header.job.id.index()) {
            Some(Some(slots)) if slots.key() == header.job => slots.handle(header, payload, out),
            _ => Event::DroppedWrongToken,
        }
    }
}

impl Clone for Aggregator {
    fn clone(&self) -> Aggregator {
        Aggregator::view(self.limits, Arc::clone(&self.shared))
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
}
