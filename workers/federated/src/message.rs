//! What a coordinator and an owner say to each other. docs/federated-protocol.md has the order.

use serde::{Deserialize, Serialize};

use crate::bytes::{Digest, Hex, digest, json};
use crate::charter::{Charter, Offer, Seat};
use crate::identity::Signature;
use crate::learning::{Global, Pace, TALLY_WORDS, moment_words, probe_numbers, probe_words};
use crate::ledger::Record;
use crate::net::Packet;
use crate::secure::{Card, Parcel, Parcels, Share, Tag};
use crate::{MAX_PARAMETERS, Plan};

/// The longest message that describes columns and classes.
pub(crate) const DESCRIPTION_LIMIT: usize = 64 << 20;
/// The longest with a model, or two numbers a column.
pub(crate) const ORDER_LIMIT: usize = DESCRIPTION_LIMIT + 24 * MAX_PARAMETERS;
pub(crate) const REPLY_LIMIT: usize = 1 << 20;

/// From the coordinator.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Order {
    Invite(Plan),
    /// The owner is to stop, and not come back.
    Refuse(String),
    Charter {
        charter: Charter,
        switch: SwitchAt,
        /// The switch's key, if the coordinator made one.
        key: Option<Hex<32>>,
    },
    /// Its numbers are the summary of the columns, or else their centres and scales.
    Scaling {
        summarised: bool,
    },
    /// The task says what its numbers are.
    Work {
        sum: Sum,
        account: Account,
    },
    /// The keys that others have shared with this owner.
    Deliver(Vec<Parcel>),
    /// Send the vector through this job of the switch.
    Add {
        job: String,
        rank: usize,
        ranks: usize,
    },
    Leave {
        job: String,
    },
    /// The survivors, each with its tag on the set of those who shared keys.
    Confirm(Vec<(Seat, Tag)>),
    /// Tags on the set of survivors.
    Reveal(Vec<(Seat, Tag)>),
    Sign(Record),
    /// Its numbers are the final point. `rounds` says how often each owner's update counted.
    Finish {
        serial: u64,
        rounds: Vec<u32>,
        converged: bool,
        closing: Option<Record>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SwitchAt {
    /// On the coordinator's host, by whatever address the owner knows it.
    Port(u16),
    Address(String),
}

/// What one owner is told of its own part in a sum.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Account {
    /// The last round that holds its update, or 0 to have it forget its own control variate.
    pub counted: u32,
    /// The noisy sums that it has been in, under any of its processes.
    pub releases: u32,
    /// No probe of it is due, so it adds zeros.
    pub idle: bool,
}

/// The owners whose probes of one point make one total, over as many sums as that takes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Cohort {
    /// In order.
    pub seats: Vec<Seat>,
    /// One for each of them, if the sums are secure.
    pub cards: Vec<Card>,
}

/// One sum over some owners.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sum {
    /// It only ever rises, so no owner can be made to mask twice under one context.
    pub serial: u64,
    pub task: Task,
    /// In order.
    pub asked: Vec<Seat>,
    /// One for each of them, if the sum is secure.
    pub cards: Vec<Card>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Task {
    /// About the origins that come with it.
    Moments,
    /// On the private question that comes with it.
    Votes,
    /// Only the tally, with the smoothness, for a model in the frame.
    Smoothness,
    /// Only the tally, for a point.
    Score,
    /// Local steps from a model in the frame, which SCAFFOLD's mean control variate follows.
    Round(Pace),
    /// The derivatives at a point. With no round, it only checks a model.
    Probe { round: Option<u32>, cohort: Cohort },
}

impl Task {
    pub(crate) fn round(&self) -> Option<u32> {
        match *self {
            Task::Round(pace) => Some(pace.round),
            Task::Probe { round, .. } => round,
            _ => None,
        }
    }

    /// How many `f32` come with it, and how many `f64`. One of the two is 0.
    pub(crate) fn numbers(&self, charter: &Charter) -> (usize, usize) {
        let (parameters, columns) = (charter.parameters(), charter.columns.features + 1);
        match self {
            Task::Moments => (0, columns),
            Task::Votes => (0, 3 * columns),
            Task::Smoothness => (parameters, 0),
            Task::Score => (0, parameters),
            Task::Round(_) => (parameters + Global::control_length(charter), 0),
            Task::Probe { .. } => (0, probe_numbers(charter)),
        }
    }
}

impl Cohort {
    /// What the masks that span its sums are tied to.
    pub(crate) fn context(&self, setting: &Digest, numbers: &[u8]) -> Digest {
        digest("cohort", &[&setting.0, &json(self), numbers])
    }
}

/// All that owners are told before the sums. `scaling` is empty until there is one.
pub(crate) fn setting(federation: &Digest, charter: &Charter, scaling: &[u8]) -> Digest {
    digest("setting", &[&federation.0, &json(charter), scaling])
}

impl Sum {
    /// What the keys of a secure sum are tied to. Owners who were told anything different, another
    /// model included, cannot read each other's shares.
    pub(crate) fn context(&self, setting: &Digest, numbers: &[u8]) -> Digest {
        digest("context", &[&setting.0, &json(self), numbers])
    }

    pub(crate) fn words(&self, charter: &Charter) -> usize {
        match self.task {
            Task::Moments => moment_words(charter),
            Task::Votes => charter.columns.features + 1 + TALLY_WORDS,
            Task::Smoothness | Task::Score => TALLY_WORDS,
            Task::Round(_) => charter.parameters() + TALLY_WORDS,
            Task::Probe { .. } => probe_words(charter) + TALLY_WORDS,
        }
    }

    /// Whether `me` can work on it without surprises.
    pub(crate) fn is_sound(&self, charter: &Charter, me: Seat, account: &Account) -> bool {
        let (plan, steps) = (&charter.plan, charter.plan.algorithm.has_local_steps());
        let is_crowd = |seats: &[Seat], cards: &[Card]| {
            seats.is_sorted_by(|a, b| a < b)
                && (seats.iter()).all(|seat| seat.index() < charter.members.len())
                && seats.len() >= plan.threshold(seats.len())
                && cards.len() == if plan.secure { seats.len() } else { 0 }
        };
        let allowed = match &self.task {
            Task::Moments => plan.is_measured(),
            Task::Votes => plan.privacy.is_some() && plan.step.is_none(),
            Task::Smoothness => plan.is_measured() && steps,
            Task::Score => plan.privacy.is_none(),
            Task::Round(pace) => pace.is_sound() && steps,
            Task::Probe { cohort, .. } => {
                plan.is_measured()
                    && is_crowd(&cohort.seats, &cohort.cards)
                    && (account.idle || cohort.seats.contains(&me))
            }
        };
        allowed
            && (self.task.round()).is_none_or(|round| (1..=plan.rounds).contains(&round))
            && self.asked.contains(&me)
            && is_crowd(&self.asked, &self.cards)
    }
}

/// An owner's answer to the invitation.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Application {
    pub offer: Offer,
    pub card: Card,
    /// The last sum that it was asked for.
    pub serial: u64,
}

/// From an owner, about the sum with this serial.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub serial: u64,
    pub answer: Answer,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    /// Its rows are in memory. Their fingerprint tells whether they are still the same.
    Loaded(Option<Digest>),
    Parcels(Parcels),
    /// Its vector is made. The tags are for each of those who shared keys.
    Ready {
        commitment: Option<Digest>,
        tags: Vec<Tag>,
    },
    /// For each survivor.
    Tags(Vec<Tag>),
    /// One of each who shared keys.
    Shares(Vec<Share>),
    Signature(Signature),
    /// It has the final model, and has signed the closing record if there is one.
    Finished(Option<Signature>),
    /// It takes no further part in this sum.
    Absent,
}

/// Reads `bytes` as each kind of message, and runs the checks that follow the reading.
pub(crate) fn is_readable(bytes: &[u8]) -> bool {
    let draft = |offer: &Offer| {
        let parties = ["a", "b"].map(|name| crate::Identity::unproven(name).map(|own| own.party()));
        let owners = parties.iter().flatten().map(|party| (party, offer));
        let plan = Plan::new(wiresum_trainer::Family::Softmax, 2, 1);
        Charter::draft(&plan, &owners.collect::<Vec<_>>())
    };
    match (Packet::parse(bytes), Packet::parse(bytes)) {
        (Ok((Order::Invite(plan), _)), _) => plan.check().is_ok(),
        (Ok((Order::Charter { charter, .. }, _)), _) => charter.check().is_ok(),
        (Ok(_), _) => true,
        (_, Ok((Application { offer, .. }, _))) => draft(&offer).is_ok(),
        _ => Packet::parse::<Reply>(bytes).is_ok(),
    }
}
