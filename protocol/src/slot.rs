//! The slot rule. `ebpf/bpf/slot.h` is its twin in C.
//!
//! A job has N ranks, a window W and 2W slots. Packet `seq` uses slot `seq mod 2W`, and a rank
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

use crate::{CallHash, Rank, RankSet, Seq, Shape};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    tag: Seq,
    seen: RankSet,
    call: CallHash,
    poisoned: bool,
    sum: Vec<u8>,
}

/// One rank's packet. The caller has checked its token, its rank and its size.
#[derive(Clone, Copy, Debug)]
pub struct Contribution<'a> {
    pub rank: Rank,
    pub seq: Seq,
    pub call: CallHash,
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
    /// The slot has moved on.
    DropStale,
    /// The sender broke the window.
    DropEarly,
    /// A rank repeated a packet, but not as it first sent it.
    DropConflict,
}

impl Slot {
    /// The slot at `index`, with all the memory that it will need.
    pub fn new(index: u64, shape: Shape) -> Slot {
        Slot {
            tag: Seq(index),
            seen: RankSet::EMPTY,
            call: CallHash::default(),
            poisoned: false,
            sum: Vec::with_capacity(usize::from(shape.payload)),
        }
    }

    pub fn sum(&self) -> &[u8] {
        &self.sum
    }

    #[inline]
    pub fn apply(&mut self, shape: Shape, packet: Contribution) -> Action {
        let everyone = shape.everyone();
        if self.poisoned {
            return Action::ReportMismatch(self.tag);
        }
        if self.seen == everyone && packet.seq == self.tag + shape.slots() {
            self.tag = packet.seq;
            self.seen = RankSet::EMPTY;
        }
        if packet.seq < self.tag {
            return Action::DropStale;
        }
        if packet.seq > self.tag {
            return Action::DropEarly;
        }

        let same_call = packet.call == self.call && packet.payload.len() == self.sum.len();
        if self.seen.contains(packet.rank) {
            return match (same_call, self.seen == everyone) {
                (false, _) => Action::DropConflict,
                (true, true) => Action::SendAgain,
                (true, false) => Action::ReportMissing(everyone.without(self.seen)),
            };
        }
        if self.seen.is_empty() {
            self.call = packet.call;
            self.sum.clear();
            self.sum.extend_from_slice(packet.payload);
        } else if same_call {
            add_words(&mut self.sum, packet.payload);
        } else {
            self.poisoned = true;
            return Action::ReportMismatch(self.tag);
        }
        self.seen = self.seen.with(packet.rank);
        if self.seen == everyone {
            Action::SendToAll
        } else {
            Action::Wait
        }
    }
}

#[inline]
fn add_words(sum: &mut [u8], words: &[u8]) {
    for (total, word) in sum.as_chunks_mut().0.iter_mut().zip(words.as_chunks().0) {
        *total = u32::from_le_bytes(*total)
            .wrapping_add(u32::from_le_bytes(*word))
            .to_le_bytes();
    }
}
