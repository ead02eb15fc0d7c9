//! What an owner tells of its file before the sums, and what it checks in return.

use super::connection::Connection;
use super::memory::Memory;
use super::{Owner, Stop, breach};
use crate::bytes::{Digest, digest};
use crate::charter::Charter;
use crate::data::Rows;
use crate::message::{Application, Order, SwitchAt};
use crate::{Error, Holding, SwitchKey};

/// Answers the invitation, and checks the charter that follows.
pub(super) fn apply(
    owner: &Owner,
    holding: &Holding,
    connection: &mut Connection,
    memory: &mut Memory,
) -> Result<(Charter, SwitchAt, Option<SwitchKey>), Stop> {
    let (Order::Invite(plan), _) = connection.next()? else {
        return Err(breach("it sent no invitation"));
    };
    owner.demands.check(&plan)?;
    if owner.credentials.roster.is_none() && (plan.secure || plan.ledger) {
        return Err(Error::usage("this federation needs --identity and --roster").into());
    }
    let (offer, card, serial) = (
        holding.offer(plan.model)?,
        memory.keyring.card,
        memory.serial,
    );
    let rows = offer.rows;
    connection.send(&Application {
        offer,
        card,
        serial,
    });
    let masked = if plan.secure { "masked" } else { "not masked" };
    tracing::info!(
        "joining up to {} rounds on a {} model; updates are {masked}",
        plan.rounds,
        plan.model
    );
    memory.was_connected = true;
    let (
        Order::Charter {
            charter,
            switch,
            key,
        },
        _,
    ) = connection.next()?
    else {
        return Err(breach("it sent no charter"));
    };
    if charter.plan != plan {
        return Err(breach("it changed its plan"));
    }
    charter.check()?;
    let own = owner.credentials.identity.party();
    if (charter.members.iter()).any(|member| member.party == own && member.rows != rows) {
        return Err(breach("it changed this owner's number of rows"));
    }
    for member in &charter.members {
        owner
            .credentials
            .check(&member.party)
            .map_err(|why| Error::run(format!("an owner is not trusted here: {why}")))?;
    }
    Ok((charter, switch, key.map(SwitchKey::hold).transpose()?))
}

/// Tells these rows from others, and nothing else to anyone without this owner's secret key.
pub(super) fn fingerprint(owner: &Owner, charter: &Charter, rows: &Rows) -> Option<Digest> {
    // Without a roster that key is no secret, and a guess at the file could be checked.
    let is_safe = owner.credentials.roster.is_some() || charter.plan.privacy.is_none();
    is_safe.then(|| {
        let rows = digest("rows", &[&rows.digest().0]);
        digest("fingerprint", &[&owner.credentials.identity.sign(&rows).0])
    })
}
