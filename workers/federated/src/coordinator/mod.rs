//! The coordinator: it holds the model, asks for sums, and keeps the ledger.

mod aggregator;
mod averaging;
mod checkpoint;
mod client_manager;
mod connection_manager;
mod finish;
mod full_batch;
mod rounds;
mod run;
mod setup;
mod signing;
mod strategy;
mod switch_jobs;

use std::net::{SocketAddrV4, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use wiresum_collective::Options;
use wiresum_data::{DataFile, Destination, Source};

use self::aggregator::Aggregator;
use self::checkpoint::Checkpoint;
use self::client_manager::ClientManager;
use self::connection_manager::ConnectionManager;
use self::run::{Files, Run};
use self::switch_jobs::SwitchJobs;
use crate::error::ensure;
use crate::ledger::{Header, LedgerWriter};
use crate::protocol::{Instruction, SwitchAddress, setup_digest};
use crate::{
    COORDINATOR, Credentials, Error, LocalDataset, Report, SwitchKey, Timeouts, TrainingPlan,
    allreduce,
};

/// What a coordinator is to do.
pub struct Coordinator {
    pub plan: TrainingPlan,
    pub listener: TcpListener,
    pub credentials: Credentials,
    /// How it reaches the switch. Clients are given the address, with their own name for this host
    /// in place of a loopback one.
    pub switch: Options,
    /// The key that `switch` names, if clients are to be given it.
    pub switch_key: Option<SwitchKey>,
    pub timeouts: Timeouts,
    /// How long a round waits for a client that is still training.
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
        plan: TrainingPlan,
        listener: TcpListener,
        credentials: Credentials,
        switch: Options,
        timeouts: Timeouts,
    ) -> Coordinator {
        Coordinator {
            plan,
            listener,
            credentials,
            switch,
            switch_key: None,
            timeouts,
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

    /// Refuses all that can be refused before any client has come.
    fn prepare(&self) -> Result<(Files, Option<Checkpoint>), Error> {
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
                    roster.clients() >= plan.clients,
                    usage,
                    "--clients is {}, but the roster lists {} clients",
                    plan.clients,
                    roster.clients()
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
            // Whether its columns fit is known only once the clients have come.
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
            if let Some(difference) = plan.difference(&saved.config.plan) {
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
        let mut ledger = self
            .ledger
            .as_ref()
            .map(|path| LedgerWriter::open(path, saved.is_some()))
            .transpose()?;
        if let Some(saved) = saved.as_ref().filter(|saved| saved.progress.finished) {
            // Its last line may have been cut short.
            if let Some((ledger, tail)) = ledger.as_mut().zip(saved.progress.ledger.as_ref()) {
                ledger.write(tail)?;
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
                ledger,
            },
            saved,
        ))
    }
}

fn switch_address(address: String) -> SwitchAddress {
    match address
        .replacen("localhost:", "127.0.0.1:", 1)
        .parse::<SocketAddrV4>()
    {
        Ok(local) if local.ip().is_loopback() => SwitchAddress::Port(local.port()),
        _ => SwitchAddress::Address(address),
    }
}

/// Runs a federation to its last round.
pub fn serve(mut coordinator: Coordinator) -> Result<Report, Error> {
    coordinator.plan.ledger = coordinator.ledger.is_some();
    let (files, saved) = coordinator.prepare()?;
    let (endpoint, switch) = allreduce::open(coordinator.switch)?;
    let Coordinator {
        plan,
        credentials,
        timeouts,
        deadline,
        ..
    } = coordinator;
    // A stored plan may spell the same settings differently.
    let plan = (saved.as_ref()).map_or(plan, |saved| saved.config.plan.clone());
    let connections = ConnectionManager::open(coordinator.listener, &credentials, &plan, timeouts)?;
    let (config, registered, resumed) = match saved {
        Some(Checkpoint {
            config,
            progress,
            scaling,
            strategy,
            ..
        }) => (config, Vec::new(), Some((progress, scaling, strategy))),
        None => {
            let (config, registered) = connections.register_all(&plan, timeouts.wait)?;
            (config, registered, None)
        }
    };
    let header = Header::entry(&config, &credentials.identity.party());
    let federation = Header::federation(&header);
    let setup = Instruction::Configure {
        config: config.clone(),
        switch: switch_address(switch),
        key: coordinator.switch_key.as_ref().map(|key| key.secret),
    };
    let mut aggregator = Aggregator {
        config: &config,
        federation,
        setup_digest: setup_digest(&federation, &config, &[]),
        clients: ClientManager::new(connections, &config, &setup, timeouts, registered),
        jobs: SwitchJobs::new(endpoint),
        timeout: timeouts.timeout,
        deadline,
    };
    let test = coordinator
        .test
        .map(|source| LocalDataset::load_test(&source, &config))
        .transpose();
    let report = test.and_then(|test| {
        let run = Run::start(
            &mut aggregator,
            &credentials.identity,
            &header,
            files,
            resumed,
        )?;
        #[cfg(test)]
        let run = run.with_tap(coordinator.tap);
        run.complete(&test)
    });
    // Where a checkpoint can bring the run back, the clients had better wait for that.
    if let Err(error) = report.as_ref().map(drop)
        && (coordinator.checkpoint.is_none() || error.is_unrecoverable())
    {
        aggregator
            .clients
            .disconnect(&format!("the run failed: {error}"));
    }
    report
}

/// Writes the model that a checkpoint holds. Returns its rounds, and whether its run has finished.
pub fn export(checkpoint: &Path, output: &Path) -> Result<(usize, bool), Error> {
    let output = Destination::check(output, "model").map_err(Error::usage)?;
    let absent = || Error::usage(format!("{}: there is no such file", checkpoint.display()));
    let saved = checkpoint::load(checkpoint)?.ok_or_else(absent)?;
    (saved.config).save(&output, &saved.strategy.result(&saved.scaling))?;
    Ok((saved.progress.history.len(), saved.progress.finished))
}

pub(crate) fn is_checkpoint_body(bytes: &[u8]) -> bool {
    checkpoint::parse_body(bytes).is_some()
}
