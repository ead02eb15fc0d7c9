//! What the kernel and the driver say of a NIC.

use std::collections::BTreeMap;

use wiresum_ebpf::XdpFeatures;

use super::bus::{Bus, Interrupt};
use super::cpus::Cpus;
use crate::ethtool::{Channels, Coalescing, Ethtool, Rings, header_split};
use crate::{Error, Interface, sysfs};

const OFFLOADS: [&str; 7] = [
    "rx-checksum",
    "rx-gro",
    "rx-gro-hw",
    "rx-hashing",
    "rx-lro",
    "rx-vlan-hw-parse",
    "tx-udp-segmentation",
];

/// What the driver or the kernel does not tell is `None`, or empty.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(test, derive(serde::Deserialize))]
#[cfg_attr(test, serde(default, deny_unknown_fields))]
pub struct Nic {
    pub name: String,
    pub driver: Option<String>,
    pub mtu: u32,
    pub kernel: String,
    pub page_bytes: u32,
    pub online_cpus: Cpus,
    pub channels: Option<Channels>,
    /// The receive queues that the RSS table names.
    pub rss_queues: Option<Vec<u32>>,
    /// Whether RSS hashes the ports of UDP over IPv4, and not only the addresses.
    pub rss_hashes_udp_ports: Option<bool>,
    pub rings: Option<Rings>,
    /// What ethtool calls `tcp-data-split`.
    pub header_split: Option<bool>,
    /// Those that bear on wiresum, by the kernel's names, unless they are fixed off.
    pub offloads: BTreeMap<String, bool>,
    pub coalescing: Option<Coalescing>,
    pub private_flags: BTreeMap<String, bool>,
    /// Linux tells from 6.3 on.
    pub xdp: Option<XdpFeatures>,
    /// A virtual interface has none.
    pub bus: Option<Bus>,
}

impl Nic {
    pub fn read(interface: &Interface) -> Result<Nic, Error> {
        let device = interface.device()?;
        let ethtool = Ethtool(&interface.name);
        let info = ethtool.driver_info();
        let rings = ethtool.rings();
        let mut offloads = ethtool.offloads().unwrap_or_default();
        offloads.retain(|name, _| OFFLOADS.contains(&name.as_str()));
        let mut nic = Nic {
            name: interface.name.clone(),
            driver: info.as_ref().map(|info| info.driver.clone()),
            mtu: device.mtu,
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            page_bytes: rustix::param::page_size() as u32,
            online_cpus: sysfs::value("/sys/devices/system/cpu/online").unwrap_or_default(),
            channels: ethtool.channels(),
            rss_queues: ethtool.rss_queues(),
            rss_hashes_udp_ports: ethtool.rss_hashes_udp_ports(),
            rings,
            header_split: rings.and_then(|_| header_split(interface.index)),
            offloads,
            coalescing: ethtool.coalescing(),
            private_flags: ethtool.private_flags().unwrap_or_default(),
            xdp: device.features,
            bus: None,
        };
        let queues = nic.receive_queues();
        nic.bus = info.and_then(|info| Bus::read(&info.bus, Some((&nic.name, queues))));
        Ok(nic)
    }

    /// A driver that does not say has one.
    pub fn receive_queues(&self) -> u32 {
        self.channels.map_or(1, Channels::receive_queues)
    }

    /// The receive queues among which RSS spreads flows.
    pub fn queues_in_use(&self) -> Vec<u32> {
        let all = || (0..self.receive_queues()).collect();
        self.rss_queues.clone().unwrap_or_else(all)
    }

    /// The interrupts of [`Nic::queues_in_use`], as far as they are known.
    pub fn interrupts_in_use(&self) -> Vec<&Interrupt> {
        let queues = self.queues_in_use();
        let all = self.bus.iter().flat_map(|bus| &bus.interrupts);
        all.filter(|it| queues.contains(&it.queue)).collect()
    }

    pub fn has_offload(&self, name: &str) -> bool {
        self.offloads.get(name) == Some(&true)
    }

    pub(super) fn has_private_flag(&self, name: &str) -> bool {
        self.private_flags.get(name) == Some(&true)
    }

    pub(super) fn kernel_is_at_least(&self, version: [u32; 2]) -> bool {
        let parts = self.kernel.split(|it: char| !it.is_ascii_digit()).take(2);
        parts.map(|part| part.parse().unwrap_or(0)).ge(version)
    }
}
