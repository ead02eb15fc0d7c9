//! The switch's UDP socket, which moves datagrams in bursts.

use std::collections::HashSet;
use std::io;
use std::mem::MaybeUninit;
use std::net::{SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::net::RecvFlags;
use wiresum_protocol::switch::{Peer, Replies};
use wiresum_protocol::wire::{MAX_DATAGRAM, is_control};
use wiresum_protocol::{MAX_JOBS, MAX_RANKS};

use crate::burst::{BURST, Batch, Envelope, Inbox};
use crate::socket;

/// Replies wait for the end of their burst, or until there are this many bytes or batches.
const QUEUE_BYTES: usize = 2 * Batch::MAX_BYTES;
const QUEUE_BATCHES: usize = 2 * MAX_RANKS;

pub struct Server {
    socket: UdpSocket,
    address: SocketAddrV4,
    bytes: Vec<u8>,
    /// The ranks of a job share the bytes of its sums.
    queued: Vec<(Peer, Batch)>,
    /// The peers that have sent a batch, and so can take one.
    batching: HashSet<SocketAddrV4>,
}

impl Server {
    pub fn bind(address: SocketAddrV4) -> io::Result<Server> {
        let socket = socket::bind(address)?;
        if address.ip().is_unspecified() {
            socket::set_option(&socket, libc::IPPROTO_IP, libc::IP_PKTINFO, 1)?;
        }
        Ok(Server {
            address: socket::local_address(&socket)?,
            socket,
            bytes: Vec::with_capacity(QUEUE_BYTES + MAX_DATAGRAM),
            queued: Vec::with_capacity(QUEUE_BATCHES + MAX_RANKS),
            batching: HashSet::new(),
        })
    }

    /// From now on batches arrive whole, and their senders are answered in batches. A kernel that
    /// cannot do this goes on cutting them.
    pub fn accept_batches(&mut self) {
        socket::join_batches(&self.socket);
    }

    /// Sends to `peer` in batches, as if it had sent one.
    pub fn batch_to(&mut self, peer: SocketAddrV4) {
        // Sources can be forged, and a peer that is forgotten only has to send another batch.
        if self.batching.len() == MAX_JOBS * MAX_RANKS {
            self.batching.clear();
        }
        self.batching.insert(peer);
    }

    pub fn address(&self) -> SocketAddrV4 {
        self.address
    }

    /// The bytes of datagrams that can wait to be read.
    pub fn queue_bytes(&self) -> io::Result<usize> {
        socket::queue_bytes(&self.socket)
    }

    /// Replaces the contents of `inbox` with the datagrams that are waiting, if any.
    pub fn receive(&mut self, inbox: &mut Inbox) {
        inbox.fill(&self.socket, *self.address.ip(), BURST, RecvFlags::DONTWAIT);
        for (from, is_batch, bytes) in inbox.messages() {
            if is_control(bytes) {
                // A join may come from a new process on an old port.
                self.batching.remove(&from.remote);
            } else if is_batch {
                // The kernel may have joined it, but never from our own frames, which lack checksums.
                self.batch_to(from.remote);
            }
        }
    }

    /// Sends the queued replies. One that the kernel refuses counts as lost on the way.
    pub fn flush(&mut self) {
        for burst in self.queued.chunks(BURST) {
            let mut envelopes = [const { MaybeUninit::uninit() }; BURST];
            let mut headers = [const { MaybeUninit::uninit() }; BURST];
            for (i, (to, batch)) in burst.iter().enumerate() {
                let envelope = envelopes[i].write(Envelope::new(&self.bytes[batch.bytes.clone()]));
                headers[i].write(self.address_to(envelope, *to, batch.segment()));
            }
            // SAFETY: that many headers are written.
            let headers =
                unsafe { std::slice::from_raw_parts_mut(headers.as_mut_ptr().cast(), burst.len()) };
            let mut sent = 0;
            while let Some((to, batch)) = burst.get(sent) {
                // SAFETY: the envelopes and bytes have not moved.
                let outcome = unsafe { Envelope::send(&self.socket, &mut headers[sent..]) };
                if batch.count() > 1 && outcome.is_err_and(Batch::is_refusal) {
                    self.batching.remove(&to.remote);
                    self.send_singly(*to, batch);
                }
                sent += outcome.unwrap_or(1);
            }
        }
        self.queued.clear();
        self.bytes.clear();
    }

    fn send_singly(&self, to: Peer, batch: &Batch) {
        for datagram in batch.datagrams(&self.bytes) {
            let mut envelope = Envelope::new(datagram);
            let header = self.address_to(&mut envelope, to, None);
            // SAFETY: the envelope and the datagram outlive the call.
            let _ = unsafe { Envelope::send(&self.socket, &mut [header]) };
        }
    }

    /// A socket on every address must answer from the one that the peer used.
    fn address_to(
        &self,
        envelope: &mut Envelope,
        to: Peer,
        segment: Option<usize>,
    ) -> libc::mmsghdr {
        let from = self.address.ip().is_unspecified().then_some(to.local);
        envelope.header_for_sending(Some(to.remote), from, segment)
    }
}

impl Replies for Server {
    fn send(&mut self, to: Peer, head: &[u8], payload: &[u8]) {
        self.send_to_all(std::iter::once(to), head, payload);
    }

    fn send_to_all(&mut self, peers: impl Iterator<Item = Peer>, head: &[u8], payload: &[u8]) {
        if self.bytes.len() >= QUEUE_BYTES || self.queued.len() >= QUEUE_BATCHES {
            self.flush();
        }
        let start = self.bytes.len();
        self.bytes.extend_from_slice(head);
        self.bytes.extend_from_slice(payload);
        let datagram = start..self.bytes.len();
        for peer in peers {
            let open = (self.queued.iter_mut())
                .find(|(to, batch)| batch.takes(&datagram) && *to == peer)
                .filter(|(_, batch)| batch.count() > 1 || self.batching.contains(&peer.remote));
            match open {
                Some((_, batch)) => batch.push(datagram.clone()),
                None => self.queued.push((peer, Batch::of_one(datagram.clone()))),
            }
        }
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
