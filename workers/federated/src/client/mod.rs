//! A client: it keeps its rows to itself, and sends only updates.

mod connection;
mod contribution;
mod error;
mod policy;
mod registration;
mod session;
mod settings;
mod state;

use std::thread;
use std::time::{Duration, Instant};

use self::error::SessionError;
pub use self::policy::PrivacyPolicy;
pub use self::settings::Client;
use self::state::ClientState;
use crate::error::{ensure, ensure_usage};
use crate::files::destination;
use crate::{COORDINATOR, ClientReport, Error, LocalDataset};

const RETRY: Duration = Duration::from_millis(100);

/// Takes part in a federation to its end. It outlasts a coordinator that is restarted.
pub fn join(client: Client, dataset: &LocalDataset) -> Result<ClientReport, Error> {
    ensure_usage!(
        client.credentials.identity.name() != COORDINATOR,
        "a client cannot be named {COORDINATOR}"
    );
    client.policy.check_credentials(&client.credentials)?;
    let (output, address) = (destination(&client.output, "model")?, &client.coordinator);
    let mut state = ClientState::new(&client.credentials.identity);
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
            "no coordinator at {address} for {} s: {why}; --wait allows longer",
            wait.as_secs_f64()
        );
        if !std::mem::replace(&mut told, true) {
            tracing::info!("waiting for the coordinator at {address}: {why}");
        }
        thread::sleep(RETRY);
    }
}
