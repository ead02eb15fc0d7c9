//! One DPDK port, from being found or plugged in until it is closed.

use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;

use rustix::net::{AddressFamily, SocketType, netdevice};
use wiresum_ebpf::Device;
use wiresum_protocol::wire::MAX_DATAGRAM;
use wiresum_protocol::wire::frame::IP_UDP_LEN;

use super::eal::{Eal, check, lock};
use super::shim::{Pool, PortInfo, PortSetup};
use super::{Error, packet};
use crate::Interface;

const AF_XDP_DRIVER: &str = "net_af_xdp";
const STANDARD_MTU: usize = 1500;
const JUMBO_MTU: usize = (IP_UDP_LEN + MAX_DATAGRAM).next_multiple_of(100);

/// The ports that belong to some switch of this process.
static CLAIMED: Mutex<Vec<(u16, String)>> = Mutex::new(Vec::new());

/// What a port is, for those who send through it.
#[derive(Clone, Debug)]
pub struct Link {
    pub name: String,
    pub driver: String,
    /// The kernel's interface under a `net_af_packet` or `net_af_xdp` port.
    pub interface: Option<Interface>,
    pub mac: [u8; 6],
    pub mtu: usize,
    /// The frames that can wait in each receive queue.
    pub capacity: usize,
}

impl Link {
    /// Whether the kernel sees the port's traffic too.
    pub fn is_shared(&self) -> bool {
        self.driver == packet::DRIVER
    }
}

/// It must be given to [`Port::close`].
pub struct Port {
    pub id: u16,
    pub link: Link,
    pub setup: PortSetup,
    /// For each queue, or none if the driver has nothing to sleep on.
    pub sockets: Vec<OwnedFd>,
    info: PortInfo,
    /// The device's name, if we added it.
    plugged: Option<CString>,
}

impl Port {
    /// The ports that the EAL's arguments named, and that no switch has.
    pub fn unclaimed(eal: &Eal) -> Vec<u16> {
        let mut ports = eal.ports();
        ports.retain(|id| lock(&CLAIMED).iter().all(|(claimed, _)| claimed != id));
        ports
    }

    /// Adds a port on an interface of the calling thread's network namespace.
    pub fn plug(eal: &Eal, interface: &Interface, queues: usize) -> Result<Port, Error> {
        let (name, index) = (&interface.name, interface.index);
        let failed = |cause: String| Error::Plug {
            interface: name.clone(),
            cause,
        };
        if name.contains([',', '=', '[', ']']) {
            return Err(Error::Name(name.clone()));
        }
        // Two ports of one process on one interface would each get half of its traffic.
        let namespace = std::fs::metadata("/proc/thread-self/ns/net").map_or(0, |file| file.ino());
        let device = format!("{}_{namespace}_{index}", packet::DRIVER);
        if lock(&CLAIMED).iter().any(|(_, other)| *other == device) {
            return Err(Error::Taken(name.clone()));
        }
        let mtu = interface.mtu().map_err(|error| failed(error.to_string()))?;
        let arguments = packet::arguments(name, mtu.min(JUMBO_MTU), queues);
        let [device, arguments] =
            [device, arguments].map(|text| CString::new(text).expect("names have no NUL"));
        // SAFETY: both strings end in NUL, and `eal` is the right to change ports.
        let id = check(unsafe { (eal.shim.plug)(device.as_ptr(), arguments.as_ptr()) });
        let mut port = Port::claim(eal, id.map_err(failed)?)?;
        (port.plugged, port.link.name) = (Some(device), name.clone());
        Ok(port)
    }

    pub fn claim(eal: &Eal, id: u16) -> Result<Port, Error> {
        // SAFETY: all zeros is a valid `PortInfo`, which holds only integers.
        let mut info: PortInfo = unsafe { std::mem::zeroed() };
        // SAFETY: DPDK checks the number, and `eal` keeps the port from going away.
        check(unsafe { (eal.shim.describe)(id, &mut info) })
            .map_err(failure("read", &id.to_string()))?;
        let [name, driver] = [&info.name, &info.driver].map(|bytes| {
            let text = CStr::from_bytes_until_nul(bytes).unwrap_or_default();
            text.to_string_lossy().into_owned()
        });
        let interface = kernel_interface(&driver, info.interface).map_err(failure("use", &name))?;
        lock(&CLAIMED).push((id, name.clone()));
        Ok(Port {
            id,
            link: Link {
                name,
                driver,
                interface,
                mac: info.mac,
                mtu: STANDARD_MTU,
                capacity: 0,
            },
            setup: PortSetup {
                queues: 0,
                mtu: 0,
                room: 0,
                promiscuous: 0,
                descriptors: 0,
                pool: Pool::NONE,
            },
            sockets: Vec::new(),
            info,
            plugged: None,
        })
    }

    /// How many queues it has when `cores` cores could serve it.
    pub fn queues_for(&self, cores: usize) -> usize {
        let most = usize::from(self.info.max_queues);
        match self.link.driver.as_str() {
            // The kernel spreads packets over all of these, whether or not they are read.
            packet::DRIVER | AF_XDP_DRIVER => most,
            _ if self.info.has_rss != 0 => most.min(cores),
            _ => 1,
        }
    }

    pub fn start(&mut self, eal: &Eal, queues: usize) -> Result<(), Error> {
        let shared = self
            .link
            .interface
            .as_ref()
            .filter(|_| self.link.is_shared());
        shared.map(packet::refuse_merging).transpose()?;
        let device = shared.and_then(|interface| interface.device().ok());
        self.setup.promiscuous = device.is_some_and(|device| device.is_promiscuous).into();
        self.setup.queues = queues as u16;
        self.configure(eal)
            .map_err(failure("configure", &self.link.name))?;
        let copies = self.link.is_shared();
        // SAFETY: the port is configured, and nothing polls it yet.
        check(unsafe { (eal.shim.start)(self.id, &mut self.setup, copies.into()) })
            .map_err(failure("start", &self.link.name))?;
        self.link.capacity = self.setup.descriptors.into();
        if self.link.is_shared() {
            // SAFETY: the driver is `net_af_packet`, and these queues have started.
            let number = |queue| unsafe { (eal.shim.packet_socket)(self.id, queue) };
            let sockets = (0..self.setup.queues).map(|queue| packet::adopt(number(queue)));
            self.sockets = sockets.collect::<Option<_>>().unwrap_or_default();
        }
        Ok(())
    }

    /// Takes jumbo frames if the port has them. Ranks find out what the path carries.
    fn configure(&mut self, eal: &Eal) -> Result<(), String> {
        let set = |port: &mut Port, mtu: usize, asked: usize| {
            port.link.mtu = mtu;
            (port.setup.mtu, port.setup.room) = (asked as u16, packet::entry_size(mtu) as u16);
            // SAFETY: nothing polls the port yet.
            check(unsafe { (eal.shim.configure)(port.id, &port.setup) }).map(drop)
        };
        if let Some(interface) = self
            .link
            .interface
            .as_ref()
            .filter(|_| self.link.is_shared())
        {
            // The driver reports a standard MTU and takes no other, but carries the interface's.
            let mtu = interface.mtu().map_err(|error| error.to_string())?;
            return set(self, mtu.min(JUMBO_MTU), STANDARD_MTU);
        }
        let largest = usize::from(self.info.max_mtu).min(JUMBO_MTU);
        // The buffers of `net_af_xdp` must fit in a page.
        if largest > STANDARD_MTU
            && self.link.driver != AF_XDP_DRIVER
            && set(self, largest, largest).is_ok()
        {
            return Ok(());
        }
        set(self, STANDARD_MTU, STANDARD_MTU)
    }

    /// # Safety
    /// Nothing polls the port or holds one of its buffers.
    pub unsafe fn close(self, eal: &Eal) {
        // SAFETY: the caller's promise.
        unsafe { (eal.shim.close)(self.id, self.setup.pool) };
        if let Some(device) = &self.plugged {
            // SAFETY: the name ends in NUL, and the device's only port is closed.
            unsafe { (eal.shim.unplug)(device.as_ptr()) };
        }
        lock(&CLAIMED).retain(|&(id, _)| id != self.id);
    }
}

fn kernel_interface(driver: &str, index: u32) -> Result<Option<Interface>, String> {
    if ![packet::DRIVER, AF_XDP_DRIVER].contains(&driver) {
        return Ok(None);
    }
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None);
    let name = socket.and_then(|socket| netdevice::index_to_name(socket, index));
    let name = name.map_err(|error| error.to_string())?;
    let interface = Interface::by_name(&name).map_err(|error| error.to_string())?;
    // Closing a `net_af_xdp` port removes whatever program is there, even if it never started.
    let program = Device::read(index)
        .map_err(|error| error.to_string())?
        .program;
    if driver == AF_XDP_DRIVER && program.is_some() {
        let interface = name;
        return Err(wiresum_ebpf::Error::Occupied { interface, program }.to_string());
    }
    Ok(Some(interface))
}

fn failure(action: &'static str, port: &str) -> impl FnOnce(String) -> Error {
    move |cause| Error::Port {
        action,
        port: port.to_owned(),
        cause,
    }
}
