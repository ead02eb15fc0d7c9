//! A hash of all that a simulation's network carried. SipHash would take a seventh of its time.

use std::hash::Hasher;

#[derive(Default)]
pub(crate) struct Trace(u64);

impl Hasher for Trace {
    /// Two running sums, after Fletcher, so that the order of the words counts.
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        let (mut sum, mut sum_of_sums) = (0_u64, 0_u64);
        for word in words {
            sum = sum.wrapping_add(u64::from_le_bytes(*word));
            sum_of_sums = sum_of_sums.wrapping_add(sum);
        }
        self.write_u64(sum ^ sum_of_sums.rotate_left(32));
        self.write_u64(rest.iter().fold(0, |all, &byte| all << 8 | u64::from(byte)));
    }

    fn write_u64(&mut self, word: u64) {
        self.0 = (self.0.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn write_u32(&mut self, word: u32) {
        self.write_u64(word.into());
    }

    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
