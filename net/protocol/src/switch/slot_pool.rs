//! One job's slots in user space: from the rule's verdict to the replies.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Event, JobProgress, JobSpec, Replies};
use crate::slot::{Action, Answer, Contribution, Slot};
use crate::wire::data::{Header, Kind};
use crate::{CallHash, JobKey};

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
        let memory = params.slots() * (size_of::<LockedSlot>() as u64 + u64::from(params.payload));
        JobProgress::new(
            completed,
            memory,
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
            payload,
        };
        let slot = &mut *lock(&self.slots[params.slot_of(header.seq)].0);
        let action = match answer {
            None => slot.apply(params, packet),
            Some(answer) => slot.apply_answer(params, answer, packet),
        };
        self.execute(action, header, slot.sum(), out)
    }

    #[inline]
    fn execute(&self, action: Action, header: Header, sum: &[u8], out: &mut impl Replies) -> Event {
        // Replies go to the address that joined, never to a packet's source, which may be forged.
        let sender = || self.spec.peers[header.rank.index()];
        let finisher = match action {
            Action::SendToAll => Some(header.rank),
            Action::PassDown { finisher } => Some(finisher),
            _ => None,
        };
        if let Some(rank) = finisher {
            let kind = Kind::Sum;
            let head = Header {
                kind,
                rank,
                ..header
            }
            .to_bytes();
            out.send_to_all(self.spec.peers.iter().copied(), &head, sum);
        }
        let mut send = |to, header: Header, payload| out.send(to, &header.to_bytes(), payload);
        match action {
            Action::Wait => Event::Added,
            Action::SendToAll | Action::PassDown { .. } => Event::Completed,
            Action::SendAgain => {
                send(
                    sender(),
                    Header {
                        kind: Kind::SumAgain,
                        ..header
                    },
                    sum,
                );
                Event::SentAgain
            }
            Action::Forward => {
                if let Some(uplink) = self.spec.uplink {
                    send(
                        uplink.peer,
                        Header {
                            rank: uplink.local_rank,
                            ..header
                        },
                        sum,
                    );
                }
                Event::Forwarded
            }
            Action::ReportMissing(ranks) => {
                send(
                    sender(),
                    Header {
                        kind: Kind::Missing,
                        detail: ranks.0,
                        ..header
                    },
                    &[],
                );
                Event::ReportedMissing
            }
            Action::ReportWaiting(rank) => {
                send(
                    self.spec.peers[rank.index()],
                    Header {
                        kind: Kind::Missing,
                        rank,
                        detail: 0,
                        ..header
                    },
                    &[],
                );
                Event::ReportedMissing
            }
            Action::ReportMismatch(seq) => {
                send(
                    sender(),
                    Header {
                        kind: Kind::Mismatch,
                        seq,
                        detail: 0,
                        ..header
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
}
