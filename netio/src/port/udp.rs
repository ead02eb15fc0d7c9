//! The `udp` transport: a connected socket.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use wiresum_protocol::client::Outbox;
use wiresum_protocol::wire::MAX_DATAGRAM;
use wiresum_protocol::wire::frame::IP_UDP_LEN;

use super::Port;
use crate::error::{During, Error};
use crate::{Interface, socket};

/// Leaves the local address and port to the kernel.
pub(super) const ANYWHERE: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);

pub struct UdpPort {
    socket: UdpSocket,
    local: SocketAddrV4,
    mtu: usize,
    capacity: usize,
    outgoing: Box<[u8; MAX_DATAGRAM]>,
    incoming: Box<[u8; MAX_DATAGRAM]>,
    /// The length of a datagram that is in `incoming` and has not been shown.
    held: Option<usize>,
    /// Whether the socket can poll its NIC's queue, which is known once something has arrived.
    can_poll: Option<bool>,
}

impl UdpPort {
    pub fn open(switch: SocketAddrV4, interface: Option<&str>) -> Result<UdpPort, Error> {
        UdpPort::open_from(ANYWHERE, switch, interface)
    }

    pub fn open_from(
        local: SocketAddrV4,
        switch: SocketAddrV4,
        interface: Option<&str>,
    ) -> Result<UdpPort, Error> {
        let socket = socket::bind(local).during("open a UDP socket")?;
        if let Some(name) = interface {
            let index = Interface::by_name(name)?.index as libc::c_int;
            socket::set_option(&socket, libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, index)
                .during("bind to the interface")?;
        }
        socket
            .connect(switch)
            .during("find a route to the switch")?;
        let mtu = rustix::net::sockopt::ip_mtu(&socket).during("read the MTU")? as usize;
        let mtu = mtu.min(IP_UDP_LEN + MAX_DATAGRAM);
        Ok(UdpPort {
            local: socket::local_address(&socket).during("read a socket's address")?,
            capacity: socket::queue_bytes(&socket).during("read a buffer's size")? / mtu,
            socket,
            mtu,
            outgoing: Box::new([0; MAX_DATAGRAM]),
            incoming: Box::new([0; MAX_DATAGRAM]),
            held: None,
            can_poll: None,
        })
    }

    fn read(&mut self, flags: RecvFlags) -> Option<usize> {
        let received = rustix::net::recv(&self.socket, &mut self.incoming[..], flags);
        received.ok().map(|(len, _)| len)
    }

    pub fn local_address(&self) -> SocketAddrV4 {
        self.local
    }
}

impl Outbox for UdpPort {
    #[inline]
    fn send_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        let datagram = &mut self.outgoing[..len];
        fill(datagram);
        // An ICMP error about an earlier datagram fails one call; any other failure is a loss.
        let send = || rustix::net::send(&self.socket, datagram, SendFlags::DONTWAIT);
        if matches!(send(), Err(Errno::CONNREFUSED | Errno::MSGSIZE)) {
            let _ = send();
        }
    }
}

impl Port for UdpPort {
    fn flush(&mut self) {}

    #[inline]
    fn receive(&mut self, mut visit: impl FnMut(&[u8])) -> bool {
        let len = self.held.take().or_else(|| self.read(RecvFlags::DONTWAIT));
        len.map(|len| visit(&self.incoming[..len])).is_some()
    }

    fn poll_queue(&mut self) -> bool {
        let enable = || socket::enable_queue_polling(&self.socket).is_ok();
        let can_poll = *self.can_poll.get_or_insert_with(enable);
        if can_poll && self.held.is_none() {
            self.held = self.read(RecvFlags::empty());
        }
        can_poll
    }

    fn mtu(&self) -> usize {
        self.mtu
    }

    fn capacity(&self) -> usize {
        self.capacity
    }

    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.socket.as_fd()]
    }
}
