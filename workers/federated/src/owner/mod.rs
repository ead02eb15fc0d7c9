//! An owner: it keeps its rows to itself, and sends only updates.

mod application;
mod connection;
mod contribution;
mod demands;
mod memory;
mod session;

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use wiresum_collective::Options;
use wiresum_data::Destination;

pub use self::demands::{Demands, SAFE_THRESHOLD};
use self::memory::Memory;
use crate::charter::Seat;
use crate::dropout::Exit;
use crate::error::ensure;
use crate::net::Fault;
use crate::{COORDINATOR, ClientReport, Credentials, Dropout, Error, Holding, Patience};

const RETRY: Duration = Duration::from_millis(100);

/// Given the seed, the round, those asked and this owner: where it leaves the round, if at all.
type Script = Box<dyn Fn(u64, u32, &[Seat], Seat) -> Option<Exit> + Send>;

/// What an owner is to do.
pub struct Owner {
    /// `HOST:PORT`.
    pub coordinator: String,
    pub credentials: Credentials,
    /// How it reaches the switch. With no address, the coordinator gives one.
    pub switch: Options,
    pub patience: Patience,
    pub demands: Demands,
    pub output: Option<PathBuf>,
    /// Only in a simulation, where the noise of differential privacy follows from the seed too.
    pub(crate) script: Option<Script>,
    #[cfg(test)]
    pub(crate) tap: Option<crate::tests::Tap>,
}

impl Owner {
    pub fn new(
        coordinator: String,
        credentials: Credentials,
        switch: Options,
        patience: Patience,
    ) -> Owner {
        Owner {
            coordinator,
            credentials,
            switch,
            patience,
            demands: Demands::default(),
            output: None,
            script: None,
            #[cfg(test)]
            tap: None,
        }
    }

    /// Makes it a client of an experiment: it drops out of rounds, and its noise is repeatable.
    pub(crate) fn simulate(&mut self, dropout: Dropout) {
        self.demands.threshold = Some(1);
        self.script = Some(Box::new(move |seed, round, asked, me| {
            dropout.exit(seed, round, asked, me)
        }));
    }
}

/// Why a connection to the coordinator ended early.
enum Stop {
    /// It is worth calling again.
    Lost(String),
    Failed(Error),
}

fn breach(what: &str) -> Stop {
    Error::run(format!("the coordinator broke the protocol: {what}")).into()
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Failed(error)
    }
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Stop {
        match fault {
            Fault::Lost(why) => Stop::Lost(why),
            Fault::Refused(why) => {
                Stop::Failed(Error::run(format!("no deal with the coordinator: {why}")))
            }
        }
    }
}

/// Takes part in a federation to its end. It outlasts a coordinator that is restarted.
pub fn join(owner: Owner, holding: &Holding) -> Result<ClientReport, Error> {
    ensure!(
        owner.credentials.identity.name() != COORDINATOR,
        usage,
        "an owner cannot be named {COORDINATOR}"
    );
    owner.demands.check_alone(&owner.credentials)?;
    let output = owner
        .output
        .as_ref()
        .map(|path| Destination::check(path, "model"));
    let output = output.transpose().map_err(Error::usage)?;
    let (mut memory, address) = (Memory::new(&owner.credentials.identity), &owner.coordinator);
    let (mut since, mut told) = (Instant::now(), false);
    loop {
        let why = match session::attend(&owner, holding, output.as_ref(), &mut memory) {
            Ok(report) => return Ok(report),
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::Lost(why)) => why,
        };
        if std::mem::take(&mut memory.was_connected) {
            (since, told) = (Instant::now(), false);
        }
        let wait = owner.patience.wait;
        ensure!(
            since.elapsed() < wait,
            run,
            "no coordinator at {address} for {} s: {why}; --wait allows longer",
            wait.as_secs_f64()
        );
        if !std::mem::replace(&mut told, true) {
            tracing::info!("waiting for the coordinator at {address}: {why}");
        }
        thread::sleep(RETRY);
    }
}
