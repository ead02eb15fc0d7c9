//! 802.1Q tags, and which VLAN a frame came on when the NIC has stripped its tag.

use std::net::Ipv4Addr;

pub const TAG_LEN: usize = 4;
/// A tag follows the two MAC addresses.
pub(super) const MACS_LEN: usize = 12;
pub(super) const ETHERTYPE_VLAN: u16 = 0x8100;
const ID_BITS: u16 = 0x0fff;

/// A VLAN's id. 0 stands for none, as in a tag that only carries a priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Vlan(pub u16);

impl Vlan {
    pub const NONE: Vlan = Vlan(0);

    /// The VLAN in the frame's tag, and the frame from where an untagged one of the same contents
    /// would start. Only the MAC addresses are wrong there.
    #[inline(always)]
    pub fn split(frame: &[u8]) -> (Vlan, &[u8]) {
        match frame.get(MACS_LEN..MACS_LEN + TAG_LEN) {
            Some(&[a, b, c, d]) if u16::from_be_bytes([a, b]) == ETHERTYPE_VLAN => {
                let id = u16::from_be_bytes([c, d]) & ID_BITS;
                (Vlan(id), &frame[TAG_LEN..])
            }
            _ => (Vlan::NONE, frame),
        }
    }

    /// The length on this VLAN of an untagged frame of `len` bytes.
    #[inline(always)]
    pub fn frame_len(self, len: usize) -> usize {
        if self == Vlan::NONE {
            len
        } else {
            len + TAG_LEN
        }
    }

    /// Makes `frame` the untagged one that `fill` writes, on this VLAN.
    #[inline(always)]
    pub fn write(self, frame: &mut [u8], fill: impl FnOnce(&mut [u8])) {
        fill(&mut frame[self.frame_len(0)..]);
        if self != Vlan::NONE {
            frame.copy_within(TAG_LEN..TAG_LEN + MACS_LEN, 0);
            let tag = u32::from(ETHERTYPE_VLAN) << 16 | u32::from(self.0);
            frame[MACS_LEN..MACS_LEN + TAG_LEN].copy_from_slice(&tag.to_be_bytes());
        }
    }
}

/// An address that a host has on one of its ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subnet {
    pub address: Ipv4Addr,
    pub prefix_len: u8,
    pub vlan: Vlan,
}

impl Subnet {
    pub fn contains(&self, address: Ipv4Addr) -> bool {
        let difference = self.address.to_bits() ^ address.to_bits();
        difference.leading_zeros() >= self.prefix_len.into()
    }
}

/// The VLAN on which a packet came to a port that has `subnets`, or `None` if the host is not on
/// it. `ebpf/bpf/ingress_filter.h` has its twin in C.
///
/// A NIC may strip the tag before XDP sees the frame. So a packet without one came on the VLAN of
/// its sender's subnet, or through a router on that of the address to which it was sent.
#[inline]
pub fn arrival_vlan(
    subnets: &[Subnet],
    tag: Vlan,
    source: Ipv4Addr,
    destination: Ipv4Addr,
) -> Option<Vlan> {
    if tag != Vlan::NONE {
        return subnets.iter().any(|it| it.vlan == tag).then_some(tag);
    }
    let neighbours = subnets.iter().filter(|it| it.contains(source));
    let subnet = neighbours
        .max_by_key(|it| it.prefix_len)
        .or_else(|| subnets.iter().rfind(|it| it.address == destination));
    Some(subnet.map_or(Vlan::NONE, |it| it.vlan))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_goes_between_the_addresses_and_the_type() {
        let plain = b"ddddddssssss\x08\x00rest";
        for (vlan, expected) in [
            (Vlan::NONE, &plain[..]),
            (Vlan(0x123), b"ddddddssssss\x81\x00\x01\x23\x08\x00rest"),
        ] {
            let mut frame = vec![0; vlan.frame_len(plain.len())];
            vlan.write(&mut frame, |frame| frame.copy_from_slice(plain));
            assert_eq!(frame, expected);
            let (read, rest) = Vlan::split(&frame);
            assert_eq!((read, &rest[MACS_LEN..]), (vlan, &plain[MACS_LEN..]));
        }
    }

    #[test]
    fn a_stripped_tag_is_that_of_the_senders_subnet_or_else_of_the_address() {
        let ip = |third, fourth| Ipv4Addr::new(10, 0, third, fourth);
        let subnets =
            [(0, 16, 0), (1, 24, 100), (2, 24, 200)].map(|(third, prefix_len, id)| Subnet {
                address: ip(third, 1),
                prefix_len,
                vlan: Vlan(id),
            });
        let routed = Ipv4Addr::new(192, 0, 2, 1);
        for (tag, source, destination, expected) in [
            (0, ip(1, 9), ip(2, 1), Some(100)),
            (0, ip(7, 9), ip(2, 1), Some(0)),
            (0, routed, ip(2, 1), Some(200)),
            (0, routed, routed, Some(0)),
            (200, ip(1, 9), ip(1, 1), Some(200)),
            (300, ip(1, 9), ip(1, 1), None),
        ] {
            let found = arrival_vlan(&subnets, Vlan(tag), source, destination);
            assert_eq!(found, expected.map(Vlan), "{tag} {source} {destination}");
        }
    }
}
