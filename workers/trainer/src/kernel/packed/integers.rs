//! The two integer loops of the packed kernel: what they compute, and the choice of an instruction
//! set. All versions give the same numbers.

use super::scalar::{Line, RowPair, TILE};
use crate::kernel::simd::Isa;

/// The most rows that [`IntegerLoops::sums`] takes, which keeps its sums within 32 bits.
pub(super) const MAX_ROWS: usize = 256;

/// Each row's products with two sets of weights, modulo 2³². As many lines as a row has are
/// prefetched from each of the addresses, which need not be valid.
pub(super) type Dots =
    unsafe fn([&[Line]; TILE], [&[i16]; 2], [*const Line; TILE]) -> [[i32; 2]; TILE];

/// Sets the sum of `factor × code` over the pairs' rows, for as many columns as there is room for,
/// from the given line on. They must be whole lines.
pub(super) type Sums = unsafe fn(&[RowPair<'_>], usize, &mut [i32]);

/// The loops for one width of code, in instructions that this CPU has.
#[derive(Clone, Copy)]
pub(super) struct IntegerLoops {
    pub name: &'static str,
    dots: Dots,
    sums: Sums,
}

/// The loops of a module, for codes of a width.
macro_rules! loops {
    ($name:literal, $($module:ident)::+, $width:expr) => {{
        use $($module)::+::{dots, sums};
        let (dots, sums): (Dots, Sums) = match $width {
            1 => (dots::<1>, sums::<1>),
            2 => (dots::<2>, sums::<2>),
            4 => (dots::<4>, sums::<4>),
            _ => (dots::<8>, sums::<8>),
        };
        IntegerLoops { name: $name, dots, sums }
    }};
}

impl IntegerLoops {
    /// Those that `isa` allows, fastest first. The last are the scalar ones.
    pub(super) fn available(isa: Isa, width: usize) -> Vec<Self> {
        let mut found = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            use crate::kernel::simd::Level;
            if isa.level() == Level::Avx512 && is_x86_feature_detected!("avx512bw") {
                if is_x86_feature_detected!("avx512vnni") {
                    found.push(loops!("avx512vnni", super::x86::vnni, width));
                }
                found.push(loops!("avx512", super::x86::avx512, width));
            }
            if isa.level() != Level::Portable {
                found.push(loops!("avx2", super::x86::avx2, width));
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = isa;
        found.push(loops!("portable", super::scalar, width));
        found
    }

    /// See [`Dots`].
    #[inline(always)]
    pub(super) fn dots(
        &self,
        rows: [&[Line]; TILE],
        weights: [&[i16]; 2],
        ahead: [*const Line; TILE],
    ) -> [[i32; 2]; TILE] {
        // SAFETY: `available` gives only loops whose instructions the CPU has.
        unsafe { (self.dots)(rows, weights, ahead) }
    }

    /// See [`Sums`].
    #[inline(always)]
    pub(super) fn sums(&self, pairs: &[RowPair<'_>], first_line: usize, out: &mut [i32]) {
        debug_assert!(2 * pairs.len() <= MAX_ROWS);
        // SAFETY: `available` gives only loops whose instructions the CPU has.
        unsafe { (self.sums)(pairs, first_line, out) }
    }
}
