//! The barrier and the broadcast by which SwitchML's own clients meet before they have a session.
//!
//! Neither names a job. What a job that died has left behind must therefore go by itself, or it
//! would count for the next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use tokio::sync::oneshot::{self, Sender};
use tokio::time::timeout;
use tonic::Status;
use wiresum_netio::grpc::messages::{BarrierRequest, BroadcastRequest};
use wiresum_protocol::switchml::MAX_WORKERS;
use wiresum_protocol::{Rank, RankList, RankSet};

use super::join::Joins;

/// Past this many unfinished broadcasts, the oldest is dropped.
const MAX_BROADCASTS: usize = 64;
/// A value whose root has hung up is kept until it is this old.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Call {
    /// How long the client waits.
    pub timeout: Duration,
    /// Its address identifies the client's connection, and it lives as long as that.
    pub connection: Arc<()>,
}

#[derive(Default)]
pub struct Rendezvous {
    state: Mutex<State>,
    /// Our own ranks meet here instead.
    pub(super) joins: Joins,
}

#[derive(Default)]
struct State {
    /// Those that wait, by the number of workers that they wait for.
    barriers: BTreeMap<u32, Vec<Sender<Result<(), Status>>>>,
    broadcasts: VecDeque<Broadcast>,
}

struct Broadcast {
    ranks: u32,
    root: u32,
    root_value: Option<RootValue>,
    served: RankSet,
    waiting: Vec<(Rank, Sender<u64>)>,
}

struct RootValue {
    value: u64,
    connection: Weak<()>,
    sent: Instant,
}

impl Rendezvous {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns once as many callers wait as each of them has named.
    pub async fn barrier(&self, request: BarrierRequest, call: &Call) -> Result<(), Status> {
        let ranks = check_ranks(request.num_workers)?;
        let (sender, released) = oneshot::channel();
        self.state().arrive(ranks, sender);
        let mut guard = BarrierGuard {
            rendezvous: self,
            unreleased: Some(&call.connection),
        };
        match timeout(call.timeout, released).await {
            Ok(Ok(outcome)) => outcome.inspect(|()| guard.unreleased = None),
            _ => Err(self.state().break_barrier(ranks, call.timeout)),
        }
    }

    /// Returns the root's value. A rank's calls belong to the root's in their order.
    pub async fn broadcast(&self, request: BroadcastRequest, call: &Call) -> Result<u64, Status> {
        let BroadcastRequest { rank, root, .. } = request;
        let ranks = check_ranks(request.num_workers)?;
        if rank.max(root) >= ranks {
            let message =
                format!("rank {rank} and root {root} must be below the number of workers, {ranks}");
            return Err(Status::invalid_argument(message));
        }
        let (sender, value) = oneshot::channel();
        self.state()
            .join_broadcast(&request, &call.connection, sender);
        match timeout(call.timeout, value).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(_)) => Err(Status::aborted("too many broadcasts are unfinished")),
            Err(_) => {
                let missing = RankList::from_iter([Rank(root as u16)]);
                Err(absent(&missing, ranks, call.timeout))
            }
        }
    }
}

/// A caller that leaves a barrier unreleased has given its job up, and the values that it offered.
struct BarrierGuard<'a> {
    rendezvous: &'a Rendezvous,
    unreleased: Option<&'a Arc<()>>,
}

impl Drop for BarrierGuard<'_> {
    fn drop(&mut self) {
        if let Some(unreleased) = self.unreleased.map(Arc::downgrade) {
            let is_its = |root_value: &RootValue| root_value.connection.ptr_eq(&unreleased);
            let broadcasts = &mut self.rendezvous.state().broadcasts;
            broadcasts.retain(|broadcast| !broadcast.root_value.as_ref().is_some_and(is_its));
        }
    }
}

impl State {
    fn arrive(&mut self, ranks: u32, sender: Sender<Result<(), Status>>) {
        let waiting = self.barriers.entry(ranks).or_default();
        waiting.retain(|sender| !sender.is_closed());
        waiting.push(sender);
        if waiting.len() == ranks as usize {
            waiting
                .drain(..)
                .for_each(|sender| drop(sender.send(Ok(()))));
        }
    }

    /// Fails all that wait. The broadcast before a barrier shows who has not come.
    fn break_barrier(&mut self, ranks: u32, waited: Duration) -> Status {
        let before = self
            .broadcasts
            .iter()
            .rfind(|it| it.ranks == ranks && it.root_value.is_some());
        let missing = before.map(|broadcast| broadcast.unserved().iter().collect());
        let status = absent(&missing.unwrap_or_default(), ranks, waited);
        for sender in self.barriers.remove(&ranks).unwrap_or_default() {
            let _ = sender.send(Err(status.clone()));
        }
        status
    }

    fn join_broadcast(
        &mut self,
        request: &BroadcastRequest,
        connection: &Arc<()>,
        sender: Sender<u64>,
    ) {
        let (ranks, root, rank) = (request.num_workers, request.root, Rank(request.rank as u16));
        self.broadcasts.retain_mut(Broadcast::is_alive);
        let is_next = |it: &Broadcast| (it.ranks, it.root) == (ranks, root) && !it.has(rank);
        let index = self.broadcasts.iter().position(is_next).unwrap_or_else(|| {
            if self.broadcasts.len() == MAX_BROADCASTS {
                self.broadcasts.pop_front();
            }
            let (root_value, served, waiting) = Default::default();
            self.broadcasts.push_back(Broadcast {
                ranks,
                root,
                root_value,
                served,
                waiting,
            });
            self.broadcasts.len() - 1
        });
        let broadcast = &mut self.broadcasts[index];
        broadcast.waiting.push((rank, sender));
        if request.rank == root {
            broadcast.root_value = Some(RootValue {
                value: request.value,
                connection: Arc::downgrade(connection),
                sent: Instant::now(),
            });
        }
        if let Some(root_value) = &broadcast.root_value {
            for (rank, sender) in broadcast.waiting.drain(..) {
                broadcast.served = broadcast.served.with(rank);
                let _ = sender.send(root_value.value);
            }
        }
    }
}

impl Broadcast {
    fn has(&self, rank: Rank) -> bool {
        self.served.contains(rank) || self.waiting.iter().any(|(other, _)| *other == rank)
    }

    fn unserved(&self) -> RankSet {
        RankSet::first(self.ranks as u16).without(self.served)
    }

    fn is_alive(&mut self) -> bool {
        self.waiting.retain(|(_, sender)| !sender.is_closed());
        match &self.root_value {
            None => !self.waiting.is_empty(),
            Some(_) if self.unserved().is_empty() => false,
            Some(root_value) => {
                root_value.connection.strong_count() > 0
                    || root_value.sent.elapsed() < ORPHAN_TIMEOUT
            }
        }
    }
}

pub(super) fn check_ranks(ranks: u32) -> Result<u32, Status> {
    if (1..=MAX_WORKERS as u32).contains(&ranks) {
        return Ok(ranks);
    }
    let message = format!("a session has 1 to {MAX_WORKERS} workers, not {ranks}");
    Err(Status::invalid_argument(message))
}

fn absent(missing: &RankList, ranks: u32, waited: Duration) -> Status {
    let who = if missing.is_empty() {
        "some rank".to_owned()
    } else {
        missing.to_string()
    };
    let seconds = waited.as_secs_f64();
    let message = format!("{who} of {ranks} did not join within {seconds} s");
    Status::deadline_exceeded(message)
}
