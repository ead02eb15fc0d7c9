//! SwitchML's packet and rule, and our client on them, on a virtual clock.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use wiresum_protocol::encoding::{Call, Collective, Op, Type};
use wiresum_protocol::switch::{Control, Dataplane, Enrolment, Limits, Rejection, TICK, Tables};
use wiresum_protocol::switchml::packet::{Header, Size};
use wiresum_protocol::switchml::{Client, Trouble};
use wiresum_protocol::{Peer, Protocol, Rank, Time};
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

struct World {
    control: Control,
    tables: Tables,
    clients: Vec<Client>,
    now: Time,
    random: fastrand::Rng,
    /// The chance that a packet is lost, and that one to the switch comes again up to 2 ms later.
    faults: f64,
    delayed: Vec<(Time, usize, Vec<u8>)>,
    /// What rank 0 has sent.
    sent: Vec<Vec<u8>>,
}

impl World {
    fn new(ranks: usize, size: Size, faults: f64, seed: u64) -> World {
        let limits = Limits {
            engine: "test",
            max_payload: 1024,
            queue_bytes: usize::MAX,
            queue_frames: usize::MAX,
        };
        let mut tables = Tables::speaking(Protocol::SwitchMl, limits);
        let mut control = Control::switchml(Time::ZERO, [0; 16]);
        let join = |rank| {
            control
                .enrol(Time::ZERO, &worker(seed, rank, ranks), &mut tables)
                .unwrap();
            let mut client = Client::new(seed, Rank(rank as u16), ranks, TIMEOUT);
            client.widen(size, 16);
            client
        };
        let clients = (0..ranks).map(join).collect();
        let (now, delayed, sent) = Default::default();
        let random = fastrand::Rng::with_seed(seed);
        World {
            control,
            tables,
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
        self.tables.handle(peer(rank), datagram, &mut replies);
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
    fn run(&mut self, calls: impl Fn(usize) -> (Call, Vec<u8>)) -> Vec<Result<Vec<u8>, Trouble>> {
        let start = |(rank, client): (usize, &mut Client)| {
            let (call, data) = calls(rank);
            (client.start(call, &data), data)
        };
        let started: Vec<_> = self.clients.iter_mut().enumerate().map(start).collect();
        while !self
            .clients
            .iter()
            .zip(&started)
            .all(|(client, it)| client.is_settled(it.0))
        {
            self.step();
        }
        let ends = self.clients.iter_mut().zip(started);
        ends.map(|(client, (id, mut data))| client.take(id, &mut data).map(|_| data))
            .collect()
    }

    fn sum_integers(&mut self, len: usize) -> Result<(), Trouble> {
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
    for (place, byte) in [(0, 0x13), (0, 0x10), (0, 0x12), (6, 0x20)] {
        let mut broken = datagram.clone();
        broken[place] = byte;
        assert!(Header::parse(&broken).is_none());
    }

    let mut world = World::new(1, Size::Large, 0.0, 1);
    world.run(|_| (int_sum(2), [0x0102_0304, -2].as_bytes().to_vec()));
    assert_eq!(world.sent[0][10..18], [1, 2, 3, 4, 0xff, 0xff, 0xff, 0xfe]);
}

#[test]
fn sums_are_right_through_loss_and_duplicates_on_several_laps_of_both_rings() {
    for (seed, ranks, size) in [
        (1, 1, Size::Small),
        (2, 3, Size::Large),
        (3, 4, Size::Small),
    ] {
        let mut world = World::new(ranks, size, 0.05, seed);
        for _ in 0..4 {
            for len in [0, 1, 64, 65, 256, 257, 3100 * size.bytes() / 4] {
                world.sum_integers(len).unwrap();
            }
        }
        assert!(world.clients[0].stats().retransmits > 0);
    }
    World::new(32, Size::Large, 0.05, 4)
        .sum_integers(5000)
        .unwrap();
}

#[test]
fn the_two_sizes_share_no_slot_and_each_slot_alternates_its_sets() {
    let mut world = World::new(1, Size::Large, 0.0, 1);
    for _ in 0..8100 {
        [8, 256]
            .into_iter()
            .for_each(|len| world.sum_integers(len).unwrap());
    }
    let mut last = std::collections::HashMap::new();
    for (header, _) in world.sent.iter().map(|it| Header::parse(it).unwrap()) {
        let before = last.insert(header.slot, (header.size, header.set));
        assert_eq!(
            before.unwrap_or((header.size, true)),
            (header.size, !header.set)
        );
    }
}

#[test]
fn a_duplicate_that_a_whole_ring_has_overtaken_gives_an_error_and_no_sum() {
    let mut world = World::new(2, Size::Small, 0.0, 1);
    world.sum_integers(4001 * 64).unwrap();
    let ancient = world.sent[0].clone();
    world.feed(0, &ancient);
    let outcome = world.sum_integers(4000 * 64);
    assert!(
        matches!(outcome, Err(Trouble::Tainted { number: 2, .. })),
        "{outcome:?}"
    );
}

#[test]
fn ranks_that_make_different_calls_all_fail() {
    for lens in [[8, 9], [256, 512], [8, 256]] {
        let mut world = World::new(2, Size::Large, 0.0, 1);
        let results = world.run(|rank| (int_sum(lens[rank]), vec![1; 4 * lens[rank]]));
        assert!(results.iter().all(Result::is_err), "{lens:?}");
    }
}

#[test]
fn a_silent_switch_is_given_up_at_the_timeout() {
    let mut world = World::new(2, Size::Large, 0.0, 1);
    world.tables.remove(Default::default());
    assert!(matches!(
        world.sum_integers(8),
        Err(Trouble::Unanswered { .. })
    ));
    assert!((TIMEOUT..TIMEOUT * 5 / 4).contains(&world.now));
    assert!(world.sent.len() < 30);
}

#[test]
fn float_sums_keep_their_bound_whatever_the_magnitudes() {
    for (ranks, len) in [(1, 1), (2, 64), (3, 300), (5, 20_000), (32, 700)] {
        let mut world = World::new(ranks, Size::Large, 0.05, len as u64);
        let limit = |i: usize| 2_f64.powi((i / 256 * 37 % 240) as i32 - 120);
        let mut number = |i| ((world.random.f64() - 0.5) * 2.0 * limit(i)) as f32;
        let inputs: Vec<Vec<f32>> = (0..ranks)
            .map(|_| (0..len).map(&mut number).collect())
            .collect();
        for (i, sum) in world.sum_floats(&inputs).into_iter().enumerate() {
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
fn the_largest_floats_of_a_block_do_not_wrap_and_a_nan_spoils_only_its_block() {
    let top = 1.0_f32.next_down();
    let mut inputs = vec![[[top; 64], [-top; 64], [0.0; 64], [1.0; 64]].concat(); 32];
    inputs[7][200] = f32::INFINITY;
    let sum = World::new(32, Size::Small, 0.0, 1).sum_floats(&inputs);
    assert_eq!([sum[0], sum[64], sum[128]], [32.0 * top, -32.0 * top, 0.0]);
    assert!(sum[192..].iter().all(|x| x.is_nan()));
}

#[test]
fn a_new_session_waits_for_a_busy_one_and_then_gets_fresh_slots() {
    let mut world = World::new(2, Size::Large, 0.0, 1);
    world.sum_integers(8).unwrap();
    let World {
        control, tables, ..
    } = &mut world;
    control.tick(TICK, tables, &mut Vec::new());
    assert_eq!(
        control.enrol(TICK, &worker(2, 0, 2), tables),
        Err(Rejection::Busy)
    );
    control.enrol(TIMEOUT, &worker(2, 0, 2), tables).unwrap();
    let twin = Enrolment {
        rank: 1,
        ..worker(2, 0, 2)
    };
    let refusal = control.enrol(TIMEOUT, &twin, tables).unwrap_err();
    assert!(
        refusal
            .to_string()
            .contains("both have the address 192.0.2.1")
    );
    assert!(control.enrol(TIMEOUT, &worker(2, 1, 3), tables).is_err());
    control.enrol(TIMEOUT, &worker(2, 1, 2), tables).unwrap();
    world.clients = [0, 1]
        .map(|rank| Client::new(2, Rank(rank), 2, TIMEOUT))
        .into();
    world.sum_integers(8).unwrap();
}

#[test]
fn a_job_whose_rank_0_was_refused_does_not_spoil_the_next() {
    let mut world = World::new(2, Size::Large, 0.0, 1);
    for (session, rank) in [(2, 1), (3, 0), (3, 1)] {
        let enrolment = worker(session, rank, 2);
        let outcome = world.control.enrol(TIMEOUT, &enrolment, &mut world.tables);
        outcome.unwrap();
    }
    world.sum_integers(8).unwrap();
}

#[test]
fn a_draining_switch_refuses_sessions_and_ends_the_idle_one() {
    let World {
        control, tables, ..
    } = &mut World::new(1, Size::Large, 0.0, 1);
    control.drain();
    assert!(matches!(
        control.enrol(TIMEOUT, &worker(2, 0, 1), tables),
        Err(Rejection::Unable(_))
    ));
    for (seconds, drained) in [(9, false), (10, true)] {
        control.tick(Duration::from_secs(seconds), tables, &mut Vec::new());
        assert_eq!(control.is_drained(), drained);
    }
}
