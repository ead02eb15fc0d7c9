//! From an owner's file to rows in the federation's columns and classes.

mod agreement;
mod columns;
mod holding;
mod partition;
mod rows;

pub(crate) use agreement::{check_alike, far_columns};
pub(crate) use columns::Columns;
pub use holding::Holding;
pub use partition::Partition;
pub(crate) use rows::Rows;
