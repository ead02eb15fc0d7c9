//! Measurements.

pub mod allreduce;
pub mod engine;
mod python;
mod table;
pub mod train;
