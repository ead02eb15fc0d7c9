//! How the switch sends.

use std::net::SocketAddrV4;

use crate::Peer;

/// Where the switch puts its replies.
pub trait Replies {
    /// Queues one datagram, made of `head` followed by `payload`.
    fn send(&mut self, to: Peer, head: &[u8], payload: &[u8]);

    /// Queues the same datagram for each of `peers`.
    #[inline]
    fn send_to_all(&mut self, peers: impl Iterator<Item = Peer>, head: &[u8], payload: &[u8])
    where
        Self: Sized,
    {
        peers.for_each(|peer| self.send(peer, head, payload));
    }

    /// Present if replies can leave in batches.
    fn batches(&mut self) -> Option<&mut dyn GsoReplies> {
        None
    }
}

impl Replies for Vec<(Peer, Vec<u8>)> {
    fn send(&mut self, to: Peer, head: &[u8], payload: &[u8]) {
        self.push((to, [head, payload].concat()));
    }
}

/// A way out of the switch that can send batches.
pub trait GsoReplies {
    /// Sends `bytes` at once, as a batch of datagrams of `segment` bytes. Returns false if this
    /// host will not.
    fn send_batch(&mut self, to: Peer, bytes: &[u8], segment: usize) -> bool;

    /// Whether other replies to `to` may leave in batches.
    fn set_batching(&mut self, to: SocketAddrV4, on: bool);
}
