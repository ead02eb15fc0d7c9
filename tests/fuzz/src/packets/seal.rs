//! Giving a changed packet a right checksum, without which it would reach no parser.

use wiresum_protocol::wire::control::Message;
use wiresum_protocol::wire::data::HEADER_LEN;
use wiresum_protocol::wire::{PAYLOAD_UNIT, checksum};

/// `datagram`, padded to a length that a packet can have. A relayed message is sealed too.
pub fn resealed(datagram: &[u8]) -> Vec<u8> {
    let mut sealed = datagram.to_vec();
    sealed.resize(
        datagram
            .len()
            .max(HEADER_LEN)
            .next_multiple_of(PAYLOAD_UNIT),
        0,
    );
    checksum::seal(&mut sealed);
    match Message::parse(&sealed) {
        Some(Message::Relayed(mut relayed)) => {
            relayed.datagram = resealed(&relayed.datagram);
            Message::Relayed(relayed).padded_to(sealed.len())
        }
        _ => sealed,
    }
}
