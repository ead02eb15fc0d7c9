//! A worker's way to the switch.

mod afxdp;
mod reply_queues;
mod roce;
mod trial;
mod udp;

use std::os::fd::BorrowedFd;

pub use afxdp::AfXdpPort;
pub use roce::RocePort;
pub use udp::UdpPort;
use wiresum_protocol::client::Outbox;

use crate::Error;

/// Carries datagrams to and from one switch. An error in sending is a loss.
pub trait Port: Outbox + Send {
    /// Sends what [`Outbox::send_with`] has queued.
    fn flush(&mut self);

    /// Shows `visit` some of the datagrams that are waiting. Returns false if there were none.
    fn receive(&mut self, visit: impl FnMut(&[u8])) -> bool;

    /// Waits for a datagram by polling the NIC's queue in the kernel, and keeps it for
    /// [`Port::receive`]. After 0.1 ms it sleeps, for a scheduler tick or two at most. Returns
    /// false at once where the port or the NIC cannot do this.
    fn poll_queue(&mut self) -> bool {
        false
    }

    /// Asks a native switch whether it takes batches, unless that is known. The answer comes
    /// through [`Port::receive`], and after a yes datagrams wait for [`Port::flush`].
    fn try_batches(&mut self) {}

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
