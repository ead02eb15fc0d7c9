//! The slot rule. `ebpf/bpf/slot.h` is its twin in C.
//!
//! A channel has N ranks, a window W and 2W slots. Packet `seq` uses slot `seq mod 2W`, and a rank
//! sends it only once it holds the sum of `seq − W`.
//!
//! | Packet against its slot | Action |
//! |---|---|
//! | the slot is poisoned | Answer with the mismatch |
//! | `seq == tag + 2W`, slot done | Start the slot afresh with this packet |
//! | `seq == tag`, new rank, same call | Add. After the last rank, send the sum to all |
//! | `seq == tag`, new rank, another call | Poison the slot |
//! | `seq == tag`, rank seen, slot done | Send the sum again, to that rank |
//! | `seq == tag`, rank seen, slot filling | Tell that rank which ranks are missing |
//! | anything else | Drop |
//!
//! Starting afresh is safe: the sender holds the sum of `tag + W`, so every rank sent
//! `tag + W`, so every rank holds the sum of `tag`.
//!
//! "Add" and "sum" stand for whichever reduction the packets name. A rank with no elements in a
//! packet sends a bare header, and one that declines the sum gets a bare header back, so every
//! collective turns the window alike.
//!
//! A leaf is one rank to the switch above it. Its full slot is not done, but waits:
//!
//! | Packet against a waiting slot | Action |
//! |---|---|
//! | a repeat that is owed an answer | Tell that rank that the sum waits |
//! | the last rank's, or any other repeat | Forward the partial sum upstream |
//! | the sum, from upstream | Keep it, and send it to all: the slot is done |
//! | "missing", from upstream | Pass it to the latest rank forwarded, and owe the others one |
//! | a mismatch, from upstream | Poison the slot |

use crate::accumulator::Accumulator;
use crate::encoding::Reduction;
use crate::wire::data::Flags;
use crate::{CallHash, JobParams, Rank, RankSet, Seq};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[repr(C, align(64))]
pub struct Slot {
    tag: Seq,
    seen: RankSet,
    /// Those of them that have not declined the sum.
    receivers: RankSet,
    call: CallHash,
    /// The [`Flags::ECHOED`] of the packets that were added.
    flags: Flags,
    done: bool,
    poisoned: bool,
    /// Only in a leaf.
    requesters: Option<Requesters>,
    sum: Accumulator,
}

/// Whose packets made a leaf forward its partial sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Requesters {
    latest: Rank,
    /// Those that have not been told of upstream's latest "missing". Each rank needs answers to
    /// know that its path works, and far fewer may come than the leaf has ranks.
    owed: RankSet,
}

/// What a leaf hears from upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// `ours`: it was our packet that brought it.
    Sum {
        ours: bool,
    },
    Missing,
    Mismatch,
}

/// One rank's packet. The caller has checked its token, its rank and its size.
#[derive(Clone, Copy, Debug)]
pub struct Contribution<'a> {
    pub rank: Rank,
    pub seq: Seq,
    pub call: CallHash,
    pub reduction: Reduction,
    pub flags: Flags,
    pub payload: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Added; other ranks are still to come.
    Wait,
    SendToAll,
    SendAgain,
    ReportMissing(RankSet),
    ReportMismatch(Seq),
    /// Send the partial sum upstream.
    Forward,
    /// Send upstream's sum to all, as finished by this rank or by [`Rank::NONE`].
    PassDown {
        finisher: Rank,
    },
    /// Tell this rank that the sum waits for ranks elsewhere.
    ReportWaiting(Rank),
    /// Ranks hear of it when they repeat.
    Poisoned,
    /// The slot has moved on.
    DropStale,
    /// The sender broke the window.
    DropEarly,
    /// A rank repeated a packet, but not as it first sent it.
    DropConflict,
}

impl Slot {
    /// The slot at `index`, with all the memory that it will need.
    pub fn new(index: u64, params: JobParams) -> Slot {
        Slot {
            tag: Seq(index),
            seen: RankSet::EMPTY,
            receivers: RankSet::EMPTY,
            call: CallHash::default(),
            flags: Flags::empty(),
            done: false,
            poisoned: false,
            requesters: None,
            sum: Accumulator::new(params),
        }
    }

    pub fn in_leaf(index: u64, params: JobParams) -> Slot {
        Slot {
            requesters: Some(Requesters::default()),
            ..Slot::new(index, params)
        }
    }

    /// The sums that this slot has finished.
    pub fn completed(&self, params: JobParams) -> u64 {
        self.tag.0 / params.slots() + u64::from(self.done)
    }

    /// The tag and the missing ranks, if a sum is begun and not done.
    pub fn open(&self, params: JobParams) -> Option<(Seq, RankSet)> {
        (!self.done && !self.seen.is_empty())
            .then(|| (self.tag, params.everyone().without(self.seen)))
    }

    pub fn sum(&self) -> &[u8] {
        self.sum.result()
    }

    pub fn receivers(&self) -> RankSet {
        self.receivers
    }

    pub fn flags(&self) -> Flags {
        self.flags
    }

    /// The most that one takes, with what it holds beside itself.
    pub fn memory_bytes(ranks: usize, payload: usize) -> usize {
        size_of::<Slot>()
            + (2 * payload).next_multiple_of(64)
            + (ranks - 1) * (payload + size_of::<Rank>())
    }

    /// What it holds beside itself.
    pub fn heap_bytes(&self) -> usize {
        self.sum.memory_bytes()
    }

    #[inline(always)]
    pub fn apply(&mut self, params: JobParams, packet: Contribution) -> Action {
        let everyone = params.everyone();
        if self.poisoned {
            return Action::ReportMismatch(self.tag);
        }
        if self.done && packet.seq == self.tag + params.slots() {
            self.tag = packet.seq;
            (self.seen, self.done) = (RankSet::EMPTY, false);
        }
        if packet.seq < self.tag {
            return Action::DropStale;
        }
        if packet.seq > self.tag {
            return Action::DropEarly;
        }

        let same_call = self.is_same_call(packet);
        let declines = packet.flags.contains(Flags::DECLINES);
        if self.seen.contains(packet.rank) {
            let as_before = same_call && declines != self.receivers.contains(packet.rank);
            return match (as_before, self.done, self.seen == everyone) {
                (false, ..) => Action::DropConflict,
                (true, true, _) => Action::SendAgain,
                (true, false, true) => self.ask_again(packet.rank),
                (true, false, false) => Action::ReportMissing(everyone.without(self.seen)),
            };
        }
        if self.seen.is_empty() {
            (self.call, self.receivers) = (packet.call, RankSet::EMPTY);
            self.flags = Flags::empty();
            self.sum.restart(packet.reduction, packet.payload.len());
        } else if !same_call {
            self.poisoned = true;
            return Action::ReportMismatch(self.tag);
        }
        self.sum.add(packet.rank, packet.payload);
        self.seen = self.seen.with(packet.rank);
        self.flags |= packet.flags & Flags::ECHOED;
        if !declines {
            self.receivers = self.receivers.with(packet.rank);
        }
        if self.seen == everyone {
            self.sum.finish();
            self.finish(packet.rank)
        } else {
            Action::Wait
        }
    }

    /// A repeat, on a slot that waits for upstream.
    fn ask_again(&mut self, rank: Rank) -> Action {
        match &mut self.requesters {
            Some(requesters) if requesters.owed.contains(rank) => {
                requesters.owed = requesters.owed.without(RankSet::EMPTY.with(rank));
                Action::ReportWaiting(rank)
            }
            _ => self.finish(rank),
        }
    }

    /// Every rank's packet is in.
    #[inline]
    fn finish(&mut self, rank: Rank) -> Action {
        let Some(requesters) = &mut self.requesters else {
            self.done = true;
            return Action::SendToAll;
        };
        requesters.latest = rank;
        Action::Forward
    }

    pub fn apply_answer(
        &mut self,
        params: JobParams,
        answer: Answer,
        packet: Contribution,
    ) -> Action {
        let waiting = self.seen == params.everyone() && !self.done && !self.poisoned;
        let same_call = self.is_same_call(packet);
        let Some(requesters) = self
            .requesters
            .as_mut()
            .filter(|_| waiting && packet.seq == self.tag)
        else {
            return Action::DropStale;
        };
        match answer {
            Answer::Sum { .. } if !same_call => Action::DropConflict,
            Answer::Sum { ours } => {
                self.sum.replace(packet.payload);
                self.flags = packet.flags & Flags::ECHOED;
                (self.done, requesters.owed) = (true, RankSet::EMPTY);
                Action::PassDown {
                    finisher: if ours { requesters.latest } else { Rank::NONE },
                }
            }
            Answer::Missing => {
                requesters.owed = params
                    .everyone()
                    .without(RankSet::EMPTY.with(requesters.latest));
                Action::ReportWaiting(requesters.latest)
            }
            Answer::Mismatch => {
                self.poisoned = true;
                Action::Poisoned
            }
        }
    }

    #[inline]
    fn is_same_call(&self, packet: Contribution) -> bool {
        packet.call == self.call && self.sum.takes(packet.reduction, packet.payload.len())
    }
}
