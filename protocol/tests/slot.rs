//! Each row of the slot rule, and the packets that the tables make of it.

mod common;

use common::{peer, running_job, shape};
use wiresum_protocol::slot::{Action, Contribution, Slot};
use wiresum_protocol::switch::{Dataplane, Event};
use wiresum_protocol::wire::data::{Header, Kind};
use wiresum_protocol::{CallHash, JobId, JobKey, Rank, RankSet, Seq, Shape, Token};

/// Slot 1 of 8.
struct Bench(Slot, Shape);

impl Bench {
    fn new(ranks: u16) -> Bench {
        Bench(Slot::new(1, shape(ranks)), shape(ranks))
    }

    fn send_call(&mut self, rank: u16, seq: u64, call: u64, payload: &[u8]) -> Action {
        let packet = Contribution {
            rank: Rank(rank),
            seq: Seq(seq),
            call: CallHash(call),
            payload,
        };
        self.0.apply(self.1, packet)
    }

    fn send(&mut self, rank: u16, seq: u64, word: u32) -> Action {
        self.send_call(rank, seq, 7, &words(word))
    }
}

fn words(word: u32) -> Vec<u8> {
    word.to_le_bytes().repeat(8)
}

#[test]
fn new_ranks_are_added_and_the_last_sends_the_sum_to_all() {
    for ranks in [1, 2, 64] {
        let mut slot = Bench::new(ranks);
        assert!((1..ranks).all(|rank| slot.send(rank, 1, 300) == Action::Wait));
        assert_eq!(slot.send(0, 1, 300), Action::SendToAll);
        assert_eq!(slot.0.sum(), words(300 * u32::from(ranks)));
    }
}

#[test]
fn words_wrap_and_do_not_carry_into_each_other() {
    let mut slot = Bench::new(2);
    slot.send(0, 1, u32::MAX);
    slot.send(1, 1, 3);
    assert_eq!(slot.0.sum(), words(2));
}

#[test]
fn a_repeat_is_not_added_and_learns_who_is_missing_or_the_sum() {
    let mut slot = Bench::new(3);
    slot.send(1, 1, 10);
    assert_eq!(slot.send(1, 1, 10), Action::ReportMissing(RankSet(0b101)));
    slot.send(0, 1, 20);
    slot.send(2, 1, 30);
    assert_eq!(slot.send(1, 1, 10), Action::SendAgain);
    assert_eq!(slot.0.sum(), words(60));
}

#[test]
fn a_done_slot_starts_afresh_and_a_late_duplicate_is_not_added_twice() {
    let mut slot = Bench::new(2);
    slot.send(0, 1, 10);
    slot.send(1, 1, 20);
    assert_eq!(slot.send_call(1, 9, 8, &[1; 64]), Action::Wait);
    assert_eq!(slot.send(0, 1, 10), Action::DropStale);
    assert_eq!(slot.send_call(0, 9, 8, &[2; 64]), Action::SendToAll);
    assert_eq!(slot.0.sum(), [3; 64]);
}

#[test]
fn a_packet_ahead_of_the_window_changes_nothing() {
    let mut slot = Bench::new(2);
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
    for (call, len) in [(8, 32), (7, 64), (7, 0)] {
        let (mut slot, mismatch) = (Bench::new(3), Action::ReportMismatch(Seq(1)));
        slot.send(0, 1, 10);
        assert_eq!(slot.send_call(1, 1, call, &vec![0; len]), mismatch);
        for (rank, seq) in [(0, 1), (1, 1), (2, 1), (2, 9)] {
            assert_eq!(slot.send(rank, seq, 10), mismatch);
        }
    }
}

#[test]
fn a_repeat_that_differs_is_dropped_and_does_no_harm() {
    let mut slot = Bench::new(2);
    slot.send(0, 1, 10);
    assert_eq!(slot.send_call(0, 1, 8, &words(10)), Action::DropConflict);
    assert_eq!(slot.send(1, 1, 20), Action::SendToAll);
    assert_eq!(slot.send_call(0, 1, 7, &[]), Action::DropConflict);
}

fn contribution(job: JobKey, rank: u16, seq: u64) -> Header {
    Header {
        kind: Kind::Contribution,
        job,
        rank: Rank(rank),
        seq: Seq(seq),
        detail: 7,
    }
}

#[test]
fn each_action_becomes_its_packets() {
    let (mut tables, members) = running_job(shape(2));
    let packet = |rank, seq| contribution(members[0].job, rank, seq);
    let mut send = |header: Header| {
        let mut out = Vec::new();
        tables.handle(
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
    let job = running_job(shape(2)).1[0].job;
    let good = contribution(job, 0, 0);
    let cases = [
        (good, 31, Event::DroppedMalformed),
        (Header { kind: Kind::Sum, ..good }, 32, Event::DroppedMalformed),
        (good, 96, Event::DroppedOversized),
        (Header { kind: Kind::Probe, ..good }, 1472, Event::DroppedOversized),
        (contribution(JobKey { token: Token(1), ..job }, 0, 0), 32, Event::DroppedWrongToken),
        (contribution(JobKey { id: JobId(4), ..job }, 0, 0), 32, Event::DroppedWrongToken),
        (contribution(JobKey { id: JobId(999), ..job }, 0, 0), 32, Event::DroppedWrongToken),
        (contribution(job, 2, 0), 32, Event::DroppedWrongRank),
        (contribution(job, 64, 0), 32, Event::DroppedWrongRank),
        (contribution(job, 0, 8), 32, Event::DroppedEarly),
    ];
    for (header, len, event) in cases {
        let (mut tables, mut out) = (running_job(shape(2)).0, Vec::new());
        tables.handle(peer(0), &header.with_payload(&vec![0; len]), &mut out);
        let counters = tables.counters();
        assert_eq!((out.len(), counters[event], counters.dropped()), (0, 1, 1), "{event:?}");
    }
}
