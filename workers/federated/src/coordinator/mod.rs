//! The coordinator: it holds the model, asks for sums, and keeps the ledger.

mod checkpoint;
mod closing;
mod lobby;
mod method;
mod opening;
mod probing;
mod rounds;
mod signing;
mod stepping;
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
use crate::message::{Order, SwitchAt, setting};
use crate::{COORDINATOR, Credentials, Error, Holding, Patience, Plan, Report, SwitchKey, uplink};

/// What a coordinator is to do.
pub struct Coordinator {
    pub plan: Plan,
    pub listener: TcpListener,
    pub credentials: Credentials,
    /// How it reaches the switch. Owners are given the address, with their own name for this host
    /// in place of a loopback one.
    pub switch: Options,
    /// The key that `switch` names, if owners are to be given it.
    pub switch_key: Option<SwitchKey>,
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
            switch_key: None,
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
        if let Some(path) = self.checkpoint.as_ref().filter(|_| !self.resume) {
            ensure!(
                !path
                    .metadata()
                    .is_ok_and(|file| file.is_file() && file.len() > 0),
                usage,
                "the checkpoint {} holds another run; go on with that by --resume, or name a new file",
                path.display()
            );
        }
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
        let mut book = self
            .ledger
            .as_ref()
            .map(|path| Book::open(path, saved.is_some()))
            .transpose()?;
        if let Some(saved) = saved.as_ref().filter(|saved| saved.progress.finished) {
            // Its last line may have been cut short.
            if let Some((book, mark)) = book.as_mut().zip(saved.progress.ledger.as_ref()) {
                book.write(mark)?;
            }
            return Err(Error::usage(
                "the run in the checkpoint has finished, so there is nothing to resume; for a new \
                 run name a new --checkpoint, and for the old model use `wiresum fed export`",
            ));
        }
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
    // A stored plan may spell the same settings differently.
    let plan = (saved.as_ref()).map_or(plan, |saved| saved.charter.plan.clone());
    let lobby = Lobby::open(coordinator.listener, &credentials, &plan, patience)?;
    let (charter, callers, resumed) = match saved {
        Some(Saved {
            charter,
            progress,
            scaling,
            method,
            ..
        }) => (charter, Vec::new(), Some((progress, scaling, method))),
        None => {
            let (charter, callers) = lobby.enrol(&plan, patience.wait)?;
            (charter, callers, None)
        }
    };
    let header = Header::entry(&charter, &credentials.identity.party());
    let federation = Header::federation(&header);
    let briefing = Order::Charter {
        charter: charter.clone(),
        switch: switch_at(switch),
        key: coordinator.switch_key.as_ref().map(|key| key.secret),
    };
    let mut summing = Summing {
        charter: &charter,
        federation,
        setting: setting(&federation, &charter, &[]),
        table: Table::new(lobby, &charter, &briefing, patience, callers),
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

/// Writes the model that a checkpoint holds. Returns its rounds, and whether its run has finished.
pub fn export(checkpoint: &Path, output: &Path) -> Result<(usize, bool), Error> {
    let output = Destination::check(output, "model").map_err(Error::usage)?;
    let absent = || Error::usage(format!("{}: there is no such file", checkpoint.display()));
    let saved = checkpoint::load(checkpoint)?.ok_or_else(absent)?;
    (saved.charter).save(&output, &saved.method.result(&saved.scaling))?;
    Ok((saved.progress.history.len(), saved.progress.finished))
}

pub(crate) fn is_checkpoint_body(bytes: &[u8]) -> bool {
    checkpoint::parse_packet(bytes).is_some()
}
