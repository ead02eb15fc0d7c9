//! A rank's side of the protocol, as state machines.
//!
//! A [`Joiner`] gets a [`Membership`]. From that come a [`Session`], which makes calls on the
//! data path, and a [`Lease`], which keeps the rank alive on a path and a thread of its own, so
//! that a rank that computes for a long time is not taken for dead. A [`Batcher`] decides
//! for a whole port whether datagrams travel in batches.

mod batcher;
mod cap;
mod failure;
mod inquiry;
mod join;
mod lease;
mod probe;
mod session;
mod timer;
mod trial;
mod window;

pub use batcher::{BatchOutbox, Batcher, Fallback};
pub use failure::Failure;
pub use inquiry::{Inquiry, Step};
pub use join::{JoinRequest, Joiner, Membership};
pub use lease::{Farewell, Lease};
pub(crate) use probe::Prober;
pub use session::{CallId, Session, Stats};
pub(crate) use window::{Cause, Transmission, Window};

/// Where a rank puts datagrams for the switch.
pub trait Outbox {
    /// Queues a datagram of `len` bytes, all of which `fill` writes.
    fn send_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8]));

    fn send(&mut self, datagram: &[u8]) {
        self.send_with(datagram.len(), |out| out.copy_from_slice(datagram));
    }
}

impl Outbox for Vec<Vec<u8>> {
    fn send_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        let mut datagram = vec![0; len];
        fill(&mut datagram);
        self.push(datagram);
    }
}
