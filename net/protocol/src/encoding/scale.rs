//! The arithmetic of a block-scaled sum, written so that the compiler vectorises it.
//!
//! Every rank must get the same bits, whatever its processor or release. The tests hold these
//! loops to the plain definitions.

use multiversion::multiversion;

use super::element::Type;

/// The exponent field of an `f64` that is NaN or infinite.
pub(super) const NOT_FINITE: u16 = 0x7ff;
/// Adding this rounds to an integer, ties to even, and leaves that in the low bits.
const ROUNDER: f64 = (3_u64 << 51) as f64;

/// The largest `f64` exponent field among `values`.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
pub(super) fn largest_exponent(element: Type, values: &[u8]) -> u16 {
    if element == Type::F32 {
        let singles = values.as_chunks().0.iter();
        let largest = singles.fold(0, |most, x| most.max(u32::from_le_bytes(*x) << 1));
        (f64::from(f32::from_bits(largest >> 1)).to_bits() >> 52) as u16 & NOT_FINITE
    } else {
        let doubles = values.as_chunks().0.iter();
        let field = |x: &[u8; 8]| (u64::from_le_bytes(*x) >> 52) as u32 & u32::from(NOT_FINITE);
        doubles.fold(0, |most, x| most.max(field(x))) as u16
    }
}

/// How the elements of one finite block map to integers.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    element: Type,
    /// A power of two. Every magnitude in the block is less than twice this.
    unit: f64,
    /// Half of the largest magnitude that a rank may send, so that no sum wraps.
    half_limit: f64,
}

impl Scale {
    /// Subnormals count as the smallest normal number.
    pub fn new(element: Type, exponent: u16, ranks: usize) -> Scale {
        Scale {
            element,
            unit: f64::from_bits(u64::from(exponent.max(1)) << 52),
            half_limit: f64::from(i32::MAX / ranks as i32) / 2.0,
        }
    }
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
pub(super) fn quantise(scale: Scale, values: &[u8], words: &mut [u8]) {
    // The inverse of a power of two is exact.
    let (inverse, half_limit) = (1.0 / scale.unit, scale.half_limit);
    let word = |x: f64| ((x * inverse * half_limit + ROUNDER).to_bits() as u32).to_le_bytes();
    let words = words.as_chunks_mut().0.iter_mut();
    if scale.element == Type::F32 {
        for (out, x) in words.zip(values.as_chunks().0) {
            *out = word(f32::from_le_bytes(*x).into());
        }
    } else {
        for (out, x) in words.zip(values.as_chunks().0) {
            *out = word(f64::from_le_bytes(*x));
        }
    }
}

#[multiversion(targets("x86_64+avx512f+fma", "x86_64+avx2+fma"))]
pub(super) fn dequantise(scale: Scale, words: &[u8], values: &mut [u8]) {
    const FUSED: bool = multiversion::target::target_cfg_f!(target_feature = "fma");
    let (half_limit, inverse) = (scale.half_limit, 1.0 / scale.half_limit);
    let value = |word: &[u8; 4]| {
        let sum = f64::from(i32::from_le_bytes(*word));
        // Correcting an estimate by its exact remainder is faster than dividing, and rounds alike:
        // a quotient of 32-bit numbers is much further from a tie than the error that is left.
        let estimate = sum * inverse;
        let quotient = match FUSED {
            true => (-estimate)
                .mul_add(half_limit, sum)
                .mul_add(inverse, estimate),
            false => sum / half_limit,
        };
        quotient * scale.unit
    };
    let words = words.as_chunks().0;
    if scale.element == Type::F32 {
        for (out, word) in values.as_chunks_mut().0.iter_mut().zip(words) {
            *out = (value(word) as f32).to_le_bytes();
        }
    } else {
        for (out, word) in values.as_chunks_mut().0.iter_mut().zip(words) {
            *out = value(word).to_le_bytes();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    fn bytes(element: Type, values: &[f64]) -> Vec<u8> {
        match element {
            Type::F32 => Vec::from_iter(values.iter().flat_map(|&x| (x as f32).to_le_bytes())),
            _ => Vec::from_iter(values.iter().flat_map(|x| x.to_le_bytes())),
        }
    }

    /// Blocks of any length over the type's whole range, with subnormals, zeros and short mantissas.
    fn blocks() -> impl Iterator<Item = (Type, Vec<f64>)> {
        let mut rng = fastrand::Rng::with_seed(1);
        (0..6000).map(move |round| {
            let (element, largest, shift) = match round % 2 {
                0 => (Type::F32, 0xfe, 23),
                _ => (Type::F64, 0x7fe, 52),
            };
            let top = [0, 1, largest, rng.u64(..=largest), rng.u64(..=largest)][round % 5];
            let values = (0..rng.usize(..=256)).map(|_| {
                let mantissa = rng.u64(..1 << shift) & u64::MAX << rng.u32(..=shift);
                let bits = top.saturating_sub(rng.u64(..40)) << shift | mantissa;
                let magnitude = match element {
                    Type::F32 => f32::from_bits(bits as u32).into(),
                    _ => f64::from_bits(bits),
                };
                if rng.bool() { magnitude } else { -magnitude }
            });
            (element, values.collect())
        })
    }

    fn plain_exponent(values: &[f64]) -> u16 {
        let field = |x: &f64| (black_box(x).to_bits() >> 52) as u16 & NOT_FINITE;
        values.iter().map(field).max().unwrap_or(0)
    }

    #[test]
    fn exponents_match_their_scalar_twin() {
        let oddities = [0.0, f64::NAN, -f64::NAN, f64::NEG_INFINITY, -0.0];
        for (round, (element, mut values)) in blocks().enumerate() {
            if let Some(&odd) = oddities.get(round % 13) {
                values.insert(round % (values.len() + 1), odd);
            }
            let found = largest_exponent(element, &bytes(element, &values));
            assert_eq!(found, plain_exponent(&values), "{element} {values:?}");
        }
    }

    #[test]
    fn quantising_matches_its_scalar_twin() {
        for (round, (element, values)) in blocks().enumerate() {
            let ranks = [1, 2, 3, 8, 64, 4096, 1 + round % 4096][round % 7];
            let scale = Scale::new(element, plain_exponent(&values), ranks);
            let plain = |&x: &f64| (black_box(x) / scale.unit * scale.half_limit).round_ties_even();
            let expected = values.iter().flat_map(|x| (plain(x) as i32).to_le_bytes());
            let mut words = vec![0; 4 * values.len()];
            quantise(scale, &bytes(element, &values), &mut words);
            assert_eq!(words, Vec::from_iter(expected), "{element} {values:?}");
        }
    }

    #[test]
    fn dequantising_matches_its_scalar_twin() {
        let mut rng = fastrand::Rng::with_seed(2);
        for (round, (element, values)) in blocks().enumerate() {
            let ranks = 1 + round / 2 % 4096;
            let scale = Scale::new(element, plain_exponent(&values), ranks);
            let mut sums = vec![0, -1, i32::MIN, i32::MAX, i32::MAX / ranks as i32];
            sums.extend(values.iter().map(|_| rng.i32(..) >> rng.u32(..32)));
            let plain = |&sum: &i32| f64::from(black_box(sum)) / scale.half_limit * scale.unit;
            let expected = bytes(element, &Vec::from_iter(sums.iter().map(plain)));
            let words = Vec::from_iter(sums.iter().flat_map(|sum| sum.to_le_bytes()));
            let mut found = vec![0; expected.len()];
            dequantise(scale, &words, &mut found);
            assert_eq!(found, expected, "{element}, {ranks} ranks, {sums:?}");
        }
    }
}
