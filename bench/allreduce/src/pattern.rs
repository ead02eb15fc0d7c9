//! Inputs whose sum every rank can work out alone.
//!
//! Rank r gives r + 1 times a small odd number that depends on the call and the position. So a
//! stale, misplaced, missing or doubled contribution changes the sum, and every partial sum of up
//! to 64 ranks is exact in `f32`, whatever the order. For 16-bit floats the odd number has two
//! bits, so that inputs are exact, and the sum is rounded once.

use std::fmt::Display;
use std::ops::Sub;

use wiresum_collective::{Element, bf16, f16};

use crate::Error;

pub(crate) trait Value: Element + Copy + PartialOrd + Display + Sub<Output = Self> {
    /// Of the odd number's magnitude.
    const BITS: u32 = 12;

    fn from_integer(integer: i32) -> Self;
}

impl Value for f16 {
    const BITS: u32 = 2;

    fn from_integer(integer: i32) -> f16 {
        f16::from_f32_const(integer as f32)
    }
}

impl Value for bf16 {
    const BITS: u32 = 2;

    fn from_integer(integer: i32) -> bf16 {
        bf16::from_f32(integer as f32)
    }
}

impl Value for i32 {
    fn from_integer(integer: i32) -> i32 {
        integer
    }
}

impl Value for f32 {
    fn from_integer(integer: i32) -> f32 {
        integer as f32
    }
}

impl Value for f64 {
    fn from_integer(integer: i32) -> f64 {
        integer.into()
    }
}

fn value<T: Value>(weight: usize, call: u32, index: usize) -> T {
    let position = (index as u32).wrapping_mul(0x85EB_CA6B);
    let hash = position.wrapping_add(call.wrapping_mul(0x9E37_79B9));
    let odd = 2 * (hash >> (32 - T::BITS)) as i32 + 1 - (1 << T::BITS);
    T::from_integer((weight as i32).wrapping_mul(odd))
}

pub(crate) fn fill<T: Value>(data: &mut [T], call: u32, rank: usize) {
    for (index, element) in data.iter_mut().enumerate() {
        *element = value(rank + 1, call, index);
    }
}

pub(crate) fn check<T: Value>(data: &[T], call: u32, ranks: usize) -> Result<(), Error> {
    compare(data, call, ranks, |found, expected| found == expected)
}

/// For a block-scaled sum. With up to 64 ranks its error is about a half at most, while a missing
/// or doubled contribution changes an element by 1 or more, and most by thousands.
pub(crate) fn check_rounded<T: Value>(data: &[T], call: u32, ranks: usize) -> Result<(), Error> {
    let (low, high) = (T::from_integer(-1), T::from_integer(1));
    compare(data, call, ranks, |found, expected| {
        (low < found - expected) & (found - expected < high)
    })
}

fn compare<T: Value>(
    data: &[T],
    call: u32,
    ranks: usize,
    agree: impl Fn(T, T) -> bool,
) -> Result<(), Error> {
    let expected = |index| value::<T>(ranks * (ranks + 1) / 2, call, index);
    let is_wrong = |&(index, found): &(usize, &T)| !agree(*found, expected(index));
    // A pass with no early exit is vectorised. The search runs only after a failure.
    let any_wrong = data
        .iter()
        .enumerate()
        .fold(false, |any, pair| any | is_wrong(&pair));
    match any_wrong
        .then(|| data.iter().enumerate().find(is_wrong))
        .flatten()
    {
        None => Ok(()),
        Some((index, found)) => Err(Error::WrongSum(format!(
            "element {index} of {} in call {call} is {found}, not {}",
            data.len(),
            expected(index)
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(ranks: impl Iterator<Item = usize>, call: u32) -> Vec<f32> {
        let (mut sum, mut part) = (vec![0.0; 5000], vec![0.0f32; 5000]);
        for rank in ranks {
            fill(&mut part, call, rank);
            sum.iter_mut()
                .zip(&part)
                .for_each(|(sum, part)| *sum += part);
        }
        sum
    }

    #[test]
    fn float_sums_of_64_ranks_pass_in_either_order() {
        check(&sum(0..64, 7), 7, 64).unwrap();
        check(&sum((0..64).rev(), 7), 7, 64).unwrap();
    }

    #[test]
    fn stale_shifted_partial_and_doubled_sums_are_caught() {
        let mut shifted = sum(0..4, 7);
        shifted[720..1440].rotate_left(360);
        let doubled = sum([0, 1, 1, 3].into_iter(), 7);
        for wrong in [sum(0..4, 6), shifted, sum(1..4, 7), doubled] {
            assert!(matches!(check(&wrong, 7, 4), Err(Error::WrongSum(_))));
            assert!(check_rounded(&wrong, 7, 4).is_err());
        }
    }
}
