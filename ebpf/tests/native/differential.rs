//! The slot rule, the checks before it, and the frames around it.

use std::net::Ipv4Addr;

use fastrand::Rng;
use wiresum_ebpf::{MAX_PAYLOAD, Verdict};
use wiresum_protocol::encoding::Reduction;
use wiresum_protocol::switch::{Counters, Dataplane, Event, JobProgress, JobSpec};
use wiresum_protocol::wire::data::{Flags, HEADER_LEN, Header, Kind};
use wiresum_protocol::wire::frame::{Flow, Vlan};
use wiresum_protocol::wire::vlan::{Subnet, arrival_vlan};
use wiresum_protocol::wire::{PAYLOAD_UNIT, Received, checksum, is_control};
use wiresum_protocol::{CallHash, Channel, JobId, JobKey, JobParams, Rank, Seq, Token};

use crate::both::{Implementations, UPSTREAM, flow, framed};

/// What a correct `rank` sends for `seq`.
fn valid_packet(job: &JobSpec, rank: u16, seq: u64) -> (Header, Vec<u8>) {
    let call = CallHash(job.key.token.0).with(seq);
    let most = usize::from(job.params.payload) / PAYLOAD_UNIT;
    let blocks = [0, 1, most, call.0 as usize % (most + 1)][(call.0 >> 40) as usize % 4];
    let (mut of_all, mut own) = [call, call.with(rank.into())]
        .map(|it| Rng::with_seed(it.0))
        .into();
    let can_be_done = |it: &Reduction| job.uplink.is_none() || !it.is_ordered();
    let reductions = Vec::from_iter(Reduction::all().filter(can_be_done));
    let reduction = of_all.choice(reductions).unwrap();
    // In some packets no rank is bare or declines, in some a few, and in some all.
    let [bare, declining] = [(); 2].map(|()| [0.0, 0.0, 0.5, 1.0][of_all.usize(..4)]);
    let is_bare = own.f32() < bare && !reduction.is_ordered();
    let mut payload = vec![0; if is_bare { 0 } else { blocks * PAYLOAD_UNIT }];
    own.fill(&mut payload);
    let header = Header {
        flags: Flags::from_bits_retain((own.f32() < declining).into()),
        reduction,
        ..Header::new(Kind::Contribution, job.key, Rank(rank), Seq(seq), call.0)
    };
    (header, payload)
}

/// Corrupts a packet in one way. Corrupting the call poisons a slot, and so ends the job's progress.
fn corrupt(rng: &mut Rng, mut header: Header, mut payload: Vec<u8>, may_poison: bool) -> Vec<u8> {
    match rng.u8(..if may_poison { 17 } else { 11 }) {
        0 => header.job.token.0 ^= 1 << rng.u8(..64),
        1 => header.job.id.0 = rng.u16(1..255),
        2 => header.rank.0 = rng.u16(64..256),
        3 => header.seq.0 = rng.u64(1 << 32..),
        4 => header.kind = [Kind::Probe, Kind::Missing][rng.usize(..2)],
        5 => payload.resize(MAX_PAYLOAD + PAYLOAD_UNIT, 7),
        6 => payload.push(1),
        7 => return header.seal(&[])[..rng.usize(..HEADER_LEN)].to_vec(),
        8 => {
            let mut datagram = header.with_payload(&payload);
            let (at, byte) = [
                (0, b'X'),
                (2, 0),
                (2, 8),
                (3, 16),
                (4, 0x59),
                (4, 0x1d),
                (4, 0x81),
                (5, 16),
            ][rng.usize(..8)];
            datagram[at] = byte;
            checksum::seal(&mut datagram);
            return datagram;
        }
        9 | 10 => {
            let mut datagram = header.with_payload(&payload);
            let end = [HEADER_LEN, datagram.len()][rng.usize(..2)];
            datagram[rng.usize(3..end)] ^= 1 << rng.u8(..8);
            return datagram;
        }
        11 => header.detail ^= 1,
        12 => payload.resize(payload.len() + PAYLOAD_UNIT, 0),
        13 => header.kind = Kind::Mismatch,
        14 => header.flags ^= Flags::DECLINES,
        15 => header.reduction = rng.choice(Vec::from_iter(Reduction::all())).unwrap(),
        _ => header.rank.0 = rng.u16(..64),
    }
    header.with_payload(&payload)
}

fn run_job(both: &mut Implementations, job: &JobSpec, rng: &mut Rng) {
    let (ranks, slots) = (job.params.ranks, job.params.slots());
    let channels = job.params.channels;
    let steps = (5000 + 600 * usize::from(ranks)) * usize::from(channels);
    let mut done = std::collections::BTreeSet::new();
    let mut by_channel = vec![0_u64; channels.into()];
    for step in 0..steps {
        let channel = Channel(rng.u8(..channels));
        let oldest = &mut by_channel[channel.index()];
        let seq = match rng.u8(..10) {
            0 => rng.u64(oldest.saturating_sub(2 * slots)..*oldest + 2 * slots),
            1..4 => *oldest + rng.u64(..slots / 2),
            _ => *oldest,
        };
        let rank = rng.u16(..ranks);
        let (mut header, payload) = valid_packet(job, rank, seq);
        header.channel = channel;
        for flag in [
            Flags::CONGESTED,
            Flags::RECOVERED,
            Flags::TO_SOURCE,
            Flags::TIMED,
        ] {
            header.flags.set(flag, rng.u16(..4 * ranks) == 0);
        }
        let from_upstream = job.uplink.is_some() && rng.u16(..ranks + 3) < 2;
        if from_upstream {
            header.kind = [Kind::Sum, Kind::SumAgain, Kind::Missing][rng.usize(..3)];
            header.rank.0 = rng.u16(..3);
        }
        let datagram = match rng.u8(..8) {
            0 => corrupt(rng, header, payload, step > steps * 9 / 10),
            _ => header.with_payload(&payload),
        };
        assert!(!is_control(&datagram));
        let mut from = flow(if from_upstream { UPSTREAM } else { rank });
        from.source.address.set_port(rng.u16(1..3));
        let (bytes, is_marked) = (&datagram[..], rng.u16(..4 * ranks) == 0);
        let reply = both.feed_from(from, Received { bytes, is_marked });
        if reply.is_some_and(|(header, _)| header.kind == Kind::Sum) {
            done.insert((channel, seq));
        }
        if step % 64 == 0 {
            let [c, rust] = [
                both.kernel.progress(job.key.id),
                both.rust.progress(job.key.id),
            ];
            assert_eq!(
                c,
                JobProgress {
                    memory_bytes: c.memory_bytes,
                    ..rust
                }
            );
        }
        while done.remove(&(channel, *oldest)) {
            *oldest += 1;
        }
    }
    assert!(
        by_channel.iter().all(|&oldest| oldest > slots),
        "no slot of {:?} was used twice",
        job.params
    );
}

#[test]
fn the_c_program_answers_and_counts_as_the_rust_rule_does() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut both = Implementations::new();
    let shapes = [
        (1, 1, 32),
        (2, 2, 1440),
        (3, 1, 64),
        (5, 64, 1440),
        (8, 16, 3416),
        (33, 4, 256),
        (64, 8, 1440),
    ];
    for (seed, (ranks, window, payload)) in (0..).zip(shapes.repeat(2)) {
        let mut rng = Rng::with_seed(seed);
        // Few indexes, so that later jobs take over those of earlier ones.
        let key = JobKey {
            id: JobId([0, 255][rng.usize(..2)]),
            token: Token(rng.u64(..)),
        };
        both.remove(key.id);
        let job = both.install(
            key,
            JobParams {
                ranks,
                channels: [1, 3, 2][seed as usize % 3],
                window,
                payload,
            },
            (seed % 2 == 1).then_some(Rank(1)),
        );
        run_job(&mut both, &job, &mut rng);
        assert_eq!(both.kernel.counters(), both.rust.counters(), "seed {seed}");
    }
    let counters = both.rust.counters();
    assert!(
        Event::ALL[..Event::DroppedWrongKey as usize]
            .iter()
            .all(|&event| counters[event] > 0),
        "an outcome was never tried: {counters:?}"
    );
}

#[test]
fn a_removed_job_takes_no_more_packets() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut both = Implementations::new();
    let key = JobKey {
        id: JobId(3),
        token: Token(9),
    };
    let job = both.install(
        key,
        JobParams {
            ranks: 1,
            channels: 1,
            window: 2,
            payload: 32,
        },
        None,
    );
    let packet = |seq| {
        let (header, payload) = valid_packet(&job, 0, seq);
        header.with_payload(&payload)
    };
    assert_eq!(both.feed(0, &packet(0)).unwrap().0.kind, Kind::Sum);
    both.remove(key.id);
    assert_eq!(both.feed(0, &packet(1)), None);
    assert_eq!(both.kernel.counters(), both.rust.counters());
}

#[test]
fn a_rank_s_return_path_changes_only_when_the_new_one_comes_twice() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let (mut both, mut moved) = (Implementations::new(), flow(0));
    moved.source.mac[5] ^= 0x80;
    let (ranks, window, payload) = (1, 1, 32);
    let job = both.install(
        JobKey::default(),
        JobParams {
            ranks,
            channels: 1,
            window,
            payload,
        },
        None,
    );
    for expected in [flow(0), moved] {
        let join = framed(moved, &[b"W\x02\x10", &[0; 61][..]].concat());
        // Were it passed on, the job might start on a path that its join did not take.
        let is_dropped = matches!(both.kernel.try_frame(&join).unwrap(), Verdict::Drop);
        assert_eq!(is_dropped, expected != moved);
        both.kernel.remove(job.key.id);
        both.kernel.install(&job).unwrap();
        let frame = framed(flow(0), &valid_packet(&job, 0, 0).0.with_payload(&[]));
        both.kernel.try_frame(&frame).unwrap();
        let Verdict::Send(again) = both.kernel.try_frame(&frame).unwrap() else {
            panic!("a repeat gets its sum");
        };
        assert_eq!(Flow::parse(&again).unwrap().0, expected.reversed());
    }
}

#[test]
fn frames_that_are_not_ours_reach_the_kernel_untouched() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut kernel = Implementations::new().kernel;
    let ours = framed(flow(1), &[0; 64]);
    let edits = [
        ("ARP", 13, 0x06),
        ("another kind of tag", 12, 0x88),
        ("IP options", 14, 0x46),
        ("a fragment", 20, 0x20),
        ("TCP", 23, 6),
        ("another host", 33, 1),
        ("another port", 37, 22),
    ];
    for (what, offset, byte) in edits {
        let mut frame = ours.clone();
        frame[offset] = byte;
        assert_eq!(
            kernel.try_frame(&frame).unwrap(),
            Verdict::PassToKernel(frame),
            "{what}"
        );
    }
    assert_eq!(kernel.counters(), Counters::default());
    assert_eq!(kernel.try_frame(&ours).unwrap(), Verdict::Drop);
}

#[test]
fn a_frame_shorter_than_its_udp_length_is_not_added() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut both = Implementations::new();
    let job = both.install(
        JobKey::default(),
        JobParams {
            ranks: 1,
            channels: 1,
            window: 1,
            payload: 64,
        },
        None,
    );
    let frame = framed(flow(0), &valid_packet(&job, 0, 0).0.with_payload(&[1; 64]));
    assert_eq!(
        both.kernel.try_frame(&frame[..frame.len() - 32]).unwrap(),
        Verdict::Drop
    );
    assert_eq!(both.kernel.counters()[Event::DroppedMalformed], 1);
}

fn probe(kind: Kind) -> Vec<u8> {
    let header = Header::new(kind, JobKey::default(), Rank(0), Seq(0), 0);
    header.with_payload(&[7; 64])
}

#[test]
fn a_frame_in_several_buffers_is_counted_and_not_answered() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut kernel = Implementations::new().kernel;
    let mut frame = framed(flow(0), &probe(Kind::Probe));
    frame.resize(rustix::param::page_size() + 1000, 0);
    assert_eq!(kernel.try_frame(&frame).unwrap(), Verdict::Drop);
    assert_eq!(kernel.counters()[Event::SplitFrame], 1);
}

#[test]
fn the_c_program_finds_a_packets_vlan_as_the_rust_rule_does() {
    const LOOPBACK: u32 = 1;
    if !wiresum_testkit::privileged() {
        return;
    }
    let (mut kernel, mut rng) = (Implementations::new().kernel, Rng::with_seed(1));
    let address = |rng: &mut Rng| Ipv4Addr::new(10, 0, rng.u8(..4), rng.u8(1..4));
    let mut outcomes = std::collections::BTreeSet::new();
    for _ in 0..200 {
        let subnet = |_| Subnet {
            address: address(&mut rng),
            prefix_len: [0, 23, 24, 24, 32, 32][rng.usize(..6)],
            vlan: Vlan(rng.u16(..3)),
        };
        let subnets = Vec::from_iter((0..3).map(subnet));
        let addresses = Vec::from_iter(subnets.iter().map(|it| it.address));
        // Another interface's VLANs must not count.
        let elsewhere = [Subnet {
            vlan: Vlan(3),
            ..subnets[0]
        }];
        let interfaces = [(LOOPBACK, &subnets[..]), (LOOPBACK + 1, &elsewhere)];
        kernel.listener.update(&addresses, &interfaces).unwrap();
        for _ in 0..20 {
            let (mut sent, from, to) = (flow(0), address(&mut rng), address(&mut rng));
            sent.source.address.set_ip(from);
            sent.destination.address.set_ip(to);
            sent.vlan = Vlan(rng.u16(..8).saturating_sub(4));
            let frame = framed(sent, &probe(Kind::Probe));
            let vlan =
                arrival_vlan(&subnets, sent.vlan, from, to).filter(|_| addresses.contains(&to));
            let echo = |vlan| {
                Verdict::Send(framed(
                    Flow {
                        vlan,
                        ..sent.reversed()
                    },
                    &probe(Kind::Echo),
                ))
            };
            let expected = vlan.map_or(Verdict::PassToKernel(frame.clone()), echo);
            assert_eq!(
                kernel.try_frame(&frame).unwrap(),
                expected,
                "{sent:?} {subnets:?}"
            );
            outcomes.insert((sent.vlan.0, vlan.map(|it| it.0)));
        }
    }
    assert_eq!(outcomes.len(), 9, "{outcomes:?}");
}
