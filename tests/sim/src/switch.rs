//! One life of a switch, wired as a user-space engine wires it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use wiresum_protocol::switch::{
    Aggregator, ControlPlane, Counters, Dataplane, EngineError, JobProgress, JobSpec, Limits, Peer,
    Policy,
};
use wiresum_protocol::wire::is_control;
use wiresum_protocol::{JobId, JobKey, Time};

use crate::address::Address;
use crate::scenario::SwitchConfig;

pub(crate) type Replies = Vec<(Peer, Vec<u8>)>;

pub(crate) struct Switch {
    control: ControlPlane,
    engine: Engine,
}

impl Switch {
    pub fn new(now: Time, index: usize, config: &SwitchConfig, rng: &mut Rng) -> Switch {
        let aggregator = Aggregator::new(Limits {
            engine: "sim",
            max_payload: config.max_payload,
            queue_bytes: config.queue_bytes,
            queue_frames: usize::MAX,
        });
        let policy = Policy {
            max_jobs: config.max_jobs,
            upstream: config
                .upstream
                .map(|above| Address::Switch(above).seen_by(index)),
            ..Policy::new(rng.u128(..).to_le_bytes())
        };
        Switch {
            control: ControlPlane::new(now, policy),
            engine: Engine {
                aggregator,
                jobs: BTreeSet::new(),
                prepare_ticks: config.prepare_ticks,
                preparing: BTreeMap::new(),
            },
        }
    }

    pub fn handle(&mut self, now: Time, from: Peer, datagram: &[u8], out: &mut Replies) {
        let engine = &mut self.engine;
        match is_control(datagram) {
            true => self.control.handle(now, from, datagram, engine, out),
            false => engine.aggregator.handle(from, datagram, out),
        }
    }

    pub fn tick(&mut self, now: Time, out: &mut Replies) {
        self.control.tick(now, &mut self.engine, out);
        self.control.take_notices();
    }

    pub fn drain(&mut self) {
        self.control.drain();
    }

    /// Whether neither the control plane nor the engine holds a job.
    pub fn is_empty(&self) -> bool {
        self.control.job_count() == 0 && self.engine.jobs.is_empty()
    }

    pub fn counters(&self) -> Counters {
        self.control.counters(&self.engine)
    }
}

/// The real aggregator, with a list of the jobs in them.
struct Engine {
    aggregator: Aggregator,
    jobs: BTreeSet<JobId>,
    prepare_ticks: u32,
    /// The ticks that each job has yet to wait.
    preparing: BTreeMap<JobKey, u32>,
}

impl Dataplane for Engine {
    fn limits(&self) -> Limits {
        self.aggregator.limits()
    }

    fn check_path(&self, peer: Peer) -> Result<(), EngineError> {
        self.aggregator.check_path(peer)
    }

    fn prepare(&mut self, job: &JobSpec) -> bool {
        *self.preparing.entry(job.key).or_insert(self.prepare_ticks) == 0
    }

    fn tick(&mut self) {
        for ticks in self.preparing.values_mut() {
            *ticks = ticks.saturating_sub(1);
        }
    }

    fn install(&mut self, job: &JobSpec) -> Result<(), EngineError> {
        assert_eq!(self.preparing.remove(&job.key), Some(0), "a job stalls");
        assert!(self.jobs.insert(job.key.id), "a job is overwritten");
        self.aggregator.install(job)
    }

    fn remove(&mut self, job: JobId) {
        assert!(self.jobs.remove(&job), "a job is removed twice");
        self.aggregator.remove(job);
    }

    fn counters(&self) -> Counters {
        self.aggregator.counters()
    }

    fn progress(&self, job: JobId) -> JobProgress {
        self.aggregator.progress(job)
    }
}
