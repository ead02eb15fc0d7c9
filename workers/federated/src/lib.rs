//! Federated learning on the switch.
//!
//! A [coordinator](serve) and its [owners](join) talk over TCP, and only the updates cross the
//! switch, as wrapping integers. [Gossip](gossip) needs neither coordinator nor switch.

#![forbid(unsafe_code)]

mod bytes;
mod charter;
mod coordinator;
mod data;
mod dropout;
mod error;
mod gossip;
mod identity;
mod learning;
pub mod ledger;
mod message;
mod net;
mod owner;
mod plan;
mod privacy;
mod random;
mod report;
mod secure;
mod simulation;
mod switch_key;
#[cfg(test)]
mod tests;
mod uplink;

pub use coordinator::{Coordinator, export, serve};
pub use data::{Holding, Partition};
pub use dropout::Dropout;
pub use error::Error;
pub use gossip::{Peer, Topology, gossip};
pub use identity::{COORDINATOR, Credentials, Identity, Roster};
pub use net::Patience;
pub use owner::{Demands, Owner, SAFE_THRESHOLD, join};
pub use plan::{Algorithm, LocalWork, Plan};
pub use privacy::Privacy;
pub use report::{ClientReport, Report, RoundReport};
pub use simulation::Simulation;
pub use switch_key::SwitchKey;
pub use uplink::NO_SWITCHML;

/// The most owners in a federation: a secret is shared over the field of 256 elements.
pub const MAX_OWNERS: usize = 255;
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
        | message::is_readable(bytes)
}
