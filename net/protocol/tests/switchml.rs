//! SwitchML's packet and rule, and our client on them, on a virtual clock.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use wiresum_protocol::client::{Failure, Handshake, JoinRequest, Membership, Session};
use wiresum_protocol::encoding::{Call, Collective, Op, Type};
use wiresum_protocol::switch::{
    Aggregator, Capacity, ControlPlane, Dataplane, Enrolment, Limits, Policy, Refusal, TICK,
};
use wiresum_protocol::switchml::packet::{Header, Size};
use wiresum_protocol::switchml::{Negotiation, SwitchMl};
use wiresum_protocol::{JobIdentity, JobParams, Nonce, Peer, Protocol, Rank, Time};
use zerocopy::IntoBytes;

const TIMEOUT: Duration = Duration::from_secs(2);

fn peer(rank: usize) -> Peer {
    let remote = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, rank as u8 + 1), 4000);
    Peer::new(remote, Ipv4Addr::new(192, 0, 2, 254))
}

fn worker(session: u64, rank: usize, ranks: usize) -> Enrolment {
    let address = *peer(rank).remote.ip();
    Enrolment {
        session,
        rank: rank as u32,
        ranks: ranks as u32,
        address,
    }
}

fn request(session: u64, rank: usize, ranks: usize, size: Size) -> JoinRequest {
    JoinRequest {
        identity: JobIdentity::named(""),
        rank: Rank(rank as u16),
        offer: JobParams {
            ranks: ranks as u16,
            channels: 1,
            window: 16,
            payload: size.bytes() as u16,
        },
        mtu: 1500,
        timeout: TIMEOUT,
        nonce: Nonce(session),
        key: None,
    }
}

fn client(session: u64, rank: usize, ranks: usize, size: Size) -> Session<SwitchMl> {
    let request = request(session, rank, ranks, size);
    Session::new(&Membership::without_lease(
        &request,
        Duration::from_micros(100),
    ))
}

fn call(collective: Collective, element: Type, len: usize) -> Call {
    Call {
        collective,
        element,
        len,
    }
}

fn int_sum(len: usize) -> Call {
    call(Collective::AllReduce(Op::Sum), Type::I32, len)
}

struct Harness {
    control: ControlPlane,
    aggregator: Aggregator,
    clients: Vec<Session<SwitchMl>>,
    now: Time,
    random: fastrand::Rng,
    /// The chance that a packet is lost, and that one to the switch comes again up to 2 ms later.
    faults: f64,
    delayed: Vec<(Time, usize, Vec<u8>)>,
    /// What rank 0 has sent.
    sent: Vec<Vec<u8>>,
}

impl Harness {
    fn new(ranks: usize, size: Size, faults: f64, seed: u64) -> Harness {
        let limits = Limits {
            engine: "test",
            max_payload: 1024,
            capacity: Capacity::UNBOUNDED,
        };
        let mut aggregator = Aggregator::with_protocol(Protocol::SwitchMl, limits);
        let mut control = ControlPlane::switchml(Time::ZERO, Policy::new([0; 16]));
        let join = |rank| {
            control
                .enrol(Time::ZERO, &worker(seed, rank, ranks), &mut aggregator)
                .unwrap();
            client(seed, rank, ranks, size)
        };
        let clients = (0..ranks).map(join).collect();
        let (now, delayed, sent) = Default::default();
        let random = fastrand::Rng::with_seed(seed);
        Harness {
            control,
            aggregator,
            clients,
            now,
            random,
            faults,
            delayed,
            sent,
        }
    }

    fn strikes(&mut self) -> bool {
        self.random.f64() < self.faults
    }

    fn feed(&mut self, rank: usize, datagram: &[u8]) {
        let mut replies: Vec<(Peer, Vec<u8>)> = Vec::new();
        self.aggregator.handle(peer(rank), datagram, &mut replies);
        for (to, reply) in replies {
            if !self.strikes() {
                let rank = usize::from(to.remote.ip().octets()[3]) - 1;
                self.clients[rank].handle(self.now, &reply);
            }
        }
    }

    fn step(&mut self) {
        self.now += Duration::from_micros(100);
        let now = self.now;
        for (_, rank, datagram) in Vec::from_iter(self.delayed.extract_if(.., |it| it.0 <= now)) {
            self.feed(rank, &datagram);
        }
        for rank in 0..self.clients.len() {
            let mut outbox: Vec<Vec<u8>> = Vec::new();
            self.clients[rank].poll(now, &mut outbox);
            for datagram in outbox {
                if !self.strikes() {
                    self.feed(rank, &datagram);
                }
                if self.strikes() {
                    let due = now + Duration::from_micros(self.random.u64(..2000));
                    self.delayed.push((due, rank, datagram.clone()));
                }
                self.sent.extend((rank == 0).then_some(datagram));
            }
        }
    }

    /// Each rank makes the call that it is given, and gets as many bytes back as it put in.
    fn run(&mut self, calls: impl Fn(usize) -> (Call, Vec<u8>)) -> Vec<Result<Vec<u8>, Failure>> {
        let start = |(rank, client): (usize, &mut Session<SwitchMl>)| {
            let (call, data) = calls(rank);
            (client.calls.start(call, &data), data)
        };
        let started: Vec<_> = self.clients.iter_mut().enumerate().map(start).collect();
        while !self
            .clients
            .iter()
            .zip(&started)
            .all(|(client, it)| client.calls.is_settled(it.0))
        {
            self.step();
        }
        let ends = self.clients.iter_mut().zip(started);
        ends.map(|(client, (id, mut data))| client.calls.take(id, &mut data).map(|_| data))
            .collect()
    }

    fn sum_integers(&mut self, len: usize) -> Result<(), Failure> {
        let numbers = |_| Vec::from_iter((0..len).map(|_| self.random.i32(..)));
        let inputs: Vec<_> = (0..self.clients.len()).map(numbers).collect();
        let total = |i| {
            inputs
                .iter()
                .fold(0_i32, |sum, input| sum.wrapping_add(input[i]))
        };
        let expected: Vec<i32> = (0..len).map(total).collect();
        for result in self.run(|rank| (int_sum(len), inputs[rank].as_bytes().to_vec())) {
            assert!(result? == expected.as_bytes(), "a wrong sum of {len}");
        }
        Ok(())
    }

    fn sum_floats(&mut self, inputs: &[Vec<f32>]) -> Vec<f32> {
        let scaled = call(Collective::BlockSum, Type::F32, inputs[0].len());
        let results = self.run(|rank| (scaled, inputs[rank].as_bytes().to_vec()));
        assert!(results.iter().all(|result| *result == results[0]));
        let mut sum = vec![0.0_f32; scaled.len];
        sum.as_mut_bytes()
            .copy_from_slice(results[0].as_ref().unwrap());
        sum
    }
}

#[test]
fn a_packet_is_laid_out_as_the_p4_header_says() {
    let mut datagram = b"\x11\x07\x01\x02\x03\x04\x81\x02\xfe\x05".to_vec();
    datagram.resize(266, 0);
    let expected = Header {
        size: Size::Small,
        call: 7,
        id: 0x0403_0201,
        slot: 0x102,
        set: true,
        exponents: [-2, 5],
    };
    assert_eq!(Header::parse(&datagram).unwrap().0, expected);
    assert_eq!(expected.to_bytes(), datagram[..10]);
    assert!(Header::parse(&datagram[..265]).is_none());
    for (index, byte) in [(0, 0x13), (0, 0x10), (0, 0x12), (6, 0x20)] {
        let mut broken = datagram.clone();
        broken[index] = byte;
        assert!(Header::parse(&broken).is_none());
    }

    let mut harness = Harness::new(1, Size::Large, 0.0, 1);
    harness.run(|_| (int_sum(2), [0x0102_0304, -2].as_bytes().to_vec()));
    assert_eq!(
        harness.sent[0][10..18],
        [1, 2, 3, 4, 0xff, 0xff, 0xff, 0xfe]
    );
}

#[test]
fn sums_are_right_through_loss_and_duplicates_on_several_laps_of_both_rings() {
    for (seed, ranks, size) in [
        (1, 1, Size::Small),
        (2, 3, Size::Large),
        (3, 4, Size::Small),
    ] {
        let mut harness = Harness::new(ranks, size, 0.05, seed);
        for _ in 0..4 {
            for len in [0, 1, 63, 64, 65, 255, 256, 257, 3100 * size.bytes() / 4] {
                harness.sum_integers(len).unwrap();
            }
        }
        assert!(harness.clients[0].calls.stats().retransmits > 0);
    }
    Harness::new(32, Size::Large, 0.05, 4)
        .sum_integers(5000)
        .unwrap();
}

#[test]
fn the_two_sizes_share_no_slot_and_each_slot_alternates_its_sets() {
    let mut harness = Harness::new(1, Size::Large, 0.0, 1);
    for _ in 0..8100 {
        [8, 256]
            .into_iter()
            .for_each(|len| harness.sum_integers(len).unwrap());
    }
    let mut last = std::collections::HashMap::new();
    for (header, _) in harness.sent.iter().map(|it| Header::parse(it).unwrap()) {
        let before = last.insert(header.slot, (header.size, header.set));
        assert_eq!(
            before.unwrap_or((header.size, true)),
            (header.size, !header.set)
        );
    }
}

#[test]
fn a_duplicate_that_a_whole_ring_has_overtaken_gives_an_error_and_no_sum() {
    let mut harness = Harness::new(2, Size::Small, 0.0, 1);
    harness.sum_integers(4001 * 64).unwrap();
    let ancient = harness.sent[0].clone();
    harness.feed(0, &ancient);
    let outcome = harness.sum_integers(4000 * 64);
    assert!(
        matches!(outcome, Err(Failure::CheckFailed { number: 2, .. })),
        "{outcome:?}"
    );
}

#[test]
fn ranks_that_make_different_calls_all_fail() {
    for lens in [[8, 9], [256, 512], [8, 256]] {
        let mut harness = Harness::new(2, Size::Large, 0.0, 1);
        let results = harness.run(|rank| (int_sum(lens[rank]), vec![1; 4 * lens[rank]]));
        assert!(results.iter().all(Result::is_err), "{lens:?}");
    }
}

#[test]
fn a_silent_switch_is_given_up_at_the_timeout() {
    let mut harness = Harness::new(2, Size::Large, 0.0, 1);
    harness.aggregator.remove(Default::default());
    assert!(matches!(
        harness.sum_integers(8),
        Err(Failure::NoSum { .. })
    ));
    assert!((TIMEOUT..TIMEOUT * 5 / 4).contains(&harness.now));
    assert!(harness.sent.len() < 30);
}

#[test]
fn float_sums_keep_their_bound_whatever_the_magnitudes() {
    for (ranks, len) in [(1, 1), (2, 64), (3, 300), (5, 20_000), (32, 700)] {
        let mut harness = Harness::new(ranks, Size::Large, 0.05, len as u64);
        let limit = |i: usize| 2_f64.powi((i / 256 * 37 % 240) as i32 - 120);
        let mut number = |i| ((harness.random.f64() - 0.5) * 2.0 * limit(i)) as f32;
        let inputs: Vec<Vec<f32>> = (0..ranks)
            .map(|_| (0..len).map(&mut number).collect())
            .collect();
        for (i, sum) in harness.sum_floats(&inputs).into_iter().enumerate() {
            let exact: f64 = inputs.iter().map(|input| f64::from(input[i])).sum();
            let bound =
                (ranks * ranks) as f64 * limit(i) / 2_f64.powi(31) + exact.abs() / 2_f64.powi(24);
            assert!(
                (f64::from(sum) - exact).abs() <= bound,
                "element {i}: {sum} for {exact}"
            );
        }
    }
}

#[test]
fn the_largest_floats_of_a_block_do_not_wrap_and_an_infinity_spoils_no_other_element() {
    let top = 1.0_f32.next_down();
    let mut inputs = vec![[[top; 256], [-top; 256], [0.0; 256], [1.0; 256]].concat(); 32];
    inputs[7][800] = f32::INFINITY;
    let sum = Harness::new(32, Size::Small, 0.0, 1).sum_floats(&inputs);
    assert_eq!([sum[0], sum[256], sum[512]], [32.0 * top, -32.0 * top, 0.0]);
    assert_eq!(sum[799..802], [32.0, f32::INFINITY, 32.0]);
}

#[test]
fn elements_of_8_bytes_are_not_cut_by_the_check_word() {
    for size in [Size::Small, Size::Large] {
        let input = |rank: usize| Vec::from_iter((0..300).map(|i| (i * (rank + 1)) as f64 / 7.0));
        let most = call(Collective::AllReduce(Op::Max), Type::F64, 300);
        let results =
            Harness::new(3, size, 0.05, 1).run(|rank| (most, input(rank).as_bytes().to_vec()));
        assert_eq!(results, vec![Ok(input(2).as_bytes().to_vec()); 3]);
    }
}

/// `tamper` gets rank 1's first packet of a call of full packets, once rank 0's is in the slot.
fn sum_with_a_tampered_packet(
    seed: u64,
    tamper: impl FnOnce(&mut Harness, Vec<u8>),
) -> Vec<Result<Vec<u8>, Failure>> {
    let mut harness = Harness::new(3, Size::Small, 0.0, seed);
    let [first, second] = [0, 1].map(|rank| {
        let (mut twin, mut sent) = (client(seed, rank, 3, Size::Small), Vec::new());
        twin.calls.start(int_sum(126), &[1; 504]);
        twin.poll(Time::ZERO, &mut sent);
        sent.remove(0)
    });
    harness.feed(0, &first);
    tamper(&mut harness, second);
    harness.run(|_| (int_sum(126), vec![1; 504]))
}

#[test]
fn a_full_packet_that_is_added_twice_fails_the_call_on_every_rank() {
    for seed in 0..200 {
        let results = sum_with_a_tampered_packet(seed, |harness, packet| {
            // A late duplicate for the slot's other set clears the rank's bit in this one.
            let mut late = packet.clone();
            late[6] ^= 0x80;
            for datagram in [&packet, &late, &packet] {
                harness.feed(1, datagram);
            }
        });
        // The rank that it stood in for finds the sum gone.
        let caught = |it: &_| matches!(it, Err(Failure::CheckFailed { number: 1, .. }));
        assert!(
            results[..2].iter().all(caught) && results[2].is_err(),
            "seed {seed}"
        );
    }
}

#[test]
fn any_flipped_bit_of_a_payload_fails_the_call_on_every_rank() {
    let intact = sum_with_a_tampered_packet(1, |harness, packet| harness.feed(1, &packet));
    assert_eq!(intact, vec![Ok(vec![3; 504]); 3]);
    for bit in (0..8 * 256).step_by(7) {
        let results = sum_with_a_tampered_packet(1, |harness, mut packet| {
            packet[10 + bit / 8] ^= 1 << (bit % 8);
            harness.feed(1, &packet);
        });
        assert!(results.iter().all(Result::is_err), "bit {bit}");
    }
}

#[test]
fn ranks_that_assert_different_values_all_fail() {
    let mut harness = Harness::new(2, Size::Large, 0.0, 1);
    for (value, client) in (0..).zip(&mut harness.clients) {
        client.calls.assert_same(value);
    }
    let results = harness.run(|_| (int_sum(8), vec![1; 32]));
    assert!(
        results
            .iter()
            .all(|it| matches!(it, Err(Failure::CheckFailed { .. })))
    );
}

#[test]
fn ranks_settle_on_the_least_window_and_on_large_packets_only_if_all_can_send_them() {
    for (offered, path, agreed) in [(1024, 1034, 1024), (1024, 1033, 256), (1000, 1034, 256)] {
        let Harness { mut aggregator, .. } = Harness::new(2, Size::Large, 0.0, 1);
        let mut requests = [0, 1].map(|rank| request(1, rank, 2, Size::Large));
        (requests[1].offer.window, requests[1].offer.payload) = (5, offered);
        let mut ranks = requests.map(|request| Negotiation::new(Time::ZERO, request));
        let mut outcomes = [None, None];
        for now in (0..1000).map(Duration::from_millis) {
            for rank in 0..2 {
                let (mut sent, mut replies) = (Vec::new(), Vec::<(Peer, Vec<u8>)>::new());
                outcomes[rank] = ranks[rank].poll(now, &mut sent);
                for datagram in sent.iter().filter(|it| rank == 0 || it.len() <= path) {
                    aggregator.handle(peer(rank), datagram, &mut replies);
                }
                for (to, reply) in replies {
                    ranks[usize::from(to.remote.ip().octets()[3]) - 1].handle(now, &reply);
                }
            }
        }
        let params = outcomes.map(|outcome| outcome.unwrap().unwrap().params);
        assert_eq!(params.map(|it| (it.window, it.payload)), [(5, agreed); 2]);
    }
}

#[test]
fn a_new_session_waits_for_a_busy_one_and_then_gets_fresh_slots() {
    let mut harness = Harness::new(2, Size::Large, 0.0, 1);
    harness.sum_integers(8).unwrap();
    let Harness {
        control,
        aggregator,
        ..
    } = &mut harness;
    control.tick(TICK, aggregator, &mut Vec::new());
    assert!(matches!(
        control.enrol(TICK, &worker(2, 0, 2), aggregator),
        Err(Refusal::Busy)
    ));
    control
        .enrol(TIMEOUT, &worker(2, 0, 2), aggregator)
        .unwrap();
    let twin = Enrolment {
        rank: 1,
        ..worker(2, 0, 2)
    };
    let refusal = control.enrol(TIMEOUT, &twin, aggregator).unwrap_err();
    assert!(
        refusal
            .to_string()
            .contains("both have the address 192.0.2.1")
    );
    assert!(
        control
            .enrol(TIMEOUT, &worker(2, 1, 3), aggregator)
            .is_err()
    );
    control
        .enrol(TIMEOUT, &worker(2, 1, 2), aggregator)
        .unwrap();
    harness.clients = [0, 1].map(|rank| client(2, rank, 2, Size::Small)).into();
    harness.sum_integers(8).unwrap();
}

#[test]
fn a_job_whose_rank_0_was_refused_does_not_spoil_the_next() {
    let mut harness = Harness::new(2, Size::Large, 0.0, 1);
    for (session, rank) in [(2, 1), (3, 0), (3, 1)] {
        let enrolment = worker(session, rank, 2);
        let outcome = harness
            .control
            .enrol(TIMEOUT, &enrolment, &mut harness.aggregator);
        outcome.unwrap();
    }
    harness.sum_integers(8).unwrap();
}

#[test]
fn a_draining_switch_refuses_sessions_and_ends_the_idle_one() {
    let Harness {
        control,
        aggregator,
        ..
    } = &mut Harness::new(1, Size::Large, 0.0, 1);
    control.drain();
    assert!(matches!(
        control.enrol(TIMEOUT, &worker(2, 0, 1), aggregator),
        Err(Refusal::Draining)
    ));
    for (seconds, drained) in [(9, false), (10, true)] {
        control.tick(Duration::from_secs(seconds), aggregator, &mut Vec::new());
        assert_eq!(control.is_drained(), drained);
    }
}
