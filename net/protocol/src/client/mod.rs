//! A rank's side of the protocol, as state machines.
//!
//! The library, the simulator, the fuzzer and the load generator all drive one [`Endpoint`]. It
//! joins a job by the [`Handshake`] of a [`WireFormat`], which gives a [`Membership`]. From that come
//! a [`Session`], which moves a [`CallQueue`] on the data path, and a [`Lease`], which keeps the
//! rank alive on a path and a thread of its own, so that a rank that computes for a long time is
//! not taken for dead. A [`Batcher`] decides for a whole socket whether datagrams travel in batches.

mod batcher;
mod calls;
mod cap;
mod endpoint;
mod failure;
pub mod format;
mod inquiry;
mod join;
mod lease;
mod leases;
mod membership;
mod native;
mod probe;
mod session;
mod socket;
mod timer;
mod trial;
mod window;

pub use batcher::{Batcher, Fallback};
pub use calls::{CallQueue, Stats};
pub use endpoint::Endpoint;
pub use failure::Failure;
pub use format::{CallId, Handshake, WireFormat};
pub use inquiry::{Inquiry, Step};
pub use join::Joiner;
pub use lease::{Farewell, Lease};
pub use leases::Leases;
pub use membership::{JoinRequest, Membership};
pub use native::Native;
pub(crate) use probe::Prober;
pub use session::Session;
pub use socket::{BatchOutbox, Outbox, Socket};
pub use window::Cause;
