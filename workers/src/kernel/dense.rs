//! The kernel for dense shards.
//!
//! Rows are taken four at a time, so that each weight is loaded once for all four. Both passes
//! prefetch half of the next micro-batch, which keeps memory busy while they work from the cache.

use wiresum_data::{DenseMatrix, LANES as LINE};

use super::simd::{Isa, Vector, prefetch, vectorised};
use super::step::Rule;
use super::table::*;
use super::{Curvature, Kernel, Partials, Sample, Step};
use crate::Error;

const TILE: usize = 4;

pub(crate) struct DenseKernel<'a> {
    matrix: &'a DenseMatrix,
    table: Table,
}

/// Four padded rows, and two to prefetch while they are read.
#[derive(Clone, Copy)]
struct Tile<'a> {
    rows: [&'a [f32]; TILE],
    ahead: [*const f32; TILE / 2],
}

impl<'a> Tile<'a> {
    /// A short tile repeats its last row, and one with nothing ahead prefetches itself.
    #[inline(always)]
    fn new(matrix: &'a DenseMatrix, rows: &[u32], ahead: impl Fn(usize) -> Option<u32>) -> Self {
        let row = |index: usize| rows[index.min(rows.len() - 1)];
        let padded = |row: u32| matrix.padded_row(row as usize);
        Self {
            rows: std::array::from_fn(|index| padded(row(index))),
            ahead: std::array::from_fn(|index| padded(ahead(index).unwrap_or(row(0))).as_ptr()),
        }
    }

    #[inline(always)]
    fn width(&self) -> usize {
        self.rows[0].len()
    }

    #[inline(always)]
    fn prefetch(&self, column: usize) {
        for row in self.ahead {
            prefetch(row.wrapping_add(column));
        }
    }
}

impl<'a> DenseKernel<'a> {
    pub(crate) fn new(isa: Isa, matrix: &'a DenseMatrix, outputs: usize) -> Result<Self, Error> {
        let mut table = Table::new(isa, Layout::Planes, matrix.columns(), None, outputs)?;
        for (column, &value) in matrix.row(0).iter().enumerate() {
            *table.at(column, ORIGIN) = value;
            table.centred.push(Centred {
                column: column as u32,
                centre: ORIGIN,
            });
        }
        Ok(Self { matrix, table })
    }

    /// One field of every column, as long as a padded row.
    #[inline(always)]
    fn plane(&self, field: usize) -> &[f32] {
        &self.table.values()[field * self.table.field_stride..][..self.matrix.stride()]
    }

    /// The live scores, snapshot scores and (if `FIRST`) norms of a tile for one output.
    #[inline(always)]
    fn forward_tile<V: Vector, const FIRST: bool>(
        &self,
        tile: Tile<'_>,
        output: usize,
    ) -> [[f32; 3]; TILE] {
        let origins = self.plane(ORIGIN).as_ptr();
        let scales = self.plane(SCALE).as_ptr();
        let lives = self.plane(field(output, LIVE)).as_ptr();
        let snapshots = self.plane(field(output, SNAPSHOT)).as_ptr();
        let mut sums = [[V::splat(0.0); 3]; TILE];
        for line in (0..tile.width()).step_by(LINE) {
            if FIRST {
                tile.prefetch(line);
            }
            for part in 0..LINE / V::LANES {
                let column = line | (part * V::LANES);
                // SAFETY: rows and planes are equally long, and made of whole lines.
                unsafe {
                    let origin = V::load(origins.add(column));
                    let live = V::load(lives.add(column));
                    let snapshot = V::load(snapshots.add(column));
                    for (row, sums) in tile.rows.iter().zip(&mut sums) {
                        let value = V::load(row.as_ptr().add(column)).sub(origin);
                        sums[0] = value.mul_add(live, sums[0]);
                        sums[1] = value.mul_add(snapshot, sums[1]);
                        if FIRST {
                            let scaled = value.mul(V::load(scales.add(column)));
                            sums[2] = scaled.mul_add(scaled, sums[2]);
                        }
                    }
                }
            }
        }
        let mut totals = [[0.0; 3]; TILE];
        for (total, sums) in totals.iter_mut().zip(sums) {
            *total = [
                sums[0].sum(),
                sums[1].sum(),
                if FIRST { sums[2].sum() } else { 0.0 },
            ];
        }
        totals
    }

    #[inline(always)]
    fn forward_with<V: Vector>(&self, rows: &[u32], next: &[u32], out: Partials<'_>) {
        let outputs = self.table.outputs;
        for (number, rows) in rows.chunks(TILE).enumerate() {
            let first = number * TILE;
            let tile = Tile::new(self.matrix, rows, |index| next.get(first + index).copied());
            for output in 0..outputs {
                let totals = match output {
                    0 => self.forward_tile::<V, true>(tile, output),
                    _ => self.forward_tile::<V, false>(tile, output),
                };
                for (row, [live, snapshot, norm]) in (first..).zip(&totals[..rows.len()]) {
                    out.live[row * outputs + output] = *live;
                    out.snapshot[row * outputs + output] = *snapshot;
                    if output == 0 {
                        out.norms[row] = *norm;
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn backward_tile<V: Vector, const FIRST: bool>(
        &mut self,
        tile: Tile<'_>,
        output: usize,
        changes: [f32; TILE],
    ) {
        let start = field(output, BATCH_GRADIENT) * self.table.field_stride;
        let (head, tail) = self.table.values_mut().split_at_mut(start);
        let origins = head[..tile.width()].as_ptr();
        let gradients = tail[..tile.width()].as_mut_ptr();
        for line in (0..tile.width()).step_by(LINE) {
            if FIRST {
                tile.prefetch(line);
            }
            for part in 0..LINE / V::LANES {
                let column = line | (part * V::LANES);
                // SAFETY: rows and planes are equally long, and made of whole lines.
                unsafe {
                    let origin = V::load(origins.add(column));
                    let mut gradient = V::load(gradients.add(column));
                    for (row, change) in tile.rows.iter().zip(changes) {
                        let value = V::load(row.as_ptr().add(column)).sub(origin);
                        gradient = value.mul_add(V::splat(change), gradient);
                    }
                    gradient.store(gradients.add(column));
                }
            }
        }
    }

    #[inline(always)]
    fn backward_with<V: Vector>(&mut self, rows: &[u32], next: &[u32], changes: &[f32]) {
        let outputs = self.table.outputs;
        for (number, (rows, changes)) in rows
            .chunks(TILE)
            .zip(changes.chunks(TILE * outputs))
            .enumerate()
        {
            let first = number * TILE + TILE / 2;
            let tile = Tile::new(self.matrix, rows, |index| next.get(first + index).copied());
            for output in 0..outputs {
                let changes = std::array::from_fn(|row| {
                    changes.get(row * outputs + output).copied().unwrap_or(0.0)
                });
                match output {
                    0 => self.backward_tile::<V, true>(tile, output, changes),
                    _ => self.backward_tile::<V, false>(tile, output, changes),
                }
            }
        }
    }

    #[inline(always)]
    fn step_with<V: Vector>(&mut self, step: &Step, rows: usize) {
        let (rule, span) = (Rule::<V>::new(step), V::splat(rows as f32));
        let plane = self.table.field_stride;
        let base = self.table.values_mut().as_mut_ptr();
        for output in 0..self.table.outputs {
            let [scale, live, batch, mean] = [
                SCALE,
                field(output, LIVE),
                field(output, BATCH_GRADIENT),
                field(output, MEAN_GRADIENT),
            ]
            .map(|field| base.wrapping_add(field * plane));
            for column in (0..self.matrix.stride()).step_by(V::LANES) {
                // SAFETY: each plane is at least as long as a padded row.
                unsafe {
                    let (live, batch, mean) =
                        (live.add(column), batch.add(column), mean.add(column));
                    let scale = V::load(scale.add(column));
                    let moved =
                        rule.apply(V::load(live), V::load(batch), V::load(mean), scale, span);
                    moved.0.store(live);
                    moved.1.store(mean);
                    V::splat(0.0).store(batch);
                }
            }
        }
    }

    /// In `f64`, because the first call knows nothing of the columns' sizes.
    #[inline(always)]
    fn moments(&self, sample: &Sample<'_>) -> Moments {
        let mut moments = Moments::new(self.matrix.stride(), sample.weights);
        let origins = self.plane(ORIGIN);
        for (rows, weights) in sample.rows.chunks(TILE).zip(sample.weights.chunks(TILE)) {
            let tile = Tile::new(self.matrix, rows, |_| None);
            let weights: [f64; TILE] =
                std::array::from_fn(|row| weights.get(row).map_or(0.0, |&weight| weight.into()));
            add_moments(
                tile.rows,
                weights,
                origins,
                &mut moments.first,
                &mut moments.second,
            );
        }
        moments.second.truncate(self.table.columns);
        moments
    }

    #[inline(always)]
    fn product_with<V: Vector>(&self, first: u32, second: u32) -> f64 {
        let [first, second] =
            [first, second].map(|row| self.matrix.padded_row(row as usize).as_ptr());
        let (origins, scales) = (self.plane(ORIGIN).as_ptr(), self.plane(SCALE).as_ptr());
        let mut sum = V::splat(0.0);
        for column in (0..self.matrix.stride()).step_by(V::LANES) {
            // SAFETY: rows and planes are equally long, and made of whole lines.
            unsafe {
                let (origin, scale) = (V::load(origins.add(column)), V::load(scales.add(column)));
                let first = V::load(first.add(column)).sub(origin).mul(scale);
                let second = V::load(second.add(column)).sub(origin).mul(scale);
                sum = first.mul_add(second, sum);
            }
        }
        sum.sum().into()
    }
}

#[inline(always)]
fn add_moments(
    rows: [&[f32]; TILE],
    weights: [f64; TILE],
    origins: &[f32],
    first: &mut [f64],
    second: &mut [f64],
) {
    let width = origins.len();
    let [a, b, c, d] = rows;
    let rows = [&a[..width], &b[..width], &c[..width], &d[..width]];
    let (first, second) = (&mut first[..width], &mut second[..width]);
    for column in 0..width {
        let (mut sum, mut squares) = (first[column], second[column]);
        for (row, weight) in rows.iter().zip(weights) {
            let distance = f64::from(row[column]) - f64::from(origins[column]);
            sum += weight * distance;
            squares += weight * distance * distance;
        }
        (first[column], second[column]) = (sum, squares);
    }
}

impl Kernel for DenseKernel<'_> {
    type Weights = Table;

    fn name(&self) -> String {
        format!("dense-{}", self.table.isa.name())
    }

    fn state_bytes(&self) -> usize {
        self.table.bytes()
    }

    fn weights(&mut self) -> &mut Table {
        &mut self.table
    }

    fn forward(&mut self, rows: &[u32], next: &[u32], _: &Step, out: Partials<'_>) {
        vectorised!(self.table.isa, V => { self.forward_with::<V>(rows, next, out) });
    }

    fn backward(&mut self, rows: &[u32], next: &[u32], changes: &[f32]) {
        vectorised!(self.table.isa, V => { self.backward_with::<V>(rows, next, changes) });
    }

    fn step(&mut self, step: &Step, rows: usize, _: &[f64]) {
        vectorised!(self.table.isa, V => { self.step_with::<V>(step, rows) });
    }

    fn recondition(&mut self, curvature: &Curvature<'_>) {
        let moments = vectorised!(self.table.isa, { self.moments(&curvature.few) });
        self.table.recondition(moments, curvature);
    }

    fn product(&self, first: u32, second: u32) -> f64 {
        vectorised!(self.table.isa, V => { self.product_with::<V>(first, second) })
    }
}
