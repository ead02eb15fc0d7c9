//! On links that lose nothing, each rank gets each sum exactly once. Retransmission would hide a
//! copy that went astray, so these ranks never repeat a packet.

use wiresum_collective::Transport;
use wiresum_conformance::{PACKET_WORDS, RawRank, Testbed};
use wiresum_dataplane::Engine;
use wiresum_lab::Layout;
use wiresum_protocol::switch::Event;
use wiresum_protocol::wire::data::Kind;

const RANKS: usize = 4;
const JOBS: usize = 2;
const WINDOW: u64 = RawRank::WINDOW as u64;
const SUMS: u64 = 3000;

fn words(factor: u32, seq: u64) -> Vec<u8> {
    let count = [8, 100, 200, 300, PACKET_WORDS as u32][seq as usize % 5];
    (0..count)
        .flat_map(|i| factor.wrapping_mul(seq as u32 * 1000 + i).to_le_bytes())
        .collect()
}

/// In turn all ranks have a payload and want the sum, only one has one, and only one wants it.
fn duty(rank: usize, seq: u64) -> (bool, bool) {
    let is_root = seq as usize % RANKS == rank;
    (seq % 3 != 1 || is_root, seq % 3 != 2 || is_root)
}

fn exchange(raw: &RawRank, rank: usize) {
    let mut answered = vec![false; SUMS as usize];
    let mut next = 0;
    while answered.contains(&false) {
        while next < SUMS && (next < WINDOW || answered[(next - WINDOW) as usize]) {
            let (sends, receives) = duty(rank, next);
            let payload = Some(words(1 << rank, next)).filter(|_| sends);
            raw.send(next, &payload.unwrap_or_default(), !receives);
            next += 1;
        }
        let (kind, seq, sum) = raw.receive();
        let senders = (0..RANKS).filter(|&rank| duty(rank, seq).0);
        let expected = Some(words(senders.map(|rank| 1 << rank).sum(), seq));
        let expected = expected.filter(|_| duty(rank, seq).1).unwrap_or_default();
        assert_eq!((kind, sum), (Kind::Sum, expected));
        assert!(
            !std::mem::replace(&mut answered[seq as usize], true),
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
        let mut layout = Layout::new(JOBS * RANKS);
        (layout.single_nic, layout.queues) = (single_nic, 4);
        let mut testbed = Testbed::on_veth(&layout, engine, Transport::Udp);
        testbed.on_workers(|worker| {
            let (job, rank) = (format!("job {}", worker / RANKS), worker % RANKS);
            exchange(&RawRank::join(testbed.address(), &job, rank, RANKS), rank);
        });
        let counters = testbed.stop_switch();
        assert_eq!(counters.completed(), JOBS as u64 * SUMS);
        assert_eq!(
            counters[Event::Added],
            counters.completed() * (RANKS as u64 - 1)
        );
        assert_eq!(counters.dropped(), 0);
    }
}
