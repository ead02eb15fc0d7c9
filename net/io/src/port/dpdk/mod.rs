//! The `dpdk` transport: a rank polls a DPDK port, for its data and its heartbeats.
//!
//! As with the engine, a port is either shared with the kernel, which then has the address and
//! answers for it, or owned, and then the rank does.

mod backlog;
mod data;
mod heartbeat;
mod next_hop;
mod setup;
mod shared;
mod source_ports;
mod stack;

pub use setup::{DpdkOptions, open};
