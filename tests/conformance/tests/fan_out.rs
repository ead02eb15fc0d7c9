//! On links that lose nothing, each rank gets each sum exactly once. Retransmission would hide a
//! copy that went astray, so these ranks speak the protocol by hand and never repeat a packet.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use wiresum_collective::Transport;
use wiresum_conformance::{PACKET_WORDS, PAYLOAD, Testbed};
use wiresum_dataplane::Engine;
use wiresum_lab::Layout;
use wiresum_protocol::client::{Handshake, JoinRequest, Membership, NativeHandshake};
use wiresum_protocol::switch::Event;
use wiresum_protocol::wire::data::{Header, Kind};
use wiresum_protocol::{JobIdentity, JobParams, Nonce, Rank, Seq};

const RANKS: u16 = 4;
const JOBS: usize = 2;
const WINDOW: u64 = 4;
const SUMS: u64 = 3000;

fn join(socket: &UdpSocket, worker: usize) -> Membership {
    let request = JoinRequest {
        identity: JobIdentity::named(&format!("job {}", worker / usize::from(RANKS))),
        rank: Rank(worker as u16 % RANKS),
        offer: JobParams {
            ranks: RANKS,
            window: WINDOW as u16,
            payload: PAYLOAD as u16,
        },
        timeout: Duration::from_secs(300),
        mtu: 1500,
        nonce: Nonce(worker as u64),
        key: None,
    };
    let start = Instant::now();
    let mut handshake = NativeHandshake::new(start.elapsed(), request);
    let mut buffer = [0; 2000];
    socket
        .set_read_timeout(Some(Duration::from_millis(5)))
        .unwrap();
    loop {
        let mut out = Vec::new();
        if let Some(outcome) = handshake.poll(start.elapsed(), &mut out) {
            return outcome.unwrap();
        }
        out.iter()
            .for_each(|datagram| assert!(socket.send(datagram).is_ok()));
        if let Ok(len) = socket.recv(&mut buffer) {
            handshake.handle(start.elapsed(), &buffer[..len]);
        }
    }
}

fn words(factor: u32, seq: u64) -> Vec<u8> {
    let count = [8, PACKET_WORDS as u32][seq as usize % 2];
    (0..count)
        .flat_map(|i| factor.wrapping_mul(seq as u32 * 1000 + i).to_le_bytes())
        .collect()
}

fn exchange(socket: &UdpSocket, member: &Membership) {
    let (job, rank) = (member.job, member.rank);
    let mut answered = vec![false; SUMS as usize];
    let mut next = 0;
    let mut buffer = [0; 2000];
    socket
        .set_read_timeout(Some(Duration::from_secs(20)))
        .unwrap();
    while answered.contains(&false) {
        while next < SUMS && (next < WINDOW || answered[(next - WINDOW) as usize]) {
            let header = Header::new(Kind::Contribution, job, rank, Seq(next), next);
            socket
                .send(&header.with_payload(&words(1 << rank.0, next)))
                .unwrap();
            next += 1;
        }
        let len = socket.recv(&mut buffer).expect("a copy of a sum was lost");
        let Some((header, sum)) =
            Header::parse(&buffer[..len]).filter(|(header, _)| header.kind != Kind::Echo)
        else {
            continue;
        };
        assert_eq!((header.kind, header.job), (Kind::Sum, job));
        assert_eq!(sum, words((1 << RANKS) - 1, header.seq.0));
        assert!(
            !std::mem::replace(&mut answered[header.seq.0 as usize], true),
            "a sum came twice"
        );
    }
}

#[test]
fn two_jobs_on_several_queues_and_cpus_get_each_sum_exactly_once() {
    if !wiresum_testkit::privileged() {
        return;
    }
    for (engine, single_nic) in [
        (Engine::Xdp, true),
        (Engine::Xdp, false),
        (Engine::AfXdp, true),
        (Engine::AfXdp, false),
        (Engine::Udp, true),
    ] {
        let mut layout = Layout::new(JOBS * usize::from(RANKS));
        (layout.single_nic, layout.queues) = (single_nic, 4);
        let mut testbed = Testbed::on_veth(&layout, engine, Transport::Udp);
        testbed.on_workers(|worker| {
            let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
            socket.connect(testbed.address()).unwrap();
            exchange(&socket, &join(&socket, worker));
        });
        let counters = testbed.stop_switch();
        assert_eq!(counters.completed(), JOBS as u64 * SUMS);
        assert_eq!(
            counters[Event::Added],
            counters.completed() * u64::from(RANKS - 1)
        );
        assert_eq!(counters.dropped(), 0);
    }
}
