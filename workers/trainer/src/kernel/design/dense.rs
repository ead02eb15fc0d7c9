//! The products with a dense or packed shard. A few rows at a time are widened to `f64` in the
//! first cache, and multiplied there with the numbers of each output.

// One index walks several arrays in step, in the form that the compiler vectorises.
#![allow(clippy::needless_range_loop)]

use std::ops::Range;

use wiresum_data::{DenseMatrix, LANES as LINE, Matrix};

use super::matrix::{DesignMatrix, GROUP, Power};
use crate::Error;
use crate::kernel::simd::prefetch;
use crate::linalg::cut;
use crate::memory::filled;

const ROWS: usize = 4;
const STRIP: usize = 256;
const LANES: usize = 4;

#[repr(C, align(64))]
struct Tile([[f64; STRIP]; ROWS]);

struct Tiles<'a> {
    design: &'a DesignMatrix<'a>,
    power: Power,
    /// The columns, with padding of zeros.
    width: usize,
    /// Of a packed shard: each column's value of code 0, and its step.
    grids: [Vec<f64>; 2],
    tile: Tile,
}

impl<'a> Tiles<'a> {
    #[inline(always)]
    fn new(design: &'a DesignMatrix<'a>, power: Power) -> Result<Self, Error> {
        let (mut width, mut grids) = (design.columns.next_multiple_of(LANES), [vec![], vec![]]);
        if let Matrix::Packed(packed) = &design.shard.matrix {
            width = width.next_multiple_of(GROUP);
            grids = [filled(width, 0.0)?, filled(width, 0.0)?];
            for (column, grid) in packed.grids().iter().enumerate() {
                (grids[0][column], grids[1][column]) = (grid.low, grid.step);
            }
        }
        Ok(Self {
            design,
            power,
            width,
            grids,
            tile: Tile([[0.0; STRIP]; ROWS]),
        })
    }

    /// The rows and columns of each tile.
    #[inline(always)]
    fn places(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> + use<> {
        let strips = cut(self.width, STRIP);
        cut(self.design.rows(), ROWS)
            .flat_map(move |rows| strips.clone().map(move |strip| (rows.clone(), strip)))
    }

    /// The shard, if its floats are the values as they stand and each is used only once. Widening
    /// them on the way then keeps up with memory.
    #[inline(always)]
    fn plain(&self) -> Option<&'a DenseMatrix> {
        let DesignMatrix {
            shard,
            origins,
            outputs,
            ..
        } = self.design;
        let is_plain = shard.remainders.is_none() && origins.is_empty();
        match &shard.matrix {
            Matrix::Dense(dense) if is_plain && (*outputs, self.power) == (1, Power::Plain) => {
                Some(dense)
            }
            _ => None,
        }
    }

    /// Lines of the tile beyond `rows` keep what they had.
    #[inline(always)]
    fn load(&mut self, rows: Range<usize>, strip: Range<usize>) {
        let DesignMatrix { shard, origins, .. } = self.design;
        for (row, line) in rows.zip(&mut self.tile.0) {
            let line = &mut line[..strip.len()];
            match &shard.matrix {
                Matrix::Dense(dense) => {
                    let start = row * dense.stride() + strip.start;
                    let values = &dense.values()[start..];
                    for ahead in (0..line.len()).step_by(LINE) {
                        prefetch(values.as_ptr().wrapping_add(ROWS * dense.stride() + ahead));
                    }
                    combine(line, values, |_, value| value.into());
                    if let Some(remainders) = &shard.remainders {
                        combine(line, &remainders[start..], |sum, low| sum + f64::from(low));
                    }
                }
                Matrix::Packed(packed) => {
                    let (lines, per_line) = (packed.row(row), packed.line_columns());
                    let mask = (1 << packed.width()) - 1;
                    for (group, values) in line.as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
                        let first = strip.start + group * GROUP;
                        let words = &lines[first >> per_line.ilog2()];
                        let shift = (first & (per_line - 1)) / GROUP * packed.width();
                        let [lows, steps] = &self.grids;
                        let (lows, steps) = (&lows[first..][..GROUP], &steps[first..][..GROUP]);
                        for at in 0..GROUP {
                            let code = (i32::from(words[at]) >> shift) & mask;
                            values[at] = lows[at] + f64::from(code) * steps[at];
                        }
                    }
                }
                Matrix::Sparse(_) => unreachable!("a sparse shard has products of its own"),
            }
            if !origins.is_empty() {
                combine(line, &origins[strip.start..], |value, from| value - from);
            }
            if self.power == Power::Squared {
                line.iter_mut().for_each(|value| *value *= *value);
            }
        }
    }
}

impl Tile {
    #[inline(always)]
    fn lines(&self) -> [&[f64]; ROWS] {
        let [a, b, c, d] = &self.0;
        [a, b, c, d]
    }
}

/// The rows from `first` on. The last stands in for those beyond it.
#[inline(always)]
fn lines_of(matrix: &DenseMatrix, first: usize) -> [&[f32]; ROWS] {
    std::array::from_fn(|row| matrix.padded_row((first + row).min(matrix.rows() - 1)))
}

/// Adds to the sums each line times its factor.
#[inline(always)]
fn add_lines<T: Copy + Into<f64>>(sums: &mut [f64], lines: [&[T]; ROWS], by: [f64; ROWS]) {
    let length = sums.len();
    let [a, b, c, d] = lines;
    let (a, b, c, d) = (&a[..length], &b[..length], &c[..length], &d[..length]);
    for at in 0..length {
        let (first, second) = (by[0] * a[at].into(), by[1] * b[at].into());
        sums[at] += (first + second) + (by[2] * c[at].into() + by[3] * d[at].into());
    }
}

#[inline(always)]
fn combine<T: Copy>(values: &mut [f64], others: &[T], rule: impl Fn(f64, T) -> f64) {
    for (value, &other) in values.iter_mut().zip(others) {
        *value = rule(*value, other);
    }
}

/// The dot product of each line with each of the planes, which are equally long.
#[inline(always)]
fn dots<T: Copy + Into<f64>, const N: usize>(
    lines: [&[T]; ROWS],
    planes: [&[f64]; N],
) -> [[f64; N]; ROWS] {
    let steps = planes[0].len() / LANES;
    let lines = lines.map(|line| &line.as_chunks::<LANES>().0[..steps]);
    let planes = planes.map(|plane| &plane.as_chunks::<LANES>().0[..steps]);
    let mut sums = [[[0.0; LANES]; N]; ROWS];
    for step in 0..steps {
        for row in 0..ROWS {
            let values = lines[row][step];
            for plane in 0..N {
                for lane in 0..LANES {
                    sums[row][plane][lane] += values[lane].into() * planes[plane][step][lane];
                }
            }
        }
    }
    // Hiding the sums keeps the compiler from vectorising across the rows instead.
    let sums = std::hint::black_box(sums);
    let mut totals = [[0.0; N]; ROWS];
    for row in 0..ROWS {
        for plane in 0..N {
            let [a, b, c, d] = sums[row][plane];
            totals[row][plane] = (a + b) + (c + d);
        }
    }
    totals
}

#[inline(always)]
pub(super) fn forward(
    design: &DesignMatrix<'_>,
    power: Power,
    of_columns: &[f64],
    of_rows: &mut [f64],
) -> Result<(), Error> {
    let (outputs, mut tiles) = (design.outputs, Tiles::new(design, power)?);
    let width = tiles.width;
    let mut planes = filled(outputs * width, 0.0)?;
    for (column, numbers) in of_columns.chunks_exact(outputs).enumerate() {
        for (output, &number) in numbers.iter().enumerate() {
            planes[output * width + column] = number;
        }
    }
    if let Some(matrix) = tiles.plain() {
        for (number, sums) in of_rows.chunks_mut(ROWS).enumerate() {
            let totals = dots(lines_of(matrix, number * ROWS), [&planes]);
            sums.copy_from_slice(&totals.as_flattened()[..sums.len()]);
        }
        return Ok(());
    }
    for (rows, strip) in tiles.places() {
        tiles.load(rows.clone(), strip.clone());
        let plane = |output: usize| &planes[output * width..][strip.clone()];
        for first in (0..outputs - 1).step_by(2) {
            let totals = dots(tiles.tile.lines(), [plane(first), plane(first + 1)]);
            for (row, totals) in rows.clone().zip(totals) {
                of_rows[row * outputs + first] += totals[0];
                of_rows[row * outputs + first + 1] += totals[1];
            }
        }
        if outputs % 2 == 1 {
            for (row, [total]) in rows.zip(dots(tiles.tile.lines(), [plane(outputs - 1)])) {
                of_rows[row * outputs + outputs - 1] += total;
            }
        }
    }
    Ok(())
}

#[inline(always)]
pub(super) fn backward(
    design: &DesignMatrix<'_>,
    power: Power,
    of_rows: &[f64],
    of_columns: &mut [f64],
) -> Result<(), Error> {
    let (outputs, mut tiles) = (design.outputs, Tiles::new(design, power)?);
    let width = tiles.width;
    if let Some(matrix) = tiles.plain() {
        for (number, terms) in of_rows.chunks(ROWS).enumerate() {
            let by = std::array::from_fn(|row| terms.get(row).copied().unwrap_or(0.0));
            add_lines(of_columns, lines_of(matrix, number * ROWS), by);
        }
        return Ok(());
    }
    let mut planes = filled(outputs * width, 0.0)?;
    for (rows, strip) in tiles.places() {
        tiles.load(rows.clone(), strip.clone());
        for output in 0..outputs {
            let mut by = [0.0; ROWS];
            for (factor, row) in by.iter_mut().zip(rows.clone()) {
                *factor = of_rows[row * outputs + output];
            }
            let sums = &mut planes[output * width..][strip.clone()];
            add_lines(sums, tiles.tile.lines(), by);
        }
    }
    for (column, numbers) in of_columns.chunks_exact_mut(outputs).enumerate() {
        for (output, number) in numbers.iter_mut().enumerate() {
            *number = planes[output * width + column];
        }
    }
    Ok(())
}
