//! An exhaustive check of the real [`Slot`] in small jobs, on one switch and on a tree.
//!
//! Nothing ever leaves the modelled network, and any packet in it may arrive next, or never. That
//! covers every pattern of loss, duplication, reordering and delay.

use std::collections::BTreeSet;

use stateright::{Checker, HasDiscoveries, Model, Property};
use wiresum_protocol::encoding::{Call, Collective, Op, Type};
use wiresum_protocol::slot::{Action, Answer, Contribution, Slot};
use wiresum_protocol::wire::PAYLOAD_UNIT;
use wiresum_protocol::{CallHash, JobParams, Rank, Seq};

const NO_WRONG_SUM: &str = "every sum is right";
const NO_SUM_AFTER_MISMATCH: &str = "no sum follows differing calls";
const NO_DEADLOCK: &str = "every rank can still end as it should";
const ENDS: &str = "every rank ends as it should";

type Payload = [u8; PAYLOAD_UNIT];

/// A job of one-packet calls.
#[derive(Clone, Copy)]
struct JobModel {
    ranks: u16,
    /// Each has two ranks, from rank 0 on. The other ranks are on the root.
    leaves: u16,
    window: u16,
    packets: u64,
    /// The one call that the last rank makes with another type.
    differs_at: Option<u64>,
    flaw: Option<Flaw>,
}

/// A mistake in how the slots are used, which the checks must find.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    HalfTheSlots,
    IgnoresWindow,
    HashOfOneCall,
    /// Its slot is done as soon as it is full, like the root's.
    LeafDoneWhenFull,
    LeafForwardsOnce,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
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
enum Reply {
    Sum(Words),
    Mismatch(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Words {
    seq: u64,
    call: u64,
    payload: Payload,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Packet {
    FromWorker(Rank, u64),
    FromLeaf(u16, Words),
    ToLeaf(u16, Reply),
    ToWorker(Rank, Reply),
}

impl Words {
    fn by(&self, local_rank: u16) -> Contribution<'_> {
        Contribution {
            reduction: wiresum_protocol::encoding::Reduction::WORD_SUM,
            declines: false,
            rank: Rank(local_rank),
            seq: Seq(self.seq),
            call: CallHash(self.call),
            payload: &self.payload,
        }
    }

    /// With the sum that `slot` holds in place of the payload.
    fn in_slot(self, slot: &Slot) -> Words {
        Words {
            payload: slot.sum().try_into().unwrap_or_default(),
            ..self
        }
    }
}

/// The replies that `action` stands for, each with the local rank that it goes to.
fn replies(action: Action, params: JobParams, local_rank: u16, sum: Words) -> Vec<(u16, Reply)> {
    match action {
        Action::SendToAll | Action::PassDown { .. } => {
            (0..params.ranks).map(|to| (to, Reply::Sum(sum))).collect()
        }
        Action::SendAgain => vec![(local_rank, Reply::Sum(sum))],
        Action::ReportMismatch(at) => vec![(local_rank, Reply::Mismatch(at.0))],
        _ => Vec::new(),
    }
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

/// What `ranks` send at `seq`, added up. Each has its own byte, so that a sum shows who is in it,
/// how often, and with which packet.
fn payload(ranks: impl Iterator<Item = Rank>, seq: u64) -> Payload {
    let mut bytes = Payload::default();
    ranks.for_each(|rank| bytes[rank.index()] = seq as u8 + 1);
    bytes
}

impl JobModel {
    /// Long enough to use every slot three times.
    fn new(ranks: u16, window: u16) -> JobModel {
        JobModel {
            ranks,
            leaves: 0,
            window,
            packets: 6 * u64::from(window),
            differs_at: None,
            flaw: None,
        }
    }

    fn with_leaves(self, leaves: u16) -> JobModel {
        JobModel { leaves, ..self }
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
                let words = Words {
                    seq,
                    call: self.hash(rank, seq).0,
                    payload: payload([rank].into_iter(), seq),
                };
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
        let action = slot.apply(self.params(), words.by(local_rank));
        let address = |(to, reply)| match to < self.leaves {
            true => Packet::ToLeaf(to, reply),
            false => Packet::ToWorker(Rank(to + self.leaves), reply),
        };
        let replies = replies(action, self.params(), local_rank, words.in_slot(slot));
        replies.into_iter().map(address).collect()
    }

    fn add_at_leaf(&self, nodes: &mut Nodes, rank: Rank, words: Words) -> Vec<Packet> {
        let (params, leaf, local_rank) = (self.leaf_params(), rank.0 / 2, rank.0 % 2);
        let slot = &mut nodes.leaves[usize::from(leaf)][params.slot_of(Seq(words.seq))];
        let was_full = slot
            .open(params)
            .is_some_and(|(_, missing)| missing.is_empty());
        match slot.apply(params, words.by(local_rank)) {
            Action::Forward if was_full && self.flaw == Some(Flaw::LeafForwardsOnce) => Vec::new(),
            Action::Forward | Action::SendToAll => {
                // Who asked last has no bearing on sums, but multiplies the states. Duplicates and
                // an answer of "missing" make it the same each time, with local rank 1 owed an
                // answer.
                (0..2).for_each(|_| _ = slot.apply(params, words.by(0)));
                slot.apply_answer(params, Answer::Missing, words.by(0));
                vec![Packet::FromLeaf(leaf, words.in_slot(slot))]
            }
            action => self.below(
                leaf,
                replies(action, params, local_rank, words.in_slot(slot)),
            ),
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
                    payload: Payload::default(),
                },
            ),
        };
        let params = self.leaf_params();
        let slot = &mut nodes.leaves[usize::from(leaf)][params.slot_of(Seq(words.seq))];
        let action = slot.apply_answer(params, answer, words.by(leaf));
        self.below(leaf, replies(action, params, 0, words.in_slot(slot)))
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

    fn assert_sound(self) {
        let found = self.discoveries(HasDiscoveries::AnyFailures);
        assert_eq!(found, [ENDS].into());
    }

    fn assert_breaks(mut self, flaw: Flaw, property: &'static str) {
        self.flaw = Some(flaw);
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
        fn sums(state: &State) -> impl Iterator<Item = (u64, Payload)> {
            state.sent.iter().filter_map(|&packet| match packet {
                Packet::ToWorker(_, Reply::Sum(sum)) => Some((sum.seq, sum.payload)),
                _ => None,
            })
        }
        vec![
            Property::always(NO_WRONG_SUM, |job: &JobModel, state| {
                sums(state).all(|(seq, sum)| sum == payload(job.everyone(), seq))
            }),
            Property::always(NO_SUM_AFTER_MISMATCH, |job: &JobModel, state| {
                sums(state).all(|(seq, _)| job.differs_at.is_none_or(|at| seq < at))
            }),
            Property::always(NO_DEADLOCK, JobModel::can_recover),
            Property::sometimes(ENDS, |job: &JobModel, state: &State| {
                job.all_end_well(&state.nodes.workers)
            }),
        ]
    }
}

#[test]
fn no_order_of_packets_gives_a_wrong_sum_or_a_deadlock() {
    for ranks in 1..=3 {
        for window in [1, 2] {
            JobModel::new(ranks, window).assert_sound();
        }
    }
}

#[test]
fn ranks_whose_calls_differ_all_get_an_error_and_never_a_sum() {
    // At the first call, and at the first that reuses a slot.
    for (ranks, window) in [(2, 1), (2, 2), (3, 1), (3, 2)] {
        for at in [0, 2 * u64::from(window)] {
            let mut job = JobModel::new(ranks, window);
            job.differs_at = Some(at);
            job.assert_sound();
        }
    }
}

#[test]
fn half_the_slots_are_found_to_deadlock() {
    JobModel::new(2, 2).assert_breaks(Flaw::HalfTheSlots, NO_DEADLOCK);
}

#[test]
fn a_sender_that_ignores_the_window_is_found_to_deadlock() {
    JobModel::new(2, 1).assert_breaks(Flaw::IgnoresWindow, NO_DEADLOCK);
}

#[test]
fn a_hash_of_the_current_call_alone_is_found_to_let_a_sum_through() {
    let mut job = JobModel::new(2, 2);
    job.differs_at = Some(0);
    job.assert_breaks(Flaw::HashOfOneCall, NO_SUM_AFTER_MISMATCH);
}

/// A leaf beside a rank on the root, and two leaves.
fn trees() -> [JobModel; 3] {
    [(3, 1, 1), (3, 1, 2), (4, 2, 1)]
        .map(|(ranks, leaves, window)| JobModel::new(ranks, window).with_leaves(leaves))
}

#[test]
fn no_order_of_packets_gives_a_wrong_sum_or_a_deadlock_through_leaves() {
    trees().into_iter().for_each(JobModel::assert_sound);
}

#[test]
fn calls_that_differ_at_the_root_or_within_a_leaf_fail_on_every_rank() {
    for mut job in trees() {
        for at in [0, 2 * u64::from(job.window)] {
            job.differs_at = Some(at);
            job.assert_sound();
        }
    }
}

#[test]
fn a_leaf_that_is_done_before_it_holds_the_root_s_sum_is_found_to_give_a_wrong_one() {
    trees()[0].assert_breaks(Flaw::LeafDoneWhenFull, NO_WRONG_SUM);
}

#[test]
fn a_leaf_that_does_not_pass_on_repeats_is_found_to_deadlock() {
    trees()[0].assert_breaks(Flaw::LeafForwardsOnce, NO_DEADLOCK);
}
