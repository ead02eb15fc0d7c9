//! The `udp` engine: the slot rule in Rust, behind a socket for each thread.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use wiresum_netio::{
    RecvBuffer, SharedSender, SocketLosses, Topology, UdpServer, allowed_cpus, sleep_until_readable,
};
use wiresum_protocol::switch::{Aggregator, Capacity, Counters, Limits, Peer};
use wiresum_protocol::wire::status::PortStatus;
use wiresum_protocol::wire::{MAX_PAYLOAD, Received};
use wiresum_protocol::{MAX_CHANNELS, Protocol};

use super::OpenEngine;
use super::monitor::{EnginePorts, nics, port_status};
use crate::loss::{LossInjector, Lossy};
use crate::poller::{DatagramIo, Poller};
use crate::{Config, Error};

pub fn open(config: &Config) -> Result<OpenEngine, Error> {
    let first = Socket::bind(config)?.out.inner;
    let address = first.address();
    let failed = |source| Error::Listen { address, source };
    let queue_bytes = first.queue_bytes().map_err(failed)?;
    let mut servers = first.share_port(threads(config)?).map_err(failed)?;
    servers.insert(0, first);
    for server in &mut servers {
        server.accept_batches();
        server.count_queue_drops().map_err(failed)?;
        if config.protocol == Protocol::Native {
            server.enable_ecn().map_err(failed)?;
        }
    }
    let aggregator = Aggregator::with_protocol(
        config.protocol,
        Limits {
            engine: "udp",
            max_payload: MAX_PAYLOAD as u16,
            capacity: Capacity {
                cores: servers.len() as u8,
                queue_bytes: queue_bytes as u32,
                ..Capacity::UNBOUNDED
            },
        },
    );
    let ports = KernelPorts {
        listen: *address.ip(),
        sockets: servers.iter().map(UdpServer::losses).collect(),
        status: Vec::new(),
    };
    let poller = |(core, server)| {
        Poller::new(
            Socket::new(server, config),
            Some(aggregator.for_core(core)),
            None,
        )
    };
    Ok(OpenEngine {
        address,
        mac: None,
        mpitofino: None,
        pollers: servers.into_iter().enumerate().map(poller).collect(),
        dataplane: Box::new(aggregator),
        checks: Default::default(),
        interfaces: Vec::new(),
        ports: Box::new(ports),
    })
}

/// SwitchML has no channels to give them.
fn threads(config: &Config) -> Result<usize, Error> {
    Ok(match (config.protocol, config.cores) {
        (Protocol::SwitchMl, _) => 1,
        (_, Some(cores)) => cores,
        (_, None) => allowed_cpus()
            .map_err(Error::Thread)?
            .len()
            .min(MAX_CHANNELS.into()),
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
        Ok(Socket::new(inner, config))
    }

    fn new(inner: UdpServer, config: &Config) -> Socket {
        Socket {
            received: RecvBuffer::default(),
            out: Lossy {
                inner,
                loss: LossInjector::new(config.loss),
            },
        }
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
    type From<'a> = Peer;
    type Out<'a> = Lossy<UdpServer>;

    fn receive(&mut self, mut visit: impl FnMut(Peer, Received, &mut Self::Out<'_>)) -> bool {
        self.out.inner.receive(&mut self.received);
        for (from, datagram) in self.received.iter() {
            if !self.out.loss.drops_next() {
                visit(from, datagram, &mut self.out);
            }
        }
        !self.received.is_empty()
    }

    fn send_with(&mut self, fill: impl FnOnce(&mut Self::Out<'_>)) {
        fill(&mut self.out);
        self.out.inner.flush();
    }

    fn sleep(&mut self, limit: Duration, _: bool) {
        sleep_until_readable(&[&self.out.inner], limit);
    }

    fn set_timestamps(&mut self, on: bool) {
        self.out.inner.set_timestamps(on);
    }

    fn arrival(&self, datagram: *const u8) -> Option<Instant> {
        self.received.stamp_of(datagram)?.instant()
    }
}

/// The NICs through which the kernel brings datagrams to a socket.
struct KernelPorts {
    listen: Ipv4Addr,
    sockets: Vec<SocketLosses>,
    status: Vec<PortStatus>,
}

impl EnginePorts for KernelPorts {
    fn sync(&mut self, network: &Topology) -> Result<(), Error> {
        let nics = nics(network, self.listen, &[]).into_iter();
        self.status = nics.map(|nic| port_status(nic, "socket")).collect();
        Ok(())
    }

    fn losses(&self) -> Counters {
        let mut total = Counters::default();
        self.sockets.iter().for_each(|it| total += it.read());
        total
    }

    fn status(&self) -> Vec<PortStatus> {
        self.status.clone()
    }
}
