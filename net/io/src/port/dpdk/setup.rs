//! Opening a rank's DPDK port, and giving it its addresses.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use wiresum_protocol::wire::MAX_DATAGRAM;
use wiresum_protocol::wire::frame::{IP_UDP_LEN, Vlan};

use super::data::DpdkPort;
use super::heartbeat::HeartbeatPort;
use super::next_hop::Resolver;
use super::shared::SharedStack;
use super::source_ports::SourcePorts;
use super::stack::{Addresses, Source, UdpStack};
use crate::dpdk::{self, KernelCopies, PortInfo, Ports, Queues, Sharing};
use crate::error::{Error, IoContext};
use crate::neighbour::OwnedPort;
use crate::port::paths::PathSockets;
use crate::{Interface, PollFds, Route, Topology, UdpPort, random_bytes};

/// Starting a PCI port resets its link, and 10GBASE-T takes about 9 s to negotiate.
const LINK_LIMIT: Duration = Duration::from_secs(15);
const LINK_POLL: Duration = Duration::from_millis(1);
/// The dynamic ports are those with these bits set.
const DYNAMIC_PORTS: u16 = 0xc000;

/// What only the `dpdk` transport takes.
#[derive(Clone, Copy, Default)]
pub struct DpdkOptions<'a> {
    pub eal_args: &'a [String],
    pub gateway: Option<Ipv4Addr>,
    pub vlan: Option<u16>,
    /// The longest wait for the port's link.
    pub timeout: Duration,
}

pub fn open(route: Route) -> Result<(DpdkPort, HeartbeatPort), Error> {
    dpdk::version()?;
    let network = Topology::read()?;
    let mut ports = open_ports(route, &network)?;
    let links = ports.links();
    let [link] = &links[..] else {
        return Err(Error::Invalid(format!(
            "a rank uses one DPDK port, and --eal-args names {}",
            links.len()
        )));
    };
    let is_owned = is_owned(link, *route.local.ip(), &network);
    let (local, resolver) = match is_owned {
        true => own_address(link, route)?,
        false => share_address(link, route, &network)?,
    };
    ports.listen(*local[0].ip(), local.map(|it| it.port()), &network)?;
    ports.allow_probes()?;
    let monitor = ports.monitor();
    let (queues, _) = ports.split().remove(0);
    await_link(&queues, &link.name, route.dpdk.timeout)?;

    let addresses = Addresses {
        mac: link.mac,
        local,
        switch: route.switch,
        is_owned,
    };
    let paths = match is_owned {
        true => SourcePorts::owned(),
        false => SourcePorts::Shared(PathSockets::new(local[0], route.switch, route.interface)),
    };
    let sockets = queues.sockets().map(PollFds::new).transpose()?;
    let stack = UdpStack::new(queues, link.name.clone(), addresses, resolver);
    let shared = Arc::new(SharedStack::new(stack, link.capacity));
    let limits = (link.mtu.min(IP_UDP_LEN + MAX_DATAGRAM), link.capacity);
    let station = addresses.station(Source::Data);
    let heartbeats = HeartbeatPort::new(Arc::clone(&shared), limits);
    Ok((
        DpdkPort::new(
            shared,
            (station, paths),
            limits,
            sockets,
            monitor.ports().next(),
        ),
        heartbeats,
    ))
}

/// Those that the EAL's arguments name, or else one on the interface that leads to the switch.
fn open_ports(route: Route, network: &Topology) -> Result<Ports, Error> {
    let DpdkOptions { eal_args, vlan, .. } = route.dpdk;
    let interface = match (dpdk::names_devices(eal_args)?, route.interface) {
        (true, _) => None,
        (false, _) if network.is_local(*route.switch.ip()) => return Err(Error::SwitchIsLocal),
        (false, Some(name)) => Some(Interface::by_name(name)?),
        (false, None) => {
            let routed = UdpPort::open(route.switch, None)?.local_address();
            Some(Interface::by_address(*routed.ip())?)
        }
    };
    Ok(Ports::open(eal_args, interface.as_slice(), 1, vlan)?)
}

/// An interface is left to the rank if the host has no address on it, nor the rank's elsewhere.
fn is_owned(link: &PortInfo, source: Ipv4Addr, network: &Topology) -> bool {
    match (link.sharing, &link.interface) {
        (Sharing::Copied, Some(interface)) => {
            network.subnets(interface.index).is_empty() && !network.is_local(source)
        }
        (sharing, _) => sharing == Sharing::Owned,
    }
}

fn own_address(link: &PortInfo, route: Route) -> Result<([SocketAddrV4; 2], Resolver), Error> {
    let (name, address) = (&link.name, *route.local.ip());
    let target = route.dpdk.gateway.unwrap_or(*route.switch.ip());
    if address.is_unspecified() {
        return Err(Error::Invalid(format!(
            "the kernel has no address on {name}, so give this rank a free one on that link, with --source-address or WIRESUM_SOURCE_ADDRESS"
        )));
    }
    if address.is_loopback() || [target, *route.switch.ip()].contains(&address) {
        return Err(Error::Invalid(format!(
            "{address} cannot be this rank's address on {name}; give --source-address a free one on that link"
        )));
    }
    // New ports keep the replies to an earlier process away.
    let random = u16::from_le_bytes(random_bytes().during("get random bytes")?) | DYNAMIC_PORTS;
    let data = Some(route.local.port()).filter(|&port| port != 0);
    let local = [data.unwrap_or(random), random ^ 1].map(|it| SocketAddrV4::new(address, it));
    let us = OwnedPort {
        port: 0,
        mac: link.mac,
        address,
    };
    let vlan = route.dpdk.vlan.map_or(Vlan::NONE, Vlan);
    Ok((local, Resolver::by_arp(us, target, vlan)))
}

fn share_address(
    link: &PortInfo,
    route: Route,
    network: &Topology,
) -> Result<([SocketAddrV4; 2], Resolver), Error> {
    let (name, address) = (&link.name, *route.local.ip());
    if route.dpdk.gateway.is_some() || route.dpdk.vlan.is_some() {
        return Err(Error::Invalid(format!(
            "--gateway and --vlan are for a port that DPDK owns; on {name} the host's routes and VLAN interfaces serve"
        )));
    }
    if !address.is_unspecified() && !network.is_local(address) {
        return Err(Error::Invalid(format!(
            "the kernel answers ARP on {name}, and does not have {address}; add that address, or leave --source-address out"
        )));
    }
    if network.is_local(*route.switch.ip()) {
        return Err(Error::SwitchIsLocal);
    }
    let open = |local| UdpPort::open_from(local, route.switch, route.interface);
    let sockets = [open(route.local)?, open(SocketAddrV4::new(address, 0))?];
    let copies = KernelCopies::of(link.interface.as_slice(), network);
    for socket in &sockets {
        copies.discard_at(socket).during("filter a socket")?;
    }
    let local = sockets.each_ref().map(UdpPort::local_address);
    Ok((local, Resolver::by_kernel(sockets)))
}

/// A join would take the probes that are lost meanwhile for a narrow path.
fn await_link(queues: &Queues, name: &str, timeout: Duration) -> Result<(), Error> {
    let deadline = Instant::now() + timeout.min(LINK_LIMIT);
    while !queues.links_are_up() {
        if Instant::now() >= deadline {
            return Err(Error::NoLink(name.to_owned()));
        }
        thread::sleep(LINK_POLL);
    }
    Ok(())
}
