//! All that a coordinator needs to go on after its last round.
//!
//! The file is a line with the format's name and version, a [`Packet`], and the digest of both.
//! The packet's numbers are the frame, the model, its last change and the control variate.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use wiresum_data::Destination;
use zerocopy::IntoBytes;

use crate::bytes::{Hex, digest, floats};
use crate::charter::Charter;
use crate::identity::Party;
use crate::learning::{Global, Tuning, frame_from_bytes, frame_to_bytes};
use crate::ledger::Bookmark;
use crate::net::Packet;
use crate::{Error, MAX_PARAMETERS, RoundReport};

const FORMAT: &[u8] = b"wiresum-fed-checkpoint ";
const VERSION: &[u8] = b"1\n";
const MAX_FILE: u64 = (128 << 20) + 20 * MAX_PARAMETERS as u64;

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
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub standings: Vec<Standing>,
    pub history: Vec<RoundReport>,
    pub ledger: Option<Bookmark>,
    /// The owners have been given the final model.
    pub finished: bool,
    pub objective: Option<f64>,
}

#[derive(Serialize, Deserialize)]
struct Head<C, P> {
    coordinator: Party,
    charter: C,
    progress: P,
    tuning: Tuning,
}

pub(super) struct Saved {
    pub coordinator: Party,
    pub charter: Charter,
    pub progress: Progress,
    pub global: Global,
}

pub(super) fn save(
    to: &Destination,
    coordinator: Party,
    charter: &Charter,
    progress: &Progress,
    global: &Global,
) -> Result<(), Error> {
    let frame = frame_to_bytes(&global.frame);
    let numbers = [
        &frame,
        global.model.as_bytes(),
        global.last_change.as_bytes(),
        global.control.as_bytes(),
    ];
    let head = Head {
        coordinator,
        charter,
        progress,
        tuning: global.tuning,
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
    let (head, numbers) = Packet::parse::<Head<Charter, Progress>>(packet).ok()?;
    let Head {
        coordinator,
        charter,
        progress,
        tuning,
    } = head;
    charter.check().ok()?;
    let (features, parameters, plan) = (
        charter.columns.features,
        charter.parameters(),
        &charter.plan,
    );
    let (frame, vectors) = numbers.split_at_checked(4 * (2 * features + 1))?;
    let mut model = floats(vectors, 2 * parameters + Global::control_length(&charter))?;
    let control = model.split_off(2 * parameters);
    let last_change = model.split_off(parameters);
    let global = Global {
        frame: frame_from_bytes(frame, features)?,
        model,
        control,
        last_change,
        tuning,
    };
    let sound = progress.standings.len() == plan.clients
        && progress.history.len() <= plan.rounds as usize
        && progress.ledger.is_some() == plan.ledger
        && global.pace(&charter, 1, 1).is_sound();
    sound.then_some(Saved {
        coordinator,
        charter,
        progress,
        global,
    })
}
