//! The `udp` engine: the slot rule in Rust, behind a socket.

use std::io;
use std::net::{SocketAddrV4, UdpSocket};
use std::os::fd::AsFd;
use std::time::Duration;

pub use wiresum_netio::SocketLosses;
use wiresum_netio::{Inbox, Server, SharedSender, sleep_until_readable};
use wiresum_protocol::switch::{Limits, Peer, Tables};
use wiresum_protocol::wire::MAX_PAYLOAD;

use super::OpenEngine;
use super::monitor::KernelPorts;
use crate::loss::{Loss, Lossy};
use crate::poller::{DatagramIo, Poller};
use crate::{Config, Error};

pub fn start(config: &Config) -> Result<OpenEngine, Error> {
    if !config.interfaces.is_empty() {
        return Err(Error::UnusedInterface);
    }
    let mut socket = Socket::bind(config)?;
    let (address, server) = (socket.address(), &mut socket.out.inner);
    server.accept_batches();
    let queue_bytes = (server.count_queue_drops())
        .and_then(|()| server.queue_bytes())
        .map_err(|source| Error::Listen { address, source })?;
    let tables = Tables::speaking(
        config.protocol,
        Limits {
            engine: "udp",
            max_payload: MAX_PAYLOAD as u16,
            queue_bytes,
            queue_frames: usize::MAX,
        },
    );
    let losses = socket.losses();
    Ok(OpenEngine {
        address,
        mac: None,
        pollers: vec![Poller::new(socket, Some(tables.clone()), None)],
        dataplane: Box::new(tables),
        interfaces: Vec::new(),
        ports: Box::new(KernelPorts::new(address, losses)),
    })
}

/// The switch's address, as a socket of the kernel's.
pub struct Socket {
    inbox: Inbox,
    out: Lossy<Server>,
}

impl Socket {
    pub fn bind(config: &Config) -> Result<Socket, Error> {
        let address = config.listen;
        let inner = Server::bind(address).map_err(|source| Error::Listen { address, source })?;
        Ok(Socket {
            inbox: Inbox::default(),
            out: Lossy {
                inner,
                loss: Loss::new(config.loss),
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
    type Out<'a> = Lossy<Server>;

    fn receive(&mut self, mut visit: impl FnMut(Peer, &[u8], &mut Self::Out<'_>)) -> bool {
        self.out.inner.receive(&mut self.inbox);
        for (from, datagram) in self.inbox.iter() {
            if !self.out.loss.drops_next() {
                visit(from, datagram, &mut self.out);
            }
        }
        self.out.inner.flush();
        !self.inbox.is_empty()
    }

    fn send_with(&mut self, fill: impl FnOnce(&mut Self::Out<'_>)) {
        fill(&mut self.out);
        self.out.inner.flush();
    }

    fn sleep(&mut self, limit: Duration, _: bool) {
        sleep_until_readable(&[&self.out.inner], limit);
    }
}
