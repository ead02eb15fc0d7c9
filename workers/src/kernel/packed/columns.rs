//! What the codes of each column come to once they are centred and scaled, and the floating-point
//! passes over rows of codes, which run only after a reconditioning.

use std::ops::Range;

use wiresum_data::PackedMatrix;

use super::integers::{Line, TILE, WORDS};
use crate::Error;
use crate::kernel::simd::{MAX_LANES, Vector, prefetch};
use crate::kernel::table::{Moments, ORIGIN, SCALE, Table};
use crate::kernel::{Products, Sample};
use crate::memory::filled;

/// Rows whose moments are summed in `f32` before they are added to those in `f64`.
const MOMENT_ROWS: usize = 32;
/// How many lines ahead a row is fetched.
const LEAD: usize = 8;

/// A centred value is `step × (code − pivot) + rest`. Each plane is as long as a padded row.
pub(super) struct Columns {
    pub steps: Vec<f32>,
    /// The code that is nearest to the column's origin.
    pub pivots: Vec<f32>,
    pub rests: Vec<f32>,
    /// A centred and scaled value is `slope × code + intercept`.
    slopes: Vec<f32>,
    intercepts: Vec<f32>,
}

impl Columns {
    pub(super) fn new(matrix: &PackedMatrix) -> Result<Self, Error> {
        let plane = || filled(matrix.row_lines() * matrix.line_columns(), 0.0);
        Ok(Self {
            steps: plane()?,
            pivots: plane()?,
            rests: plane()?,
            slopes: plane()?,
            intercepts: plane()?,
        })
    }

    pub(super) fn bytes(&self) -> usize {
        5 * size_of_val(&*self.steps)
    }

    /// Takes over the table's origins and scales.
    pub(super) fn follow(&mut self, matrix: &PackedMatrix, table: &Table) {
        for (column, grid) in matrix.grids().iter().enumerate() {
            let origin = f64::from(table.get(column, ORIGIN));
            let scale = f64::from(table.get(column, SCALE));
            let pivot = match grid.step > 0.0 {
                true => ((origin - grid.low) / grid.step + 0.5) as u8,
                false => 0,
            };
            self.steps[column] = grid.step as f32;
            self.pivots[column] = pivot.into();
            self.rests[column] = (grid.value(pivot) - origin) as f32;
            self.slopes[column] = (grid.step * scale) as f32;
            self.intercepts[column] = ((grid.low - origin) * scale) as f32;
        }
    }

    /// Calls `visit` with some rows' centred and scaled values, a vector of columns at a time.
    #[inline(always)]
    fn scan<V: Vector, const ROWS: usize>(
        &self,
        matrix: &PackedMatrix,
        rows: [&[Line]; ROWS],
        mut visit: impl FnMut([V; ROWS]),
    ) {
        let width = matrix.width();
        for line in 0..matrix.row_lines() {
            for row in rows {
                prefetch(row.as_ptr().wrapping_add(line + LEAD));
            }
            for (field, first) in fields(matrix, line) {
                for word in (0..WORDS / V::LANES).map(|part| part * V::LANES) {
                    let slope = load::<V>(&self.slopes, first + word);
                    let intercept = load::<V>(&self.intercepts, first + word);
                    let mut values = [slope; ROWS];
                    for (value, row) in values.iter_mut().zip(rows) {
                        let codes = codes::<V>(&row[line], word, field, width);
                        *value = codes.mul_add(slope, intercept);
                    }
                    visit(values);
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn norms<V: Vector>(
        &self,
        matrix: &PackedMatrix,
        rows: [&[Line]; TILE],
    ) -> [f32; TILE] {
        let mut sums = [V::splat(0.0); TILE];
        self.scan::<V, TILE>(
            matrix,
            rows,
            #[inline(always)]
            |values| {
                for (sum, value) in sums.iter_mut().zip(values) {
                    *sum = value.mul_add(value, *sum);
                }
            },
        );
        [sums[0].sum(), sums[1].sum(), sums[2].sum(), sums[3].sum()]
    }

    #[inline(always)]
    pub(super) fn products<V: Vector>(&self, matrix: &PackedMatrix, rows: [u32; 2]) -> Products {
        let [mut firsts, mut seconds, mut cross] = [V::splat(0.0); 3];
        self.scan::<V, 2>(
            matrix,
            rows.map(|row| matrix.row(row as usize)),
            #[inline(always)]
            |[first, second]| {
                firsts = first.mul_add(first, firsts);
                seconds = second.mul_add(second, seconds);
                cross = first.mul_add(second, cross);
            },
        );
        [firsts.sum(), seconds.sum(), cross.sum()].map(f64::from)
    }

    /// The moments about the origins. They are summed in codes, whose size is known.
    #[inline(always)]
    pub(super) fn moments<V: Vector>(&self, matrix: &PackedMatrix, sample: &Sample<'_>) -> Moments {
        let mut moments = Moments::new(self.steps.len(), sample.weights);
        let weights = sample.weights.chunks(MOMENT_ROWS);
        for (numbers, weights) in sample.rows.chunks(MOMENT_ROWS).zip(weights) {
            let mut rows = [&[][..]; MOMENT_ROWS];
            for (row, &number) in rows.iter_mut().zip(numbers) {
                *row = matrix.row(number as usize);
            }
            for line in 0..matrix.row_lines() {
                for row in &rows[..weights.len()] {
                    prefetch(row.as_ptr().wrapping_add(line + 2));
                }
                self.add_line::<V>(matrix, (&rows, weights), line, &mut moments);
            }
        }
        moments.second.truncate(matrix.columns());
        for (column, grid) in matrix.grids().iter().enumerate() {
            let (first, rest) = (
                grid.step * moments.first[column],
                f64::from(self.rests[column]),
            );
            moments.first[column] = first + moments.mass * rest;
            moments.second[column] *= grid.step * grid.step;
            moments.second[column] += rest * (2.0 * first + moments.mass * rest);
        }
        moments
    }

    #[inline(always)]
    fn add_line<V: Vector>(
        &self,
        matrix: &PackedMatrix,
        (rows, weights): (&[&[Line]], &[f32]),
        line: usize,
        moments: &mut Moments,
    ) {
        let width = matrix.width();
        for (field, first) in fields(matrix, line) {
            for word in (0..WORDS / V::LANES).map(|part| part * V::LANES) {
                let pivot = load::<V>(&self.pivots, first + word);
                let [mut sum, mut squares] = [V::splat(0.0); 2];
                for (row, &weight) in rows.iter().zip(weights) {
                    let distance = codes::<V>(&row[line], word, field, width).sub(pivot);
                    let weighted = distance.mul(V::splat(weight));
                    sum = sum.add(weighted);
                    squares = weighted.mul_add(distance, squares);
                }
                for (totals, sum) in [(&mut moments.first, sum), (&mut moments.second, squares)] {
                    let mut lanes = [0.0; MAX_LANES];
                    store(sum, &mut lanes, 0);
                    for (total, lane) in totals[first + word..][..V::LANES].iter_mut().zip(lanes) {
                        *total += f64::from(lane);
                    }
                }
            }
        }
    }
}

/// The fields of a line's words, each with its first column.
#[inline(always)]
fn fields(matrix: &PackedMatrix, line: usize) -> impl Iterator<Item = (usize, usize)> {
    let columns = matrix.line_columns();
    (0..columns / WORDS).map(move |field| (field, line * columns + field * WORDS))
}

/// One field of a vector's worth of words, from `word` on.
#[inline(always)]
fn codes<V: Vector>(line: &Line, word: usize, field: usize, width: usize) -> V {
    let (shift, mask) = ((field * width) & 15, (1 << width) - 1);
    let mut codes = [0.0; MAX_LANES];
    for (code, &word) in codes.iter_mut().zip(&line[word..][..V::LANES]) {
        *code = (i32::from(word) >> shift & mask) as f32;
    }
    load(&codes, 0)
}

/// The first column of each vector in a span of whole vectors.
#[inline(always)]
pub(super) fn vectors<V: Vector>(span: &Range<usize>) -> impl Iterator<Item = usize> {
    (0..span.len() / V::LANES).map(|vector| vector * V::LANES)
}

#[inline(always)]
pub(super) fn load<V: Vector>(values: &[f32], at: usize) -> V {
    // SAFETY: the slice holds a vector.
    unsafe { V::load(values[at..at + V::LANES].as_ptr()) }
}

#[inline(always)]
pub(super) fn store<V: Vector>(vector: V, values: &mut [f32], at: usize) {
    // SAFETY: the slice holds a vector.
    unsafe { vector.store(values[at..at + V::LANES].as_mut_ptr()) }
}
