//! Kernels: the arithmetic on one rank's columns, and the weights that belong to them.
//!
//! A kernel sees the rows *centred*, `u = x − centre`, and steps each column by the square of its
//! *scale*. Weights are always those of the raw features. Nothing that a kernel computes may steer
//! the solver until it has been summed over the ranks, because kernels round differently.
//!
//! Those are SAGA's kernels, in `f32`. An [`Operator`] has only the two products, in `f64`.

mod dense;
mod design;
#[cfg(feature = "gpu")]
pub(crate) mod gpu;
mod gradient;
mod lent;
mod packed;
pub(crate) mod simd;
mod snapshot;
mod sparse;
mod step;
#[cfg(test)]
mod tests;
mod weight_table;

use zerocopy::{FromBytes, IntoBytes};

use crate::archive::Visitor;
pub(crate) use dense::DenseKernel;
pub(crate) use dense::gemv::TILE;
pub(crate) use design::{Design, Operator, Power};
pub(crate) use gradient::{Gradient, Quantiser};
pub(crate) use lent::{Lent, lend};
pub(crate) use packed::PackedKernel;
pub(crate) use snapshot::{FLAT, FLATTEST};
pub(crate) use sparse::SparseKernel;
pub(crate) use sparse::columns::Usage;
pub(crate) use step::Step;
pub(crate) use weight_table::Table;

/// The penalty on the weights.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Penalty {
    pub l2: f64,
    pub l1: f64,
}

/// One of the three sets of weights that a kernel holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    /// The weights that steps change.
    Live,
    /// The live weights as they were when the last epoch ended.
    Snapshot,
    /// The best snapshot so far.
    Best,
}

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

/// Rows that stand for the curvature of the loss: `Σ weight × x xᵀ` estimates its Hessian.
#[derive(Clone, Copy)]
pub(crate) struct Sample<'a> {
    pub rows: &'a [u32],
    pub weights: &'a [f32],
}

/// What a kernel needs to choose each column's centre and scale.
pub(crate) struct Curvature<'a> {
    /// Every row.
    pub all: Sample<'a>,
    /// Fewer rows, which will do for columns that most rows use.
    pub few: Sample<'a>,
    /// The mean of the stored residuals, one an output.
    pub mean_residual: &'a [f64],
    /// Added to each column's curvature.
    pub l2: f64,
    /// If false, steps stay those of the raw features and the curvature is only recorded.
    pub precondition: bool,
    /// Turns sums over these rows into sums over those of all ranks.
    pub complete: &'a dyn Fn(&mut [f64]),
}

/// Of two rows, as `scale × u`: the norm of the first, that of the second, and their dot product.
pub(crate) type Products = [f64; 3];

/// Sums over this rank's weights at the end of an epoch.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct Summary {
    /// The penalty on the live weights.
    pub penalty: f64,
    /// The columns' share of the duality gap, estimated as `snapshot` describes.
    pub gap: f64,
    /// `l2 × ‖live − snapshot‖²`.
    pub travel: f64,
    /// `‖(live − snapshot) / scale‖²`.
    pub scaled_travel: f64,
}

/// The stages of a batch on one rank's columns. Per-row slices are rows × outputs.
pub(crate) trait Kernel {
    type Weights: Weights;

    /// Such as `dense-avx2`.
    fn name(&self) -> String;

    /// The bytes held beside the shard.
    fn state_bytes(&self) -> usize;

    /// Why the kernel's device failed, if it did. Its scores are then no numbers.
    fn check(&self) -> Result<(), crate::Error> {
        Ok(())
    }

    fn weights(&mut self) -> &mut Self::Weights;

    /// Computes the partials of as many `upcoming` rows as `out` holds. The rest are to come.
    fn forward(&mut self, upcoming: &[u32], step: &Step, out: Partials<'_>);

    /// Adds `Σ change × u` to the batch's gradient.
    fn backward(&mut self, rows: &[u32], changes: &[f32]);

    /// Ends a batch of `rows` rows, whose changes sum to `change_sums`, and moves the weights.
    fn step(&mut self, step: &Step, rows: usize, change_sums: &[f64]);

    /// Chooses centres and scales afresh. The live weights equal the snapshot.
    fn recondition(&mut self, curvature: &Curvature<'_>);

    fn products(&self, first: u32, second: u32) -> Products;

    /// Saves or restores, between epochs, all that later ones depend on beside the weights. Those
    /// have been restored first.
    fn visit(&mut self, state: &mut Visitor<'_>);

    /// The batch's gradient so far, if data parallelism may sum it in place before the step. What
    /// `step` then does must not depend on which rows this rank holds, and it may hold none.
    fn gradient(&mut self) -> Option<Gradient<'_>> {
        None
    }
}

/// What happens to a kernel's weights between epochs.
pub(crate) trait Weights {
    /// Sets every version to `weights × factor`, given as outputs × the shard's columns.
    fn import(&mut self, weights: &[f64], factor: f64);

    /// The same for the live weights alone.
    fn import_live(&mut self, weights: &[f64], factor: f64);

    /// Saves or restores every bit.
    fn visit(&mut self, state: &mut Visitor<'_>);

    /// A version times `factor`, as outputs × the shard's columns.
    fn export(&self, version: Version, factor: f64) -> Vec<f32>;

    /// The same column by column, and without the columns that it has left out as unused.
    fn export_used(&self, version: Version, factor: f64) -> Vec<f64>;

    /// Sets the weights of constant columns to zero, which changes no centred score.
    fn clear_constant_columns(&mut self);

    /// The loss's curvature along the steepest column, as the scales assume it.
    fn most_curvature(&self) -> f64;

    /// The loss's share of each column's curvature beside `l2`, summed; and its squares, summed.
    fn loss_shares(&self, l2: f64) -> [f64; 2];

    /// `centre·w` for each output.
    fn centre_scores(&self, version: Version) -> Vec<f64>;

    /// Makes the snapshot the best version if `keep`, then the live weights the snapshot.
    fn take_snapshot(&mut self, keep: bool, step: &Step) -> Summary;

    /// Overwrites a version with the best one.
    fn recall_best(&mut self, version: Version);

    /// Sets the mean gradient to zero.
    fn forget_gradient(&mut self);
}
