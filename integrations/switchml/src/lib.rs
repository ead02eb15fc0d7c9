//! SwitchML's gRPC control, on both sides: [`join`] makes a rank of a job on a Tofino or on our
//! switch, and a [`Controller`] lets such ranks, and SwitchML's own clients, use our switch.
//!
//! It is a crate apart so that the client library links no gRPC stack. It serves the `wiresum`
//! binary; its items are not a stable interface.

#![forbid(unsafe_code)]

mod controller;
pub mod grpc;
pub mod messages;
mod worker;

pub use controller::{Controller, Rendezvous};
pub use wiresum_protocol::switchml::{CONTROLLER_PORT, SWITCH_PORT};
pub use worker::{SOURCE_VARIABLE, check_job, join, join_from, loopback_address};
