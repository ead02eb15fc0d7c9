//! What several benchmarks need.

pub mod python;
mod table;

pub use table::write_table;
