//! How peers with no coordinator come to one charter: each hears all, and drafts the same.

use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Topology;
use super::mailbox::{Mailbox, Stage};
use crate::config::{Configuration, DatasetInfo};
use crate::error::ensure;
use crate::identity::Party;
use crate::net::Message;
use crate::{Error, LocalDataset, TrainingPlan};

/// Long enough for the others to fetch this peer's post, and find the same fault.
const LINGER: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
struct Hello {
    plan: TrainingPlan,
    topology: Topology,
    rank: usize,
    #[serde(rename = "offer")]
    info: DatasetInfo,
}

pub(super) fn agree(
    mailbox: &mut Mailbox<'_>,
    plan: &TrainingPlan,
    topology: Topology,
    rank: usize,
    me: Party,
    dataset: &LocalDataset,
) -> Result<Configuration, Error> {
    let own = Hello {
        plan: plan.clone(),
        topology,
        rank,
        info: dataset.info(plan.model)?,
    };
    mailbox.post(Stage::Hello, Message::new(&own));
    exchange_hellos(mailbox, &own, me).inspect_err(|_| thread::sleep(LINGER))
}

fn exchange_hellos(
    mailbox: &mut Mailbox<'_>,
    own: &Hello,
    me: Party,
) -> Result<Configuration, Error> {
    let mut clients = Vec::new();
    for peer in (0..own.plan.clients).filter(|&peer| peer != own.rank) {
        let party = mailbox.connect(peer)?;
        let (name, hello) = (
            &party.name,
            mailbox.fetch(peer, Stage::Hello, |hello: Hello, _| Some(hello)),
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
        clients.push((party, hello.info));
    }
    clients.insert(own.rank, (me, own.info.clone()));
    Configuration::draft(
        &own.plan,
        &clients
            .iter()
            .map(|(party, info)| (party, info))
            .collect::<Vec<_>>(),
    )
}
