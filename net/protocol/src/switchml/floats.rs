//! SwitchML's float sums: each packet's block of `f32` is scaled to integers by the largest
//! exponent that it has on any rank.

/// The exponent of a block that cannot be scaled: it holds a NaN, an infinity or 2¹²⁶ or more.
const UNFIT: i8 = i8::MAX;

/// The least `e` from −126 on for which all magnitudes are below 2ᵉ.
#[multiversion::multiversion(targets("x86_64+avx2"))]
pub(super) fn exponent(block: &[u8]) -> i8 {
    let magnitudes = block
        .as_chunks()
        .0
        .iter()
        .map(|x| u32::from_le_bytes(*x) << 1);
    let biased = (magnitudes.fold(0, u32::max) >> 24) as i32;
    (biased - 126).min(UNFIT.into()) as i8
}

/// SwitchML takes (2³¹ − 1) / (N · 2ᵉ). This is that with N rounded up to a power of two, so that
/// scaling itself never rounds.
pub(super) fn scale(exponent: i8, ranks: usize) -> f64 {
    let shift = 31 - ranks.next_power_of_two().ilog2() as i32 - i32::from(exponent);
    match exponent {
        UNFIT => f64::NAN,
        _ => f64::from_bits(((1023 + shift) as u64) << 52),
    }
}

/// From floats to integers, in place.
#[multiversion::multiversion(targets("x86_64+avx2"))]
pub(super) fn quantise(block: &mut [u8], scale: f64) {
    // Adding this rounds to the nearest integer, and leaves that in the low bits.
    const ROUNDER: f64 = (3_u64 << 51) as f64;
    for x in block.as_chunks_mut().0 {
        let rounded = f64::from(f32::from_le_bytes(*x)) * scale + ROUNDER;
        *x = (rounded.to_bits() as u32).to_le_bytes();
    }
}

/// From integers to floats, in place. An unfit block becomes NaNs.
#[multiversion::multiversion(targets("x86_64+avx2"))]
pub(super) fn restore(block: &mut [u8], scale: f64) {
    let unit = scale.recip();
    for x in block.as_chunks_mut().0 {
        *x = ((f64::from(i32::from_le_bytes(*x)) * unit) as f32).to_le_bytes();
    }
}
