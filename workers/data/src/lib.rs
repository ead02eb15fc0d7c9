//! Reads data files into column shards.
//!
//! A [`DataFile`] is read twice. The first pass gives the [`Labels`] and a [`Survey`], from which
//! every rank works out the same split of the columns. The second loads one rank's [`Shard`].
//! Neither holds a whole row, so a worker needs little memory besides its shard.

mod balance;
mod bits;
mod decimals;
mod destination;
mod dialect;
mod error;
mod file;
mod fill;
mod formats;
mod grid;
mod input;
mod labels;
mod labels_file;
mod matrix;
mod packed;
mod pages;
mod remainders;
mod rounding;
mod share;
mod source;
mod survey;
mod text;

pub use bits::Bits;
pub use destination::{Destination, Draft};
pub use dialect::{Decimal, Delimiter, Dialect};
pub use error::{Error, quoted};
pub use file::DataFile;
pub use fill::{DenseFill, SparseFill};
pub use formats::{Conversion, RowSink, convert, fold_name};
pub use grid::Grid;
pub use labels::{Label, Labels};
pub use matrix::{DenseMatrix, LANES, Matrix, Shard, SparseMatrix};
pub use packed::PackedMatrix;
pub use pages::filled;
pub use remainders::tolerance_for;
pub use rounding::{Extents, Packer};
pub use share::RowShare;
pub use source::{IndexBase, Schema, Source};
pub use survey::Survey;
pub use text::decode;

/// The most features that a file may have, and the highest LIBSVM index.
pub const MAX_FEATURES: usize = 1 << 27;

/// The most rows that a training or test file may have.
pub const MAX_ROWS: usize = u32::MAX as usize;
