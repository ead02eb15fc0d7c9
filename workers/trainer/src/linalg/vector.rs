//! Loops over slices of `f64` that give the same bits on every machine, and ranges to cut them by.

use std::ops::Range;

const LANES: usize = 8;

/// The products of two slices of one length, summed in lanes that fill vectors; and those of the
/// values after the last whole vector.
#[inline(always)]
fn lane_products<T: Copy + Into<f64>>(
    first: &[f64],
    second: &[T],
) -> ([f64; LANES], impl Iterator<Item = f64>) {
    let (first, first_rest) = first.as_chunks::<LANES>();
    let (second, second_rest) = second.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for (first, second) in first.iter().zip(second) {
        for lane in 0..LANES {
            sums[lane] += first[lane] * second[lane].into();
        }
    }
    (
        sums,
        first_rest
            .iter()
            .zip(second_rest)
            .map(|(a, &b)| a * b.into()),
    )
}

/// The dot product in the order of training: the last products are added to the total.
#[inline(always)]
pub(crate) fn dot(first: &[f64], second: &[f64]) -> f64 {
    let (sums, rest) = lane_products(first, second);
    sums.into_iter().chain(rest).sum()
}

/// The dot product in the order of prediction: the last products are added to the lanes.
pub(crate) fn dot_in_lanes(first: &[f64], second: &[impl Copy + Into<f64>]) -> f64 {
    let (mut sums, rest) = lane_products(first, second);
    sums.iter_mut()
        .zip(rest)
        .for_each(|(sum, product)| *sum += product);
    sums.iter().sum()
}

#[inline(always)]
pub(crate) fn add_multiple(sums: &mut [f64], factor: f64, terms: &[f64]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += factor * term;
    }
}

/// `0..length` in pieces of `most`, of which the last may be shorter.
#[inline(always)]
pub(crate) fn cut(length: usize, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let starts = (0..length).step_by(most);
    starts.map(move |start| start..length.min(start + most))
}
