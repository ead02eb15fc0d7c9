//! The `udp` engine: the slot rule in Rust, behind a socket.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::AsFd;
use std::time::Duration;

use wiresum_netio::{
    RecvBuffer, SharedSender, SocketLosses, Topology, UdpServer, sleep_until_readable,
};
use wiresum_protocol::switch::{Aggregator, Counters, Limits, Peer};
use wiresum_protocol::wire::MAX_PAYLOAD;
use wiresum_protocol::wire::status::PortStatus;

use super::OpenEngine;
use super::monitor::{EnginePorts, nics, port_status};
use crate::loss::{LossInjector, Lossy};
use crate::poller::{DatagramIo, Poller};
use crate::{Config, Error};

pub fn open(config: &Config) -> Result<OpenEngine, Error> {
    let mut socket = Socket::bind(config)?;
    let (address, server) = (socket.address(), &mut socket.out.inner);
    server.accept_batches();
    let queue_bytes = (server.count_queue_drops())
        .and_then(|()| server.queue_bytes())
        .map_err(|source| Error::Listen { address, source })?;
    let aggregator = Aggregator::with_protocol(
        config.protocol,
        Limits {
            engine: "udp",
            max_payload: MAX_PAYLOAD as u16,
            queue_bytes,
            queue_frames: usize::MAX,
        },
    );
    let ports = KernelPorts {
        listen: *address.ip(),
        socket: socket.losses(),
        status: Vec::new(),
    };
    Ok(OpenEngine {
        address,
        mac: None,
        pollers: vec![Poller::new(socket, Some(aggregator.clone()), None)],
        dataplane: Box::new(aggregator),
        checks: Default::default(),
        interfaces: Vec::new(),
        ports: Box::new(ports),
    })
}

/// The switch's address, as a socket of the kernel's.
pub struct Socket {
    received: RecvBuffer,
    out: Lossy<UdpServer>,
}

impl Socket {
    pub fn bind(config: &Config) -> Result<Socket, Error> {
        let address = config.listen;
        let inner = UdpServer::bind(address).map_err(|source| Error::Listen { address, source })?;
        Ok(Socket {
            received: RecvBuffer::default(),
            out: Lossy {
                inner,
                loss: LossInjector::new(config.loss),
            },
        })
    }

    pub fn shared_sender(&self) -> SharedSender {
        self.out.inner.shared_sender()
    }

    pub fn duplicate(&self) -> io::Result<UdpSocket> {
        Ok(self.out.inner.as_fd().try_clone_to_owned()?.into())
    }

    pub fn losses(&self) -> SocketLosses {
        self.out.inner.losses()
    }

    pub fn address(&self) -> SocketAddrV4 {
        self.out.inner.address()
    }
}

impl DatagramIo for Socket {
    type Out<'a> = Lossy<UdpServer>;

    fn receive(&mut self, mut visit: impl FnMut(Peer, &[u8], &mut Self::Out<'_>)) -> bool {
        self.out.inner.receive(&mut self.received);
        for (from, datagram) in self.received.iter() {
            if !self.out.loss.drops_next() {
                visit(from, datagram, &mut self.out);
            }
        }
        self.out.inner.flush();
        !self.received.is_empty()
    }

    fn send_with(&mut self, fill: impl FnOnce(&mut Self::Out<'_>)) {
        fill(&mut self.out);
        self.out.inner.flush();
    }

    fn sleep(&mut self, limit: Duration, _: bool) {
        sleep_until_readable(&[&self.out.inner], limit);
    }
}

/// The NICs through which the kernel brings datagrams to a socket.
struct KernelPorts {
    listen: Ipv4Addr,
    socket: SocketLosses,
    status: Vec<PortStatus>,
}

impl EnginePorts for KernelPorts {
    fn sync(&mut self, network: &Topology) -> Result<(), Error> {
        let nics = nics(network, self.listen, &[]).into_iter();
        self.status = nics.map(|nic| port_status(nic, "socket")).collect();
        Ok(())
    }

    fn losses(&self) -> Counters {
        self.socket.read()
    }

    fn status(&self) -> Vec<PortStatus> {
        self.status.clone()
    }
}
