//! What a client tells of its file before the sums, and what it checks in return.

use super::connection::Connection;
use super::error::{SessionError, violation};
use super::settings::Client;
use super::state::ClientState;
use crate::bytes::{Digest, digest};
use crate::config::Configuration;
use crate::data::Rows;
use crate::protocol::{Instruction, Registration, Setup};
use crate::{Error, LocalDataset};

/// Answers the invitation, and checks the configuration that follows.
pub(super) fn register(
    client: &Client,
    dataset: &LocalDataset,
    connection: &mut Connection,
    state: &mut ClientState,
) -> Result<Setup, SessionError> {
    let (Instruction::Invite(plan), _) = connection.next()? else {
        return Err(violation("it sent no invitation"));
    };
    client.policy.check(&plan)?;
    if client.credentials.roster.is_none() && (plan.secure || plan.ledger) {
        return Err(Error::usage("this federation needs --identity and --roster").into());
    }
    let info = dataset.info(plan.model)?;
    let rows = info.rows;
    connection.send(&Registration {
        info,
        public_key: state.keyring.public_key,
        serial: state.serial,
    });
    let masked = if plan.secure { "masked" } else { "not masked" };
    let (rounds, model) = (plan.rounds, plan.model);
    tracing::info!("joining up to {rounds} rounds on a {model} model; updates are {masked}");
    state.was_connected = true;
    let (Instruction::Configure(setup), _) = connection.next()? else {
        return Err(violation("it sent no configuration"));
    };
    let config = &setup.config;
    if config.plan != plan {
        return Err(violation("it changed its plan"));
    }
    config.check()?;
    let own = client.credentials.identity.party();
    if (config.members.iter()).any(|member| member.party == own && member.rows != rows) {
        return Err(violation("it changed this client's number of rows"));
    }
    for member in &config.members {
        let trusted = client.credentials.check(&member.party);
        trusted.map_err(|why| Error::run(format!("a client is not trusted here: {why}")))?;
    }
    Ok(setup)
}

/// Tells these rows from others, and nothing else to anyone without this client's secret key.
pub(super) fn fingerprint(client: &Client, config: &Configuration, rows: &Rows) -> Option<Digest> {
    // Without a roster that key is no secret, and a guess at the file could be checked.
    let is_safe = client.credentials.roster.is_some() || config.plan.privacy.is_none();
    is_safe.then(|| {
        let rows = digest("rows", &[&rows.digest().0]);
        digest("fingerprint", &[&client.credentials.identity.sign(&rows).0])
    })
}
