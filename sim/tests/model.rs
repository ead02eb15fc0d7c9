//! An exhaustive check of the real [`Slot`] in small jobs.
//!
//! Nothing ever leaves the modelled network, and any packet in it may arrive next, or never. That
//! covers every pattern of loss, duplication, reordering and delay.

use std::collections::BTreeSet;

use stateright::{Checker, HasDiscoveries, Model, Property};
use wiresum_protocol::encoding::{Call, Collective, Op, Type};
use wiresum_protocol::slot::{Action, Contribution, Slot};
use wiresum_protocol::wire::PAYLOAD_UNIT;
use wiresum_protocol::{CallHash, Rank, Seq, Shape};

const NO_WRONG_SUM: &str = "every sum is right";
const NO_SUM_AFTER_MISMATCH: &str = "no sum follows differing calls";
const NO_DEADLOCK: &str = "every rank can still end as it should";
const ENDS: &str = "every rank ends as it should";

type Payload = [u8; PAYLOAD_UNIT];

/// A job of one-packet calls.
#[derive(Clone, Copy)]
struct Job {
    ranks: u16,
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
    NoGate,
    HashOfOneCall,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    slots: Vec<Slot>,
    workers: Vec<Worker>,
    /// Every reply so far, with its addressee. A worker's own packets are not listed: all that
    /// it may send count as sent.
    replies: BTreeSet<(Rank, Reply)>,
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
    Sum(u64, Payload),
    Mismatch(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Arrival {
    AtSwitch(Rank, u64),
    AtWorker(Rank, Reply),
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
            Reply::Sum(seq, _) => self.sums |= 1 << seq,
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

impl Job {
    /// Long enough to use every slot three times.
    fn new(ranks: u16, window: u16) -> Job {
        Job {
            ranks,
            window,
            packets: 6 * u64::from(window),
            differs_at: None,
            flaw: None,
        }
    }

    fn shape(&self) -> Shape {
        let halved = self.flaw == Some(Flaw::HalfTheSlots);
        Shape {
            ranks: self.ranks,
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

    /// The gate at its weakest: a real window also waits for the sums before `seq − W`.
    fn may_send(&self, worker: Worker, seq: u64) -> bool {
        let earlier = seq.checked_sub(self.window.into());
        self.flaw == Some(Flaw::NoGate) || earlier.is_none_or(|seq| worker.holds(seq))
    }

    /// Hands a packet to its slot, and returns the replies.
    fn apply(&self, slots: &mut [Slot], rank: Rank, seq: u64) -> Vec<(Rank, Reply)> {
        let slot = &mut slots[self.shape().slot_of(Seq(seq))];
        let packet = Contribution {
            rank,
            seq: Seq(seq),
            call: self.hash(rank, seq),
            payload: &payload([rank].into_iter(), seq),
        };
        let action = slot.apply(self.shape(), packet);
        let sum = || Reply::Sum(seq, slot.sum().try_into().unwrap());
        match action {
            Action::SendToAll => self.everyone().map(|rank| (rank, sum())).collect(),
            Action::SendAgain => vec![(rank, sum())],
            Action::ReportMismatch(at) => vec![(rank, Reply::Mismatch(at.0))],
            _ => Vec::new(),
        }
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
        let (mut slots, mut workers) = (state.slots.clone(), state.workers.clone());
        // Each round ends a packet on every rank, and an error takes one more to get round.
        for _ in 0..self.packets + 2 {
            for rank in self.everyone() {
                let worker = workers[rank.index()];
                if worker.oldest() < self.packets && !worker.has_failed() {
                    for (to, reply) in self.apply(&mut slots, rank, worker.oldest()) {
                        workers[to.index()] = workers[to.index()].after(reply);
                    }
                }
            }
        }
        self.all_end_well(&workers)
    }

    /// The names of the properties for which the search finds an example or a counterexample.
    fn discoveries(self, until: HasDiscoveries) -> BTreeSet<&'static str> {
        let checker = self.checker().finish_when(until).spawn_bfs().join();
        let (ranks, window, states) = (self.ranks, self.window, checker.unique_state_count());
        println!("{ranks} ranks, W = {window}: {states} states");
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

impl Model for Job {
    type State = State;
    type Action = Arrival;

    fn init_states(&self) -> Vec<State> {
        let shape = self.shape();
        vec![State {
            slots: (0..shape.slots()).map(|i| Slot::new(i, shape)).collect(),
            workers: vec![Worker::default(); self.ranks.into()],
            replies: BTreeSet::new(),
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Arrival>) {
        for (rank, &worker) in self.everyone().zip(&state.workers) {
            let sent = (0..self.packets).filter(|&seq| self.may_send(worker, seq));
            actions.extend(sent.map(|seq| Arrival::AtSwitch(rank, seq)));
        }
        for &(to, reply) in &state.replies {
            let worker = state.workers[to.index()];
            if worker.after(reply) != worker {
                actions.push(Arrival::AtWorker(to, reply));
            }
        }
    }

    fn next_state(&self, state: &State, arrival: Arrival) -> Option<State> {
        let mut next = state.clone();
        match arrival {
            Arrival::AtSwitch(rank, seq) => {
                next.replies.extend(self.apply(&mut next.slots, rank, seq));
            }
            Arrival::AtWorker(to, reply) => {
                next.workers[to.index()] = state.workers[to.index()].after(reply);
            }
        }
        (next != *state).then_some(next)
    }

    fn properties(&self) -> Vec<Property<Job>> {
        fn sums(state: &State) -> impl Iterator<Item = (u64, Payload)> {
            state.replies.iter().filter_map(|&(_, reply)| match reply {
                Reply::Sum(seq, sum) => Some((seq, sum)),
                Reply::Mismatch(_) => None,
            })
        }
        vec![
            Property::always(NO_WRONG_SUM, |job: &Job, state| {
                sums(state).all(|(seq, sum)| sum == payload(job.everyone(), seq))
            }),
            Property::always(NO_SUM_AFTER_MISMATCH, |job: &Job, state| {
                sums(state).all(|(seq, _)| job.differs_at.is_none_or(|at| seq < at))
            }),
            Property::always(NO_DEADLOCK, Job::can_recover),
            Property::sometimes(ENDS, |job: &Job, state: &State| {
                job.all_end_well(&state.workers)
            }),
        ]
    }
}

#[test]
fn no_order_of_packets_gives_a_wrong_sum_or_a_deadlock() {
    for ranks in 1..=3 {
        for window in [1, 2] {
            Job::new(ranks, window).assert_sound();
        }
    }
}

#[test]
fn ranks_whose_calls_differ_all_get_an_error_and_never_a_sum() {
    // At the first call, and at the first that reuses a slot.
    for (ranks, window) in [(2, 1), (2, 2), (3, 1), (3, 2)] {
        for at in [0, 2 * u64::from(window)] {
            let mut job = Job::new(ranks, window);
            job.differs_at = Some(at);
            job.assert_sound();
        }
    }
}

#[test]
fn half_the_slots_are_found_to_deadlock() {
    Job::new(2, 2).assert_breaks(Flaw::HalfTheSlots, NO_DEADLOCK);
}

#[test]
fn a_sender_that_ignores_the_gate_is_found_to_deadlock() {
    Job::new(2, 1).assert_breaks(Flaw::NoGate, NO_DEADLOCK);
}

#[test]
fn a_hash_of_the_current_call_alone_is_found_to_let_a_sum_through() {
    let mut job = Job::new(2, 2);
    job.differs_at = Some(0);
    job.assert_breaks(Flaw::HashOfOneCall, NO_SUM_AFTER_MISMATCH);
}
