//! What a coordinator and an owner say to each other. docs/federated-protocol.md has the order.

use serde::{Deserialize, Serialize};

use crate::bytes::{Digest, digest, json};
use crate::charter::{Charter, Offer, Seat};
use crate::identity::Signature;
use crate::learning::{Pace, TALLY_WORDS, moment_words};
use crate::ledger::Record;
use crate::net::Packet;
use crate::secure::{Card, Parcel, Parcels, Share, Tag};
use crate::{MAX_PARAMETERS, Plan};

/// The longest message that describes columns and classes.
pub(crate) const DESCRIPTION_LIMIT: usize = 64 << 20;
/// The longest with a model, and SCAFFOLD's control variate.
pub(crate) const ORDER_LIMIT: usize = DESCRIPTION_LIMIT + 8 * MAX_PARAMETERS;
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
    },
    /// Its numbers are the centres and scales.
    Frame,
    /// Its numbers are the model, and SCAFFOLD's control variate. `counted` is the last round
    /// that holds this owner's update, or 0 to have it forget its own control variate.
    Work {
        sum: Sum,
        counted: u32,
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
    /// Its numbers are the final model. `rounds` says how often each owner's update counted.
    Finish {
        serial: u64,
        rounds: Vec<u32>,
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

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Task {
    Moments,
    /// Only the tally, for the model that comes with it.
    Score,
    Round(Pace),
}

/// All that owners are told before the sums. `frame` is empty until there is one.
pub(crate) fn setting(federation: &Digest, charter: &Charter, frame: &[u8]) -> Digest {
    digest("setting", &[&federation.0, &json(charter), frame])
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
            Task::Score => TALLY_WORDS,
            Task::Round(_) => charter.parameters() + TALLY_WORDS,
        }
    }

    /// Whether `me` can work on it without surprises.
    pub(crate) fn is_sound(&self, charter: &Charter, me: Seat) -> bool {
        let (plan, count) = (&charter.plan, self.asked.len());
        let allowed = match self.task {
            Task::Round(pace) => pace.is_sound() && (1..=plan.rounds).contains(&pace.round),
            Task::Moments => plan.step.is_none(),
            Task::Score => plan.privacy.is_none(),
        };
        allowed
            && self.asked.is_sorted_by(|a, b| a < b)
            && self.asked.contains(&me)
            && self
                .asked
                .iter()
                .all(|seat| seat.index() < charter.members.len())
            && count >= plan.threshold(count)
            && self.cards.len() == if plan.secure { count } else { 0 }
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
    /// Its rows are in memory.
    Loaded,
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
        let plan = Plan::new(wiresum_workers::Family::Softmax, 2, 1);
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
