//! Native datagrams as RoCEv2 messages, specified in `docs/roce.md`.
//!
//! Each is one SEND Only packet on an unreliable connection. Such a packet stands alone: a
//! receiver takes it whatever its sequence number, so loss is left to the native protocol.

use std::net::{Ipv4Addr, SocketAddrV4};

use zerocopy::network_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::data::HEADER_LEN;
use super::frame::{DatagramSum, Flow, HEADERS_LEN, IP_UDP_LEN, Vlan};

/// Every RoCEv2 packet goes to this UDP port, in both directions.
pub const UDP_PORT: u16 = 4791;

const UC_SEND_ONLY: u8 = 0x24;
const DEFAULT_PARTITION: u16 = 0xffff;
/// The bit that adapters set when a connection has no alternative path.
pub(crate) const MIGRATED: u8 = 0x40;
const PAD_SHIFT: u8 = 4;
const VERSION_BITS: u8 = 0x0f;
/// Queue pairs and packet sequence numbers have 24 bits.
pub const LOW_24: u32 = 0x00ff_ffff;
/// Queue pairs 0 and 1 belong to InfiniBand's management.
pub(crate) const FIRST_QUEUE_PAIR: u32 = 2;

const IP_START: usize = HEADERS_LEN - IP_UDP_LEN;
pub const MESSAGE_START: usize = HEADERS_LEN + size_of::<TransportHeader>();
pub const CRC_LEN: usize = 4;
/// What Linux sets aside for headers when it derives a RoCE MTU from an interface's.
pub const HEADROOM: usize = 96;
/// The least that holds every control message in one packet. The longest is a part of a status.
pub const MIN_PATH_MTU: usize = 1024;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct TransportHeader {
    opcode: u8,
    flags: u8,
    partition: U16,
    /// Under a byte of congestion marks.
    queue_pair: U32,
    /// Under a byte that asks for an acknowledgement.
    sequence: U32,
}

/// One direction of a connection. Both of its ends have the same queue pair number, so neither
/// has to learn the other's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    flow: Flow,
    queue_pair: u32,
}

impl Connection {
    /// Between the hosts of `flow`, whose UDP ports are replaced. The number has 24 bits.
    #[inline]
    pub fn new(mut flow: Flow, queue_pair: u32) -> Connection {
        let hosts = [flow.source, flow.destination].map(|it| *it.address.ip());
        [flow.source.address, flow.destination.address] = addresses(hosts, queue_pair);
        Connection { flow, queue_pair }
    }

    /// Fills a frame of [`frame_len`] bytes around the `len` bytes that `fill` writes.
    #[inline]
    pub fn write(&self, sequence: u32, len: usize, frame: &mut [u8], fill: impl FnOnce(&mut [u8])) {
        let blank = DatagramSum::blank(frame.len() - HEADERS_LEN);
        let (covered, crc) = frame.split_at_mut(frame.len() - CRC_LEN);
        let (headers, message) = covered.split_at_mut(MESSAGE_START);
        let (message, padding) = message.split_at_mut(len);
        let transport = TransportHeader {
            opcode: UC_SEND_ONLY,
            flags: MIGRATED | (padding.len() as u8) << PAD_SHIFT,
            partition: DEFAULT_PARTITION.into(),
            queue_pair: self.queue_pair.into(),
            sequence: (sequence & LOW_24).into(),
        };
        let (headers, rest) = headers.split_first_chunk_mut().expect("it is that long");
        self.flow.write_headers(blank, headers);
        rest.copy_from_slice(transport.as_bytes());
        fill(message);
        padding.fill(0);
        crc.copy_from_slice(&invariant_crc(covered));
        // The UDP checksum covers the ICRC, which covers all the headers but for their checksums.
        self.flow.write(frame, |_| ());
    }
}

/// The source and the destination of a connection's frames from one host to another. The source
/// port only spreads connections over paths and queues.
#[inline]
pub fn addresses([from, to]: [Ipv4Addr; 2], queue_pair: u32) -> [SocketAddrV4; 2] {
    [
        SocketAddrV4::new(from, 0xc000 | queue_pair as u16),
        SocketAddrV4::new(to, UDP_PORT),
    ]
}

/// The length of the frame that carries a message of `len` bytes.
#[inline]
pub const fn frame_len(len: usize) -> usize {
    MESSAGE_START + len.next_multiple_of(4) + CRC_LEN
}

/// The queue pair and the message of a frame in which [`Flow::parse`] has found `datagram`. `None`
/// if it is damaged or no such packet.
#[inline]
pub fn parse<'a>(frame: &[u8], datagram: &'a [u8]) -> Option<(u32, &'a [u8])> {
    let (_, frame) = Vlan::split(frame);
    let (packet, crc) = datagram.split_last_chunk()?;
    let (header, padded) = TransportHeader::read_from_prefix(packet).ok()?;
    let padding = usize::from(header.flags >> PAD_SHIFT & 3);
    let message = padded.get(..padded.len().checked_sub(padding)?)?;
    let queue_pair = header.queue_pair.get() & LOW_24;
    let valid = header.opcode == UC_SEND_ONLY
        && header.flags & VERSION_BITS == 0
        && queue_pair >= FIRST_QUEUE_PAIR
        && *crc == invariant_crc(frame.get(..HEADERS_LEN + packet.len())?);
    valid.then_some((queue_pair, message))
}

/// What a RoCE packet holds on a link of `mtu` bytes: a power of two, from 256 to 4,096 bytes.
pub fn path_mtu(mtu: usize) -> usize {
    1 << mtu.saturating_sub(HEADROOM).clamp(256, 4096).ilog2()
}

/// The largest native payload on such a link.
pub fn payload_for_mtu(mtu: usize) -> usize {
    path_mtu(mtu) - HEADER_LEN
}

/// The ICRC of a frame up to that field: all that no router may change, behind eight bytes that
/// stand for InfiniBand's link header.
#[inline]
pub fn invariant_crc(frame: &[u8]) -> [u8; CRC_LEN] {
    const LINK_HEADER: usize = 8;
    /// From the IP header's start: ToS, TTL, both checksums, and the congestion marks.
    const VARIANT: [usize; 7] = [1, 8, 10, 11, 26, 27, IP_UDP_LEN + 4];
    let mut headers = [0xff; LINK_HEADER + MESSAGE_START - IP_START];
    headers[LINK_HEADER..].copy_from_slice(&frame[IP_START..MESSAGE_START]);
    for offset in VARIANT {
        headers[LINK_HEADER + offset] = 0xff;
    }
    let mut crc = crc32fast::Hasher::new();
    crc.update(&headers);
    crc.update(&frame[MESSAGE_START..]);
    crc.finalize().to_le_bytes()
}
