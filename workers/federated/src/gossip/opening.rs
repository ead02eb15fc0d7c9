//! How peers with no coordinator come to one charter: each hears all, and drafts the same.

use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Topology;
use super::board::{Board, Stage};
use crate::charter::{Charter, Offer};
use crate::error::ensure;
use crate::identity::Party;
use crate::net::Packet;
use crate::{Error, Holding, Plan};

/// Long enough for the others to fetch this peer's post, and find the same fault.
const LINGER: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
struct Hello {
    plan: Plan,
    topology: Topology,
    rank: usize,
    offer: Offer,
}

pub(super) fn agree(
    board: &mut Board<'_>,
    plan: &Plan,
    topology: Topology,
    rank: usize,
    me: Party,
    holding: &Holding,
) -> Result<Charter, Error> {
    let own = Hello {
        plan: plan.clone(),
        topology,
        rank,
        offer: holding.offer(plan.model)?,
    };
    board.post(Stage::Hello, Packet::new(&own));
    hear_all(board, &own, me).inspect_err(|_| thread::sleep(LINGER))
}

fn hear_all(board: &mut Board<'_>, own: &Hello, me: Party) -> Result<Charter, Error> {
    let mut owners = Vec::new();
    for peer in (0..own.plan.clients).filter(|&peer| peer != own.rank) {
        let party = board.meet(peer)?;
        let (name, hello) = (
            &party.name,
            board.fetch(peer, Stage::Hello, |hello: Hello, _| Some(hello)),
        );
        let hello = hello.ok_or_else(|| {
            Error::run(format!(
                "{name} left before the first round; start all again"
            ))
        })?;
        if let Some(difference) = own.plan.difference(&hello.plan) {
            return Err(Error::usage(format!(
                "{name} was given other settings: {difference}"
            )));
        }
        ensure!(
            hello.topology == own.topology,
            usage,
            "{name} was given --topology {}",
            hello.topology
        );
        ensure!(
            hello.rank == peer,
            usage,
            "{name} has --rank {}, but stands at place {peer} of --peers",
            hello.rank
        );
        owners.push((party, hello.offer));
    }
    owners.insert(own.rank, (me, own.offer.clone()));
    Charter::draft(
        &own.plan,
        &owners
            .iter()
            .map(|(party, offer)| (party, offer))
            .collect::<Vec<_>>(),
    )
}
