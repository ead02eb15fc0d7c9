//! The trainer through its public interface.

mod common;

mod checkpoint;
mod convergence;
mod data_parallel;
mod job;
mod model_file;
mod newton;
mod optima;
