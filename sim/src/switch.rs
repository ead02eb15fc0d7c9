//! One life of the switch, wired as a user-space engine wires it.

use fastrand::Rng;
use wiresum_protocol::switch::{Counters, Dataplane, JobSpec, Limits, Peer, Registry, Tables};
use wiresum_protocol::wire::is_control;
use wiresum_protocol::{JobId, Time};

pub(crate) struct Switch {
    registry: Registry,
    engine: Engine,
}

impl Switch {
    pub fn new(now: Time, max_payload: u16, rng: &mut Rng) -> Switch {
        let tables = Tables::new(Limits {
            engine: "sim",
            max_payload,
            queue_bytes: 4 << 20,
        });
        Switch {
            registry: Registry::new(now, rng.u128(..).to_le_bytes()),
            engine: Engine { tables, jobs: 0 },
        }
    }

    /// The replies to one datagram.
    pub fn handle(&mut self, now: Time, from: Peer, datagram: &[u8]) -> Vec<(Peer, Vec<u8>)> {
        let (engine, mut replies) = (&mut self.engine, Vec::new());
        match is_control(datagram) {
            true => self
                .registry
                .handle(now, from, datagram, engine, &mut replies),
            false => engine.tables.handle(from, datagram, &mut replies),
        }
        replies
    }

    pub fn tick(&mut self, now: Time) {
        self.registry.tick(now, &mut self.engine);
        self.registry.take_notices();
    }

    /// Whether neither the registry nor the engine holds a job.
    pub fn is_empty(&self) -> bool {
        self.registry.job_count() == 0 && self.engine.jobs == 0
    }

    pub fn counters(&self) -> Counters {
        let mut counters = self.registry.counters();
        counters += self.engine.counters();
        counters
    }
}

/// The real tables, with a count of the jobs in them.
struct Engine {
    tables: Tables,
    jobs: isize,
}

impl Dataplane for Engine {
    fn limits(&self) -> Limits {
        self.tables.limits()
    }

    fn check_path(&self, peer: Peer) -> Result<(), String> {
        self.tables.check_path(peer)
    }

    fn install(&mut self, job: &JobSpec) -> Result<(), String> {
        self.jobs += 1;
        self.tables.install(job)
    }

    fn remove(&mut self, job: JobId) {
        self.jobs -= 1;
        self.tables.remove(job);
    }

    fn counters(&self) -> Counters {
        self.tables.counters()
    }
}
