//! Ethernet frames, plain and RoCEv2, against `etherparse` and a second ICRC.

use std::net::SocketAddrV4;

use etherparse::{Ethernet2Header, Ipv4Header, UdpHeader};
use wiresum_protocol::wire::frame::{Flow, HEADERS_LEN, Station, Vlan};
use wiresum_protocol::wire::roce::{self, Connection};

use crate::Target;

pub const FRAME: Target = Target {
    name: "frame",
    run,
    seeds,
};

const TRANSPORT_HEADER: usize = 12;

fn run(frame: &[u8]) -> bool {
    let Some((flow, datagram)) = Flow::parse(frame) else {
        return false;
    };
    // With its tag taken out, a frame must read the same but for its VLAN.
    let (vlan, rest) = Vlan::split(frame);
    let frame = &[&frame[..12], &rest[12..]].concat()[..];
    assert_eq!(flow.vlan, vlan);
    let flow = Flow {
        vlan: Vlan::NONE,
        ..flow
    };
    assert_eq!(read_by_etherparse(frame), (flow, datagram));
    let written = [&flow.headers(datagram)[..], datagram].concat();
    assert_eq!(Flow::parse(&written), Some((flow, datagram)));
    let (ip, _) = Ipv4Header::from_slice(&written[Ethernet2Header::LEN..]).unwrap();
    assert_eq!(ip.header_checksum, ip.calc_header_checksum());

    let whole = &frame[..HEADERS_LEN + datagram.len()];
    let mended = with_right_crc(whole);
    assert!(read_roce(whole).is_none() || whole == mended);
    let Some((queue_pair, message)) = read_roce(&mended) else {
        return false;
    };
    let written = write_roce(flow, queue_pair, message);
    assert_eq!(read_roce(&written), Some((queue_pair, message)));
    assert_eq!(written, with_right_crc(&written));
    true
}

fn read_by_etherparse(frame: &[u8]) -> (Flow, &[u8]) {
    let (ethernet, rest) = Ethernet2Header::from_slice(frame).unwrap();
    let (ip, rest) = Ipv4Header::from_slice(rest).unwrap();
    let (udp, rest) = UdpHeader::from_slice(rest).unwrap();
    assert!(!ip.is_fragmenting_payload());
    let station = |mac, ip: [u8; 4], port| Station {
        mac,
        address: SocketAddrV4::new(ip.into(), port),
    };
    let flow = Flow {
        vlan: Vlan::NONE,
        source: station(ethernet.source, ip.source, udp.source_port),
        destination: station(ethernet.destination, ip.destination, udp.destination_port),
    };
    (flow, &rest[..usize::from(udp.length) - UdpHeader::LEN])
}

fn read_roce(frame: &[u8]) -> Option<(u32, &[u8])> {
    let (_, datagram) = Flow::parse(frame)?;
    roce::parse(frame, datagram)
}

fn write_roce(flow: Flow, queue_pair: u32, message: &[u8]) -> Vec<u8> {
    let mut frame = vec![0xaa; roce::frame_len(message.len())];
    let fill = |out: &mut [u8]| out.copy_from_slice(message);
    Connection::new(flow, queue_pair).write(1, message.len(), &mut frame, fill);
    frame
}

fn with_right_crc(frame: &[u8]) -> Vec<u8> {
    if frame.len() < HEADERS_LEN + TRANSPORT_HEADER + 4 {
        return frame.to_vec();
    }
    let covered = &frame[..frame.len() - 4];
    let mut masked = covered.to_vec();
    // The link header, ToS, TTL, both checksums, and the congestion marks.
    for at in (6..14).chain([15, 22, 24, 25, 40, 41, 46]) {
        masked[at] = 0xff;
    }
    [covered, &crc32fast::hash(&masked[6..]).to_le_bytes()].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let station = |last| Station {
        mac: [2, 0, 0, 0, 0, last],
        address: SocketAddrV4::new([192, 0, 2, last].into(), 9471),
    };
    let flow = Flow {
        vlan: Vlan::NONE,
        source: station(1),
        destination: station(2),
    };
    Vec::from([0, 5, 64].map(|length| write_roce(flow, 2, &vec![7; length])))
}
