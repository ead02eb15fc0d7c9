//! One job's slots in user space: from the rule's verdict to the replies.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::{Event, JobProgress, JobSpec, Recipient, Replies, Uplink};
use crate::slot::{Action, Answer, Contribution, Slot};
use crate::timing::RankLog;
use crate::wire::data::{Flags, Header, Kind};
use crate::{CallHash, Channel, JobKey, JobParams, RankSet};

pub(super) struct SlotPool {
    spec: JobSpec,
    channels: Vec<Padded>,
    /// By local rank, once the job is timed.
    pub logs: OnceLock<Mutex<Vec<RankLog>>>,
}

/// On cache lines of its own, as each channel is busy on another core.
#[repr(align(128))]
struct Padded(Mutex<ChannelSlots>);

struct ChannelSlots {
    slots: Vec<Slot>,
    /// By local rank. A packet can move its port, but never its host: a source may be forged.
    recipients: Vec<Recipient>,
}

/// A thread that panics ends the whole switch, so a poisoned lock needs no handling.
#[inline]
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl SlotPool {
    pub fn new(spec: &JobSpec) -> SlotPool {
        let new = match spec.uplink {
            Some(_) => Slot::in_leaf,
            None => Slot::new,
        };
        let channel = |_| {
            Padded(Mutex::new(ChannelSlots {
                slots: Vec::from_iter(
                    (0..spec.params.slots()).map(|index| new(index, spec.params)),
                ),
                recipients: spec.peers.iter().map(|&peer| peer.into()).collect(),
            }))
        };
        SlotPool {
            spec: spec.clone(),
            channels: (0..spec.params.channels).map(channel).collect(),
            logs: OnceLock::new(),
        }
    }

    /// Returns whether it was not timed before.
    pub fn start_timing(&self) -> bool {
        let empty = || Mutex::new(vec![RankLog::default(); self.spec.peers.len()]);
        self.logs.get().is_none() && self.logs.set(empty()).is_ok()
    }

    pub fn key(&self) -> JobKey {
        self.spec.key
    }

    #[inline]
    pub fn lock(&self, channel: Channel) -> Option<LockedChannel<'_>> {
        Some(LockedChannel {
            spec: &self.spec,
            params: self.spec.params,
            is_leaf: self.spec.uplink.is_some(),
            channel: lock(&self.channels.get(channel.index())?.0),
        })
    }

    pub fn progress(&self) -> JobProgress {
        let params = self.spec.params;
        let (mut completed, mut memory_bytes, mut open) = (0, 0, Vec::new());
        for (channel, Padded(locked)) in (0..).map(Channel).zip(&self.channels) {
            for slot in &lock(locked).slots {
                completed += slot.completed(params);
                memory_bytes += (size_of::<Slot>() + slot.heap_bytes()) as u64;
                open.extend(
                    slot.open(params)
                        .map(|(tag, missing)| (channel, tag, missing)),
                );
            }
        }
        JobProgress::new(completed, memory_bytes, open.into_iter())
    }
}

pub(super) struct LockedChannel<'a> {
    spec: &'a JobSpec,
    /// These two are the spec's, at hand.
    params: JobParams,
    is_leaf: bool,
    channel: MutexGuard<'a, ChannelSlots>,
}

impl LockedChannel<'_> {
    /// Takes a packet of this channel, which came from the UDP port `source`.
    #[inline(always)]
    pub fn handle(
        &mut self,
        source: u16,
        header: Header,
        payload: &[u8],
        out: &mut impl Replies,
    ) -> Event {
        match (header.kind, self.is_leaf) {
            (Kind::Contribution, false) => self.apply(source, None, header, payload, out),
            _ => self.handle_other(source, header, payload, out),
        }
    }

    /// Kept apart, so that the path of a root's contributions has none of a leaf's branches.
    #[inline(never)]
    fn handle_other(
        &mut self,
        source: u16,
        header: Header,
        payload: &[u8],
        out: &mut impl Replies,
    ) -> Event {
        self.apply(source, self.spec.uplink, header, payload, out)
    }

    #[inline(always)]
    fn apply(
        &mut self,
        source: u16,
        uplink: Option<Uplink>,
        header: Header,
        payload: &[u8],
        out: &mut impl Replies,
    ) -> Event {
        let params = self.params;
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
            flags: header.flags,
            payload,
        };
        let ChannelSlots { slots, recipients } = &mut *self.channel;
        if answer.is_none() && header.flags.contains(Flags::TO_SOURCE) {
            recipients[header.rank.index()].note_port(source);
        }
        let slot = &mut slots[params.slot_of(header.seq)];
        let action = match answer {
            None => slot.apply(params, packet),
            Some(answer) => slot.apply_answer(params, answer, packet),
        };
        match action {
            Action::Wait => Event::Added,
            Action::SendToAll => send_to_all(header, slot, recipients, out),
            _ => execute(action, header, slot, (self.spec, recipients), out),
        }
    }
}

/// Kept out of the path of the many packets that only wait.
#[inline(never)]
fn execute(
    action: Action,
    header: Header,
    slot: &Slot,
    (spec, recipients): (&JobSpec, &[Recipient]),
    out: &mut impl Replies,
) -> Event {
    let reply = |kind, flags| Header {
        kind,
        flags,
        ..header
    };
    let report = |kind, detail| Header {
        detail,
        ..reply(kind, Flags::empty())
    };
    let mut send = |header: Header, payload| {
        let to = std::iter::once(&recipients[header.rank.index()]);
        out.send_to_all(to, &header.seal(payload), payload);
    };
    match action {
        Action::Wait => Event::Added,
        Action::SendToAll => send_to_all(header, slot, recipients, out),
        Action::PassDown { finisher: rank } => {
            send_to_all(Header { rank, ..header }, slot, recipients, out)
        }
        Action::SendAgain => {
            let declines = header.flags.contains(Flags::DECLINES);
            let sum = if declines { &[] } else { slot.sum() };
            send(reply(Kind::SumAgain, slot.flags()), sum);
            Event::SentAgain
        }
        Action::Forward => {
            if let Some(uplink) = spec.uplink {
                let mut flags = slot.flags() | (header.flags & Flags::ECHOED);
                flags.set(Flags::DECLINES, slot.receivers().is_empty());
                let header = Header {
                    rank: uplink.local_rank,
                    ..reply(Kind::Contribution, flags)
                };
                out.send(uplink.peer, &header.seal(slot.sum()), slot.sum());
            }
            Event::Forwarded
        }
        Action::ReportMissing(RankSet(ranks)) => {
            send(report(Kind::Missing, ranks), &[]);
            Event::ReportedMissing
        }
        Action::ReportWaiting(rank) => {
            let header = report(Kind::Missing, 0);
            send(Header { rank, ..header }, &[]);
            Event::ReportedMissing
        }
        Action::ReportMismatch(seq) => {
            let header = report(Kind::Mismatch, 0);
            send(Header { seq, ..header }, &[]);
            Event::ReportedMismatch
        }
        Action::Poisoned => Event::ReportedMismatch,
        Action::DropStale => Event::DroppedStale,
        Action::DropEarly => Event::DroppedEarly,
        Action::DropConflict => Event::DroppedConflict,
    }
}

/// The sum to those that want it, and its bare header to the others.
#[inline(never)]
fn send_to_all(
    mut header: Header,
    slot: &Slot,
    recipients: &[Recipient],
    out: &mut impl Replies,
) -> Event {
    (header.kind, header.flags) = (Kind::Sum, slot.flags());
    let (everyone, receivers) = (RankSet::first(recipients.len() as u16), slot.receivers());
    if receivers == everyone {
        out.send_to_all(recipients.iter(), &header.seal(slot.sum()), slot.sum());
        return Event::Completed;
    }
    for (ranks, payload) in [(receivers, slot.sum()), (everyone.without(receivers), &[])] {
        if !ranks.is_empty() {
            let all = ranks.iter().map(|rank| &recipients[rank.index()]);
            out.send_to_all(all, &header.seal(payload), payload);
        }
    }
    Event::Completed
}
