//! Reads data files into column shards.
//!
//! A [`DataFile`] is read twice. The first pass gives the [`Labels`] and a [`Survey`], from which
//! every rank works out the same split of the columns. The second loads one rank's [`Shard`].
//! Neither holds a whole row, so a worker needs little memory besides its shard.

mod bits;
mod convert;
mod decimals;
mod dialect;
mod double_float;
mod error;
mod file;
mod formats;
mod histogram;
mod input;
mod labels;
mod labels_file;
mod limits;
mod matrix;
mod memory;
mod output_file;
mod quantiser;
mod row_partition;
mod shard_builder;
mod sink;
mod source;
mod stats;
mod text;

pub use bits::Bits;
pub use convert::{Conversion, convert};
pub use dialect::{Decimal, Delimiter, Dialect};
pub use double_float::tolerance_for;
pub use error::{Error, quoted};
pub use file::DataFile;
pub use formats::fold_name;
pub use labels::{Label, Labels};
pub use limits::{MAX_FEATURES, MAX_ROWS};
pub use matrix::grid::Grid;
pub use matrix::packed::PackedMatrix;
pub use matrix::{DenseMatrix, LANES, Matrix, Shard, SparseMatrix};
pub use memory::filled;
pub use output_file::{AtomicFile, Destination};
pub use quantiser::{ExtentSink, Packer};
pub use row_partition::RowShare;
pub use shard_builder::{DenseBuilder, SparseBuilder};
pub use sink::RowSink;
pub use source::{IndexBase, Schema, Source};
pub use stats::Survey;
pub use text::decode;
