//! One session's slots in user space: from a packet's source to its worker, and to the replies.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::slot_pool::lock;
use super::{Event, JobProgress, JobSpec, Replies};
use crate::switchml::SLOTS;
use crate::switchml::packet::Header;
use crate::switchml::slot::{Action, Slot};
use crate::wire::vlan::Vlan;
use crate::{NextHop, Peer, Rank};

pub(super) struct SwitchMlPool {
    /// By rank.
    addresses: Vec<Ipv4Addr>,
    ways: Vec<ReturnPath>,
    slots: Vec<LockedSlot>,
}

/// On cache lines of its own, as neighbouring slots are busy on other cores.
#[derive(Default)]
#[repr(align(128))]
struct LockedSlot(Mutex<Slot>);

impl SwitchMlPool {
    /// Only the addresses of the job's peers count.
    pub fn new(job: &JobSpec) -> SwitchMlPool {
        SwitchMlPool {
            addresses: job.peers.iter().map(|peer| *peer.remote.ip()).collect(),
            ways: job.peers.iter().map(|_| ReturnPath::default()).collect(),
            slots: (0..SLOTS).map(|_| LockedSlot::default()).collect(),
        }
    }

    pub fn progress(&self) -> JobProgress {
        let slots = || self.slots.iter().map(|slot| lock(&slot.0));
        JobProgress::of_unnumbered(
            slots().map(|slot| slot.completed()).sum(),
            size_of_val(&self.slots[..]) as u64,
            self.addresses.len() as u16,
            slots().filter_map(|slot| slot.open()),
        )
    }

    /// Takes any datagram that is not a control message.
    #[inline]
    pub fn handle(
        pool: Option<&SwitchMlPool>,
        from: Peer,
        datagram: &[u8],
        out: &mut impl Replies,
    ) -> Event {
        let Some((header, payload)) = Header::parse(datagram) else {
            return Event::DroppedMalformed;
        };
        let Some(pool) = pool else {
            return Event::DroppedWrongRank;
        };
        let Some(rank) = pool.addresses.iter().position(|ip| ip == from.remote.ip()) else {
            return Event::DroppedWrongRank;
        };
        pool.ways[rank].learn(from);
        let slot = &mut *lock(&pool.slots[usize::from(header.slot)].0);
        let ranks = pool.addresses.len() as u8;
        let action = slot.apply(ranks, Rank(rank as u16), &header, payload);
        let (head, sum) = slot.reply(header);
        match action {
            Action::Wait => Event::Added,
            Action::Drop => Event::DroppedEarly,
            Action::SendAgain => {
                out.send(from, &head.to_bytes(), sum);
                Event::SentAgain
            }
            Action::SendToAll => {
                let head = head.to_bytes();
                for (&ip, way) in pool.addresses.iter().zip(&pool.ways) {
                    let to = SocketAddrV4::new(ip, from.remote.port());
                    out.send(way.to(to), &head, sum);
                }
                Event::Completed
            }
        }
    }
}

/// How a worker's latest packet came. The controller cannot know that, and a sum needs a packet
/// of every worker anyway. A read that is torn while a worker moves loses one reply.
#[derive(Default)]
struct ReturnPath([AtomicU64; 3]);

impl ReturnPath {
    const LINKED: u8 = 1;

    #[inline]
    fn learn(&self, from: Peer) {
        let pack = |[a, b, c, d, e, f]: [u8; 6], g, h| u64::from_le_bytes([a, b, c, d, e, f, g, h]);
        let (remote, local) = from.next_hop.map_or((0, 0), |next_hop| {
            let remote = pack(next_hop.remote_mac, next_hop.port, ReturnPath::LINKED);
            let [low, high] = next_hop.vlan.0.to_le_bytes();
            (remote, pack(next_hop.local_mac, low, high))
        });
        for (cell, word) in self
            .0
            .iter()
            .zip([remote, local, from.local.to_bits().into()])
        {
            // Writing only a change keeps the cache line shared.
            if cell.load(Ordering::Relaxed) != word {
                cell.store(word, Ordering::Relaxed);
            }
        }
    }

    #[inline]
    fn to(&self, remote: SocketAddrV4) -> Peer {
        let [first, second, local] = self.0.each_ref().map(|it| it.load(Ordering::Relaxed));
        let [remote_mac @ .., port, linked] = first.to_le_bytes();
        let [local_mac @ .., low, high] = second.to_le_bytes();
        Peer {
            remote,
            local: Ipv4Addr::from_bits(local as u32),
            next_hop: (linked == ReturnPath::LINKED).then_some(NextHop {
                port,
                remote_mac,
                local_mac,
                vlan: Vlan(u16::from_le_bytes([low, high])),
                roce: None,
            }),
        }
    }
}
