//! The slot rule of one channel.
//!
//! Nothing is ever sent again, so each client's packets must come in order, and sums then finish
//! in order. A sum stays in its slot until every client's port has had room for it. Two windows of
//! slots are enough for that: the sender of `n + 2W` has the sum of `n + W`, so every client sent
//! that, so every client has the sum of `n`.

use std::net::Ipv4Addr;

use super::packet::{self, Header, LOW_24, Opcode, PAYLOAD, WORDS};
use super::{Egress, WINDOW};
use crate::wire::counters::Event;
use crate::wire::frame::Flow;
use crate::wire::roce::UDP_PORT;
use crate::{Rank, RankSet};

const SLOTS: usize = 2 * WINDOW;

/// What stops a channel, where the ASIC would go on to wrong sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error(
        "sent packet {got} where {expected} was due, and mpitofino cannot recover from a loss; \
         the switch's drop counters may say where it was"
    )]
    Gap { expected: u32, got: u32 },
    #[error("sent more than {WINDOW} packets ahead of its results")]
    Overrun,
    #[error("sent a message of another length than the others'")]
    Mismatch,
}

#[derive(Clone, Copy)]
struct Slot {
    sum: [i32; WORDS],
    opcode: Opcode,
    contributions: usize,
}

struct Member {
    address: Ipv4Addr,
    queue_pair: u32,
    /// The switch's port and the way back, from its latest packet.
    route: Option<(u8, Flow)>,
    /// Its packets that were added, and the sums that it was sent.
    added: u64,
    delivered: u64,
}

pub(super) struct SlotPool {
    slots: Box<[Slot]>,
    members: Vec<Member>,
    pub completed: u64,
    pub violation: Option<(Rank, Violation)>,
}

impl SlotPool {
    pub const MEMORY_BYTES: u64 = (SLOTS * size_of::<Slot>()) as u64;

    /// For clients with these addresses and queue pairs, by rank.
    pub fn new(clients: impl Iterator<Item = (Ipv4Addr, u32)>) -> SlotPool {
        let empty = Slot {
            sum: [0; WORDS],
            opcode: Opcode::SendOnly,
            contributions: 0,
        };
        let member = |(address, queue_pair)| Member {
            address,
            queue_pair,
            route: None,
            added: 0,
            delivered: 0,
        };
        SlotPool {
            slots: vec![empty; SLOTS].into(),
            members: clients.map(member).collect(),
            completed: 0,
            violation: None,
        }
    }

    #[inline]
    pub fn add(
        &mut self,
        rank: Rank,
        (port, flow): (u8, &Flow),
        header: Header,
        payload: &[u8; PAYLOAD],
    ) -> Event {
        let (size, source) = (self.members.len(), *flow.source.address.ip());
        let member = self.members.get_mut(rank.index());
        let Some(member) = member.filter(|it| it.address == source) else {
            return Event::DroppedWrongRank;
        };
        if self.violation.is_some() {
            return Event::DroppedWrongToken;
        }
        let (expected, got) = (member.added as u32 & LOW_24, header.psn);
        let slot = &mut self.slots[member.added as usize % SLOTS];
        let outcome = match got.wrapping_sub(expected) & LOW_24 {
            ahead if ahead > LOW_24 / 2 => return Event::DroppedStale,
            1.. => Err((Violation::Gap { expected, got }, Event::DroppedEarly)),
            0 if member.added >= member.delivered + WINDOW as u64 => {
                Err((Violation::Overrun, Event::DroppedEarly))
            }
            0 if slot.contributions == 0 => {
                slot.opcode = header.opcode;
                packet::decode(payload, &mut slot.sum);
                Ok(())
            }
            0 if slot.opcode != header.opcode => Err((Violation::Mismatch, Event::DroppedConflict)),
            0 => {
                for (sum, bytes) in slot.sum.iter_mut().zip(payload.as_chunks().0) {
                    *sum = sum.wrapping_add(i32::from_be_bytes(*bytes));
                }
                Ok(())
            }
        };
        if let Err((violation, event)) = outcome {
            self.violation = Some((rank, violation));
            return event;
        }
        let mut back = flow.reversed();
        back.destination.address.set_port(UDP_PORT);
        member.route = Some((port, back));
        member.added += 1;
        slot.contributions += 1;
        if slot.contributions < size {
            return Event::Added;
        }
        slot.contributions = 0;
        self.completed += 1;
        Event::Completed
    }

    /// Sends the finished sums for which there is room. Returns whether that was all of them.
    #[inline]
    pub fn deliver(&mut self, out: &mut impl Egress) -> bool {
        let mut is_done = true;
        for member in &mut self.members {
            let Some((port, flow)) = &member.route else {
                continue;
            };
            while member.delivered < self.completed {
                let slot = &self.slots[member.delivered as usize % SLOTS];
                let header = Header {
                    opcode: slot.opcode,
                    queue_pair: member.queue_pair,
                    psn: member.delivered as u32 & LOW_24,
                };
                if !out.try_send(*port, flow.vlan, |it| header.write(flow, &slot.sum, it)) {
                    is_done = false;
                    break;
                }
                member.delivered += 1;
            }
        }
        is_done
    }

    /// The ranks whose packets the oldest open sum lacks.
    pub fn missing(&self) -> RankSet {
        let is_open = self.members.iter().any(|it| it.added > self.completed);
        let ranks = (0..).map(Rank).zip(&self.members);
        let late = ranks.filter(|(_, it)| is_open && it.added == self.completed);
        late.fold(RankSet::EMPTY, |set, (rank, _)| set.with(rank))
    }
}
