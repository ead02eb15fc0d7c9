//! A port's GSO discovery and a switch, across paths that treat batches in different ways.

mod common;

use std::time::Duration;

use common::{Switch, join, ms, peer, policy};
use fastrand::Rng;
use wiresum_protocol::client::{GsoDiscovery, GsoFallback, GsoSocket};
use wiresum_protocol::switch::{Notice, Policy, TICK};
use wiresum_protocol::wire::PAYLOAD_UNIT;
use wiresum_protocol::wire::data::HEADER_LEN;
use wiresum_protocol::wire::gso::{Direction, GsoState};
use wiresum_protocol::{JobParams, Key, Nonce};

const MTU: usize = 1500;
const PARAMS: JobParams = JobParams {
    ranks: 1,
    channels: 1,
    window: 64,
    payload: 1432,
};
const PORT: u16 = 1;

/// What becomes of packets in one direction.
#[derive(Clone, Copy)]
enum Path {
    Segments,
    /// Loses whatever is longer.
    Limits(usize),
    /// Delivers whatever is longer as one datagram.
    MergesAbove(usize),
    /// Delivers only the first datagram of a batch that is longer than the MTU.
    Truncates,
    /// Loses this share of the batches and datagrams, and then of the batches' parts.
    Noisy(f64),
}

impl Path {
    fn carry(self, rng: &mut Rng, bytes: &[u8]) -> Vec<Vec<u8>> {
        // Probes hold only zeros, so the second header shows where to segment.
        let second = (HEADER_LEN..bytes.len())
            .step_by(PAYLOAD_UNIT)
            .find(|&at| bytes[at..].starts_with(&bytes[..3]));
        let parts = bytes
            .chunks(second.unwrap_or(bytes.len()))
            .map(<[u8]>::to_vec);
        match self {
            Path::Limits(most) if bytes.len() > most => Vec::new(),
            Path::MergesAbove(most) if bytes.len() > most => vec![bytes.to_vec()],
            Path::Truncates if bytes.len() > MTU => parts.take(1).collect(),
            Path::Noisy(loss) if rng.f64() < loss => Vec::new(),
            Path::Noisy(loss) if second.is_some() => parts.filter(|_| rng.f64() >= loss).collect(),
            _ => parts.collect(),
        }
    }
}

#[derive(Default)]
struct Port {
    sent: Vec<Vec<u8>>,
    batching: bool,
}

impl GsoSocket for Port {
    fn send_alone(&mut self, datagram: &[u8]) {
        self.sent.push(datagram.to_vec());
    }

    fn send_batch(&mut self, bytes: &[u8], _: usize) -> bool {
        self.sent.push(bytes.to_vec());
        true
    }

    fn set_batching(&mut self, on: bool) {
        self.batching = on;
    }
}

struct Harness {
    gso: GsoDiscovery,
    port: Port,
    switch: Switch,
    /// To the switch, and from it.
    paths: [Path; 2],
    rng: Rng,
    fallbacks: Vec<GsoFallback>,
    /// Whether each end has ever batched.
    ever: [bool; 2],
    bytes: [usize; 2],
}

impl Harness {
    fn new(paths: [Path; 2]) -> Harness {
        Harness::with(Switch::start(), None, paths)
    }

    fn with(switch: Switch, key: Option<Key>, paths: [Path; 2]) -> Harness {
        let mut gso = GsoDiscovery::new(Nonce(9), key, MTU);
        gso.start(PARAMS.payload);
        Harness {
            gso,
            port: Port::default(),
            switch,
            paths,
            rng: Rng::with_seed(1),
            fallbacks: Vec::new(),
            ever: [false; 2],
            bytes: [0; 2],
        }
    }

    fn batching(&self) -> [bool; 2] {
        let by_switch = self.switch.batching.contains(&peer(PORT).remote);
        [self.port.batching, by_switch]
    }

    fn pass(&mut self, time: Duration) -> [bool; 2] {
        for _ in 0..time.div_duration_f64(TICK) as u32 {
            self.switch.tick();
            while self.gso.deadline() <= self.switch.now {
                self.exchange();
            }
        }
        self.batching()
    }

    fn exchange(&mut self) {
        let (now, [up, down]) = (self.switch.now, self.paths);
        self.fallbacks.extend(self.gso.poll(now, &mut self.port));
        for sent in std::mem::take(&mut self.port.sent) {
            self.bytes[0] += sent.len();
            for datagram in up.carry(&mut self.rng, &sent) {
                for (_, reply) in self.switch.handle(peer(PORT), &datagram) {
                    self.bytes[1] += reply.len();
                    for datagram in down.carry(&mut self.rng, &reply) {
                        self.gso.handle(now, &datagram);
                    }
                }
            }
        }
        self.ever = [0, 1].map(|end| self.ever[end] || self.batching()[end]);
    }
}

const DIRECTIONS: [Direction; 2] = [Direction::ToSwitch, Direction::FromSwitch];

fn broken_in(direction: usize, path: Path) -> [Path; 2] {
    [0, 1].map(|each| {
        if each == direction {
            path
        } else {
            Path::Segments
        }
    })
}

fn lost(bytes: u16) -> GsoState {
    GsoState::Lost { bytes, probes: 16 }
}

#[test]
fn a_sound_path_is_proven_at_once_and_stays_so() {
    let mut harness = Harness::new([Path::Segments; 2]);
    assert_eq!(harness.pass(TICK), [true; 2]);
    let bytes = harness.bytes[0];
    assert_eq!(harness.pass(ms(20_000)), [true; 2]);
    assert_eq!(harness.bytes[0] - bytes, 20 * 64);
    assert!(harness.fallbacks.is_empty());
}

#[test]
fn a_path_that_has_not_delivered_a_probe_gets_no_second() {
    let mut harness = Harness::new([Path::Segments; 2]);
    harness.pass(TICK);
    harness.paths = [Path::Limits(0); 2];
    let before = harness.bytes[0];
    harness.gso.note_losses(u32::MAX, PARAMS);
    harness.pass(ms(10_000));
    // One of 45 datagrams each way, and otherwise only pings and reports.
    let beyond = harness.bytes[0] - before - 2 * 45 * 1472;
    assert!(beyond < 8000, "{beyond}");
    harness.paths = [Path::Segments; 2];
    assert_eq!(harness.pass(ms(2000)), [true; 2]);
}

#[test]
fn constant_stalls_bring_ever_fewer_probes() {
    let mut harness = Harness::new([Path::Segments; 2]);
    harness.pass(TICK);
    let before = harness.bytes[0];
    for _ in 0..200 {
        harness.gso.note_losses(u32::MAX, PARAMS);
        assert_eq!(harness.pass(ms(100)), [true; 2]);
    }
    // At 0, 1, 3, 7 and 15 s.
    assert_eq!((harness.bytes[0] - before) / (2 * 45 * 1472), 5);
}

#[test]
fn a_direction_that_breaks_long_batches_never_gets_one_and_the_other_does() {
    for (path, state) in [
        (Path::Limits(MTU), lost(2944)),
        (Path::Truncates, lost(2944)),
    ] {
        for (index, direction) in DIRECTIONS.into_iter().enumerate() {
            let mut harness = Harness::new(broken_in(index, path));
            assert_eq!(harness.pass(ms(2000)), [index != 0, index != 1]);
            assert!(!harness.ever[index]);
            assert_eq!(harness.fallbacks, [GsoFallback { direction, state }]);
        }
    }
}

#[test]
fn a_batch_that_arrives_as_one_datagram_settles_it() {
    for (index, bytes) in [(0, 96), (1, 2944)] {
        let mut harness = Harness::new(broken_in(index, Path::MergesAbove(0)));
        assert_eq!(harness.pass(TICK), [index != 0, index != 1]);
        let (direction, state) = (DIRECTIONS[index], GsoState::Unsegmented { bytes });
        assert_eq!(harness.fallbacks, [GsoFallback { direction, state }]);
        assert!(!harness.ever[index]);
    }
}

#[test]
fn losses_end_batches_that_have_broken_even_if_only_long_ones_have() {
    for (index, direction) in DIRECTIONS.into_iter().enumerate() {
        let mut harness = Harness::new([Path::Segments; 2]);
        harness.pass(TICK);
        harness.paths = broken_in(index, Path::Limits(20_000));
        for _ in 0..3 {
            harness.gso.note_losses(44, PARAMS);
            // They pause long before the verdict.
            assert_eq!(harness.pass(TICK), [index != 0, index != 1]);
            assert_eq!(harness.pass(ms(10_000)), [index != 0, index != 1]);
        }
        let state = lost(44 * 1472);
        assert_eq!(harness.fallbacks, [GsoFallback { direction, state }]);
        let peer = peer(PORT).remote;
        let notices = [Notice::GsoEnded { peer, state }];
        assert_eq!(harness.switch.control.take_notices(), notices[..index]);
    }
}

#[test]
fn random_loss_ends_no_batches() {
    let mut harness = Harness::new([Path::Noisy(0.15); 2]);
    for _ in 0..200 {
        harness.pass(ms(1000));
        harness.gso.note_losses(u32::MAX, PARAMS);
    }
    harness.paths = [Path::Segments; 2];
    assert_eq!(harness.pass(ms(2000)), [true; 2]);
    assert_eq!(harness.fallbacks, []);
}

#[test]
fn a_path_that_loses_single_datagrams_too_is_not_blamed_on_batches() {
    for most in [0, 1000] {
        let mut harness = Harness::new([Path::Segments; 2]);
        harness.pass(TICK);
        harness.paths = [Path::Segments, Path::Limits(most)];
        harness.gso.note_losses(u32::MAX, PARAMS);
        harness.pass(ms(30_000));
        harness.paths = [Path::Segments; 2];
        assert_eq!(harness.pass(ms(2000)), [true; 2]);
        assert_eq!(harness.fallbacks, []);
    }
}

#[test]
fn probes_add_little_to_a_lossy_job() {
    let mut harness = Harness::new([Path::Segments; 2]);
    // A twentieth of a million packets.
    for _ in 0..1000 {
        harness.gso.note_losses(50, PARAMS);
        harness.pass(TICK);
    }
    let packets = harness.bytes.map(|bytes| bytes / 1472);
    assert!(
        packets.iter().all(|count| (200..1000).contains(count)),
        "{packets:?}"
    );
}

#[test]
fn a_switch_that_sends_no_batches_says_so_once() {
    let mut harness = Harness::new([Path::Segments; 2]);
    harness.switch.offers_batches = false;
    assert_eq!(harness.pass(TICK), [true, false]);
    let bytes = harness.bytes;
    harness.pass(ms(10_000));
    assert_eq!((harness.bytes, harness.fallbacks), (bytes, Vec::new()));
}

#[test]
fn the_switch_forgets_a_port_that_joins_anew_or_stops_reporting() {
    let mut harness = Harness::new([Path::Segments; 2]);
    harness.pass(TICK);
    harness.switch.repeat(&mut join(PORT, 0, 1));
    assert_eq!(harness.batching(), [true, false]);
    harness.gso.start(PARAMS.payload);
    assert_eq!(harness.pass(TICK), [true; 2]);
    harness.switch.pass(ms(5000));
    assert_eq!(harness.batching(), [true, false]);
    assert_eq!(harness.pass(TICK), [true; 2]);
}

#[test]
fn only_a_holder_of_the_key_gets_batches() {
    for (byte, holds) in [(1, true), (2, false)] {
        let key = Key::new(&[1; 16]);
        let switch = Switch::with(Policy { key, ..policy() });
        let mut harness = Harness::with(switch, Key::new(&[byte; 16]), [Path::Segments; 2]);
        assert_eq!(harness.pass(ms(1000)), [true, holds]);
    }
}
