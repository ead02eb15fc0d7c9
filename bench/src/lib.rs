//! Measurements.

pub mod allreduce;
pub mod engine;
pub mod fed;
mod python;
pub mod soak;
mod table;
pub mod train;

pub use table::write_table;
