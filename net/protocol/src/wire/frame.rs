//! The Ethernet, IPv4 and UDP headers around a datagram, for ports that bypass the kernel.

use std::net::{Ipv4Addr, SocketAddrV4};

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::SHORT_PACKET;
use super::data::is_congestion_controlled;
use super::ecn::{self, Received};
pub use super::vlan::Vlan;

pub const IP_UDP_LEN: usize = 28;
pub const HEADERS_LEN: usize = size_of::<RawHeaders>();

const UDP_LEN: usize = 8;
const ETHERTYPE_IPV4: u16 = 0x0800;
const IPV4_WITHOUT_OPTIONS: u8 = 0x45;
const DONT_FRAGMENT: u16 = 0x4000;
/// "More fragments", and the offset. The kernel ignores the reserved flag, and so must we.
const FRAGMENT_BITS: u16 = 0x3fff;
const TTL: u8 = 64;
const PROTOCOL_UDP: u8 = 17;
/// Of the words that are the same in every IP header that we write.
const IP_FIXED_SUM: u64 =
    ((IPV4_WITHOUT_OPTIONS as u64 + TTL as u64) << 8) + DONT_FRAGMENT as u64 + PROTOCOL_UDP as u64;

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
    /// Splits an unfragmented UDP frame into its flow and its datagram. Its checksums are
    /// not verified: on a virtual link the sender leaves them unfinished, and ours is enough.
    #[inline(always)]
    pub fn parse(frame: &[u8]) -> Option<(Flow, &[u8])> {
        Flow::receive(frame).map(|(flow, datagram)| (flow, datagram.bytes))
    }

    /// The same, with the datagram's congestion mark.
    #[inline(always)]
    pub fn receive(frame: &[u8]) -> Option<(Flow, Received<'_>)> {
        let (vlan, untagged) = Vlan::split(frame);
        let (raw, rest) = RawHeaders::read_from_prefix(untagged).ok()?;
        let [destination_mac, source_mac] = *frame.as_chunks().0.first_chunk()?;
        let plain_udp = raw.ethertype == ETHERTYPE_IPV4
            && raw.version_and_length == IPV4_WITHOUT_OPTIONS
            && raw.fragment.get() & FRAGMENT_BITS == 0
            && raw.protocol == PROTOCOL_UDP;
        let bytes = rest.get(..usize::from(raw.udp_length.get()).checked_sub(UDP_LEN)?)?;
        let station = |mac, ip: [u8; 4], port: U16| Station {
            mac,
            address: SocketAddrV4::new(ip.into(), port.get()),
        };
        let flow = Flow {
            source: station(source_mac, raw.source_ip, raw.source_port),
            destination: station(destination_mac, raw.destination_ip, raw.destination_port),
            vlan,
        };
        let is_marked = ecn::is_marked(raw.service);
        plain_udp.then_some((flow, Received { bytes, is_marked }))
    }

    #[must_use]
    pub fn reversed(self) -> Flow {
        Flow {
            source: self.destination,
            destination: self.source,
            vlan: self.vlan,
        }
    }

    /// The headers for `datagram`.
    pub fn headers(&self, datagram: &[u8]) -> [u8; HEADERS_LEN] {
        let mut headers = [0; HEADERS_LEN];
        self.write_headers(DatagramSum::of(datagram), &mut headers);
        headers
    }

    /// Fills an untagged frame around the datagram that `fill` writes.
    #[inline(always)]
    pub fn write(&self, frame: &mut [u8], fill: impl FnOnce(&mut [u8])) {
        if let Some((headers, datagram)) = frame.split_first_chunk_mut() {
            fill(datagram);
            self.write_headers(DatagramSum::of(datagram), headers);
        }
    }

    /// In place, field by field. Headers that are built elsewhere and then copied cannot be read
    /// back until the stores of the frame before have reached the cache.
    #[inline(always)]
    pub fn write_headers(&self, datagram: DatagramSum, headers: &mut [u8; HEADERS_LEN]) {
        let raw: &mut RawHeaders = zerocopy::transmute_mut!(headers);
        let (source, destination) = (self.source.address, self.destination.address);
        let ip_length = (IP_UDP_LEN + datagram.len) as u16;
        let udp_length = (UDP_LEN + datagram.len) as u16;
        let hosts = halves(*source.ip()) + halves(*destination.ip());
        raw.destination_mac = self.destination.mac;
        raw.source_mac = self.source.mac;
        raw.ethertype = ETHERTYPE_IPV4.into();
        (raw.version_and_length, raw.service) = (IPV4_WITHOUT_OPTIONS, datagram.service);
        raw.ip_length = ip_length.into();
        raw.identification = U16::ZERO;
        raw.fragment = DONT_FRAGMENT.into();
        (raw.ttl, raw.protocol) = (TTL, PROTOCOL_UDP);
        let varying = u64::from(ip_length) + u64::from(datagram.service) + hosts;
        raw.ip_checksum = (!fold(IP_FIXED_SUM + varying)).into();
        raw.source_ip = source.ip().octets();
        raw.destination_ip = destination.ip().octets();
        raw.source_port = source.port().into();
        raw.destination_port = destination.port().into();
        raw.udp_length = udp_length.into();
        let words = [
            source.port(),
            destination.port(),
            udp_length,
            udp_length,
            datagram.sum,
        ];
        let sum = hosts + u64::from(PROTOCOL_UDP) + words.map(u64::from).iter().sum::<u64>();
        raw.udp_checksum = udp_checksum(fold(sum));
    }
}

/// The untagged headers of a flow, made once, but for its source port.
#[derive(Clone, Copy, Debug)]
pub struct HeaderTemplate {
    headers: [u8; HEADERS_LEN],
    /// Of all that is the same in each frame.
    ip_sum: u16,
    udp_sum: u16,
}

impl HeaderTemplate {
    pub fn new(flow: &Flow) -> HeaderTemplate {
        let (source, destination) = (flow.source.address, flow.destination.address);
        let hosts = halves(*source.ip()) + halves(*destination.ip());
        HeaderTemplate {
            headers: flow.headers(&[]),
            ip_sum: fold(IP_FIXED_SUM + hosts),
            udp_sum: fold(hosts + u64::from(PROTOCOL_UDP) + u64::from(destination.port())),
        }
    }

    /// Gives what [`Flow::write_headers`] does.
    #[inline(always)]
    pub fn write(&self, port: u16, datagram: DatagramSum, headers: &mut [u8; HEADERS_LEN]) {
        let (ip_length, udp_length) = (
            (IP_UDP_LEN + datagram.len) as u16,
            (UDP_LEN + datagram.len) as u16,
        );
        let ip_sum = fold(u64::from(ip_length) + u64::from(datagram.service));
        let udp_sum = fold(
            [port, udp_length, udp_length, datagram.sum]
                .map(u64::from)
                .iter()
                .sum(),
        );
        let add = |a: u16, b: u16| {
            let (sum, carry) = a.overflowing_add(b);
            sum + u16::from(carry)
        };
        *headers = self.headers;
        let raw: &mut RawHeaders = zerocopy::transmute_mut!(headers);
        (raw.service, raw.ip_length) = (datagram.service, ip_length.into());
        (raw.source_port, raw.udp_length) = (port.into(), udp_length.into());
        raw.ip_checksum = (!add(self.ip_sum, ip_sum)).into();
        raw.udp_checksum = udp_checksum(add(self.udp_sum, udp_sum));
    }
}

/// Zero would mean that there is none.
#[inline(always)]
fn udp_checksum(sum: u16) -> U16 {
    Some(!sum).filter(|&it| it != 0).unwrap_or(u16::MAX).into()
}

/// What the headers need to know of a datagram. One pass serves all its copies.
#[derive(Clone, Copy)]
pub struct DatagramSum {
    len: usize,
    /// What it adds to its UDP checksum.
    sum: u16,
    service: u8,
}

impl DatagramSum {
    #[inline(always)]
    pub fn of(datagram: &[u8]) -> DatagramSum {
        DatagramSum::of_parts(&[], datagram)
    }

    /// That of `len` zeros.
    #[inline(always)]
    pub fn blank(len: usize) -> DatagramSum {
        DatagramSum {
            len,
            sum: 0,
            service: 0,
        }
    }

    /// `head` has an even length, or is all of it.
    #[inline(always)]
    pub fn of_parts(head: &[u8], rest: &[u8]) -> DatagramSum {
        let of_rest = if rest.len() <= SHORT_PACKET {
            word_sum(rest)
        } else {
            long_word_sum(rest)
        };
        let start = if head.is_empty() { rest } else { head };
        DatagramSum {
            len: head.len() + rest.len(),
            service: if is_congestion_controlled(start) {
                ecn::CAPABLE
            } else {
                0
            },
            sum: fold(word_sum(head) + of_rest).swap_bytes(),
        }
    }
}

/// Of little-endian words, which gives the Internet checksum with its bytes swapped (RFC 1071).
#[inline(always)]
fn word_sum(bytes: &[u8]) -> u64 {
    let halves = |pair: u64| (pair >> 32).wrapping_add(pair & u64::from(u32::MAX));
    let (pairs, rest) = bytes.as_chunks();
    let last = rest
        .iter()
        .rfold(0, |pair, &byte| pair << 8 | u64::from(byte));
    let pairs = pairs.iter().map(|pair| halves(u64::from_le_bytes(*pair)));
    pairs.fold(halves(last), u64::wrapping_add)
}

#[multiversion::multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn long_word_sum(bytes: &[u8]) -> u64 {
    word_sum(bytes)
}

#[inline(always)]
fn halves(address: Ipv4Addr) -> u64 {
    ((address.to_bits() >> 16) + (address.to_bits() & 0xffff)).into()
}

/// To 16 bits, in ones' complement.
#[inline(always)]
fn fold(sum: u64) -> u16 {
    let sum = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
    (sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16
}
