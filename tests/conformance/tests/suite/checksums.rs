//! Every frame has right IP and UDP checksums, by a reader that is not ours.

use std::sync::mpsc;

use etherparse::{Ethernet2Slice, Ipv4Slice, UdpSlice};
use wiresum_collective::{Op, Protocol};
use wiresum_conformance::{Testbed, assert_calls};
use wiresum_lab::{Layout, Middlebox};
use wiresum_protocol::encoding::Type;
use wiresum_soak::checked::exact_calls;

/// So that sums are sent again.
const LOSS: f64 = 0.03;

/// Returns the sender's MAC address. A UDP checksum of zero is never the one that is worked out.
#[track_caller]
fn assert_checksums(frame: &[u8]) -> [u8; 6] {
    let ethernet = Ethernet2Slice::from_slice_without_fcs(frame).unwrap();
    let ip = Ipv4Slice::from_slice(ethernet.payload_slice()).unwrap();
    let udp = UdpSlice::from_slice(ip.payload().payload).unwrap();
    let header = ip.header().to_header();
    let right = udp.to_header().calc_checksum_ipv4(&header, udp.payload());
    assert_eq!(
        (header.header_checksum, udp.checksum()),
        (header.calc_header_checksum(), right.unwrap()),
        "{frame:02x?}"
    );
    ethernet.source()
}

fn assert_all_frames_of_a_job(testbed: Testbed) {
    let (network, (sender, frames)) = (testbed.network(), mpsc::channel());
    let mut rng = fastrand::Rng::with_seed(1);
    let copy = move |frame: &mut [u8]| sender.send(frame.to_vec()).is_ok() && rng.f64() >= LOSS;
    let middlebox = Middlebox::install(network, copy).unwrap();
    testbed.run(|group| {
        for (root, len) in [(0, 5), (1, 3001), (2, 40_001)] {
            assert_calls(group, exact_calls(Op::Sum, Type::U8, root, len, 4), 0);
        }
    });
    drop(middlebox);
    let senders = Vec::from_iter(frames.iter().map(|frame| assert_checksums(&frame)));
    for host in network.workers().iter().chain([network.switch()]) {
        let count = senders.iter().filter(|&&mac| mac == host.mac()).count();
        assert!(count > 100, "{count} frames from {}", host.address());
    }
}

#[test]
fn every_frame_of_every_engine_transport_and_protocol_has_right_checksums() {
    let mut layout = Layout::new(4);
    layout.single_nic = true;
    [Protocol::Native, Protocol::Roce, Protocol::SwitchMl]
        .into_iter()
        .flat_map(|protocol| Testbed::each_on_with(protocol, &layout))
        .chain(Testbed::each_stack(&layout))
        .for_each(assert_all_frames_of_a_job);
}
