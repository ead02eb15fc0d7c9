//! `wiresum fed keygen`, and the options that name its files.

use std::net::SocketAddrV4;
use std::path::PathBuf;

use clap::Args;
use wiresum_federated::{Credentials, Identity, Roster};

use crate::failure::Failure;
use crate::output;

const KEYS: &str = "Authentication";

const EXAMPLES: &str = "\
Examples:
  wiresum fed keygen coordinator --output hub.identity >> roster.txt
  wiresum fed keygen clinic-a --output a.identity >> roster.txt";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Keygen {
    /// A client's name, or `coordinator`
    name: String,
    /// The file for the secret key, which must not exist yet
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
}

impl Keygen {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let identity = Identity::generate(&self.name)?;
        identity.write(&self.output)?;
        output::print(identity.roster_line())
    }
}

#[derive(Args, Debug)]
pub(super) struct KeyOptions {
    /// This party's secret key, from `fed keygen`
    #[arg(long, value_name = "FILE", requires = "roster", help_heading = KEYS)]
    identity: Option<PathBuf>,
    /// The names and public keys of all who may take part
    #[arg(long, value_name = "FILE", requires = "identity", help_heading = KEYS)]
    roster: Option<PathBuf>,
}

/// The keys of a party to which others connect.
#[derive(Args, Debug)]
pub(super) struct AdmissionOptions {
    #[command(flatten)]
    pub(super) keys: KeyOptions,
    /// Admit anyone who can reach the port, on an address other than loopback
    #[arg(long, conflicts_with = "roster", help_heading = KEYS)]
    open: bool,
}

impl AdmissionOptions {
    pub(super) fn check(&self, address: SocketAddrV4) -> Result<(), Failure> {
        if self.open || self.keys.roster.is_some() || address.ip().is_loopback() {
            return Ok(());
        }
        Err(Failure::usage(format!(
            "on {address} anyone could join and read the model; give --identity and --roster, \
             which `wiresum fed keygen` makes, or --open"
        )))
    }
}

impl KeyOptions {
    /// `name` serves if there is no identity.
    pub(super) fn credentials(&self, name: &str) -> Result<Credentials, Failure> {
        let identity =
            (self.identity.as_deref()).map_or_else(|| Identity::unproven(name), Identity::read)?;
        let roster = self.roster.as_deref().map(Roster::read).transpose()?;
        Ok(Credentials::new(identity, roster)?)
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.identity.iter().chain(&self.roster)
    }
}
