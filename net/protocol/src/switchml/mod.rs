//! SwitchML, as its P4 program for the Tofino speaks it.
//!
//! - [`packet`]: the bytes.
//! - [`slot`]: its rule for adding, which is weaker than ours.
//! - [`SwitchMl`] and [`Negotiation`]: how our client speaks it.

mod check;
mod format;
mod negotiation;
pub mod packet;
pub mod slot;

pub use format::SwitchMl;
pub use negotiation::Negotiation;

/// The most workers in a session: one bit each in a slot's bitmaps.
pub const MAX_WORKERS: usize = 32;
/// The most packets that a worker keeps in flight.
pub const MAX_WINDOW: u16 = 64;
/// Each has two sets.
pub const SLOTS: usize = 8192;
/// Where SwitchML's own clients send, whatever they are told.
pub const SWITCH_PORT: u16 = 48864;
/// Every copy of a sum goes to the port that its last packet came from, so all ranks use this one.
pub const WORKER_PORT: u16 = 4000;
/// The TCP port of the controller's gRPC service.
pub const CONTROLLER_PORT: u16 = 50099;

/// What a session is called in the status and the log of our switch.
pub fn job_name(session: u64) -> String {
    format!("switchml-{session:x}")
}
