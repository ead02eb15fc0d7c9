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
use super::step::{Step, UpdateRule};
use super::traits::{Kernel, Partials, Products};
use super::weight_table::*;
use crate::Error;
use crate::archive::StateVisitor;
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
    norms: Vec<f32>,
    centre_each_value: bool,
    /// What is still to be subtracted from each output's live and snapshot scores.
    offsets: Vec<[f32; 2]>,
    offsets_stale: bool,
    /// The rows that follow the latest forward pass, the first last. Only prefetches use them.
    next_rows: Vec<u32>,
}

impl<'a> DenseKernel<'a> {
    pub(crate) fn new(
        isa: Isa,
        matrix: &'a DenseMatrix,
        outputs: usize,
    ) -> Result<(Self, WeightTable), Error> {
        let first_row = |column| matrix.values().get(column).copied().unwrap_or(0.0);
        let table = WeightTable::dense(isa, matrix.columns(), outputs, first_row)?;
        let kernel = Self {
            matrix,
            norms: filled(matrix.rows(), UNKNOWN)?,
            centre_each_value: true,
            offsets: vec![[0.0; 2]; outputs],
            offsets_stale: true,
            next_rows: Vec::with_capacity(ROWS_AHEAD),
        };
        Ok((kernel, table))
    }

    /// Takes centres and scales that were chosen elsewhere.
    pub(super) fn adopt(&mut self, centres: &[f32], scales: &[f32]) {
        let is_far = |(centre, scale): (&f32, &f32)| f64::from(centre * scale).abs() > FAR_CENTRE;
        self.centre_each_value = centres.iter().zip(scales).any(is_far);
    }

    #[inline(always)]
    fn update_offsets<V: Vector>(&mut self, table: &WeightTable) {
        for output in 0..table.outputs {
            let [live, snapshot, _] = match self.centre_each_value {
                true => [0.0; 3],
                false => Tile::repeat(table.plane(ORIGIN))
                    .forward::<V, false, false>(planes(table, output), false)[0],
            };
            self.offsets[output] = [live, snapshot];
        }
    }

    /// The forward pass for one output, which measures norms as it goes.
    #[inline(always)]
    fn forward_one<V: Vector>(&mut self, table: &WeightTable, upcoming: &[u32], out: Partials<'_>) {
        let (count, [live_offset, snapshot_offset]) = (out.norms.len(), self.offsets[0]);
        for (number, rows) in upcoming[..count].chunks(TILE).enumerate() {
            let (first, later) = (number * TILE, &upcoming[number * TILE + rows.len()..]);
            for &row in later.iter().skip(2 * TILE).take(TILE) {
                prefetch(self.norms.as_ptr().wrapping_add(row as usize));
            }
            let (tile, planes) = (Tile::new(self.matrix, rows, later), planes(table, 0));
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
    fn forward_many<V: Vector>(
        &mut self,
        table: &WeightTable,
        upcoming: &[u32],
        mut out: Partials<'_>,
    ) {
        let outputs = table.outputs;
        let scores = out.live.chunks_exact_mut(outputs);
        for (live, snapshot) in scores.zip(out.snapshot.chunks_exact_mut(outputs)) {
            for (output, offsets) in self.offsets.iter().enumerate() {
                (live[output], snapshot[output]) = (-offsets[0], -offsets[1]);
            }
        }
        match self.centre_each_value {
            true => gemm::add_scores::<V, true>(self.matrix, table, upcoming, &mut out),
            false => gemm::add_scores::<V, false>(self.matrix, table, upcoming, &mut out),
        }
        for (norms, rows) in out.norms.chunks_mut(TILE).zip(upcoming.chunks(TILE)) {
            let rows = &rows[..norms.len()];
            if self.lacks_norms(rows) {
                let tile = Tile::new(self.matrix, rows, &[]);
                let totals = tile.forward::<V, true, true>(planes(table, 0), false);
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
    fn backward_with<V: Vector, const CENTRE: bool>(
        &mut self,
        table: &mut WeightTable,
        rows: &[u32],
        changes: &[f32],
    ) {
        if table.outputs > 1 {
            return gemm::add_gradients::<V, CENTRE>(self.matrix, table, rows, changes);
        }
        let plane = table.field_stride;
        let (head, gradients) = table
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
    fn step_with<V: Vector>(
        &mut self,
        table: &mut WeightTable,
        step: &Step,
        rows: usize,
        change_sums: &[f64],
    ) {
        let (rule, span) = (UpdateRule::<V>::new(step), V::splat(rows as f32));
        let plane = table.field_stride;
        let base = table.values_mut().as_mut_ptr();
        for (output, &change_sum) in change_sums[..table.outputs].iter().enumerate() {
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
    fn moments(&self, table: &WeightTable, sample: &CurvatureSample<'_>) -> Moments {
        let mut moments = Moments::new(self.matrix.stride(), sample.weights);
        for (number, weights) in sample.weights.chunks(TILE).enumerate() {
            let (rows, later) = sample.rows[number * TILE..].split_at(weights.len());
            let weights =
                std::array::from_fn(|row| weights.get(row).map_or(0.0, |&weight| weight.into()));
            let tile = Tile::new(self.matrix, rows, later);
            tile.add_moments(
                weights,
                table.plane(ORIGIN),
                &mut moments.first,
                &mut moments.second,
            );
        }
        moments.second.truncate(table.columns);
        moments
    }

    #[inline(always)]
    fn products_with<V: Vector>(&self, table: &WeightTable, first: u32, second: u32) -> Products {
        let [first, second] =
            [first, second].map(|row| self.matrix.padded_row(row as usize).as_ptr());
        let (origins, scales) = (table.plane(ORIGIN).as_ptr(), table.plane(SCALE).as_ptr());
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
    fn name(&self, isa: Isa) -> String {
        format!("dense-{}", isa.name())
    }

    fn state_bytes(&self) -> usize {
        size_of_val(&*self.norms)
    }

    fn release(&mut self, _: &mut WeightTable) {
        self.offsets_stale = true;
    }

    fn forward(&mut self, table: &WeightTable, upcoming: &[u32], _: &Step, out: Partials<'_>) {
        vectorised!(table.isa, V => {
            if std::mem::take(&mut self.offsets_stale) {
                self.update_offsets::<V>(table);
            }
            match table.outputs {
                1 => self.forward_one::<V>(table, upcoming, out),
                _ => self.forward_many::<V>(table, upcoming, out),
            }
        });
    }

    fn backward(&mut self, table: &mut WeightTable, rows: &[u32], changes: &[f32]) {
        vectorised!(table.isa, V => {
            match self.centre_each_value {
                true => self.backward_with::<V, true>(table, rows, changes),
                false => self.backward_with::<V, false>(table, rows, changes),
            }
        });
    }

    fn step(&mut self, table: &mut WeightTable, step: &Step, rows: usize, change_sums: &[f64]) {
        vectorised!(table.isa, V => { self.step_with::<V>(table, step, rows, change_sums) });
    }

    fn recondition(&mut self, table: &mut WeightTable, curvature: &Curvature<'_>) {
        let moments = vectorised!(table.isa, { self.moments(table, &curvature.few) });
        let limit = FAR_CENTRE / table.recondition(moments, curvature).sqrt();
        let mut columns = table.plane(ORIGIN).iter().zip(&table.spread);
        self.centre_each_value =
            columns.any(|(&centre, &spread)| f64::from(centre.abs()) > limit * f64::from(spread));
        self.norms.fill(UNKNOWN);
        self.offsets_stale = true;
    }

    fn products(&self, table: &WeightTable, first: u32, second: u32) -> Products {
        vectorised!(table.isa, V => { self.products_with::<V>(table, first, second) })
    }

    fn visit(&mut self, _: &WeightTable, state: &mut StateVisitor<'_>) {
        let Self {
            norms,
            centre_each_value,
            matrix: _,
            offsets: _,
            offsets_stale: _,
            next_rows: _,
        } = self;
        state.value(&mut **norms);
        state.flag(centre_each_value);
    }

    fn gradient<'t>(&'t mut self, table: &'t mut WeightTable) -> Option<Gradient<'t>> {
        Some(Gradient {
            table,
            touched: None,
        })
    }
}

#[inline(always)]
fn planes(table: &WeightTable, output: usize) -> Planes<'_> {
    Planes {
        origins: table.plane(ORIGIN),
        scales: table.plane(SCALE),
        live: table.plane(field(output, LIVE)),
        snapshot: table.plane(field(output, SNAPSHOT)),
    }
}
