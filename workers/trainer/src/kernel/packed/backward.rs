//! The backward pass of the waiting rows, and the step, block by block.

use super::columns::{Columns, floats, load, store, vectors};
use super::scalar::RowPair;
use super::weights::{in_units, unit};
use super::{PackedKernel, WAITING};
use crate::kernel::simd::{Vector, vectorised};
use crate::kernel::step::{Step, UpdateRule};
use crate::kernel::weight_table::*;

/// One output's share of the waiting rows, ready for the integer loop.
struct ResidualChanges<'a> {
    pairs: [RowPair<'a>; WAITING / 2],
    count: usize,
    unit: f32,
    /// Of the factors.
    sum: f32,
}

impl<'a> PackedKernel<'a> {
    /// Rounds one output's changes. Rows that change by less than half a unit are left out.
    fn changes(&self, output: usize) -> ResidualChanges<'a> {
        let outputs = self.rounded.len();
        let changes = self.changes[output..].iter().step_by(outputs);
        let changes = changes.take(self.waiting.len());
        let unit = unit(
            changes
                .clone()
                .fold(0.0, |most, change| change.abs().max(most)),
        );
        let empty = RowPair {
            rows: [&[]; 2],
            factors: [0; 2],
        };
        let (mut pairs, mut taken, mut sum) = ([empty; WAITING / 2], 0, 0.0);
        for (&row, &change) in self.waiting.iter().zip(changes) {
            let factor = in_units(change, unit);
            if factor != 0 {
                let pair = &mut pairs[taken / 2];
                pair.rows[taken % 2..].fill(self.matrix.row(row as usize));
                pair.factors[taken % 2] = factor;
                taken += 1;
            }
            sum += if change.is_finite() {
                factor.into()
            } else {
                f32::NAN
            };
        }
        ResidualChanges {
            pairs,
            count: taken.div_ceil(2),
            unit,
            sum,
        }
    }

    /// Adds one block of `Σ change × u` to the batch's gradient, and takes the step, if any.
    #[inline(always)]
    fn settle_block<V: Vector>(
        &mut self,
        table: &mut WeightTable,
        (output, block): (usize, usize),
        changes: &ResidualChanges<'_>,
        step: Option<(UpdateRule<V>, V)>,
    ) {
        let (lines, span) = (self.blocks.lines(block), self.blocks.columns(block));
        let sums = &mut self.sums[..lines.len() * self.blocks.line_columns];
        self.integers
            .sums(&changes.pairs[..changes.count], lines.start, sums);

        let plane = table.field_stride;
        let [live, batch, mean] =
            [LIVE, BATCH_GRADIENT, MEAN_GRADIENT].map(|which| field(output, which));
        let ranges = [SCALE, live, batch, mean]
            .map(|field| field * plane + span.start..field * plane + span.end);
        let planes = table.values_mut().get_disjoint_mut(ranges);
        let planes = planes.expect("a table's planes do not overlap");
        let [scales, live, batch, mean] = planes.map(|plane| &mut plane[..span.len()]);
        let Columns {
            steps,
            pivots,
            rests,
            ..
        } = &self.columns;
        let [steps, pivots, rests] =
            [steps, pivots, rests].map(|plane| &plane[span.start..][..span.len()]);
        let sums = &sums[..span.len()];
        let [unit, less, total] =
            [changes.unit, -changes.sum, changes.unit * changes.sum].map(V::splat);
        for at in vectors::<V>(&span) {
            let codes = load::<V>(pivots, at)
                .mul_add(less, floats(sums, at))
                .mul(unit);
            let gradient = load::<V>(rests, at).mul_add(total, load(batch, at));
            let gradient = codes.mul_add(load(steps, at), gradient);
            let Some((rule, rows)) = &step else {
                store(gradient, batch, at);
                continue;
            };
            let moved = rule.apply(
                load(live, at),
                gradient,
                load(mean, at),
                load(scales, at),
                *rows,
            );
            store(moved.0, live, at);
            store(moved.1, mean, at);
            store(V::splat(0.0), batch, at);
        }
    }

    /// Runs the backward pass of the waiting rows, and then the step over so many rows, if any.
    pub(super) fn settle(&mut self, table: &mut WeightTable, step: Option<(&Step, usize)>) {
        vectorised!(table.isa, V => {
            for output in 0..table.outputs {
                let changes = self.changes(output);
                for block in 0..self.blocks.count() {
                    if let Some((step, rows)) = step {
                        let step = (UpdateRule::new(step), V::splat(rows as f32));
                        self.settle_block(table, (output, block), &changes, Some(step));
                        self.round::<V>(table, output, LIVE, block);
                    } else {
                        self.settle_block::<V>(table, (output, block), &changes, None);
                    }
                }
            }
        });
        self.waiting.clear();
    }
}
