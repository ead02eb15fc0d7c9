//! The data plane: from a frame to its channel's slots, and from there to the clients.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::packet::Header;
use super::slots::SlotPool;
use crate::wire::counters::{Counters, Event};
use crate::wire::frame::{Flow, Vlan};
use crate::{MAX_JOBS, Rank};

/// Where sums leave.
pub trait Egress {
    /// Queues the untagged frame of [`FRAME_LEN`](super::packet::FRAME_LEN) bytes that `fill`
    /// writes, or returns false if the port has no room yet.
    fn try_send(&mut self, port: u8, vlan: Vlan, fill: impl FnOnce(&mut [u8])) -> bool;
}

/// The upper 16 bits of a running channel's queue pairs on the switch, above a client's rank. The
/// next channel gets another, so late packets miss it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ChannelId(u16);

impl ChannelId {
    pub fn queue_pair(self, rank: Rank) -> u32 {
        u32::from(self.0) << 8 | u32::from(rank.0)
    }

    fn index(self) -> usize {
        usize::from(self.0) % MAX_JOBS
    }
}

/// The one polling thread locks it for each burst, and the control plane for a moment.
#[derive(Clone)]
pub struct SharedFabric(Arc<Mutex<Fabric>>);

impl SharedFabric {
    /// A random `first_id` keeps out the packets of an earlier run's clients.
    pub fn new(first_id: u16) -> SharedFabric {
        SharedFabric(Arc::new(Mutex::new(Fabric {
            pools: (0..MAX_JOBS).map(|_| None).collect(),
            undelivered: Vec::with_capacity(MAX_JOBS),
            next_id: first_id,
            counters: Counters::default(),
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Fabric> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Fabric {
    pools: Vec<Option<(ChannelId, SlotPool)>>,
    /// Where in `pools` there are sums to send.
    undelivered: Vec<usize>,
    next_id: u16,
    counters: Counters,
}

impl Fabric {
    /// Takes a frame for RoCE's UDP port, which [`Flow::parse`] has split.
    #[inline]
    pub fn receive(&mut self, port: u8, frame: &[u8], flow: &Flow, datagram: &[u8]) -> Event {
        let added = Header::parse(frame, datagram).and_then(|(header, payload)| {
            let [_, high, low, rank] = header.queue_pair.to_be_bytes();
            let id = ChannelId(u16::from_be_bytes([high, low]));
            let entry = self.pools[id.index()].as_mut().filter(|it| it.0 == id);
            let (_, pool) = entry.ok_or(Event::DroppedWrongToken)?;
            let event = pool.add(Rank(rank.into()), (port, flow), header, payload);
            if event == Event::Completed && !self.undelivered.contains(&id.index()) {
                self.undelivered.push(id.index());
            }
            Ok(event)
        });
        let (Ok(event) | Err(event)) = added;
        self.counters[event] += 1;
        event
    }

    /// Sends the finished sums, in order. Returns false if some wait for room.
    #[inline]
    pub fn deliver(&mut self, out: &mut impl Egress) -> bool {
        self.undelivered.retain(|&index| {
            let entry = self.pools[index].as_mut();
            entry.is_some_and(|(_, pool)| !pool.deliver(out))
        });
        self.undelivered.is_empty()
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// # Panics
    /// If it holds [`MAX_JOBS`] channels.
    pub(super) fn install(&mut self, pool: SlotPool) -> ChannelId {
        // Queue pairs 0 and 1 belong to InfiniBand's management.
        let ids = (0..=u16::MAX).map(|step| ChannelId(self.next_id.wrapping_add(step)));
        let mut free = ids.filter(|id| id.0 != 0 && self.pools[id.index()].is_none());
        let id = free.next().expect("the registry bounds the channels");
        self.next_id = id.0.wrapping_add(1);
        self.pools[id.index()] = Some((id, pool));
        id
    }

    /// The caller frees it, with no lock held.
    pub(super) fn remove(&mut self, id: ChannelId) -> Option<SlotPool> {
        self.pools[id.index()].take().map(|(_, pool)| pool)
    }

    pub(super) fn pool(&self, id: ChannelId) -> Option<&SlotPool> {
        self.pools[id.index()].as_ref().map(|(_, pool)| pool)
    }
}
