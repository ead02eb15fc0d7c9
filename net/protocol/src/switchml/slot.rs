//! SwitchML's slot rule, step for step as its P4 program has it, flaws included: what works here
//! then works on a Tofino. `ebpf/bpf/pool.c` is its twin.
//!
//! A slot has two sets, which workers use in turn. A packet sets its worker's bit in its own set,
//! and clears it in the other.
//!
//! | The packet's bit, before | Its set | Action |
//! |---|---|---|
//! | clear | has no bit | Store the packet |
//! | clear | has other bits | Add it. If it is the N-th since the last sum, send the sum to all |
//! | set | lacks no packet | Send the sum again, to that worker only |
//! | set | lacks some | Drop |
//!
//! Nothing tells one use of a set from the next. A duplicate that arrives after its worker's
//! packet for the other set is added as if it were new.

use super::packet::{Header, MAX_PAYLOAD};
use crate::{Rank, RankSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Wait,
    SendToAll,
    SendAgain,
    Drop,
}

#[derive(Clone)]
#[repr(C)]
pub struct Slot {
    seen: [u32; 2],
    /// How many packets each set lacks. Zero both before its first and after its last.
    lacking: [u8; 2],
    exponents: [[i8; 2]; 2],
    completed: u64,
    /// In the wire's byte order.
    sums: [[u8; MAX_PAYLOAD]; 2],
}

impl Default for Slot {
    fn default() -> Slot {
        Slot {
            seen: [0; 2],
            lacking: [0; 2],
            exponents: [[0; 2]; 2],
            completed: 0,
            sums: [[0; MAX_PAYLOAD]; 2],
        }
    }
}

impl Slot {
    /// Takes a packet of worker `rank`, one of `ranks`.
    #[inline]
    pub fn apply(&mut self, ranks: u8, rank: Rank, header: &Header, payload: &[u8]) -> Action {
        let (set, bit) = (usize::from(header.set), 1 << rank.0);
        let before = self.seen[set];
        self.seen[set] |= bit;
        self.seen[1 - set] &= !bit;
        let lacking = &mut self.lacking[set];
        if before & bit != 0 {
            return match lacking {
                0 => Action::SendAgain,
                _ => Action::Drop,
            };
        }
        let (sum, exponents) = (&mut self.sums[set], &mut self.exponents[set]);
        if before == 0 {
            sum[..payload.len()].copy_from_slice(payload);
            *exponents = header.exponents;
        } else {
            add_words(sum, payload);
            *exponents = [0, 1].map(|i| exponents[i].max(header.exponents[i]));
        }
        *lacking = if *lacking == 0 { ranks } else { *lacking } - 1;
        if *lacking > 0 {
            return Action::Wait;
        }
        self.completed += 1;
        Action::SendToAll
    }

    /// The reply to a packet with `header`.
    #[inline]
    pub fn reply(&self, header: Header) -> (Header, &[u8]) {
        let set = usize::from(header.set);
        let exponents = self.exponents[set];
        let sum = &self.sums[set][..header.size.bytes()];
        (
            Header {
                exponents,
                ..header
            },
            sum,
        )
    }

    pub fn completed(&self) -> u64 {
        self.completed
    }

    /// The workers that have sent to a set that is begun and not done.
    pub fn open(&self) -> Option<RankSet> {
        let set = self.lacking.iter().position(|&lacking| lacking > 0)?;
        Some(RankSet(self.seen[set].into()))
    }
}

#[multiversion::multiversion(targets("x86_64+avx2"))]
fn add_words(sum: &mut [u8], words: &[u8]) {
    for (total, word) in sum.as_chunks_mut().0.iter_mut().zip(words.as_chunks().0) {
        *total = u32::from_be_bytes(*total)
            .wrapping_add(u32::from_be_bytes(*word))
            .to_be_bytes();
    }
}
