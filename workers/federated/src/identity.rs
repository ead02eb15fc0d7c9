//! Who the parties are: signing keys, and the roster that lists them.

use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};
use wiresum_data::quoted;

use crate::bytes::{Digest, Hex, digest};
use crate::{Error, files};

/// The coordinator's name in a roster.
pub const COORDINATOR: &str = "coordinator";
const MAX_NAME: usize = 100;
const MAX_FILE: u64 = 1 << 20;
const FORMAT: &str = "wiresum-identity";
const VERSION: &str = "1";
const SECRET_LISTED: &str = "this is a secret key; list the line that keygen printed";

pub(crate) type Signature = Hex<64>;

/// A name and its public key. It prints as a line of a roster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Party {
    pub name: String,
    pub key: Hex<32>,
}

impl Party {
    pub(crate) fn signed(&self, message: &Digest, signature: &Signature) -> bool {
        let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
        VerifyingKey::from_bytes(&self.key.0)
            .is_ok_and(|key| key.verify_strict(&message.0, &signature).is_ok())
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let plain = |c: char| c.is_alphanumeric() || "-_.@:".contains(c);
    match (1..=MAX_NAME).contains(&name.len()) && name.chars().all(plain) {
        true => Ok(()),
        false => Err(format!(
            "{} is no name: use 1 to {MAX_NAME} bytes of letters, digits and - _ . @ :",
            quoted(name)
        )),
    }
}

/// A name and its secret key.
#[derive(Clone)]
pub struct Identity {
    name: String,
    secret: SigningKey,
}

impl Identity {
    pub fn generate(name: &str) -> Result<Identity, Error> {
        Identity::new(name, Hex::random()).map_err(Error::usage)
    }

    /// For a federation with no roster. Anyone can work this key out, so it proves nothing.
    pub fn unproven(name: &str) -> Result<Identity, Error> {
        Identity::new(name, digest("unproven", &[name.as_bytes()])).map_err(Error::usage)
    }

    fn new(name: &str, secret: Hex<32>) -> Result<Identity, String> {
        check_name(name)?;
        Ok(Identity {
            name: name.to_owned(),
            secret: SigningKey::from_bytes(&secret.0),
        })
    }

    pub fn read(path: &Path) -> Result<Identity, Error> {
        read(path, Identity::parse)
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Identity, String> {
        let text = String::from_utf8_lossy(bytes);
        let words: Vec<_> = without_bom(&text).split_whitespace().collect();
        match words[..] {
            [FORMAT, VERSION, name, secret] => {
                Identity::new(name, Hex::parse(secret).ok_or("its key is damaged")?)
            }
            [FORMAT, version, ..] if version != VERSION => Err(format!(
                "it has format version {}, and this wiresum reads {VERSION}; upgrade wiresum",
                quoted(version)
            )),
            _ => Err("it is not an identity that `wiresum fed keygen` made".into()),
        }
    }

    /// Makes a file that only its user can read. It never replaces one.
    pub fn write(&self, path: &Path) -> Result<(), Error> {
        let problem = |error| Error::usage(format!("cannot make {}: {error}", path.display()));
        let mut options = File::options();
        let options = options.write(true).create_new(true).mode(0o600);
        let mut file = options.open(path).map_err(problem)?;
        let secret = Hex(self.secret.to_bytes());
        let line = format!("{FORMAT} {VERSION} {} {secret}\n", self.name);
        let written = file
            .write_all(line.as_bytes())
            .and_then(|()| file.sync_all());
        written.map_err(|error| {
            let _ = fs::remove_file(path);
            problem(error)
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// What others put in their roster.
    pub fn roster_line(&self) -> String {
        format!("{} {}\n", self.name, self.party().key)
    }

    pub(crate) fn party(&self) -> Party {
        Party {
            name: self.name.clone(),
            key: Hex(self.secret.verifying_key().to_bytes()),
        }
    }

    pub(crate) fn sign(&self, message: &Digest) -> Signature {
        Hex(self.secret.sign(&message.0).to_bytes())
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.party().fmt(f)
    }
}

/// The parties that may take part: a name and a key on each line.
#[derive(Clone, Debug)]
pub struct Roster(Vec<Party>);

impl Roster {
    pub fn read(path: &Path) -> Result<Roster, Error> {
        read(path, Roster::parse)
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Roster, String> {
        let text = std::str::from_utf8(bytes).map_err(|_| "it is not UTF-8 text")?;
        let mut parties: Vec<Party> = Vec::new();
        let unix = text.replace("\r\n", "\n");
        for (number, line) in (1..).zip(unix.split(['\n', '\r'])) {
            // Files that were joined with `cat` may each have begun with a byte-order mark.
            let line = without_bom(line.split('#').next().unwrap_or_default());
            let at = |problem: &str| format!("line {number}: {problem}");
            let party = match line.split_whitespace().collect::<Vec<_>>()[..] {
                [] => continue,
                [FORMAT, ..] => return Err(at(SECRET_LISTED)),
                [name, key] => Party {
                    name: check_name(name).map(|()| name.into()).map_err(|e| at(&e))?,
                    key: Hex::parse(key.to_ascii_lowercase())
                        .ok_or_else(|| at("a key has 64 hexadecimal digits"))?,
                },
                _ => return Err(at("expected a name and a key, as `fed keygen` prints them")),
            };
            let clashes = |other: &&Party| other.name == party.name || other.key == party.key;
            match parties.iter().find(clashes) {
                Some(same) if *same == party => {}
                Some(Party { name, .. }) => {
                    return Err(at(&format!("it shares its name or key with {name}")));
                }
                None => parties.push(party),
            }
        }
        match parties.is_empty() {
            true => Err("it lists nobody".into()),
            false => Ok(Roster(parties)),
        }
    }

    /// How many it lists beside the coordinator.
    pub fn clients(&self) -> usize {
        let is_client = |party: &&Party| party.name != COORDINATOR;
        self.0.iter().filter(is_client).count()
    }

    pub(crate) fn check(&self, party: &Party) -> Result<(), String> {
        let name = &party.name;
        match self.0.iter().find(|listed| listed.name == *name) {
            Some(listed) if listed == party => Ok(()),
            Some(_) => Err(format!("{name} has another key than the roster gives")),
            None => Err(format!("{} is not in the roster", quoted(name))),
        }
    }
}

/// Who a process is, and whom it trusts. With no roster it trusts anyone.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub(crate) identity: Identity,
    pub(crate) roster: Option<Roster>,
}

impl Credentials {
    pub fn new(identity: Identity, roster: Option<Roster>) -> Result<Credentials, Error> {
        let credentials = Credentials { identity, roster };
        let own = credentials.check(&credentials.identity.party());
        own.map_err(|problem| Error::usage(format!("--identity and --roster differ: {problem}")))?;
        Ok(credentials)
    }

    pub(crate) fn check(&self, party: &Party) -> Result<(), String> {
        check_name(&party.name)?;
        self.roster.iter().try_for_each(|it| it.check(party))
    }
}

fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

fn read<T>(path: &Path, parse: fn(&[u8]) -> Result<T, String>) -> Result<T, Error> {
    files::read(path, MAX_FILE + 1, |bytes| match bytes.len() as u64 {
        ..=MAX_FILE => parse(bytes),
        _ => Err("it is larger than the limit of 1 MiB".into()),
    })
}
