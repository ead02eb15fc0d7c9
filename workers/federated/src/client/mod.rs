//! A client: it keeps its rows to itself, and sends only updates.

mod connection;
mod contribution;
mod policy;
mod registration;
mod session;
mod state;

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use wiresum_collective::Options;
use wiresum_data::Destination;

pub use self::policy::{PrivacyPolicy, SAFE_THRESHOLD};
use self::state::ClientState;
use crate::config::ClientId;
use crate::dropout::DropoutPoint;
use crate::error::ensure;
use crate::net::ConnectionError;
use crate::{COORDINATOR, ClientReport, Credentials, Dropout, Error, LocalDataset, Timeouts};

const RETRY: Duration = Duration::from_millis(100);

/// Given the seed, the round, those asked and this client: where it leaves the round, if at all.
type DropoutSchedule = Box<dyn Fn(u64, u32, &[ClientId], ClientId) -> Option<DropoutPoint> + Send>;

/// What a client is to do.
pub struct Client {
    /// `HOST:PORT`.
    pub coordinator: String,
    pub credentials: Credentials,
    /// How it reaches the switch. With no address, the coordinator gives one.
    pub switch: Options,
    pub timeouts: Timeouts,
    pub policy: PrivacyPolicy,
    pub output: Option<PathBuf>,
    /// Only in a simulation, where the noise of differential privacy follows from the seed too.
    pub(crate) dropout: Option<DropoutSchedule>,
    #[cfg(test)]
    pub(crate) tap: Option<crate::tests::Tap>,
}

impl Client {
    pub fn new(
        coordinator: String,
        credentials: Credentials,
        switch: Options,
        timeouts: Timeouts,
    ) -> Client {
        Client {
            coordinator,
            credentials,
            switch,
            timeouts,
            policy: PrivacyPolicy::default(),
            output: None,
            dropout: None,
            #[cfg(test)]
            tap: None,
        }
    }

    /// Makes it a client of an experiment: it drops out of rounds, and its noise is repeatable.
    pub(crate) fn simulate(&mut self, dropout: Dropout) {
        self.policy.threshold = Some(1);
        self.dropout = Some(Box::new(move |seed, round, selected, me| {
            dropout.exit(seed, round, selected, me)
        }));
    }
}

/// Why a connection to the coordinator ended early.
enum SessionError {
    /// It is worth calling again.
    Lost(String),
    Failed(Error),
}

fn violation(what: &str) -> SessionError {
    Error::run(format!("the coordinator broke the protocol: {what}")).into()
}

impl From<Error> for SessionError {
    fn from(error: Error) -> SessionError {
        SessionError::Failed(error)
    }
}

impl From<ConnectionError> for SessionError {
    fn from(error: ConnectionError) -> SessionError {
        match error {
            ConnectionError::Lost(why) => SessionError::Lost(why),
            ConnectionError::Refused(why) => {
                SessionError::Failed(Error::run(format!("no deal with the coordinator: {why}")))
            }
        }
    }
}

/// Takes part in a federation to its end. It outlasts a coordinator that is restarted.
pub fn join(client: Client, dataset: &LocalDataset) -> Result<ClientReport, Error> {
    ensure!(
        client.credentials.identity.name() != COORDINATOR,
        usage,
        "a client cannot be named {COORDINATOR}"
    );
    client.policy.check_alone(&client.credentials)?;
    let output = client
        .output
        .as_ref()
        .map(|path| Destination::check(path, "model"));
    let output = output.transpose().map_err(Error::usage)?;
    let (mut state, address) = (
        ClientState::new(&client.credentials.identity),
        &client.coordinator,
    );
    let (mut since, mut told) = (Instant::now(), false);
    loop {
        let why = match session::run(&client, dataset, output.as_ref(), &mut state) {
            Ok(report) => return Ok(report),
            Err(SessionError::Failed(error)) => return Err(error),
            Err(SessionError::Lost(why)) => why,
        };
        if std::mem::take(&mut state.was_connected) {
            (since, told) = (Instant::now(), false);
        }
        let wait = client.timeouts.wait;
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
