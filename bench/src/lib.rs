//! Measurements.

pub mod allreduce;
