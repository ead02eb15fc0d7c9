//! The kernel for dense shards.
//!
//! It is bound by memory only if it does very little with each value. So a row's norm is kept from
//! one reconditioning to the next, and the centres are taken off the finished sums where that is
//! accurate enough.

mod gemm;
pub(super) mod gemv;

use wiresum_data::DenseMatrix;

use super::gradient::Gradient;
use super::simd::{Isa, Vector, prefetch, vectorised};
use super::step::{Rule, Step};
use super::weight_table::*;
use super::{Curvature, Kernel, Partials, Products, Sample};
use crate::Error;
use crate::archive::Visitor;
use crate::memory::filled;
use gemv::{Planes, TILE, Tile};

/// If a column's centre is more deviations than this from zero, each value is centred.
const FAR_CENTRE: f64 = 8.0;
/// Marks a norm that is not known yet.
const UNKNOWN: f32 = -1.0;
/// The most rows that backward passes prefetch for the next forward pass.
const ROWS_AHEAD: usize = 8;

pub(crate) struct DenseKernel<'a> {
    matrix: &'a DenseMatrix,
    table: Table,
    norms: Vec<f32>,
    centre_each_value: bool,
    /// What is still to be subtracted from each output's live and snapshot scores.
    offsets: Vec<[f32; 2]>,
    offsets_stale: bool,
    /// The rows that follow the latest forward pass, the first last. Only prefetches use them.
    next_rows: Vec<u32>,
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
            next_rows: Vec::with_capacity(ROWS_AHEAD),
        })
    }

    /// Takes centres and scales that were chosen elsewhere.
    pub(super) fn adopt(&mut self, centres: &[f32], scales: &[f32]) {
        self.table.adopt(centres, scales);
        let is_far = |(centre, scale): (&f32, &f32)| f64::from(centre * scale).abs() > FAR_CENTRE;
        self.centre_each_value = centres.iter().zip(scales).any(is_far);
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

    /// The forward pass for one output, which measures norms as it goes.
    #[inline(always)]
    fn forward_one<V: Vector>(&mut self, upcoming: &[u32], out: Partials<'_>) {
        let (count, [live_offset, snapshot_offset]) = (out.norms.len(), self.offsets[0]);
        for (number, rows) in upcoming[..count].chunks(TILE).enumerate() {
            let (first, later) = (number * TILE, &upcoming[number * TILE + rows.len()..]);
            for &row in later.iter().skip(2 * TILE).take(TILE) {
                prefetch(self.norms.as_ptr().wrapping_add(row as usize));
            }
            let (tile, planes) = (Tile::new(self.matrix, rows, later), self.planes(0));
            let measure = self.lacks_norms(rows);
            let totals = match (self.centre_each_value, measure) {
                (false, false) => tile.forward::<V, false, false>(planes, true),
                (false, true) => tile.forward::<V, false, true>(planes, true),
                (true, false) => tile.forward::<V, true, false>(planes, true),
                (true, true) => tile.forward::<V, true, true>(planes, true),
            };
            for ((place, &row), [live, snapshot, norm]) in (first..).zip(rows).zip(totals) {
                out.live[place] = live - live_offset;
                out.snapshot[place] = snapshot - snapshot_offset;
                if measure {
                    self.norms[row as usize] = norm;
                }
                out.norms[place] = self.norms[row as usize];
            }
        }
        self.next_rows.clear();
        let room = self.next_rows.capacity();
        self.next_rows
            .extend(upcoming[count..].iter().take(room).rev());
    }

    #[inline(always)]
    fn forward_many<V: Vector>(&mut self, upcoming: &[u32], mut out: Partials<'_>) {
        let outputs = self.table.outputs;
        let scores = out.live.chunks_exact_mut(outputs);
        for (live, snapshot) in scores.zip(out.snapshot.chunks_exact_mut(outputs)) {
            for (output, offsets) in self.offsets.iter().enumerate() {
                (live[output], snapshot[output]) = (-offsets[0], -offsets[1]);
            }
        }
        match self.centre_each_value {
            true => gemm::add_scores::<V, true>(self.matrix, &self.table, upcoming, &mut out),
            false => gemm::add_scores::<V, false>(self.matrix, &self.table, upcoming, &mut out),
        }
        for (norms, rows) in out.norms.chunks_mut(TILE).zip(upcoming.chunks(TILE)) {
            let rows = &rows[..norms.len()];
            if self.lacks_norms(rows) {
                let tile = Tile::new(self.matrix, rows, &[]);
                let totals = tile.forward::<V, true, true>(self.planes(0), false);
                for (&row, [.., norm]) in rows.iter().zip(totals) {
                    self.norms[row as usize] = norm;
                }
            }
            for (norm, &row) in norms.iter_mut().zip(rows) {
                *norm = self.norms[row as usize];
            }
        }
    }

    #[inline(always)]
    fn lacks_norms(&self, rows: &[u32]) -> bool {
        rows.iter().any(|&row| self.norms[row as usize] == UNKNOWN)
    }

    #[inline(always)]
    fn backward_with<V: Vector, const CENTRE: bool>(&mut self, rows: &[u32], changes: &[f32]) {
        if self.table.outputs > 1 {
            return gemm::add_gradients::<V, CENTRE>(self.matrix, &mut self.table, rows, changes);
        }
        let plane = self.table.field_stride;
        let (head, gradients) = self
            .table
            .values_mut()
            .split_at_mut(field(0, BATCH_GRADIENT) * plane);
        for (rows, changes) in rows.chunks(TILE).zip(changes.chunks(TILE)) {
            let mut padded = [0.0; TILE];
            padded[..changes.len()].copy_from_slice(changes);
            let ahead = self.next_rows.pop().unwrap_or(rows[0]);
            let ahead = self.matrix.padded_row(ahead as usize);
            let tile = Tile::new(self.matrix, rows, &[]);
            tile.backward::<V, CENTRE>(&head[ORIGIN * plane..], padded, gradients, ahead);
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
            let mut offset = V::splat(0.0);
            for column in (0..self.matrix.stride()).step_by(V::LANES) {
                // SAFETY: each plane is at least as long as a padded row.
                unsafe {
                    let (live, batch, mean) =
                        (live.add(column), batch.add(column), mean.add(column));
                    let origin = V::load(origins.add(column));
                    let gradient = origin.mul_add(centring, V::load(batch));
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
                    offset = origin.mul_add(moved.0, offset);
                }
            }
            if !self.centre_each_value {
                self.offsets[output][0] = offset.sum();
            }
        }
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
        vectorised!(self.table.isa, V => {
            if std::mem::take(&mut self.offsets_stale) {
                self.update_offsets::<V>();
            }
            match self.table.outputs {
                1 => self.forward_one::<V>(upcoming, out),
                _ => self.forward_many::<V>(upcoming, out),
            }
        });
    }

    fn backward(&mut self, rows: &[u32], changes: &[f32]) {
        vectorised!(self.table.isa, V => {
            match self.centre_each_value {
                true => self.backward_with::<V, true>(rows, changes),
                false => self.backward_with::<V, false>(rows, changes),
            }
        });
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
            next_rows: _,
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
