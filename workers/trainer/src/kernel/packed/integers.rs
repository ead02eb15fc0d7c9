//! The two integer loops of the packed kernel: what they compute, their scalar twins, and the
//! choice of an instruction set. All versions give the same numbers.

use crate::kernel::simd::Isa;

/// The 16-bit words of a cache line.
pub(super) const WORDS: usize = 32;
/// The rows that share each load of the weights.
pub(super) const TILE: usize = 4;
/// The most rows that [`Integers::sums`] takes, which keeps its sums within 32 bits.
pub(super) const MAX_ROWS: usize = 256;

pub(super) type Line = [u16; WORDS];

/// Two rows of one length, and the factor of each.
#[derive(Clone, Copy)]
pub(super) struct Pair<'a> {
    pub rows: [&'a [Line]; 2],
    pub factors: [i16; 2],
}

/// Each row's products with two sets of weights, modulo 2³². As many lines as a row has are
/// prefetched from each of the addresses, which need not be valid.
pub(super) type Dots =
    unsafe fn([&[Line]; TILE], [&[i16]; 2], [*const Line; TILE]) -> [[i32; 2]; TILE];

/// Sets the sum of `factor × code` over the pairs' rows, for as many columns as there is room for,
/// from the given line on. They must be whole lines.
pub(super) type Sums = unsafe fn(&[Pair<'_>], usize, &mut [i32]);

/// The loops for one width of code, in instructions that this CPU has.
#[derive(Clone, Copy)]
pub(super) struct Integers {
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
        Integers { name: $name, dots, sums }
    }};
}

impl Integers {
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
        found.push(loops!("portable", scalar, width));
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
    pub(super) fn sums(&self, pairs: &[Pair<'_>], first_line: usize, out: &mut [i32]) {
        debug_assert!(2 * pairs.len() <= MAX_ROWS);
        // SAFETY: `available` gives only loops whose instructions the CPU has.
        unsafe { (self.sums)(pairs, first_line, out) }
    }
}

mod scalar {
    use super::{Line, Pair, TILE, WORDS};

    #[inline(always)]
    fn code<const WIDTH: usize>(word: u16, field: usize) -> i32 {
        i32::from((word >> (field * WIDTH)) as i16 & ((1 << WIDTH) - 1))
    }

    pub(super) fn dots<const WIDTH: usize>(
        rows: [&[Line]; TILE],
        weights: [&[i16]; 2],
        _: [*const Line; TILE],
    ) -> [[i32; 2]; TILE] {
        let dot = |row: &[Line], weights: &[i16]| {
            let mut sum = 0_i32;
            for (line, weights) in row.iter().zip(weights.chunks(16 / WIDTH * WORDS)) {
                for (field, weights) in weights.as_chunks::<WORDS>().0.iter().enumerate() {
                    for (&word, &weight) in line.iter().zip(weights) {
                        sum = sum.wrapping_add(code::<WIDTH>(word, field) * i32::from(weight));
                    }
                }
            }
            sum
        };
        rows.map(|row| weights.map(|weights| dot(row, weights)))
    }

    pub(super) fn sums<const WIDTH: usize>(pairs: &[Pair<'_>], first_line: usize, out: &mut [i32]) {
        out.fill(0);
        for (row, factor) in pairs
            .iter()
            .flat_map(|pair| pair.rows.iter().zip(pair.factors))
        {
            for (line, out) in row[first_line..]
                .iter()
                .zip(out.chunks_mut(16 / WIDTH * WORDS))
            {
                for (field, out) in out.as_chunks_mut::<WORDS>().0.iter_mut().enumerate() {
                    for (sum, &word) in out.iter_mut().zip(line) {
                        *sum += code::<WIDTH>(word, field) * i32::from(factor);
                    }
                }
            }
        }
    }
}
