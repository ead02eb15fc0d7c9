//! The `dpdk` engine: the slot rule in Rust, on DPDK ports.
//!
//! A port is either shared with the kernel, which then has the address and answers for it, or
//! owned, and then [`wiresum_netio::neighbour`] does.

mod ports;
mod stack;

use std::net::{SocketAddrV4, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use wiresum_netio::dpdk::{self, KernelCopies, PortInfo, Ports, Sharing};
use wiresum_netio::neighbour::OwnedPort;
use wiresum_netio::{Interface, Topology, local_addresses};
use wiresum_protocol::Protocol;
use wiresum_protocol::switch::{Aggregator, Capacity, Limits, Peer, TICK};
use wiresum_protocol::wire::vlan::Vlan;
use wiresum_protocol::wire::{Received, roce};

use super::addresses::AddressTable;
use super::frame_checks::FrameChecks;
use super::frame_io::FrameIo;
use super::mpitofino::{self, MpiTofino};
use super::roce::{QueuePairs, max_payload};
use super::udp::Socket;
use super::{OpenEngine, interfaces};
use crate::poller::{DatagramIo, Poller};
use crate::{Config, Error};
use ports::DpdkPorts;
use stack::DpdkStack;

pub fn open(config: &Config) -> Result<OpenEngine, Error> {
    let ports = open_ports(config)?;
    let links = ports.links();
    let socket = kernel_socket(config)?;
    let address = socket.as_ref().map_or(config.listen, Socket::address);
    let owned = owned_ports(&links, address, socket.is_some())?;
    if config.vlan.is_some() && owned.is_empty() {
        return Err(Error::Invalid(
            "--vlan is for a port that DPDK owns; on one that it shares, the host's VLAN interfaces are served without it".to_owned(),
        ));
    }
    let interfaces: Vec<_> = links.iter().filter_map(|it| it.interface.clone()).collect();
    let damaged = Arc::default();
    let roce = QueuePairs::of(config, &damaged);
    let data_port = config.data_port(address.port());
    let network = Topology::read().map_err(Error::device)?;
    let copied = links.iter().filter(|it| it.sharing == Sharing::Copied);
    let copied = Vec::from_iter(copied.filter_map(|it| it.interface.clone()));
    let mpitofino = MpiTofino::of(config, &owned, &copied, &network)?;
    let listening = ports.listen(*address.ip(), [address.port(), data_port], &network);
    listening.map_err(Error::device)?;
    let own = socket.as_ref().map(Socket::duplicate).transpose();
    let mut sockets = Vec::from_iter(own.map_err(|source| Error::Listen { address, source })?);
    if data_port != address.port() && socket.is_some() {
        sockets.push(hold_roce_port(address)?);
    }

    let aggregator = Aggregator::with_protocol(
        config.protocol,
        limits(config.protocol, &links, ports.threads()),
    );
    let mac = owned.first().map(|port| port.mac);
    let stack = DpdkStack {
        udp_port: address.port(),
        owned,
        vlan: Vlan(config.vlan.unwrap_or(0)),
        kernel: socket.as_ref().map(Socket::shared_sender),
        upstream: Arc::default(),
        damaged: Arc::clone(&damaged),
    };
    let shared = links.iter().map(|link| {
        let is_shared = link.sharing != Sharing::Owned && socket.is_some();
        link.interface.as_ref().filter(|_| is_shared)
    });
    let addresses = AddressTable::read(*address.ip(), shared)?;
    let monitored = DpdkPorts {
        monitor: ports.monitor().into(),
        addresses: addresses.clone(),
        copied,
        sockets,
        copies: KernelCopies::default(),
        socket_losses: socket.as_ref().map(Socket::losses),
    };
    let mut pollers = Vec::new();
    for (ports, cpu) in ports.split() {
        let io = FrameIo {
            ports,
            stack: stack.clone(),
            addresses: addresses.clone(),
            udp_port: address.port(),
            roce: roce.clone(),
        };
        let cpu = config.pin.then_some(cpu);
        let aggregator = aggregator.for_core(pollers.len());
        pollers.push(mpitofino::poller(io, mpitofino.as_ref(), aggregator, cpu));
    }
    for link in &links {
        let (name, driver, mtu, threads) = (&link.name, &link.driver, link.mtu, pollers.len());
        tracing::info!("serving {name} ({driver}, MTU {mtu}) on {threads} threads");
    }
    pollers.extend(
        socket.map(|socket| Poller::new(SlowPath(socket), Some(aggregator.for_core(0)), None)),
    );
    Ok(OpenEngine {
        address,
        mac,
        mpitofino,
        dataplane: Box::new(aggregator),
        checks: FrameChecks {
            damaged,
            frames_only: false,
            roce_only: roce.is_some(),
        },
        pollers,
        interfaces,
        ports: Box::new(monitored),
    })
}

fn open_ports(config: &Config) -> Result<Ports, Error> {
    dpdk::version().map_err(Error::device)?;
    if !config.vdevs.is_empty() {
        return Ports::plug(&config.vdevs).map_err(Error::device);
    }
    let interfaces: Vec<Interface> = match (&config.eal_args[..], &config.interfaces[..]) {
        ([_, ..], []) => Vec::new(),
        _ => interfaces(config)?,
    };
    if config.protocol == Protocol::MpiTofino {
        return Ports::open_deep(&config.eal_args, &interfaces, config.vlan).map_err(Error::device);
    }
    let threads = if config.pin { usize::MAX } else { 1 };
    Ports::open(&config.eal_args, &interfaces, threads, config.vlan).map_err(Error::device)
}

/// Holds our UDP port, if the kernel has the address.
fn kernel_socket(config: &Config) -> Result<Option<Socket>, Error> {
    let ip = *config.listen.ip();
    let own = local_addresses().map_err(Error::device)?;
    let known = ip.is_unspecified() || own.iter().any(|&(_, address)| address == ip);
    known.then(|| Socket::bind(config)).transpose()
}

/// Keeps the kernel from answering its copy of each RoCE frame with an ICMP error.
fn hold_roce_port(mut address: SocketAddrV4) -> Result<UdpSocket, Error> {
    address.set_port(roce::UDP_PORT);
    UdpSocket::bind(address).map_err(|source| Error::Listen { address, source })
}

fn owned_ports(
    links: &[PortInfo],
    listen: SocketAddrV4,
    kernel_has_address: bool,
) -> Result<Vec<OwnedPort>, Error> {
    let (address, mut owned) = (*listen.ip(), Vec::new());
    for (port, link) in (0..=u8::MAX).zip(links) {
        if link.sharing != Sharing::Owned && kernel_has_address {
            continue;
        }
        if let (Sharing::Isolated, Some(Interface { name, .. })) = (link.sharing, &link.interface) {
            return Err(Error::Invalid(format!(
                "the kernel answers ARP on {name}, and does not have {address}; add it with `ip address add {address}/PREFIX dev {name}`"
            )));
        }
        if address.is_unspecified() || address.is_loopback() || listen.port() == 0 {
            return Err(Error::Invalid(format!(
                "DPDK owns {}, so --listen must be the address and port to answer for, not {listen}",
                link.name
            )));
        }
        if let Some(interface) = &link.interface
            && local_addresses()
                .map_err(Error::device)?
                .iter()
                .any(|(name, _)| *name == interface.name)
        {
            // More likely a slip than a wish to answer ARP for what may be a neighbour's address.
            return Err(Error::Invalid(format!(
                "this host does not have {address}; --listen on the address of {}",
                interface.name
            )));
        }
        let mac = link.mac;
        owned.push(OwnedPort { port, mac, address });
    }
    Ok(owned)
}

fn limits(protocol: Protocol, links: &[PortInfo], threads: usize) -> Limits {
    // Ranks probe their own paths, so a narrow port holds back only the jobs that use it.
    let mtu = links.iter().map(|link| link.mtu).max().unwrap_or(0);
    // One job leaves half of a receive ring to others.
    let entries = links
        .iter()
        .map(|link| link.capacity / 2)
        .min()
        .unwrap_or(0);
    // Only a NIC's send ring drains no faster than the link.
    let rings = links.iter().filter(|link| link.is_pci);
    let frames = match protocol {
        // Its sums wait for room, and its registry shares the ring out.
        Protocol::MpiTofino => links.iter().map(|it| it.capacity).min().unwrap_or(0),
        _ => rings.map(|it| it.send_capacity).fold(entries, usize::min),
    };
    Limits {
        engine: "dpdk",
        max_payload: max_payload(protocol, mtu),
        capacity: Capacity::of_rings(threads, frames as u32),
    }
}

/// The datagrams that come by no port, such as those from the switch's own host. They are served
/// like any others, by a thread that never spins.
struct SlowPath(Socket);

impl DatagramIo for SlowPath {
    type From<'a> = Peer;
    type Out<'a> = <Socket as DatagramIo>::Out<'a>;

    fn receive(&mut self, visit: impl FnMut(Peer, Received, &mut Self::Out<'_>)) -> bool {
        let received = self.0.receive(visit);
        if !received {
            self.0.sleep(TICK, false);
        }
        received
    }

    fn send_with(&mut self, fill: impl FnOnce(&mut Self::Out<'_>)) {
        self.0.send_with(fill);
    }

    fn sleep(&mut self, _: Duration, _: bool) {}
}
