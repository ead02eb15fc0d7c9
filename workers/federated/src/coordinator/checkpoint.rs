//! All that a coordinator needs to go on after its last round.
//!
//! The file is a line with the format's name and version, a [`Packet`], and the digest of both.
//! The packet's numbers are the scaling, and then the vectors of the method.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use wiresum_data::Destination;

use super::method::Method;
use crate::bytes::{Digest, Hex, digest};
use crate::charter::Charter;
use crate::identity::Party;
use crate::learning::{Global, Scaling, Search, Tuning, Verdict};
use crate::ledger::Bookmark;
use crate::net::Packet;
use crate::{Error, MAX_PARAMETERS, RoundReport};

const FORMAT: &[u8] = b"wiresum-fed-checkpoint ";
const VERSION: &[u8] = b"2\n";
/// Its fields are a part of those of the present one.
const FIRST_VERSION: &[u8] = b"1\n";
const MAX_FILE: u64 = (128 << 20) + 128 * MAX_PARAMETERS as u64;

/// What is known of one owner.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Standing {
    /// The rounds in which its update counted.
    pub rounds: u32,
    /// The sums in which its update may have been revealed.
    pub releases: u32,
    /// The last round that changed its control variate, and the process that holds that.
    pub counted: Option<(u32, Hex<32>)>,
    /// The rounds since then for which it was asked in vain, or could not be asked.
    pub missed: u32,
    /// That of the rows with which it began.
    #[serde(default)]
    pub fingerprint: Option<Digest>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub standings: Vec<Standing>,
    pub history: Vec<RoundReport>,
    pub ledger: Option<Bookmark>,
    /// The owners have been given the final model.
    pub finished: bool,
    pub objective: Option<f64>,
    /// Set once the rounds have ended early, or their result has been checked.
    #[serde(default)]
    pub verdict: Option<Verdict>,
}

#[derive(Serialize, Deserialize)]
struct Head<C, P, T, S> {
    coordinator: Party,
    charter: C,
    progress: P,
    #[serde(default)]
    summarised: bool,
    /// There is this or the next.
    tuning: Option<T>,
    search: Option<S>,
}

pub(super) struct Saved {
    pub coordinator: Party,
    pub charter: Charter,
    pub progress: Progress,
    pub scaling: Scaling,
    pub method: Method,
}

pub(super) fn save(
    to: &Destination,
    coordinator: Party,
    charter: &Charter,
    progress: &Progress,
    scaling: &Scaling,
    method: &Method,
) -> Result<(), Error> {
    let (tuning, search, vectors) = match method {
        Method::Steps(global) => (Some(&global.tuning), None, global.vectors().to_vec()),
        Method::Search(search) => (None, Some(search), search.vectors().to_vec()),
    };
    let scales = scaling.to_bytes();
    let numbers = [vec![&scales[..]], vectors].concat();
    let head = Head {
        coordinator,
        charter,
        progress,
        summarised: scaling.summary.is_some(),
        tuning,
        search,
    };
    let packet = Packet::with(&head, numbers.concat().into());
    let body = [FORMAT, VERSION, &packet.text, &packet.numbers].concat();
    let written = to.begin().and_then(|draft| {
        draft
            .write(&body)?
            .write(&digest("checkpoint", &[&body]).0)?
            .publish()
    });
    written.map_err(|error| Error::run(to.problem(&error)))
}

/// `None` if there is no such file yet.
pub(super) fn load(path: &Path) -> Result<Option<Saved>, Error> {
    let mut bytes = Vec::new();
    let parsed = match File::open(path).and_then(|file| file.take(MAX_FILE).read_to_end(&mut bytes))
    {
        Ok(_) => parse(&bytes).map(Some),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.to_string()),
    };
    parsed.map_err(|problem| Error::usage(format!("{}: {problem}", path.display())))
}

fn parse(bytes: &[u8]) -> Result<Saved, String> {
    let versioned = bytes
        .strip_prefix(FORMAT)
        .ok_or("it is not a checkpoint of wiresum fed serve")?;
    let rest = versioned
        .strip_prefix(VERSION)
        .or_else(|| versioned.strip_prefix(FIRST_VERSION))
        .ok_or("its format is of a later release; upgrade wiresum")?;
    let (packet, sum) = rest
        .split_last_chunk()
        .ok_or("the checkpoint is cut short")?;
    if digest("checkpoint", &[&bytes[..bytes.len() - sum.len()]]) != Hex(*sum) {
        return Err("the checkpoint is damaged or cut short".into());
    }
    parse_packet(packet).ok_or_else(|| "the checkpoint contradicts itself".into())
}

pub(super) fn parse_packet(packet: &[u8]) -> Option<Saved> {
    let (head, numbers) = Packet::parse::<Head<Charter, Progress, Tuning, Search>>(packet).ok()?;
    let (charter, progress) = (head.charter, head.progress);
    charter.check().ok()?;
    let plan = &charter.plan;
    let (scaling, vectors) = Scaling::from_bytes(numbers, &charter, head.summarised)?;
    let method = match plan.algorithm.has_local_steps() {
        true => Method::Steps(Global::restore(&charter, head.tuning?, vectors)?),
        false => Method::Search(head.search?.with_vectors(&charter, vectors)?),
    };
    let sound = progress.standings.len() == plan.clients
        && progress.history.len() <= plan.rounds as usize
        && progress.ledger.is_some() == plan.ledger;
    sound.then_some(Saved {
        coordinator: head.coordinator,
        charter,
        progress,
        scaling,
        method,
    })
}
