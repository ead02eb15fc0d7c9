//! Congestion marks, which a middlebox makes: every engine echoes them, and every transport heeds them.

use std::sync::mpsc;

use etherparse::Ipv4Header;
use wiresum_conformance::{PACKET_WORDS, Testbed, check_sum};
use wiresum_lab::{Layout, Middlebox};
use wiresum_protocol::MIN_WINDOW;
use wiresum_protocol::wire::data::{Flags, Header, Kind};
use wiresum_protocol::wire::ecn;
use wiresum_protocol::wire::frame::Flow;

const PACKETS: u64 = 2000;
const IP_HEADER: std::ops::Range<usize> = 14..34;

/// Returns the type of service that it had.
fn mark(frame: &mut [u8]) -> u8 {
    let header = &mut frame[IP_HEADER];
    let service = std::mem::replace(&mut header[1], 0b11);
    let checksum = Ipv4Header::from_slice(header)
        .unwrap()
        .0
        .calc_header_checksum();
    header[10..12].copy_from_slice(&checksum.to_be_bytes());
    service
}

/// Marks the packets of that kind from or to rank 0, and returns the headers of all.
fn headers_with_marks(testbed: &Testbed, marked: Kind) -> Vec<Header> {
    let (network, (sender, headers)) = (testbed.network(), mpsc::channel());
    let first = network.worker(0).address();
    let inspect = move |frame: &mut [u8]| {
        let parsed = Flow::parse(frame).and_then(|(flow, it)| Some((flow, Header::parse(it)?.0)));
        let Some((flow, header)) = parsed else {
            return true;
        };
        let is_firsts = [flow.source, flow.destination]
            .iter()
            .any(|it| *it.address.ip() == first);
        let service = (header.kind == marked && is_firsts).then(|| mark(frame));
        sender.send((header, service)).is_ok()
    };
    let middlebox = Middlebox::install(network, inspect).unwrap();
    testbed.run(|group| check_sum(group, PACKETS as usize * PACKET_WORDS, 0).unwrap());
    drop(middlebox);
    let checked = headers.iter().map(|(header, service)| {
        assert!(service.is_none_or(|it| it == ecn::CAPABLE), "{header:?}");
        header
    });
    checked.collect()
}

/// The most that `rank` had in flight, in the second half of the call.
fn most_in_flight(headers: &[Header], rank: u16) -> u64 {
    let (mut summed, mut most) = (0, 0);
    for header in headers {
        match header.kind {
            Kind::Sum => summed = summed.max(header.seq.0),
            Kind::Contribution if header.rank.0 == rank && summed > PACKETS / 2 => {
                most = most.max(header.seq.0.saturating_sub(summed));
            }
            _ => {}
        }
    }
    most
}

#[test]
fn a_mark_on_the_way_up_slows_all_ranks_and_one_on_the_way_down_its_own() {
    let mut layout = Layout::new(2);
    layout.single_nic = true;
    let smallest = 1..=2 * u64::from(MIN_WINDOW);
    for mut testbed in Testbed::each_on(&layout) {
        testbed.channels = Some(1);
        let unmarked = |_| most_in_flight(&headers_with_marks(&testbed, Kind::Mismatch), 0);
        assert!((0..10).map(unmarked).any(|it| it > *smallest.end()));
        let headers = headers_with_marks(&testbed, Kind::Contribution);
        let sums = Vec::from_iter(headers.iter().filter(|it| it.kind == Kind::Sum));
        assert!(sums.len() as u64 >= PACKETS);
        assert!(sums.iter().all(|it| it.flags.contains(Flags::CONGESTED)));
        let after_echo = most_in_flight(&headers, 1);
        let after_mark = most_in_flight(&headers_with_marks(&testbed, Kind::Sum), 0);
        assert!(
            [after_echo, after_mark]
                .iter()
                .all(|it| smallest.contains(it)),
            "{after_echo}, {after_mark}"
        );
    }
}
