//! Holds the C programs for SwitchML to the Rust rule: both get the same packets, and must answer
//! and count alike.

use std::net::{Ipv4Addr, SocketAddrV4};

use wiresum_ebpf::{SwitchMlProgram, Verdict};
use wiresum_protocol::switch::{Aggregator, Dataplane, Event, JobSpec};
use wiresum_protocol::switchml::packet::{Header, Size};
use wiresum_protocol::wire::frame::{Flow, HEADERS_LEN, Station, Vlan};
use wiresum_protocol::wire::is_control;
use wiresum_protocol::{JobId, JobKey, JobParams, Peer, Protocol};

const SWITCH: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 254), 48864);

fn flow(worker: u8, port: u16) -> Flow {
    let address = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, worker + 1), port);
    Flow {
        vlan: Vlan::NONE,
        source: Station {
            mac: [2, 0, 0, 0, 1, worker],
            address,
        },
        destination: Station {
            mac: [2, 0, 0, 0, 2, 0],
            address: SWITCH,
        },
    }
}

/// Most are well-formed, and come in any order at all, so slots reach their corrupt states too.
fn datagram(random: &mut fastrand::Rng) -> Vec<u8> {
    let header = Header {
        size: if random.bool() {
            Size::Small
        } else {
            Size::Large
        },
        call: random.u8(..),
        id: random.u32(..),
        slot: [0, 1, 8191, 8191, 8192][random.usize(..5)],
        set: random.u8(..8) == 0,
        exponents: [random.i8(..), random.i8(..)],
    };
    let mut datagram = vec![0; 10 + header.size.bytes()];
    random.fill(&mut datagram);
    datagram[..10].copy_from_slice(&header.to_bytes());
    match random.u8(..30) {
        0 => datagram[0] = random.u8(..),
        1 => datagram.resize(random.usize(..1100), 0),
        _ => {}
    }
    datagram
}

fn compare(kernel: &mut SwitchMlProgram, rust: &mut Aggregator, flow: Flow, datagram: &[u8]) {
    let mut frame = [&flow.headers(datagram)[..], datagram].concat();
    // SwitchML's own clients leave both checksums wrong.
    frame[24..26].fill(0);
    frame[40..42].fill(0x5a);
    let verdict = kernel.try_frame(&frame).unwrap();
    if is_control(datagram) {
        return assert_eq!(verdict, Verdict::PassToKernel(frame));
    }
    let (completed, mut replies) = (rust.counters().completed(), Vec::new());
    rust.handle(Peer::of_frame(0, &flow), datagram, &mut replies);
    match (verdict, replies.first()) {
        (Verdict::Drop, None) => {}
        (Verdict::Send(frame), Some((_, reply))) => {
            assert_eq!(&frame[HEADERS_LEN..], reply);
            // The copies of a sum are addressed later.
            if rust.counters().completed() == completed {
                assert_eq!(frame[..HEADERS_LEN], flow.reversed().headers(reply));
            }
        }
        (verdict, reply) => panic!("C gives {verdict:?}, and Rust {reply:?}"),
    }
}

#[test]
fn the_c_program_answers_and_counts_as_the_rust_rule_does() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut kernel = SwitchMlProgram::load(&[*SWITCH.ip()], SWITCH.port()).unwrap();
    let mut rust = Aggregator::with_protocol(Protocol::SwitchMl, kernel.limits());
    let mut random = fastrand::Rng::with_seed(1);
    for ranks in [1, 2, 3, 32] {
        compare(
            &mut kernel,
            &mut rust,
            flow(0, 4000),
            &datagram(&mut random),
        );
        let peers = (0..ranks)
            .map(|rank| Peer::of_frame(0, &flow(rank, 0)))
            .collect();
        let params = JobParams {
            ranks: ranks.into(),
            channels: 1,
            window: 1,
            payload: 1024,
        };
        let job = JobSpec::new(JobKey::default(), params, peers, None);
        for plane in [&mut kernel as &mut dyn Dataplane, &mut rust] {
            plane.install(&job).unwrap();
        }
        for _ in 0..8000 {
            let flow = flow(random.u8(..=ranks), random.u16(4000..4004));
            compare(&mut kernel, &mut rust, flow, &datagram(&mut random));
        }
        assert_eq!(kernel.counters(), rust.counters());
        let [ours, theirs] = [rust.progress(JobId(0)), kernel.progress(JobId(0))];
        assert_eq!(
            (ours.completed, ours.missing),
            (theirs.completed, theirs.missing)
        );
        assert!(ours.completed > 0);
        kernel.remove(JobId(0));
        rust.remove(JobId(0));
    }
    for event in [
        Event::Added,
        Event::SentAgain,
        Event::DroppedEarly,
        Event::DroppedMalformed,
        Event::DroppedWrongRank,
    ] {
        assert!(rust.counters()[event] > 100, "{event:?}");
    }
}
