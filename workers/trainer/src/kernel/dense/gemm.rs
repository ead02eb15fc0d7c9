//! The dense kernel's inner loops for several outputs, where arithmetic is the limit and not
//! memory.
//!
//! Both are matrix products that keep up to twelve sums in registers, so that each value loaded is
//! used several times. That many fit beside their operands in the sixteen registers of AVX2.

use std::ops::Range;

use wiresum_data::{DenseMatrix, LANES as LINE};

use super::gemv::TILE;
use crate::kernel::simd::{Vector, prefetch};
use crate::kernel::traits::Partials;
use crate::kernel::weight_table::*;

/// The most planes of weights in a forward block.
const PLANES: usize = 3;
/// The most outputs in a backward block.
const OUTPUTS: usize = 5;
/// The most rows in a backward block.
const ROWS: usize = 16;
/// The most columns taken at a time, so that a tile of rows stays in the first cache, and their
/// weights in the second.
const STRIP: usize = 1024;

/// Adds the rows' scores for every output to `out`. The rows after them are prefetched.
#[inline(always)]
pub(super) fn add_scores<V: Vector, const CENTRE: bool>(
    matrix: &DenseMatrix,
    table: &WeightTable,
    upcoming: &[u32],
    out: &mut Partials<'_>,
) {
    let (outputs, count) = (table.outputs, out.norms.len());
    for strip in strips(matrix) {
        let plane = |field: usize| &table.values()[field * table.field_stride..][strip.clone()];
        let row = |place: usize| &matrix.padded_row(upcoming[place] as usize)[strip.clone()];
        // Each output's live weights, then its snapshot.
        let weights = |number: usize| plane(field(number / 2, [LIVE, SNAPSHOT][number % 2]));
        for first in (0..count).step_by(TILE) {
            let rows = [0, 1, 2, 3].map(|place| row((first + place).min(count - 1)));
            for (turn, at) in (0..2 * outputs).step_by(PLANES).enumerate() {
                let ahead = row((first + TILE + turn % TILE).min(upcoming.len() - 1)).as_ptr();
                macro_rules! block {
                    ($($plane:literal),*) => {{
                        let planes = [$(weights(at + $plane)),*];
                        let totals = forward::<V, CENTRE, _>(rows, plane(ORIGIN), planes, ahead);
                        for (place, totals) in (first..count).zip(totals) {
                            for (number, total) in (at..).zip(totals) {
                                let scores = [&mut *out.live, &mut *out.snapshot];
                                scores[number % 2][place * outputs + number / 2] += total;
                            }
                        }
                    }};
                }
                match 2 * outputs - at {
                    1 => block!(0),
                    2 => block!(0, 1),
                    _ => block!(0, 1, 2),
                }
            }
        }
    }
}

/// Adds the rows times their changes to the batch's gradient of every output.
#[inline(always)]
pub(super) fn add_gradients<V: Vector, const CENTRE: bool>(
    matrix: &DenseMatrix,
    table: &mut WeightTable,
    rows: &[u32],
    changes: &[f32],
) {
    let (outputs, plane) = (table.outputs, table.field_stride);
    let (head, tail) = table.values_mut().split_at_mut(field(0, 0) * plane);
    let plane_step = (field(1, 0) - field(0, 0)) * plane;
    for strip in strips(matrix) {
        let origins = &head[ORIGIN * plane..][strip.clone()];
        for (numbers, changes) in rows.chunks(ROWS).zip(changes.chunks(ROWS * outputs)) {
            let mut rows = [origins; ROWS];
            for (row, &number) in rows.iter_mut().zip(numbers) {
                *row = &matrix.padded_row(number as usize)[strip.clone()];
            }
            let rows = &rows[..numbers.len()];
            for at in (0..outputs).step_by(OUTPUTS) {
                let changes = (&changes[at..], outputs);
                let start = at * plane_step + BATCH_GRADIENT * plane + strip.start;
                let gradients = (&mut tail[start..], plane_step);
                match outputs - at {
                    1 => backward::<V, CENTRE, 1>(rows, origins, changes, gradients),
                    2 => backward::<V, CENTRE, 2>(rows, origins, changes, gradients),
                    3 => backward::<V, CENTRE, 3>(rows, origins, changes, gradients),
                    4 => backward::<V, CENTRE, 4>(rows, origins, changes, gradients),
                    _ => backward::<V, CENTRE, OUTPUTS>(rows, origins, changes, gradients),
                }
            }
        }
    }
}

/// Cuts the columns into even strips of whole lines.
#[inline(always)]
fn strips(matrix: &DenseMatrix) -> impl Iterator<Item = Range<usize>> + use<> {
    let lines = matrix.stride() / LINE;
    let count = matrix.stride().div_ceil(STRIP);
    (0..count).map(move |strip| strip * lines / count * LINE..(strip + 1) * lines / count * LINE)
}

/// The dot product of each row, less the origins if `CENTRE`, with each plane. All are as long as
/// the origins, a number of whole lines. As many values are prefetched from `ahead`.
#[inline(always)]
fn forward<V: Vector, const CENTRE: bool, const N: usize>(
    rows: [&[f32]; TILE],
    origins: &[f32],
    planes: [&[f32]; N],
    ahead: *const f32,
) -> [[f32; N]; TILE] {
    let width = origins.len();
    assert!(rows.iter().chain(&planes).all(|all| all.len() >= width));
    let mut sums = [[V::splat(0.0); N]; TILE];
    for line in 0..width / LINE {
        let start = line.wrapping_mul(LINE);
        prefetch(ahead.wrapping_add(start));
        for part in 0..LINE / V::LANES {
            let column = start | (part * V::LANES);
            // SAFETY: the vector lies within `width`, and no slice is shorter.
            unsafe {
                let mut weights = [V::splat(0.0); N];
                for plane in 0..N {
                    weights[plane] = V::load(planes[plane].as_ptr().add(column));
                }
                for row in 0..TILE {
                    let mut value = V::load(rows[row].as_ptr().add(column));
                    if CENTRE {
                        value = value.sub(V::load(origins.as_ptr().add(column)));
                    }
                    for plane in 0..N {
                        sums[row][plane] = value.mul_add(weights[plane], sums[row][plane]);
                    }
                }
            }
        }
    }
    let mut totals = [[0.0; N]; TILE];
    for row in 0..TILE {
        for plane in 0..N {
            totals[row][plane] = sums[row][plane].sum();
        }
    }
    totals
}

/// Adds each row, less the origins if `CENTRE`, times its `N` changes to `N` planes of gradients.
/// The planes lie `plane_step` apart, and the rows' changes `change_step`.
#[inline(always)]
fn backward<V: Vector, const CENTRE: bool, const N: usize>(
    rows: &[&[f32]],
    origins: &[f32],
    (changes, change_step): (&[f32], usize),
    (gradients, plane_step): (&mut [f32], usize),
) {
    let width = origins.len();
    assert!(width.is_multiple_of(LINE) && rows.iter().all(|row| row.len() >= width));
    assert!(changes.len() >= rows.len().saturating_sub(1) * change_step + N);
    assert!(gradients.len() >= (N - 1) * plane_step + width);
    let mut planes = [gradients.as_mut_ptr(); N];
    for (output, plane) in planes.iter_mut().enumerate() {
        *plane = plane.wrapping_add(output * plane_step);
    }
    // Two vectors at a time, or one where that is a whole line.
    let parts = (LINE / V::LANES).min(2);
    for start in (0..width).step_by(parts * V::LANES) {
        let columns = [start, start | ((parts - 1) * V::LANES)];
        // SAFETY: the vectors lie within `width`, and the lengths were checked above.
        unsafe {
            let mut sums = [[V::splat(0.0); 2]; N];
            for output in 0..N {
                for part in 0..parts {
                    sums[output][part] = V::load(planes[output].add(columns[part]));
                }
            }
            let mut changes = changes.as_ptr();
            for row in rows {
                let mut values = [V::splat(0.0); 2];
                for part in 0..parts {
                    values[part] = V::load(row.as_ptr().add(columns[part]));
                    if CENTRE {
                        let origin = V::load(origins.as_ptr().add(columns[part]));
                        values[part] = values[part].sub(origin);
                    }
                }
                for (output, sums) in sums.iter_mut().enumerate() {
                    let change = V::splat(*changes.add(output));
                    for part in 0..parts {
                        sums[part] = values[part].mul_add(change, sums[part]);
                    }
                }
                changes = changes.wrapping_add(change_step);
            }
            for output in 0..N {
                for part in 0..parts {
                    sums[output][part].store(planes[output].add(columns[part]));
                }
            }
        }
    }
}
