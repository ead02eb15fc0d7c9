//! How a host's interfaces are stacked: addresses on VLANs on bonds and bridges on NICs.

use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::RecvFlags;
use rustix::net::netlink::SocketAddrNetlink;
use wiresum_ebpf::{BridgeVlan, Device, InterfaceAddress, netlink};
use wiresum_protocol::wire::vlan::{Subnet, Vlan};

use crate::Interface;
use crate::error::{Error, IoContext};
use crate::ethtool::Ethtool;

/// The calling thread's network namespace, at one moment.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    devices: Vec<Device>,
    bridge_vlans: Vec<BridgeVlan>,
    addresses: Vec<InterfaceAddress>,
}

impl Topology {
    pub fn read() -> Result<Topology, Error> {
        const ACTION: &str = "list the network interfaces";
        let devices = Device::list().during(ACTION)?;
        let bridge_vlans = match devices.iter().any(|device| device.filters_vlans) {
            true => BridgeVlan::list().during(ACTION)?,
            false => Vec::new(),
        };
        Ok(Topology {
            devices,
            bridge_vlans,
            addresses: InterfaceAddress::list().during(ACTION)?,
        })
    }

    pub fn device(&self, index: u32) -> Option<&Device> {
        self.devices.iter().find(|device| device.index == index)
    }

    pub fn has_vlans(&self) -> bool {
        let mut devices = self.devices.iter();
        devices.any(|device| device.vlan.is_some() || device.filters_vlans)
    }

    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// The tag that the frames of `upper` have on `port`, if it is that port or is stacked on it.
    pub fn tag_on(&self, port: u32, upper: u32) -> Option<Vlan> {
        let mut stack = self.stack(upper, Vlan::NONE).into_iter();
        stack.find_map(|(device, vlan)| (device.index == port).then_some(vlan))
    }

    /// Every IPv4 address, with the index of its interface.
    pub fn addresses(&self) -> impl Iterator<Item = (u32, Ipv4Addr)> {
        self.addresses.iter().map(|it| (it.index, it.address))
    }

    /// Whether packets to `address` stay on this host.
    pub fn is_local(&self, address: Ipv4Addr) -> bool {
        address.is_loopback() || self.addresses().any(|(_, own)| own == address)
    }

    /// Where XDP meets the frames of `interface`: on itself, or on what its VLAN is on.
    pub fn port_below(&self, interface: &Interface) -> Result<(Interface, Vlan), Error> {
        let gone = || Error::NoSuchInterface(interface.name.clone());
        let device = self.device(interface.index).ok_or_else(gone)?;
        if !device.is_a("vlan") {
            return Ok((interface.clone(), Vlan::NONE));
        }
        let parent = device.lower.and_then(|index| self.device(index));
        match (parent.filter(|parent| !parent.is_a("vlan")), device.vlan) {
            (Some(parent), Some(vlan)) => Ok((parent.into(), vlan)),
            _ => Err(Error::UnsupportedVlan(interface.name.clone())),
        }
    }

    /// That port, or its members if it is a bond.
    pub fn nics_below(&self, interface: &Interface) -> Result<Vec<Interface>, Error> {
        let (port, _) = self.port_below(interface)?;
        Ok(self.members(port.index).map(Interface::from).collect())
    }

    /// The descriptors of the smallest receive ring under those interfaces. A veth tells none.
    pub fn receive_ring_below(&self, interfaces: &[Interface]) -> Option<usize> {
        let nics = interfaces.iter().flat_map(|it| self.lowest(it.index));
        let rings = nics.filter_map(|nic| Ethtool(&nic.name).rings());
        rings.map(|rings| rings.rx as usize).min()
    }

    /// A bond's members, or any other port by itself.
    pub fn members(&self, port: u32) -> impl Iterator<Item = &Device> {
        let is_bond = self.device(port).is_some_and(|device| device.is_a("bond"));
        self.devices.iter().filter(move |device| match is_bond {
            true => device.master == Some(port),
            false => device.index == port,
        })
    }

    /// The member on which to send.
    pub fn active_member(&self, port: u32) -> Option<u32> {
        let fitness = |device: &&Device| (device.is_backup, !device.has_carrier);
        self.members(port).min_by_key(fitness).map(|it| it.index)
    }

    /// The devices at the bottom of the stack under `index`, on which its frames come and go.
    pub fn lowest(&self, index: u32) -> Vec<&Device> {
        let stack = self.stack(index, Vlan::NONE).into_iter();
        let devices = stack.map(|(device, _)| device);
        devices
            .filter(|it| self.below(it, Vlan::NONE).is_empty())
            .collect()
    }

    /// The addresses that the frames of `port` can be for, each with its VLAN there.
    pub fn subnets(&self, port: u32) -> Vec<Subnet> {
        let mut subnets = Vec::new();
        for own in &self.addresses {
            let stack = self.stack(own.index, Vlan::NONE).into_iter();
            let on_port = stack.filter(|(device, _)| device.index == port);
            subnets.extend(on_port.map(|(_, vlan)| Subnet {
                address: own.address,
                prefix_len: own.prefix_len,
                vlan,
            }));
        }
        subnets
    }

    /// A device and all that is under it, each with the tag that a frame on `vlan` has there.
    /// The kernel allows no loop in a stack.
    fn stack(&self, index: u32, vlan: Vlan) -> Vec<(&Device, Vlan)> {
        let Some(device) = self.device(index) else {
            return Vec::new();
        };
        let below = self.below(device, vlan).into_iter();
        let mut stack = vec![(device, vlan)];
        stack.extend(below.flat_map(|(index, vlan)| self.stack(index, vlan)));
        stack
    }

    fn below(&self, device: &Device, vlan: Vlan) -> Vec<(u32, Vlan)> {
        let parts = self
            .devices
            .iter()
            .filter(|it| it.master == Some(device.index));
        let parts = parts.map(|part| part.index);
        match device.kind.as_deref() {
            Some("vlan") if vlan == Vlan::NONE => Vec::from_iter(device.lower.zip(device.vlan)),
            Some("macvlan" | "ipvlan") => Vec::from_iter(device.lower.zip(Some(vlan))),
            Some("bridge") if device.filters_vlans => parts
                .filter_map(|port| Some((port, self.tag_at(device.index, vlan, port)?)))
                .collect(),
            Some("bridge" | "bond") => parts.map(|part| (part, vlan)).collect(),
            _ => Vec::new(),
        }
    }

    /// The tag with which a frame that the host gives to a filtering bridge leaves by `port`.
    fn tag_at(&self, bridge: u32, vlan: Vlan, port: u32) -> Option<Vlan> {
        let of = |index| self.bridge_vlans.iter().filter(move |it| it.index == index);
        let vlan = match vlan {
            Vlan::NONE => of(bridge).find(|it| it.is_native)?.vlan,
            tagged => tagged,
        };
        let exit = of(port).find(|it| it.vlan == vlan)?;
        Some(if exit.is_untagged { Vlan::NONE } else { vlan })
    }
}

/// Notifications of changes to links and addresses, in the namespace where this was opened.
pub struct TopologyWatcher(OwnedFd);

impl TopologyWatcher {
    pub fn open() -> Result<TopologyWatcher, Error> {
        const ACTION: &str = "watch the network interfaces";
        let socket = netlink::socket(None).during(ACTION)?;
        let groups = (libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR) as u32;
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, groups)).during(ACTION)?;
        Ok(TopologyWatcher(socket))
    }

    /// Whether anything has changed since the last call.
    pub fn take(&self) -> bool {
        let next = || rustix::net::recv(&self.0, &mut [0; 0], RecvFlags::DONTWAIT);
        // A full socket has lost notifications, which counts as a change.
        let events =
            std::iter::repeat_with(next).take_while(|it| matches!(it, Ok(_) | Err(Errno::NOBUFS)));
        events.count() > 0
    }
}
