//! The payload that fits an MTU.

use super::data::{HEADER_LEN, PAYLOAD_UNIT};
use super::frame::IP_UDP_LEN;

/// What every IPv4 host must take, and the least that we try.
pub const SMALLEST_MTU: usize = 576;

/// What a jumbo frame holds.
pub const MAX_PAYLOAD: usize = payload_for_mtu(9000);

/// The longest UDP payload that either side sends.
pub const MAX_DATAGRAM: usize = HEADER_LEN + MAX_PAYLOAD;

/// The largest payload that fits an IP packet of `mtu` bytes.
pub const fn payload_for_mtu(mtu: usize) -> usize {
    let room = mtu.saturating_sub(IP_UDP_LEN + HEADER_LEN);
    room - room % PAYLOAD_UNIT
}
