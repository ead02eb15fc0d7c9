//! What the kernel says of an interface. Asking changes nothing.

use std::{fmt, io};

use netlink_packet_core::{Emitable, parse_u32, parse_u64};
use netlink_packet_route::link::{
    BondPortState, InfoBondPort, InfoBridge, InfoVlan, LinkFlags, LinkHeader, LinkXdp, Stats64,
    VlanProtocol,
};
use wiresum_protocol::wire::vlan::Vlan;

use super::{attribute, dump, find, generic, parse_each, request};

/// From `linux/netdev.h`.
const DEV_GET: u8 = 1;
const DEV_IFINDEX: u16 = 1;
const DEV_XDP_FEATURES: u16 = 3;
const DEV_ZERO_COPY_SEGMENTS: u16 = 4;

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
    pub is_all_multicast: bool,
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

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
pub struct XdpFeatures {
    pub native: bool,
    pub redirect: bool,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub takes_redirects: bool,
    /// XDP takes frames that lie in several buffers.
    pub multi_buffer: bool,
    pub zero_copy: bool,
    /// The most buffers of a frame with zero-copy.
    pub zero_copy_segments: u32,
}

impl Device {
    pub fn read(index: u32) -> io::Result<Device> {
        let header = LinkHeader {
            index,
            ..LinkHeader::default()
        };
        let mut device = Device::parse(&request(libc::RTM_GETLINK, &header)?)?;
        device.program = device.program.map(|it| ProgramInfo::with_id(it.id));
        device.features = XdpFeatures::read(index);
        Ok(device)
    }

    /// Every interface, without its `features` and its program's name.
    pub fn list() -> io::Result<Vec<Device>> {
        let links = dump(libc::RTM_GETLINK, &LinkHeader::default())?;
        links.iter().map(|link| Device::parse(link)).collect()
    }

    fn parse(link: &[u8]) -> io::Result<Device> {
        let header = LinkHeader::parse(link).map_err(io::Error::other)?;
        let get = |kind| find(&link[header.buffer_len()..], &[kind]);
        let info = |kind| find(get(libc::IFLA_LINKINFO)?, &[kind]);
        let number = |kind| parse_u32(get(kind)?).ok();
        // A name need not be UTF-8.
        let text = |bytes| String::from_utf8_lossy(bytes).replace('\0', "");
        let kind = info(libc::IFLA_INFO_KIND).map(text);
        let data = |of| info(libc::IFLA_INFO_DATA).filter(|_| kind.as_deref() == Some(of));
        let vlan = parse_each(data("vlan"));
        let is_802_1q = vlan.contains(&InfoVlan::Protocol(VlanProtocol::Ieee8021Q));
        let is_backup = info(libc::IFLA_INFO_SLAVE_KIND) == Some(b"bond\0")
            && !parse_each(info(libc::IFLA_INFO_SLAVE_DATA))
                .contains(&InfoBondPort::BondPortState(BondPortState::Active));
        let xdp = parse_each(get(libc::IFLA_XDP));
        // Where a device has programs in several modes, only the modes' attributes name them.
        let program = |native_only: bool| {
            xdp.iter().find_map(|attribute| match *attribute {
                LinkXdp::ProgId(id) | LinkXdp::DrvProgId(id) => Some(id),
                LinkXdp::SkbProgId(id) if !native_only => Some(id),
                _ => None,
            })
        };
        Ok(Device {
            index: header.index,
            name: get(libc::IFLA_IFNAME).map(text).unwrap_or_default(),
            is_up: header.flags.contains(LinkFlags::Up),
            has_carrier: header.flags.contains(LinkFlags::LowerUp),
            is_running: header.flags.contains(LinkFlags::Running),
            is_loopback: header.flags.contains(LinkFlags::Loopback),
            is_promiscuous: header.flags.contains(LinkFlags::Promisc),
            is_all_multicast: header.flags.contains(LinkFlags::Allmulti),
            mtu: number(libc::IFLA_MTU).unwrap_or(0),
            master: number(libc::IFLA_MASTER),
            lower: number(libc::IFLA_LINK).filter(|_| get(libc::IFLA_LINK_NETNSID).is_none()),
            vlan: vlan.iter().find_map(|attribute| match *attribute {
                InfoVlan::Id(id) if is_802_1q => Some(Vlan(id)),
                _ => None,
            }),
            filters_vlans: parse_each(data("bridge")).contains(&InfoBridge::VlanFiltering(true)),
            is_backup,
            losses: get(libc::IFLA_STATS64).and_then(Losses::parse),
            program: (program(true).or(program(false))).map(|id| ProgramInfo { id, name: None }),
            features: None,
            kind,
        })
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

    /// For a veth that depends on its other end, which may yet change.
    pub(crate) fn drops_redirects(&self) -> bool {
        self.kind.is_none() && self.features.is_some_and(|it| !it.takes_redirects)
    }
}

impl Losses {
    /// Drivers differ in which of their counters `rx_errors` and `rx_fifo_errors` repeat, so the
    /// errors are taken one by one and the overruns once.
    fn parse(statistics: &[u8]) -> Option<Losses> {
        let all = Stats64::parse(statistics).ok()?;
        let malformed = all.rx_length_errors + all.rx_crc_errors + all.rx_frame_errors;
        (all.rx_packets + all.tx_packets > 0).then_some(Losses {
            missed: (all.rx_missed_errors.max(all.rx_fifo_errors)).max(all.rx_over_errors),
            errors: all.rx_errors.max(malformed) + all.tx_errors,
            rx_dropped: all.rx_dropped,
            tx_dropped: all.tx_dropped,
        })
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
        let device = attribute(DEV_IFINDEX, &index.to_ne_bytes());
        let reply = generic(c"netdev", DEV_GET, &device)?;
        let bits = parse_u64(find(&reply, &[DEV_XDP_FEATURES])?).ok()?;
        let segments = find(&reply, &[DEV_ZERO_COPY_SEGMENTS]).and_then(|it| parse_u32(it).ok());
        Some(XdpFeatures {
            multi_buffer: bits & 32 != 0,
            zero_copy_segments: segments.unwrap_or(1),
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
    fn an_attribute_of_another_size_does_not_hide_the_rest_of_a_link() {
        const IFLA_BR_FORWARD_DELAY: u16 = 1;
        const IFLA_BR_VLAN_FILTERING: u16 = 7;
        let settings = [
            attribute(IFLA_BR_FORWARD_DELAY, &[0; 8]),
            attribute(IFLA_BR_VLAN_FILTERING, &[1]),
        ];
        let info = [
            attribute(libc::IFLA_INFO_KIND, b"bridge\0"),
            attribute(libc::IFLA_INFO_DATA, &settings.concat()),
        ];
        for statistics in [64, 400] {
            let link = [
                vec![0; LinkHeader::default().buffer_len()],
                attribute(libc::IFLA_CARRIER, &[1; 4]),
                attribute(libc::IFLA_LINKINFO, &info.concat()),
                attribute(libc::IFLA_STATS64, &vec![1; statistics]),
                attribute(libc::IFLA_MTU, &9000_u32.to_ne_bytes()),
            ];
            let device = Device::parse(&link.concat()).unwrap();
            assert!(device.is_a("bridge") && device.filters_vlans && device.losses.is_some());
            assert_eq!(device.mtu, 9000);
        }
    }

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
