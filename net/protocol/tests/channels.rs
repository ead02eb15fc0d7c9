//! What the aggregator does with a packet's channel, source port and congestion mark.

mod common;

use common::{ABOVE, JOB, LIMITS, contribution, params, peer, running_job, words};
use wiresum_protocol::switch::{Aggregator, Dataplane, JobSpec, Uplink};
use wiresum_protocol::wire::Received;
use wiresum_protocol::wire::data::{Flags, Header, Kind};
use wiresum_protocol::{Channel, JobKey, JobParams, Peer, Rank};

fn job(ranks: u16) -> (Aggregator, JobKey) {
    let (aggregator, members) = running_job(JobParams {
        channels: 2,
        ..params(ranks)
    });
    (aggregator, members[0].job)
}

/// The addressee, header and payload of each reply.
fn send(
    aggregator: &mut Aggregator,
    from: Peer,
    header: Header,
    is_marked: bool,
) -> Vec<(Peer, Header, Vec<u8>)> {
    let (bytes, mut out) = (
        &header.with_payload(&words(1 + u32::from(header.channel.0))),
        Vec::new(),
    );
    aggregator.handle(from, Received { bytes, is_marked }, &mut out);
    let read = |(to, datagram): (Peer, Vec<u8>)| {
        let (header, payload) = Header::parse(&datagram).unwrap();
        (to, header, payload.to_vec())
    };
    out.into_iter().map(read).collect()
}

fn on(channel: u8, header: Header) -> Header {
    Header {
        channel: Channel(channel),
        ..header
    }
}

#[test]
fn each_channel_has_slots_of_its_own() {
    let (mut aggregator, job) = job(2);
    let mut send = |channel, rank| {
        send(
            &mut aggregator,
            peer(rank),
            on(channel, contribution(job, rank, 0)),
            false,
        )
    };
    assert_eq!([send(0, 0), send(1, 1)], [[], []]);
    for (channel, rank, sum) in [(1, 0, 4), (0, 1, 2)] {
        let replies = send(channel, rank)
            .into_iter()
            .map(|(_, header, sum)| (header.channel, sum));
        assert_eq!(
            Vec::from_iter(replies),
            vec![(Channel(channel), words(sum)); 2]
        );
    }
}

#[test]
fn a_rank_can_move_one_channels_replies_to_another_port_but_not_to_another_host() {
    let (mut aggregator, job) = job(1);
    let mut elsewhere = peer(77);
    elsewhere.remote.set_ip([192, 0, 2, 9].into());
    for (channel, seq, flags, to) in [
        (1, 0, Flags::empty(), 0),
        // One packet's port may be damaged.
        (1, 1, Flags::TO_SOURCE, 0),
        (1, 2, Flags::TO_SOURCE, 77),
        (0, 0, Flags::empty(), 0),
    ] {
        let header = Header {
            flags,
            ..on(channel, contribution(job, 0, seq))
        };
        assert_eq!(
            send(&mut aggregator, elsewhere, header, false)[0].0,
            peer(to)
        );
    }
}

#[test]
fn an_echo_names_the_core_that_the_probe_reached() {
    let probe = Header {
        kind: Kind::Probe,
        ..on(1, contribution(JOB, 0, 0))
    };
    let replies = send(&mut job(1).0.for_core(5), peer(77), probe, false);
    assert_eq!((replies[0].0, replies[0].1.channel), (peer(77), Channel(5)));
}

#[test]
fn one_ranks_mark_or_recovery_is_echoed_to_all_and_only_in_that_sum() {
    let (mut aggregator, job) = job(3);
    let cases = [
        (true, Flags::empty(), Flags::CONGESTED),
        (false, Flags::RECOVERED, Flags::RECOVERED),
        (false, Flags::empty(), Flags::empty()),
    ];
    // They all use one slot.
    for (seq, (is_marked, flags, echoed)) in (0..).step_by(8).zip(cases) {
        let packet = |rank| contribution(job, rank, seq);
        send(
            &mut aggregator,
            peer(0),
            Header { flags, ..packet(0) },
            is_marked,
        );
        send(&mut aggregator, peer(1), packet(1), false);
        let sums = send(&mut aggregator, peer(2), packet(2), false);
        let again = send(&mut aggregator, peer(1), packet(1), false);
        let found = sums.iter().chain(&again).map(|(_, header, _)| header.flags);
        assert_eq!(Vec::from_iter(found), [echoed; 4]);
    }
}

#[test]
fn a_leaf_passes_marks_up_and_down() {
    for (marked_below, marked_above) in [(true, false), (false, true)] {
        let mut leaf = Aggregator::new(LIMITS);
        let uplink = Some(Uplink {
            peer: peer(ABOVE),
            local_rank: Rank(5),
        });
        leaf.install(&JobSpec::new(
            JOB,
            params(9),
            vec![peer(0), peer(1)],
            uplink,
        ))
        .unwrap();
        send(&mut leaf, peer(0), contribution(JOB, 0, 0), marked_below);
        let up = send(&mut leaf, peer(1), contribution(JOB, 1, 0), false)[0].1;
        assert_eq!(up.flags.contains(Flags::CONGESTED), marked_below);
        let down = send(
            &mut leaf,
            peer(ABOVE),
            Header {
                kind: Kind::Sum,
                ..up
            },
            marked_above,
        );
        assert_eq!(
            Vec::from_iter(down.iter().map(|it| it.1.flags)),
            [Flags::CONGESTED; 2]
        );
    }
}
