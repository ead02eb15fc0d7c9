//! Finding network interfaces and their addresses.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::null_mut;

use rustix::net::{AddressFamily, SocketFlags, SocketType, netdevice};
use wiresum_ebpf::Device;

use crate::error::{During, Error};
use crate::ethtool::Ethtool;
use crate::nic::Channels;

/// An interface that existed when it was looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub index: u32,
}

impl Interface {
    /// It must be up.
    pub fn by_name(name: &str) -> Result<Interface, Error> {
        let interface = Interface::find(name)?;
        // SAFETY: this request uses no pointer, and answers in that field.
        let flags = unsafe {
            ask(&interface, libc::SIOCGIFFLAGS, null_mut()).map(|it| it.ifr_ifru.ifru_flags)
        };
        match flags.is_ok_and(|flags| i32::from(flags) & libc::IFF_UP != 0) {
            true => Ok(interface),
            false => Err(Error::InterfaceDown(interface.name)),
        }
    }

    pub fn find(name: &str) -> Result<Interface, Error> {
        let socket = control_socket().during("open a socket")?;
        let name = name.to_owned();
        match netdevice::name_to_index(&socket, &name) {
            Ok(index) => Ok(Interface { name, index }),
            Err(_) => Err(Error::NoSuchInterface(name)),
        }
    }

    pub fn device(&self) -> Result<Device, Error> {
        Device::read(self.index).during("ask about an interface")
    }

    pub fn driver(&self) -> Option<String> {
        Some(Ethtool::open(self).ok()?.driver_info()?.driver)
    }

    /// A driver that does not say has one.
    pub fn receive_queues(&self) -> u32 {
        self.channels().receive_queues()
    }

    pub fn send_queues(&self) -> u32 {
        self.channels().send_queues()
    }

    fn channels(&self) -> Channels {
        let told = Ethtool::open(self).ok().and_then(|it| it.channels());
        told.unwrap_or_default()
    }

    pub fn mtu(&self) -> Result<usize, Error> {
        // SAFETY: this request uses no pointer, and answers in that field.
        let mtu = unsafe { ask(self, libc::SIOCGIFMTU, null_mut()).map(|it| it.ifr_ifru.ifru_mtu) };
        Ok(mtu.during("read the MTU")? as usize)
    }

    /// The MAC address of the interface that has `address`. Loopback's is zero.
    pub fn mac_of(address: Ipv4Addr) -> Result<[u8; 6], Error> {
        match address.is_loopback() {
            true => Ok([0; 6]),
            false => Interface::by_address(address)?.mac(),
        }
    }

    pub fn mac(&self) -> Result<[u8; 6], Error> {
        // SAFETY: this request uses no pointer, and answers in that field.
        let found =
            unsafe { ask(self, libc::SIOCGIFHWADDR, null_mut()).map(|it| it.ifr_ifru.ifru_hwaddr) };
        let bytes = found.during("read the MAC address")?.sa_data;
        Ok(std::array::from_fn(|i| bytes[i].to_ne_bytes()[0]))
    }

    pub fn by_address(address: Ipv4Addr) -> Result<Interface, Error> {
        let holder = local_addresses()?
            .into_iter()
            .find(|(_, own)| *own == address);
        Interface::by_name(&holder.ok_or(Error::NoSuchAddress(address))?.0)
    }
}

/// A socket through which to ask about the interfaces of this thread's network namespace.
pub(crate) fn control_socket() -> rustix::io::Result<OwnedFd> {
    let (family, flags) = (AddressFamily::INET, SocketFlags::CLOEXEC);
    rustix::net::socket_with(family, SocketType::DGRAM, flags, None)
}

/// # Safety
/// As for [`ioctl`].
unsafe fn ask(
    interface: &Interface,
    request: libc::c_ulong,
    data: *mut libc::c_char,
) -> io::Result<libc::ifreq> {
    // SAFETY: the caller answers for it.
    unsafe { ioctl(&control_socket()?, interface, request, data) }
}

/// # Safety
/// `request` must take an `ifreq`, and `data` be valid for whatever it does with it.
pub(crate) unsafe fn ioctl(
    socket: &OwnedFd,
    interface: &Interface,
    request: libc::c_ulong,
    data: *mut libc::c_char,
) -> io::Result<libc::ifreq> {
    // SAFETY: all zeros is a valid `ifreq`.
    let mut query: libc::ifreq = unsafe { std::mem::zeroed() };
    let name = interface.name.bytes().take(libc::IFNAMSIZ - 1);
    for (place, byte) in query.ifr_name.iter_mut().zip(name) {
        *place = byte as libc::c_char;
    }
    query.ifr_ifru.ifru_data = data;
    // SAFETY: `query` outlives the call and its name ends in a zero; the caller answers for the rest.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request as _, &raw mut query) } {
        0 => Ok(query),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Each IPv4 address of this host, with the name of its interface.
pub fn local_addresses() -> Result<Vec<(String, Ipv4Addr)>, Error> {
    let all = if_addrs::get_if_addrs().during("list the network interfaces")?;
    let pairs = all.into_iter().filter_map(|entry| match entry.ip() {
        // An alias such as `eth0:1` belongs to `eth0`.
        IpAddr::V4(address) => Some((entry.name.split(':').next()?.to_owned(), address)),
        IpAddr::V6(_) => None,
    });
    Ok(pairs.collect())
}
