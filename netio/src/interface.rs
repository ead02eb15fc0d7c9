//! Finding network interfaces and their addresses.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr};
use std::ptr::null_mut;

use rustix::net::{AddressFamily, SocketType, netdevice};
use wiresum_ebpf::Device;

use crate::error::{During, Error};
use crate::xsk::device::{ask, receive_queues};

const ETHTOOL_GDRVINFO: u32 = 3;
/// The size of `struct ethtool_drvinfo`, in which the driver's name follows the command.
const DRIVER_INFO_LEN: usize = 196;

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
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)
            .during("open a socket")?;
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
        let mut info = [0_u8; DRIVER_INFO_LEN];
        info[..4].copy_from_slice(&ETHTOOL_GDRVINFO.to_ne_bytes());
        // SAFETY: for this command the kernel reads and writes that many bytes at the pointer.
        unsafe { ask(self, libc::SIOCETHTOOL, info.as_mut_ptr().cast()) }.ok()?;
        let name = CStr::from_bytes_until_nul(&info[4..]).ok()?;
        Some(name.to_string_lossy().into_owned())
    }

    pub fn receive_queues(&self) -> u32 {
        receive_queues(self)
    }

    /// Where netlink is forbidden it cannot tell, and lets the interface pass.
    pub(crate) fn check_for_afxdp(&self) -> Result<(), Error> {
        refuse_bond(&self.name, &self.device().unwrap_or_default())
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

/// A bond takes an XDP program, but frames arrive on its members, which a socket bound to the bond
/// never sees.
pub fn refuse_bond(name: &str, device: &Device) -> Result<(), Error> {
    match device.kind.as_deref() {
        Some("bond") => Err(Error::Bond(name.to_owned())),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bond_is_refused_by_its_kind_and_not_by_its_name() {
        let mut device = Interface::by_name("lo").unwrap().device().unwrap();
        assert!(device.is_up && device.is_loopback);
        refuse_bond("bond0", &device).unwrap();
        device.kind = Some("bond".to_owned());
        let refusal = refuse_bond("uplink", &device).unwrap_err();
        assert!(refusal.to_string().contains("uplink is a bond"));
    }
}
