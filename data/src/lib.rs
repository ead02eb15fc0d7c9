//! Reads data files into column shards.

mod matrix;

pub use matrix::{DenseMatrix, LANES, Matrix, Shard, SparseMatrix};
