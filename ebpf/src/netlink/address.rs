//! The host's IPv4 addresses, and the VLANs of its bridges.

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use netlink_packet_core::Emitable;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressAttribute, AddressHeader};
use netlink_packet_route::link::{
    AfSpecBridge, BridgeVlanInfoFlags, LinkAttribute, LinkExtentMask, LinkHeader, LinkMessage,
};
use wiresum_protocol::wire::vlan::Vlan;

use super::{dump, find, parse_each};

#[derive(Clone, Copy, Debug)]
pub struct InterfaceAddress {
    pub index: u32,
    pub address: Ipv4Addr,
    pub prefix_len: u8,
}

impl InterfaceAddress {
    pub fn list() -> io::Result<Vec<InterfaceAddress>> {
        let request = AddressHeader {
            family: AddressFamily::Inet,
            ..AddressHeader::default()
        };
        let replies = dump(libc::RTM_GETADDR, &request)?;
        Ok(replies.iter().filter_map(|it| Self::parse(it)).collect())
    }

    fn parse(reply: &[u8]) -> Option<InterfaceAddress> {
        let header = AddressHeader::parse(reply).ok()?;
        let mut attributes = parse_each(reply.get(header.buffer_len()..)).into_iter();
        attributes.find_map(|attribute| match attribute {
            // On a point-to-point link `Address` is the peer's.
            AddressAttribute::Local(IpAddr::V4(address)) => Some(InterfaceAddress {
                index: header.index,
                address,
                prefix_len: header.prefix_len,
            }),
            _ => None,
        })
    }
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

impl BridgeVlan {
    pub fn list() -> io::Result<Vec<BridgeVlan>> {
        let mut request = LinkMessage::default();
        request.header.interface_family = AddressFamily::Bridge;
        request.attributes = vec![LinkAttribute::ExtMask(vec![LinkExtentMask::Brvlan])];
        let mut all = Vec::new();
        for link in dump(libc::RTM_GETLINK, &request)? {
            let header = LinkHeader::parse(&link).map_err(io::Error::other)?;
            for entry in parse_each(find(&link[header.buffer_len()..], &[libc::IFLA_AF_SPEC])) {
                if let AfSpecBridge::VlanInfo(info) = entry {
                    all.push(BridgeVlan {
                        index: header.index,
                        vlan: Vlan(info.vid),
                        is_native: info.flags.contains(BridgeVlanInfoFlags::Pvid),
                        is_untagged: info.flags.contains(BridgeVlanInfoFlags::Untagged),
                    });
                }
            }
        }
        Ok(all)
    }
}
