//! Bits that flip in transit change no result and fail no job.

use std::collections::HashSet;
use std::thread;

use fastrand::Rng;
use wiresum_collective::{Op, Protocol, Transport};
use wiresum_conformance::{PACKET_WORDS, Testbed, assert_calls, check_sum};
use wiresum_dataplane::Engine;
use wiresum_lab::{BitFlipper, Checksums, Damage, FlipCounts, Layout, Middlebox};
use wiresum_protocol::switch::Event;
use wiresum_protocol::wire::frame::{HEADERS_LEN, IP_UDP_LEN};
use wiresum_soak::checked::draw_call;

const RANKS: usize = 4;
const ALL_BITS: u64 = 100_000;
/// In each mode on each of the 14 testbeds, and over at least this many jobs.
const BITS: u64 = ALL_BITS.div_ceil(2 * 14);
const JOBS: u64 = 2;

/// Every engine with every transport, RoCE, and stacks.
fn testbeds(ranks: usize) -> impl Iterator<Item = Testbed> {
    let mut layout = Layout::new(ranks);
    layout.single_nic = true;
    Testbed::each_on(&layout)
        .chain(Testbed::each_on_with(Protocol::Roce, &layout))
        .chain(Testbed::each_stack(&layout))
}

/// Makes calls until `is_enough` holds on some rank. Returns the damaged packets of each.
fn run_job(testbed: &Testbed, seed: u64, is_enough: impl Fn() -> bool + Sync) -> Vec<u64> {
    testbed.run(|group| {
        let (mut rng, mut is_over) = (Rng::with_seed(seed), [0_u8]);
        while is_over == [0] {
            let salt = rng.u64(..);
            let draw = |len| {
                let len = rng.usize(..len);
                draw_call(&mut rng, len, RANKS)
            };
            assert_calls(group, [10, 100, 3000].repeat(8).into_iter().map(draw), salt);
            is_over = [is_enough().into()];
            group.allreduce(&mut is_over, Op::LogicalOr).unwrap();
        }
        group.stats().damaged
    })
}

fn flip_bits(testbed: &Testbed, checksums: Checksums, seed: u64) -> FlipCounts {
    let switches = || (testbed.leaves().map(|leaf| leaf.handle())).chain([testbed.handle()]);
    let damaged = || switches().map(|it| it.status().counters[Event::DroppedDamaged]);
    let before = Vec::from_iter(damaged());
    let damage = Damage {
        seed,
        probability: 0.1,
        checksums,
    };
    let flipper = BitFlipper::install(testbed.network(), damage).unwrap();
    let mut at_ranks = vec![0; RANKS];
    for job in 1..=JOBS {
        let is_enough = || flipper.counts().bits * JOBS >= BITS * job;
        let counts = run_job(testbed, seed * JOBS + job, is_enough);
        (at_ranks.iter_mut().zip(counts)).for_each(|(all, more)| *all += more);
    }
    let at_switches = Vec::from_iter(damaged().zip(before).map(|(now, before)| now - before));
    let flips = flipper.counts();
    println!("{checksums:?}: {flips:?}; damaged at switches {at_switches:?}, ranks {at_ranks:?}");

    let from_others = flips.bits - flips.from_switch;
    let kinds = [flips.from_switch, from_others, flips.in_control_packets];
    assert!(kinds.iter().chain(&flips.by_layer).all(|&bits| bits > 0));
    // The kernel keeps what fails the UDP checksum from a socket, and counts that itself.
    let is_recomputed = checksums == Checksums::Recomputed;
    if is_recomputed || testbed.engine() != Engine::Udp {
        assert!(at_switches.last() > Some(&0));
    }
    if is_recomputed || testbed.transport != Transport::Udp {
        assert!(at_ranks.iter().all(|&count| count > 0));
    }
    if is_recomputed {
        // Two thirds of the damaged frames are damaged past the UDP header.
        let counted: u64 = at_switches.iter().chain(&at_ranks).sum();
        assert!((flips.frames / 3..=flips.frames).contains(&counted));
        assert!(at_switches.iter().all(|&count| count > 0));
    }
    flips
}

#[test]
fn a_hundred_thousand_flipped_bits_change_no_result_and_fail_no_job() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let (mut flips, mut seeds) = (FlipCounts::default(), 0..);
    for testbed in testbeds(RANKS) {
        for checksums in [Checksums::Recomputed, Checksums::Left] {
            flips += flip_bits(&testbed, checksums, seeds.next().unwrap());
        }
    }
    println!("in all: {flips:?}");
    assert!(flips.bits >= ALL_BITS);
}

/// Damages some frames, and the first of each flow: a host learns most from that one.
fn run_job_with_flipped(testbed: &Testbed, bit: usize) {
    println!("{testbed}: bit {} of byte {}", bit % 8, bit / 8);
    let (mut flows, mut rng) = (HashSet::new(), Rng::with_seed(bit as u64));
    let flip = move |frame: &mut [u8]| {
        let addresses_and_ports = frame[HEADERS_LEN - 16..][..12].to_vec();
        if flows.insert(addresses_and_ports) || rng.u8(..4) == 0 {
            Checksums::Recomputed.flip(frame, &[bit]);
        }
        true
    };
    let _middlebox = Middlebox::install(testbed.network(), flip).unwrap();
    testbed.run(|group| check_sum(group, 3 * PACKET_WORDS, 0).unwrap());
}

/// Our checksum does not cover these headers, and chance seldom hits them in a join.
#[test]
#[ignore = "slow: run by make test-all"]
fn no_bit_of_the_ip_and_udp_headers_fails_a_join() {
    let ip = 8 * (HEADERS_LEN - IP_UDP_LEN);
    // All of the version, header length and flags, and the last bit of each other field.
    let last_bytes = [1, 3, 5, 7, 8, 9, 15, 19, 21, 23, 25];
    let bits = (0..8)
        .chain(48..51)
        .chain(last_bytes.map(|byte| 8 * byte + 7));
    // They mostly wait, so they run side by side.
    thread::scope(|scope| {
        for testbed in testbeds(1) {
            let bits = bits.clone();
            scope.spawn(move || bits.for_each(|bit| run_job_with_flipped(&testbed, ip + bit)));
        }
    });
}

/// Hosts learn from a join's frames where to send the job's, so a third of them get another address.
#[test]
#[ignore = "slow: run by make test-all"]
fn no_damaged_mac_address_fails_a_join() {
    let run_jobs = |testbed: Testbed| {
        let mut rng = Rng::with_seed(1);
        let damage = move |frame: &mut [u8]| {
            if rng.u8(..3) == 0 {
                let mac = &mut frame[6 * rng.usize(..2)..][..6];
                // With the bit of a multicast address, which no bridge takes as a source.
                mac[0] ^= u8::from(rng.bool());
                rng.fill(&mut mac[2..]);
            }
            true
        };
        let _middlebox = Middlebox::install(testbed.network(), damage).unwrap();
        for job in 0..20 {
            println!("{testbed}: job {job}");
            testbed.run(|group| check_sum(group, 3 * PACKET_WORDS, 0).unwrap());
        }
    };
    thread::scope(|scope| testbeds(1).for_each(|it| _ = scope.spawn(move || run_jobs(it))));
}
