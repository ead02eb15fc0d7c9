//! A session in SwitchML's protocol. The target `grpc` covers how one is set up.

use std::collections::BTreeMap;
use std::time::Duration;

use wiresum_protocol::client::JoinRequest;
use wiresum_protocol::switchml::Negotiation;
use wiresum_protocol::switchml::packet::{Header, Size};
use wiresum_protocol::switchml::slot::{Action, Slot};
use wiresum_protocol::{JobIdentity, JobParams, Nonce, Peer, Rank, Time};

use super::network::{Network, Node, SECOND_CALLS, Sent, first_sum, peer};
use super::rank::Client;
use crate::Target;
use crate::input::Input;

pub const SWITCHML: Target = Target {
    name: "switchml",
    run,
    seeds: || {
        let seed = |it| vec![it, it, it, 2, 1, 0, 3, 3, 2, 1, 2, 3];
        Vec::from_iter((0..SECOND_CALLS.len() as u8).map(seed))
    },
};

/// With no forgery every result is right. With any, every rank still ends, in time.
fn run(input: &[u8]) -> bool {
    let mut input = Input(input);
    let ranks = input.choose(&[1, 2, 3]);
    let size = input.choose(&[Size::Small, Size::Large]);
    let mut network = network(ranks, size, input.byte());
    network.obey(input);
    let results = network.settle(ranks.into(), 20_000);
    assert_eq!(results.len(), usize::from(ranks), "a rank hangs");
    let is_right = |sum: &Vec<u8>| *sum == first_sum(ranks);
    assert!(network.is_forged || results.iter().all(|sum| is_right(sum) || sum.is_empty()));
    results.iter().all(is_right)
}

/// The packets of sessions without faults.
pub fn traffic() -> Vec<Vec<u8>> {
    let of_size = |size| {
        let mut network = network(2, size, 0);
        network.settle(2, 100);
        network.traffic
    };
    [Size::Small, Size::Large].map(of_size).concat()
}

fn network(ranks: u8, size: Size, choice: u8) -> Network {
    let mut network = Network::default();
    let slots = BTreeMap::new();
    network.nodes.push(Box::new(Switch { ranks, slots }));
    for rank in 0..ranks {
        let request = JoinRequest {
            identity: JobIdentity::named(""),
            rank: Rank(rank.into()),
            offer: JobParams {
                ranks: ranks.into(),
                channels: 1,
                window: 2,
                payload: size.bytes() as u16,
            },
            timeout: Duration::from_secs(1),
            mtu: 1500,
            nonce: Nonce(7),
            key: None,
        };
        let client = Client::<Negotiation>::new(Time::ZERO, request, peer(0), choice);
        network.nodes.push(Box::new(client));
    }
    network
}

/// The real slots, but only those in use: making all 8,192 would take most of each run.
struct Switch {
    ranks: u8,
    slots: BTreeMap<u16, Slot>,
}

impl Node for Switch {
    fn handle(&mut self, _: Time, from: Peer, datagram: &[u8], out: &mut Sent) {
        let workers = || (1..=self.ranks).map(peer);
        let rank = workers().position(|worker| worker == from);
        let Some(((header, payload), rank)) = Header::parse(datagram).zip(rank) else {
            return;
        };
        let slot = self.slots.entry(header.slot).or_default();
        let action = slot.apply(self.ranks, Rank(rank as u16), &header, payload);
        let (head, sum) = slot.reply(header);
        let reply = |to| (to, [&head.to_bytes(), sum].concat());
        match action {
            Action::SendToAll => out.extend(workers().map(reply)),
            Action::SendAgain => out.push(reply(from)),
            Action::Wait | Action::Drop => {}
        }
    }
}
