//! RENAME-SHIM: this crate goes once `cli/src/doctor.rs` and `cli/src/fed/summary.rs` name the new ones.

pub use wiresum_bench_allreduce as allreduce; // RENAME-SHIM
pub use wiresum_bench_common::write_table; // RENAME-SHIM
