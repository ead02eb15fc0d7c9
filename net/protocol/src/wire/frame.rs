//! The Ethernet, IPv4 and UDP headers around a datagram, for ports that bypass the kernel.

use std::net::{Ipv4Addr, SocketAddrV4};

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use super::vlan::Vlan;

pub const IP_UDP_LEN: usize = 28;
pub const HEADERS_LEN: usize = size_of::<RawHeaders>();

const UDP_LEN: usize = 8;
const ETHERTYPE_IPV4: u16 = 0x0800;
const IPV4_WITHOUT_OPTIONS: u8 = 0x45;
const DONT_FRAGMENT: u16 = 0x4000;
const TTL: u8 = 64;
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
    /// Headers are written without its tag, which [`Vlan::write`] adds.
    pub vlan: Vlan,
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
    /// Splits an unfragmented UDP frame into its flow and its datagram. Checksums are
    /// not verified: on a virtual link the sender leaves them unfinished.
    #[inline(always)]
    pub fn parse(frame: &[u8]) -> Option<(Flow, &[u8])> {
        let (vlan, untagged) = Vlan::split(frame);
        let (raw, rest) = RawHeaders::read_from_prefix(untagged).ok()?;
        let [destination_mac, source_mac] = *frame.as_chunks().0.first_chunk()?;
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
            source: station(source_mac, raw.source_ip, raw.source_port),
            destination: station(destination_mac, raw.destination_ip, raw.destination_port),
            vlan,
        };
        plain_udp.then_some((flow, datagram))
    }

    #[must_use]
    pub fn reversed(self) -> Flow {
        Flow {
            source: self.destination,
            destination: self.source,
            vlan: self.vlan,
        }
    }

    /// The headers for a datagram of `len` bytes, with the optional UDP checksum left out.
    #[inline]
    pub fn headers(&self, len: usize) -> [u8; HEADERS_LEN] {
        let mut headers = [0; HEADERS_LEN];
        self.write_headers(len, &mut headers);
        headers
    }

    /// The same in place, field by field. Headers that are built elsewhere and then copied cannot
    /// be read back until the stores of the frame before have reached the cache.
    #[inline(always)]
    pub fn write_headers(&self, len: usize, headers: &mut [u8; HEADERS_LEN]) {
        let raw: &mut RawHeaders = zerocopy::transmute_mut!(headers);
        let (source, destination) = (self.source.address, self.destination.address);
        let ip_length = (IP_UDP_LEN + len) as u16;
        raw.destination_mac = self.destination.mac;
        raw.source_mac = self.source.mac;
        raw.ethertype = ETHERTYPE_IPV4.into();
        (raw.version_and_length, raw.service) = (IPV4_WITHOUT_OPTIONS, 0);
        raw.ip_length = ip_length.into();
        raw.identification = U16::ZERO;
        raw.fragment = DONT_FRAGMENT.into();
        (raw.ttl, raw.protocol) = (TTL, PROTOCOL_UDP);
        raw.ip_checksum = ip_checksum(ip_length, *source.ip(), *destination.ip()).into();
        raw.source_ip = source.ip().octets();
        raw.destination_ip = destination.ip().octets();
        raw.source_port = source.port().into();
        raw.destination_port = destination.port().into();
        raw.udp_length = ((UDP_LEN + len) as u16).into();
        raw.udp_checksum = U16::ZERO;
    }
}

/// Of the header that [`Flow::write_headers`] writes.
#[inline(always)]
fn ip_checksum(length: u16, source: Ipv4Addr, destination: Ipv4Addr) -> u16 {
    let halves = |address: Ipv4Addr| (address.to_bits() >> 16) + (address.to_bits() & 0xffff);
    let fixed = u32::from_be_bytes([0, 0, IPV4_WITHOUT_OPTIONS, 0])
        + u32::from(DONT_FRAGMENT)
        + u32::from_be_bytes([0, 0, TTL, PROTOCOL_UDP]);
    let sum = fixed + u32::from(length) + halves(source) + halves(destination);
    let folded = (sum & 0xffff) + (sum >> 16);
    !((folded + (folded >> 16)) as u16)
}
