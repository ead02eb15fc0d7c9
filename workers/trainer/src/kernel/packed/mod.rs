//! The kernel for dense shards of 1 to 8 bits a value.
//!
//! Both passes multiply codes by 16-bit integers, and sum exactly: the forward pass by the weights,
//! the backward pass by the rows' changes. Everything else is in floats, once a batch. That is as
//! much work as dozens of rows, so the backward pass waits for many rows, and then goes through the
//! columns in blocks that stay in the cache while they are summed, stepped and rounded.
//!
//! All that it holds beside the table follows from the table.

mod aligned;
mod backward;
mod blocks;
mod columns;
mod integers;
mod scalar;
#[cfg(test)]
mod tests;
mod weights;
#[cfg(target_arch = "x86_64")]
mod x86;

use wiresum_data::PackedMatrix;

use super::gradient::Gradient;
use super::simd::{Isa, Vector, vectorised};
use super::step::Step;
use super::traits::{Kernel, Partials, Products};
use super::weight_table::*;
use crate::Error;
use crate::archive::StateVisitor;
use crate::memory::filled;
use aligned::Aligned;
use blocks::{Blocks, MAX_BLOCK};
use columns::Columns;
use integers::IntegerLoops;
use scalar::{Line, TILE};
use weights::QuantisedWeights;

/// The rows that the backward pass waits for.
const WAITING: usize = 64;
/// Marks a norm that is not known yet.
const UNKNOWN: f32 = -1.0;

pub(crate) struct PackedKernel<'a> {
    matrix: &'a PackedMatrix,
    integers: IntegerLoops,
    blocks: Blocks,
    columns: Columns,
    /// The live weights and the snapshot of each output.
    rounded: Vec<[QuantisedWeights; 2]>,
    rounded_stale: bool,
    norms: Vec<f32>,
    /// The rows whose backward pass is still to come, and their changes.
    waiting: Vec<u32>,
    changes: Vec<f32>,
    sums: Aligned<i32>,
    scratch: Aligned<f32>,
}

impl<'a> PackedKernel<'a> {
    pub(crate) fn new(
        isa: Isa,
        matrix: &'a PackedMatrix,
        outputs: usize,
    ) -> Result<(Self, WeightTable), Error> {
        let first_row = |column| match matrix.rows() {
            0 => 0.0,
            _ => matrix.value(0, column),
        };
        let table = WeightTable::dense(isa, matrix.columns(), outputs, first_row)?;
        let (blocks, mut columns) = (Blocks::new(matrix), Columns::new(matrix)?);
        columns.follow(matrix, &table);
        let versions = |_| {
            Ok([
                QuantisedWeights::new(&blocks)?,
                QuantisedWeights::new(&blocks)?,
            ])
        };
        let kernel = Self {
            matrix,
            integers: IntegerLoops::available(isa, matrix.width())[0],
            blocks,
            columns,
            rounded: (0..outputs).map(versions).collect::<Result<_, Error>>()?,
            rounded_stale: true,
            norms: filled(matrix.rows(), UNKNOWN)?,
            waiting: Vec::with_capacity(WAITING),
            changes: filled(WAITING * outputs, 0.0)?,
            sums: Aligned::zeros(MAX_BLOCK)?,
            scratch: Aligned::zeros(MAX_BLOCK)?,
        };
        Ok((kernel, table))
    }

    #[inline(always)]
    fn round<V: Vector>(&mut self, table: &WeightTable, output: usize, which: usize, block: usize) {
        let span = self.blocks.columns(block);
        let weights = &table.values()[field(output, which) * table.field_stride..];
        self.rounded[output][usize::from(which == SNAPSHOT)].set::<V>(
            (block, &span),
            &weights[span.start..],
            &self.columns,
            &mut self.scratch,
        );
    }

    fn round_all(&mut self, table: &WeightTable) {
        vectorised!(table.isa, V => {
            for output in 0..table.outputs {
                for block in 0..self.blocks.count() {
                    for which in [LIVE, SNAPSHOT] {
                        self.round::<V>(table, output, which, block);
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
        [live, snapshot]: &[QuantisedWeights; 2],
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
}

impl Kernel for PackedKernel<'_> {
    fn name(&self, _: Isa) -> String {
        format!("packed{}-{}", self.matrix.bits(), self.integers.name)
    }

    fn state_bytes(&self) -> usize {
        let rounded: usize = self
            .rounded
            .iter()
            .flatten()
            .map(QuantisedWeights::bytes)
            .sum();
        self.columns.bytes() + rounded + size_of_val(&*self.norms)
    }

    fn release(&mut self, _: &mut WeightTable) {
        self.rounded_stale = true;
    }

    fn forward(&mut self, table: &WeightTable, upcoming: &[u32], _: &Step, out: Partials<'_>) {
        if std::mem::take(&mut self.rounded_stale) {
            self.round_all(table);
        }
        let outputs = table.outputs;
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
                let norms =
                    vectorised!(table.isa, V => { self.columns.norms::<V>(self.matrix, tile) });
                for (&row, norm) in rows.iter().zip(norms) {
                    self.norms[row as usize] = norm;
                }
            }
            for (norm, &row) in out.norms[first..].iter_mut().zip(rows) {
                *norm = self.norms[row as usize];
            }
        }
    }

    fn backward(&mut self, table: &mut WeightTable, rows: &[u32], changes: &[f32]) {
        let outputs = table.outputs;
        for (&row, changes) in rows.iter().zip(changes.chunks(outputs)) {
            if self.waiting.len() == WAITING {
                self.settle(table, None);
            }
            self.changes[self.waiting.len() * outputs..][..outputs].copy_from_slice(changes);
            self.waiting.push(row);
        }
    }

    fn step(&mut self, table: &mut WeightTable, step: &Step, rows: usize, _: &[f64]) {
        self.settle(table, Some((step, rows)));
    }

    fn recondition(&mut self, table: &mut WeightTable, curvature: &Curvature<'_>) {
        // Data parallelism replaces the first origins by those of rank 0.
        self.columns.follow(self.matrix, table);
        let moments = vectorised!(table.isa, V => {
            self.columns.moments::<V>(self.matrix, &curvature.few)
        });
        table.recondition(moments, curvature);
        self.columns.follow(self.matrix, table);
        self.norms.fill(UNKNOWN);
        self.rounded_stale = true;
    }

    fn products(&self, table: &WeightTable, first: u32, second: u32) -> Products {
        vectorised!(table.isa, V => { self.columns.products::<V>(self.matrix, [first, second]) })
    }

    fn visit(&mut self, table: &WeightTable, state: &mut StateVisitor<'_>) {
        let Self {
            matrix,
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

    fn gradient<'t>(&'t mut self, table: &'t mut WeightTable) -> Option<Gradient<'t>> {
        self.settle(table, None);
        Some(Gradient {
            table,
            touched: None,
        })
    }
}
