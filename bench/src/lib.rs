//! Measurements.

pub mod allreduce;
pub mod engine;
mod python;
pub mod train;
