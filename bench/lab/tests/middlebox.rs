//! What a middlebox sees of a socket's traffic, and what a socket gets from a bit flipper.

mod common;

use std::net::UdpSocket;
use std::sync::mpsc;
use std::time::Duration;

use wiresum_lab::{BitFlipper, Checksums, Damage, Host, Layout, Middlebox, Network};
use wiresum_protocol::wire::frame::{Flow, HEADERS_LEN};
use wiresum_testkit::privileged;

const PATIENCE: Duration = Duration::from_secs(20);
const DATAGRAM: [u8; 200] = [7; 200];

/// A worker's socket, which is connected to the switch's.
fn sockets() -> (Network, UdpSocket, UdpSocket) {
    let mut layout = Layout::new(1);
    layout.single_nic = true;
    let network = Network::build(&layout).unwrap();
    let bind = |host: &Host| host.run(|| UdpSocket::bind((host.address(), 7000)));
    let [from, to] = [network.worker(0), network.switch()].map(|it| bind(it).unwrap().unwrap());
    from.connect(to.local_addr().unwrap()).unwrap();
    to.set_read_timeout(Some(PATIENCE)).unwrap();
    (network, from, to)
}

#[test]
fn a_batch_comes_as_the_frames_of_a_wire_and_passes_by_once_the_middlebox_is_gone() {
    if !privileged() {
        return;
    }
    let (network, from, to) = sockets();
    let (sender, frames) = mpsc::channel();
    let middlebox = Middlebox::install(&network, move |frame| {
        sender.send(frame.to_vec()).unwrap();
        false
    });
    let middlebox = middlebox.unwrap();
    common::send_in_segments(&from, DATAGRAM.len() as i32);
    from.send(&DATAGRAM.repeat(5)).unwrap();
    for _ in 0..5 {
        let frame = frames.recv_timeout(PATIENCE).unwrap();
        let (flow, datagram) = Flow::parse(&frame).unwrap();
        assert_eq!(datagram, DATAGRAM);
        let udp = HEADERS_LEN - 8..HEADERS_LEN;
        assert_eq!(frame[udp.clone()], flow.headers(datagram)[udp]);
    }
    drop(middlebox);
    from.send(b"after").unwrap();
    assert_eq!(to.recv(&mut [0; 300]).unwrap(), 5);
}

#[test]
fn damage_reaches_a_socket_only_if_the_checksums_are_recomputed() {
    if !privileged() {
        return;
    }
    for checksums in [Checksums::Left, Checksums::Recomputed] {
        let (network, from, to) = sockets();
        let damage = Damage {
            seed: 1,
            probability: 0.5,
            checksums,
        };
        let flipper = BitFlipper::install(&network, damage).unwrap();
        (0..60).for_each(|_| _ = from.send(&DATAGRAM).unwrap());
        // The middlebox keeps the order, and half of these pass it.
        (0..20).for_each(|_| _ = from.send(b"over").unwrap());
        let (mut buffer, mut intact, mut damaged) = ([0; 300], 0, 0);
        while let len @ 5.. = to.recv(&mut buffer).unwrap() {
            match buffer[..len] == DATAGRAM {
                true => intact += 1,
                false => damaged += 1,
            }
        }
        assert!(intact >= 20 && flipper.counts().frames >= 20);
        assert_eq!(damaged > 0, checksums == Checksums::Recomputed);
    }
}
