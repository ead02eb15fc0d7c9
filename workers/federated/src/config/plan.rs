//! What a federation trains, and how.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};
use wiresum_trainer::{Family, Settings};

use crate::error::ensure_usage;
use crate::limits::PRIVATE_SUMS;
use crate::{Error, MAX_CLIENTS, MAX_ROUNDS, Privacy, SAFE_THRESHOLD};

/// Rows in a batch, unless the plan or sparse data asks for more.
pub(crate) const BATCH: usize = 64;
/// A round costs the same however little is done in it.
const FEWEST_STEPS: usize = 20;
const MAX_STEPS: usize = 100_000_000;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", parse_err_ty = String, parse_err_fn = choices)]
pub enum Algorithm {
    /// Newton's method if the model is small enough, and else L-BFGS.
    #[default]
    Auto,
    Newton,
    Lbfgs,
    FedAvg,
    FedProx,
    Scaffold,
}

impl Algorithm {
    /// Whether clients take steps of their own, as against sending derivatives.
    pub fn has_local_steps(self) -> bool {
        matches!(self, Self::FedAvg | Self::FedProx | Self::Scaffold)
    }
}

fn choices(_: &str) -> String {
    "choose auto, newton, lbfgs, fedavg, fedprox or scaffold".into()
}

/// How many steps each client takes in a round. All take the same number, or the sum would lean
/// towards those who took more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LocalWork {
    /// One epoch, or some more steps if that is very few.
    #[default]
    Chosen,
    /// Passes over the mean number of rows.
    Epochs(u32),
    Steps(u32),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrainingPlan {
    #[serde(with = "family")]
    pub model: Family,
    pub l2: f64,
    pub algorithm: Algorithm,
    /// The weight of FedProx's pull towards the shared model.
    pub mu: f64,
    pub clients: usize,
    /// The most that are run.
    pub rounds: u32,
    /// The clients that a round selects.
    pub sample: usize,
    /// The fewest whose sum may be revealed. `None` has it chosen.
    pub threshold: Option<usize>,
    pub work: LocalWork,
    pub batch: Option<usize>,
    /// A step size asks for plain SGD on the raw features.
    pub step: Option<f64>,
    pub seed: u64,
    pub secure: bool,
    pub privacy: Option<Privacy>,
    pub ledger: bool,
    // A ledger's header spells the plan out, so these two are left out where a stored run has none.
    /// The share of the gain over a constant that may be left. `None` has it chosen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tol: Option<f64>,
    /// Clients' files may differ in their columns and in how they name their labels.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_mismatch: bool,
}

impl TrainingPlan {
    pub fn new(model: Family, clients: usize, rounds: u32) -> TrainingPlan {
        TrainingPlan {
            model,
            l2: Settings::new(model).l2,
            algorithm: Algorithm::default(),
            mu: 0.0,
            clients,
            rounds,
            sample: clients,
            threshold: None,
            work: LocalWork::default(),
            batch: None,
            step: None,
            seed: 0,
            secure: false,
            privacy: None,
            ledger: false,
            tol: None,
            allow_mismatch: false,
        }
    }

    pub fn check(&self) -> Result<(), Error> {
        let (clients, rounds, sample, mu) = (self.clients, self.rounds, self.sample, self.mu);
        let mut settings = Settings::new(self.model);
        (settings.l2, settings.step, settings.batch) = (self.l2, self.step, self.batch);
        settings.validate()?;
        ensure_usage!(
            (0.0..=1e15).contains(&mu),
            "--mu is {mu:?}; give a number from 0 to 1e15"
        );
        ensure_usage!(
            (1..=MAX_CLIENTS).contains(&clients),
            "--clients is {clients}; a federation has 1 to {MAX_CLIENTS}"
        );
        ensure_usage!(
            (1..=MAX_ROUNDS).contains(&rounds),
            "--rounds is {rounds}; give 1 to {MAX_ROUNDS}"
        );
        ensure_usage!(
            (1..=clients).contains(&sample),
            "--sample is {sample}; give 1 to the {clients} clients"
        );
        ensure_usage!(
            !matches!(self.work, LocalWork::Epochs(0) | LocalWork::Steps(0)),
            "a round needs local steps; give 1 or more"
        );
        let tol = self.tol.unwrap_or_default();
        ensure_usage!(
            (0.0..1.0).contains(&tol),
            "--tol is {tol:?}; give 0 or more, and less than 1"
        );
        ensure_usage!(
            self.algorithm.has_local_steps() || !self.needs_local_steps(),
            "in {} clients take no steps, so --step, --batch, --local-steps, --local-epochs and \
             --dp-noise need another --algorithm",
            self.algorithm
        );
        ensure_usage!(
            !self.secure || sample >= 2,
            "--secure needs at least 2 clients a round: the sum of one is its update"
        );
        let least = if self.secure { sample / 2 + 1 } else { 1 };
        let given = self.threshold.unwrap_or(least);
        ensure_usage!(
            (least..=sample).contains(&given),
            "--threshold is {given}; with {sample} clients a round give {least} to {sample}"
        );
        let Some(privacy) = &self.privacy else {
            return Ok(());
        };
        privacy.check()?;
        ensure_usage!(
            self.algorithm != Algorithm::Scaffold,
            "differential privacy does not go with scaffold, whose control variates carry a \
             client's own noise into its later updates; use fedavg or fedprox"
        );
        Ok(())
    }

    /// Whether it has a setting that only algorithms with local steps take.
    pub fn needs_local_steps(&self) -> bool {
        let shapes_steps = self.batch.is_some() || self.work != LocalWork::Chosen;
        shapes_steps || self.step.is_some() || self.privacy.is_some()
    }

    /// Whether exact statistics of the data are summed, from which steps and gaps are worked out.
    pub(crate) fn is_measured(&self) -> bool {
        self.step.is_none() && self.privacy.is_none()
    }

    /// Whether every total must hold all clients. A full-batch total without one client, taken
    /// from one with it,  is that client's own part, so a secure run allows it only with a stated
    /// threshold.
    pub(crate) fn needs_all_clients(&self) -> bool {
        self.secure && self.threshold.is_none() && !self.algorithm.has_local_steps()
    }

    /// The clients who must be there for a sum to begin.
    pub(crate) fn quorum(&self) -> usize {
        match self.needs_all_clients() {
            true => self.clients,
            false => self.threshold(0),
        }
    }

    /// The noisy sums that a client should expect to be in.
    pub(crate) fn planned_releases(&self) -> u32 {
        let rounds = (self.rounds as usize * self.sample).div_ceil(self.clients);
        rounds as u32 + if self.step.is_none() { PRIVATE_SUMS } else { 0 }
    }

    /// The fewest clients whose noise hides each other. Without masks each is seen alone.
    pub(crate) fn noise_parties(&self, selected: usize) -> usize {
        match self.secure {
            true => self.threshold(selected),
            false => 1,
        }
    }

    /// The fewest survivors of `selected` clients whose sum is used.
    pub(crate) fn threshold(&self, selected: usize) -> usize {
        let guarded = self.secure || self.ledger || self.privacy.is_some();
        let mut usual = if guarded { self.sample / 2 + 1 } else { 1 };
        if self.needs_all_clients() {
            usual = usual.max(SAFE_THRESHOLD.min(self.sample));
        }
        // Two disjoint sets must never both be large enough to unmask.
        let majority = if self.secure { selected / 2 + 1 } else { 1 };
        self.threshold.unwrap_or(usual).max(majority)
    }

    pub(crate) fn steps(&self, mean_rows: usize) -> usize {
        let epoch = mean_rows.div_ceil(self.batch.unwrap_or(BATCH));
        let steps = match self.work {
            LocalWork::Chosen => epoch.max(FEWEST_STEPS),
            LocalWork::Epochs(epochs) => epoch.saturating_mul(epochs as usize),
            LocalWork::Steps(steps) => steps as usize,
        };
        steps.min(MAX_STEPS)
    }

    /// The first setting in which `other` differs, with both values.
    pub(crate) fn difference(&self, other: &TrainingPlan) -> Option<String> {
        let [ours, theirs] = [self, other].map(|plan| {
            serde_json::json!(TrainingPlan {
                threshold: (!plan.needs_all_clients()).then(|| plan.threshold(0)),
                ..plan.clone()
            })
        });
        let mut names = ours.as_object()?.keys().chain(theirs.as_object()?.keys());
        let name = names.find(|name| ours[name] != theirs[name])?;
        let (here, there) = (&ours[name], &theirs[name]);
        Some(format!("{name} is {here} here, and {there} there"))
    }
}

mod family {
    use serde::{Deserialize, Deserializer, Serializer, de};
    use wiresum_trainer::Family;

    pub fn serialize<S: Serializer>(family: &Family, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(family)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Family, D::Error> {
        let name = String::deserialize(deserializer)?;
        name.parse().map_err(de::Error::custom)
    }
}
