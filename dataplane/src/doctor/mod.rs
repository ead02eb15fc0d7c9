//! What this machine can run, and how to enable the rest. Programs are loaded to see whether the
//! kernel takes them, but nothing is attached or bound to an interface.

mod interface;
mod machine;
mod pci;
mod readiness;
mod requirements;
mod text;
mod verbs;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use wiresum_netio::{Interface, Nic, Topology, Transport, local_addresses};

use crate::{Engine, Error, Protocol};
use interface::InterfaceReport;
use machine::Machine;
use pci::PciPort;
pub use readiness::Readiness;
use requirements::{Requirements, Target};

/// It serialises to JSON, and displays as text.
#[derive(Debug, Serialize)]
pub struct Diagnosis {
    #[serde(flatten)]
    machine: Machine,
    /// With `iface`, that one and then the NICs below it.
    interfaces: Vec<InterfaceReport>,
    /// Network devices without an interface.
    pci_ports: Vec<PciPort>,
    /// The interface that readiness is checked for.
    iface: Option<String>,
    engines: BTreeMap<&'static str, Readiness>,
    transports: BTreeMap<&'static str, Readiness>,
    protocols: BTreeMap<&'static str, ProtocolSupport>,
    /// For callers to fill, with what this crate knows nothing of.
    pub tools: BTreeMap<&'static str, Readiness>,
}

/// What can speak a protocol, on any machine.
#[derive(Debug, Serialize)]
struct ProtocolSupport {
    engines: Vec<&'static str>,
    transports: Vec<&'static str>,
}

impl ProtocolSupport {
    fn of(protocol: Protocol) -> ProtocolSupport {
        let engines = Engine::ALL.iter().filter(|it| it.check(protocol).is_ok());
        let transports = Transport::ALL
            .iter()
            .filter(|it| it.check(protocol).is_ok());
        ProtocolSupport {
            engines: engines.map(|it| it.name()).collect(),
            transports: transports.map(|it| it.name()).collect(),
        }
    }
}

/// `iface` is an interface's name or a PCI address. Without one, it describes the interfaces that
/// have an address and the ports that are left to DPDK, and checks only the machine.
pub fn examine(iface: Option<&str>) -> Result<Diagnosis, Error> {
    let target = iface.map_or(Ok(Target::Machine), find)?;
    let machine = Machine::read();
    let requirements = Requirements {
        machine: &machine,
        target: &target,
    };
    let (engines, transports) = (requirements.engines(), requirements.transports());
    let (interfaces, pci_ports) = match target {
        Target::Machine => (addressed_interfaces()?, PciPort::spare()),
        Target::Port(port) => (Vec::new(), vec![port]),
        Target::Interface { named, nics } => {
            let mut all = nics.unwrap_or_default();
            all.retain(|nic| nic.name != named.name);
            all.insert(0, *named);
            (all, Vec::new())
        }
    };
    Ok(Diagnosis {
        machine,
        interfaces,
        pci_ports,
        iface: iface.map(str::to_owned),
        engines,
        transports,
        protocols: Protocol::ALL
            .iter()
            .map(|&it| (it.name(), ProtocolSupport::of(it)))
            .collect(),
        tools: BTreeMap::new(),
    })
}

fn find(iface: &str) -> Result<Target, Error> {
    let topology = Topology::read().map_err(Error::device)?;
    let interface = match PciPort::find(iface) {
        None => Interface::find(iface).map_err(Error::device)?,
        Some(port) => match interface_of(&port)? {
            Some(interface) => interface,
            None => return Ok(Target::Port(port)),
        },
    };
    let nics = match topology.nics_below(&interface) {
        Ok(nics) => Ok(Result::from_iter(nics.iter().map(InterfaceReport::read))?),
        Err(refusal) => Err(refusal),
    };
    let named = Box::new(InterfaceReport::read(&interface)?);
    Ok(Target::Interface { named, nics })
}

fn interface_of(port: &PciPort) -> Result<Option<Interface>, Error> {
    let devices = wiresum_ebpf::Device::list().map_err(Error::device)?;
    let is_it = |interface: &Interface| {
        let bus = Nic::read(interface).ok().and_then(|nic| nic.bus);
        bus.is_some_and(|bus| bus.address == port.bus.address)
    };
    Ok(devices.iter().map(Interface::from).find(is_it))
}

fn addressed_interfaces() -> Result<Vec<InterfaceReport>, Error> {
    let addresses = local_addresses().map_err(Error::device)?.into_iter();
    let outward = addresses.filter(|(_, address)| !address.is_loopback());
    let names: BTreeSet<_> = outward.map(|(name, _)| name).collect();
    // One that has gone since it was listed is of no interest.
    let interfaces = names.iter().flat_map(|name| Interface::find(name));
    Ok(interfaces
        .flat_map(|it| InterfaceReport::read(&it))
        .collect())
}
