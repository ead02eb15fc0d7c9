//! What the kernel says of an interface, as far as it bears on XDP. Asking changes nothing.

use std::ffi::CStr;
use std::fmt;
use std::io;

use crate::Error;
use crate::netlink::{ask, ask_family, attribute, find, find_bytes};

/// Drivers' limits for XDP on 4 KiB pages mostly lie between this MTU and 3,500.
pub const SAFE_MTU: u32 = 3000;

/// The size of `struct ifinfomsg`.
const LINK_HEAD: usize = 16;
const XDP_PROGRAM: [u16; 2] = [libc::IFLA_XDP, 4];
/// Where a device has programs in several modes, only these name them.
const XDP_NATIVE_PROGRAM: [u16; 2] = [libc::IFLA_XDP, 5];
const XDP_GENERIC_PROGRAM: [u16; 2] = [libc::IFLA_XDP, 6];

/// From `linux/netdev.h`.
const DEV_GET: u8 = 1;
const DEV_IFINDEX: u16 = 1;
const DEV_XDP_FEATURES: u16 = 3;

/// From `linux/ethtool_netlink.h`.
const FEATURES_GET: u8 = 11;
const FEATURES_HEADER: u16 = 1 | libc::NLA_F_NESTED as u16;
const FEATURES_ACTIVE: u16 = 4;
const HEADER_DEV_INDEX: u16 = 1;
const BIT_NAME: u16 = 2;

#[derive(Clone, Debug, Default)]
pub struct Device {
    pub is_up: bool,
    pub is_loopback: bool,
    pub is_promiscuous: bool,
    pub mtu: u32,
    /// Such as `veth`, `bridge` or `bond`. A NIC has none.
    pub kind: Option<String>,
    pub program: Option<Program>,
    /// Linux tells from 6.3 on.
    pub features: Option<Features>,
}

/// An XDP program that is attached.
#[derive(Clone, Debug)]
pub struct Program {
    pub id: u32,
    /// Reading it takes `CAP_SYS_ADMIN`.
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    pub native: bool,
    pub redirect: bool,
    pub takes_redirects: bool,
    pub zero_copy: bool,
}

impl Device {
    pub fn read(index: u32) -> io::Result<Device> {
        let mut head = [0; LINK_HEAD];
        head[4..8].copy_from_slice(&index.to_ne_bytes());
        let answer = ask(None, libc::RTM_GETLINK, &head, &[])?;
        let flags = i32::from_ne_bytes([answer[8], answer[9], answer[10], answer[11]]);
        let attributes = &answer[LINK_HEAD..];
        let number = |path: &[u16]| find_bytes(attributes, path).map(u32::from_ne_bytes);
        let kind = find(attributes, &[libc::IFLA_LINKINFO, libc::IFLA_INFO_KIND]);
        let programs = [XDP_PROGRAM, XDP_NATIVE_PROGRAM, XDP_GENERIC_PROGRAM];
        let program = programs.iter().find_map(|path| number(path));
        Ok(Device {
            is_up: flags & libc::IFF_UP != 0,
            is_loopback: flags & libc::IFF_LOOPBACK != 0,
            is_promiscuous: flags & libc::IFF_PROMISC != 0,
            mtu: number(&[libc::IFLA_MTU]).unwrap_or(0),
            kind: kind.map(|kind| String::from_utf8_lossy(kind).replace('\0', "")),
            program: program.map(Program::with_id),
            features: Features::read(index),
        })
    }

    /// `None` if only attaching would tell.
    pub fn has_native_xdp(&self) -> Option<bool> {
        let kind = self.kind.as_deref();
        let never = self.is_loopback || matches!(kind, Some("bridge" | "vlan" | "macvlan"));
        let told = self.features.map(|features| features.native);
        told.or(never.then_some(false))
    }

    /// Whether the offload is known to be on. `name` is the kernel's, such as `rx-gro`.
    pub fn has_offload(index: u32, name: &CStr) -> bool {
        let header = attribute(HEADER_DEV_INDEX, &index.to_ne_bytes());
        let active = ask_family(
            c"ethtool",
            FEATURES_GET,
            (FEATURES_HEADER, &header),
            FEATURES_ACTIVE,
        );
        // The answer names each that is on, and no other.
        let name = attribute(BIT_NAME, name.to_bytes_with_nul());
        active.is_some_and(|active| active.windows(name.len()).any(|part| part == name))
    }

    /// For a veth that depends on its other end, which may yet change.
    pub(crate) fn drops_redirects(&self) -> bool {
        self.kind.is_none() && self.features.is_some_and(|it| !it.takes_redirects)
    }

    /// Why the kernel answered an attempt to attach with `source`.
    pub(crate) fn explain(self, interface: String, source: io::Error) -> Error {
        let (mtu, is_veth) = (self.mtu, self.kind.as_deref() == Some("veth"));
        let native = self.has_native_xdp();
        match source.raw_os_error().unwrap_or(0) {
            libc::EPERM => Error::NoPrivilege,
            libc::EBUSY | libc::EEXIST => Error::Occupied {
                interface,
                program: self.program,
            },
            libc::EOPNOTSUPP if native == Some(false) => Error::NoNativeXdp { interface },
            // Drivers do not agree on a code for this, and ice gives that of a missing feature.
            libc::EOPNOTSUPP | libc::EINVAL | libc::ERANGE if mtu > SAFE_MTU => {
                Error::Mtu { interface, mtu }
            }
            libc::ERANGE if is_veth => Error::PeerMtu { interface },
            libc::EOPNOTSUPP if native.is_none() => Error::NoNativeXdp { interface },
            _ => Error::Attach {
                interface,
                mtu,
                source,
            },
        }
    }
}

impl Program {
    fn with_id(id: u32) -> Program {
        let mut loaded = aya::programs::loaded_programs().flatten();
        let found = loaded.find(|program| program.id() == id);
        let name = found.and_then(|program| program.name_as_str().map(str::to_owned));
        let name = name.filter(|name| !name.is_empty());
        Program { id, name }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name}, id {}", self.id),
            None => write!(f, "id {}", self.id),
        }
    }
}

impl Features {
    fn read(index: u32) -> Option<Features> {
        let question = (DEV_IFINDEX, &index.to_ne_bytes()[..]);
        let bits = ask_family(c"netdev", DEV_GET, question, DEV_XDP_FEATURES)?;
        let bits = u64::from_ne_bytes(bits.try_into().ok()?);
        Some(Features {
            native: bits & 1 != 0,
            redirect: bits & 2 != 0,
            takes_redirects: bits & 4 != 0,
            zero_copy: bits & 8 != 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_nic_that_says_so_is_taken_to_drop_redirected_frames() {
        let drops = |kind: Option<&str>, takes: Option<bool>| {
            let features = takes.map(|takes_redirects| Features {
                takes_redirects,
                ..Features::default()
            });
            let device = Device {
                kind: kind.map(str::to_owned),
                features,
                ..Device::default()
            };
            device.drops_redirects()
        };
        assert!(drops(None, Some(false)));
        assert!(!drops(None, Some(true)) && !drops(None, None));
        assert!(!drops(Some("veth"), Some(false)));
    }

    #[test]
    fn a_nic_that_refuses_a_jumbo_mtu_as_unsupported_is_not_said_to_lack_xdp() {
        for (mtu, native, expected) in [
            (9000, Some(true), "MTU of eth1, 9000, is too large"),
            (9000, None, "MTU of eth1, 9000, is too large"),
            (9000, Some(false), "eth1 has no native XDP"),
            (1500, None, "eth1 has no native XDP"),
            (1500, Some(true), "cannot attach XDP to eth1"),
        ] {
            let device = Device {
                mtu,
                features: native.map(|native| Features {
                    native,
                    ..Features::default()
                }),
                ..Device::default()
            };
            let source = io::Error::from_raw_os_error(libc::EOPNOTSUPP);
            let message = device.explain("eth1".to_owned(), source).to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
