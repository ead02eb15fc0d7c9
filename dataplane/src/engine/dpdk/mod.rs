//! The `dpdk` engine: the slot rule in Rust, on DPDK ports.
//!
//! A port is either shared with the kernel, which then has the address and answers for it, or
//! owned, and then [`neighbour`] does.

mod host;
mod neighbour;

use std::net::{SocketAddrV4, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use wiresum_netio::dpdk::{self, Link, Ports};
use wiresum_netio::{Interface, local_addresses};
use wiresum_protocol::Protocol;
use wiresum_protocol::switch::{Limits, Peer, TICK, Tables};
use wiresum_protocol::wire::roce;

use super::addresses::AddressTable;
use super::framed::Framed;
use super::monitor::Holding;
use super::plane::Plane;
use super::roce::{QueuePairs, max_payload};
use super::udp::Socket;
use super::{Started, interfaces};
use crate::serve::{Poller, Wire};
use crate::{Config, Error};
use host::Stack;
use neighbour::Identity;

/// What a queue's entry is taken to hold when windows are sized: half a standard frame, so that
/// one job leaves room for others.
const BYTES_PER_ENTRY: usize = 1472 / 2;

pub fn start(config: &Config) -> Result<Started, Error> {
    let ports = open(config)?;
    let links = ports.links();
    let socket = kernel_socket(config)?;
    let address = socket.as_ref().map_or(config.listen, Socket::address);
    let owned = owned_ports(&links, address, socket.is_some())?;
    let interfaces: Vec<_> = links.iter().filter_map(|it| it.interface.clone()).collect();
    let listen = |source| Error::Listen { address, source };
    let kernel = socket.as_ref().map(Socket::duplicate).transpose();
    let kernel = kernel.map_err(listen)?;
    let damaged = Arc::default();
    let roce = QueuePairs::of(config, &damaged);
    let data_port = roce.as_ref().map_or(address.port(), |_| roce::UDP_PORT);
    ports.filter([address.port(), data_port]).map_err(listen)?;
    let sink = (roce.is_some() && kernel.is_some()).then(|| hold_roce_port(address));
    let sink = sink.transpose()?;
    for kernel in kernel.iter().chain(&sink) {
        dpdk::discard_copies(kernel, &interfaces).map_err(listen)?;
    }

    let tables = Tables::speaking(config.protocol, limits(config.protocol, &links));
    let mac = owned.first().map(|identity| identity.mac);
    let stack = Stack::new(address.port(), owned, kernel, Arc::clone(&damaged));
    let shared = links
        .iter()
        .map(|it| it.interface.as_ref().filter(|_| it.is_shared()));
    let addresses = AddressTable::read(*address.ip(), shared)?;
    let mut pollers = Vec::new();
    for (ports, cpu) in ports.split() {
        let wire = Framed {
            ports,
            host: stack.clone(),
            addresses: addresses.clone(),
            udp_port: address.port(),
            roce: roce.clone(),
        };
        let cpu = config.pin.then_some(cpu);
        pollers.push(Poller::new(wire, Some(tables.clone()), cpu));
    }
    for Link {
        name, driver, mtu, ..
    } in &links
    {
        let threads = pollers.len();
        tracing::info!("serving {name} ({driver}, MTU {mtu}) on {threads} threads");
    }
    pollers.extend(socket.map(|socket| Poller::new(Detour(socket), Some(tables.clone()), None)));
    Ok(Started {
        address,
        mac,
        plane: Box::new(Plane {
            tables,
            damaged,
            frames_only: false,
            roce_only: roce.is_some(),
        }),
        pollers,
        interfaces,
        ports: Box::new(Holding(addresses, sink)),
    })
}

fn open(config: &Config) -> Result<Ports, Error> {
    dpdk::version().map_err(Error::device)?;
    let interfaces: Vec<Interface> = match (&config.eal_args[..], &config.interfaces[..]) {
        ([_, ..], []) => Vec::new(),
        _ => interfaces(config)?,
    };
    let threads = if config.pin { usize::MAX } else { 1 };
    Ports::open(&config.eal_args, &interfaces, threads).map_err(Error::device)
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
    links: &[Link],
    listen: SocketAddrV4,
    kernel_has_address: bool,
) -> Result<Vec<Identity>, Error> {
    let (address, mut owned) = (*listen.ip(), Vec::new());
    for (port, link) in (0..=u8::MAX).zip(links) {
        if link.is_shared() && kernel_has_address {
            continue;
        }
        if address.is_unspecified() || address.is_loopback() || listen.port() == 0 {
            return Err(Error::Invalid(format!(
                "DPDK owns {}, so --listen must be the address and port to answer for, not {listen}",
                link.name
            )));
        }
        if let Some(interface) = link.interface.as_ref().filter(|_| link.is_shared())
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
        owned.push(Identity { port, mac, address });
    }
    Ok(owned)
}

fn limits(protocol: Protocol, links: &[Link]) -> Limits {
    // Ranks probe their own paths, so a narrow port holds back only the jobs that use it.
    let mtu = links.iter().map(|link| link.mtu).max().unwrap_or(0);
    let entries = links.iter().map(|link| link.capacity).min().unwrap_or(0);
    Limits {
        engine: "dpdk",
        max_payload: max_payload(protocol, mtu),
        queue_bytes: entries * BYTES_PER_ENTRY,
        queue_frames: usize::MAX,
    }
}

/// The datagrams that come by no port, such as those from the switch's own host. They are served
/// like any others, by a thread that never spins.
struct Detour(Socket);

impl Wire for Detour {
    type Out<'a> = <Socket as Wire>::Out<'a>;

    fn receive(&mut self, visit: impl FnMut(Peer, &[u8], &mut Self::Out<'_>)) -> bool {
        let received = self.0.receive(visit);
        if !received {
            self.0.sleep(TICK, false);
        }
        received
    }

    fn speak(&mut self, say: impl FnOnce(&mut Self::Out<'_>)) {
        self.0.speak(say);
    }

    fn sleep(&mut self, _: Duration, _: bool) {}
}
