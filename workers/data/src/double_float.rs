//! What rounding a number to `f32` loses.

use crate::memory::zeroed;

/// A data set with up to this many stored values keeps every remainder.
const SMALL: u64 = 1 << 22;

/// The nearest `f32`, and the nearest `f32` to what is left. Their sum has 48 bits of `number`.
#[inline]
pub(crate) fn split(number: f64) -> (f32, f32) {
    let value = number as f32;
    (value, (number - f64::from(value)) as f32)
}

/// How far some numbers are from being `f32`s. Converted files store it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Digits {
    #[default]
    F32,
    /// Some number has more digits.
    F64,
    /// Some such number is also below the normal range of an `f32`.
    BelowF32,
}

impl Digits {
    #[inline]
    pub(crate) fn add(&mut self, numbers: &[f64]) {
        let (mut is_longer, mut is_below) = (false, false);
        for &number in numbers {
            let is_inexact = f64::from(number as f32) != number;
            is_longer |= is_inexact;
            is_below |= is_inexact & (number.abs() < f32::MIN_POSITIVE.into());
        }
        if is_below {
            *self = Digits::BelowF32;
        } else if *self == Digits::F32 && is_longer {
            *self = Digits::F64;
        }
    }
}

/// The largest remainder that a data set of `values` stored values does without.
pub fn tolerance_for(values: u64, tolerance: f64) -> f64 {
    if values <= SMALL { 0.0 } else { tolerance }
}

/// The remainders of a matrix's values. They take no memory until one is above the tolerance.
#[derive(Debug)]
pub(crate) struct Remainders {
    tolerance: f32,
    expected: usize,
    kept: Option<Vec<f32>>,
    out_of_memory: bool,
}

impl Remainders {
    /// For a matrix that is `expected` to store about so many values.
    pub(crate) fn new(expected: usize, tolerance: f64) -> Remainders {
        Remainders {
            tolerance: tolerance as f32,
            expected,
            kept: None,
            out_of_memory: false,
        }
    }

    /// Whether `remainder` is one to [`keep`](Self::keep).
    #[inline]
    pub(crate) fn wants(&self, remainder: f32) -> bool {
        remainder.abs() > self.tolerance
    }

    /// Stores the remainders of the values from position `first` on.
    #[inline]
    pub(crate) fn keep(&mut self, first: usize, remainders: impl ExactSizeIterator<Item = f32>) {
        let end = first + remainders.len();
        if self.kept.as_ref().is_none_or(|kept| kept.len() < end) {
            self.grow(end);
        }
        if let Some(kept) = &mut self.kept {
            for (kept, remainder) in kept[first..end].iter_mut().zip(remainders) {
                *kept = remainder;
            }
        }
    }

    #[cold]
    fn grow(&mut self, length: usize) {
        self.kept = match self.kept.take() {
            None if self.out_of_memory => None,
            None => zeroed(length.max(self.expected)),
            Some(mut kept) => kept.try_reserve(length - kept.len()).ok().map(|()| {
                kept.resize(length, 0.0);
                kept
            }),
        };
        self.out_of_memory = self.kept.is_none();
        // The memory is spent, so the small ones cost nothing more.
        self.tolerance = 0.0;
    }

    /// One for each of `length` values, or none at all. The outer `None` if memory was short.
    pub(crate) fn finish(mut self, length: usize) -> Option<Option<Vec<f32>>> {
        match &mut self.kept {
            Some(kept) if kept.len() < length => self.grow(length),
            Some(kept) => kept.truncate(length),
            None => {}
        }
        (!self.out_of_memory).then_some(self.kept)
    }
}
