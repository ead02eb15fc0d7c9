//! What the codes of each column come to once they are centred and scaled, and the floating-point
//! passes over rows of codes, which run only after a reconditioning.

use std::hint::black_box;
use std::ops::Range;

use wiresum_data::PackedMatrix;

use super::aligned::Aligned;
use super::scalar::{Line, TILE, WORDS};
use crate::Error;
use crate::kernel::simd::{MAX_LANES, Vector, prefetch};
use crate::kernel::traits::Products;
use crate::kernel::weight_table::*;

/// Rows whose moments are summed in `f32` before they are added to those in `f64`.
const MOMENT_ROWS: usize = 32;

/// A centred value is `step × (code − pivot) + rest`. Each plane is as long as a padded row.
pub(super) struct Columns {
    pub steps: Aligned<f32>,
    /// The code that is nearest to the column's origin.
    pub pivots: Aligned<f32>,
    pub rests: Aligned<f32>,
    /// A centred and scaled value is `slope × code × place + intercept`.
    slopes: Aligned<f32>,
    intercepts: Aligned<f32>,
}

impl Columns {
    pub(super) fn new(matrix: &PackedMatrix) -> Result<Self, Error> {
        let plane = || Aligned::zeros(matrix.row_lines() * matrix.line_columns());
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
    pub(super) fn follow(&mut self, matrix: &PackedMatrix, table: &WeightTable) {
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
            self.slopes[column] = (grid.step * scale / place(matrix, column)) as f32;
            self.intercepts[column] = ((grid.low - origin) * scale) as f32;
        }
    }

    /// Calls `visit` with some rows' centred and scaled values, a vector of columns at a time.
    #[inline(always)]
    fn scan<V: Vector, const ROWS: usize>(
        &self,
        matrix: &PackedMatrix,
        rows: [&[Line]; ROWS],
        visit: impl FnMut([V; ROWS]),
    ) {
        match matrix.width() {
            1 => self.scan_fields::<V, ROWS, 16>(rows, visit),
            2 => self.scan_fields::<V, ROWS, 8>(rows, visit),
            4 => self.scan_fields::<V, ROWS, 4>(rows, visit),
            _ => self.scan_fields::<V, ROWS, 2>(rows, visit),
        }
    }

    #[inline(always)]
    fn scan_fields<V: Vector, const ROWS: usize, const FIELDS: usize>(
        &self,
        rows: [&[Line]; ROWS],
        mut visit: impl FnMut([V; ROWS]),
    ) {
        let [slopes, intercepts] = [&self.slopes, &self.intercepts]
            .map(|plane| plane.as_chunks::<WORDS>().0.as_chunks::<FIELDS>().0);
        let rows = rows.map(|row| &row[..slopes.len()]);
        // Given constants, the compiler would mask first and widen each field by itself.
        let masks: [i32; FIELDS] = black_box(std::array::from_fn(|field| mask(field, 16 / FIELDS)));
        for (line, (slopes, intercepts)) in slopes.iter().zip(intercepts).enumerate() {
            for word in (0..WORDS / V::LANES).map(|part| part * V::LANES) {
                for field in 0..FIELDS {
                    let slope = load::<V>(&slopes[field], word);
                    let intercept = load::<V>(&intercepts[field], word);
                    let mut values = [slope; ROWS];
                    for (value, row) in values.iter_mut().zip(rows) {
                        let codes = in_place::<V>(&row[line], word, masks[field]);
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
    pub(super) fn moments<V: Vector>(
        &self,
        matrix: &PackedMatrix,
        sample: &CurvatureSample<'_>,
    ) -> Moments {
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
            let step = grid.step / place(matrix, column);
            let (first, rest) = (step * moments.first[column], f64::from(self.rests[column]));
            moments.first[column] = first + moments.mass * rest;
            moments.second[column] *= step * step;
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
        let (width, columns) = (matrix.width(), matrix.line_columns());
        for field in 0..columns / WORDS {
            let (first, place) = (line * columns + field * WORDS, place(matrix, field * WORDS));
            let mut pivots = [V::splat(0.0); WORDS / 4];
            let mut sums = [[V::splat(0.0); 2]; WORDS / 4];
            for (part, pivot) in pivots[..WORDS / V::LANES].iter_mut().enumerate() {
                *pivot =
                    load::<V>(&self.pivots, first + part * V::LANES).mul(V::splat(place as f32));
            }
            for (row, &weight) in rows.iter().zip(weights) {
                for (part, [sum, squares]) in sums[..WORDS / V::LANES].iter_mut().enumerate() {
                    let codes = in_place::<V>(&row[line], part * V::LANES, mask(field, width));
                    let distance = codes.sub(pivots[part]);
                    *sum = distance.mul_add(V::splat(weight), *sum);
                    *squares = distance.mul(distance).mul_add(V::splat(weight), *squares);
                }
            }
            for (which, totals) in [&mut moments.first, &mut moments.second]
                .into_iter()
                .enumerate()
            {
                let mut lanes = [0.0; WORDS];
                for (part, sums) in sums[..WORDS / V::LANES].iter().enumerate() {
                    store(sums[which], &mut lanes, part * V::LANES);
                }
                for (total, lane) in totals[first..][..WORDS].iter_mut().zip(lanes) {
                    *total += f64::from(lane);
                }
            }
        }
    }
}

/// What the lowest bit of a column's field is worth in its word.
#[inline(always)]
fn place(matrix: &PackedMatrix, column: usize) -> f64 {
    f64::from(1 << (column / WORDS * matrix.width() % 16))
}

#[inline(always)]
fn mask(field: usize, width: usize) -> i32 {
    ((1 << width) - 1) << (field * width)
}

/// One field of a vector's worth of words, from `word` on: each code times its [`place`].
#[inline(always)]
fn in_place<V: Vector>(line: &Line, word: usize, mask: i32) -> V {
    let mut codes = [0.0; MAX_LANES];
    for (code, &word) in codes.iter_mut().zip(&line[word..][..V::LANES]) {
        *code = (i32::from(word) & mask) as f32;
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
pub(super) fn floats<V: Vector>(integers: &[i32], at: usize) -> V {
    let mut lanes = [0.0; MAX_LANES];
    for (lane, &integer) in lanes.iter_mut().zip(&integers[at..at + V::LANES]) {
        *lane = integer as f32;
    }
    load(&lanes, 0)
}

#[inline(always)]
pub(super) fn store<V: Vector>(vector: V, values: &mut [f32], at: usize) {
    // SAFETY: the slice holds a vector.
    unsafe { vector.store(values[at..at + V::LANES].as_mut_ptr()) }
}
