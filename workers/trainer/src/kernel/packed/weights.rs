//! The live weights and the snapshot as 16-bit integers, for the forward pass.
//!
//! They are only copies: steps move the floats in the table, so no rounding error builds up.

use std::ops::Range;

use super::aligned::Aligned;
use super::blocks::Blocks;
use super::columns::{Columns, load, store, vectors};
use crate::Error;
use crate::kernel::simd::Vector;
use crate::memory::filled;

/// Adding this to a small float rounds it, and leaves it as an integer in the low bits.
const ROUNDER: f32 = 12_582_912.0;

/// What one unit of a 16-bit integer is worth, if the integers stand for numbers up to `largest`.
#[inline(always)]
pub(super) fn unit(largest: f32) -> f32 {
    // The floor keeps the reciprocal finite. The divisor leaves room for its rounding.
    (largest / 32_766.0).max(1e-36)
}

/// `value` in such units.
#[inline(always)]
pub(super) fn in_units(value: f32, unit: f32) -> i16 {
    (value / unit + ROUNDER).to_bits() as i16
}

/// What turns a block's integer product into its share of the score: `unit × product + offset`.
#[derive(Clone, Copy, Default)]
pub(super) struct Scaling {
    pub unit: f64,
    pub offset: f64,
}

/// One version of one output's weights, each times its column's step.
pub(super) struct QuantisedWeights {
    pub integers: Aligned<i16>,
    pub scalings: Vec<Scaling>,
}

impl QuantisedWeights {
    pub(super) fn new(blocks: &Blocks) -> Result<Self, Error> {
        Ok(Self {
            integers: Aligned::zeros(blocks.lines * blocks.line_columns)?,
            scalings: filled(blocks.count(), Scaling::default())?,
        })
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.integers) + size_of_val(&*self.scalings)
    }

    /// Rounds the `weights` of one block, whose columns are `span`.
    #[inline(always)]
    pub(super) fn set<V: Vector>(
        &mut self,
        (block, span): (usize, &Range<usize>),
        weights: &[f32],
        columns: &Columns,
        scratch: &mut [f32],
    ) {
        let (weights, scratch) = (&weights[..span.len()], &mut scratch[..span.len()]);
        let (steps, rests) = (&columns.steps[span.clone()], &columns.rests[span.clone()]);
        let zero = V::splat(0.0);
        let [mut most, mut least, mut rest] = [zero; 3];
        for at in vectors::<V>(span) {
            let weight = load::<V>(weights, at);
            let product = weight.mul(load(steps, at));
            (most, least) = (most.max(product), least.min(product));
            // A weight that is no number reaches the score through this sum.
            rest = weight.mul_add(load(rests, at), rest);
            store(product, scratch, at);
        }
        let mut lanes = [0.0; crate::kernel::simd::MAX_LANES];
        store(most.max(zero.sub(least)), &mut lanes, 0);
        let unit = unit(lanes.into_iter().fold(0.0, f32::max));

        // The pivots are taken off with the rounded weights, so rounding errors are centred too.
        let pivots = &columns.pivots[span.clone()];
        let (per_unit, rounder, mut centre) = (V::splat(1.0 / unit), V::splat(ROUNDER), zero);
        for at in vectors::<V>(span) {
            let rounded = load::<V>(scratch, at).mul_add(per_unit, rounder);
            centre = rounded.sub(rounder).mul_add(load(pivots, at), centre);
            store(rounded, scratch, at);
        }
        for (integer, rounded) in self.integers[span.clone()].iter_mut().zip(scratch) {
            *integer = rounded.to_bits() as i16;
        }
        self.scalings[block] = Scaling {
            unit: unit.into(),
            offset: f64::from(rest.sum()) - f64::from(unit) * f64::from(centre.sum()),
        };
    }
}
