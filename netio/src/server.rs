//! The switch's UDP socket, which moves datagrams in bursts.

use std::io;
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use wiresum_protocol::switch::{Peer, Replies};
use wiresum_protocol::wire::{MAX_DATAGRAM, PAYLOAD_UNIT};

use crate::socket;

const BURST: usize = 32;
/// Past the longest datagram, so that a longer one still looks too long once it is cut.
const ROOM: usize = MAX_DATAGRAM + PAYLOAD_UNIT;

pub struct Server {
    socket: UdpSocket,
    address: SocketAddrV4,
    bytes: Vec<u8>,
    queued: Vec<(Peer, usize)>,
}

/// Room for one burst of received datagrams.
pub struct Inbox {
    bytes: Vec<[u8; ROOM]>,
    received: Vec<(Peer, usize)>,
}

impl Default for Inbox {
    fn default() -> Inbox {
        Inbox {
            bytes: vec![[0; ROOM]; BURST],
            received: Vec::with_capacity(BURST),
        }
    }
}

impl Inbox {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Peer, &[u8])> {
        self.received
            .iter()
            .zip(&self.bytes)
            .map(|(&(peer, len), bytes)| (peer, &bytes[..len]))
    }
}

/// What one `mmsghdr` points at.
#[repr(C)]
struct Envelope {
    name: libc::sockaddr_in,
    data: libc::iovec,
    control: PacketInfo,
}

/// The only control message that the socket asks for, as `CMSG_SPACE` would lay it out.
#[repr(C)]
struct PacketInfo {
    header: libc::cmsghdr,
    info: libc::in_pktinfo,
}

impl Envelope {
    fn new(bytes: &mut [u8], peer: Peer) -> Envelope {
        // SAFETY: these are C structs of integers and pointers, for which zeros are valid.
        let mut envelope: Envelope = unsafe { std::mem::zeroed() };
        envelope.name.sin_family = libc::AF_INET as _;
        envelope.name.sin_port = peer.remote.port().to_be();
        envelope.name.sin_addr.s_addr = peer.remote.ip().to_bits().to_be();
        envelope.data = libc::iovec {
            iov_base: bytes.as_mut_ptr().cast(),
            iov_len: bytes.len(),
        };
        envelope.control.header.cmsg_len =
            (size_of::<libc::cmsghdr>() + size_of::<libc::in_pktinfo>()) as _;
        envelope.control.header.cmsg_level = libc::IPPROTO_IP;
        envelope.control.header.cmsg_type = libc::IP_PKTINFO;
        envelope.control.info.ipi_spec_dst.s_addr = peer.local.to_bits().to_be();
        envelope
    }

    fn peer(&self) -> Peer {
        let ip = |address: libc::in_addr| Ipv4Addr::from_bits(u32::from_be(address.s_addr));
        let remote = SocketAddrV4::new(ip(self.name.sin_addr), u16::from_be(self.name.sin_port));
        Peer::new(remote, ip(self.control.info.ipi_spec_dst))
    }

    /// A header that points into `self`, which must not move while the header is in use.
    fn header(&mut self, with_info: bool) -> libc::mmsghdr {
        // SAFETY: as in `new`.
        let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
        header.msg_hdr.msg_name = (&raw mut self.name).cast();
        header.msg_hdr.msg_namelen = size_of_val(&self.name) as _;
        header.msg_hdr.msg_iov = &raw mut self.data;
        header.msg_hdr.msg_iovlen = 1;
        if with_info {
            header.msg_hdr.msg_control = (&raw mut self.control).cast();
            header.msg_hdr.msg_controllen = size_of_val(&self.control) as _;
        }
        header
    }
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
            bytes: Vec::with_capacity(BURST * MAX_DATAGRAM),
            queued: Vec::with_capacity(BURST),
        })
    }

    pub fn address(&self) -> SocketAddrV4 {
        self.address
    }

    /// The bytes of datagrams that can wait to be read.
    pub fn queue_bytes(&self) -> io::Result<usize> {
        socket::queue_bytes(&self.socket)
    }

    /// A socket on every address must learn which one a rank used, and answer from it.
    fn needs_info(&self) -> bool {
        self.address.ip().is_unspecified()
    }

    /// Replaces the contents of `inbox` with the datagrams that are waiting, if any.
    pub fn receive(&mut self, inbox: &mut Inbox) {
        let unknown = Peer::new(self.address, *self.address.ip());
        let mut envelopes: [_; BURST] =
            std::array::from_fn(|i| Envelope::new(&mut inbox.bytes[i], unknown));
        let mut headers = envelopes
            .each_mut()
            .map(|envelope| envelope.header(self.needs_info()));
        // SAFETY: each header points at its envelope and that at its own buffer, with the right
        // lengths, and none of them moves or is touched until the call returns.
        let count = unsafe {
            libc::recvmmsg(
                self.socket.as_raw_fd(),
                headers.as_mut_ptr(),
                BURST as _,
                0,
                std::ptr::null_mut(),
            )
        };
        let filled = envelopes.iter().zip(&headers).take(count.max(0) as usize);
        inbox.received.clear();
        inbox
            .received
            .extend(filled.map(|(envelope, header)| (envelope.peer(), header.msg_len as usize)));
    }

    /// Sends the queued replies. One that the kernel refuses counts as lost on the way.
    pub fn flush(&mut self) {
        let (count, with_info) = (self.queued.len(), self.needs_info());
        let mut envelopes = [const { MaybeUninit::uninit() }; BURST];
        let mut headers = [const { MaybeUninit::uninit() }; BURST];
        let mut rest = &mut self.bytes[..];
        for (i, (peer, len)) in self.queued.drain(..).enumerate() {
            let bytes;
            (bytes, rest) = rest.split_at_mut(len);
            headers[i].write(
                envelopes[i]
                    .write(Envelope::new(bytes, peer))
                    .header(with_info),
            );
        }
        let mut sent = 0;
        while sent < count {
            let unsent = &mut headers[sent..count];
            // SAFETY: the first `count` headers are written, and point at envelopes and bytes that
            // stay in place until the call returns.
            let done = unsafe {
                libc::sendmmsg(
                    self.socket.as_raw_fd(),
                    unsent.as_mut_ptr().cast(),
                    unsent.len() as _,
                    0,
                )
            };
            sent += done.max(1) as usize;
        }
        self.bytes.clear();
    }
}

impl Replies for Server {
    fn send(&mut self, to: Peer, head: &[u8], payload: &[u8]) {
        if self.queued.len() == BURST {
            self.flush();
        }
        self.bytes.extend_from_slice(head);
        self.bytes.extend_from_slice(payload);
        self.queued.push((to, head.len() + payload.len()));
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
