//! Checking a ledger, line by line.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use wiresum_trainer::model::Model;

use super::entry::{
    FORMAT, Header, SignedRecord, VERSION, is_sealed, line_digest, model_digest, split,
};
use crate::bytes::Digest;
use crate::config::Member;
use crate::error::{ensure, sanitise};
use crate::identity::check_name;
use crate::{Error, Roster};

/// Several times the longest line that 255 clients make.
const MAX_LINE: u64 = 1 << 20;

/// What a sound ledger says.
#[derive(Debug, Serialize)]
pub struct Audit {
    pub rounds: u32,
    pub aborted_rounds: u32,
    #[serde(rename = "owners")]
    pub clients: Vec<String>,
    pub signatures: usize,
    /// The digest of the final model.
    pub model: String,
    /// That of the last line. Parties who see the same one hold the same ledger.
    pub head: String,
}

/// Also checks that `model` is the one with which the ledger ends. A flaw is no usage error.
pub fn verify_file(
    path: &Path,
    roster: Option<&Roster>,
    model: Option<&Path>,
) -> Result<Audit, Error> {
    let named = |error: Error| Error::new(error.is_usage(), format!("{}: {error}", path.display()));
    let file = File::open(path).map_err(|error| named(Error::usage(error)))?;
    let audit = verify(BufReader::new(file), roster).map_err(named)?;
    if let Some(model) = model {
        let digest = model_digest(Model::open(model)?.coefficients());
        ensure!(
            digest.to_string() == audit.model,
            "{} is not the model with which the ledger ends",
            model.display()
        );
    }
    Ok(audit)
}

/// The error names the first round that was changed or is missing.
pub fn verify(mut ledger: impl BufRead, roster: Option<&Roster>) -> Result<Audit, Error> {
    let mut next_line = || {
        let mut line = Vec::new();
        let read = ledger.by_ref().take(MAX_LINE).read_until(b'\n', &mut line);
        read.map(|_| line).map_err(Error::usage)
    };
    let line = next_line()?;
    let mut chain = Chain::start(&line, roster)
        .map_err(|flaw| Error::run(format!("the header (line 1) {flaw}")))?;
    let (mut rounds, mut aborted_rounds, mut signatures) = (0, 0, 0);
    loop {
        let line = next_line()?;
        // A run that has converged closes early.
        let round = Some(rounds + 1).filter(|_| rounds < chain.header.rounds && !chain.ends(&line));
        let what = name(round);
        ensure!(
            !line.is_empty(),
            "{what} is missing: the ledger ends before it, so it was cut short or its run has not finished"
        );
        let count =
            (chain.extend(&line, round)).map_err(|flaw| Error::run(format!("{what} {flaw}")))?;
        signatures += count;
        if round.is_none() {
            break;
        }
        (rounds, aborted_rounds) = (rounds + 1, aborted_rounds + u32::from(count == 0));
    }
    ensure!(
        next_line()?.is_empty(),
        "something was added after the closing record"
    );
    ensure!(
        aborted_rounds < rounds,
        "every round is marked as aborted, so no client has signed for any training"
    );
    let clients = chain.header.clients.into_iter();
    Ok(Audit {
        rounds,
        aborted_rounds,
        signatures,
        clients: clients.map(|client| client.party.name).collect(),
        model: chain.model.map(|it| it.to_string()).unwrap_or_default(),
        head: chain.previous.to_string(),
    })
}

fn name(round: Option<u32>) -> String {
    round.map_or("the closing record".into(), |it| format!("round {it}"))
}

struct Chain {
    header: Header,
    federation: Digest,
    previous: Digest,
    model: Option<Digest>,
    /// Every model so far. A run may go back to one.
    models: HashSet<Digest>,
}

const MALFORMED: &str = "was changed: its line is not in the form of a ledger's";
const UNSEALED: &str = "was changed: the coordinator's seal does not fit it";

impl Chain {
    fn start(line: &[u8], roster: Option<&Roster>) -> Result<Chain, String> {
        #[derive(Deserialize)]
        struct Format {
            format: String,
            version: u32,
        }
        let absent = "was changed or removed, or this is not a ledger";
        let (entry, seal) = split(line).ok_or(absent)?;
        let stated = serde_json::from_slice::<Format>(entry).ok();
        let stated = stated.filter(|stated| stated.format == FORMAT);
        let version = stated.ok_or(absent)?.version;
        if version != VERSION {
            return Err(format!(
                "was changed, or needs a later wiresum: it has format version {version}, and this one reads {VERSION}"
            ));
        }
        let header: Header = serde_json::from_slice(entry).map_err(|_| MALFORMED)?;
        if !is_sealed(entry, &seal, &header.coordinator) {
            return Err(UNSEALED.into());
        }
        let mut parties = vec![&header.coordinator];
        for party in header.clients.iter().map(|client| &client.party) {
            if (parties.iter()).any(|other| other.name == party.name || other.key == party.key) {
                return Err(format!("lists {} twice", sanitise(&party.name)));
            }
            parties.push(party);
        }
        for party in parties {
            let listed = check_name(&party.name)
                .and_then(|()| roster.map_or(Ok(()), |roster| roster.check(party)));
            listed.map_err(|why| format!("is not that of this federation: {why}"))?;
        }
        Ok(Chain {
            federation: Header::federation(entry),
            previous: line_digest(line),
            model: None,
            models: HashSet::new(),
            header,
        })
    }

    /// Whether `line` is a closing record that follows the last line.
    fn ends(&self, line: &[u8]) -> bool {
        let sealed =
            split(line).filter(|(entry, seal)| is_sealed(entry, seal, &self.header.coordinator));
        let signed = sealed.and_then(|(entry, _)| serde_json::from_slice(entry).ok());
        signed.is_some_and(|SignedRecord { record, .. }| {
            record.round.is_none() && record.previous == self.previous
        })
    }

    /// Takes the line of `round`, and counts its signatures.
    fn extend(&mut self, line: &[u8], round: Option<u32>) -> Result<usize, String> {
        let (entry, seal) = split(line).ok_or(MALFORMED)?;
        if !is_sealed(entry, &seal, &self.header.coordinator) {
            return Err(UNSEALED.into());
        }
        let SignedRecord { record, signatures } =
            serde_json::from_slice(entry).map_err(|_| MALFORMED)?;
        if record.round != round {
            let found = name(record.round);
            return Err(format!("is missing: {found} stands in its place"));
        }
        if record.previous != self.previous {
            return Err("does not follow the line before it: one of the two was replaced".into());
        }
        if self.model.is_some() && !self.models.contains(&record.start) {
            return Err("begins with a model that no round before had".into());
        }
        let count = record.participants.len();
        let aborted = count == 0 && round.is_some();
        if (aborted || round.is_none()) && record.model != record.start {
            return Err("changes the model, though nobody trained".into());
        }
        let statement = record.statement(&self.federation);
        let (mut clients, mut signed) = (self.header.clients.iter(), 0);
        for (participant, signature) in record.participants.iter().zip(&signatures) {
            // Both lists are in the same order, so nobody can be counted twice.
            let client = clients.find(|client| client.party.name == participant.name);
            let Some(Member { party, .. }) = client else {
                let name = sanitise(&participant.name);
                return Err(format!("lists {name}, who is no client, or twice"));
            };
            match signature {
                Some(signature) if party.signed(&statement, signature) => signed += 1,
                Some(_) => return Err(format!("was changed after {} signed it", party.name)),
                None => {}
            }
        }
        if signatures.len() != count
            || !aborted && (count < self.header.threshold || signed < record.quorum())
        {
            return Err(format!(
                "lacks its quorum: {signed} of {count} participants signed, and the threshold is {}",
                self.header.threshold
            ));
        }
        self.models.extend([record.start, record.model]);
        (self.previous, self.model) = (line_digest(line), Some(record.model));
        Ok(signed)
    }
}
