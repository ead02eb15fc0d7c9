//! Finding network interfaces and their addresses.

use std::net::Ipv4Addr;
use std::ptr::null_mut;

use rustix::net::netdevice;
use wiresum_ebpf::{Device, InterfaceAddress};

use crate::error::{Error, IoContext};
use crate::ethtool::Ethtool;
use crate::socket::{control_socket, ioctl};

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
        let flags =
            unsafe { ioctl(name, libc::SIOCGIFFLAGS, null_mut()).map(|it| it.ifr_ifru.ifru_flags) };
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
        Some(Ethtool(&self.name).driver_info()?.driver)
    }

    pub fn receive_queues(&self) -> u32 {
        Ethtool(&self.name).receive_queues()
    }

    pub fn mtu(&self) -> Result<usize, Error> {
        // SAFETY: this request uses no pointer, and answers in that field.
        let mtu = unsafe {
            ioctl(&self.name, libc::SIOCGIFMTU, null_mut()).map(|it| it.ifr_ifru.ifru_mtu)
        };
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
        let found = unsafe {
            ioctl(&self.name, libc::SIOCGIFHWADDR, null_mut()).map(|it| it.ifr_ifru.ifru_hwaddr)
        };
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

impl From<&Device> for Interface {
    fn from(device: &Device) -> Interface {
        Interface {
            name: device.name.clone(),
            index: device.index,
        }
    }
}

/// Each IPv4 address of this host, with the name of its interface.
pub fn local_addresses() -> Result<Vec<(String, Ipv4Addr)>, Error> {
    let all = InterfaceAddress::list().during("list the network interfaces")?;
    let socket = control_socket().during("open a socket")?;
    // An interface may have gone meanwhile.
    let name = |index| netdevice::index_to_name(&socket, index).ok();
    let named = all
        .iter()
        .filter_map(|it| Some((name(it.index)?, it.address)));
    Ok(named.collect())
}
