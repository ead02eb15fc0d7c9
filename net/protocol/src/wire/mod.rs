//! The native wire format, specified in `docs/protocol.md`. Numbers are little-endian.

pub mod control;
pub mod data;
mod field;
pub mod frame;
pub mod gso;
pub mod limit;
pub mod roce;
pub mod status;
pub mod vlan;

/// The first byte of every packet.
pub const MAGIC: u8 = b'W';
/// The second byte of every packet.
pub const VERSION: u8 = 1;
/// The third byte is the kind. Kinds below this one belong to the data plane.
pub const FIRST_CONTROL_KIND: u8 = 0x10;

/// Payloads are padded with zeros to a multiple of this, so engines add in whole blocks.
pub const PAYLOAD_UNIT: usize = 32;
/// What every IPv4 host must take, and the least that we try.
pub const SMALLEST_MTU: usize = 576;
/// What a jumbo frame holds.
pub const MAX_PAYLOAD: usize = payload_for_mtu(9000);
/// The longest UDP payload that either side sends.
pub const MAX_DATAGRAM: usize = data::HEADER_LEN + MAX_PAYLOAD;

/// The largest payload that fits an IP packet of `mtu` bytes.
pub const fn payload_for_mtu(mtu: usize) -> usize {
    let room = mtu.saturating_sub(frame::IP_UDP_LEN + data::HEADER_LEN);
    room - room % PAYLOAD_UNIT
}

/// Whether `datagram` is for the control plane, which runs in user space on every engine.
/// That includes the echoes of a leaf's own probes.
#[inline]
pub fn is_control(datagram: &[u8]) -> bool {
    matches!(datagram, [MAGIC, VERSION, kind, ..] if *kind >= FIRST_CONTROL_KIND || *kind == data::Kind::Echo as u8)
}

/// Turns words from memory order to big-endian, or back.
#[multiversion::multiversion(targets("x86_64+avx2"))]
pub(crate) fn swap_words(words: &mut [u8]) {
    for word in words.as_chunks_mut().0 {
        *word = u32::from_le_bytes(*word).to_be_bytes();
    }
}
