//! The words that the ranks send: different for each rank, place and packet, and quick to check.

use multiversion::multiversion;
use wiresum_protocol::Seq;

use wiresum_protocol::wire::payload_for_mtu;

pub(crate) const RANKS: usize = 8;
pub(crate) const PAYLOAD: usize = payload_for_mtu(1500);

pub(crate) const WORDS: usize = PAYLOAD / 4;

/// Aligned, so that no vector of its words lies across two cache lines.
#[derive(Clone)]
#[repr(C, align(64))]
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
    fn offset(&self, seq: Seq) -> u32 {
        self.step.wrapping_mul(seq.0 as u32)
    }

    /// # Panics
    /// If `payload` is not a full one.
    #[inline]
    pub(crate) fn write(&self, seq: Seq, payload: &mut [u8]) {
        let payload = payload.try_into().expect("every packet is full");
        write(&self.words, self.offset(seq), payload);
    }

    #[inline]
    pub(crate) fn matches(&self, seq: Seq, payload: &[u8]) -> bool {
        let payload = payload.try_into();
        payload.is_ok_and(|payload| differences(&self.words, self.offset(seq), payload) == 0)
    }
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn write(words: &[u32; WORDS], offset: u32, payload: &mut [u8; PAYLOAD]) {
    for (place, word) in payload.as_chunks_mut().0.iter_mut().zip(words) {
        *place = word.wrapping_add(offset).to_le_bytes();
    }
}

/// The bits that are wrong in any word.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn differences(words: &[u32; WORDS], offset: u32, payload: &[u8; PAYLOAD]) -> u32 {
    let mut bits = 0;
    for (got, word) in payload.as_chunks().0.iter().zip(words) {
        bits |= u32::from_le_bytes(*got) ^ word.wrapping_add(offset);
    }
    bits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_is_written_and_checked() {
        let (pattern, seq, mut payload) = (Pattern::of(3), Seq(77), [0; PAYLOAD]);
        pattern.write(seq, &mut payload);
        let word = |word: u32| word.wrapping_add(pattern.step.wrapping_mul(77));
        assert_eq!(
            payload,
            pattern.words.map(word).map(u32::to_le_bytes).as_flattened()
        );
        assert!(pattern.matches(seq, &payload) && !pattern.matches(seq + 1, &payload));
        for place in 0..PAYLOAD {
            let mut damaged = payload;
            damaged[place] ^= 1;
            assert!(!pattern.matches(seq, &damaged), "byte {place}");
        }
    }
}
