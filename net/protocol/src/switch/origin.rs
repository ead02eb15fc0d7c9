//! The way from the root to a rank, and the tree that a job's ways make.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;

use super::Limits;
use super::fit::{self, Node, Offer};
use crate::wire::control::{Berth, Hop, Message, Relayed};
use crate::wire::limit::PayloadLimit;
use crate::{MAX_RANKS, Peer, Rank, Shape};

/// Where a request came from.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    /// The rank, or the topmost leaf that it is behind.
    pub peer: Peer,
    /// What each leaf on the way saw, from the rank's own leaf upwards.
    pub hops: Vec<Hop>,
}

impl Origin {
    /// The sender that each switch on the way sees, from the root downwards.
    pub fn chain(&self) -> Vec<SocketAddrV4> {
        let below = self.hops.iter().rev().map(|hop| hop.peer.remote);
        [self.peer.remote].into_iter().chain(below).collect()
    }

    /// The rank's own address.
    pub fn address(&self) -> SocketAddrV4 {
        self.hops.first().map_or(self.peer, |hop| hop.peer).remote
    }

    /// `reply` as it must be sent to `self.peer`.
    pub fn wrap(&self, reply: Message, note: &str) -> Message {
        Relayed::wrap(self.hops.clone(), note.to_owned(), reply)
    }
}

/// A job's ranks and leaves, each with a place in the slots of the switch above it.
pub(super) struct Tree {
    /// The root's children, by place.
    pub children: Vec<Peer>,
    /// For each rank, its seat at each switch from the root downwards.
    seats: Vec<Vec<Seat>>,
    switches: Vec<Node>,
}

#[derive(Clone, Copy)]
struct Seat {
    switch: usize,
    place: Rank,
}

impl Tree {
    /// `origins` are in rank order, so on a switch by itself each rank's place is its number.
    pub fn new<'a>(
        origins: impl Iterator<Item = &'a Origin>,
        root: Limits,
    ) -> Result<Tree, String> {
        let mut tree = Tree {
            children: Vec::new(),
            seats: Vec::new(),
            switches: vec![Node::root(root)],
        };
        let mut leaves: BTreeMap<(usize, SocketAddrV4), (Seat, usize)> = BTreeMap::new();
        for origin in origins {
            let (mut switch, mut seats) = (0, Vec::new());
            for (hop, address) in origin.hops.iter().rev().zip(origin.chain()) {
                let (seat, leaf) = *leaves.entry((switch, address)).or_insert_with(|| {
                    tree.switches.push(Node::leaf(address, hop));
                    (tree.seat_at(switch, origin), tree.switches.len() - 1)
                });
                seats.push(seat);
                switch = leaf;
            }
            seats.push(tree.seat_at(switch, origin));
            tree.seats.push(seats);
        }
        match tree
            .switches
            .iter()
            .map(|node| usize::from(node.children))
            .max()
        {
            Some(most) if most > MAX_RANKS => Err(format!(
                "{most} ranks or leaves of the job are on one switch, which takes {MAX_RANKS}; \
                 spread them over switches that have --upstream"
            )),
            _ => Ok(tree),
        }
    }

    fn seat_at(&mut self, switch: usize, origin: &Origin) -> Seat {
        if switch == 0 {
            self.children.push(origin.peer);
        }
        let place = Rank(self.switches[switch].children);
        self.switches[switch].children += 1;
        Seat { switch, place }
    }

    /// The largest window and payload that fit every switch and all `offers`, which are in rank
    /// order, and why the payload is no larger.
    pub fn fit(&self, offers: &[Offer]) -> (Shape, Option<PayloadLimit>) {
        fit::fit(&self.switches, offers)
    }

    /// The place at the root that carries this rank's packets.
    pub fn place_at_root(&self, rank: Rank) -> Rank {
        self.seats[rank.index()][0].place
    }

    /// Tells each leaf on the way to `rank` how it is seated, and returns the rank's own place.
    pub fn assign(&self, rank: Rank, origin: &mut Origin) -> Rank {
        let seats = &self.seats[rank.index()];
        for (hop, pair) in origin.hops.iter_mut().rev().zip(seats.windows(2)) {
            hop.berth = Some(Berth {
                place: pair[0].place,
                child: pair[1].place,
                children: self.switches[pair[1].switch].children,
            });
        }
        seats[seats.len() - 1].place
    }
}
