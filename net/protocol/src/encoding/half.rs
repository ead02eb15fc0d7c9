//! The 16-bit floats, to and from `f32`. With no branch, loops over these vectorise. A NaN keeps
//! its bits on the way there and back.

const F16_INFINITY: u32 = 0x7c00;
const F32_INFINITY: u32 = 0x7f80_0000;
/// The mantissa bits that an `f32` has and an `f16` lacks.
const SHIFT: u32 = 13;
/// The difference between their exponents' biases, in place in an `f32`.
const REBIAS: u32 = (127 - 15) << 23;
/// The smallest normal `f16`, in each format.
const F16_NORMAL: u32 = 0x0400;
const F32_NORMAL: u32 = REBIAS + (F16_NORMAL << SHIFT);
/// The last bit of this `f32` is worth that of a subnormal `f16`.
const SUBNORMAL_BASE: f32 = 0.5;

#[inline(always)]
pub(super) fn widen_f16(half: u16) -> f32 {
    let (sign, magnitude) = (u32::from(half & 0x8000) << 16, u32::from(half & 0x7fff));
    let subnormal = f32::from_bits(SUBNORMAL_BASE.to_bits() + magnitude) - SUBNORMAL_BASE;
    let bits = if magnitude < F16_NORMAL {
        subnormal.to_bits()
    } else if magnitude < F16_INFINITY {
        (magnitude << SHIFT) + REBIAS
    } else {
        (magnitude << SHIFT) | F32_INFINITY
    };
    f32::from_bits(sign | bits)
}

#[inline(always)]
pub(super) fn narrow_f16(single: f32) -> u16 {
    let (sign, magnitude) = (single.to_bits() >> 16 & 0x8000, single.abs().to_bits());
    let subnormal = (single.abs() + SUBNORMAL_BASE).to_bits();
    let bits = if magnitude < F32_NORMAL {
        subnormal.wrapping_sub(SUBNORMAL_BASE.to_bits())
    } else if magnitude <= F32_INFINITY {
        round_off(magnitude.wrapping_sub(REBIAS), SHIFT).min(F16_INFINITY)
    } else {
        magnitude >> SHIFT & 0x7fff
    };
    (sign | bits) as u16
}

#[inline(always)]
pub(super) fn widen_bf16(half: u16) -> f32 {
    f32::from_bits(u32::from(half) << 16)
}

#[inline(always)]
pub(super) fn narrow_bf16(single: f32) -> u16 {
    round_off(single.to_bits(), 16) as u16
}

/// Drops the low bits, rounding to nearest with ties to even.
#[inline(always)]
fn round_off(bits: u32, count: u32) -> u32 {
    bits.wrapping_add((1 << (count - 1)) - 1 + (bits >> count & 1)) >> count
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn every_half_widens_as_the_library_has_it_and_comes_back() {
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
        for bits in 0..=u16::MAX {
            assert!(same(widen_f16(bits), f16::from_bits(bits).to_f32()));
            assert!(same(widen_bf16(bits), bf16::from_bits(bits).to_f32()));
            assert_eq!(narrow_f16(widen_f16(bits)), bits);
            assert_eq!(narrow_bf16(widen_bf16(bits)), bits);
        }
    }

    #[test]
    fn singles_at_and_beside_every_tie_round_as_the_library_has_it() {
        let around = |high: u32| [0, 1, 0xfff].map(|low| f32::from_bits(high << 12 | low));
        let numbers = (0..1 << 20).flat_map(around).filter(|it| !it.is_nan());
        for single in numbers.chain([f32::NAN]) {
            assert_eq!(narrow_f16(single), f16::from_f32(single).to_bits());
            assert_eq!(narrow_bf16(single), bf16::from_f32(single).to_bits());
        }
    }
}
