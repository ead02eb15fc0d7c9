//! The switch's UDP socket, which moves datagrams in bursts.

mod gso_peers;
mod losses;
mod reuseport;

use std::io;
use std::mem::MaybeUninit;
use std::net::{SocketAddrV4, UdpSocket};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::RecvFlags;
use wiresum_protocol::MAX_RANKS;
use wiresum_protocol::switch::{GsoReplies, Peer, Recipient, Replies};
use wiresum_protocol::wire::is_control;

use crate::burst::{BURST, Batch, MsgStorage, RecvBuffer};
use crate::{socket, timestamps};
use gso_peers::GsoPeers;
use losses::SendErrors;
pub use losses::{SharedSender, SocketLosses};

/// Replies wait for the end of their burst, or until there are this many bytes or batches.
const QUEUE_BYTES: usize = 2 * Batch::MAX_BYTES;
const QUEUE_BATCHES: usize = 2 * MAX_RANKS;
const REGION_BYTES: usize = QUEUE_BYTES + Batch::MAX_BYTES;
const REGION_STARTS: [usize; 2] = [0, REGION_BYTES];

pub struct UdpServer {
    socket: Arc<UdpSocket>,
    address: SocketAddrV4,
    bytes: Vec<u8>,
    /// How far each of its two regions is filled: sums, and all that has no payload. Kept apart, the
    /// replies of either length lie end to end, as a batch needs.
    ends: [usize; 2],
    /// The ranks of a job share the bytes of its sums.
    queued: Vec<(Recipient, Batch)>,
    offers_batches: bool,
    peers: GsoPeers,
    send_errors: Arc<SendErrors>,
}

impl UdpServer {
    pub fn bind(address: SocketAddrV4) -> io::Result<UdpServer> {
        UdpServer::new(socket::bind(address)?, GsoPeers::default())
    }

    /// More sockets on the same port, so that it has one for each of `threads`. Each then gets the
    /// channels that its thread owns.
    pub fn share_port(&self, threads: usize) -> io::Result<Vec<UdpServer>> {
        let another = |_| UdpServer::new(socket::bind_beside(&self.socket)?, self.peers.clone());
        let others: Vec<_> = (1..threads).map(another).collect::<Result<_, _>>()?;
        if !others.is_empty() {
            reuseport::steer_channels(&self.socket, threads)?;
        }
        Ok(others)
    }

    fn new(socket: UdpSocket, peers: GsoPeers) -> io::Result<UdpServer> {
        let address = socket::local_address(&socket)?;
        if address.ip().is_unspecified() {
            socket::set_option(&socket, libc::IPPROTO_IP, libc::IP_PKTINFO, 1)?;
        }
        Ok(UdpServer {
            address,
            socket: Arc::new(socket),
            bytes: vec![0; 2 * REGION_BYTES],
            ends: REGION_STARTS,
            queued: Vec::with_capacity(QUEUE_BATCHES + MAX_RANKS),
            offers_batches: false,
            peers,
            send_errors: Arc::default(),
        })
    }

    /// For a wire format whose ranks heed congestion marks.
    pub fn enable_ecn(&mut self) -> io::Result<()> {
        socket::enable_ecn(&self.socket)
    }

    /// From now on batches arrive whole, and peers can ask for theirs. A kernel that cannot do this
    /// goes on segmenting them.
    pub fn accept_batches(&mut self) {
        socket::set_gro(&self.socket, true);
        self.offers_batches = Batch::check_kernel(&self.socket).is_ok();
    }

    /// Makes the kernel tell of replies that the interface's queue drops, which it otherwise calls
    /// sent. It then tells of ICMP errors too, so nobody else may use the socket.
    pub fn count_queue_drops(&mut self) -> io::Result<()> {
        socket::set_option(&self.socket, libc::IPPROTO_IP, libc::IP_RECVERR, 1)
    }

    /// Whether the kernel is to stamp each datagram that arrives.
    pub fn set_timestamps(&mut self, on: bool) {
        timestamps::stamp_arrivals(&self.socket, on);
    }

    pub fn losses(&self) -> SocketLosses {
        SocketLosses::new(Arc::clone(&self.socket), Arc::clone(&self.send_errors))
    }

    pub fn shared_sender(&self) -> SharedSender {
        SharedSender {
            socket: Arc::clone(&self.socket),
            send_errors: Arc::clone(&self.send_errors),
        }
    }

    pub fn address(&self) -> SocketAddrV4 {
        self.address
    }

    /// The bytes of datagrams that can wait to be read.
    pub fn queue_bytes(&self) -> io::Result<usize> {
        socket::queue_bytes(&self.socket)
    }

    /// Replaces the contents of `received` with the datagrams that are waiting, if any.
    pub fn receive(&mut self, received: &mut RecvBuffer) {
        let read = received.fill(&self.socket, *self.address.ip(), BURST, RecvFlags::DONTWAIT);
        if read.is_err_and(|error| error != Errno::AGAIN) {
            socket::discard_errors(&self.socket);
        }
    }

    /// Sends the queued replies, and counts those that the kernel refuses.
    pub fn flush(&mut self) {
        let mut queued = std::mem::take(&mut self.queued);
        for burst in queued.chunks(BURST) {
            let mut storages = [const { MaybeUninit::uninit() }; BURST];
            let mut headers = [const { MaybeUninit::uninit() }; BURST];
            for (i, (to, batch)) in burst.iter().enumerate() {
                let storage = storages[i].write(MsgStorage::new(&self.bytes[batch.bytes.clone()]));
                headers[i].write(self.address_to(storage, to.peer, batch.segment()));
            }
            // SAFETY: that many headers are written.
            let headers =
                unsafe { std::slice::from_raw_parts_mut(headers.as_mut_ptr().cast(), burst.len()) };
            let mut sent = 0;
            while let Some((to, batch)) = burst.get(sent) {
                // SAFETY: the storage and bytes have not moved.
                let outcome = unsafe { self.send_messages(&mut headers[sent..]) };
                if let Err(error) = outcome {
                    self.recover(*to, batch, error);
                }
                sent += outcome.unwrap_or(1);
            }
        }
        queued.clear();
        self.queued = queued;
        self.ends = REGION_STARTS;
    }

    /// As [`MsgStorage::send`], past any ICMP error about an earlier datagram: that fails one call.
    ///
    /// # Safety
    /// The headers' storage and bytes are still in place.
    unsafe fn send_messages(&self, headers: &mut [libc::mmsghdr]) -> Result<usize, Errno> {
        let mut attempt = || {
            // SAFETY: the caller vouches for the headers.
            let outcome = unsafe { MsgStorage::send(&self.socket, headers) };
            if outcome != Ok(headers.len()) {
                socket::discard_errors(&self.socket);
            }
            outcome
        };
        match attempt() {
            Err(error) if !SendErrors::is_queue_full(error) => attempt(),
            outcome => outcome,
        }
    }

    fn send_now(&self, to: Peer, bytes: &[u8], segment: Option<usize>) -> Result<(), Errno> {
        let mut storage = MsgStorage::new(bytes);
        let header = self.address_to(&mut storage, to, segment);
        // SAFETY: the storage and the bytes outlive the call.
        unsafe { self.send_messages(&mut [header]) }.map(drop)
    }

    /// Sends singly what was refused for being a batch, and counts anything else.
    #[cold]
    fn recover(&mut self, to: Recipient, batch: &Batch, error: Errno) {
        if batch.count() == 1 || !Batch::is_refusal(error) {
            return self.send_errors.count(error, batch.count());
        }
        if self.peers.note_refusal(to.joined()) {
            log_refusal(to.peer, batch.bytes.len(), error);
        }
        for datagram in batch.datagrams(&self.bytes) {
            if let Err(error) = self.send_now(to.peer, datagram, None) {
                self.send_errors.count(error, 1);
            }
        }
    }

    /// A socket on every address must answer from the one that the peer used.
    fn address_to(
        &self,
        storage: &mut MsgStorage,
        to: Peer,
        segment: Option<usize>,
    ) -> libc::mmsghdr {
        let from = self.address.ip().is_unspecified().then_some(to.local);
        storage.header_for_sending(Some(to.remote), from, segment)
    }

    #[inline]
    fn enqueue(&mut self, head: &[u8], payload: &[u8]) -> Range<usize> {
        let region = usize::from(payload.is_empty());
        let is_full = self.ends[region] - REGION_STARTS[region] >= QUEUE_BYTES;
        if is_full || self.queued.len() >= QUEUE_BATCHES {
            self.flush();
        }
        let datagram = self.ends[region]..self.ends[region] + head.len() + payload.len();
        let (first, rest) = self.bytes[datagram.clone()].split_at_mut(head.len());
        first.copy_from_slice(head);
        rest.copy_from_slice(payload);
        self.ends[region] = datagram.end;
        datagram
    }
}

fn log_refusal(to: Peer, bytes: usize, error: Errno) {
    tracing::info!(
        "datagrams to {} go singly: the kernel refused a batch of {bytes} bytes: {error}",
        to.remote
    );
}

impl Replies for UdpServer {
    /// Control messages and echoes go alone, as they must arrive where batches do not.
    fn send(&mut self, to: Peer, head: &[u8], payload: &[u8]) {
        if is_control(head) {
            let datagram = self.enqueue(head, payload);
            self.queued.push((to.into(), Batch::alone(datagram)));
        } else {
            self.send_to_all(std::iter::once(&to.into()), head, payload);
        }
    }

    fn send_to_all<'a>(
        &mut self,
        all: impl Iterator<Item = &'a Recipient>,
        head: &[u8],
        payload: &[u8],
    ) {
        let datagram = self.enqueue(head, payload);
        for &recipient in all {
            let mut takes_batches = || self.peers.takes_batches(recipient.joined());
            let open = (self.queued.iter_mut())
                .rfind(|(to, _)| to.peer == recipient.peer)
                .filter(|(_, batch)| batch.takes(&datagram))
                .filter(|(_, batch)| batch.count() > 1 || takes_batches());
            match open {
                Some((_, batch)) => batch.push(datagram.clone()),
                None => self
                    .queued
                    .push((recipient, Batch::of_one(datagram.clone()))),
            }
        }
    }

    fn batches(&mut self) -> Option<&mut dyn GsoReplies> {
        self.offers_batches.then_some(self)
    }
}

impl GsoReplies for UdpServer {
    fn send_batch(&mut self, to: Peer, bytes: &[u8], segment: usize) -> bool {
        self.flush();
        if self.peers.is_refused(to.remote) {
            return false;
        }
        match self.send_now(to, bytes, Some(segment)) {
            Err(error) if Batch::is_refusal(error) => {
                log_refusal(to, bytes.len(), error);
                return false;
            }
            Err(error) => self.send_errors.count(error, bytes.len().div_ceil(segment)),
            Ok(()) => {}
        }
        true
    }

    fn set_batching(&mut self, to: SocketAddrV4, on: bool) {
        self.peers.set_batching(to, on);
    }
}

impl AsFd for UdpServer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
