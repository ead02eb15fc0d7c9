//! The Ethernet, IPv4 and UDP headers around a datagram, for ports that bypass the kernel.

use std::net::SocketAddrV4;

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const IP_UDP_LEN: usize = 28;
pub const HEADERS_LEN: usize = size_of::<RawHeaders>();

const ETHERNET_LEN: usize = HEADERS_LEN - IP_UDP_LEN;
const UDP_LEN: usize = 8;
const ETHERTYPE_IPV4: u16 = 0x0800;
const IPV4_WITHOUT_OPTIONS: u8 = 0x45;
const DONT_FRAGMENT: u16 = 0x4000;
const PROTOCOL_UDP: u8 = 17;

/// One end of a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Station {
    pub mac: [u8; 6],
    pub address: SocketAddrV4,
}

/// Where a frame comes from and where it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub source: Station,
    pub destination: Station,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawHeaders {
    destination_mac: [u8; 6],
    source_mac: [u8; 6],
    ethertype: U16,
    version_and_length: u8,
    service: u8,
    ip_length: U16,
    identification: U16,
    fragment: U16,
    ttl: u8,
    protocol: u8,
    ip_checksum: U16,
    source_ip: [u8; 4],
    destination_ip: [u8; 4],
    source_port: U16,
    destination_port: U16,
    udp_length: U16,
    udp_checksum: U16,
}

impl Flow {
    /// Splits an untagged, unfragmented UDP frame into its flow and its datagram. Checksums are
    /// not verified: on a virtual link the sender leaves them unfinished.
    #[inline]
    pub fn parse(frame: &[u8]) -> Option<(Flow, &[u8])> {
        let (raw, rest) = RawHeaders::read_from_prefix(frame).ok()?;
        let plain_udp = raw.ethertype == ETHERTYPE_IPV4
            && raw.version_and_length == IPV4_WITHOUT_OPTIONS
            && raw.fragment.get() & !DONT_FRAGMENT == 0
            && raw.protocol == PROTOCOL_UDP;
        let datagram = rest.get(..usize::from(raw.udp_length.get()).checked_sub(UDP_LEN)?)?;
        let station = |mac, ip: [u8; 4], port: U16| Station {
            mac,
            address: SocketAddrV4::new(ip.into(), port.get()),
        };
        let flow = Flow {
            source: station(raw.source_mac, raw.source_ip, raw.source_port),
            destination: station(
                raw.destination_mac,
                raw.destination_ip,
                raw.destination_port,
            ),
        };
        plain_udp.then_some((flow, datagram))
    }

    #[must_use]
    pub fn reversed(self) -> Flow {
        Flow {
            source: self.destination,
            destination: self.source,
        }
    }

    /// The headers for a datagram of `len` bytes, with the optional UDP checksum left out.
    #[inline]
    pub fn headers(&self, len: usize) -> [u8; HEADERS_LEN] {
        let mut raw = RawHeaders {
            destination_mac: self.destination.mac,
            source_mac: self.source.mac,
            ethertype: ETHERTYPE_IPV4.into(),
            version_and_length: IPV4_WITHOUT_OPTIONS,
            service: 0,
            ip_length: ((IP_UDP_LEN + len) as u16).into(),
            identification: U16::ZERO,
            fragment: DONT_FRAGMENT.into(),
            ttl: 64,
            protocol: PROTOCOL_UDP,
            ip_checksum: U16::ZERO,
            source_ip: self.source.address.ip().octets(),
            destination_ip: self.destination.address.ip().octets(),
            source_port: self.source.address.port().into(),
            destination_port: self.destination.address.port().into(),
            udp_length: ((UDP_LEN + len) as u16).into(),
            udp_checksum: U16::ZERO,
        };
        raw.ip_checksum = checksum(&raw.as_bytes()[ETHERNET_LEN..HEADERS_LEN - UDP_LEN]).into();
        zerocopy::transmute!(raw)
    }
}

fn checksum(header: &[u8]) -> u16 {
    let pairs = header.as_chunks().0.iter();
    let sum: u32 = pairs.map(|pair| u32::from(u16::from_be_bytes(*pair))).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    !((folded + (folded >> 16)) as u16)
}
