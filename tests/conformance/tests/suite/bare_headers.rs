//! A slot that a bare header finishes, packet by packet. On a veth the `xdp` engine has no room for
//! the sum in that frame, and fills each copy on its way out; see `ebpf/bpf/fan_out.h`.

use wiresum_collective::Transport;
use wiresum_conformance::{PAYLOAD, RawRank, Testbed};
use wiresum_dataplane::Engine;
use wiresum_lab::Layout;
use wiresum_protocol::wire::data::Kind;

const RANKS: usize = 4;
/// The first few fit a bare header's buffer.
const SIZES: [usize; 6] = [8, 64, 256, 512, 1024, PAYLOAD];

/// Each rank expects one exact series of replies, so a copy too many shows at the next step.
fn check_slot(ranks: &[RawRank], seq: u64, order: [usize; RANKS], size: usize, declining: u8) {
    let payload = Vec::from_iter((0..size).map(|i| (i as u64 * 7 + seq) as u8));
    let declines = |rank: usize| declining >> rank & 1 == 1;
    let send = |rank: usize| {
        let payload = if rank == order[0] { &payload[..] } else { &[] };
        ranks[rank].send(seq, payload, declines(rank));
    };
    let expect = |rank: usize, kind| {
        let is_bare = kind == Kind::Missing || declines(rank);
        let payload = if is_bare { &[] } else { &payload[..] };
        let context = format!("rank {rank} of {order:?}, with {declining:#06b} declining");
        assert_eq!(
            ranks[rank].receive(),
            (kind, seq, payload.to_vec()),
            "{context}"
        );
    };
    for &rank in &order[..RANKS - 1] {
        // The answer to a repeat shows that the rank's packet is in.
        [rank; 2].into_iter().for_each(send);
        expect(rank, Kind::Missing);
    }
    send(order[RANKS - 1]);
    (0..RANKS).for_each(|rank| expect(rank, Kind::Sum));
    for rank in order {
        send(rank);
        expect(rank, Kind::SumAgain);
    }
}

fn check_slots(testbed: &Testbed) {
    let join = |rank| RawRank::join(testbed.address_for(rank), "j", rank, RANKS);
    let (ranks, mut seq) = (testbed.on_workers(join), 0..);
    for order in [[0, 1, 2, 3], [3, 2, 1, 0], [1, 0, 3, 2], [2, 3, 0, 1]] {
        for size in SIZES {
            for declining in 0..1 << RANKS {
                check_slot(&ranks, seq.next().unwrap(), order, size, declining);
            }
        }
    }
}

#[test]
fn a_bare_header_brings_the_sum_to_those_who_want_it_on_one_interface_or_several() {
    for &engine in Engine::ALL.iter().filter(|_| wiresum_testkit::privileged()) {
        for single_nic in [true, false] {
            let mut layout = Layout::new(RANKS);
            layout.single_nic = single_nic;
            let mut testbed = Testbed::on_veth(&layout, engine, Transport::Udp);
            check_slots(&testbed);
            assert_eq!(testbed.stop_switch().dropped(), 0);
        }
    }
}

/// With one leaf, that has ranks 0 and 2, and the root has the others.
#[test]
fn a_bare_header_sends_a_leafs_part_upstream() {
    for &leaf in Engine::ALL.iter().filter(|_| wiresum_testkit::privileged()) {
        let layout = Layout::new(RANKS);
        check_slots(&Testbed::stacked(
            &layout,
            Engine::Xdp,
            &[leaf],
            Transport::Udp,
        ));
    }
}
