//! The check word, by which a rank notices a wrong sum with no help from the switch.
//!
//! The last word of a packet is Σ kᵢ·wᵢ + h(job, calls, seq, rank), over its other words wᵢ and
//! with odd kᵢ. That is linear, so the switch, which adds it like any word, makes it Σ kᵢ·sumᵢ plus
//! the h of all ranks. A sum that lacks a packet, has one twice, or has one of another lap, call or
//! job passes 1 time in 2³¹. With several such packets that is 2²⁶ at worst, as their mᵣ may add up
//! to an even number. Damage to any one word never passes.

use super::packet::MAX_PAYLOAD;
use crate::client::format::Packet;
use crate::{CallHash, Rank};

pub(super) const LEN: usize = 4;

const MULTIPLIERS: [u32; MAX_PAYLOAD / 4] = {
    let (mut table, mut i) = ([0; MAX_PAYLOAD / 4], 0);
    while i < table.len() {
        table[i] = odd(CallHash(i as u64).with(0));
        i += 1;
    }
    table
};

const fn odd(hash: CallHash) -> u32 {
    hash.0 as u32 | 1
}

/// h is a·mᵣ, and rank 0 adds b. The packet gives a and b, and the job each rank's odd mᵣ, so the
/// total over all ranks costs no more than one term.
pub(super) struct CheckWord {
    key: CallHash,
    own_weight: u32,
    total_weight: u32,
    is_first_rank: bool,
}

impl CheckWord {
    /// `key` is the same on all ranks, and new with each job.
    pub fn new(key: CallHash, rank: Rank, ranks: u16) -> CheckWord {
        let weight = |rank: u16| odd(key.with(rank.into()));
        CheckWord {
            key,
            own_weight: weight(rank.0),
            total_weight: (0..ranks).map(weight).fold(0, u32::wrapping_add),
            is_first_rank: rank == Rank(0),
        }
    }

    /// Writes the last word of `payload`, which is in the wire's byte order.
    #[inline]
    pub fn seal(&self, packet: &Packet, payload: &mut [u8]) {
        let (words, last) = payload.split_at_mut(payload.len() - LEN);
        let term = self.term(packet, self.own_weight, self.is_first_rank);
        last.copy_from_slice(&weighted_sum(words).wrapping_add(term).to_be_bytes());
    }

    /// Whether `sum` is that of `packet` from each rank.
    #[inline]
    pub fn accepts(&self, packet: &Packet, sum: &[u8]) -> bool {
        let (words, last) = sum.split_at(sum.len() - LEN);
        let term = self.term(packet, self.total_weight, true);
        last == weighted_sum(words).wrapping_add(term).to_be_bytes()
    }

    #[inline]
    fn term(&self, packet: &Packet, weight: u32, with_offset: bool) -> u32 {
        let hash = self.key.with(packet.hash.0).with(packet.seq.0);
        let offset = if with_offset { hash.0 >> 32 } else { 0 };
        odd(hash).wrapping_mul(weight).wrapping_add(offset as u32)
    }
}

#[multiversion::multiversion(targets("x86_64+avx2"))]
fn weighted_sum(words: &[u8]) -> u32 {
    let terms = words.as_chunks().0.iter().zip(&MULTIPLIERS);
    terms.fold(0, |sum, (word, &k)| {
        u32::from_be_bytes(*word).wrapping_mul(k).wrapping_add(sum)
    })
}
