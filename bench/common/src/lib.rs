//! What several benchmarks need.

pub mod files;
mod format;
pub mod json_lines;
pub mod procfs;
pub mod python;

pub use format::{format_bytes, write_table};
