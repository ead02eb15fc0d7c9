//! What a federation trains, and how.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use wiresum_workers::{Family, Settings};

use crate::error::ensure;
use crate::{Error, MAX_OWNERS, MAX_ROUNDS, Privacy};

/// Rows in a batch, unless the plan or sparse data asks for more.
pub(crate) const BATCH: usize = 64;
/// A round costs the same however little is done in it.
const FEWEST_STEPS: usize = 20;
const MAX_STEPS: usize = 100_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    #[default]
    FedAvg,
    FedProx,
    Scaffold,
}

impl FromStr for Algorithm {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let mut all = [Self::FedAvg, Self::FedProx, Self::Scaffold].into_iter();
        all.find(|algorithm| algorithm.to_string() == name)
            .ok_or("choose fedavg, fedprox or scaffold")
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::FedAvg => "fedavg",
            Self::FedProx => "fedprox",
            Self::Scaffold => "scaffold",
        })
    }
}

/// How many steps each owner takes in a round. All take the same number, or the sum would lean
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
pub struct Plan {
    #[serde(with = "family")]
    pub model: Family,
    pub l2: f64,
    pub algorithm: Algorithm,
    /// The weight of FedProx's pull towards the shared model.
    pub mu: f64,
    pub clients: usize,
    pub rounds: u32,
    /// The clients that a round asks.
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
}

impl Plan {
    pub fn new(model: Family, clients: usize, rounds: u32) -> Plan {
        Plan {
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
        }
    }

    pub fn check(&self) -> Result<(), Error> {
        let Plan {
            clients,
            rounds,
            sample,
            mu,
            ..
        } = *self;
        let mut settings = Settings::new(self.model);
        (settings.l2, settings.step, settings.batch) = (self.l2, self.step, self.batch);
        settings.validate()?;
        ensure!(
            (0.0..=1e15).contains(&mu),
            usage,
            "--mu is {mu:?}; give a number from 0 to 1e15"
        );
        ensure!(
            (1..=MAX_OWNERS).contains(&clients),
            usage,
            "--clients is {clients}; a federation has 1 to {MAX_OWNERS}"
        );
        ensure!(
            (1..=MAX_ROUNDS).contains(&rounds),
            usage,
            "--rounds is {rounds}; give 1 to {MAX_ROUNDS}"
        );
        ensure!(
            (1..=clients).contains(&sample),
            usage,
            "--sample is {sample}; give 1 to the {clients} clients"
        );
        ensure!(
            !matches!(self.work, LocalWork::Epochs(0) | LocalWork::Steps(0)),
            usage,
            "a round needs local steps; give 1 or more"
        );
        ensure!(
            !self.secure || sample >= 2,
            usage,
            "--secure needs at least 2 clients a round: the sum of one is its update"
        );
        let least = if self.secure { sample / 2 + 1 } else { 1 };
        let threshold = self.threshold(sample);
        ensure!(
            self.threshold
                .is_none_or(|given| (least..=sample).contains(&given)),
            usage,
            "--threshold is {}; with {sample} clients a round give {least} to {sample}",
            self.threshold.unwrap_or(threshold)
        );
        let Some(privacy) = &self.privacy else {
            return Ok(());
        };
        privacy.check()?;
        ensure!(
            self.algorithm != Algorithm::Scaffold,
            usage,
            "differential privacy does not go with scaffold, whose control variates carry an \
             owner's own noise into its later updates; use fedavg or fedprox"
        );
        ensure!(
            self.step.is_some(),
            usage,
            "differential privacy needs --step: choosing a step reads statistics of the data, \
             which ε would not cover"
        );
        Ok(())
    }

    /// The fewest survivors of `asked` owners whose sum is used.
    pub(crate) fn threshold(&self, asked: usize) -> usize {
        let guarded = self.secure || self.ledger || self.privacy.is_some();
        let usual = if guarded { self.sample / 2 + 1 } else { 1 };
        // Two disjoint sets must never both be large enough to unmask.
        let majority = if self.secure { asked / 2 + 1 } else { 1 };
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
    pub(crate) fn difference(&self, other: &Plan) -> Option<String> {
        let [ours, theirs] = [self, other].map(|plan| serde_json::json!(plan));
        let mut settings = ours.as_object()?.iter();
        let (name, value) = settings.find(|(name, value)| theirs[name] != **value)?;
        Some(format!(
            "{name} is {value} here, and {} there",
            theirs[name]
        ))
    }
}

mod family {
    use serde::{Deserialize, Deserializer, Serializer, de};
    use wiresum_workers::Family;

    pub fn serialize<S: Serializer>(family: &Family, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(family)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Family, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}
