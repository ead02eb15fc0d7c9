//! A worker's way to the switch.

mod afxdp;
mod reply_queues;
mod roce;
mod sources;
mod udp;

pub use afxdp::AfXdpPort;
pub use roce::RocePort;
pub use sources::Sources;
pub use udp::UdpPort;
use wiresum_protocol::Time;
use wiresum_protocol::client::{BatchOutbox, Outbox};

use crate::Error;

/// Carries datagrams to and from one switch. An error in sending is a loss.
pub trait Port: Outbox + Send {
    /// Sends what [`Outbox::send_with`] has queued.
    fn flush(&mut self);

    /// Shows `visit` some of the datagrams that are waiting. Returns false if there were none.
    /// `now` is the caller's clock, which a polling loop has read anyway.
    fn receive(&mut self, now: Time, visit: impl FnMut(&[u8])) -> bool;

    /// Waits for a datagram by polling the NIC's queue in the kernel, and keeps it for
    /// [`Port::receive`]. After 0.1 ms it sleeps, for a scheduler tick or two at most. Returns
    /// false at once where the port or the NIC cannot do this.
    fn poll_queue(&mut self) -> bool {
        false
    }

    /// Present if the port can send batches. While it does, datagrams wait for [`Port::flush`].
    fn batches(&mut self) -> Option<&mut dyn BatchOutbox> {
        None
    }

    /// The longest IP packet that the port carries.
    fn mtu(&self) -> usize;

    /// That of the interface, which may be more.
    fn interface_mtu(&self) -> usize {
        self.mtu()
    }

    /// How many packets of that size can wait to be received.
    fn capacity(&self) -> usize;

    /// What becomes readable when a datagram arrives. [`Port::receive`] may change them.
    fn sources(&self) -> &Sources;

    /// Reports, once, what keeps the port from working. Some causes show only when the switch answers.
    fn check(&mut self) -> Result<(), Error> {
        Ok(())
    }
}
