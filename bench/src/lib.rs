//! Measurements.

pub mod allreduce;
pub mod train;
