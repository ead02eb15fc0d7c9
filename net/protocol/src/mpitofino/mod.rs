//! mpitofino's beacon, control messages, packets and slot rule, specified in `docs/mpitofino.md`.
//!
//! Its *channel* is a group of clients under one tag, which `status` shows as a job.

mod beacon;
mod channel;
pub mod control;
mod fabric;
pub mod packet;
mod registry;
mod report;
mod slots;

pub use beacon::Beacon;
pub use fabric::{Egress, Fabric, SharedFabric};
pub use registry::{ConnectionId, Registry, Settings};
pub use report::{ChannelEnd, Output, Refusal};
pub use slots::Violation;

/// The only TCP port to which its node daemon connects.
pub const CONTROL_PORT: u16 = 11000;
/// The longest message, which its client library always sends.
pub const MESSAGE_PACKETS: usize = 64;
pub const MESSAGES_IN_FLIGHT: usize = 4;
/// The packets that a client may send ahead of its results.
pub const WINDOW: usize = MESSAGE_PACKETS * MESSAGES_IN_FLIGHT;
/// The part of a receive ring that no window may count on. A driver hands over a poll's 64 frames
/// before it replaces their buffers, and does that in batches. ARP and status share the ring too.
const RING_RESERVE: usize = 128;

/// The widest window with which that many clients cannot overflow a receive ring of `frames`.
pub fn window_for(frames: usize, clients: usize) -> usize {
    (frames.saturating_sub(RING_RESERVE) / clients).clamp(1, WINDOW)
}

/// A channel's name in status and the log.
pub fn job_name(tag: u64) -> String {
    format!("mpitofino-{tag}")
}
