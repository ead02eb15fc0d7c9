//! DPDK ports, on the system's libdpdk, which is loaded when the first is opened.

mod af_packet;
mod arguments;
mod config;
mod counters;
mod eal;
mod error;
mod filter;
mod monitor;
mod numa;
mod pci;
mod port;
mod preflight;
mod queues;
mod seccomp;
mod shim;
mod start;

use std::net::Ipv4Addr;
use std::sync::Arc;

use wiresum_protocol::wire::vlan::Vlan;

pub use af_packet::check_gro;
pub use config::Sharing;
pub use eal::check_arguments;
pub use error::{DeviceError, Error};
pub use filter::KernelCopies;
pub use monitor::Monitor;
pub use port::PortInfo;
pub use queues::Queues;

use crate::{Interface, Topology, allowed_cpus};
use arguments::{Arguments, DeviceArg};
use config::Rings;
use eal::Eal;
use port::{OpenPorts, Port};
use shim::Shim;

/// The release of DPDK that this machine has, such as "DPDK 22.11.11", or how to get one.
pub fn version() -> Result<String, Error> {
    // SAFETY: the call returns a static string.
    Ok(unsafe { shim::text((Shim::get()?.version)()) })
}

/// Whether the EAL's arguments name any port.
pub fn names_devices(eal_arguments: &[String]) -> Result<bool, Error> {
    Ok(!Arguments::parse(eal_arguments)?.devices.is_empty())
}

/// Started ports. They close when this and all its [`Queues`] have been dropped.
pub struct Ports {
    opened: Arc<OpenPorts>,
    cpus: Vec<usize>,
}

impl Ports {
    /// Opens the ports that `eal_arguments` name, on the cores that they name, and a
    /// `net_af_packet` port on each of `interfaces`. With no arguments the cores are the calling
    /// thread's. `vlan` is asked for on ports that get only the VLANs that they ask for.
    pub fn open(
        eal_arguments: &[String],
        interfaces: &[Interface],
        max_threads: usize,
        vlan: Option<u16>,
    ) -> Result<Ports, Error> {
        Ports::open_with(
            eal_arguments,
            interfaces,
            &[],
            max_threads,
            vlan,
            Rings::Usual,
        )
    }

    /// The same for one thread, with deep receive rings on NICs and on `interfaces`.
    pub fn open_deep(
        eal_arguments: &[String],
        interfaces: &[Interface],
        vlan: Option<u16>,
    ) -> Result<Ports, Error> {
        Ports::open_with(eal_arguments, interfaces, &[], 1, vlan, Rings::Deep)
    }

    /// Adds virtual devices, given as to `--vdev`, and opens them for one thread. They are removed
    /// again when they close.
    pub fn plug(vdevs: &[String]) -> Result<Ports, Error> {
        let vdevs = Vec::from_iter(vdevs.iter().map(|it| DeviceArg::parse(it)));
        Ports::open_with(&[], &[], &vdevs, 1, None, Rings::Usual)
    }

    fn open_with(
        eal_arguments: &[String],
        interfaces: &[Interface],
        vdevs: &[DeviceArg],
        max_threads: usize,
        vlan: Option<u16>,
        rings: Rings,
    ) -> Result<Ports, Error> {
        let mut opened = OpenPorts {
            shim: Shim::get()?,
            ports: Vec::new(),
        };
        // Declared second, so that on an error it is released before `opened` needs it to close.
        let eal = Eal::start(eal_arguments)?;
        let named = Arguments::parse(eal_arguments)?;
        let (mut cpus, found) = match eal_arguments {
            [] => (allowed_cpus().unwrap_or_else(|_| eal.cpus()), Vec::new()),
            _ => (eal.cpus(), Port::unclaimed(&eal, &named)?),
        };
        let cores = cpus.len().min(max_threads);
        for id in found {
            let mut port = Port::claim(&eal, id)?;
            // A virtual device has the rings that its arguments gave it.
            if port.info.is_pci {
                port.rings = rings;
            }
            opened.ports.push(port);
        }
        let queues = interfaces.iter().map(Interface::receive_queues).max();
        let queues = cores.min(queues.unwrap_or(1) as usize);
        for interface in interfaces {
            opened
                .ports
                .push(Port::plug(&eal, interface, queues, rings)?);
        }
        for vdev in vdevs {
            let name = &vdev.name;
            opened
                .ports
                .push(Port::add(&eal, name, vdev.options(), name)?);
        }
        if opened.ports.is_empty() {
            return Err(Error::NoPort);
        }
        let nodes = Vec::from_iter(opened.ports.iter().filter_map(|port| port.node.as_ref()));
        numa::nearest_first(&mut cpus, &nodes);
        let capabilities = Vec::from_iter(opened.ports.iter().map(|port| &port.capabilities));
        cpus.truncate(config::threads_for(&capabilities, cores));
        let mut pooled = 0;
        for port in &mut opened.ports {
            let queues = port.capabilities.queues_for(cpus.len());
            port.start(&eal, queues, vlan, &mut pooled)?;
            let mut devices = named.devices.iter().chain(vdevs);
            let device = devices.find(|it| it.name == port.info.name);
            if let Some(entries) = device.and_then(DeviceArg::ring_entries) {
                (port.info.capacity, port.info.send_capacity) = (entries, entries);
            }
            let warning = port.node.as_ref().and_then(|node| node.warning(&cpus));
            port.info.fallbacks.extend(warning);
        }
        let opened = Arc::new(opened);
        Ok(Ports { opened, cpus })
    }

    /// In the order in which [`Queues`] numbers the ports.
    pub fn links(&self) -> Vec<PortInfo> {
        let ports = self.opened.ports.iter();
        ports.map(|port| port.info.clone()).collect()
    }

    /// On the ports that are shared with the kernel, asks for the UDP to `address`, which may be
    /// unspecified, and to either of `udp_ports`.
    pub fn listen(
        &self,
        address: Ipv4Addr,
        udp_ports: [u16; 2],
        network: &Topology,
    ) -> Result<(), Error> {
        let eal = Eal::start(&[])?;
        let ports = &self.opened.ports;
        let index_of = |port: &Port| Some(port.info.interface.as_ref()?.index);
        let mut distinct = udp_ports.to_vec();
        distinct.dedup();
        for port in ports {
            if port.info.sharing == Sharing::Isolated {
                let take = |&udp_port| port.take_flow(&eal, address, udp_port);
                distinct.iter().try_for_each(take)?;
            }
            // A VLAN that has a port of its own is not served a second time on its parent.
            let tag_of = |other| network.tag_on(index_of(port)?, index_of(other)?);
            let tags = ports.iter().filter_map(tag_of);
            let tags = Vec::from_iter(tags.filter(|&tag| tag != Vlan::NONE));
            for socket in &port.sockets {
                let filtered = filter::pass_only(socket, udp_ports, &tags);
                filtered.map_err(Error::port("filter", &port.info.name))?;
            }
        }
        Ok(())
    }

    /// Keeps a frame that is too long for a veth's peer from blocking a `net_af_packet` port. A rank
    /// needs that for its probes; a switch sends only sizes that have reached it.
    pub fn allow_probes(&mut self) -> Result<(), Error> {
        for port in &self.opened.ports {
            if let (Sharing::Copied, Some(interface)) = (port.info.sharing, &port.info.interface) {
                // SAFETY: the port is open, and nothing sends on it before `split`.
                let result =
                    unsafe { (self.opened.shim.bypass_send_ring)(port.id, interface.index) };
                eal::check(result).map_err(Error::port("open", &port.info.name))?;
            }
        }
        Ok(())
    }

    /// It counts from now on.
    pub fn monitor(&self) -> Monitor {
        Monitor::new(&self.opened)
    }

    /// How many shares [`Ports::split`] gives.
    pub fn threads(&self) -> usize {
        self.cpus.len()
    }

    /// Each thread's queues, with the CPU for that thread.
    pub fn split(self) -> Vec<(Queues, usize)> {
        let share = |(index, &cpu)| (Queues::new(&self.opened, index, self.cpus.len()), cpu);
        (0..).zip(&self.cpus).map(share).collect()
    }
}
