//! The pairs that nearly all of a LIBSVM file consists of, read eight digits at a time.
//!
//! Whatever is not plain is left to the general reader, which also words the errors.

/// The text that must be at hand. No plain pair is longer.
pub(super) const WINDOW: usize = 48;

/// Whole numbers of this many digits are exact in an `f64`, so one division rounds rightly.
const EXACT_DIGITS: usize = 15;
const POWERS: [u64; EXACT_DIGITS + 1] = {
    let mut powers = [1; EXACT_DIGITS + 1];
    let mut exponent = 1;
    while exponent <= EXACT_DIGITS {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

/// The index of ` index:`, and where its value starts. Eight digits are within the limit.
#[inline(always)]
pub(super) fn index(text: &[u8; WINDOW]) -> Option<(usize, usize)> {
    let (index, count) = digits(text, 1)?;
    let plain = text[0] == b' ' && count > 0 && text[1 + count] == b':';
    plain.then_some((index as usize, count + 2))
}

/// The number at `start`, as [`number`](crate::text::number) gives it, and where its word ends.
#[inline(always)]
pub(super) fn value(text: &[u8; WINDOW], start: usize) -> Option<(f64, usize)> {
    let ends_word = |&(_, end): &(f64, usize)| matches!(text.get(end), Some(b' ' | b'\n'));
    decimal(text, start).filter(ends_word).or_else(|| {
        let (value, length) = fast_float2::parse_partial(&text[start..]).ok()?;
        Some((value, start + length)).filter(ends_word)
    })
}

#[inline(always)]
fn decimal(text: &[u8; WINDOW], start: usize) -> Option<(f64, usize)> {
    let negative = text[start] == b'-';
    let start = start + usize::from(negative);
    let (mut number, whole) = match text[start..] {
        [digit @ b'0'..=b'9', b'.' | b' ', ..] => (u64::from(digit - b'0'), 1),
        _ => digits(text, start).filter(|&(_, count)| count > 0)?,
    };
    let (mut end, mut decimals) = (start + whole, 0);
    if text[end] == b'.' {
        let (first, count) = digits(text, end + 1)?;
        (number, decimals) = (number * POWERS[count] + first, count);
        if count == 8 {
            let (second, count) = digits(text, end + 9)?;
            number = number.wrapping_mul(POWERS[count]).wrapping_add(second);
            decimals += count;
        }
        end += 1 + decimals;
    }
    if whole + decimals > EXACT_DIGITS {
        return None;
    }
    let size = number as i64 as f64 / POWERS[decimals] as i64 as f64;
    let sign = u64::from(negative) << 63;
    Some((f64::from_bits(size.to_bits() | sign), end))
}

/// The value of the up to eight digits at `start`, and how many they are.
#[inline(always)]
fn digits(text: &[u8; WINDOW], start: usize) -> Option<(u64, usize)> {
    const BYTES: u64 = u64::MAX / 255;
    let bytes = u64::from_le_bytes(*text.get(start..)?.first_chunk()?) ^ (BYTES * 0x30);
    // A byte above 9 gets its top bit set. It may carry into later bytes, which do not count.
    let others = (bytes.wrapping_add(BYTES * 0x76) | bytes) & (BYTES * 0x80);
    let count = others.trailing_zeros() / 8;
    let ones = bytes.unbounded_shl(64 - 8 * count);
    let twos = (ones * 10 + (ones >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos * 100 + (twos >> 16)) & 0x0000_ffff_0000_ffff;
    let eight = (fours.wrapping_mul(10_000) + (fours >> 32)) & 0xffff_ffff;
    Some((eight, count as usize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_those_of_the_general_reader() {
        let mut random = fastrand::Rng::with_seed(5);
        for length in (0..23).cycle().take(200_000) {
            let symbol = |_| match random.u8(..24) {
                0 => random.choice(*b"-+e:\xff/").unwrap(),
                1 | 2 => b'.',
                _ => random.u8(b'0'..=b'9'),
            };
            let word: Vec<u8> = (0..length).map(symbol).collect();
            let mut text = [b' '; WINDOW];
            text[3..][..word.len()].copy_from_slice(&word);
            let general = crate::text::number(&word).map(|value| (value.to_bits(), 3 + word.len()));
            let plain = value(&text, 3).map(|(value, end)| (value.to_bits(), end));
            assert_eq!(plain, general, "{}", word.escape_ascii());
        }
    }
}
