//! The `afxdp` engine: the slot rule in Rust, on AF_XDP sockets on every receive queue.
//!
//! The kernel keeps the addresses, answers ARP, and has a socket on our port for the datagrams
//! that miss the XDP program.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use wiresum_netio::{
    FrameSender, SharedSender, SocketLosses, Topology, UmemConfig, XskSet, allowed_cpus,
};
use wiresum_protocol::switch::{Aggregator, Capacity, Counters, Limits, Peer};
use wiresum_protocol::wire::status::PortStatus;

use super::addresses::AddressTable;
use super::frame_checks::FrameChecks;
use super::frame_io::{FrameIo, NetworkStack};
use super::monitor::{EnginePorts, Warning};
use super::mpitofino::{self, MpiTofino};
use super::roce::{QueuePairs, max_payload};
use super::udp::Socket;
use super::{OpenEngine, xdp_ports};
use crate::poller::Poller;
use crate::{Config, Error, Protocol};

pub fn open(config: &Config) -> Result<OpenEngine, Error> {
    let socket = Socket::bind(config)?;
    let network = Topology::read().map_err(Error::device)?;
    let interfaces = xdp_ports(config, &network)?;
    let address = socket.address();
    let mut addresses = AddressTable::read(*address.ip(), interfaces.iter().map(Some))?;
    let cpus: Vec<_> = match config.pin {
        true => Vec::from_iter(allowed_cpus().map_err(Error::Thread)?.into_iter().map(Some)),
        false => vec![None],
    };
    let damaged = Arc::default();
    let roce = QueuePairs::of(config, &damaged);
    // Beside RoCE's frames there are only heartbeats and status, which the socket serves.
    let (local, port) = (&addresses.current().local, config.data_port(address.port()));
    let mpitofino = MpiTofino::of(config, &[], &interfaces, &network)?;
    let set = match mpitofino {
        Some(_) => XskSet::open_sized(&interfaces, local, port, 1, UmemConfig::deep),
        None => XskSet::open(&interfaces, local, port, cpus.len()),
    };
    let mut set = set.map_err(Error::device)?;
    let shares = std::mem::take(&mut set.shares);
    for port in set.status() {
        let (queues, threads) = (port.queue_frames.len(), shares.len());
        tracing::info!(
            "serving {} in {} mode; receive queues: {queues}; threads: {threads}",
            port.name,
            port.mode
        );
    }
    let cores = set.steerable_threads();
    let aggregator = Aggregator::with_protocol(
        config.protocol,
        Limits {
            engine: "afxdp",
            max_payload: max_payload(config.protocol, XskSet::MAX_MTU),
            capacity: Capacity::of_rings(cores, u32::MAX),
        },
    );
    let kernel = Arc::new(KernelStack {
        socket: socket.shared_sender(),
        damaged,
    });
    let losses = socket.losses();
    // The socket's thread comes first, so that the control plane's clock holds no queue up.
    let mut pollers = vec![Poller::new(socket, None, None)];
    for (thread, (ports, cpu)) in shares.into_iter().zip(cpus).enumerate() {
        let io = FrameIo {
            ports,
            stack: Arc::clone(&kernel),
            addresses: addresses.clone(),
            udp_port: address.port(),
            roce: roce.clone(),
        };
        let aggregator = aggregator.for_core(thread);
        pollers.push(mpitofino::poller(io, mpitofino.as_ref(), aggregator, cpu));
    }
    Ok(OpenEngine {
        address,
        mac: None,
        mpitofino,
        dataplane: Box::new(aggregator),
        checks: FrameChecks {
            damaged: Arc::clone(&kernel.damaged),
            frames_only: true,
            roce_only: roce.is_some(),
        },
        pollers,
        interfaces,
        ports: Box::new(AfXdpPorts {
            set,
            addresses,
            protocol: config.protocol,
            socket: losses,
            warning: Warning::default(),
        }),
    })
}

struct AfXdpPorts {
    set: XskSet,
    addresses: AddressTable,
    protocol: Protocol,
    socket: SocketLosses,
    warning: Warning,
}

impl EnginePorts for AfXdpPorts {
    fn sync(&mut self, network: &Topology) -> Result<(), Error> {
        // The threads must know an address before the program gives them its frames.
        self.addresses.sync(network);
        let sockets = self.set.follow(network);
        let program = self.addresses.update_program(self.set.listener(), |port| {
            network.members(port).map(|it| it.index).collect()
        });
        self.warning
            .update(sockets.and(program.map_err(Into::into)));
        Ok(())
    }

    fn clamp_limits(&self, limits: &mut Limits) {
        if let Some(mtu) = self.set.mtu() {
            limits.max_payload = max_payload(self.protocol, mtu);
        }
        let frames = match self.protocol {
            Protocol::MpiTofino => self.set.receive_frames(),
            _ => self.set.queue_frames(),
        };
        limits.capacity.queue_frames = frames.unwrap_or(u32::MAX);
    }

    fn losses(&self) -> Counters {
        let mut losses = self.set.losses();
        losses += self.socket.read();
        losses
    }

    fn status(&self) -> Vec<PortStatus> {
        self.set.status()
    }
}

struct KernelStack {
    /// Routes to the switch upstream, until its answer has shown the next hop.
    socket: SharedSender,
    damaged: Arc<AtomicU64>,
}

impl NetworkStack for Arc<KernelStack> {
    /// The program takes only our UDP frames, so this one is shorter than its header says.
    fn other_frame(&mut self, _: u8, _: &[u8], _: &mut impl FrameSender) {
        self.damaged.fetch_add(1, Ordering::Relaxed);
    }

    fn send_routed(&mut self, to: Peer, datagram: &[u8], _: &mut impl FrameSender) {
        self.socket.send_to(datagram, to.remote);
    }
}
