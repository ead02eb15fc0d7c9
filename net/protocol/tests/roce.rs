//! The RoCEv2 frame, against one that scapy built from the same fields.

use wiresum_protocol::wire::frame::Flow;
use wiresum_protocol::wire::roce::{self, Connection};

/// Ethernet, IPv4, UDP, the transport header, then "hello", its padding and the ICRC.
const FRAME: &[u8] = b"\
    \x02\x00\x00\x00\x00\x01\x02\x00\x00\x00\x00\x02\x08\x00\
    \x45\x00\x00\x34\x00\x00\x40\x00\x40\x11\x26\xb7\x0a\x00\x00\x02\x0a\x00\x00\x01\
    \xd2\x34\x12\xb7\x00\x20\x03\xef\
    \x24\x70\xff\xff\x00\x00\x12\x34\x00\xab\xcd\xef\
    \x68\x65\x6c\x6c\x6f\x00\x00\x00\xec\x07\xcd\xb7";

fn parse(frame: &[u8]) -> Option<(u16, &[u8])> {
    let (flow, datagram) = Flow::parse(frame)?;
    let (sender, message) = roce::parse(frame, &flow, datagram)?;
    Some((sender.address.port(), message))
}

#[test]
fn a_frame_is_written_and_read_as_scapy_has_it() {
    let (flow, _) = Flow::parse(FRAME).unwrap();
    let mut frame = vec![0xee; roce::frame_len(5)];
    Connection::new(flow, 0x1234).write(0x77ab_cdef, 5, &mut frame, |message| {
        message.copy_from_slice(b"hello");
    });
    assert_eq!(frame, FRAME);
    assert_eq!(parse(FRAME), Some((0x1234, &b"hello"[..])));
}

#[test]
fn only_what_a_router_may_change_can_change() {
    // The MAC addresses, ToS, TTL, both checksums, and the congestion marks.
    let variant = |at| matches!(at, 0..12 | 15 | 22 | 24 | 25 | 40 | 41 | 46);
    for (at, bit) in (0..FRAME.len()).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
        let mut frame = FRAME.to_vec();
        frame[at] ^= 1 << bit;
        assert_eq!(parse(&frame).is_some(), variant(at), "byte {at}, bit {bit}");
    }
    assert!((0..FRAME.len()).all(|len| parse(&FRAME[..len]).is_none()));
}

#[test]
fn a_message_fits_the_roce_mtu_of_its_link() {
    let mtus = [576, 1119, 1120, 1500, 3000, 9000];
    let messages = mtus.map(|mtu| roce::payload_for_mtu(mtu) + 40);
    assert_eq!(messages, [256, 512, 1024, 1024, 2048, 4096]);
}
