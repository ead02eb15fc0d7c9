//! Federated learning on the switch.
//!
//! A [coordinator](serve) and its [clients](join) talk over TCP, and only the updates cross the
//! switch, as wrapping integers. [Gossip](gossip) needs neither coordinator nor switch.

#![forbid(unsafe_code)]

mod allreduce;
mod bytes;
mod client;
mod config;
mod coordinator;
mod data;
mod dropout;
mod error;
mod gossip;
mod identity;
mod learning;
pub mod ledger;
mod net;
mod plan;
mod privacy;
mod protocol;
mod random;
mod report;
mod secure;
mod simulation;
mod switch_key;
#[cfg(test)]
mod tests;

pub use allreduce::NO_SWITCHML;
pub use client::{Client, PrivacyPolicy, SAFE_THRESHOLD, join};
pub use coordinator::{Coordinator, export, serve};
pub use data::{LocalDataset, Partition};
pub use dropout::Dropout;
pub use error::Error;
pub use gossip::{Peer, Topology, gossip};
pub use identity::{COORDINATOR, Credentials, Identity, Roster};
pub use net::Timeouts;
pub use plan::{Algorithm, LocalWork, TrainingPlan};
pub use privacy::Privacy;
pub use report::{ClientReport, Report, RoundReport};
pub use simulation::Simulation;
pub use switch_key::SwitchKey;

/// The most clients in a federation: a secret is shared over the field of 256 elements.
pub const MAX_CLIENTS: usize = 255;
/// The most peers that gossip. All talk to all at the start and at the end.
pub const MAX_PEERS: usize = 64;
/// The most weights and biases of a model.
pub const MAX_PARAMETERS: usize = 1 << 24;
/// The most for Newton's method, whose sums hold about half their square.
pub const MAX_NEWTON_PARAMETERS: usize = 1024;
pub const MAX_ROUNDS: u32 = 100_000;

/// For the fuzzer: whether `bytes` are a roster, an identity, a checkpoint's body or a message.
#[doc(hidden)]
pub fn is_readable(bytes: &[u8]) -> bool {
    Roster::parse(bytes).is_ok()
        | Identity::parse(bytes).is_ok()
        | coordinator::is_checkpoint_body(bytes)
        | protocol::is_readable(bytes)
}
