//! From a client's file to rows in the federation's columns and classes.

mod columns;
mod compatibility;
mod dataset;
mod partition;
mod rows;

pub(crate) use columns::Columns;
pub(crate) use compatibility::{check_compatible, skewed_columns};
pub use dataset::LocalDataset;
pub use partition::Partition;
pub(crate) use rows::Rows;
