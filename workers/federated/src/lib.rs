//! Federated learning on the switch.
//!
//! A [coordinator](serve) and its [clients](join) talk over TCP, and only the updates cross the
//! switch, as wrapping integers. [Gossip](gossip()) needs neither coordinator nor switch.

#![forbid(unsafe_code)]

mod allreduce;
mod bytes;
mod client;
mod config;
mod coordinator;
mod data;
mod dropout;
mod error;
mod files;
mod fuzzing;
mod gossip;
mod identity;
mod learning;
pub mod ledger;
mod limits;
mod net;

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
pub use client::{Client, PrivacyPolicy, join};
pub use config::{Algorithm, LocalWork, TrainingPlan};
pub use coordinator::{Coordinator, export, serve};
pub use data::{LocalDataset, Partition};
pub use dropout::Dropout;
pub use error::Error;
pub use fuzzing::is_readable;
pub use gossip::{Peer, Topology, gossip};
pub use identity::{COORDINATOR, Credentials, Identity, Roster};
pub use limits::{
    MAX_CLIENTS, MAX_NEWTON_PARAMETERS, MAX_PARAMETERS, MAX_PEERS, MAX_ROUNDS, SAFE_THRESHOLD,
};
pub use net::Timeouts;
pub use privacy::Privacy;
pub use report::{ClientReport, Report, RoundReport};
pub use simulation::Simulation;
pub use switch_key::SwitchKey;
