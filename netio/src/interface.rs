//! Finding network interfaces and their addresses.

use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsRawFd;

use rustix::net::{AddressFamily, SocketType, netdevice};

use crate::error::{During, Error};

/// An interface that exists and is up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub index: u32,
}

impl Interface {
    pub fn by_name(name: &str) -> Result<Interface, Error> {
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)
            .during("open a socket")?;
        let index = netdevice::name_to_index(&socket, name)
            .map_err(|_| Error::NoSuchInterface(name.to_owned()))?;
        // SAFETY: all zeros is a valid `ifreq`.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        for (place, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
            *place = byte as libc::c_char;
        }
        // SAFETY: this request reads the name, which ends in a zero since the look-up above took
        // it, and writes the flags. Any bits are valid flags.
        let up = unsafe {
            libc::ioctl(
                socket.as_raw_fd(),
                libc::SIOCGIFFLAGS as _,
                &raw mut request,
            ) == 0
                && i32::from(request.ifr_ifru.ifru_flags) & libc::IFF_UP != 0
        };
        match up {
            true => Ok(Interface {
                name: name.to_owned(),
                index,
            }),
            false => Err(Error::InterfaceDown(name.to_owned())),
        }
    }

    /// Whether it is still there, under any name.
    pub fn exists(&self) -> bool {
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None);
        socket.and_then(|socket| netdevice::index_to_name(socket, self.index))
            != Err(rustix::io::Errno::NODEV)
    }

    pub fn by_address(address: Ipv4Addr) -> Result<Interface, Error> {
        let holder = local_addresses()?
            .into_iter()
            .find(|(_, own)| *own == address);
        Interface::by_name(&holder.ok_or(Error::NoSuchAddress(address))?.0)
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
