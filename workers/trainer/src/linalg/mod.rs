//! Linear algebra in `f64` that gives the same bits on every machine.

mod cholesky;
mod vector;

pub(crate) use cholesky::Cholesky;
pub(crate) use vector::{add_multiple, cut, dot, dot_in_lanes};
