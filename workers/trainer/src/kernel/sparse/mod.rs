//! The kernel for sparse shards. A batch costs in proportion to its non-zeros.
//!
//! A *common* column, which most batches use, is centred and is stepped by every batch. Centres
//! are never subtracted from the zeros: they form one more row, whose scores are subtracted. A
//! *rare* column is not centred, and only a batch that uses it steps it, over a longer span.

pub(super) mod columns;
pub(super) mod records;

use wiresum_data::SparseMatrix;

use super::gradient::Gradient;
use super::simd::{Isa, Vector, vectorised};
use super::step::{Step, UpdateRule};
use super::touched::TouchedColumns;
use super::traits::{Kernel, Partials, Products};
use super::weight_table::*;
use crate::Error;
use crate::archive::StateVisitor;
use columns::{ColumnUsage, Row, Rows, survey};

pub(crate) struct SparseKernel<'a> {
    pub(super) rows: Rows<'a>,
    common: Vec<u32>,
    /// One for each common column.
    centres: Vec<f32>,
    /// The partials of the centres, and whether the weights have changed since.
    offsets: Vec<f32>,
    offsets_stale: bool,
    /// `‖scale × shift‖²`.
    shift_norm: f64,
    touched: TouchedColumns,
    scratch: Vec<f32>,
}

impl<'a> SparseKernel<'a> {
    #[cfg(any(test, feature = "gpu"))]
    pub(crate) fn new(
        isa: Isa,
        matrix: &'a SparseMatrix,
        outputs: usize,
        batch: usize,
    ) -> Result<(Self, WeightTable), Error> {
        Self::with_usage(isa, matrix, ColumnUsage::of(matrix)?, outputs, batch)
    }

    /// For a matrix that holds some of the rows that `usage` describes.
    pub(crate) fn with_usage(
        isa: Isa,
        matrix: &'a SparseMatrix,
        usage: ColumnUsage,
        outputs: usize,
        batch: usize,
    ) -> Result<(Self, WeightTable), Error> {
        let most_touched = usage.longest.saturating_mul(batch);
        let (rows, table) = survey(isa, matrix, usage, outputs, batch)?;
        let most_touched = most_touched.min(table.columns);
        let kernel = Self {
            rows,
            common: table.centred.iter().map(|centred| centred.column).collect(),
            centres: vec![0.0; table.centred.len()],
            offsets: vec![0.0; Partials::per_row(outputs)],
            offsets_stale: true,
            shift_norm: 0.0,
            touched: TouchedColumns::new(most_touched),
            scratch: records::scratch(outputs),
        };
        Ok((kernel, table))
    }

    /// Follows a change of the table's centres or scales.
    pub(super) fn note_centres(&mut self, table: &WeightTable) {
        for (centre, centred) in self.centres.iter_mut().zip(&table.centred) {
            *centre = table.get(centred.column as usize, centred.centre);
        }
        let shifts = self
            .common
            .iter()
            .map(|&column| scaled(table, column as usize, 0.0).1);
        self.shift_norm = shifts.map(|shift| shift * shift).sum();
        self.offsets_stale = true;
    }

    #[inline(always)]
    fn forward_with<V: Vector>(
        &mut self,
        table: &WeightTable,
        upcoming: &[u32],
        step: &Step,
        out: Partials<'_>,
    ) {
        let (outputs, rule) = (table.outputs, UpdateRule::<V>::new(step));
        let offsets = Partials::split(&mut self.offsets, outputs);
        if std::mem::take(&mut self.offsets_stale) {
            let centres = Row {
                columns: &self.common,
                values: &self.centres,
            };
            offsets.norms[0] = records::score(
                table,
                centres,
                &rule,
                &mut self.scratch,
                offsets.live,
                offsets.snapshot,
            );
        }
        let scores = out
            .live
            .chunks_exact_mut(outputs)
            .zip(out.snapshot.chunks_exact_mut(outputs));
        for (index, (live, snapshot)) in scores.enumerate() {
            self.rows.prefetch(&upcoming[index..], table);
            let norm = records::score(
                table,
                self.rows.get(upcoming[index]),
                &rule,
                &mut self.scratch,
                live,
                snapshot,
            );
            out.norms[index] = norm - offsets.norms[0];
            for output in 0..outputs {
                live[output] -= offsets.live[output];
                snapshot[output] -= offsets.snapshot[output];
            }
        }
    }

    #[inline(always)]
    fn backward_with<V: Vector>(&mut self, table: &mut WeightTable, rows: &[u32], changes: &[f32]) {
        for (&row, changes) in rows.iter().zip(changes.chunks_exact(table.outputs)) {
            let changes = changes.iter().copied();
            records::accumulate::<V>(
                table,
                self.rows.get(row),
                changes,
                &mut self.scratch,
                &mut self.touched,
            );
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
        let centres = Row {
            columns: &self.common,
            values: &self.centres,
        };
        let changes = change_sums.iter().map(|&sum| -sum as f32);
        records::accumulate::<V>(
            table,
            centres,
            changes,
            &mut self.scratch,
            &mut self.touched,
        );
        let rule = UpdateRule::<V>::new(step);
        records::step(table, &self.common, &rule, rows);
        records::step(table, self.touched.take(), &rule, rows);
        self.offsets_stale = true;
    }

    fn moments(&self, table: &WeightTable, sample: &CurvatureSample<'_>) -> Moments {
        let mut moments = Moments::new(table.columns, sample.weights);
        // One bit a column stays in the cache, which the table does not.
        let mut is_common = vec![0_u64; table.columns.div_ceil(64)];
        for &column in &self.common {
            is_common[column as usize / 64] |= 1 << (column % 64);
        }
        for (&row, &weight) in sample.rows.iter().zip(sample.weights) {
            for (column, value) in self.rows.get(row).entries() {
                let mut distance = f64::from(value);
                if is_common[column / 64] >> (column % 64) & 1 == 1 {
                    distance -= f64::from(table.get(column, ORIGIN));
                    moments.first[column] += f64::from(weight) * distance;
                }
                moments.second[column] += f64::from(weight) * distance * distance;
            }
        }
        moments
    }

    /// `(scale × u)·(scale × u')` of two rows.
    fn product(&self, table: &WeightTable, first: u32, second: u32) -> f64 {
        let (first, second) = (self.rows.get(first), self.rows.get(second));
        let mut product = self.shift_norm;
        let mut others = second.entries().peekable();
        for (column, value) in first.entries() {
            let (value, shift) = scaled(table, column, value);
            product -= value * shift;
            while let Some((other, other_value)) = others.next_if(|&(other, _)| other <= column) {
                if other == column {
                    product += value * scaled(table, column, other_value).0;
                }
            }
        }
        let shifted = second
            .entries()
            .map(|(column, value)| scaled(table, column, value));
        product - shifted.map(|(value, shift)| value * shift).sum::<f64>()
    }
}

impl Kernel for SparseKernel<'_> {
    fn name(&self, isa: Isa) -> String {
        format!("sparse-{}", isa.name())
    }

    fn state_bytes(&self) -> usize {
        self.rows.bytes() + self.touched.bytes() + 2 * size_of_val(&*self.common)
    }

    fn release(&mut self, _: &mut WeightTable) {
        self.offsets_stale = true;
    }

    fn forward(&mut self, table: &WeightTable, upcoming: &[u32], step: &Step, out: Partials<'_>) {
        vectorised!(table.isa, V => { self.forward_with::<V>(table, upcoming, step, out) });
    }

    fn backward(&mut self, table: &mut WeightTable, rows: &[u32], changes: &[f32]) {
        vectorised!(table.isa, V => { self.backward_with::<V>(table, rows, changes) });
    }

    fn step(&mut self, table: &mut WeightTable, step: &Step, rows: usize, change_sums: &[f64]) {
        vectorised!(table.isa, V => { self.step_with::<V>(table, step, rows, change_sums) });
    }

    fn recondition(&mut self, table: &mut WeightTable, curvature: &Curvature<'_>) {
        let moments = self.moments(table, &curvature.all);
        table.recondition(moments, curvature);
        self.note_centres(table);
    }

    fn products(&self, table: &WeightTable, first: u32, second: u32) -> Products {
        [
            self.product(table, first, first),
            self.product(table, second, second),
            self.product(table, first, second),
        ]
    }

    fn visit(&mut self, _: &WeightTable, state: &mut StateVisitor<'_>) {
        let Self {
            centres,
            shift_norm,
            rows: _,
            common: _,
            offsets: _,
            offsets_stale: _,
            touched: _,
            scratch: _,
        } = self;
        state.value(&mut **centres);
        state.value(shift_norm);
    }

    fn gradient<'t>(&'t mut self, table: &'t mut WeightTable) -> Option<Gradient<'t>> {
        Some(Gradient {
            table,
            touched: Some(&mut self.touched),
        })
    }
}

/// A stored value's distance from its origin, and the column's shift, both scaled.
fn scaled(table: &WeightTable, column: usize, value: f32) -> (f64, f64) {
    let [origin, shift, scale] =
        [ORIGIN, SHIFT, SCALE].map(|field| f64::from(table.get(column, field)));
    ((f64::from(value) - origin) * scale, shift * scale)
}
