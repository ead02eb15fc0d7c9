//! The words that the ranks send: different for each rank, place and packet, and quick to check.

use wiresum_protocol::Seq;

use crate::{PAYLOAD, RANKS};

pub(crate) const WORDS: usize = PAYLOAD / 4;

#[derive(Clone)]
pub(crate) struct Pattern {
    words: [u32; WORDS],
    /// What each word grows by from one packet to the next.
    step: u32,
}

impl Pattern {
    pub(crate) fn of(rank: usize) -> Pattern {
        let factor = (2 * rank as u32 + 1).wrapping_mul(0x9e37_79b9);
        Pattern {
            words: std::array::from_fn(|i| factor.wrapping_mul(i as u32 + 1).rotate_left(13)),
            step: factor,
        }
    }

    /// The sum of all ranks' patterns.
    pub(crate) fn total() -> Pattern {
        (1..RANKS)
            .map(Pattern::of)
            .fold(Pattern::of(0), |a, b| Pattern {
                words: std::array::from_fn(|i| a.words[i].wrapping_add(b.words[i])),
                step: a.step.wrapping_add(b.step),
            })
    }

    #[inline]
    fn at(&self, seq: Seq) -> impl Iterator<Item = u32> {
        let offset = self.step.wrapping_mul(seq.0 as u32);
        self.words.iter().map(move |word| word.wrapping_add(offset))
    }

    #[inline]
    pub(crate) fn write(&self, seq: Seq, payload: &mut [u8]) {
        for (place, word) in payload.as_chunks_mut().0.iter_mut().zip(self.at(seq)) {
            *place = word.to_le_bytes();
        }
    }

    #[inline]
    pub(crate) fn matches(&self, seq: Seq, payload: &[u8]) -> bool {
        let pairs = payload.as_chunks().0.iter().zip(self.at(seq));
        let differences = pairs.fold(0, |bits, (got, word)| {
            bits | (u32::from_le_bytes(*got) ^ word)
        });
        payload.len() == PAYLOAD && differences == 0
    }
}
