//! How partial activations travel: as `i32` fixed point whose sum never wraps.
//!
//! A message is the scores, then the norms, then one word of alarms. No rank sends a word beyond
//! `i32::MAX / ranks`. A rank with a value that would need more sends zeros and raises an alarm,
//! which every rank reads in the sum. All then widen the range alike, and send again.
//! Values that the widest range cannot hold are left to the caller.

use crate::archive::StateVisitor;
use crate::math::{ROUNDER, power_of_two};

/// The narrowest range is ±2^6, in units where a typical value is about 1.
const NARROWEST: i32 = 6;
/// A wider range would let one outlier round away the values of all rows near it.
const WIDEST: i32 = 12;
/// The bits by which an alarm widens a range.
const WIDENING: i32 = 3;
/// After this many messages without an alarm a range narrows by one bit, so that an outlier
/// costs precision only for a while.
const NARROWING_INTERVAL: u32 = 8;

/// Each kind of alarm is counted in its own half of the word.
const ALARMS: [i32; 2] = [1, 1 << 16];

/// The ranges of one message, as exponents of two: the scores', then the norms'.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ranges([i32; 2]);

/// What a summed message held.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Decoded {
    Values,
    /// A value did not fit on some rank. The ranges are wider now: send again.
    Resend,
    /// A value fits no range, or is not a number.
    TooWide,
}

/// The state of the encoding, which is the same on every rank.
#[derive(Debug)]
pub(crate) struct Codec {
    /// Words stay within ±2^bits.
    bits: i32,
    ranges: Ranges,
    calm: [u32; 2],
    /// A typical score, and a typical norm.
    units: [f64; 2],
}

impl Codec {
    pub(crate) fn new(ranks: usize) -> Self {
        Self {
            bits: (i32::MAX as usize / ranks).ilog2() as i32,
            ranges: Ranges([NARROWEST; 2]),
            calm: [0; 2],
            units: [1.0; 2],
        }
    }

    /// The length of the message for this many values.
    pub(crate) fn words(values: usize) -> usize {
        values + 1
    }

    /// Starts afresh, with nothing in flight, for norms of about this size.
    pub(crate) fn reset(&mut self, typical_norm: f64) {
        self.units[1] = typical_norm;
        self.narrow();
    }

    /// Goes back to the narrowest ranges.
    pub(crate) fn narrow(&mut self) {
        self.ranges = Ranges([NARROWEST; 2]);
    }

    pub(crate) fn visit(&mut self, state: &mut StateVisitor<'_>) {
        let Self {
            ranges,
            calm,
            units,
            bits: _,
        } = self;
        state.value(&mut ranges.0);
        state.value(calm);
        state.value(units);
        // Another program may have written them.
        ranges.0 = ranges.0.map(|range| range.clamp(NARROWEST, WIDEST));
        *calm = calm.map(|messages| messages.min(NARROWING_INTERVAL));
    }

    fn resolution(&self, ranges: Ranges, part: usize) -> f64 {
        self.units[part] * power_of_two(ranges.0[part] - self.bits)
    }

    /// Encodes values of which the last `norms` are norms. Keep the result for `decode`.
    ///
    /// The ranges are those that will hold once the `ahead` messages before this one have been
    /// decoded without an alarm, so the rounding does not depend on how many are in flight.
    #[inline(always)]
    pub(crate) fn encode(
        &self,
        values: &[f32],
        norms: usize,
        ahead: usize,
        message: &mut [i32],
    ) -> Ranges {
        let ranges = Ranges([0, 1].map(|part| {
            let narrowings = (self.calm[part] + ahead as u32) / NARROWING_INTERVAL;
            NARROWEST.max(self.ranges.0[part] - narrowings as i32)
        }));
        let scores = values.len() - norms;
        let mut alarms = 0;
        for (part, span) in [0..scores, scores..values.len()].into_iter().enumerate() {
            let (factor, limit) = (1.0 / self.resolution(ranges, part), power_of_two(self.bits));
            let mut all_fit = true;
            for (word, &value) in message[span.clone()].iter_mut().zip(&values[span]) {
                let scaled = f64::from(value) * factor;
                let fits = scaled.abs() <= limit;
                *word = if fits {
                    (scaled + ROUNDER).to_bits() as i32
                } else {
                    0
                };
                all_fit &= fits;
            }
            alarms |= if all_fit { 0 } else { ALARMS[part] };
        }
        message[values.len()] = alarms;
        ranges
    }

    /// Decodes the sum of messages that were encoded with `ranges`.
    #[inline(always)]
    pub(crate) fn decode(
        &mut self,
        message: &[i32],
        ranges: Ranges,
        norms: usize,
        values: &mut [f64],
    ) -> Decoded {
        let alarms = message[values.len()];
        if alarms != 0 {
            return self.widen(ranges, [alarms & 0xffff != 0, alarms >> 16 != 0]);
        }
        let scores = values.len() - norms;
        for (part, span) in [0..scores, scores..values.len()].into_iter().enumerate() {
            let resolution = self.resolution(ranges, part);
            for (value, &word) in values[span.clone()].iter_mut().zip(&message[span]) {
                *value = f64::from(word) * resolution;
            }
            self.calm[part] = (self.calm[part] + 1) % NARROWING_INTERVAL;
            if self.calm[part] == 0 {
                self.ranges.0[part] = NARROWEST.max(self.ranges.0[part] - 1);
            }
        }
        Decoded::Values
    }

    fn widen(&mut self, failed: Ranges, alarmed: [bool; 2]) -> Decoded {
        for part in (0..2).filter(|&part| alarmed[part]) {
            if failed.0[part] >= WIDEST {
                return Decoded::TooWide;
            }
            self.ranges.0[part] = WIDEST.min(failed.0[part] + WIDENING);
            self.calm[part] = 0;
        }
        Decoded::Resend
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sums one score and one norm from each rank, resending as told. Returns the tries too.
    fn sum(codec: &mut Codec, shares: &[[f32; 2]]) -> (Option<[f64; 2]>, usize) {
        for tries in 1.. {
            let (mut total, mut ranges) = ([0_i32; 3], codec.ranges);
            for share in shares {
                let mut message = [0; 3];
                ranges = codec.encode(share, 1, 0, &mut message);
                for (total, word) in total.iter_mut().zip(message) {
                    *total = total.checked_add(word).expect("the sum wrapped");
                }
            }
            let mut values = [0.0; 2];
            match codec.decode(&total, ranges, 1, &mut values) {
                Decoded::Values => return (Some(values), tries),
                Decoded::TooWide => return (None, tries),
                Decoded::Resend => {}
            }
        }
        unreachable!()
    }

    #[test]
    fn sums_within_the_widest_range_are_right_and_never_wrap() {
        for ranks in [1, 2, 3, 8, 63, 64, 4096] {
            for value in [0.0, 1.5, -64.0, 64.0, 64.000_01, 1000.0, -4096.0] {
                let (total, _) = sum(&mut Codec::new(ranks), &vec![[value, 64.0]; ranks]);
                let [score, norm] = total.unwrap().map(|total| total / ranks as f64);
                assert!(
                    (score - f64::from(value)).abs() <= 2e-5 * f64::from(value.abs()),
                    "{ranks} × {value}"
                );
                assert_eq!(norm, 64.0);
            }
        }
    }

    #[test]
    fn one_ranks_large_norm_costs_the_scores_no_precision() {
        let (total, tries) = sum(&mut Codec::new(2), &[[0.001, 1.0], [0.002, 4000.0]]);
        assert!(tries > 1);
        assert!((total.unwrap()[0] - 0.003).abs() < 2e-7);
    }

    #[test]
    fn precision_returns_after_an_outlier() {
        let mut codec = Codec::new(2);
        sum(&mut codec, &[[4000.0, 0.0], [0.0, 0.0]]);
        let small = |codec: &mut Codec| sum(codec, &[[0.001, 0.0], [0.0, 0.0]]).0.unwrap()[0];
        assert!((small(&mut codec) - 0.001).abs() > 1e-7);
        let last = (0..300)
            .map(|_| small(&mut codec))
            .fold(0.0, |_, last| last);
        assert!((last - 0.001).abs() < 1e-7);
    }

    #[test]
    fn a_huge_value_or_nan_on_one_rank_is_too_wide() {
        for bad in [4097.0, f32::NAN, f32::INFINITY, f32::MIN] {
            assert_eq!(sum(&mut Codec::new(2), &[[1.0, 1.0], [bad, 1.0]]).0, None);
        }
    }
}
