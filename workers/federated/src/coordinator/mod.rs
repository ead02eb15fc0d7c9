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
use crate::error::ensure_usage;
use crate::files::destination;
use crate::ledger::{Header, LedgerWriter};
use crate::net::Message;
use crate::protocol::{Instruction, Setup, SwitchAddress, setup_digest};
use crate::{
    COORDINATOR, Credentials, Error, LocalDataset, Report, Roster, SwitchKey, Timeouts,
    TrainingPlan, allreduce,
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
        let (plan, credentials) = (&self.plan, &self.credentials);
        plan.check()?;
        let name = credentials.identity.name();
        ensure_usage!(
            name == COORDINATOR,
            "the coordinator's identity must be named {COORDINATOR}, not {name}"
        );
        match credentials.roster.as_ref().map(Roster::clients) {
            Some(listed) => ensure_usage!(
                listed >= plan.clients,
                "--clients is {}, but the roster lists {listed} clients",
                plan.clients
            ),
            None => ensure_usage!(
                !plan.secure && !plan.ledger,
                "--secure and --ledger need --identity and --roster; `wiresum fed keygen` makes the keys"
            ),
        }
        if let Some(test) = &self.test {
            ensure_usage!(
                test.path != Path::new("-"),
                "--test cannot be standard input"
            );
            // Whether its columns fit is known only once the clients have come.
            if !test.path.is_file() {
                DataFile::open(test)?;
            }
        }
        let mut files = Files {
            output: destination(&self.output, "model")?,
            checkpoint: destination(&self.checkpoint, "checkpoint")?,
            ledger: None,
        };
        let saved = self.load_checkpoint()?;
        if let Some(path) = &self.ledger {
            files.ledger = Some(LedgerWriter::open(path, saved.is_some())?);
        }
        if let Some(saved) = saved.as_ref().filter(|saved| saved.progress.finished) {
            // Its last line may have been cut short.
            if let Some((ledger, tail)) = files.ledger.as_mut().zip(saved.progress.ledger.as_ref())
            {
                ledger.write(tail)?;
            }
            return Err(Error::usage(
                "the run in the checkpoint has finished, so there is nothing to resume; for a new \
                 run name a new --checkpoint, and for the old model use `wiresum fed export`",
            ));
        }
        Ok((files, saved))
    }

    /// The run to resume, if there is one.
    fn load_checkpoint(&self) -> Result<Option<Checkpoint>, Error> {
        let Some(path) = &self.checkpoint else {
            return Ok(None);
        };
        if !self.resume {
            ensure_usage!(
                !path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0),
                "the checkpoint {} holds another run; go on with that by --resume, or name a new file",
                path.display()
            );
            return Ok(None);
        }
        let saved = checkpoint::load(path)?;
        if let Some(saved) = &saved {
            if let Some(difference) = self.plan.difference(&saved.config.plan) {
                let problem =
                    format!("the checkpoint is of a run with other settings: {difference}");
                return Err(Error::usage(problem));
            }
            ensure_usage!(
                saved.coordinator == self.credentials.identity.party(),
                "the checkpoint is of a coordinator with another --identity"
            );
        }
        Ok(saved)
    }
}

fn switch_address(address: String) -> SwitchAddress {
    let numeric = address.replacen("localhost:", "127.0.0.1:", 1);
    match numeric.parse::<SocketAddrV4>() {
        Ok(local) if local.ip().is_loopback() => SwitchAddress::Port(local.port()),
        _ => SwitchAddress::Address(address),
    }
}

/// Runs a federation to its last round.
pub fn serve(mut coordinator: Coordinator) -> Result<Report, Error> {
    coordinator.plan.ledger = coordinator.ledger.is_some();
    let (files, saved) = coordinator.prepare()?;
    let (endpoint, switch) = allreduce::open(coordinator.switch)?;
    let (credentials, timeouts) = (&coordinator.credentials, coordinator.timeouts);
    // A stored plan may spell the same settings differently.
    let plan = (saved.as_ref()).map_or(&coordinator.plan, |saved| &saved.config.plan);
    let connections = ConnectionManager::open(coordinator.listener, credentials, plan, timeouts)?;
    let (config, registered) = match &saved {
        Some(saved) => (saved.config.clone(), Vec::new()),
        None => connections.register_all(plan, timeouts.wait)?,
    };
    let header = Header::entry(&config, &credentials.identity.party());
    let federation = Header::federation(&header);
    let setup = Message::new(&Instruction::Configure(Setup {
        config: config.clone(),
        switch: switch_address(switch),
        key: coordinator.switch_key.as_ref().map(|key| key.secret),
    }));
    let mut clients = ClientManager::new(connections, &config, setup, timeouts);
    registered.into_iter().for_each(|it| clients.admit(it));
    let mut aggregator = Aggregator {
        config: &config,
        federation,
        setup_digest: setup_digest(&federation, &config, &[]),
        clients,
        jobs: SwitchJobs::new(endpoint),
        timeout: timeouts.timeout,
        deadline: coordinator.deadline,
        #[cfg(test)]
        tap: coordinator.tap,
    };
    let report = LocalDataset::load_test(&coordinator.test, &config).and_then(|test| {
        Run::start(
            &mut aggregator,
            &credentials.identity,
            &header,
            files,
            saved,
        )?
        .complete(&test)
    });
    // Where a checkpoint can bring the run back, the clients had better wait for that.
    if let Err(error) = &report
        && (coordinator.checkpoint.is_none() || error.is_unrecoverable())
    {
        (aggregator.clients).disconnect(&format!("the run failed: {error}"));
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
