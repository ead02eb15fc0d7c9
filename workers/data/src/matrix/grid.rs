//! The values that a column can take at low precision, and the rounding to them.
//!
//! Converted files store codes, so a change to anything here needs a new version of that format.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::bits::Bits;

/// Where the non-zeros of a column lie. All zero if it has none.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Extent {
    pub(crate) least: f32,
    pub(crate) most: f32,
    pub(crate) nonzeros: u32,
}

impl Extent {
    #[inline]
    pub(crate) fn add(&mut self, value: f32) {
        if value != 0.0 {
            let first = self.nonzeros == 0;
            self.least = if first || value < self.least {
                value
            } else {
                self.least
            };
            self.most = if first || value > self.most {
                value
            } else {
                self.most
            };
            self.nonzeros = self.nonzeros.saturating_add(1);
        }
    }
}

/// Evenly spaced values: code `q` stands for `low + q × step`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Grid {
    /// The value of code 0.
    pub low: f64,
    /// The distance between two codes; 0 for a constant column.
    pub step: f64,
}

impl Grid {
    /// Covers a column of `rows` values. If it has a zero, so has the grid, unless that would take
    /// a third level at 1 bit.
    pub(crate) fn of_column(extent: Extent, rows: usize, bits: Bits) -> Grid {
        if extent.nonzeros as usize == rows {
            return Grid::of_nonzeros(extent, bits);
        }
        let below = -f64::from(extent.least.min(0.0));
        let above = f64::from(extent.most.max(0.0));
        let top = f64::from(bits.top());
        if below == 0.0 || top == 1.0 {
            return Grid {
                low: 0.0 - below,
                step: (below + above) / top,
            };
        }
        let highest = if above == 0.0 { top } else { top - 1.0 };
        let zero = (top * below / (below + above)).round().clamp(1.0, highest);
        let step = (below / zero).max(above / (top - zero).max(1.0));
        Grid {
            low: -(zero * step),
            step,
        }
    }

    /// Covers only the non-zeros of a column.
    pub(crate) fn of_nonzeros(extent: Extent, bits: Bits) -> Grid {
        let low = f64::from(extent.least);
        Grid {
            low,
            step: (f64::from(extent.most) - low) / f64::from(bits.top()),
        }
    }

    /// What a code stands for.
    #[inline]
    pub fn value(self, code: u8) -> f64 {
        self.low + f64::from(code) * self.step
    }

    /// One of the two codes around `value`, such that the mean over all dithers is `value`.
    #[inline]
    pub(crate) fn code(self, value: f32, dither: f64, bits: Bits) -> u8 {
        // The cast rounds down, and makes 0 of the NaN that a constant column gives.
        (((f64::from(value) - self.low) / self.step + dither) as u8).min(bits.top())
    }
}

/// A number between 0 and 1 that looks random, but follows from a place in the whole data set.
///
/// It keeps clear of both ends, so a value on the grid stays where it is.
#[inline]
pub(crate) fn dither(row: usize, column: usize) -> f64 {
    // The finaliser of SplitMix64.
    let key = ((row as u64) << 32 | column as u64).wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (key ^ (key >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (f64::from((mixed >> 40) as u32) + 0.5) / f64::from(1 << 24)
}
