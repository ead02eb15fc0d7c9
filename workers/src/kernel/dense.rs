//! The kernel for dense shards.
//!
//! It is bound by memory only if it does very little with each value. So a row's norm is kept from
//! one reconditioning to the next, and the centres are taken off the finished sums where that is
//! accurate enough.

use wiresum_data::DenseMatrix;

use super::simd::{Isa, Vector, prefetch, vectorised};
use super::step::Rule;
use super::table::*;
use super::tile::{Planes, TILE, Tile};
use super::{Curvature, Gradient, Kernel, Partials, Products, Sample, Step};
use crate::Error;
use crate::memory::filled;
use crate::visitor::Visitor;

/// If a column's centre is more deviations than this from zero, each value is centred.
const FAR_CENTRE: f64 = 8.0;
/// Marks a norm that is not known yet.
const UNKNOWN: f32 = -1.0;

pub(crate) struct DenseKernel<'a> {
    matrix: &'a DenseMatrix,
    table: Table,
    norms: Vec<f32>,
    centre_each_value: bool,
    /// What is still to be subtracted from each output's live and snapshot scores.
    offsets: Vec<[f32; 2]>,
    offsets_stale: bool,
}

impl<'a> DenseKernel<'a> {
    pub(crate) fn new(isa: Isa, matrix: &'a DenseMatrix, outputs: usize) -> Result<Self, Error> {
        let mut table = Table::new(isa, Layout::Planes, matrix.columns(), None, outputs)?;
        for column in 0..matrix.columns() {
            *table.at(column, ORIGIN) = matrix.values().get(column).copied().unwrap_or(0.0);
            table.centred.push(Centred {
                column: column as u32,
                centre: ORIGIN,
            });
        }
        Ok(Self {
            matrix,
            table,
            norms: filled(matrix.rows(), UNKNOWN)?,
            centre_each_value: true,
            offsets: vec![[0.0; 2]; outputs],
            offsets_stale: true,
        })
    }

    /// One field of every column, as long as a padded row.
    #[inline(always)]
    fn plane(&self, field: usize) -> &[f32] {
        &self.table.values()[field * self.table.field_stride..][..self.matrix.stride()]
    }

    #[inline(always)]
    fn planes(&self, output: usize) -> Planes<'_> {
        Planes {
            origins: self.plane(ORIGIN),
            scales: self.plane(SCALE),
            live: self.plane(field(output, LIVE)),
            snapshot: self.plane(field(output, SNAPSHOT)),
        }
    }

    #[inline(always)]
    fn update_offsets<V: Vector>(&mut self) {
        for output in 0..self.table.outputs {
            let [live, snapshot, _] = match self.centre_each_value {
                true => [0.0; 3],
                false => Tile::repeat(self.plane(ORIGIN))
                    .forward::<V, false, false>(self.planes(output), false)[0],
            };
            self.offsets[output] = [live, snapshot];
        }
    }

    #[inline(always)]
    fn forward_with<V: Vector>(&mut self, upcoming: &[u32], out: Partials<'_>) {
        if std::mem::take(&mut self.offsets_stale) {
            self.update_offsets::<V>();
        }
        let outputs = self.table.outputs;
        for (number, rows) in upcoming[..out.norms.len()].chunks(TILE).enumerate() {
            let (first, later) = (number * TILE, &upcoming[number * TILE + rows.len()..]);
            for &row in later.iter().skip(2 * TILE).take(TILE) {
                prefetch(self.norms.as_ptr().wrapping_add(row as usize));
            }
            let tile = Tile::new(self.matrix, rows, later);
            for output in 0..outputs {
                let (planes, fetch) = (self.planes(output), output == 0);
                let measure = fetch && rows.iter().any(|&row| self.norms[row as usize] == UNKNOWN);
                let totals = match (self.centre_each_value, measure) {
                    (false, false) => tile.forward::<V, false, false>(planes, fetch),
                    (false, true) => tile.forward::<V, false, true>(planes, true),
                    (true, false) => tile.forward::<V, true, false>(planes, fetch),
                    (true, true) => tile.forward::<V, true, true>(planes, true),
                };
                for ((place, &row), [live, snapshot, norm]) in (first..).zip(rows).zip(totals) {
                    out.live[place * outputs + output] = live - self.offsets[output][0];
                    out.snapshot[place * outputs + output] = snapshot - self.offsets[output][1];
                    if measure {
                        self.norms[row as usize] = norm;
                    }
                    out.norms[place] = self.norms[row as usize];
                }
            }
        }
    }

    #[inline(always)]
    fn backward_with<V: Vector>(&mut self, rows: &[u32], changes: &[f32]) {
        let (outputs, plane) = (self.table.outputs, self.table.field_stride);
        for (rows, changes) in rows.chunks(TILE).zip(changes.chunks(TILE * outputs)) {
            let tile = Tile::new(self.matrix, rows, &[]);
            for output in 0..outputs {
                let mut mine = [0.0; TILE];
                for row in 0..rows.len() {
                    mine[row] = changes[row * outputs + output];
                }
                let (head, gradients) = self
                    .table
                    .values_mut()
                    .split_at_mut(field(output, BATCH_GRADIENT) * plane);
                let origins = &head[ORIGIN * plane..];
                match self.centre_each_value {
                    true => tile.backward::<V, true>(origins, mine, gradients),
                    false => tile.backward::<V, false>(origins, mine, gradients),
                }
            }
        }
    }

    #[inline(always)]
    fn step_with<V: Vector>(&mut self, step: &Step, rows: usize, change_sums: &[f64]) {
        let (rule, span) = (Rule::<V>::new(step), V::splat(rows as f32));
        let plane = self.table.field_stride;
        let base = self.table.values_mut().as_mut_ptr();
        for (output, &change_sum) in change_sums[..self.table.outputs].iter().enumerate() {
            let centring = V::splat(if self.centre_each_value {
                0.0
            } else {
                -change_sum as f32
            });
            let [live, batch, mean] = [LIVE, BATCH_GRADIENT, MEAN_GRADIENT]
                .map(|which| base.wrapping_add(field(output, which) * plane));
            let [origins, scales] = [ORIGIN, SCALE].map(|field| base.wrapping_add(field * plane));
            for column in (0..self.matrix.stride()).step_by(V::LANES) {
                // SAFETY: each plane is at least as long as a padded row.
                unsafe {
                    let (live, batch, mean) =
                        (live.add(column), batch.add(column), mean.add(column));
                    let gradient = V::load(origins.add(column)).mul_add(centring, V::load(batch));
                    let moved = rule.apply(
                        V::load(live),
                        gradient,
                        V::load(mean),
                        V::load(scales.add(column)),
                        span,
                    );
                    moved.0.store(live);
                    moved.1.store(mean);
                    V::splat(0.0).store(batch);
                }
            }
        }
        self.offsets_stale = true;
    }

    #[inline(always)]
    fn moments(&self, sample: &Sample<'_>) -> Moments {
        let mut moments = Moments::new(self.matrix.stride(), sample.weights);
        for (number, weights) in sample.weights.chunks(TILE).enumerate() {
            let (rows, later) = sample.rows[number * TILE..].split_at(weights.len());
            let weights =
                std::array::from_fn(|row| weights.get(row).map_or(0.0, |&weight| weight.into()));
            let tile = Tile::new(self.matrix, rows, later);
            tile.add_moments(
                weights,
                self.plane(ORIGIN),
                &mut moments.first,
                &mut moments.second,
            );
        }
        moments.second.truncate(self.table.columns);
        moments
    }

    #[inline(always)]
    fn products_with<V: Vector>(&self, first: u32, second: u32) -> Products {
        let [first, second] =
            [first, second].map(|row| self.matrix.padded_row(row as usize).as_ptr());
        let (origins, scales) = (self.plane(ORIGIN).as_ptr(), self.plane(SCALE).as_ptr());
        let [mut firsts, mut seconds, mut cross] = [V::splat(0.0); 3];
        for column in (0..self.matrix.stride()).step_by(V::LANES) {
            // SAFETY: rows and planes are equally long, and made of whole lines.
            unsafe {
                let (origin, scale) = (V::load(origins.add(column)), V::load(scales.add(column)));
                let first = V::load(first.add(column)).sub(origin).mul(scale);
                let second = V::load(second.add(column)).sub(origin).mul(scale);
                firsts = first.mul_add(first, firsts);
                seconds = second.mul_add(second, seconds);
                cross = first.mul_add(second, cross);
            }
        }
        [firsts.sum(), seconds.sum(), cross.sum()].map(f64::from)
    }
}

impl Kernel for DenseKernel<'_> {
    type Weights = Table;

    fn name(&self) -> String {
        format!("dense-{}", self.table.isa.name())
    }

    fn state_bytes(&self) -> usize {
        self.table.bytes() + size_of_val(&*self.norms)
    }

    fn weights(&mut self) -> &mut Table {
        self.offsets_stale = true;
        &mut self.table
    }

    fn forward(&mut self, upcoming: &[u32], _: &Step, out: Partials<'_>) {
        vectorised!(self.table.isa, V => { self.forward_with::<V>(upcoming, out) });
    }

    fn backward(&mut self, rows: &[u32], changes: &[f32]) {
        vectorised!(self.table.isa, V => { self.backward_with::<V>(rows, changes) });
    }

    fn step(&mut self, step: &Step, rows: usize, change_sums: &[f64]) {
        vectorised!(self.table.isa, V => { self.step_with::<V>(step, rows, change_sums) });
    }

    fn recondition(&mut self, curvature: &Curvature<'_>) {
        let moments = vectorised!(self.table.isa, { self.moments(&curvature.few) });
        let limit = FAR_CENTRE / self.table.recondition(moments, curvature).sqrt();
        let mut columns = self.plane(ORIGIN).iter().zip(&self.table.spread);
        self.centre_each_value =
            columns.any(|(&centre, &spread)| f64::from(centre.abs()) > limit * f64::from(spread));
        self.norms.fill(UNKNOWN);
        self.offsets_stale = true;
    }

    fn products(&self, first: u32, second: u32) -> Products {
        vectorised!(self.table.isa, V => { self.products_with::<V>(first, second) })
    }

    fn visit(&mut self, state: &mut Visitor<'_>) {
        let Self {
            norms,
            centre_each_value,
            matrix: _,
            table: _,
            offsets: _,
            offsets_stale: _,
        } = self;
        state.value(&mut **norms);
        state.flag(centre_each_value);
    }

    fn gradient(&mut self) -> Option<Gradient<'_>> {
        Some(Gradient {
            table: &mut self.table,
            touched: None,
        })
    }
}
