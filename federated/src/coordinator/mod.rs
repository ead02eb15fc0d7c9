//! The coordinator: it holds the model, asks for sums, and keeps the ledger.

mod checkpoint;
mod lobby;
mod opening;
mod rounds;
mod signing;
mod summing;
mod table;
mod teams;

use std::net::{SocketAddrV4, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use wiresum_collective::Options;
use wiresum_data::{DataFile, Destination, Source};

use self::checkpoint::Saved;
use self::lobby::Lobby;
use self::rounds::{Files, Run};
use self::summing::Summing;
use self::table::Table;
use self::teams::Teams;
use crate::error::ensure;
use crate::ledger::{Book, Header};
use crate::message::{SwitchAt, setting};
use crate::{COORDINATOR, Credentials, Error, Holding, Patience, Plan, Report, uplink};

/// What a coordinator is to do.
pub struct Coordinator {
    pub plan: Plan,
    pub listener: TcpListener,
    pub credentials: Credentials,
    /// How it reaches the switch. Owners are given the address, with their own name for this host
    /// in place of a loopback one.
    pub switch: Options,
    pub patience: Patience,
    /// How long a round waits for an owner that is still training.
    pub deadline: Option<Duration>,
    pub test: Option<Source>,
    pub output: Option<PathBuf>,
    /// There is one if the plan says so.
    pub ledger: Option<PathBuf>,
    pub checkpoint: Option<PathBuf>,
    /// Go on from the checkpoint, if it exists.
    pub resume: bool,
    #[cfg(test)]
    pub(crate) tap: Option<crate::tests::Tap>,
}

impl Coordinator {
    pub fn new(
        plan: Plan,
        listener: TcpListener,
        credentials: Credentials,
        switch: Options,
        patience: Patience,
    ) -> Coordinator {
        Coordinator {
            plan,
            listener,
            credentials,
            switch,
            patience,
            deadline: None,
            test: None,
            output: None,
            ledger: None,
            checkpoint: None,
            resume: false,
            #[cfg(test)]
            tap: None,
        }
    }

    /// Refuses all that can be refused before any owner has come.
    fn prepare(&self) -> Result<(Files, Option<Saved>), Error> {
        let Coordinator {
            plan, credentials, ..
        } = self;
        plan.check()?;
        let name = credentials.identity.name();
        ensure!(
            name == COORDINATOR,
            usage,
            "the coordinator's identity must be named {COORDINATOR}, not {name}"
        );
        match &credentials.roster {
            Some(roster) => {
                ensure!(
                    roster.owners() >= plan.clients,
                    usage,
                    "--clients is {}, but the roster lists {} owners",
                    plan.clients,
                    roster.owners()
                );
            }
            None => {
                ensure!(
                    !plan.secure && !plan.ledger,
                    usage,
                    "--secure and --ledger need --identity and --roster; `wiresum fed keygen` makes the keys"
                );
                tracing::warn!("there is no --roster, so anyone who can reach this port can join");
            }
        }
        if let Some(test) = &self.test {
            ensure!(
                test.path != Path::new("-"),
                usage,
                "--test cannot be standard input"
            );
            // Whether its columns fit is known only once the owners have come.
            if !test.path.is_file() {
                DataFile::open(test)?;
            }
        }
        let place = |path: &Option<PathBuf>, what| {
            path.as_ref()
                .map(|path| Destination::check(path, what).map_err(Error::usage))
                .transpose()
        };
        let (output, checkpoint) = (
            place(&self.output, "model")?,
            place(&self.checkpoint, "checkpoint")?,
        );
        let saved = match self.checkpoint.as_ref().filter(|_| self.resume) {
            Some(path) => checkpoint::load(path)?,
            None => None,
        };
        if let Some(saved) = &saved {
            if let Some(difference) = plan.difference(&saved.charter.plan) {
                return Err(Error::usage(format!(
                    "the checkpoint is of a run with other settings: {difference}"
                )));
            }
            ensure!(
                saved.coordinator == credentials.identity.party(),
                usage,
                "the checkpoint is of a coordinator with another --identity"
            );
        }
        let book = self
            .ledger
            .as_ref()
            .map(|path| Book::open(path, saved.is_some()))
            .transpose()?;
        Ok((
            Files {
                output,
                checkpoint,
                book,
            },
            saved,
        ))
    }
}

fn switch_at(address: String) -> SwitchAt {
    match address
        .replacen("localhost:", "127.0.0.1:", 1)
        .parse::<SocketAddrV4>()
    {
        Ok(local) if local.ip().is_loopback() => SwitchAt::Port(local.port()),
        _ => SwitchAt::Address(address),
    }
}

/// Runs a federation to its last round.
pub fn serve(mut coordinator: Coordinator) -> Result<Report, Error> {
    coordinator.plan.ledger = coordinator.ledger.is_some();
    let (files, saved) = coordinator.prepare()?;
    let (endpoint, switch) = uplink::open(coordinator.switch)?;
    let Coordinator {
        plan,
        credentials,
        patience,
        deadline,
        ..
    } = coordinator;
    let lobby = Lobby::open(coordinator.listener, &credentials, &plan, patience)?;
    let (charter, callers, resumed) = match saved {
        Some(Saved {
            charter,
            progress,
            global,
            ..
        }) => (charter, Vec::new(), Some((progress, global))),
        None => {
            let (charter, callers) = lobby.enrol(&plan, patience.wait)?;
            (charter, callers, None)
        }
    };
    let header = Header::entry(&charter, &credentials.identity.party());
    let federation = Header::federation(&header);
    let mut summing = Summing {
        charter: &charter,
        federation,
        setting: setting(&federation, &charter, &[]),
        table: Table::new(lobby, &charter, switch_at(switch), patience, callers),
        teams: Teams::new(endpoint),
        timeout: patience.timeout,
        deadline,
    };
    let test = coordinator
        .test
        .map(|source| Holding::load_test(&source, &charter))
        .transpose();
    let report = test.and_then(|test| {
        let run = Run::start(&mut summing, &credentials.identity, &header, files, resumed)?;
        #[cfg(test)]
        let run = run.with_tap(coordinator.tap);
        run.complete(&test)
    });
    // Where a checkpoint can bring the run back, the owners had better wait for that.
    if let Err(error) = report.as_ref().map(drop)
        && (coordinator.checkpoint.is_none() || error.is_hopeless())
    {
        summing.table.dismiss(&format!("the run failed: {error}"));
    }
    report
}

pub(crate) fn is_checkpoint_body(bytes: &[u8]) -> bool {
    checkpoint::parse_packet(bytes).is_some()
}
