//! Finding the RDMA device, port and GID that stand for one of this host's addresses.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4};

use wiresum_protocol::wire::roce;

use super::Error;
use super::abi::*;
use super::library::{Library, Owned, succeeded, text};
use crate::{Interface, Port, UdpPort};

/// An address from which an RDMA device can send RoCEv2. The kernel makes one for each address of
/// the device's interface, and of the VLANs and bonds above it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gid {
    pub device: String,
    pub port: u8,
    pub index: u8,
    pub address: Ipv4Addr,
    pub interface_index: u32,
    pub is_up: bool,
    /// The most that one packet carries: a power of two from 256 to 4,096.
    pub path_mtu: usize,
}

impl Gid {
    pub fn check_path_mtu(&self, needed: usize) -> Result<(), Error> {
        match self.path_mtu < needed {
            true => Err(Error::PathMtu {
                device: self.device.clone(),
                has: self.path_mtu,
                needed,
            }),
            false => Ok(()),
        }
    }
}

/// An open device, with the GID to send from.
pub struct Device {
    pub(super) library: &'static Library,
    pub(super) context: Owned<Context>,
    gid: Gid,
}

impl Device {
    /// The one that has the address from which this host reaches `peer`. `source`, unless it is
    /// unspecified, and `interface` override the route.
    pub fn towards(
        peer: SocketAddrV4,
        source: Ipv4Addr,
        interface: Option<&str>,
    ) -> Result<Device, crate::Error> {
        // What must be installed is told first, whatever the route.
        let opened = open_all()?;
        let socket = UdpPort::open_from(SocketAddrV4::new(source, 0), peer, interface)?;
        let address = *socket.local_address().ip();
        if address.is_loopback() || address == *peer.ip() {
            return Err(crate::Error::SwitchIsLocal);
        }
        let interface =
            interface.map_or_else(|| Interface::by_address(address), Interface::by_name)?;
        let mut device = Device::choose(opened, address, interface)?;
        // A VLAN or a route may carry less than the device's own interface.
        let carried = roce::path_mtu(socket.interface_mtu());
        device.gid.path_mtu = device.gid.path_mtu.min(carried);
        Ok(device)
    }

    /// The one that has `address` on `interface`.
    pub fn open(address: Ipv4Addr, interface: Interface) -> Result<Device, Error> {
        Device::choose(open_all()?, address, interface)
    }

    fn choose(opened: Opened, address: Ipv4Addr, interface: Interface) -> Result<Device, Error> {
        let mut others = Vec::new();
        for (context, gids) in opened.devices {
            // Another network namespace may have the same address.
            let is_ours =
                |it: &&Gid| (it.address, it.interface_index) == (address, interface.index);
            match gids.iter().find(is_ours).cloned() {
                Some(gid) if gid.is_up => {
                    return Ok(Device {
                        library: opened.library,
                        context,
                        gid,
                    });
                }
                Some(Gid { device, port, .. }) => return Err(Error::PortDown { device, port }),
                None => others.extend(
                    gids.iter()
                        .map(|it| format!("{} has {}", it.device, it.address)),
                ),
            }
        }
        Err(opened.failure.unwrap_or(Error::NoGid {
            address,
            interface: interface.name,
            others: match others.is_empty() {
                true => "none has one for any IPv4 address".to_owned(),
                false => others.join(", "),
            },
        }))
    }

    pub fn gid(&self) -> &Gid {
        &self.gid
    }

    pub(super) fn extensions(&self) -> &Extensions {
        // SAFETY: every release that has our symbols allocates a context behind these, and sets
        // them once.
        unsafe { &*self.context.as_ptr().cast::<Extensions>().sub(1) }
    }
}

/// Those of all devices that this process can open.
pub fn gids() -> Result<Vec<Gid>, Error> {
    let devices = open_all()?.devices;
    Ok(devices.into_iter().flat_map(|(_, gids)| gids).collect())
}

struct Opened {
    library: &'static Library,
    /// At least one.
    devices: Vec<(Owned<Context>, Vec<Gid>)>,
    /// Why one is missing. A container often sees all of its host's devices, and may open one.
    failure: Option<Error>,
}

fn open_all() -> Result<Opened, Error> {
    let library = Library::get()?;
    let mut count = 0;
    // SAFETY: it only writes the count.
    let list = unsafe { (library.ibv_get_device_list)(&raw mut count) };
    if list.is_null() {
        // The kernel has no RDMA modules loaded.
        return Err(Error::NoDevice);
    }
    let (mut devices, mut failure) = (Vec::new(), None);
    for index in 0..count as usize {
        // SAFETY: the list has `count` devices, and has not been freed.
        match unsafe { open(library, *list.add(index)) } {
            Ok(device) => devices.push(device),
            Err(error) => failure = Some(error),
        }
    }
    // SAFETY: it is not used again. The devices that are open outlive it.
    unsafe { (library.ibv_free_device_list)(list) };
    if devices.is_empty() {
        return Err(failure.unwrap_or(Error::NoDevice));
    }
    Ok(Opened {
        library,
        devices,
        failure,
    })
}

/// # Safety
/// `device` is of a list that has not been freed.
unsafe fn open(
    library: &Library,
    device: *mut IbvDevice,
) -> Result<(Owned<Context>, Vec<Gid>), Error> {
    // SAFETY: the caller's promise. Every device has a name.
    let (name, context) = unsafe {
        let name = text((library.ibv_get_device_name)(device));
        let context = (library.ibv_open_device)(device);
        (name, Owned::new(context, library.ibv_close_device))
    };
    let context = context.map_err(|source| Error::NoAccess {
        device: name.clone(),
        source,
    })?;
    let gids = read_gids(library, &context, &name).map_err(Error::during("read a GID table"))?;
    Ok((context, gids))
}

fn read_gids(library: &Library, context: &Owned<Context>, name: &str) -> io::Result<Vec<Gid>> {
    /// The call fails unless all entries fit. The kernel takes no buffer of 64 KiB or more.
    const ENTRIES: usize = 2047;
    let mut table = vec![GidEntry::zeroed(); ENTRIES];
    // SAFETY: the context is open, and the table has as many entries of that size.
    let count = unsafe {
        let (entries, size) = (table.as_mut_ptr(), size_of::<GidEntry>());
        (library._ibv_query_gid_table)(context.as_ptr(), entries, ENTRIES, 0, size)
    };
    table.truncate(
        count
            .try_into()
            .map_err(|_| io::Error::from_raw_os_error(-count as i32))?,
    );
    let mut gids = Vec::new();
    for entry in table
        .iter()
        .filter(|it| it.gid_type == IBV_GID_TYPE_ROCE_V2)
    {
        let address = Ipv6Addr::from(entry.gid.raw).to_ipv4_mapped();
        // A queue pair's attributes have a byte for each.
        let (port, index) = (entry.port_num.try_into(), entry.gid_index.try_into());
        let (Some(address), Ok(port), Ok(index)) = (address, port, index) else {
            continue;
        };
        let mut attributes = PortAttr::zeroed();
        // SAFETY: the context is open, and the structure has room for all that is written.
        succeeded(unsafe {
            (library.ibv_query_port)(context.as_ptr(), port, &raw mut attributes)
        })?;
        gids.push(Gid {
            device: name.to_owned(),
            port,
            index,
            address,
            interface_index: entry.ndev_ifindex,
            is_up: attributes.state == IBV_PORT_ACTIVE,
            path_mtu: 256 << attributes.active_mtu.saturating_sub(IBV_MTU_256).min(4),
        });
    }
    Ok(gids)
}
