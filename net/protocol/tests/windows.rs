//! How a job's channels and window follow from the switch's cores, rings and ports, and from the
//! round trip.

mod common;

use common::{LIMITS, Switch, join, peer, policy};
use wiresum_protocol::switch::{Aggregator, Capacity, Limits, Peer};
use wiresum_protocol::wire::control::{Join, Message, Welcome};
use wiresum_protocol::wire::frame::Vlan;
use wiresum_protocol::{MAX_CHANNELS, MAX_WINDOW, MIN_WINDOW, NextHop};

fn switch(capacity: Capacity) -> Switch {
    Switch {
        aggregator: Aggregator::new(Limits { capacity, ..LIMITS }),
        ..Switch::start()
    }
}

fn rings(cores: u8, queue_frames: u32) -> Capacity {
    Capacity {
        cores,
        queue_frames,
        ..Capacity::UNBOUNDED
    }
}

/// Ranks that can take any window, and leave the channels to the switch.
fn joins(ranks: u16) -> Vec<Join> {
    let open = |rank| {
        let mut join = join(rank, rank, ranks);
        (join.offer.channels, join.offer.window, join.offer.payload) = (0, MAX_WINDOW, 1432);
        join
    };
    (0..ranks).map(open).collect()
}

/// The ranks take turns on `ports` of the switch.
fn form_on(ports: u8, mut switch: Switch, mut joins: Vec<Join>) -> Welcome {
    for turn in (0..joins.len()).cycle().take(8 * joins.len()) {
        let next_hop = Some(NextHop {
            port: turn as u8 % ports,
            remote_mac: [2; 6],
            local_mac: [4; 6],
            vlan: Vlan::NONE,
            roce: None,
        });
        let (from, join) = (
            Peer {
                next_hop,
                ..peer(turn as u16)
            },
            &mut joins[turn],
        );
        match switch.ask(from, &Message::Join(join.clone())) {
            Some(Message::Retry { cookie, .. }) => join.cookie = cookie,
            Some(Message::Waiting { epoch, .. }) => join.epoch = epoch,
            Some(Message::Welcome(welcome)) => return welcome,
            other => panic!("{other:?}"),
        }
    }
    panic!("the job did not start");
}

#[test]
fn a_job_has_the_fewest_channels_that_a_rank_asks_for_or_else_one_for_each_core() {
    for (cores, asked, channels) in [
        (3, [0, 0], 3),
        (40, [0, 0], MAX_CHANNELS),
        (3, [0, 8], 8),
        (3, [2, 8], 2),
    ] {
        let mut joins = joins(2);
        (joins[0].offer.channels, joins[1].offer.channels) = asked.into();
        let welcome = switch(rings(cores, 512)).form(&mut joins);
        assert_eq!(
            (welcome.params.channels, welcome.cores),
            (channels, cores.min(MAX_CHANNELS))
        );
    }
    let mut too_many = joins(1).remove(0);
    too_many.offer.channels = MAX_CHANNELS + 1;
    assert!(Switch::start().refusal(too_many).contains("17 channels"));
}

#[test]
fn a_rank_behind_a_leaf_is_told_the_leafs_cores() {
    let mut leaf = switch(rings(2, 512)).leaf(policy());
    leaf.aggregator = switch(rings(4, 512)).aggregator;
    let welcome = leaf.form(&mut joins(2));
    assert_eq!((welcome.params.channels, welcome.cores), (2, 4));
}

#[test]
fn only_the_ranks_on_one_port_share_its_ring() {
    let window = |ports| {
        form_on(ports, switch(rings(1, 128)), joins(8))
            .params
            .window
    };
    assert_eq!([1, 2, 3, 8].map(window), [16, 32, 32, 128]);
}

#[test]
fn only_the_channels_on_one_core_share_its_ring() {
    let window = |cores| {
        let mut joins = joins(2);
        joins[0].offer.channels = 4;
        switch(rings(cores, 256)).form(&mut joins).params.window
    };
    assert_eq!([1, 2, 3, 4, 8].map(window), [32, 64, 64, 128, 128]);
}

#[test]
fn a_long_path_gets_a_larger_window_but_one_late_rank_does_not() {
    let window = |rtts: [u32; 3]| {
        let mut joins = joins(3);
        joins
            .iter_mut()
            .zip(rtts)
            .for_each(|(join, rtt_us)| join.rtt_us = rtt_us);
        switch(Capacity::UNBOUNDED).form(&mut joins).params.window
    };
    let paths = [[10; 3], [10, 10, 9000], [500; 3], [u32::MAX; 3]];
    assert_eq!(paths.map(window), [256, 256, 1024, MAX_WINDOW]);
}

#[test]
fn a_window_fits_the_engines_slots() {
    let capacity = Capacity {
        job_frames: 1024,
        ..rings(4, u32::MAX)
    };
    assert_eq!(switch(capacity).form(&mut joins(4)).params.window, 64);
}

#[test]
fn no_switch_makes_a_window_too_small_for_fast_retransmission() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut least = MAX_WINDOW;
    for _ in 0..200 {
        let mut size = || rng.u32(..) >> rng.u32(12..32);
        let (queue_bytes, queue_frames, job_frames) = (size(), size(), size());
        let capacity = Capacity {
            cores: rng.u8(..20),
            queue_bytes,
            queue_frames,
            job_frames,
        };
        let params = form_on(rng.u8(1..4), switch(capacity), joins(rng.u16(1..10))).params;
        assert!(params.is_valid(), "{capacity:?}: {params:?}");
        least = least.min(params.window);
    }
    assert_eq!(least, MIN_WINDOW);
}
