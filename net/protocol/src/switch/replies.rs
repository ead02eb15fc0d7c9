//! How the switch sends.

use std::net::SocketAddrV4;

use crate::Peer;
use crate::wire::frame::{HeaderTemplate, Vlan};

/// A member of a job, with the port at which it takes one channel's replies.
#[derive(Clone, Copy, Debug)]
pub struct Recipient {
    pub peer: Peer,
    /// For a peer that has a next hop, and takes plain UDP.
    pub template: Option<(u8, Vlan, HeaderTemplate)>,
    joined_port: u16,
    /// The source port of its latest packet that asked for replies there.
    latest_port: u16,
}

impl Recipient {
    /// No checksum of ours covers a port, so it must come twice in a row.
    #[inline(always)]
    pub(super) fn note_port(&mut self, port: u16) {
        if std::mem::replace(&mut self.latest_port, port) == port && self.peer.remote.port() != port
        {
            self.peer.remote.set_port(port);
            self.template = template(self.peer);
        }
    }

    /// The address from which it joined.
    pub fn joined(&self) -> SocketAddrV4 {
        SocketAddrV4::new(*self.peer.remote.ip(), self.joined_port)
    }
}

impl From<Peer> for Recipient {
    #[inline(always)]
    fn from(peer: Peer) -> Recipient {
        let joined_port = peer.remote.port();
        Recipient {
            peer,
            template: template(peer),
            joined_port,
            latest_port: 0,
        }
    }
}

/// With the switch's port, and the VLAN whose tag it lacks.
fn template(peer: Peer) -> Option<(u8, Vlan, HeaderTemplate)> {
    let hop = peer.next_hop.filter(|hop| hop.roce.is_none())?;
    Some((hop.port, hop.vlan, HeaderTemplate::new(&peer.flow(hop, 0))))
}

/// Where the switch puts its replies.
pub trait Replies {
    /// Queues one datagram, made of `head` followed by `payload`.
    fn send(&mut self, to: Peer, head: &[u8], payload: &[u8]);

    /// Queues the same datagram for each of `all`.
    #[inline]
    fn send_to_all<'a>(
        &mut self,
        all: impl Iterator<Item = &'a Recipient>,
        head: &[u8],
        payload: &[u8],
    ) where
        Self: Sized,
    {
        all.for_each(|to| self.send(to.peer, head, payload));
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
