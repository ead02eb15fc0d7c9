//! Measurements.

pub mod allreduce;
pub mod engine;
pub mod train;
