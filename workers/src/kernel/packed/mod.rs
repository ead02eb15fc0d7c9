//! The kernel for dense shards of 1 to 8 bits a value.
//!
//! Both passes multiply codes by 16-bit integers, and sum exactly: the forward pass by the weights,
//! the backward pass by the rows' changes. Everything else is in floats, once a batch. That is as
//! much work as dozens of rows, so the backward pass waits for many rows, and then goes through the
//! columns in blocks that stay in the cache while they are summed, stepped and rounded.
//!
//! All that it holds beside the table follows from the table.

mod aligned;
mod columns;
mod integers;
#[cfg(test)]
mod tests;
mod weights;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

use wiresum_data::PackedMatrix;

use self::aligned::Aligned;
use self::columns::{Columns, load, store, vectors};
use self::integers::{Integers, Line, Pair, TILE};
use self::weights::{Rounded, in_units, unit};
use super::simd::{Isa, MAX_LANES, Vector, vectorised};
use super::step::Rule;
use super::table::*;
use super::{Curvature, Gradient, Kernel, Partials, Products, Step};
use crate::Error;
use crate::memory::filled;
use crate::visitor::Visitor;

/// The most columns in a block.
const MAX_BLOCK: usize = 2048;
/// The rows that the backward pass waits for.
const WAITING: usize = 64;
/// Marks a norm that is not known yet.
const UNKNOWN: f32 = -1.0;

/// How a row is cut into blocks. Each has its own unit for the weights.
#[derive(Clone, Copy)]
struct Blocks {
    /// Of a row, like the next.
    lines: usize,
    /// Padded to whole vectors, as in the table.
    columns: usize,
    line_columns: usize,
    block_lines: usize,
}

impl Blocks {
    fn new(matrix: &PackedMatrix) -> Self {
        // A block's codes times the largest weights must fit in 31 bits.
        let block_columns = MAX_BLOCK.min(1 << (16 - matrix.bits().get()));
        Self {
            lines: matrix.row_lines(),
            columns: matrix.columns().next_multiple_of(MAX_LANES),
            line_columns: matrix.line_columns(),
            block_lines: block_columns / matrix.line_columns(),
        }
    }

    fn count(&self) -> usize {
        self.lines.div_ceil(self.block_lines)
    }

    #[inline(always)]
    fn lines(&self, block: usize) -> Range<usize> {
        block * self.block_lines..self.lines.min((block + 1) * self.block_lines)
    }

    #[inline(always)]
    fn columns(&self, block: usize) -> Range<usize> {
        let lines = self.lines(block);
        lines.start * self.line_columns..self.columns.min(lines.end * self.line_columns)
    }
}

/// One output's share of the waiting rows, ready for the integer loop.
struct Changes<'a> {
    pairs: [Pair<'a>; WAITING / 2],
    count: usize,
    unit: f32,
    /// Of the factors.
    sum: f32,
}

pub(crate) struct PackedKernel<'a> {
    matrix: &'a PackedMatrix,
    table: Table,
    integers: Integers,
    blocks: Blocks,
    columns: Columns,
    /// The live weights and the snapshot of each output.
    rounded: Vec<[Rounded; 2]>,
    rounded_stale: bool,
    norms: Vec<f32>,
    /// The rows whose backward pass is still to come, and their changes.
    waiting: Vec<u32>,
    changes: Vec<f32>,
    sums: Aligned<i32>,
    scratch: Aligned<f32>,
}

impl<'a> PackedKernel<'a> {
    pub(crate) fn new(isa: Isa, matrix: &'a PackedMatrix, outputs: usize) -> Result<Self, Error> {
        let mut table = Table::new(isa, Layout::Planes, matrix.columns(), None, outputs)?;
        for column in 0..matrix.columns() {
            if matrix.rows() > 0 {
                *table.at(column, ORIGIN) = matrix.value(0, column);
            }
            table.centred.push(Centred {
                column: column as u32,
                centre: ORIGIN,
            });
        }
        let (blocks, mut columns) = (Blocks::new(matrix), Columns::new(matrix)?);
        columns.follow(matrix, &table);
        let versions = |_| Ok([Rounded::new(&blocks)?, Rounded::new(&blocks)?]);
        Ok(Self {
            matrix,
            table,
            integers: Integers::available(isa, matrix.width())[0],
            blocks,
            columns,
            rounded: (0..outputs).map(versions).collect::<Result<_, Error>>()?,
            rounded_stale: true,
            norms: filled(matrix.rows(), UNKNOWN)?,
            waiting: Vec::with_capacity(WAITING),
            changes: filled(WAITING * outputs, 0.0)?,
            sums: Aligned::zeros(MAX_BLOCK)?,
            scratch: Aligned::zeros(MAX_BLOCK)?,
        })
    }

    /// Drops all that was derived from the table's origins and scales.
    fn follow_table(&mut self) {
        self.columns.follow(self.matrix, &self.table);
        self.norms.fill(UNKNOWN);
        self.rounded_stale = true;
    }

    #[inline(always)]
    fn round<V: Vector>(&mut self, output: usize, which: usize, block: usize) {
        let span = self.blocks.columns(block);
        let weights = &self.table.values()[field(output, which) * self.table.field_stride..];
        self.rounded[output][usize::from(which == SNAPSHOT)].set::<V>(
            (block, &span),
            &weights[span.start..],
            &self.columns,
            &mut self.scratch,
        );
    }

    fn round_all(&mut self) {
        vectorised!(self.table.isa, V => {
            for output in 0..self.table.outputs {
                for block in 0..self.blocks.count() {
                    for which in [LIVE, SNAPSHOT] {
                        self.round::<V>(output, which, block);
                    }
                }
            }
        });
    }

    /// Up to four rows: a short tile repeats its last.
    fn tile(&self, rows: &[u32]) -> [&'a [Line]; TILE] {
        std::array::from_fn(|index| self.matrix.row(rows[index.min(rows.len() - 1)] as usize))
    }

    /// Each row's live and snapshot score. Meanwhile the rows of `next` are fetched.
    fn scores(
        &self,
        rows: [&[Line]; TILE],
        next: [&[Line]; TILE],
        [live, snapshot]: &[Rounded; 2],
    ) -> [[f64; 2]; TILE] {
        let mut scores = [[0.0; 2]; TILE];
        for block in 0..self.blocks.count() {
            let lines = self.blocks.lines(block);
            let first = lines.start * self.blocks.line_columns;
            let products = self.integers.dots(
                rows.map(|row| &row[lines.clone()]),
                [&live.integers[first..], &snapshot.integers[first..]],
                next.map(|row| row.as_ptr().wrapping_add(lines.start)),
            );
            let scalings = [live.scalings[block], snapshot.scalings[block]];
            for (scores, products) in scores.iter_mut().zip(products) {
                for ((score, product), scaling) in scores.iter_mut().zip(products).zip(scalings) {
                    *score += scaling.unit * f64::from(product) + scaling.offset;
                }
            }
        }
        scores
    }

    /// Rounds one output's changes. Rows that change by less than half a unit are left out.
    fn changes(&self, output: usize) -> Changes<'a> {
        let outputs = self.table.outputs;
        let changes = self.changes[output..].iter().step_by(outputs);
        let changes = changes.take(self.waiting.len());
        let unit = unit(
            changes
                .clone()
                .fold(0.0, |most, change| change.abs().max(most)),
        );
        let empty = Pair {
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
        Changes {
            pairs,
            count: taken.div_ceil(2),
            unit,
            sum,
        }
    }

    /// Adds one block of `Σ change × u` to the batch's gradient.
    #[inline(always)]
    fn add_gradient<V: Vector>(&mut self, output: usize, block: usize, changes: &Changes<'_>) {
        let (lines, span) = (self.blocks.lines(block), self.blocks.columns(block));
        let sums = &mut self.sums[..lines.len() * self.blocks.line_columns];
        self.integers
            .sums(&changes.pairs[..changes.count], lines.start, sums);
        let start = field(output, BATCH_GRADIENT) * self.table.field_stride + span.start;
        let gradients = &mut self.table.values_mut()[start..][..span.len()];
        let Columns {
            steps,
            pivots,
            rests,
            ..
        } = &self.columns;
        let columns = (steps[span.clone()].iter().zip(&pivots[span.clone()])).zip(&rests[span]);
        for ((gradient, &sum), ((step, pivot), rest)) in
            gradients.iter_mut().zip(&*sums).zip(columns)
        {
            let codes = changes.unit * (sum as f32 - pivot * changes.sum);
            *gradient += step * codes + rest * (changes.unit * changes.sum);
        }
    }

    /// Moves one block of the live weights.
    #[inline(always)]
    fn step_block<V: Vector>(&mut self, output: usize, block: usize, rule: &Rule<V>, rows: V) {
        let (span, plane) = (self.blocks.columns(block), self.table.field_stride);
        let fields = [LIVE, BATCH_GRADIENT, MEAN_GRADIENT].map(|which| field(output, which));
        let ranges = [SCALE, fields[0], fields[1], fields[2]]
            .map(|field| field * plane + span.start..field * plane + span.end);
        let planes = self.table.values_mut().get_disjoint_mut(ranges);
        let planes = planes.expect("a table's planes do not overlap");
        let [scales, live, batch, mean] = planes.map(|plane| &mut plane[..span.len()]);
        for at in vectors::<V>(&span) {
            let (weight, gradient) = (load(live, at), load(batch, at));
            let moved = rule.apply(weight, gradient, load(mean, at), load(scales, at), rows);
            store(moved.0, live, at);
            store(moved.1, mean, at);
            store(V::splat(0.0), batch, at);
        }
    }

    /// Runs the backward pass of the waiting rows, and then the step over so many rows, if any.
    fn settle(&mut self, step: Option<(&Step, usize)>) {
        vectorised!(self.table.isa, V => {
            for output in 0..self.table.outputs {
                let changes = self.changes(output);
                for block in 0..self.blocks.count() {
                    if !self.waiting.is_empty() {
                        self.add_gradient::<V>(output, block, &changes);
                    }
                    if let Some((step, rows)) = step {
                        self.step_block(output, block, &Rule::new(step), V::splat(rows as f32));
                        self.round::<V>(output, LIVE, block);
                    }
                }
            }
        });
        self.waiting.clear();
    }
}

impl Kernel for PackedKernel<'_> {
    type Weights = Table;

    fn name(&self) -> String {
        format!("packed{}-{}", self.matrix.bits(), self.integers.name)
    }

    fn state_bytes(&self) -> usize {
        let rounded: usize = self.rounded.iter().flatten().map(Rounded::bytes).sum();
        self.table.bytes() + self.columns.bytes() + rounded + size_of_val(&*self.norms)
    }

    fn weights(&mut self) -> &mut Table {
        self.rounded_stale = true;
        &mut self.table
    }

    fn forward(&mut self, upcoming: &[u32], _: &Step, out: Partials<'_>) {
        if std::mem::take(&mut self.rounded_stale) {
            self.round_all();
        }
        let outputs = self.table.outputs;
        for (number, rows) in upcoming[..out.norms.len()].chunks(TILE).enumerate() {
            let (first, later) = (number * TILE, &upcoming[number * TILE + rows.len()..]);
            let tile = self.tile(rows);
            let next = if later.is_empty() {
                tile
            } else {
                self.tile(later)
            };
            for (output, rounded) in self.rounded.iter().enumerate() {
                let scores = self.scores(tile, next, rounded);
                for (place, [live, snapshot]) in (first..first + rows.len()).zip(scores) {
                    out.live[place * outputs + output] = live as f32;
                    out.snapshot[place * outputs + output] = snapshot as f32;
                }
            }
            if rows.iter().any(|&row| self.norms[row as usize] == UNKNOWN) {
                let norms = vectorised!(self.table.isa, V => { self.columns.norms::<V>(self.matrix, tile) });
                for (&row, norm) in rows.iter().zip(norms) {
                    self.norms[row as usize] = norm;
                }
            }
            for (norm, &row) in out.norms[first..].iter_mut().zip(rows) {
                *norm = self.norms[row as usize];
            }
        }
    }

    fn backward(&mut self, rows: &[u32], changes: &[f32]) {
        let outputs = self.table.outputs;
        for (&row, changes) in rows.iter().zip(changes.chunks(outputs)) {
            if self.waiting.len() == WAITING {
                self.settle(None);
            }
            self.changes[self.waiting.len() * outputs..][..outputs].copy_from_slice(changes);
            self.waiting.push(row);
        }
    }

    fn step(&mut self, step: &Step, rows: usize, _: &[f64]) {
        self.settle(Some((step, rows)));
    }

    fn recondition(&mut self, curvature: &Curvature<'_>) {
        // Data parallelism replaces the first origins by those of rank 0.
        self.columns.follow(self.matrix, &self.table);
        let moments = vectorised!(self.table.isa, V => {
            self.columns.moments::<V>(self.matrix, &curvature.few)
        });
        self.table.recondition(moments, curvature);
        self.follow_table();
    }

    fn products(&self, first: u32, second: u32) -> Products {
        vectorised!(self.table.isa, V => { self.columns.products::<V>(self.matrix, [first, second]) })
    }

    fn visit(&mut self, state: &mut Visitor<'_>) {
        let Self {
            matrix,
            table,
            columns,
            norms,
            integers: _,
            blocks: _,
            rounded: _,
            rounded_stale: _,
            waiting: _,
            changes: _,
            sums: _,
            scratch: _,
        } = self;
        state.value(&mut **norms);
        if state.restores() {
            columns.follow(matrix, table);
        }
    }

    fn gradient(&mut self) -> Option<Gradient<'_>> {
        self.settle(None);
        Some(Gradient {
            table: &mut self.table,
            touched: None,
        })
    }
}
