//! Connections as they come and go, turned into one stream of events.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use crate::charter::Charter;
use crate::error::ensure;
use crate::identity::Party;
use crate::message::{Application, DESCRIPTION_LIMIT, Order, REPLY_LIMIT, Reply};
use crate::net::{Channel, Door, Fault, Link, Packet, Patience};
use crate::{Credentials, Error, MAX_OWNERS, Plan};

/// No honest owner has seen this many sums, and the serial must have room to rise.
const MAX_SERIAL: u64 = 1 << 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CallId(u64);

/// An owner on one connection.
pub(super) struct Caller {
    pub id: CallId,
    pub party: Party,
    pub application: Application,
    pub link: Link,
}

impl Caller {
    pub(super) fn refuse(mut self, why: &str) {
        tracing::warn!("refused {}: {why}", self.party.name);
        self.link.send(Packet::new(&Order::Refuse(why.into())));
    }

    /// Whether `self` is the same process as `earlier`, which has lost its connection.
    pub(super) fn resumes(&self, earlier: &Caller) -> bool {
        self.application.card == earlier.application.card
    }
}

pub(super) const TAKEN: &str = "an owner of this name is connected already";

pub(super) enum Event {
    Came(Box<Caller>),
    Said(CallId, Reply),
    Went(CallId, Fault),
}

pub(super) struct Lobby {
    events: Receiver<Event>,
    _door: Door,
}

impl Lobby {
    pub(super) fn open(
        listener: TcpListener,
        credentials: &Credentials,
        plan: &Plan,
        patience: Patience,
    ) -> Result<Lobby, Error> {
        let (post, events) = mpsc::sync_channel(4 * MAX_OWNERS);
        let (invitation, calls) = (Packet::new(&Order::Invite(plan.clone())), AtomicU64::new(0));
        let serve = move |channel: Channel| {
            let (id, name) = (
                CallId(calls.fetch_add(1, Ordering::Relaxed)),
                channel.peer.name.clone(),
            );
            if let Err(fault) = attend(channel, id, &invitation, &post, patience) {
                tracing::warn!("{name} did not join: {fault}");
            }
        };
        let _door = Door::open(listener, credentials.clone(), patience.timeout, serve)?;
        Ok(Lobby { events, _door })
    }

    pub(super) fn next(&self, limit: Duration) -> Option<Event> {
        self.events.recv_timeout(limit).ok()
    }

    /// Waits for all of the plan's owners. One whose file does not go with the others' is refused.
    pub(super) fn enrol(
        &self,
        plan: &Plan,
        wait: Duration,
    ) -> Result<(Charter, Vec<Caller>), Error> {
        let (mut callers, mut since) = (Vec::<Caller>::new(), Instant::now());
        while callers.len() < plan.clients {
            let left = wait.saturating_sub(since.elapsed());
            let names = || {
                callers
                    .iter()
                    .map(|caller| &*caller.party.name)
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            ensure!(
                !left.is_zero(),
                run,
                "only {} of {} owners came within {} s ({}); --wait allows longer",
                callers.len(),
                plan.clients,
                wait.as_secs_f64(),
                names()
            );
            match self.next(left) {
                Some(Event::Came(caller)) => {
                    callers.retain(|earlier| !caller.resumes(earlier));
                    match fits(plan, &callers, &caller) {
                        Err(error) => caller.refuse(&error.to_string()),
                        Ok(()) => {
                            let (name, rows) = (&caller.party.name, caller.application.offer.rows);
                            tracing::info!(
                                "{name} joined with {rows} rows ({} of {})",
                                callers.len() + 1,
                                plan.clients
                            );
                            callers.push(*caller);
                            since = Instant::now();
                        }
                    }
                }
                Some(Event::Went(id, fault)) => {
                    for caller in callers.extract_if(.., |caller| caller.id == id) {
                        tracing::warn!("{} left before the start: {fault}", caller.party.name);
                    }
                }
                Some(Event::Said(..)) | None => {}
            }
        }
        // The result must not depend on who came first.
        callers.sort_by(|a, b| a.party.name.cmp(&b.party.name));
        match draft(plan, callers.iter()) {
            Ok(charter) => Ok((charter, callers)),
            Err(error) => {
                self.dismiss(
                    callers,
                    &Packet::new(&Order::Refuse(error.to_string())),
                    Duration::from_secs(1),
                );
                Err(error)
            }
        }
    }

    /// Sends a last message, and gives the callers some time to read it and hang up.
    pub(super) fn dismiss(&self, callers: Vec<Caller>, last: &Packet, limit: Duration) {
        let part = |mut caller: Caller| {
            caller.link.send(last.clone());
            caller.id
        };
        let (mut open, start): (Vec<_>, _) =
            (callers.into_iter().map(part).collect(), Instant::now());
        while !open.is_empty()
            && let Some(event) = limit
                .checked_sub(start.elapsed())
                .and_then(|left| self.next(left))
        {
            open.retain(|&id| !matches!(event, Event::Went(gone, _) if gone == id));
        }
    }
}

fn draft<'a>(plan: &Plan, callers: impl Iterator<Item = &'a Caller>) -> Result<Charter, Error> {
    let owners = callers.map(|caller| (&caller.party, &caller.application.offer));
    Charter::draft(plan, &owners.collect::<Vec<_>>())
}

/// Whether a newcomer's file goes with those of the owners so far.
fn fits(plan: &Plan, callers: &[Caller], new: &Caller) -> Result<(), Error> {
    ensure!(
        callers
            .iter()
            .all(|caller| caller.party.name != new.party.name),
        usage,
        "{TAKEN}"
    );
    // With room for one more, the draft does not ask for all that a whole federation needs.
    let roomy = Plan {
        clients: usize::MAX,
        ..plan.clone()
    };
    let mut distinct: Vec<&Caller> = Vec::new();
    for caller in callers {
        let offer = &caller.application.offer;
        let mut earlier = distinct.iter().map(|other| &other.application.offer);
        if !earlier.any(|other| other.columns == offer.columns && other.labels == offer.labels) {
            distinct.push(caller);
        }
    }
    draft(&roomy, distinct.into_iter().chain([new])).map(drop)
}

/// Runs one connection. The error is for one that ends before its owner has applied.
fn attend(
    channel: Channel,
    id: CallId,
    invitation: &Packet,
    post: &SyncSender<Event>,
    patience: Patience,
) -> Result<(), Fault> {
    let Channel {
        peer: party,
        mut reader,
        writer,
        ..
    } = channel;
    let mut link = Link::start(writer, patience)?;
    link.send(invitation.clone());
    reader.set_deadline(Some(Instant::now() + patience.wait.max(patience.timeout)));
    let application: Application = reader.receive(DESCRIPTION_LIMIT)?.0;
    if !application.card.is_of(&party) || application.serial > MAX_SERIAL {
        return Err(Fault::Refused("its application is not sound".into()));
    }
    reader.set_deadline(None);
    let mut event = Event::Came(Box::new(Caller {
        id,
        party,
        application,
        link,
    }));
    while post.send(event).is_ok() {
        event = match reader.receive(REPLY_LIMIT) {
            Ok((reply, _)) => Event::Said(id, reply),
            Err(fault) => {
                let _ = post.send(Event::Went(id, fault));
                break;
            }
        };
    }
    Ok(())
}
