//! From a client's file to rows in the federation's columns and classes.

mod dataset;
mod partition;
mod rows;

pub use dataset::LocalDataset;
pub use partition::Partition;
pub(crate) use rows::Rows;
