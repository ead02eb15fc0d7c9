//! A message as `sendmmsg` and `recvmmsg` want it.

use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Errno;
use wiresum_protocol::switch::Peer;
use wiresum_protocol::wire::ecn;

use crate::timestamps::{Stamp, nanos};

/// The most messages in one system call.
pub(crate) const BURST: usize = 32;

pub(super) fn last_error() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}

/// A control message, as `CMSG_SPACE` would lay it out.
#[repr(C)]
struct Cmsg<T> {
    header: libc::cmsghdr,
    value: T,
}

impl<T> Cmsg<T> {
    fn set(&mut self, level: libc::c_int, kind: libc::c_int, value: T) {
        self.header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<T>()) as _;
        (self.header.cmsg_level, self.header.cmsg_type) = (level, kind);
        self.value = value;
    }
}

/// Room for all the control messages that our sockets use.
#[repr(C)]
struct CmsgBuffer {
    source: Cmsg<libc::in_pktinfo>,
    segment: Cmsg<u16>,
    /// Only received.
    service: Cmsg<u8>,
    /// Likewise. Most sockets never have it, so it is not cleared.
    stamp: MaybeUninit<Cmsg<[libc::timespec; 3]>>,
}

/// What the kernel says of a received message.
pub(super) struct Envelope {
    pub from: Peer,
    /// Present if it is a batch.
    pub segment: Option<usize>,
    pub is_broadcast: bool,
    pub is_marked: bool,
    pub stamp: Stamp,
}

/// What one `mmsghdr` points at.
pub(crate) struct MsgStorage {
    name: libc::sockaddr_in,
    data: libc::iovec,
    controls: CmsgBuffer,
}

impl MsgStorage {
    /// For bytes that the kernel will read, or write if they were borrowed mutably.
    pub fn new(bytes: *const [u8]) -> MsgStorage {
        // SAFETY: these are C structs of integers and pointers, for which zeros are valid.
        let mut storage: MsgStorage = unsafe { std::mem::zeroed() };
        storage.controls.stamp = MaybeUninit::uninit();
        storage.data = libc::iovec {
            iov_base: bytes.cast_mut().cast(),
            iov_len: bytes.len(),
        };
        storage
    }

    /// Like the other headers it points into `self`, which must not move while it is in use.
    fn header(&mut self) -> libc::mmsghdr {
        // SAFETY: as in `new`.
        let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
        header.msg_hdr.msg_iov = &raw mut self.data;
        header.msg_hdr.msg_iovlen = 1;
        header
    }

    pub fn header_for_receiving(&mut self) -> libc::mmsghdr {
        let mut header = self.header();
        header.msg_hdr.msg_name = (&raw mut self.name).cast();
        header.msg_hdr.msg_namelen = size_of_val(&self.name) as _;
        header.msg_hdr.msg_control = (&raw mut self.controls).cast();
        header.msg_hdr.msg_controllen = size_of_val(&self.controls) as _;
        header
    }

    /// A connected socket needs no `to`, and one that is bound to an address no `from`.
    pub fn header_for_sending(
        &mut self,
        to: Option<SocketAddrV4>,
        from: Option<Ipv4Addr>,
        segment: Option<usize>,
    ) -> libc::mmsghdr {
        let mut header = self.header();
        let message = &mut header.msg_hdr;
        if let Some(to) = to {
            self.name.sin_family = libc::AF_INET as _;
            self.name.sin_port = to.port().to_be();
            self.name.sin_addr.s_addr = to.ip().to_bits().to_be();
            message.msg_name = (&raw mut self.name).cast();
            message.msg_namelen = size_of_val(&self.name) as _;
        }
        let controls = &mut self.controls;
        let mut used = size_of_val(&controls.source)..size_of_val(&controls.source);
        if let Some(from) = from {
            let mut info = controls.source.value;
            info.ipi_spec_dst.s_addr = from.to_bits().to_be();
            (controls.source).set(libc::IPPROTO_IP, libc::IP_PKTINFO, info);
            used.start = 0;
        }
        if let Some(segment) = segment {
            (controls.segment).set(libc::SOL_UDP, libc::UDP_SEGMENT, segment as u16);
            used.end += size_of_val(&controls.segment);
        }
        message.msg_control = (&raw mut *controls).wrapping_byte_add(used.start).cast();
        message.msg_controllen = used.len() as _;
        header
    }

    /// # Safety
    /// `header` came from this storage, which has not moved, and the kernel has filled both.
    pub(super) unsafe fn decode(&self, header: &libc::msghdr, mut local: Ipv4Addr) -> Envelope {
        let ip = |address: libc::in_addr| Ipv4Addr::from_bits(u32::from_be(address.s_addr));
        let (mut segment, mut is_broadcast, mut is_marked) = (None, false, false);
        let mut stamp = Stamp::default();
        // SAFETY: the kernel has written whole control messages, each with the type of value that
        // its level and kind stand for, and there is room for all that the socket asks for.
        unsafe {
            let mut next = libc::CMSG_FIRSTHDR(header);
            while let Some(control) = next.as_ref() {
                let value = libc::CMSG_DATA(next);
                match (control.cmsg_level, control.cmsg_type) {
                    (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                        let info = value.cast::<libc::in_pktinfo>().read();
                        local = ip(info.ipi_spec_dst);
                        is_broadcast = !local.is_unspecified() && local != ip(info.ipi_addr);
                    }
                    (libc::SOL_UDP, libc::UDP_GRO) => {
                        // The lone rest of a batch that was segmented on the way has a size of 0.
                        let size = usize::try_from(value.cast::<libc::c_int>().read());
                        segment = size.ok().filter(|&size| size > 0);
                    }
                    (libc::IPPROTO_IP, libc::IP_TOS) => is_marked = ecn::is_marked(value.read()),
                    (libc::SOL_SOCKET, libc::SCM_TIMESTAMPING) => {
                        let [kernel, _, nic] =
                            value.cast::<[libc::timespec; 3]>().read().map(nanos);
                        stamp = Stamp { kernel, nic };
                    }
                    _ => {}
                }
                next = libc::CMSG_NXTHDR(header, next);
            }
        }
        let remote = SocketAddrV4::new(ip(self.name.sin_addr), u16::from_be(self.name.sin_port));
        Envelope {
            from: Peer::new(remote, local),
            segment,
            is_broadcast,
            is_marked,
            stamp,
        }
    }

    /// The oldest in the error queue of a socket that stamps what it sends.
    pub fn read_departure(socket: impl AsFd) -> Option<Stamp> {
        let mut storage = MsgStorage::new(&[]);
        let mut header = storage.header_for_receiving().msg_hdr;
        let flags = libc::MSG_ERRQUEUE | libc::MSG_DONTWAIT;
        // SAFETY: the header points into the storage, which stays in place, and at no bytes.
        unsafe {
            let read = libc::recvmsg(socket.as_fd().as_raw_fd(), &raw mut header, flags);
            (read >= 0).then(|| storage.decode(&header, Ipv4Addr::UNSPECIFIED).stamp)
        }
    }

    /// Sends the first messages without blocking, and returns how many: at least one.
    ///
    /// # Safety
    /// The headers' storage and bytes are still in place.
    pub unsafe fn send(socket: impl AsFd, headers: &mut [libc::mmsghdr]) -> Result<usize, Errno> {
        let (fd, count) = (socket.as_fd().as_raw_fd(), headers.len() as _);
        // SAFETY: the pointer and count describe `headers`, and the caller vouches for the rest.
        match unsafe { libc::sendmmsg(fd, headers.as_mut_ptr(), count, libc::MSG_DONTWAIT as _) } {
            sent @ 1.. => Ok(sent as usize),
            _ => Err(last_error()),
        }
    }
}
