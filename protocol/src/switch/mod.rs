//! The switch's side: a [`Registry`] admits ranks and watches leases, and a [`Dataplane`] adds.

mod counters;
mod job;
mod registry;
mod tables;

use std::net::{Ipv4Addr, SocketAddrV4};

pub use counters::{Counters, Event};
pub use registry::{Notice, Registry, TICK};
pub use tables::Tables;

use crate::{JobId, JobKey, Shape};

/// A rank as the switch sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    pub remote: SocketAddrV4,
    /// The address that the rank sent to. A switch with several must answer from the same one.
    pub local: Ipv4Addr,
}

/// Where the switch puts its replies.
pub trait Replies {
    /// Queues one datagram, made of `head` followed by `payload`.
    fn send(&mut self, to: Peer, head: &[u8], payload: &[u8]);
}

impl Replies for Vec<(Peer, Vec<u8>)> {
    fn send(&mut self, to: Peer, head: &[u8], payload: &[u8]) {
        self.push((to, [head, payload].concat()));
    }
}

/// A job whose ranks have all joined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobSpec {
    pub key: JobKey,
    pub shape: Shape,
    /// By rank.
    pub peers: Vec<Peer>,
}

/// What an engine can take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The engine's name, which ranks report with their results.
    pub engine: &'static str,
    pub max_payload: u16,
    /// The bytes of datagrams that can wait for the engine. A job's windows must fit in it.
    pub queue_bytes: usize,
}

/// The control interface of an engine. Errors are sentences for the ranks' users.
pub trait Dataplane {
    fn limits(&self) -> Limits;

    /// Whether packets from `peer` reach the place where this engine adds.
    fn check_path(&self, peer: Peer) -> Result<(), String>;

    fn install(&mut self, job: &JobSpec) -> Result<(), String>;

    fn remove(&mut self, job: JobId);

    fn counters(&self) -> Counters;
}
