//! How peers with no coordinator come to one configuration: each hears all, and drafts the same.

use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Topology;
use super::mailbox::{Mailbox, Stage};
use crate::config::{Configuration, DatasetInfo};
use crate::error::ensure_usage;
use crate::identity::Party;
use crate::net::Message;
use crate::{Error, TrainingPlan};

/// Long enough for the others to fetch this peer's post, and find the same error.
const LINGER: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub plan: TrainingPlan,
    pub topology: Topology,
    pub rank: usize,
    #[serde(rename = "offer")]
    pub info: DatasetInfo,
}

pub(super) fn agree(
    mailbox: &mut Mailbox<'_>,
    own: &Hello,
    me: Party,
) -> Result<Configuration, Error> {
    mailbox.post(Stage::Hello, Message::new(own));
    exchange_hellos(mailbox, own, me).inspect_err(|_| thread::sleep(LINGER))
}

fn exchange_hellos(
    mailbox: &mut Mailbox<'_>,
    own: &Hello,
    me: Party,
) -> Result<Configuration, Error> {
    let mut clients = Vec::new();
    for peer in (0..own.plan.clients).filter(|&peer| peer != own.rank) {
        let party = mailbox.connect(peer)?;
        let name = &party.name;
        let Some(hello) = mailbox.fetch(peer, Stage::Hello, |hello: Hello, _| Some(hello)) else {
            let problem = format!("{name} left before the first round; start all again");
            return Err(Error::run(problem));
        };
        if let Some(difference) = own.plan.difference(&hello.plan) {
            let problem = format!("{name} was given other settings: {difference}");
            return Err(Error::usage(problem));
        }
        ensure_usage!(
            hello.topology == own.topology,
            "{name} was given --topology {}",
            hello.topology
        );
        ensure_usage!(
            hello.rank == peer,
            "{name} has --rank {}, but stands at place {peer} of --peers",
            hello.rank
        );
        clients.push((party, hello.info));
    }
    clients.insert(own.rank, (me, own.info.clone()));
    Configuration::draft(&own.plan, clients.iter().map(|(party, info)| (party, info)))
}
