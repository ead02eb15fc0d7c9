//! What SAGA asks of a kernel.

use super::gradient::Gradient;
use super::simd::Isa;
use super::step::Step;
use super::weight_table::{Curvature, WeightTable};
use crate::Error;
use crate::archive::StateVisitor;

/// Where a forward pass leaves this rank's share for each row.
pub(crate) struct Partials<'a> {
    /// `u·w` with the live weights, rows × outputs.
    pub live: &'a mut [f32],
    /// The same with the snapshot.
    pub snapshot: &'a mut [f32],
    /// `‖scale × u‖²`.
    pub norms: &'a mut [f32],
}

impl<'a> Partials<'a> {
    /// The number of values that a row has.
    pub(crate) fn per_row(outputs: usize) -> usize {
        2 * outputs + 1
    }

    /// Divides a buffer of [`per_row`](Self::per_row) values for each row.
    pub(crate) fn split(values: &'a mut [f32], outputs: usize) -> Self {
        let scores = values.len() / Self::per_row(outputs) * outputs;
        let (live, rest) = values.split_at_mut(scores);
        let (snapshot, norms) = rest.split_at_mut(scores);
        Self {
            live,
            snapshot,
            norms,
        }
    }
}

/// Of two rows, as `scale × u`: the norm of the first, that of the second, and their dot product.
pub(crate) type Products = [f64; 3];

/// The stages of a batch on one rank's columns. Per-row slices are rows × outputs.
///
/// The solver's state is in the [`WeightTable`], which a kernel borrows. Two things stay here for
/// speed. The step is fused with the backward pass, so that a batch reads each weight once; and
/// during a pass a kernel works on copies of the weights (rounded, or on a GPU), until
/// [`Self::release`].
pub(crate) trait Kernel: Send {
    /// Such as `dense-avx2`.
    fn name(&self, isa: Isa) -> String;

    /// The bytes held beside the shard and the table.
    fn state_bytes(&self) -> usize;

    /// Why the kernel's device failed, if it did. Its scores are then no numbers.
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Computes the partials of as many `upcoming` rows as `out` holds. The rest are to come.
    fn forward(&mut self, table: &WeightTable, upcoming: &[u32], step: &Step, out: Partials<'_>);

    /// Adds `Σ change × u` to the batch's gradient.
    fn backward(&mut self, table: &mut WeightTable, rows: &[u32], changes: &[f32]);

    /// Ends a batch of `rows` rows, whose changes sum to `change_sums`, and moves the weights.
    fn step(&mut self, table: &mut WeightTable, step: &Step, rows: usize, change_sums: &[f64]);

    /// Ends a pass. Until the next one, the table is up to date, and its owner may change it.
    fn release(&mut self, table: &mut WeightTable);

    /// Chooses centres and scales afresh, between passes. The live weights equal the snapshot.
    fn recondition(&mut self, table: &mut WeightTable, curvature: &Curvature<'_>);

    fn products(&self, table: &WeightTable, first: u32, second: u32) -> Products;

    /// Saves or restores, between epochs, all that later ones depend on beside the table. That has
    /// been restored first.
    fn visit(&mut self, table: &WeightTable, state: &mut StateVisitor<'_>);

    /// The batch's gradient so far, if data parallelism may sum it in place before the step. What
    /// `step` then does must not depend on which rows this rank holds, and it may hold none.
    fn gradient<'t>(&'t mut self, _: &'t mut WeightTable) -> Option<Gradient<'t>> {
        None
    }
}

/// A kernel, and the table in the layout that it needs.
pub(crate) type KernelAndTable<'a> = (Box<dyn Kernel + 'a>, WeightTable);

pub(super) fn boxed<'a>((kernel, table): (impl Kernel + 'a, WeightTable)) -> KernelAndTable<'a> {
    (Box::new(kernel), table)
}
