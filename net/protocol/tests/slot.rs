//! Each row of the slot rule, and the packets that the aggregator makes of it.

mod common;

use common::{ABOVE, JOB, LIMITS, contribution, params, peer, running_job, words};
use wiresum_protocol::encoding::{Op, Reduction, Type};
use wiresum_protocol::slot::{Action, Contribution, Slot};
use wiresum_protocol::switch::{Aggregator, Dataplane, Event, JobSpec, Uplink};
use wiresum_protocol::wire::data::{Flags, Header, Kind};
use wiresum_protocol::{
    CallHash, Channel, JobId, JobKey, JobParams, Peer, Rank, RankSet, Seq, Token,
};

/// Slot 1 of 8.
struct TestSlot(Slot, JobParams);

impl TestSlot {
    fn new(ranks: u16) -> TestSlot {
        TestSlot(Slot::new(1, params(ranks)), params(ranks))
    }

    fn send_call(&mut self, rank: u16, seq: u64, call: u64, payload: &[u8]) -> Action {
        let packet = Contribution {
            rank: Rank(rank),
            seq: Seq(seq),
            call: CallHash(call),
            reduction: Reduction::WORD_SUM,
            flags: Flags::empty(),
            payload,
        };
        self.0.apply(self.1, packet)
    }

    fn send(&mut self, rank: u16, seq: u64, word: u32) -> Action {
        self.send_call(rank, seq, 7, &words(word))
    }
}

#[test]
fn new_ranks_are_added_and_the_last_sends_the_sum_to_all() {
    for ranks in [1, 2, 64] {
        let mut slot = TestSlot::new(ranks);
        assert!((1..ranks).all(|rank| slot.send(rank, 1, 300) == Action::Wait));
        assert_eq!(slot.send(0, 1, 300), Action::SendToAll);
        assert_eq!(slot.0.sum(), words(300 * u32::from(ranks)));
    }
}

#[test]
fn words_wrap_and_do_not_carry_into_each_other() {
    let mut slot = TestSlot::new(2);
    slot.send(0, 1, u32::MAX);
    slot.send(1, 1, 3);
    assert_eq!(slot.0.sum(), words(2));
}

#[test]
fn a_repeat_is_not_added_and_learns_who_is_missing_or_the_sum() {
    let mut slot = TestSlot::new(3);
    slot.send(1, 1, 10);
    assert_eq!(slot.send(1, 1, 10), Action::ReportMissing(RankSet(0b101)));
    slot.send(0, 1, 20);
    slot.send(2, 1, 30);
    assert_eq!(slot.send(1, 1, 10), Action::SendAgain);
    assert_eq!(slot.0.sum(), words(60));
}

#[test]
fn a_done_slot_starts_afresh_and_a_late_duplicate_is_not_added_twice() {
    let mut slot = TestSlot::new(2);
    slot.send(0, 1, 10);
    slot.send(1, 1, 20);
    assert_eq!(slot.send_call(1, 9, 8, &[1; 64]), Action::Wait);
    assert_eq!(slot.send(0, 1, 10), Action::DropStale);
    assert_eq!(slot.send_call(0, 9, 8, &[2; 64]), Action::SendToAll);
    assert_eq!(slot.0.sum(), [3; 64]);
}

#[test]
fn a_packet_ahead_of_the_window_changes_nothing() {
    let mut slot = TestSlot::new(2);
    // The slot is empty, filling, and done.
    for (rank, early) in [(0, 9), (1, 9), (1, 17), (1, u64::MAX - 6)] {
        let before = slot.0.clone();
        assert_eq!(slot.send(1, early, 5), Action::DropEarly);
        assert_eq!(slot.0, before);
        slot.send(rank, 1, 1);
    }
}

#[test]
fn another_call_or_length_poisons_the_slot_for_every_later_packet() {
    for (call, len) in [(8, 32), (7, 64), (8, 0)] {
        let (mut slot, mismatch) = (TestSlot::new(3), Action::ReportMismatch(Seq(1)));
        slot.send(0, 1, 10);
        assert_eq!(slot.send_call(1, 1, call, &vec![0; len]), mismatch);
        for (rank, seq) in [(0, 1), (1, 1), (2, 1), (2, 9)] {
            assert_eq!(slot.send(rank, seq, 10), mismatch);
        }
    }
}

#[test]
fn a_repeat_that_differs_is_dropped_and_does_no_harm() {
    let mut slot = TestSlot::new(2);
    slot.send(0, 1, 10);
    assert_eq!(slot.send_call(0, 1, 8, &words(10)), Action::DropConflict);
    assert_eq!(slot.send(1, 1, 20), Action::SendToAll);
    assert_eq!(slot.send_call(0, 1, 7, &[0; 8]), Action::DropConflict);
}

#[test]
fn floats_are_added_in_rank_order_whatever_the_order_of_arrival() {
    let reduction = Reduction::new(Op::Sum, Type::F64).unwrap();
    // Every other order gives 0, 1 or 2.
    let numbers = [1e30, 1.0, -1e30, 0.5].map(f64::to_le_bytes);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut slot = TestSlot::new(4);
    for lap in 0..100 {
        let mut order = [0, 1, 2, 3];
        rng.shuffle(&mut order);
        let actions = order.map(|rank: u16| {
            let packet = Contribution {
                rank: Rank(rank),
                seq: Seq(1 + 8 * lap),
                call: CallHash(7),
                reduction,
                flags: Flags::empty(),
                payload: &numbers[usize::from(rank)],
            };
            slot.0.apply(slot.1, packet)
        });
        assert_eq!(actions[2..], [Action::Wait, Action::SendToAll]);
        assert_eq!(slot.0.sum(), 0.5_f64.to_le_bytes(), "{order:?}");
    }
}

#[test]
fn a_bare_header_adds_nothing_and_a_rank_that_declines_gets_one_back() {
    let (mut aggregator, members) = running_job(params(3));
    let mut send = |rank, payload: &[u8]| {
        let (mut header, mut out) = (contribution(members[0].job, rank, 0), Vec::new());
        header.flags.set(Flags::DECLINES, rank == 1);
        header.reduction = Reduction::new(Op::Min, Type::U32).unwrap();
        aggregator.handle(peer(rank), &header.with_payload(payload), &mut out);
        let read =
            |(to, it): &(Peer, Vec<u8>)| (to.remote.port(), Header::parse(it).unwrap().1.to_vec());
        Vec::from_iter(out.iter().map(read))
    };
    assert_eq!([send(0, &[]), send(1, &words(5))], [[], []]);
    assert_eq!(send(2, &[]), [(0, words(5)), (2, words(5)), (1, vec![])]);
    assert_eq!(send(0, &[]), [(0, words(5))]);
    assert_eq!(send(1, &words(5)), [(1, vec![])]);
}

#[test]
fn a_packet_with_any_bit_flipped_is_counted_and_changes_no_slot() {
    let (mut aggregator, members) = running_job(params(1));
    let (good, mut out) = (
        contribution(members[0].job, 0, 0).with_payload(&words(4)),
        Vec::new(),
    );
    // With another first byte it is not ours, and with another second it is for the control plane.
    let bits = 16..8 * good.len();
    for bit in bits.clone() {
        let mut damaged = good.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        aggregator.handle(peer(0), &damaged, &mut out);
    }
    let counters = aggregator.counters();
    assert_eq!(
        [counters[Event::DroppedDamaged], counters.dropped()],
        [bits.len() as u64; 2]
    );
    aggregator.handle(peer(0), &good, &mut out);
    assert_eq!(
        (out.len(), Header::parse(&out[0].1).unwrap().1),
        (1, &words(4)[..])
    );
}

#[test]
fn each_action_becomes_its_packets() {
    let (mut aggregator, members) = running_job(params(2));
    let packet = |rank, seq| contribution(members[0].job, rank, seq);
    let mut send = |header: Header| {
        let mut out = Vec::new();
        aggregator.handle(
            peer(header.rank.0),
            &header.with_payload(&words(4)),
            &mut out,
        );
        out
    };
    let with = |header, kind, detail| Header {
        kind,
        detail,
        ..header
    };
    assert_eq!(send(packet(0, 0)), []);
    let missing = with(packet(0, 0), Kind::Missing, 0b10).with_payload(&[]);
    assert_eq!(send(packet(0, 0)), [(peer(0), missing)]);
    let sum = with(packet(1, 0), Kind::Sum, 7).with_payload(&words(8));
    assert_eq!(send(packet(1, 0)), [(peer(0), sum.clone()), (peer(1), sum)]);
    let again = with(packet(0, 0), Kind::SumAgain, 7).with_payload(&words(8));
    assert_eq!(send(packet(0, 0)), [(peer(0), again)]);
    send(packet(0, 1));
    let mismatch = with(packet(1, 1), Kind::Mismatch, 0).with_payload(&[]);
    assert_eq!(
        send(with(packet(1, 1), Kind::Contribution, 8)),
        [(peer(1), mismatch)]
    );
    let echo = with(packet(1, 5), Kind::Echo, 9).with_payload(&words(4));
    assert_eq!(send(with(packet(1, 5), Kind::Probe, 9)), [(peer(1), echo)]);
}

#[test]
#[rustfmt::skip]
fn bad_packets_get_no_reply_and_are_counted_by_reason() {
    let job = running_job(params(2)).1[0].job;
    let good = contribution(job, 0, 0);
    let cases = [
        (good, 31, Event::DroppedMalformed),
        (Header { kind: Kind::Sum, ..good }, 32, Event::DroppedMalformed),
        (Header { channel: Channel(1), ..good }, 32, Event::DroppedMalformed),
        (good, 96, Event::DroppedOversized),
        (Header { kind: Kind::Probe, ..good }, 1472, Event::DroppedOversized),
        (contribution(JobKey { token: Token(1), ..job }, 0, 0), 32, Event::DroppedWrongToken),
        (contribution(JobKey { id: JobId(4), ..job }, 0, 0), 32, Event::DroppedWrongToken),
        (contribution(JobKey { id: JobId(255), ..job }, 0, 0), 32, Event::DroppedWrongToken),
        (contribution(job, 2, 0), 32, Event::DroppedWrongRank),
        (contribution(job, 64, 0), 32, Event::DroppedWrongRank),
        (contribution(job, 0, 8), 32, Event::DroppedEarly),
    ];
    for (header, len, event) in cases {
        let (mut aggregator, mut out) = (running_job(params(2)).0, Vec::new());
        aggregator.handle(peer(0), &header.with_payload(&vec![0; len]), &mut out);
        let counters = aggregator.counters();
        assert_eq!((out.len(), counters[event], counters.dropped()), (0, 1, 1), "{event:?}");
    }
}

/// A leaf with two ranks, which has local rank 5 upstream.
struct Leaf(Aggregator);

impl Leaf {
    const JOB: JobKey = JobKey {
        id: JobId(3),
        ..JOB
    };

    /// Its slot 0 is full, and waits.
    fn waiting() -> Leaf {
        let uplink = Some(Uplink {
            peer: peer(ABOVE),
            local_rank: Rank(5),
        });
        let mut leaf = Leaf(Aggregator::new(LIMITS));
        leaf.0
            .install(&JobSpec::new(
                Leaf::JOB,
                params(9),
                vec![peer(0), peer(1)],
                uplink,
            ))
            .unwrap();
        assert_eq!(leaf.send(Kind::Contribution, 0, 0, &words(4)), []);
        assert_eq!(
            leaf.send(Kind::Contribution, 1, 0, &words(4)),
            [Leaf::forwarded()]
        );
        leaf
    }

    fn forwarded() -> (u16, Kind, u16, Vec<u8>) {
        (ABOVE, Kind::Contribution, 5, words(8))
    }

    /// The port, kind, rank and payload of each packet that the leaf sends in turn.
    fn send(
        &mut self,
        kind: Kind,
        rank: u16,
        seq: u64,
        payload: &[u8],
    ) -> Vec<(u16, Kind, u16, Vec<u8>)> {
        let (header, mut out) = (
            Header {
                kind,
                ..contribution(Leaf::JOB, rank, seq)
            },
            Vec::new(),
        );
        self.0
            .handle(peer(9), &header.with_payload(payload), &mut out);
        let read = |(to, datagram): (Peer, Vec<u8>)| {
            let (header, payload) = Header::parse(&datagram).unwrap();
            (
                to.remote.port(),
                header.kind,
                header.rank.0,
                payload.to_vec(),
            )
        };
        out.into_iter().map(read).collect()
    }
}

#[test]
fn a_leaf_forwards_repeats_and_keeps_its_slot_until_it_holds_the_root_s_sum() {
    for (kind, finisher, told) in [
        (Kind::Sum, 5, 0),
        (Kind::SumAgain, 5, 0),
        (Kind::Sum, 4, 0xffff),
    ] {
        let mut leaf = Leaf::waiting();
        assert_eq!(leaf.send(Kind::Contribution, 1, 8, &words(1)), []);
        assert_eq!(
            leaf.send(Kind::Contribution, 0, 0, &words(4)),
            [Leaf::forwarded()]
        );
        assert_eq!(
            leaf.send(kind, finisher, 0, &words(30)),
            [0, 1].map(|port| (port, Kind::Sum, told, words(30)))
        );
        assert_eq!(leaf.send(kind, finisher, 0, &words(31)), []);
        assert_eq!(
            leaf.send(Kind::Contribution, 1, 0, &words(4)),
            [(1, Kind::SumAgain, 1, words(30))]
        );
    }
}

#[test]
fn a_leaf_ignores_a_sum_of_another_size_or_slot() {
    let mut leaf = Leaf::waiting();
    for (seq, len) in [(0, 8), (0, 64), (1, 32), (8, 32)] {
        assert_eq!(leaf.send(Kind::Sum, 5, seq, &vec![1; len]), []);
    }
    assert_eq!(
        leaf.send(Kind::Contribution, 0, 0, &words(4)),
        [Leaf::forwarded()]
    );
}

#[test]
fn a_leaf_passes_on_that_the_sum_waits_or_that_calls_differ() {
    let mut leaf = Leaf::waiting();
    leaf.send(Kind::Contribution, 1, 0, &words(4));
    assert_eq!(
        leaf.send(Kind::Missing, 5, 0, &[]),
        [(1, Kind::Missing, 1, vec![])]
    );
    let mut repeat = || leaf.send(Kind::Contribution, 0, 0, &words(4));
    assert_eq!(
        [repeat(), repeat()],
        [[(0, Kind::Missing, 0, vec![])], [Leaf::forwarded()]]
    );
    assert_eq!(leaf.send(Kind::Mismatch, 5, 0, &[]), []);
    assert_eq!(
        leaf.send(Kind::Contribution, 0, 0, &words(4)),
        [(0, Kind::Mismatch, 0, vec![])]
    );
}

#[test]
fn views_of_the_aggregator_on_several_threads_add_and_count_rightly() {
    const RANKS: u16 = 4;
    const SUMS: u64 = 2000;
    let (aggregator, members) = running_job(params(RANKS));
    let (job, window) = (members[0].job, u64::from(members[0].params.window));
    let barrier = std::sync::Barrier::new(RANKS.into());
    // Each thread sends the packets of two ranks, so every packet races with its duplicate.
    let serve = |thread: u16| {
        let (mut view, mut out) = (aggregator.for_core(thread.into()), Vec::new());
        for seq in 0..SUMS {
            if seq % window == 0 {
                barrier.wait();
            }
            for rank in [thread, (thread + 1) % RANKS] {
                let packet =
                    contribution(job, rank, seq).with_payload(&words((seq as u32) << rank));
                view.handle(peer(rank), &packet, &mut out);
            }
        }
        out
    };
    let replies: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..RANKS)
            .map(|thread| scope.spawn(move || serve(thread)))
            .collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    });
    let packets = replies
        .iter()
        .map(|(_, reply)| Header::parse(reply).unwrap());
    let sums: Vec<_> = packets
        .filter(|(header, _)| header.kind != Kind::Missing)
        .collect();
    assert!(
        sums.iter()
            .all(|(header, sum)| *sum == words(15 * header.seq.0 as u32))
    );
    let counters = aggregator.counters();
    let (again, missing) = (counters[Event::SentAgain], counters[Event::ReportedMissing]);
    assert_eq!(sums.len() as u64, 4 * SUMS + again);
    assert_eq!(
        [
            counters[Event::Added],
            counters.completed(),
            again + missing,
            counters.dropped()
        ],
        [3 * SUMS, SUMS, 4 * SUMS, 0]
    );
    assert_eq!(aggregator.progress(job.id).completed, SUMS);
}

#[test]
fn a_view_of_the_aggregator_sees_jobs_come_and_go() {
    let (mut aggregator, key) = (Aggregator::new(LIMITS), Leaf::JOB);
    let mut view = aggregator.for_core(1);
    let mut replies = || {
        let mut out = Vec::new();
        view.handle(
            peer(0),
            &contribution(key, 0, 0).with_payload(&[]),
            &mut out,
        );
        out.len()
    };
    assert_eq!(replies(), 0);
    aggregator
        .install(&JobSpec::new(key, params(1), vec![peer(0)], None))
        .unwrap();
    assert_eq!(replies(), 1);
    aggregator.remove(key.id);
    assert_eq!(replies(), 0);
}
