//! All that a coordinator needs to go on after its last round.
//!
//! The file is a line with the format's name and version, a [`Message`], and the digest of both.
//! The message's numbers are the scaling, and then the vectors of the strategy.

use std::path::Path;

use serde::{Deserialize, Serialize};
use wiresum_data::Destination;

use super::strategy::Strategy;
use crate::bytes::{Digest, Hex, digest};
use crate::config::Configuration;
use crate::identity::Party;
use crate::learning::{GlobalModel, Optimiser, Scaling, StepSizeController, StopReason};
use crate::ledger::LedgerTail;
use crate::net::Message;
use crate::{Error, MAX_PARAMETERS, RoundReport, files};

const FORMAT: &[u8] = b"wiresum-fed-checkpoint ";
const VERSION: &[u8] = b"2\n";
/// Its fields are a part of those of the present one.
const FIRST_VERSION: &[u8] = b"1\n";
const MAX_FILE: u64 = (128 << 20) + 128 * MAX_PARAMETERS as u64;

/// What is known of one client.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ClientRecord {
    /// The rounds in which its update counted.
    pub rounds: u32,
    /// The sums in which its update may have been revealed.
    pub releases: u32,
    /// The last round that changed its control variate, and the process that holds that.
    pub counted: Option<(u32, Hex<32>)>,
    /// The rounds since then for which it was selected in vain, or was not available.
    pub missed: u32,
    /// That of the rows with which it began.
    #[serde(default)]
    pub fingerprint: Option<Digest>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct RunProgress {
    #[serde(rename = "standings")]
    pub records: Vec<ClientRecord>,
    pub history: Vec<RoundReport>,
    pub ledger: Option<LedgerTail>,
    /// The clients have been given the final model.
    pub finished: bool,
    pub objective: Option<f64>,
    /// Set once the rounds have ended early, or their result has been checked.
    #[serde(default, rename = "verdict")]
    pub stop_reason: Option<StopReason>,
}

#[derive(Serialize, Deserialize)]
struct Head<C = Configuration, P = RunProgress, T = StepSizeController, S = Optimiser> {
    coordinator: Party,
    #[serde(rename = "charter")]
    config: C,
    progress: P,
    #[serde(default)]
    summarised: bool,
    /// There is this or the next.
    #[serde(rename = "tuning")]
    controller: Option<T>,
    #[serde(rename = "search")]
    optimiser: Option<S>,
}

pub(super) struct Checkpoint {
    pub coordinator: Party,
    pub config: Configuration,
    pub progress: RunProgress,
    pub scaling: Scaling,
    pub strategy: Strategy,
}

pub(super) fn save(
    to: &Destination,
    coordinator: Party,
    config: &Configuration,
    progress: &RunProgress,
    scaling: &Scaling,
    strategy: &Strategy,
) -> Result<(), Error> {
    let (controller, optimiser, vectors) = match strategy {
        Strategy::Averaging(global) => (Some(&global.controller), None, global.vectors().to_vec()),
        Strategy::FullBatch(optimiser) => (None, Some(optimiser), optimiser.vectors().to_vec()),
    };
    let scales = scaling.to_bytes();
    let numbers = [vec![&scales[..]], vectors].concat();
    let head = Head {
        coordinator,
        config,
        progress,
        summarised: scaling.summary.is_some(),
        controller,
        optimiser,
    };
    let message = Message::with(&head, numbers.concat());
    let body = [FORMAT, VERSION, &message.text, &message.numbers].concat();
    let checksum = digest("checkpoint", &[&body]).0;
    let written = (to.begin()).and_then(|draft| draft.write(&body)?.write(&checksum)?.publish());
    written.map_err(|error| Error::run(to.problem(&error)))
}

/// `None` if there is no such file yet.
pub(super) fn load(path: &Path) -> Result<Option<Checkpoint>, Error> {
    match path.try_exists() {
        Ok(false) => Ok(None),
        _ => files::read(path, MAX_FILE, parse).map(Some),
    }
}

fn parse(bytes: &[u8]) -> Result<Checkpoint, String> {
    let versioned =
        (bytes.strip_prefix(FORMAT)).ok_or("it is not a checkpoint of wiresum fed serve")?;
    let rest = versioned
        .strip_prefix(VERSION)
        .or_else(|| versioned.strip_prefix(FIRST_VERSION))
        .ok_or("its format is of a later release; upgrade wiresum")?;
    let (message, sum) = (rest.split_last_chunk()).ok_or("the checkpoint is cut short")?;
    if digest("checkpoint", &[&bytes[..bytes.len() - sum.len()]]) != Hex(*sum) {
        return Err("the checkpoint is damaged or cut short".into());
    }
    parse_body(message).ok_or_else(|| "the checkpoint contradicts itself".into())
}

pub(super) fn parse_body(message: &[u8]) -> Option<Checkpoint> {
    let (head, numbers) = Message::parse::<Head>(message).ok()?;
    let (config, progress) = (head.config, head.progress);
    config.check().ok()?;
    let plan = &config.plan;
    let (scaling, vectors) = Scaling::from_bytes(numbers, &config, head.summarised)?;
    let strategy = match plan.algorithm.has_local_steps() {
        true => Strategy::Averaging(GlobalModel::restore(&config, head.controller?, vectors)?),
        false => Strategy::FullBatch(head.optimiser?.with_vectors(&config, vectors)?),
    };
    let sound = progress.records.len() == plan.clients
        && progress.history.len() <= plan.rounds as usize
        && progress.ledger.is_some() == plan.ledger;
    sound.then_some(Checkpoint {
        coordinator: head.coordinator,
        config,
        progress,
        scaling,
        strategy,
    })
}
