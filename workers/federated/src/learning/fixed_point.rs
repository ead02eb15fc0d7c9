//! Numbers as words that the switch can add, for up to 255 clients, without wrapping.

/// A wide number has this many limbs, each with room for the carries of all clients.
pub(crate) const WIDE: usize = 8;
const LIMB_BITS: i32 = 23;
/// Its last bit is worth this power of two, so it holds magnitudes below 2¹⁰⁴.
const LAST_BIT: i32 = -80;
/// The shares of all clients add up to 1 at most, so the sum of updates stays within this many bits.
const UPDATE_BITS: i32 = 30;
/// An update is *large* within this many bits of its range, and *fair* within the next.
const LARGE_BITS: i32 = 5;
const FAIR_BITS: i32 = 11;

/// A normal power of two.
fn limb_value(limb: usize, last_bit: i32) -> f64 {
    f64::from_bits(((1023 + last_bit + LIMB_BITS * limb as i32) as u64) << 52)
}

/// `None` if it is too large, or no number.
pub(crate) fn to_limbs<const N: usize>(mut value: f64, last_bit: i32) -> Option<[i32; N]> {
    let mut limbs = (value.abs() < limb_value(N, last_bit)).then_some([0; N])?;
    for (place, limb) in limbs.iter_mut().enumerate().rev() {
        *limb = (value / limb_value(place, last_bit)) as i32;
        value -= f64::from(*limb) * limb_value(place, last_bit);
    }
    Some(limbs)
}

pub(crate) fn from_limbs(limbs: &[i32], last_bit: i32) -> f64 {
    let values = limbs.iter().enumerate().rev();
    values
        .map(|(place, &limb)| f64::from(limb) * limb_value(place, last_bit))
        .sum()
}

pub(crate) fn to_wide(value: f64) -> Option<[i32; WIDE]> {
    to_limbs(value, LAST_BIT)
}

pub(crate) fn from_wide(limbs: &[i32]) -> f64 {
    from_limbs(limbs, LAST_BIT)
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
        update
            .iter()
            .map(|value| i32::from(value.abs() > bound))
            .sum::<i32>()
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

pub(crate) const METRICS_LEN: usize = 5 + 4 * WIDE;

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
        let wide = [self.loss, self.floor, self.baseline, self.smoothness].map(to_wide);
        self.diverged |= i32::from(wide.contains(&None));
        words.extend([1, self.diverged, self.clipped, self.large, self.fair]);
        words.extend(wide.map(Option::unwrap_or_default).as_flattened());
        words
    }

    /// Splits the tally off the end of a sum.
    pub(crate) fn split(sum: &[i32]) -> (&[i32], Metrics) {
        let (words, end) = sum.split_at(sum.len() - METRICS_LEN);
        let wide = |place: usize| from_wide(&end[5 + place * WIDE..][..WIDE]);
        let metrics = Metrics {
            clients: end[0],
            diverged: end[1],
            clipped: end[2],
            large: end[3],
            fair: end[4],
            loss: wide(0),
            floor: wide(1),
            baseline: wide(2),
            smoothness: wide(3),
        };
        (words, metrics)
    }
}
