//! What a coordinator and a client say to each other. docs/federated-security.md has the order.
//!
//! The serialised names are the protocol's, and some are hashed into keys, so they never change.

use serde::{Deserialize, Serialize};

use crate::bytes::{Digest, Hex, digest, json};
use crate::config::{ClientId, Configuration, DatasetInfo};
use crate::identity::Signature;
use crate::learning::{
    GlobalModel, METRICS_LEN, RoundConfig, derivatives_len, moments_len, query_len,
};
use crate::ledger::Record;

use crate::secure::{Cohort, EncryptedShare, Share, ShareBundle, SignedKey, Tag};
use crate::{MAX_PARAMETERS, TrainingPlan};

/// The longest message that describes columns and classes.
pub(crate) const DESCRIPTION_LIMIT: usize = 64 << 20;
/// The longest with a model, or two numbers a column.
pub(crate) const INSTRUCTION_LIMIT: usize = DESCRIPTION_LIMIT + 24 * MAX_PARAMETERS;
pub(crate) const REPLY_LIMIT: usize = 1 << 20;

/// From the coordinator.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Instruction {
    Invite(TrainingPlan),
    /// The client is to stop, and not come back.
    Refuse(String),
    #[serde(rename = "charter")]
    Configure(Setup),
    /// Its numbers are the summary of the columns, or else their centres and scales.
    Scaling {
        summarised: bool,
    },
    /// The task says what its numbers are.
    Work {
        sum: Aggregation,
        #[serde(rename = "account")]
        participation: Participation,
    },
    /// The keys that others have shared with this client.
    Deliver(Vec<EncryptedShare>),
    /// Send the vector through this job of the switch.
    Add(JobAssignment),
    Leave {
        job: String,
    },
    /// The survivors, each with its tag on the set of those who shared keys.
    Confirm(Vec<(ClientId, Tag)>),
    /// Tags on the set of survivors.
    Reveal(Vec<(ClientId, Tag)>),
    Sign(Record),
    /// Its numbers are the final point.
    Finish(Finish),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Setup {
    #[serde(rename = "charter")]
    pub config: Configuration,
    pub switch: SwitchAddress,
    /// The switch's key, if the coordinator made one.
    pub key: Option<Hex<32>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct JobAssignment {
    pub job: String,
    pub rank: usize,
    pub ranks: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Finish {
    pub serial: u64,
    /// How often each client's update counted.
    pub rounds: Vec<u32>,
    pub converged: bool,
    pub closing: Option<Record>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SwitchAddress {
    /// On the coordinator's host, by whatever address the client knows it.
    Port(u16),
    Address(String),
}

/// What one client is told of its own part in a sum.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Participation {
    /// The last round that holds its update, or 0 to have it forget its own control variate.
    pub counted: u32,
    /// The noisy sums that it has been in, under any of its processes.
    pub releases: u32,
    /// Its derivatives are not due, so it adds zeros.
    pub idle: bool,
}

/// One sum over the selected clients.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Aggregation {
    /// It only ever rises, so no client can be made to mask twice under one context.
    pub serial: u64,
    pub task: Task,
    /// In order.
    #[serde(rename = "asked")]
    pub selected: Vec<ClientId>,
    /// One for each of them, if the sum is secure.
    #[serde(rename = "cards")]
    pub public_keys: Vec<SignedKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Task {
    /// About the origins that come with it.
    Moments,
    /// On the private query that comes with it.
    Votes,
    /// Only the metrics, with the smoothness, for a standardised model.
    Smoothness,
    /// Only the metrics, for a point.
    Score,
    /// Local steps from a standardised model, which SCAFFOLD's mean control variate follows.
    Round(RoundConfig),
    /// The derivatives at a point. With no round, it only checks a model.
    #[serde(rename = "probe")]
    Derivatives { round: Option<u32>, cohort: Cohort },
}

impl Task {
    pub(crate) fn round(&self) -> Option<u32> {
        match *self {
            Task::Round(round) => Some(round.number),
            Task::Derivatives { round, .. } => round,
            _ => None,
        }
    }

    /// How many `f32` come with it, and how many `f64`. One of the two is 0.
    pub(crate) fn numbers(&self, config: &Configuration) -> (usize, usize) {
        let (parameters, columns) = (config.parameters(), config.columns.features + 1);
        match self {
            Task::Moments => (0, columns),
            Task::Votes => (0, 3 * columns),
            Task::Smoothness => (parameters, 0),
            Task::Score => (0, parameters),
            Task::Round(_) => (parameters + GlobalModel::control_length(config), 0),
            Task::Derivatives { .. } => (0, query_len(config)),
        }
    }
}

/// All that clients are told before the sums. `scaling` is empty until there is one.
pub(crate) fn setup_digest(federation: &Digest, config: &Configuration, scaling: &[u8]) -> Digest {
    digest("setting", &[&federation.0, &json(config), scaling])
}

impl Aggregation {
    /// What the keys of a secure sum are tied to. Clients who were told anything different, another
    /// model included, cannot read each other's shares.
    pub(crate) fn context(&self, setup_digest: &Digest, numbers: &[u8]) -> Digest {
        digest("context", &[&setup_digest.0, &json(self), numbers])
    }

    pub(crate) fn vector_len(&self, config: &Configuration) -> usize {
        match self.task {
            Task::Moments => moments_len(config),
            Task::Votes => config.columns.features + 1 + METRICS_LEN,
            Task::Smoothness | Task::Score => METRICS_LEN,
            Task::Round(_) => config.parameters() + METRICS_LEN,
            Task::Derivatives { .. } => derivatives_len(config) + METRICS_LEN,
        }
    }

    /// Whether `me` can work on it without surprises. An `idle` client may be outside the cohort.
    pub(crate) fn is_sound(&self, config: &Configuration, me: ClientId, idle: bool) -> bool {
        let (plan, steps) = (&config.plan, config.plan.algorithm.has_local_steps());
        let is_quorum = |ids: &[ClientId], public_keys: &[SignedKey]| {
            ids.is_sorted_by(|a, b| a < b)
                && (ids.iter()).all(|id| id.index() < config.members.len())
                && ids.len() >= plan.threshold(ids.len())
                && public_keys.len() == if plan.secure { ids.len() } else { 0 }
        };
        let allowed = match &self.task {
            Task::Moments => plan.is_measured(),
            Task::Votes => plan.privacy.is_some() && plan.step.is_none(),
            Task::Smoothness => plan.is_measured() && steps,
            Task::Score => plan.privacy.is_none(),
            Task::Round(round) => round.is_sound() && steps,
            Task::Derivatives { cohort, .. } => {
                plan.is_measured()
                    && is_quorum(&cohort.ids, &cohort.public_keys)
                    && (idle || cohort.ids.contains(&me))
            }
        };
        allowed
            && (self.task.round()).is_none_or(|round| (1..=plan.rounds).contains(&round))
            && self.selected.contains(&me)
            && is_quorum(&self.selected, &self.public_keys)
    }
}

/// A client's answer to the invitation.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Registration {
    #[serde(rename = "offer")]
    pub info: DatasetInfo,
    #[serde(rename = "card")]
    pub public_key: SignedKey,
    /// The last sum that it was selected for.
    pub serial: u64,
}

/// From a client, about the sum with this serial.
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
    #[serde(rename = "parcels")]
    ShareBundle(ShareBundle),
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
