//! Fixed-point encodings as 32-bit words that the switch can add, for up to 255 clients, without
//! wrapping.

/// A limb leaves room for the carries of all clients.
const LIMB_BITS: i32 = 23;
/// The shares of all clients add up to 1 at most, so the sum of updates stays within this many
/// bits.
const UPDATE_BITS: i32 = 30;
/// An update is *large* within this many bits of its range, and *fair* within the next.
const LARGE_BITS: i32 = 5;
const FAIR_BITS: i32 = 11;

/// A number that is spread over several words.
#[derive(Clone, Copy)]
pub(super) struct FixedPoint {
    pub limbs: usize,
    /// The power of two that the last bit is worth.
    pub last_bit: i32,
}

/// For magnitudes below 2¹⁰⁴.
pub(super) const WIDE: FixedPoint = FixedPoint::new(8, -80);
/// For the product of any two `f32`.
pub(super) const EXTRA_WIDE: FixedPoint = FixedPoint::new(16, -108);

impl FixedPoint {
    pub(super) const fn new(limbs: usize, last_bit: i32) -> FixedPoint {
        FixedPoint { limbs, last_bit }
    }

    /// A normal power of two.
    fn limb_value(self, limb: usize) -> f64 {
        f64::from_bits(((1023 + self.last_bit + LIMB_BITS * limb as i32) as u64) << 52)
    }

    /// Appends `value`, and says whether it fits. One that is too large, or no number, becomes 0.
    #[inline]
    pub(super) fn encode(self, mut value: f64, words: &mut Vec<i32>) -> bool {
        let (start, fits) = (words.len(), value.abs() < self.limb_value(self.limbs));
        words.resize(start + self.limbs, 0);
        for place in (0..self.limbs).rev().filter(|_| fits) {
            let limb = (value / self.limb_value(place)) as i32;
            value -= f64::from(limb) * self.limb_value(place);
            words[start + place] = limb;
        }
        fits
    }

    #[inline]
    pub(super) fn decode(self, words: &[i32]) -> impl Iterator<Item = f64> {
        let part = move |(place, &limb)| f64::from(limb) * self.limb_value(place);
        (words.chunks_exact(self.limbs))
            .map(move |limbs| limbs.iter().enumerate().rev().map(part).sum())
    }
}

/// What one word of an update is worth, if its values lie within ±2^`range`.
pub(crate) fn resolution(range: i32) -> f64 {
    libm::ldexp(1.0, range - UPDATE_BITS)
}

pub(crate) fn accumulate(total: &mut [i32], words: &[i32]) {
    for (total, &word) in total.iter_mut().zip(words) {
        *total = total.wrapping_add(word);
    }
}

/// Encodes `share × update`, and leaves in `update` exactly what the words stand for.
pub(crate) fn quantise(
    update: &mut [f32],
    share: f64,
    range: i32,
    metrics: &mut Metrics,
) -> Vec<i32> {
    /// Adding this leaves a number's nearest integer in the low bits.
    const ROUNDER: f64 = (3_u64 << 51) as f64;
    let limit = libm::ldexpf(1.0, range);
    let beyond = |bits: i32| {
        let bound = libm::ldexpf(limit, -bits);
        let flags = update.iter().map(|value| i32::from(value.abs() > bound));
        flags.sum::<i32>()
    };
    metrics.clipped = beyond(0).min(1 << LIMB_BITS);
    (metrics.large, metrics.fair) = (beyond(LARGE_BITS).min(1), beyond(FAIR_BITS).min(1));
    let (factor, worth) = (share / resolution(range), resolution(range) / share);
    let mut words = Vec::with_capacity(update.len() + METRICS_LEN);
    words.extend(update.iter_mut().map(|value| {
        let word = (f64::from(value.clamp(-limit, limit)) * factor + ROUNDER).to_bits() as i32;
        *value = (f64::from(word) * worth) as f32;
        word
    }));
    words
}

pub(crate) const METRICS_LEN: usize = 5 + 4 * WIDE.limbs;

/// What ends every vector. Like the rest, only its sum is ever seen.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Metrics {
    /// 1 from each client. A mask that was not removed would leave noise here.
    pub clients: i32,
    /// Clients whose numbers are no longer finite.
    pub diverged: i32,
    /// Values beyond the range.
    pub clipped: i32,
    /// Clients whose update is near the range, and those whose update is not far below it.
    pub large: i32,
    pub fair: i32,
    /// The mean loss, counted from the floor. Like the next three, it is times the client's share.
    pub loss: f64,
    /// The least that the mean loss can be.
    pub floor: f64,
    /// The loss of the starting model.
    pub baseline: f64,
    pub smoothness: f64,
}

impl Metrics {
    pub(crate) fn append_to(mut self, mut words: Vec<i32>) -> Vec<i32> {
        let mut wide = Vec::new();
        for value in [self.loss, self.floor, self.baseline, self.smoothness] {
            self.diverged |= i32::from(!WIDE.encode(value, &mut wide));
        }
        words.extend([1, self.diverged, self.clipped, self.large, self.fair]);
        words.extend(wide);
        words
    }

    /// As a vector that holds nothing else.
    pub(crate) fn to_words(self) -> Vec<i32> {
        self.append_to(Vec::new())
    }

    /// Splits the metrics off the end of a sum.
    pub(crate) fn split(sum: &[i32]) -> (&[i32], Metrics) {
        let (words, end) = sum.split_at(sum.len() - METRICS_LEN);
        let wide = Vec::from_iter(WIDE.decode(&end[5..]));
        let metrics = Metrics {
            clients: end[0],
            diverged: end[1],
            clipped: end[2],
            large: end[3],
            fair: end[4],
            loss: wide[0],
            floor: wide[1],
            baseline: wide[2],
            smoothness: wide[3],
        };
        (words, metrics)
    }
}
