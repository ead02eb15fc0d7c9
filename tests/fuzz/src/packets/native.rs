//! A job in the native protocol, from joining to leaving, with a root, a leaf and a status reader.

use std::time::Duration;

use wiresum_protocol::client::{JoinRequest, NativeHandshake, ReadStep, StatusReader};
use wiresum_protocol::switch::{Aggregator, ControlPlane, Policy, TICK};
use wiresum_protocol::wire::control::Message;
use wiresum_protocol::wire::data::Header;
use wiresum_protocol::wire::is_control;
use wiresum_protocol::{JobIdentity, JobParams, Key, Nonce, Peer, Rank, Time};

use super::LIMITS;
use super::network::{Network, Node, Sent, first_sum, peer};
use super::rank::Client;
use crate::Target;
use crate::input::Input;

pub const NATIVE: Target = Target {
    name: "native",
    run,
    seeds: || {
        Vec::from_iter((0..6).map(|it| vec![it, it / 2, it, it, 9, 1, 0, 20, 3, 2, 31, 2, 3]))
    },
};

const ROOT: u8 = 0;
const LEAF: u8 = 1;

/// With no forgery every result is right. After any, the root still serves another job.
fn run(input: &[u8]) -> bool {
    let mut input = Input(input);
    let job = JobConfig {
        name: "job",
        ranks: input.choose(&[1, 2, 3]),
        on_leaf: input.choose(&[0, 1, 2]),
        key: Key::new(input.choose(&[&[][..], &[7; 16]])),
        second_call: input.byte(),
    };
    let mut network = job.network();
    network.obey(input);
    let mut results = network.settle(job.ranks.into(), 300);
    results.retain(|sum| !sum.is_empty());
    let are_right = results.iter().all(|sum| *sum == first_sum(job.ranks));
    assert!(are_right || network.is_forged);
    for datagram in &network.traffic {
        assert!(Header::parse(datagram).is_some() || Message::parse(datagram).is_some());
    }

    network.keep_only_root();
    let next = JobConfig {
        name: "a job that comes afterwards",
        ranks: 1,
        on_leaf: 0,
        ..job.clone()
    };
    let rank = next.client(network.now, 0);
    network.nodes.push(Box::new(rank));
    assert_eq!(network.settle(1, 2000), [first_sum(1)]);
    results.len() == usize::from(job.ranks)
}

#[derive(Clone)]
struct JobConfig {
    name: &'static str,
    ranks: u8,
    /// How many of them use the leaf.
    on_leaf: u8,
    key: Option<Key>,
    second_call: u8,
}

impl JobConfig {
    fn sample() -> JobConfig {
        JobConfig {
            name: "job",
            ranks: 2,
            on_leaf: 1,
            key: Key::new(&[7; 16]),
            second_call: 0,
        }
    }

    fn network(&self) -> Network {
        let mut network = Network::default();
        let nodes = &mut network.nodes;
        nodes.push(Box::new(Switch::new(ROOT, &self.key)));
        nodes.push(Box::new(Switch::new(LEAF, &self.key)));
        for rank in 0..self.ranks {
            nodes.push(Box::new(self.client(Time::ZERO, rank)));
        }
        nodes.push(Box::new(StatusClient {
            reader: Some(StatusReader::new(Nonce(99), self.key.clone())),
            switch: peer(self.on_leaf % 2),
            next: 2 * TICK,
        }));
        network
    }
}

/// The packets of a job without faults.
pub fn traffic() -> Vec<Vec<u8>> {
    let mut network = JobConfig::sample().network();
    (0..300).for_each(|_| network.turn());
    network.traffic
}

/// Of a switch with no job, one that forms, and one that runs.
pub fn statuses() -> Vec<Vec<u8>> {
    let (job, now) = (JobConfig::sample(), Time::ZERO);
    let mut root = Switch::new(ROOT, &job.key);
    let mut ranks = [0, 1].map(|rank| job.client(now, rank));
    let mut statuses = Vec::new();
    for _ in 0..7 {
        statuses.push(root.control.status(now, &root.aggregator).to_bytes());
        for (node, rank) in (0..).zip(&mut ranks) {
            let (mut requests, mut replies) = (Sent::new(), Sent::new());
            rank.poll(now, &mut requests);
            for (_, request) in requests {
                root.handle(now, peer(node), &request, &mut replies);
            }
            for (_, reply) in replies {
                rank.handle(now, peer(ROOT), &reply, &mut Sent::new());
            }
        }
    }
    statuses.dedup();
    statuses
}

struct Switch {
    control: ControlPlane,
    aggregator: Aggregator,
    next_tick: Time,
}

impl Switch {
    fn new(node: u8, key: &Option<Key>) -> Switch {
        let policy = Policy {
            key: key.clone(),
            upstream: (node == LEAF).then(|| peer(ROOT)),
            ..Policy::new([node; 16])
        };
        Switch {
            control: ControlPlane::new(Time::ZERO, policy),
            aggregator: Aggregator::new(LIMITS),
            next_tick: Time::ZERO,
        }
    }
}

impl Node for Switch {
    fn handle(&mut self, now: Time, from: Peer, datagram: &[u8], out: &mut Sent) {
        let aggregator = &mut self.aggregator;
        match is_control(datagram) {
            true => self.control.handle(now, from, datagram, aggregator, out),
            false => aggregator.handle(from, datagram, out),
        }
    }

    fn poll(&mut self, now: Time, out: &mut Sent) {
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.control.tick(now, &mut self.aggregator, out);
        }
    }
}

impl JobConfig {
    fn client(&self, now: Time, rank: u8) -> Client<NativeHandshake> {
        let request = JoinRequest {
            identity: JobIdentity::named(self.name),
            rank: Rank(rank.into()),
            offer: JobParams {
                ranks: self.ranks.into(),
                window: 2,
                payload: 128,
            },
            timeout: Duration::from_secs(1),
            mtu: 1500,
            nonce: Nonce(now.as_micros() as u64 + u64::from(rank)),
            key: self.key.clone(),
        };
        let switch = peer(if rank < self.on_leaf { LEAF } else { ROOT });
        Client::new(now, request, switch, self.second_call)
    }
}

/// Reads one status.
struct StatusClient {
    reader: Option<StatusReader>,
    switch: Peer,
    next: Time,
}

impl Node for StatusClient {
    fn handle(&mut self, now: Time, _: Peer, datagram: &[u8], _: &mut Sent) {
        match self.reader.as_mut().map(|it| it.handle(datagram)) {
            Some(ReadStep::Advanced) => self.next = now,
            Some(ReadStep::Finished(_)) => self.reader = None,
            Some(ReadStep::Ignored) | None => {}
        }
    }

    fn poll(&mut self, now: Time, out: &mut Sent) {
        if let Some(reader) = self.reader.as_ref().filter(|_| now >= self.next) {
            out.push((self.switch, reader.request()));
            self.next = now + 5 * TICK;
        }
    }
}
