//! Moving many UDP datagrams in one system call.
//!
//! A batch is a run of equally long datagrams for one peer, of which the last may be shorter. It
//! crosses the kernel as one packet: the sender's device or kernel cuts it (GSO), and the
//! receiver's kernel joins it again for a socket that asks (GRO). On a virtual link nobody cuts it,
//! so a peer that reads frames would take it for one datagram. Hence batches go only to a peer
//! that has shown that it takes them.

mod batch;
mod envelope;
mod inbox;
#[cfg(test)]
mod tests;

pub(crate) use batch::Batch;
pub(crate) use envelope::Envelope;
pub use inbox::Inbox;

/// The most messages in one system call.
pub(crate) const BURST: usize = 32;
