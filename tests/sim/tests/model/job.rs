//! The model of a job: its states, the packets that change them, and what must hold.

use std::collections::BTreeSet;

use stateright::{Checker, HasDiscoveries, Model, Property};
use wiresum_protocol::encoding::{Call, Collective, Op, Type};
use wiresum_protocol::slot::{Action, Answer, Contribution, Slot};
use wiresum_protocol::wire::PAYLOAD_UNIT;
use wiresum_protocol::wire::data::Flags;
use wiresum_protocol::{CallHash, JobParams, Rank, Seq};

use crate::traffic::{Payload, Traffic};

pub const NO_WRONG_SUM: &str = "every sum is right";
pub const NO_SUM_AFTER_MISMATCH: &str = "no sum follows differing calls";
pub const NO_DEADLOCK: &str = "every rank can still end as it should";
const ENDS: &str = "every rank ends as it should";

/// A job of one-packet calls.
#[derive(Clone, Copy)]
pub struct JobModel {
    ranks: u16,
    /// Each has two ranks, from rank 0 on. The other ranks are on the root.
    leaves: u16,
    pub window: u16,
    packets: u64,
    /// Each slot takes these in turn.
    traffic: [Traffic; 2],
    /// The one call that the last rank makes with another type.
    pub differs_at: Option<u64>,
    flaw: Option<Flaw>,
}

/// A mistake in how the slots are used, which the checks must find.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    HalfTheSlots,
    IgnoresWindow,
    HashOfOneCall,
    /// Its slot is done as soon as it is full, like the root's.
    LeafDoneWhenFull,
    LeafForwardsOnce,
    LeafDeclinesForOne,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct State {
    nodes: Nodes,
    /// Every packet so far. A worker's contributions are not listed: all that it may send count
    /// as sent.
    sent: BTreeSet<Packet>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Nodes {
    root: Vec<Slot>,
    leaves: Vec<Vec<Slot>>,
    workers: Vec<Worker>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Worker {
    /// A bit for each sum that it holds.
    sums: u32,
    /// The earliest mismatch that it has heard of.
    mismatch: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reply {
    Sum(Words),
    Mismatch(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Words {
    seq: u64,
    call: u64,
    declines: bool,
    payload: Payload,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Packet {
    FromWorker(Rank, u64),
    FromLeaf(u16, Words),
    ToLeaf(u16, Reply),
    ToWorker(Rank, Reply),
}

/// The replies that `action` stands for, each with the local rank that it goes to.
fn replies(
    action: Action,
    params: JobParams,
    local_rank: u16,
    words: Words,
    slot: &Slot,
) -> Vec<(u16, Reply)> {
    let sum = |to| {
        let payload = sum_in(slot).filter(|_| slot.receivers().contains(Rank(to)));
        (
            to,
            Reply::Sum(Words {
                payload,
                declines: false,
                ..words
            }),
        )
    };
    match action {
        Action::SendToAll | Action::PassDown { .. } => (0..params.ranks).map(sum).collect(),
        Action::SendAgain => vec![sum(local_rank)],
        Action::ReportMismatch(at) => vec![(local_rank, Reply::Mismatch(at.0))],
        _ => Vec::new(),
    }
}

fn sum_in(slot: &Slot) -> Payload {
    (!slot.sum().is_empty()).then(|| slot.sum().try_into().unwrap())
}

impl Worker {
    fn holds(self, seq: u64) -> bool {
        self.sums >> seq & 1 == 1
    }

    fn oldest(self) -> u64 {
        self.sums.trailing_ones().into()
    }

    fn has_failed(self) -> bool {
        self.mismatch.is_some_and(|at| at <= self.oldest())
    }

    fn after(mut self, reply: Reply) -> Worker {
        match reply {
            Reply::Sum(sum) => self.sums |= 1 << sum.seq,
            Reply::Mismatch(at) => self.mismatch = Some(at.min(self.mismatch.unwrap_or(at))),
        }
        self
    }
}

impl JobModel {
    /// Long enough to use every slot three times.
    pub fn new(ranks: u16, window: u16) -> JobModel {
        JobModel {
            ranks,
            leaves: 0,
            window,
            packets: 6 * u64::from(window),
            traffic: [Traffic::WORDS; 2],
            differs_at: None,
            flaw: None,
        }
    }

    pub fn with_leaves(self, leaves: u16) -> JobModel {
        JobModel { leaves, ..self }
    }

    pub fn with_traffic(self, traffic: [Traffic; 2]) -> JobModel {
        JobModel { traffic, ..self }
    }

    fn traffic_at(&self, seq: u64) -> Traffic {
        self.traffic[(seq / self.params().slots() % 2) as usize]
    }

    /// What `rank` sends at `seq`.
    fn words(&self, rank: Rank, seq: u64) -> Words {
        let traffic = self.traffic_at(seq);
        Words {
            seq,
            call: self.hash(rank, seq).0,
            declines: traffic.declines(rank),
            payload: traffic.contribution(rank, seq),
        }
    }

    fn contribution<'a>(&self, local_rank: u16, words: &'a Words) -> Contribution<'a> {
        Contribution {
            reduction: self.traffic_at(words.seq).reduction(),
            flags: if words.declines {
                Flags::DECLINES
            } else {
                Flags::empty()
            },
            rank: Rank(local_rank),
            seq: Seq(words.seq),
            call: CallHash(words.call),
            payload: words.payload.as_slice().as_flattened(),
        }
    }

    fn leaf_params(&self) -> JobParams {
        JobParams {
            ranks: 2,
            ..self.params()
        }
    }

    /// That of the root.
    fn params(&self) -> JobParams {
        let halved = self.flaw == Some(Flaw::HalfTheSlots);
        JobParams {
            ranks: self.ranks - self.leaves,
            channels: 1,
            window: self.window >> u16::from(halved),
            payload: PAYLOAD_UNIT as u16,
        }
    }

    fn everyone(&self) -> impl Iterator<Item = Rank> + use<> {
        (0..self.ranks).map(Rank)
    }

    fn hash(&self, rank: Rank, seq: u64) -> CallHash {
        let call = |seq| Call {
            collective: Collective::AllReduce(Op::Sum),
            element: match self.differs_at == Some(seq) && rank.0 == self.ranks - 1 {
                true => Type::U32,
                false => Type::I32,
            },
            len: 8,
        };
        let forgets = self.flaw == Some(Flaw::HashOfOneCall);
        let history = if forgets { seq } else { 0 }..=seq;
        history.fold(CallHash::default(), |hash, seq| call(seq).hash_after(hash))
    }

    /// The window rule at its weakest: a real window also waits for the sums before `seq − W`.
    fn may_send(&self, worker: Worker, seq: u64) -> bool {
        let earlier = seq.checked_sub(self.window.into());
        self.flaw == Some(Flaw::IgnoresWindow) || earlier.is_none_or(|seq| worker.holds(seq))
    }

    /// Hands a packet to its addressee, and returns what that sends.
    fn deliver(&self, nodes: &mut Nodes, packet: Packet) -> Vec<Packet> {
        match packet {
            Packet::FromWorker(rank, seq) => {
                let words = self.words(rank, seq);
                match rank.0 / 2 < self.leaves {
                    true => self.add_at_leaf(nodes, rank, words),
                    false => self.add_at_root(nodes, rank.0 - self.leaves, words),
                }
            }
            Packet::FromLeaf(leaf, words) => self.add_at_root(nodes, leaf, words),
            Packet::ToLeaf(leaf, reply) => self.answer_leaf(nodes, leaf, reply),
            Packet::ToWorker(rank, reply) => self.tell_worker(nodes, rank, reply),
        }
    }

    fn add_at_root(&self, nodes: &mut Nodes, local_rank: u16, words: Words) -> Vec<Packet> {
        let slot = &mut nodes.root[self.params().slot_of(Seq(words.seq))];
        let action = slot.apply(self.params(), self.contribution(local_rank, &words));
        let address = |(to, reply)| match to < self.leaves {
            true => Packet::ToLeaf(to, reply),
            false => Packet::ToWorker(Rank(to + self.leaves), reply),
        };
        let replies = replies(action, self.params(), local_rank, words, slot);
        replies.into_iter().map(address).collect()
    }

    fn add_at_leaf(&self, nodes: &mut Nodes, rank: Rank, words: Words) -> Vec<Packet> {
        let (params, leaf, local_rank) = (self.leaf_params(), rank.0 / 2, rank.0 % 2);
        let slot = &mut nodes.leaves[usize::from(leaf)][params.slot_of(Seq(words.seq))];
        let was_full = slot
            .open(params)
            .is_some_and(|(_, missing)| missing.is_empty());
        match slot.apply(params, self.contribution(local_rank, &words)) {
            Action::Forward if was_full && self.flaw == Some(Flaw::LeafForwardsOnce) => Vec::new(),
            Action::Forward | Action::SendToAll => {
                // Who asked last has no bearing on sums, but multiplies the states. Duplicates and
                // an answer of "missing" make it the same each time, with local rank 1 owed an
                // answer.
                let first = self.words(Rank(2 * leaf), words.seq);
                let repeat = self.contribution(0, &first);
                (0..2).for_each(|_| _ = slot.apply(params, repeat));
                slot.apply_answer(params, Answer::Missing, repeat);
                let declines = match self.flaw {
                    Some(Flaw::LeafDeclinesForOne) => slot.receivers() != params.everyone(),
                    _ => slot.receivers().is_empty(),
                };
                let payload = sum_in(slot);
                vec![Packet::FromLeaf(
                    leaf,
                    Words {
                        declines,
                        payload,
                        ..words
                    },
                )]
            }
            action => self.below(leaf, replies(action, params, local_rank, words, slot)),
        }
    }

    fn answer_leaf(&self, nodes: &mut Nodes, leaf: u16, reply: Reply) -> Vec<Packet> {
        let (answer, words) = match reply {
            Reply::Sum(words) => (Answer::Sum { ours: false }, words),
            Reply::Mismatch(seq) => (
                Answer::Mismatch,
                Words {
                    seq,
                    call: 0,
                    declines: false,
                    payload: None,
                },
            ),
        };
        let params = self.leaf_params();
        let slot = &mut nodes.leaves[usize::from(leaf)][params.slot_of(Seq(words.seq))];
        let action = slot.apply_answer(params, answer, self.contribution(leaf, &words));
        self.below(leaf, replies(action, params, 0, words, slot))
    }

    fn below(&self, leaf: u16, replies: Vec<(u16, Reply)>) -> Vec<Packet> {
        let address = |(local_rank, reply)| Packet::ToWorker(Rank(2 * leaf + local_rank), reply);
        replies.into_iter().map(address).collect()
    }

    /// A mismatch within one leaf never reaches the root's slots. The other ranks hear of it from
    /// the leave message of a rank that has failed.
    fn tell_worker(&self, nodes: &mut Nodes, rank: Rank, reply: Reply) -> Vec<Packet> {
        let worker = &mut nodes.workers[rank.index()];
        let had_failed = worker.has_failed();
        *worker = worker.after(reply);
        let leaves_now = self.ranks == 2 * self.leaves && !had_failed && worker.has_failed();
        let news = |to| Packet::ToWorker(to, Reply::Mismatch(worker.oldest()));
        self.everyone().filter(|_| leaves_now).map(news).collect()
    }

    /// With every sum; or, if calls differ, with the sums before that call and an error.
    fn all_end_well(&self, workers: &[Worker]) -> bool {
        workers.iter().all(|worker| {
            worker.oldest() == self.differs_at.unwrap_or(self.packets)
                && worker.has_failed() == self.differs_at.is_some()
        })
    }

    /// Whether the job ends well if every packet on its way is lost, the network heals, and each
    /// worker does no more than repeat its oldest packet.
    fn can_recover(&self, state: &State) -> bool {
        let mut nodes = state.nodes.clone();
        // A leave message is repeated too.
        let failed = nodes
            .workers
            .iter()
            .find(|worker| worker.has_failed())
            .copied();
        if let Some(failed) = failed.filter(|_| self.ranks == 2 * self.leaves) {
            let news = Reply::Mismatch(failed.oldest());
            nodes
                .workers
                .iter_mut()
                .for_each(|worker| *worker = worker.after(news));
        }
        // Each round ends a packet on every rank, and an error takes one more to get round.
        // A leaf may answer every other repeat itself.
        for _ in 0..(self.packets + 2) * (1 + u64::from(self.leaves > 0)) {
            for rank in self.everyone() {
                let worker = nodes.workers[rank.index()];
                if worker.oldest() < self.packets && !worker.has_failed() {
                    let mut on_the_way = vec![Packet::FromWorker(rank, worker.oldest())];
                    while let Some(packet) = on_the_way.pop() {
                        on_the_way.extend(self.deliver(&mut nodes, packet));
                    }
                }
            }
        }
        self.all_end_well(&nodes.workers)
    }

    /// The names of the properties for which the search finds an example or a counterexample.
    fn discoveries(self, until: HasDiscoveries) -> BTreeSet<&'static str> {
        let checker = self.checker().finish_when(until).spawn_bfs().join();
        let (ranks, window, states) = (self.ranks, self.window, checker.unique_state_count());
        println!(
            "{ranks} ranks, {} leaves, W = {window}: {states} states",
            self.leaves
        );
        checker.discoveries().into_keys().collect()
    }

    pub fn assert_sound(self) {
        let found = self.discoveries(HasDiscoveries::AnyFailures);
        assert_eq!(found, [ENDS].into());
    }

    pub fn assert_breaks(mut self, flaw: Flaw, property: &'static str) {
        self.flaw = Some(flaw);
        self.assert_finds(property);
    }

    pub fn assert_finds(self, property: &'static str) {
        let found = self.discoveries(HasDiscoveries::AllOf([property].into()));
        assert!(found.contains(property), "found only {found:?}");
    }
}

impl Model for JobModel {
    type State = State;
    type Action = Packet;

    fn init_states(&self) -> Vec<State> {
        let params = self.params();
        let slots =
            |new: fn(u64, JobParams) -> Slot| (0..params.slots()).map(|i| new(i, params)).collect();
        let leaf = match self.flaw {
            Some(Flaw::LeafDoneWhenFull) => slots(Slot::new),
            _ => slots(Slot::in_leaf),
        };
        let nodes = Nodes {
            root: slots(Slot::new),
            leaves: vec![leaf; self.leaves.into()],
            workers: vec![Worker::default(); self.ranks.into()],
        };
        vec![State {
            nodes,
            sent: BTreeSet::new(),
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Packet>) {
        let workers = &state.nodes.workers;
        for (rank, &worker) in self.everyone().zip(workers) {
            let sent = (0..self.packets).filter(|&seq| self.may_send(worker, seq));
            actions.extend(sent.map(|seq| Packet::FromWorker(rank, seq)));
        }
        actions.extend(state.sent.iter().filter(|packet| match **packet {
            Packet::ToWorker(to, reply) => workers[to.index()].after(reply) != workers[to.index()],
            _ => true,
        }));
    }

    fn next_state(&self, state: &State, packet: Packet) -> Option<State> {
        let mut next = state.clone();
        next.sent.extend(self.deliver(&mut next.nodes, packet));
        (next != *state).then_some(next)
    }

    fn properties(&self) -> Vec<Property<JobModel>> {
        fn sums(state: &State) -> impl Iterator<Item = (Rank, Words)> {
            state.sent.iter().filter_map(|&packet| match packet {
                Packet::ToWorker(to, Reply::Sum(sum)) => Some((to, sum)),
                _ => None,
            })
        }
        vec![
            Property::always(NO_WRONG_SUM, |job: &JobModel, state| {
                sums(state).all(|(to, sum)| {
                    sum.payload == job.traffic_at(sum.seq).result(to, job.ranks, sum.seq)
                })
            }),
            Property::always(NO_SUM_AFTER_MISMATCH, |job: &JobModel, state| {
                sums(state).all(|(_, sum)| job.differs_at.is_none_or(|at| sum.seq < at))
            }),
            Property::always(NO_DEADLOCK, JobModel::can_recover),
            Property::sometimes(ENDS, |job: &JobModel, state: &State| {
                job.all_end_well(&state.nodes.workers)
            }),
        ]
    }
}
