//! Holds the C programs to the Rust rule: both get the same packets, and must answer and count
//! alike.

use std::net::{Ipv4Addr, SocketAddrV4};

use wiresum_ebpf::{MAX_PAYLOAD, SwitchProgram, Verdict};
use wiresum_protocol::switch::{
    Aggregator, Counters, Dataplane, Event, JobProgress, JobSpec, Peer, Uplink,
};
use wiresum_protocol::wire::control::{Join, Message};
use wiresum_protocol::wire::data::{Header, Kind};
use wiresum_protocol::wire::frame::{Flow, Station, Vlan};
use wiresum_protocol::wire::vlan::{Subnet, arrival_vlan};
use wiresum_protocol::wire::{PAYLOAD_UNIT, is_control};
use wiresum_protocol::{CallHash, JobId, JobKey, JobParams, Nonce, Rank, Seq, Token};

const SWITCH: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 254), 9471);

/// The switch above a leaf, which sends as if it were this rank.
const UPSTREAM: u16 = 100;

fn flow(rank: u16) -> Flow {
    let host = rank as u8;
    Flow {
        vlan: Vlan::NONE,
        source: Station {
            mac: [2, 0, 0, 0, 1, host],
            address: SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, host), 40_000 + rank),
        },
        destination: Station {
            mac: [2, 0, 0, 0, 2, 0],
            address: SWITCH,
        },
    }
}

fn peer(rank: u16) -> Peer {
    Peer::new(flow(rank).source.address, *SWITCH.ip())
}

fn framed(flow: Flow, datagram: &[u8]) -> Vec<u8> {
    let untagged = [&flow.headers(datagram.len())[..], datagram].concat();
    let mut frame = vec![0; flow.vlan.frame_len(untagged.len())];
    flow.vlan
        .write(&mut frame, |frame| frame.copy_from_slice(&untagged));
    frame
}

struct Implementations {
    kernel: SwitchProgram,
    rust: Aggregator,
}

impl Implementations {
    fn new() -> Implementations {
        let kernel =
            SwitchProgram::load(&[Ipv4Addr::LOCALHOST, *SWITCH.ip()], SWITCH.port()).unwrap();
        let rust = Aggregator::new(kernel.limits());
        Implementations { kernel, rust }
    }

    fn install(&mut self, key: JobKey, params: JobParams, local_rank: Option<Rank>) -> JobSpec {
        for rank in (0..params.ranks).chain([UPSTREAM]) {
            let join = Join {
                nonce: Nonce(1),
                cookie: 0,
                epoch: 0,
                rank: Rank(rank),
                offer: params,
                mtu: 1500,
                max_payload: 1440,
                timeout_ms: 1,
                name: String::new(),
                proof: None,
            };
            let frame = framed(flow(rank), &Message::Join(join).to_bytes());
            assert_eq!(
                self.kernel.try_frame(&frame).unwrap(),
                Verdict::PassToKernel(frame)
            );
        }
        let job = JobSpec {
            key,
            params,
            peers: (0..params.ranks).map(peer).collect(),
            uplink: local_rank.map(|local_rank| Uplink {
                peer: peer(UPSTREAM),
                local_rank,
            }),
        };
        self.kernel.install(&job).unwrap();
        self.rust.install(&job).unwrap();
        job
    }

    fn remove(&mut self, job: JobId) {
        self.kernel.remove(job);
        self.rust.remove(job);
    }

    /// Feeds both, compares them, and returns the kind of the reply.
    fn feed(&mut self, sender: u16, datagram: &[u8]) -> Option<Kind> {
        let mut replies: Vec<(Peer, Vec<u8>)> = Vec::new();
        self.rust.handle(peer(sender), datagram, &mut replies);
        let kind = replies
            .first()
            .map(|(_, reply)| Header::parse(reply).unwrap().0.kind);
        let expected = replies
            .first()
            .map_or(Verdict::Drop, |(to, reply)| match kind {
                Some(Kind::Sum) => Verdict::Send(framed(flow(sender), reply)),
                _ => Verdict::Send(framed(flow(to.remote.port() - 40_000).reversed(), reply)),
            });
        let verdict = self
            .kernel
            .try_frame(&framed(flow(sender), datagram))
            .unwrap();
        assert_eq!(
            verdict,
            expected,
            "for {:?}",
            Header::parse(datagram).map(|(header, _)| header)
        );
        kind
    }
}

/// What a correct `rank` sends for `seq`.
fn valid_packet(job: &JobSpec, rank: u16, seq: u64) -> (Header, Vec<u8>) {
    let call = CallHash(job.key.token.0).with(seq);
    let most = usize::from(job.params.payload) / PAYLOAD_UNIT;
    let blocks = [0, 1, most, call.0 as usize % (most + 1)][(call.0 >> 40) as usize % 4];
    let mut payload = vec![0; blocks * PAYLOAD_UNIT];
    fastrand::Rng::with_seed(call.with(rank.into()).0).fill(&mut payload);
    let header = Header {
        kind: Kind::Contribution,
        job: job.key,
        rank: Rank(rank),
        seq: Seq(seq),
        detail: call.0,
    };
    (header, payload)
}

/// Corrupts a packet in one way. Corrupting the call poisons a slot, and so ends the job's progress.
fn corrupt(
    rng: &mut fastrand::Rng,
    mut header: Header,
    mut payload: Vec<u8>,
    may_poison: bool,
) -> Vec<u8> {
    match rng.u8(..if may_poison { 13 } else { 9 }) {
        0 => header.job.token.0 ^= 1 << rng.u8(..64),
        1 => header.job.id.0 = rng.u16(300..),
        2 => header.rank.0 = rng.u16(64..),
        3 => header.seq.0 = rng.u64(1 << 32..),
        4 => header.kind = [Kind::Probe, Kind::Missing][rng.usize(..2)],
        5 => payload.resize(MAX_PAYLOAD + PAYLOAD_UNIT, 7),
        6 => payload.push(1),
        7 => return header.to_bytes()[..rng.usize(..32)].to_vec(),
        8 => {
            let mut datagram = header.with_payload(&payload);
            datagram[[0, 1, 3][rng.usize(..3)]] ^= 0x40;
            return datagram;
        }
        9 => header.detail ^= 1,
        10 => payload.resize(payload.len() + PAYLOAD_UNIT, 0),
        11 => header.kind = Kind::Mismatch,
        _ => header.rank.0 = rng.u16(..64),
    }
    header.with_payload(&payload)
}

fn run_job(both: &mut Implementations, job: &JobSpec, rng: &mut fastrand::Rng) {
    let (ranks, slots) = (job.params.ranks, job.params.slots());
    let steps = 5000 + 600 * usize::from(ranks);
    let mut done = std::collections::BTreeSet::new();
    let mut oldest = 0_u64;
    for step in 0..steps {
        let seq = match rng.u8(..10) {
            0 => rng.u64(oldest.saturating_sub(2 * slots)..oldest + 2 * slots),
            1..4 => oldest + rng.u64(..slots / 2),
            _ => oldest,
        };
        let rank = rng.u16(..ranks);
        let (mut header, payload) = valid_packet(job, rank, seq);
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
        if both.feed(if from_upstream { UPSTREAM } else { rank }, &datagram) == Some(Kind::Sum) {
            done.insert(seq);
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
        while done.remove(&oldest) {
            oldest += 1;
        }
    }
    assert!(oldest > slots, "no slot of {:?} was used twice", job.params);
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
        (8, 16, 3424),
        (33, 4, 256),
        (64, 8, 1440),
    ];
    for (seed, (ranks, window, payload)) in (0..).zip(shapes.repeat(2)) {
        let mut rng = fastrand::Rng::with_seed(seed);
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
            window: 2,
            payload: 32,
        },
        None,
    );
    let packet = |seq| {
        let (header, payload) = valid_packet(&job, 0, seq);
        header.with_payload(&payload)
    };
    assert_eq!(both.feed(0, &packet(0)), Some(Kind::Sum));
    both.remove(key.id);
    assert_eq!(both.feed(0, &packet(1)), None);
    assert_eq!(both.kernel.counters(), both.rust.counters());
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
    let header = Header {
        kind,
        job: JobKey::default(),
        rank: Rank(0),
        seq: Seq(0),
        detail: 0,
    };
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
    let (mut kernel, mut rng) = (Implementations::new().kernel, fastrand::Rng::with_seed(1));
    let address = |rng: &mut fastrand::Rng| Ipv4Addr::new(10, 0, rng.u8(..4), rng.u8(1..4));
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
