//! One DPDK port, from being found or plugged in until it is closed.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use wiresum_ebpf::Device;

use super::af_packet;
use super::arguments::{Arguments, DeviceArg, canonical_name};
use super::config::{
    self, AF_XDP_DRIVER, Capabilities, InterfaceSettings, JUMBO_MTU, Rings, Sharing,
};
use super::counters::PortCounters;
use super::eal::{Eal, check};
use super::error::{DeviceError, Error};
use super::numa::NumaNode;
use super::pci::PciDevice;
use super::preflight::Privileges;
use super::shim::{DevInfo, Mempool, PortSetup, Shim};
use crate::sync::lock;
use crate::{Interface, Topology};

/// The ports that belong to some switch or rank of this process.
static CLAIMED: Mutex<Vec<(u16, String)>> = Mutex::new(Vec::new());
/// The devices of the EAL's arguments whose ports have been closed.
static CLOSED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// What a port is, for those who send through it.
#[derive(Clone, Debug, Default)]
pub struct PortInfo {
    pub name: String,
    /// DPDK's.
    pub driver: String,
    /// The kernel's driver of a PCI port, or else the kind of virtual port.
    pub mode: String,
    pub is_pci: bool,
    pub sharing: Sharing,
    /// The host's interface on the same link.
    pub interface: Option<Interface>,
    pub mac: [u8; 6],
    pub mtu: usize,
    /// The frames that can wait in each receive queue, and in each send queue.
    pub capacity: usize,
    pub send_capacity: usize,
    /// Each way in which it is set up worse than it might be, with the reason.
    pub fallbacks: Vec<String>,
}

/// It must be given to [`Port::close`].
#[derive(Default)]
pub struct Port {
    pub id: u16,
    pub info: PortInfo,
    pub capabilities: Capabilities,
    pub node: Option<NumaNode>,
    /// What it asks for when it starts.
    pub rings: Rings,
    pub setup: PortSetup,
    pub pool: Mempool,
    /// The longest frame that a buffer holds.
    pub data_room: usize,
    /// Those of failed starts, whose buffers the driver may hold until it closes.
    pub old_pools: Vec<Mempool>,
    /// For each queue, or none if the driver has nothing to sleep on.
    pub sockets: Vec<OwnedFd>,
    pub counts: Arc<PortCounters>,
    /// The device's name, if we added it.
    plugged: Option<CString>,
}

impl Port {
    /// The ports that the EAL's arguments named, and that nobody has. The EAL starts even if
    /// some could not be probed, which here is an error, as it is if all are taken.
    pub fn unclaimed(eal: &Eal, named: &Arguments) -> Result<Vec<u16>, Error> {
        restore_closed(eal, named)?;
        let describe = |id| Ok((id, describe(eal, id)?));
        let ports: Result<Vec<_>, Error> = eal.ports().into_iter().map(describe).collect();
        let mut ports = ports?;
        let is_missing = |name: &String| ports.iter().all(|(_, it)| device_name(it) != *name);
        let said = eal.warnings().join("; ");
        // A virtual device need not be a port, so only DPDK's word tells that it has failed.
        let names = named.devices.iter().map(|device| device.name.clone());
        let failed = names.filter(|name| said.contains(&format!(" {name} ")));
        if let Some(name) = named.pci_addresses().chain(failed).find(is_missing) {
            return Err(Error::unusable(&name)(match said.contains(&name) {
                true => DeviceError::Probe(said),
                false => DeviceError::NoDriver,
            }));
        }
        let claimed = lock(&CLAIMED);
        ports.retain(|(id, info)| info.is_named != 0 && claimed.iter().all(|it| it.0 != *id));
        let is_taken = |device: &&DeviceArg| claimed.iter().any(|it| it.1 == device.name);
        if let Some(device) = named
            .devices
            .iter()
            .find(is_taken)
            .filter(|_| ports.is_empty())
        {
            return Err(Error::Taken(device.name.clone()));
        }
        Ok(ports.into_iter().map(|(id, _)| id).collect())
    }

    /// Adds a port on an interface of the calling thread's network namespace.
    pub fn plug(
        eal: &Eal,
        interface: &Interface,
        queues: usize,
        rings: Rings,
    ) -> Result<Port, Error> {
        let (name, index) = (&interface.name, interface.index);
        if name.contains([',', '=', '[', ']']) {
            return Err(Error::Name(name.clone()));
        }
        // Two ports of one process on one interface would each get half of its traffic.
        let namespace = std::fs::metadata("/proc/thread-self/ns/net").map_or(0, |file| file.ino());
        let device = format!("{}_{namespace}_{index}", af_packet::DRIVER);
        if lock(&CLAIMED).iter().any(|(_, other)| *other == device) {
            return Err(Error::Taken(name.clone()));
        }
        let mtu = JUMBO_MTU.min(interface.mtu().map_err(Error::port("open", name))?);
        let frames = rings.receive_entries().into();
        let allowed =
            Privileges::read().check_for_rings(af_packet::ring_bytes(mtu, queues, frames));
        allowed.map_err(Error::unusable(name))?;
        let arguments = af_packet::arguments(name, mtu, queues, frames);
        let mut port = Port::add(eal, &device, &arguments, name)?;
        port.rings = rings;
        Ok(port)
    }

    /// Adds a virtual device, whose port is to be called `name`.
    pub fn add(eal: &Eal, device: &str, options: &str, name: &str) -> Result<Port, Error> {
        let text = |text| CString::new(text).map_err(Error::port("open", name));
        let (device, arguments) = (text(device)?, text(options)?);
        // SAFETY: both strings end in NUL, and `eal` is the right to change ports.
        let id = check(unsafe { (eal.shim.plug)(device.as_ptr(), arguments.as_ptr()) });
        let mut port = Port::claim(eal, id.map_err(Error::port("open", name))?)?;
        (port.plugged, port.info.name) = (Some(device), name.to_owned());
        Ok(port)
    }

    pub fn claim(eal: &Eal, id: u16) -> Result<Port, Error> {
        let info = describe(eal, id)?;
        let (name, driver) = (device_name(&info), text(&info.driver));
        let is_borrowed = info.interface != 0 && config::borrows_interface(&driver);
        let host = is_borrowed.then(|| host_interface(info.interface));
        let host = host.transpose().map_err(Error::port("use", &name))?;
        let (interface, of_interface) = host.unzip();
        if let Some(interface) = interface.as_ref().filter(|_| driver == AF_XDP_DRIVER) {
            check_for_af_xdp(&name, interface)?;
        }
        let capabilities = Capabilities {
            driver: driver.clone(),
            max_queues: info.max_queues.into(),
            max_mtu: info.max_mtu.into(),
            has_rss: info.has_rss != 0,
            interface: of_interface,
        };
        let kernel_driver = PciDevice::read(&name).and_then(|device| device.driver);
        let below = || NumaNode::of_interface(&interface.as_ref()?.name);
        lock(&CLAIMED).push((id, name.clone()));
        Ok(Port {
            id,
            node: NumaNode::read(info.node).or_else(below),
            info: PortInfo {
                name,
                is_pci: kernel_driver.is_some(),
                mode: kernel_driver.unwrap_or_else(|| driver.replace("net_", "")),
                driver,
                sharing: capabilities.sharing(),
                interface,
                mac: info.mac,
                ..PortInfo::default()
            },
            capabilities,
            ..Port::default()
        })
    }

    /// # Safety
    /// Nothing polls the port or holds one of its buffers.
    pub unsafe fn close(self, eal: &Eal) {
        // SAFETY: the caller's promise. A closed port holds no buffer, and no pool is no fault.
        unsafe {
            (eal.shim.close)(self.id);
            for &pool in self.old_pools.iter().chain([&self.pool]) {
                (eal.shim.free_pool)(pool);
            }
        }
        if let Some(device) = &self.plugged {
            // SAFETY: the name ends in NUL, and the device's only port is closed.
            unsafe { (eal.shim.unplug)(device.as_ptr()) };
        } else {
            lock(&CLOSED).insert(self.info.name);
        }
        lock(&CLAIMED).retain(|&(id, _)| id != self.id);
    }
}

pub struct OpenPorts {
    pub shim: &'static Shim,
    pub ports: Vec<Port>,
}

impl Drop for OpenPorts {
    fn drop(&mut self) {
        if self.ports.is_empty() {
            return;
        }
        let eal = Eal::start(&[]).expect("there are ports, so the EAL has started");
        for port in self.ports.drain(..) {
            // SAFETY: whatever polls a port or holds its buffers also holds `self`.
            unsafe { port.close(&eal) };
        }
    }
}

/// A closed port is gone until DPDK probes its device again. That waits until it is wanted, as
/// probing resets the device.
fn restore_closed(eal: &Eal, named: &Arguments) -> Result<(), Error> {
    let mut closed = lock(&CLOSED);
    for device in &named.devices {
        if closed.contains(&device.name) {
            let devargs = CString::new(&*device.devargs).expect("the EAL has started with it");
            // SAFETY: the text ends in NUL, and `eal` is the right to change ports.
            check(unsafe { (eal.shim.probe_again)(devargs.as_ptr()) })
                .map_err(Error::port("open", &device.name))?;
            closed.remove(&device.name);
        }
    }
    Ok(())
}

fn describe(eal: &Eal, id: u16) -> Result<DevInfo, Error> {
    // SAFETY: all zeros is a valid `DevInfo`, which holds only integers.
    let mut info: DevInfo = unsafe { std::mem::zeroed() };
    // SAFETY: DPDK checks the number, and `eal` keeps the port from going away.
    check(unsafe { (eal.shim.describe)(id, &mut info) })
        .map_err(Error::port("read", &id.to_string()))?;
    Ok(info)
}

fn device_name(info: &DevInfo) -> String {
    canonical_name(&text(&info.name))
}

fn text(bytes: &[u8]) -> String {
    let text = CStr::from_bytes_until_nul(bytes).unwrap_or_default();
    text.to_string_lossy().into_owned()
}

fn host_interface(index: u32) -> Result<(Interface, InterfaceSettings), String> {
    let device = Device::read(index).map_err(|error| error.to_string())?;
    if !device.is_up {
        return Err(crate::Error::InterfaceDown(device.name).to_string());
    }
    let settings = InterfaceSettings {
        mtu: device.mtu as usize,
        promiscuous: device.is_promiscuous,
        all_multicast: device.is_all_multicast,
    };
    Ok((Interface::from(&device), settings))
}

fn check_for_af_xdp(port: &str, interface: &Interface) -> Result<(), Error> {
    let device = interface.device().map_err(Error::port("use", port))?;
    let network = Topology::read().map_err(Error::port("use", port))?;
    let subnets = network.subnets(interface.index);
    let (interface, program) = (interface.name.clone(), device.program);
    // Closing the port removes whatever program is there, even if it never started.
    if program.is_some() {
        let occupied = wiresum_ebpf::Error::Occupied { interface, program };
        return Err(Error::port("use", port)(occupied));
    }
    match subnets.first().map(|subnet| subnet.address) {
        Some(address) => Err(Error::unusable(port)(DeviceError::InUse {
            interface,
            address,
        })),
        None => Ok(()),
    }
}
