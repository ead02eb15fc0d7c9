//! What a ledger's lines hold, and the bytes that are signed.

use serde::{Deserialize, Serialize};
use wiresum_trainer::Coefficients;
use zerocopy::IntoBytes;

use crate::Identity;
use crate::bytes::{Digest, Hex, digest, json};
use crate::config::{Configuration, Member};
use crate::identity::{Party, Signature};

pub(super) const FORMAT: &str = "wiresum-ledger";
pub(super) const VERSION: u32 = 1;
const BEFORE: &[u8] = br#"{"entry":"#;
const BETWEEN: &[u8] = br#","seal":""#;
const AFTER: &[u8] = b"\"}\n";

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    pub format: String,
    pub version: u32,
    pub coordinator: Party,
    #[serde(rename = "owners")]
    pub clients: Vec<Member>,
    /// The most that are run.
    pub rounds: u32,
    /// The fewest participants of a round that changes the model.
    pub threshold: usize,
    /// The plan, for people to read.
    pub settings: serde_json::Value,
}

impl Header {
    /// The header's entry. Its digest names the federation, with or without a ledger.
    pub(crate) fn entry(config: &Configuration, coordinator: &Party) -> Vec<u8> {
        json(&Header {
            format: FORMAT.into(),
            version: VERSION,
            coordinator: coordinator.clone(),
            clients: config.members.clone(),
            rounds: config.plan.rounds,
            threshold: config.plan.threshold(0),
            settings: serde_json::json!(config.plan),
        })
    }

    pub(crate) fn federation(entry: &[u8]) -> Digest {
        digest("federation", &[entry])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Participant {
    pub name: String,
    pub commitment: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    /// `None` in the closing record.
    pub round: Option<u32>,
    /// The digest of the line before.
    pub previous: Digest,
    /// The model that the participants were given.
    pub start: Digest,
    /// The model after the round.
    pub model: Digest,
    /// Nobody, if the round was aborted.
    pub participants: Vec<Participant>,
}

impl Record {
    /// What a participant signs.
    pub(crate) fn statement(&self, federation: &Digest) -> Digest {
        let round = self.round.unwrap_or(0).to_le_bytes();
        let mut parts: Vec<&[u8]> = vec![&federation.0, &round];
        parts.extend([&self.previous, &self.start, &self.model].map(|it| &it.0[..]));
        for participant in &self.participants {
            parts.extend([participant.name.as_bytes(), &participant.commitment.0]);
        }
        digest("record", &parts)
    }

    /// More than half of the participants.
    pub(crate) fn quorum(&self) -> usize {
        self.participants.len() / 2 + 1
    }
}

/// The entry of every line but the first.
#[derive(Serialize, Deserialize)]
pub(crate) struct SignedRecord {
    #[serde(flatten)]
    pub record: Record,
    /// One for each participant, or `None` for one that did not sign.
    pub signatures: Vec<Option<Signature>>,
}

/// Of the words that a client sent to the switch, masks and all.
pub(crate) fn commitment(words: &[i32]) -> Digest {
    digest("vector", &[words.as_bytes()])
}

pub(crate) fn point_digest(config: &Configuration, point: &[f64]) -> Digest {
    model_digest(&config.coefficients(point))
}

/// Of the tensors of a model file.
pub(super) fn model_digest(model: &Coefficients) -> Digest {
    if !model.fits_f32() {
        return digest("model", &[model.weights.as_bytes(), model.bias.as_bytes()]);
    }
    let narrow = |values: &[f64]| values.iter().map(|&it| it as f32).collect::<Vec<_>>();
    let (weights, bias) = (narrow(&model.weights), narrow(&model.bias));
    digest("model", &[weights.as_bytes(), bias.as_bytes()])
}

pub(super) fn line_digest(line: &[u8]) -> Digest {
    digest("line", &[line])
}

/// A whole line. The coordinator's seal covers the entry's very bytes, signatures included.
pub(super) fn seal(entry: &[u8], coordinator: &Identity) -> Vec<u8> {
    let seal = coordinator.sign(&digest("seal", &[entry])).to_string();
    [BEFORE, entry, BETWEEN, seal.as_bytes(), AFTER].concat()
}

/// A line's entry and seal, if every other byte is as [`seal`] wrote it.
pub(super) fn split(line: &[u8]) -> Option<(&[u8], Signature)> {
    let inner = line.strip_prefix(BEFORE)?.strip_suffix(AFTER)?;
    let (entry, seal) = inner.split_last_chunk::<128>()?;
    Some((entry.strip_suffix(BETWEEN)?, Hex::parse(seal)?))
}

pub(super) fn is_sealed(entry: &[u8], seal: &Signature, coordinator: &Party) -> bool {
    coordinator.signed(&digest("seal", &[entry]), seal)
}
