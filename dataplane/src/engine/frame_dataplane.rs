//! The data plane of an engine that moves whole frames.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use wiresum_protocol::JobId;
use wiresum_protocol::switch::{
    Counters, Dataplane, Event, JobSpec, Limits, Peer, Progress, Tables,
};

pub struct FrameDataplane {
    pub tables: Tables,
    /// Frames that were too damaged to reach the tables.
    pub damaged: Arc<AtomicU64>,
    /// Refuses a rank whose packets go round the ports, to the kernel's socket.
    pub frames_only: bool,
    /// Refuses a rank that joins in plain UDP.
    pub roce_only: bool,
}

impl Dataplane for FrameDataplane {
    fn limits(&self) -> Limits {
        self.tables.limits()
    }

    fn check_path(&self, peer: Peer) -> Result<(), String> {
        if self.roce_only && !peer.link.is_some_and(|link| link.roce) {
            return Err("it speaks roce; give --protocol roce --transport afxdp".to_owned());
        }
        match peer.link.is_none() && self.frames_only {
            true => Err(wiresum_ebpf::missed_program(peer)),
            false => Ok(()),
        }
    }

    fn install(&mut self, job: &JobSpec) -> Result<(), String> {
        self.tables.install(job)
    }

    fn remove(&mut self, job: JobId) {
        self.tables.remove(job);
    }

    fn counters(&self) -> Counters {
        let mut counters = self.tables.counters();
        counters[Event::DroppedMalformed] += self.damaged.load(Ordering::Relaxed);
        counters
    }

    fn progress(&self, job: JobId) -> Progress {
        self.tables.progress(job)
    }
}
