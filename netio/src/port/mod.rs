//! A worker's way to the switch.

mod afxdp;
mod udp;

use std::os::fd::BorrowedFd;

pub use afxdp::AfXdpPort;
pub use udp::UdpPort;
use wiresum_protocol::client::Outbox;

use crate::Error;

/// Carries datagrams to and from one switch. It never blocks, and an error in sending is a loss.
pub trait Port: Outbox + Send {
    /// Sends what [`Outbox::send_with`] has queued.
    fn flush(&mut self);

    /// Shows `visit` some of the datagrams that are waiting. Returns false if there were none.
    fn receive(&mut self, visit: impl FnMut(&[u8])) -> bool;

    /// The longest IP packet that this end of the path carries.
    fn mtu(&self) -> usize;

    /// How many packets of that size can wait to be received.
    fn capacity(&self) -> usize;

    /// What becomes readable when a datagram arrives.
    fn sources(&self) -> Vec<BorrowedFd<'_>>;

    /// Reports a mistake in the set-up that only shows once the switch answers.
    fn check(&mut self) -> Result<(), Error> {
        Ok(())
    }
}
