//! Moving many UDP datagrams in one system call.
//!
//! A batch is a run of equally long datagrams for one peer, of which the last may be shorter. It
//! crosses the kernel as one packet: the sender's device or kernel segments it (GSO), and the
//! receiver's kernel coalesces it again for a socket that asks (GRO). On a virtual link nothing
//! segments it, so a peer that reads frames would take it for one datagram. Some paths lose or
//! mangle it.
//! Hence batches go only where [`wiresum_protocol::client::GsoDiscovery`] has seen them arrive.

mod batch;
mod mmsg;
mod recv_buffer;
#[cfg(test)]
mod tests;

pub(crate) use batch::Batch;
pub(crate) use mmsg::{BURST, MsgStorage};
pub use recv_buffer::RecvBuffer;
