//! `exp` and `ln` that give the same bits on every machine.
//!
//! The system's versions differ between C libraries and CPUs, and ranks that disagreed in one bit
//! would drift apart. These use only operations that IEEE 754 defines exactly, and no branches, so
//! that loops over them are vectorised.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// Adding this leaves a small number's nearest integer in the low bits.
pub(crate) const ROUNDER: f64 = 6_755_399_441_055_744.0;

/// The larger of two numbers, in one instruction.
#[inline(always)]
pub(crate) fn max(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// The smaller of two numbers, in one instruction.
#[inline(always)]
pub(crate) fn min(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

/// `2^exponent`, for exponents from −1022 to 1023.
#[inline(always)]
pub(crate) fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits((exponent.wrapping_add(1023) as u64) << 52)
}

/// `e^x` to about 13 digits. The argument is clamped to ±300.
#[inline(always)]
pub(crate) fn exp(x: f64) -> f64 {
    let x = min(max(x, -300.0), 300.0);
    let shifted = x * LOG2_E + ROUNDER;
    let r = x - (shifted - ROUNDER) * LN_2;
    let (r2, r4) = (r * r, (r * r) * (r * r));
    let low = (1.0 + r) + r2 * (1.0 / 2.0 + r * (1.0 / 6.0));
    let middle = (1.0 / 24.0 + r * (1.0 / 120.0)) + r2 * (1.0 / 720.0 + r * (1.0 / 5040.0));
    let high = (1.0 / 40320.0 + r * (1.0 / 362_880.0))
        + r2 * (1.0 / 3_628_800.0 + r * (1.0 / 39_916_800.0));
    let series = low + r4 * (middle + r4 * high);
    series * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)
}

/// The natural logarithm to about 13 digits. The argument is raised to 1e-300 if it is below.
#[inline(always)]
pub(crate) fn ln(x: f64) -> f64 {
    let bits = max(x, 1e-300).to_bits();
    // x = 2^(biased − 1023) × mantissa, with the mantissa between √½ and √2.
    let biased = bits.wrapping_add(1.0_f64.to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52;
    let mantissa = f64::from_bits(bits.wrapping_sub(biased.wrapping_sub(1023) << 52));
    let exponent = f64::from_bits(ROUNDER.to_bits() | biased) - (ROUNDER + 1023.0);
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let (s2, s4) = (s * s, (s * s) * (s * s));
    let low = (2.0 + s2 * (2.0 / 3.0)) + s4 * (2.0 / 5.0 + s2 * (2.0 / 7.0));
    let high = (2.0 / 9.0 + s2 * (2.0 / 11.0)) + s4 * (2.0 / 13.0 + s2 * (2.0 / 15.0));
    exponent * LN_2 + s * (low + (s4 * s4) * high)
}

/// `x ln x`, which is 0 at 0 and is taken to be so below.
#[inline(always)]
pub(crate) fn x_ln_x(x: f64) -> f64 {
    max(x, 0.0) * ln(x)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_and_ln_match_the_system() {
        for step in -29_900..29_900 {
            let x = f64::from(step) * 0.010_01;
            assert!((exp(x) / x.exp() - 1.0).abs() < 1e-13, "exp({x})");
            assert!((ln(x.exp()) - x).abs() < 2e-13, "ln(exp({x}))");
        }
        assert_eq!((exp(0.0), ln(1.0), x_ln_x(0.0)), (1.0, 0.0, 0.0));
    }

    #[test]
    fn extreme_arguments_give_finite_results() {
        assert!(exp(f64::INFINITY).is_finite() && exp(f64::NEG_INFINITY) > 0.0);
        assert!(ln(0.0).is_finite());
    }
}
