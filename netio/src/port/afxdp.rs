//! The `afxdp` transport: frames go to and from the driver, past the kernel's network stack.

use std::net::SocketAddrV4;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use wiresum_ebpf::{Attachment, MAX_PAYLOAD, Steering};
use wiresum_protocol::client::Outbox;
use wiresum_protocol::wire::data::HEADER_LEN;
use wiresum_protocol::wire::frame::{Flow, HEADERS_LEN, IP_UDP_LEN};

use super::udp::ANYWHERE;
use super::{Port, UdpPort};
use crate::xsk::{Room, Xsk};
use crate::{Error, Interface, local_addresses};

/// The ring of a veth, the smallest that is likely on the way in.
const CAPACITY: usize = 256;
const ROOM: Room = Room {
    receive: 1024,
    send: 256,
    longest: Xsk::MAX_FRAME,
};

pub struct AfXdpPort {
    _attachment: Attachment,
    pub(super) steering: Steering,
    /// A NIC picks the receive queue by a hash, so each has a socket. The first also sends.
    queues: Vec<Xsk>,
    /// Holds our UDP port, and sends until the first reply has shown the next hop's MAC address.
    /// That leaves routing and ARP to the kernel.
    kernel: UdpPort,
    pub(super) to_switch: Option<Flow>,
    interface: Interface,
}

impl AfXdpPort {
    pub fn open(switch: SocketAddrV4, interface: Option<&str>) -> Result<AfXdpPort, Error> {
        AfXdpPort::open_from(ANYWHERE, switch, interface)
    }

    pub fn open_from(
        local: SocketAddrV4,
        switch: SocketAddrV4,
        interface: Option<&str>,
    ) -> Result<AfXdpPort, Error> {
        if switch.ip().is_loopback() || local_addresses()?.iter().any(|(_, own)| own == switch.ip())
        {
            return Err(Error::SwitchIsLocal);
        }
        let kernel = UdpPort::open_from(local, switch, interface)?;
        let interface = match interface {
            Some(name) => Interface::by_name(name)?,
            None => Interface::by_address(*kernel.local_address().ip())?,
        };
        interface.check_for_afxdp()?;
        let count = interface.receive_queues();
        let mut steering = Steering::load(switch, kernel.local_address(), count)?;
        let attachment = steering.attach(&interface.name, interface.index)?;
        let mut queues = Vec::new();
        for queue in 0..count {
            let socket = Xsk::bind(&interface, queue, ROOM)?;
            steering.add_socket(queue, socket.as_fd().as_raw_fd())?;
            queues.push(socket);
        }
        Ok(AfXdpPort {
            _attachment: attachment,
            steering,
            queues,
            kernel,
            to_switch: None,
            interface,
        })
    }

    #[inline]
    pub(super) fn send_frame(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        // Each datagram brings one reply, on a queue that we cannot foresee.
        self.queues.iter_mut().for_each(|queue| queue.expect(1));
        self.queues[0].send_with(len, fill);
    }

    /// Shows `visit` some waiting frames, each whole and then split. Returns false if there were none.
    #[inline]
    pub(super) fn receive_frames(&mut self, mut visit: impl FnMut(&[u8], &Flow, &[u8])) -> bool {
        let mut count = 0;
        for queue in &mut self.queues {
            count += queue.receive(|frame| {
                if let Some((flow, datagram)) = Flow::parse(frame) {
                    self.to_switch.get_or_insert_with(|| flow.reversed());
                    visit(frame, &flow, datagram);
                }
            });
        }
        count > 0
    }
}

impl Outbox for AfXdpPort {
    #[inline]
    fn send_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        let Some(flow) = self.to_switch else {
            return self.kernel.send_with(len, fill);
        };
        self.send_frame(HEADERS_LEN + len, |frame| {
            let (headers, datagram) = frame.split_at_mut(HEADERS_LEN);
            headers.copy_from_slice(&flow.headers(len));
            fill(datagram);
        });
    }
}

impl Port for AfXdpPort {
    #[inline]
    fn flush(&mut self) {
        self.queues[0].flush();
    }

    #[inline]
    fn receive(&mut self, mut visit: impl FnMut(&[u8])) -> bool {
        self.receive_frames(|_, _, datagram| visit(datagram))
    }

    fn mtu(&self) -> usize {
        self.kernel.mtu().min(IP_UDP_LEN + HEADER_LEN + MAX_PAYLOAD)
    }

    fn capacity(&self) -> usize {
        CAPACITY
    }

    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        self.queues.iter().map(AsFd::as_fd).collect()
    }

    fn check(&mut self) -> Result<(), Error> {
        match self.to_switch.is_none() && self.kernel.receive(|_| ()) {
            true => Err(Error::WrongInterface(self.interface.name.clone())),
            false => Ok(()),
        }
    }
}
