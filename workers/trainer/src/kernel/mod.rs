//! Kernels: the arithmetic on one rank's columns.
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
mod packed;
pub(crate) mod select;
pub(crate) mod simd;
mod sparse;
mod step;
#[cfg(test)]
mod tests;
mod touched;
mod traits;
pub(crate) mod weight_table;

pub(crate) use dense::gemv::TILE;
pub(crate) use design::{DesignMatrix, Operator, Power};
pub(crate) use gradient::{Gradient, Quantiser};
pub(crate) use sparse::columns::ColumnUsage;
pub(crate) use step::{Penalty, Step};
pub(crate) use traits::{Kernel, Partials, Products};
pub(crate) use weight_table::{Curvature, CurvatureSample, WeightSet, WeightTable};
