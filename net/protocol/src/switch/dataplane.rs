//! What the control plane asks of an engine.

use super::{Counters, EngineError};
use crate::wire::status::PortStatus;
use crate::{JobId, JobKey, JobParams, Peer, Rank, RankSet, Seq};

/// A job as one switch's slots see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobSpec {
    pub key: JobKey,
    /// Its ranks are the switch's own children, up to 64.
    pub params: JobParams,
    /// The ranks and leaves that send to this switch, by local rank.
    pub peers: Vec<Peer>,
    pub uplink: Option<Uplink>,
}

/// Where a leaf sends its part of each sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Uplink {
    pub peer: Peer,
    /// The leaf's local rank there.
    pub local_rank: Rank,
}

impl JobSpec {
    /// Takes the window and the payload of `params`.
    pub fn new(
        key: JobKey,
        params: JobParams,
        peers: Vec<Peer>,
        uplink: Option<Uplink>,
    ) -> JobSpec {
        let params = JobParams {
            ranks: peers.len() as u16,
            ..params
        };
        JobSpec {
            key,
            params,
            peers,
            uplink,
        }
    }
}

/// How far a job has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobProgress {
    pub completed: u64,
    pub memory_bytes: u64,
    /// The local ranks whose packets the oldest open sum lacks.
    pub missing: RankSet,
    /// It lacks none of them, but the answer from upstream.
    pub awaits_upstream: bool,
}

impl JobProgress {
    /// `open` has the tag and the missing local ranks of each slot that is begun and not done.
    pub fn new(
        completed: u64,
        memory_bytes: u64,
        open: impl Iterator<Item = (Seq, RankSet)>,
    ) -> JobProgress {
        let missing = open.min_by_key(|(tag, _)| *tag).map(|(_, missing)| missing);
        JobProgress {
            completed,
            memory_bytes,
            missing: missing.unwrap_or_default(),
            awaits_upstream: missing.is_some_and(RankSet::is_empty),
        }
    }

    /// For slots that have no tags, where the fullest passes for the oldest. `open` has the local
    /// ranks that have sent to each.
    pub fn of_unnumbered(
        completed: u64,
        memory_bytes: u64,
        ranks: u16,
        open: impl Iterator<Item = RankSet>,
    ) -> JobProgress {
        let fullest = open.max_by_key(|seen| seen.0.count_ones());
        JobProgress {
            completed,
            memory_bytes,
            missing: fullest.map_or(RankSet::EMPTY, |seen| RankSet::first(ranks).without(seen)),
            awaits_upstream: false,
        }
    }
}

/// What an engine can take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The engine's name, which ranks report with their results.
    pub engine: &'static str,
    pub max_payload: u16,
    /// The bytes of datagrams that can wait for the engine. A job's windows must fit in it.
    pub queue_bytes: usize,
    /// The same in frames, where a transmit ring must hold all the sums of a window.
    pub queue_frames: usize,
}

impl Limits {
    /// The queue of an engine that reads a driver's ring: 512 frames of standard size. A veth's
    /// ring holds 256 frames, and a NIC's about 1,024.
    pub const RING_BYTES: usize = 512 * 1472;
}

/// The control interface of an engine.
pub trait Dataplane {
    fn limits(&self) -> Limits;

    /// Whether packets from `peer` reach the place where this engine adds.
    fn check_path(&self, peer: Peer) -> Result<(), EngineError>;

    /// Whether that may be about to change, as for an address that the host has just got. The
    /// peer's join is then left for it to repeat.
    fn is_path_pending(&self, _: Peer) -> bool {
        false
    }

    /// Whether [`Dataplane::install`] would be quick. If not, the engine works towards that for as
    /// long as it is asked again, as no heartbeat is answered during a call.
    fn prepare(&mut self, _: &JobSpec) -> bool {
        true
    }

    fn install(&mut self, job: &JobSpec) -> Result<(), EngineError>;

    fn remove(&mut self, job: JobId);

    /// Housekeeping, at each [`TICK`](super::TICK).
    fn tick(&mut self) {}

    fn counters(&self) -> Counters;

    fn ports(&self) -> Vec<PortStatus> {
        Vec::new()
    }

    /// All zeros for a job that is not installed.
    fn progress(&self, job: JobId) -> JobProgress;
}
