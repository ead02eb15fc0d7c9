//! Each collective moves only the bytes that it needs, by the counters of the links.

use std::fs;
use std::sync::Mutex;

use wiresum_collective::Op;
use wiresum_conformance::{PAYLOAD, Testbed, assert_calls, inside};
use wiresum_lab::{Host, Layout};
use wiresum_protocol::encoding::{Collective, Type};
use wiresum_protocol::wire::data::HEADER_LEN;
use wiresum_protocol::wire::frame::HEADERS_LEN;
use wiresum_soak::checked::exact_calls;

const RANKS: usize = 4;
const PACKETS: usize = 200;
const VECTOR: usize = PACKETS * PAYLOAD;
/// Each link carries a header for every packet, each way.
const HEADERS: usize = PACKETS * (HEADERS_LEN + HEADER_LEN);
/// For heartbeats, and a few repeats.
const SLACK: usize = VECTOR / 20;
/// A busy machine adds repeats and probes to some calls. It never takes a byte away.
const TRIES: usize = 20;

/// The bytes that it has sent and received.
fn link_bytes(host: &Host) -> [usize; 2] {
    let table = inside(Some(host), || {
        fs::read_to_string("/proc/thread-self/net/dev")
    })
    .unwrap();
    let line = table.lines().find_map(|it| it.trim().strip_prefix("eth0:"));
    let counts = Vec::from_iter(line.unwrap().split_whitespace());
    [8, 0].map(|column| counts[column].parse().unwrap())
}

/// The bytes that `rank` has to send, and to receive.
fn natural(collective: Collective, rank: usize) -> [usize; 2] {
    let only = |root| if rank == root { VECTOR } else { 0 };
    match collective {
        Collective::Reduce { root, .. } => [VECTOR, only(root)],
        Collective::ReduceScatter(_) => [VECTOR, VECTOR / RANKS],
        Collective::Broadcast { root } => [only(root), VECTOR],
        Collective::AllGather => [VECTOR / RANKS, VECTOR],
        _ => [VECTOR, VECTOR],
    }
}

/// The same for the root switch, to which this many ranks and leaves send.
fn natural_at_switch(collective: Collective, children: usize) -> [usize; 2] {
    match collective {
        Collective::Reduce { .. } | Collective::ReduceScatter(_) => [VECTOR, children * VECTOR],
        Collective::Broadcast { .. } | Collective::AllGather => [children * VECTOR, VECTOR],
        _ => [children * VECTOR; 2],
    }
}

fn assert_natural_traffic(testbed: &Testbed, children: usize, op: Op, element: Type) {
    let network = testbed.network();
    let hosts = Vec::from_iter(network.workers()[..RANKS].iter().chain([network.switch()]));
    let read = || Vec::from_iter(hosts.iter().flat_map(|host| link_bytes(host)));
    let join = |rank| Mutex::new(testbed.join(&testbed.config("j", rank, RANKS)).unwrap());
    let groups = testbed.on_workers(join);
    for call in exact_calls(op, element, 3, VECTOR / element.width(), RANKS) {
        let at_ranks = (0..RANKS).flat_map(|rank| natural(call.collective, rank));
        let at_switch = natural_at_switch(call.collective, children);
        let bounds = Vec::from_iter(
            (at_ranks.map(|bytes| (bytes, 1)))
                .chain(at_switch.map(|bytes| (bytes, children)))
                .map(|(bytes, links)| bytes..bytes + links * (HEADERS + SLACK)),
        );
        let mut least = vec![usize::MAX; bounds.len()];
        let is_natural = (0..TRIES).any(|_| {
            let before = read();
            testbed.on_workers(|rank| assert_calls(&mut groups[rank].lock().unwrap(), [call], 0));
            for ((least, after), before) in least.iter_mut().zip(read()).zip(before) {
                *least = (after - before).min(*least);
            }
            bounds
                .iter()
                .zip(&least)
                .all(|(bound, bytes)| bound.contains(bytes))
        });
        assert!(is_natural, "{call} moved {least:?}, not {bounds:?}");
    }
}

fn layout() -> Layout {
    let mut layout = Layout::new(RANKS);
    layout.single_nic = true;
    layout
}

#[test]
fn every_collective_has_its_natural_traffic_with_floats_too() {
    for testbed in Testbed::each_on(&layout()) {
        for element in [Type::F64, Type::BF16] {
            assert_natural_traffic(&testbed, RANKS, Op::Sum, element);
        }
    }
}

/// Float sums and products go by lanes there.
#[test]
fn stacked_switches_keep_that_traffic_for_integers_and_for_a_float_maximum() {
    for testbed in Testbed::each_stack(&layout()) {
        for (op, element) in [(Op::Sum, Type::I64), (Op::Max, Type::F32)] {
            assert_natural_traffic(&testbed, 3, op, element);
        }
    }
}
