//! What every port can do.

use std::time::Instant;

use wiresum_protocol::client::{Path, Socket};
use wiresum_protocol::wire::frame::Station;
use wiresum_protocol::wire::status::PortStatus;

use super::{PollFds, UdpPort};
use crate::{Error, RoundTrip};

/// A [`Socket`] on a real network.
pub trait Port: Socket + Send {
    /// Waits for a datagram by polling the NIC's queue in the kernel, and keeps it for
    /// [`Socket::receive`]. It gives up after 50 µs. Returns
    /// false at once where the port or the NIC cannot do this, or not between batches.
    fn poll_queue(&mut self) -> bool {
        false
    }

    /// The longest IP packet that the port carries.
    fn mtu(&self) -> usize;

    /// That of the interface, which may be more.
    fn interface_mtu(&self) -> usize {
        self.mtu()
    }

    /// How many packets of that size can wait to be received.
    fn capacity(&self) -> usize;

    /// Where it sends from, if the kernel may not know that.
    fn station(&self) -> Option<Station> {
        None
    }

    /// What it sends through, likewise.
    fn nic(&self) -> Option<PortStatus> {
        None
    }

    /// What becomes readable when a datagram arrives. [`Socket::receive`] may change them.
    fn sources(&self) -> &PollFds;

    /// Must come right before each sleep on those. Returns false if a datagram has come meanwhile.
    fn prepare_to_sleep(&mut self) -> bool {
        true
    }

    /// Whether [`Port::take_round_trip`] is wanted. That costs a little for each datagram.
    fn set_timestamps(&mut self, _on: bool) {}

    /// From the first departure to the latest arrival, since the last time that it was asked.
    /// `found` is when the caller began the receive that brought that arrival.
    ///
    /// A port whose sends return at once, and that has no better clock, leaves this to its caller.
    fn take_round_trip(&mut self, _found: Instant) -> Option<RoundTrip> {
        None
    }

    /// The paths that have a socket of their own, which another thread can use.
    fn split(&mut self) -> Vec<(Path, &mut UdpPort)> {
        Vec::new()
    }

    /// Reports, once, what keeps the port from working. Some causes show only when the switch
    /// answers.
    fn check(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Why nothing can have reached the switch, if it knows. Asked after a join has failed.
    fn diagnose(&mut self) -> Option<Error> {
        None
    }
}
