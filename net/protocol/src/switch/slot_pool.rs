//! One job's slots in user space: from the rule's verdict to the replies.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Event, JobProgress, JobSpec, Replies};
use crate::slot::{Action, Answer, Contribution, Slot};
use crate::wire::data::{Header, Kind};
use crate::{CallHash, JobKey, RankSet};

pub(super) struct SlotPool {
    spec: JobSpec,
    slots: Vec<LockedSlot>,
}

/// On cache lines of its own, as neighbouring slots are busy on other cores.
#[repr(align(128))]
struct LockedSlot(Mutex<Slot>);

/// A thread that panics ends the whole switch, so a poisoned lock needs no handling.
#[inline]
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl SlotPool {
    pub fn new(spec: &JobSpec) -> SlotPool {
        let new = if spec.uplink.is_some() {
            Slot::in_leaf
        } else {
            Slot::new
        };
        let slots =
            (0..spec.params.slots()).map(|index| LockedSlot(Mutex::new(new(index, spec.params))));
        SlotPool {
            spec: spec.clone(),
            slots: slots.collect(),
        }
    }

    pub fn key(&self) -> JobKey {
        self.spec.key
    }

    pub fn progress(&self) -> JobProgress {
        let params = self.spec.params;
        let completed = self
            .slots
            .iter()
            .map(|slot| lock(&slot.0).completed(params))
            .sum();
        let slot_bytes = size_of::<LockedSlot>() + lock(&self.slots[0].0).heap_bytes();
        JobProgress::new(
            completed,
            params.slots() * slot_bytes as u64,
            self.slots
                .iter()
                .filter_map(|slot| lock(&slot.0).open(params)),
        )
    }

    /// Takes a packet that has the job's token.
    #[inline]
    pub fn handle(&self, header: Header, payload: &[u8], out: &mut impl Replies) -> Event {
        let JobSpec { params, uplink, .. } = self.spec;
        let answer = match (header.kind, uplink) {
            (Kind::Contribution, _) if header.rank.0 >= params.ranks => {
                return Event::DroppedWrongRank;
            }
            // A leaf has only some of the ranks, so it cannot take them in their order.
            (_, Some(_)) if header.reduction.is_ordered() => return Event::DroppedMalformed,
            (Kind::Contribution, _) => None,
            (Kind::Sum, Some(uplink)) => Some(Answer::Sum {
                ours: header.rank == uplink.local_rank,
            }),
            (Kind::SumAgain, Some(_)) => Some(Answer::Sum { ours: true }),
            (Kind::Missing, Some(_)) => Some(Answer::Missing),
            (Kind::Mismatch, Some(_)) => Some(Answer::Mismatch),
            _ => return Event::DroppedMalformed,
        };
        if payload.len() > usize::from(params.payload) {
            return Event::DroppedOversized;
        }
        let packet = Contribution {
            rank: header.rank,
            seq: header.seq,
            call: CallHash(header.detail),
            reduction: header.reduction,
            declines: header.declines,
            payload,
        };
        let slot = &mut *lock(&self.slots[params.slot_of(header.seq)].0);
        let action = match answer {
            None => slot.apply(params, packet),
            Some(answer) => slot.apply_answer(params, answer, packet),
        };
        self.execute(action, header, slot, out)
    }

    #[inline]
    fn execute(
        &self,
        action: Action,
        header: Header,
        slot: &Slot,
        out: &mut impl Replies,
    ) -> Event {
        let reply = |kind| Header {
            kind,
            declines: false,
            ..header
        };
        // Replies go to the address that joined, never to a packet's source, which may be forged.
        let mut send = |header: Header, payload| {
            let to = self.spec.peers[header.rank.index()];
            out.send(to, &header.seal(payload), payload);
        };
        match action {
            Action::Wait => Event::Added,
            Action::SendToAll => self.send_to_all(reply(Kind::Sum), slot, out),
            Action::PassDown { finisher: rank } => self.send_to_all(
                Header {
                    rank,
                    ..reply(Kind::Sum)
                },
                slot,
                out,
            ),
            Action::SendAgain => {
                let sum = if header.declines { &[] } else { slot.sum() };
                send(reply(Kind::SumAgain), sum);
                Event::SentAgain
            }
            Action::Forward => {
                if let Some(uplink) = self.spec.uplink {
                    let header = Header {
                        rank: uplink.local_rank,
                        declines: slot.receivers().is_empty(),
                        ..header
                    };
                    out.send(uplink.peer, &header.seal(slot.sum()), slot.sum());
                }
                Event::Forwarded
            }
            Action::ReportMissing(RankSet(detail)) => {
                send(
                    Header {
                        detail,
                        ..reply(Kind::Missing)
                    },
                    &[],
                );
                Event::ReportedMissing
            }
            Action::ReportWaiting(rank) => {
                send(
                    Header {
                        rank,
                        detail: 0,
                        ..reply(Kind::Missing)
                    },
                    &[],
                );
                Event::ReportedMissing
            }
            Action::ReportMismatch(seq) => {
                send(
                    Header {
                        seq,
                        detail: 0,
                        ..reply(Kind::Mismatch)
                    },
                    &[],
                );
                Event::ReportedMismatch
            }
            Action::Poisoned => Event::ReportedMismatch,
            Action::DropStale => Event::DroppedStale,
            Action::DropEarly => Event::DroppedEarly,
            Action::DropConflict => Event::DroppedConflict,
        }
    }

    /// The sum to those that want it, and its bare header to the others.
    #[inline]
    fn send_to_all(&self, header: Header, slot: &Slot, out: &mut impl Replies) -> Event {
        let (everyone, peers) = (self.spec.params.everyone(), &self.spec.peers);
        let receivers = slot.receivers();
        for (ranks, payload) in [(receivers, slot.sum()), (everyone.without(receivers), &[])] {
            if !ranks.is_empty() {
                let peers = ranks.iter().map(|rank| peers[rank.index()]);
                out.send_to_all(peers, &header.seal(payload), payload);
            }
        }
        Event::Completed
    }
}
