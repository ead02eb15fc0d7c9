//! What the kernel says of an interface. Asking changes nothing.

use std::ffi::CStr;
use std::fmt;
use std::io;

use wiresum_protocol::wire::vlan::Vlan;

use crate::netlink::{ask, ask_family, attribute, attributes, dump, find, find_bytes};

/// The size of `struct ifinfomsg`.
const LINK_HEAD: usize = 16;
const XDP_PROGRAM: [u16; 2] = [libc::IFLA_XDP, 4];
/// Where a device has programs in several modes, only these name them.
const XDP_NATIVE_PROGRAM: [u16; 2] = [libc::IFLA_XDP, 5];
const XDP_GENERIC_PROGRAM: [u16; 2] = [libc::IFLA_XDP, 6];

/// From `linux/if_link.h` and `linux/if_bridge.h`.
const VLAN_ID: u16 = 1;
const VLAN_PROTOCOL: u16 = 5;
const BRIDGE_VLAN_FILTERING: u16 = 7;
const BOND_MEMBER_STATE: u16 = 1;
const BRIDGE_VLAN_INFO: u16 = 2;
const FILTER_BRIDGE_VLANS: u32 = 2;
const VLAN_IS_NATIVE: u16 = 2;
const VLAN_IS_UNTAGGED: u16 = 4;

/// From `linux/netdev.h`.
const DEV_GET: u8 = 1;
const DEV_IFINDEX: u16 = 1;
const DEV_XDP_FEATURES: u16 = 3;
const DEV_ZERO_COPY_SEGMENTS: u16 = 4;

/// From `linux/ethtool_netlink.h`.
const FEATURES_GET: u8 = 11;
const FEATURES_HEADER: u16 = 1 | libc::NLA_F_NESTED as u16;
const FEATURES_ACTIVE: u16 = 4;
const HEADER_DEV_INDEX: u16 = 1;
const BIT_NAME: u16 = 2;

#[derive(Clone, Debug, Default)]
pub struct Device {
    pub index: u32,
    pub name: String,
    pub is_up: bool,
    pub has_carrier: bool,
    /// The kernel has noted the carrier, and so sends. It notes a loss up to a second late.
    pub is_running: bool,
    pub is_loopback: bool,
    pub is_promiscuous: bool,
    pub mtu: u32,
    /// Such as `veth`, `bridge` or `bond`. A NIC has none.
    pub kind: Option<String>,
    /// The bridge or the bond that it is a part of.
    pub master: Option<u32>,
    /// What a VLAN or a macvlan is on, if that is in this namespace.
    pub lower: Option<u32>,
    /// Of an 802.1Q interface.
    pub vlan: Option<Vlan>,
    pub filters_vlans: bool,
    /// A member of a bond that the bond does not send on.
    pub is_backup: bool,
    /// `None` while it reports no packets at all, as ice and mlx5 do during a reset.
    pub losses: Option<Losses>,
    pub program: Option<ProgramInfo>,
    /// Linux tells from 6.3 on.
    pub features: Option<XdpFeatures>,
}

/// The frames that a NIC and its driver have lost, whoever they were for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// For want of a receive descriptor, or of room in the NIC.
    pub missed: u64,
    pub errors: u64,
    pub rx_dropped: u64,
    pub tx_dropped: u64,
}

/// An XDP program that is attached.
#[derive(Clone, Debug)]
pub struct ProgramInfo {
    pub id: u32,
    /// Reading it takes `CAP_SYS_ADMIN`.
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct XdpFeatures {
    pub native: bool,
    pub redirect: bool,
    pub takes_redirects: bool,
    pub zero_copy: bool,
    /// XDP takes frames that lie in several buffers.
    pub multi_buffer: bool,
    /// The most buffers of a frame with zero-copy.
    pub zero_copy_segments: u32,
}

/// A VLAN of a bridge's port, or of the bridge itself.
#[derive(Clone, Copy, Debug)]
pub struct BridgeVlan {
    pub index: u32,
    pub vlan: Vlan,
    /// Untagged frames enter on it.
    pub is_native: bool,
    /// Its frames leave untagged.
    pub is_untagged: bool,
}

impl Device {
    pub fn read(index: u32) -> io::Result<Device> {
        let mut device = Device::parse(&ask(None, libc::RTM_GETLINK, &link_head(index), &[])?);
        device.program = device
            .program
            .map(|program| ProgramInfo::with_id(program.id));
        device.features = XdpFeatures::read(index);
        Ok(device)
    }

    /// Every interface, without its `features` and its program's name.
    pub fn list() -> io::Result<Vec<Device>> {
        let links = dump(libc::RTM_GETLINK, &link_head(0), &[])?;
        Ok(links.iter().map(|link| Device::parse(link)).collect())
    }

    fn parse(link: &[u8]) -> Device {
        let (index, flags) = (word(link, 4), word(link, 8) as i32);
        let all = &link[LINK_HEAD..];
        let number = |path: &[u16]| find_bytes(all, path).map(u32::from_ne_bytes);
        let text = |path: &[u16]| Some(String::from_utf8_lossy(find(all, path)?).replace('\0', ""));
        let kind = text(&[libc::IFLA_LINKINFO, libc::IFLA_INFO_KIND]);
        let setting = |of: &str, which| {
            let value = find(all, &[libc::IFLA_LINKINFO, libc::IFLA_INFO_DATA, which]);
            value.filter(|_| kind.as_deref() == Some(of))
        };
        let is_802_1q = setting("vlan", VLAN_PROTOCOL) == Some(&[0x81, 0]);
        let id = setting("vlan", VLAN_ID).and_then(|id| id.try_into().ok());
        let in_bond = text(&[libc::IFLA_LINKINFO, libc::IFLA_INFO_SLAVE_KIND]);
        let state = [
            libc::IFLA_LINKINFO,
            libc::IFLA_INFO_SLAVE_DATA,
            BOND_MEMBER_STATE,
        ];
        let is_here = find(all, &[libc::IFLA_LINK_NETNSID]).is_none();
        let programs = [XDP_PROGRAM, XDP_NATIVE_PROGRAM, XDP_GENERIC_PROGRAM];
        let program = programs.iter().find_map(|path| number(path));
        Device {
            index,
            name: text(&[libc::IFLA_IFNAME]).unwrap_or_default(),
            is_up: flags & libc::IFF_UP != 0,
            has_carrier: flags & libc::IFF_LOWER_UP != 0,
            is_running: flags & libc::IFF_RUNNING != 0,
            is_loopback: flags & libc::IFF_LOOPBACK != 0,
            is_promiscuous: flags & libc::IFF_PROMISC != 0,
            mtu: number(&[libc::IFLA_MTU]).unwrap_or(0),
            master: number(&[libc::IFLA_MASTER]),
            lower: number(&[libc::IFLA_LINK]).filter(|_| is_here),
            vlan: id.filter(|_| is_802_1q).map(u16::from_ne_bytes).map(Vlan),
            filters_vlans: setting("bridge", BRIDGE_VLAN_FILTERING) == Some(&[1]),
            is_backup: in_bond.as_deref() == Some("bond") && find(all, &state) != Some(&[0]),
            losses: Losses::parse(find(all, &[libc::IFLA_STATS64]).unwrap_or_default()),
            program: program.map(|id| ProgramInfo { id, name: None }),
            features: None,
            kind,
        }
    }

    pub fn is_a(&self, kind: &str) -> bool {
        self.kind.as_deref() == Some(kind)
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
}

pub(crate) fn link_head(index: u32) -> [u8; LINK_HEAD] {
    let mut head = [0; LINK_HEAD];
    head[4..8].copy_from_slice(&index.to_ne_bytes());
    head
}

fn word(head: &[u8], at: usize) -> u32 {
    u32::from_ne_bytes([head[at], head[at + 1], head[at + 2], head[at + 3]])
}

impl Losses {
    /// From `struct rtnl_link_stats64`. Drivers differ in which of their counters `rx_errors` and
    /// `rx_fifo_errors` repeat, so the errors are taken one by one and the overruns once.
    fn parse(statistics: &[u8]) -> Option<Losses> {
        let fields = statistics.as_chunks().0;
        let at = |place: usize| fields.get(place).map_or(0, |it| u64::from_ne_bytes(*it));
        let [rx_errors, tx_errors, rx_dropped, tx_dropped] = [4, 5, 6, 7].map(at);
        let [length, over, crc, frame, fifo, missed] = [10, 11, 12, 13, 14, 15].map(at);
        (at(0) + at(1) > 0).then_some(Losses {
            missed: missed.max(fifo).max(over),
            errors: rx_errors.max(length + crc + frame) + tx_errors,
            rx_dropped,
            tx_dropped,
        })
    }
}

impl BridgeVlan {
    pub fn list() -> io::Result<Vec<BridgeVlan>> {
        let mut head = link_head(0);
        head[0] = libc::AF_BRIDGE as u8;
        let filter = attribute(libc::IFLA_EXT_MASK, &FILTER_BRIDGE_VLANS.to_ne_bytes());
        let mut all = Vec::new();
        for link in dump(libc::RTM_GETLINK, &head, &filter)? {
            let entries = find(&link[LINK_HEAD..], &[libc::IFLA_AF_SPEC]).unwrap_or_default();
            for entry in attributes(entries) {
                if let (BRIDGE_VLAN_INFO, &[a, b, c, d]) = entry {
                    let flags = u16::from_ne_bytes([a, b]);
                    all.push(BridgeVlan {
                        index: word(&link, 4),
                        vlan: Vlan(u16::from_ne_bytes([c, d])),
                        is_native: flags & VLAN_IS_NATIVE != 0,
                        is_untagged: flags & VLAN_IS_UNTAGGED != 0,
                    });
                }
            }
        }
        Ok(all)
    }
}

impl ProgramInfo {
    fn with_id(id: u32) -> ProgramInfo {
        let mut loaded = aya::programs::loaded_programs().flatten();
        let found = loaded.find(|program| program.id() == id);
        let name = found.and_then(|program| program.name_as_str().map(str::to_owned));
        let name = name.filter(|name| !name.is_empty());
        ProgramInfo { id, name }
    }
}

impl fmt::Display for ProgramInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name}, id {}", self.id),
            None => write!(f, "id {}", self.id),
        }
    }
}

impl XdpFeatures {
    fn read(index: u32) -> Option<XdpFeatures> {
        let question = (DEV_IFINDEX, &index.to_ne_bytes()[..]);
        let bits = ask_family(c"netdev", DEV_GET, question, DEV_XDP_FEATURES)?;
        let bits = u64::from_ne_bytes(bits.try_into().ok()?);
        let segments = ask_family(c"netdev", DEV_GET, question, DEV_ZERO_COPY_SEGMENTS);
        let segments = segments.and_then(|count| count.try_into().ok());
        Some(XdpFeatures {
            multi_buffer: bits & 32 != 0,
            zero_copy_segments: segments.map_or(1, u32::from_ne_bytes),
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
            let features = takes.map(|takes_redirects| XdpFeatures {
                takes_redirects,
                ..XdpFeatures::default()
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
}
