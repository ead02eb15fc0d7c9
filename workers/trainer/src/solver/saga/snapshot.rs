//! The one pass over a table that ends an epoch: it takes the snapshot and sums its
//! [`SnapshotSummary`].
//!
//! The gap is what the objective could still gain along the weights. A gradient `g` in a direction
//! of curvature `c` is worth `g² / 2c`, and `c` is at least L2. It is reckoned twice and added:
//! - for the gradient of the whole epoch, which the distance travelled gives away. Noise averages
//!   out of it, so it can be taken to lie in the flattest direction;
//! - for the gradient now, which is noisier, but shows even where steps are too small for `f32`.

use zerocopy::{FromBytes, IntoBytes};

use crate::kernel::simd::{MAX_LANES, Vector};
use crate::kernel::weight_table::*;
use crate::kernel::{Step, WeightTable};

/// The curvature assumed for the epoch's gradient, as a share of the column's own, beside L2.
pub(crate) const FLATTEST: f64 = 1e-6;
/// The same for the present gradient.
pub(crate) const FLAT: f64 = 0.1;

/// Columns between two flushes of the `f32` sums, which keeps the penalty exact to about 1e-7.
const BLOCK: usize = 256;
const LANE_NUMBERS: [u32; MAX_LANES] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// Sums over this rank's weights at the end of an epoch.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct SnapshotSummary {
    /// The penalty on the live weights.
    pub penalty: f64,
    /// The columns' share of the duality gap, estimated as above.
    pub gap: f64,
    /// `l2 × ‖live − snapshot‖²`.
    pub travel: f64,
    /// `‖(live − snapshot) / scale‖²`.
    pub scaled_travel: f64,
}

#[inline(always)]
pub(super) fn take<V: Vector>(table: &mut WeightTable, keep: bool, step: &Step) -> SnapshotSummary {
    let (padded, constants) = (table.spread.len(), Constants::<V>::new(step));
    let mut totals = [0.0; 4];
    for block in (0..padded).step_by(BLOCK) {
        for output in 0..table.outputs {
            let mut sums = [V::splat(0.0); 4];
            for column in (block..padded.min(block + BLOCK)).step_by(V::LANES) {
                let spread = table.spread[column..][..V::LANES].as_ptr();
                let best = table.best[output * padded + column..][..V::LANES].as_mut_ptr();
                // SAFETY: both slices hold a vector, and the table is padded as far as they are.
                unsafe {
                    let scale = load::<V>(table, column, 0)[SCALE];
                    let mut fields = load::<V>(table, column, field(output, 0));
                    constants.add(fields, scale, V::load(spread), &mut sums);
                    if keep {
                        fields[SNAPSHOT].store(best);
                    }
                    fields[SNAPSHOT] = fields[LIVE];
                    store(table, column, field(output, 0), fields);
                }
            }
            for (total, sum) in totals.iter_mut().zip(sums) {
                *total += f64::from(sum.sum());
            }
        }
    }
    let [penalty, gap, travel, scaled_travel] = totals;
    SnapshotSummary {
        penalty,
        gap,
        travel,
        scaled_travel,
    }
}

/// Four fields of a vector's worth of columns.
///
/// # Safety
/// The fields must exist, and the columns lie within the table's padding.
#[inline(always)]
unsafe fn load<V: Vector>(table: &WeightTable, column: usize, first: usize) -> [V; 4] {
    let (step, start) = (
        table.field_stride,
        column * table.column_stride + first * table.field_stride,
    );
    let base = table.values()[start..].as_ptr();
    // SAFETY: the caller's promise.
    unsafe {
        match table.layout {
            Layout::Planes => [
                V::load(base),
                V::load(base.add(step)),
                V::load(base.add(2 * step)),
                V::load(base.add(3 * step)),
            ],
            Layout::Records => V::gather_quads(base, LANE_NUMBERS.as_ptr(), table.column_stride),
        }
    }
}

/// # Safety
/// As for [`load`].
#[inline(always)]
unsafe fn store<V: Vector>(table: &mut WeightTable, column: usize, first: usize, fields: [V; 4]) {
    let (layout, stride, step) = (table.layout, table.column_stride, table.field_stride);
    let base = table.values_mut()[column * stride + first * step..].as_mut_ptr();
    // SAFETY: the caller's promise.
    unsafe {
        match layout {
            Layout::Planes => fields[SNAPSHOT].store(base.add(SNAPSHOT * step)),
            Layout::Records => V::scatter_quads(fields, base, LANE_NUMBERS.as_ptr(), stride),
        }
    }
}

#[derive(Clone, Copy)]
struct Constants<V> {
    root_l2: V,
    l1: V,
    /// One over the sum of an epoch's steps.
    per_epoch: V,
}

impl<V: Vector> Constants<V> {
    #[inline(always)]
    fn new(step: &Step) -> Self {
        Self {
            root_l2: V::splat(step.penalty.l2.sqrt() as f32),
            l1: V::splat(step.penalty.l1 as f32),
            per_epoch: V::splat((step.row_share / step.learning_rate) as f32),
        }
    }

    /// Adds to the four sums, in the order of [`SnapshotSummary`]. Nothing is squared until it is
    /// scaled.
    #[inline(always)]
    fn add(&self, fields: [V; 4], scale: V, spread: V, sums: &mut [V; 4]) {
        let (zero, half, tiny) = (V::splat(0.0), V::splat(0.5), V::splat(f32::MIN_POSITIVE));
        let weight = fields[LIVE];
        let (size, shrunk) = (weight.max(zero.sub(weight)), weight.mul(self.root_l2));
        sums[0] = sums[0].add(shrunk.mul(half).mul_add(shrunk, size.mul(self.l1)));

        let unit = V::splat(1.0).div(scale.max(tiny));
        let distance = weight.sub(fields[SNAPSHOT]);
        let (shrunk_distance, scaled_distance) = (distance.mul(self.root_l2), distance.mul(unit));
        sums[2] = shrunk_distance.mul_add(shrunk_distance, sums[2]);
        sums[3] = scaled_distance.mul_add(scaled_distance, sums[3]);

        let (spread, root_l2) = (spread.mul(scale), self.root_l2.mul(scale));
        let (own, l2) = (spread.mul(spread), root_l2.mul_add(root_l2, tiny));
        let epoch_gradient = scaled_distance.mul(self.per_epoch);
        let epoch_gap = epoch_gradient
            .div(own.mul_add(V::splat(FLATTEST as f32), l2))
            .mul(epoch_gradient);

        // With L1 the gradient that counts is the one that a proximal step would follow.
        let curvature = own.mul_add(V::splat(FLAT as f32), l2);
        let smooth = shrunk.mul_add(root_l2, fields[MEAN_GRADIENT].mul(scale));
        let threshold = self.l1.mul(scale);
        let pull = weight.mul(unit).mul(curvature).sub(smooth);
        let gradient = smooth.add(pull.min(threshold).max(zero.sub(threshold)));
        sums[1] = gradient
            .div(curvature)
            .mul_add(gradient, epoch_gap)
            .mul_add(half, sums[1]);
    }
}
