//! Connections as they come and go, turned into one stream of events.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use crate::config::Configuration;
use crate::error::ensure;
use crate::identity::Party;
use crate::net::{Acceptor, Channel, ConnectionError, Message, Sender, Timeouts};
use crate::protocol::{DESCRIPTION_LIMIT, Instruction, REPLY_LIMIT, Registration, Reply};
use crate::{Credentials, Error, MAX_CLIENTS, TrainingPlan};

/// No honest client has seen this many sums, and the serial must have room to rise.
const MAX_SERIAL: u64 = 1 << 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ConnectionId(u64);

/// A client on one connection.
pub(super) struct ClientConnection {
    pub connection_id: ConnectionId,
    pub party: Party,
    pub registration: Registration,
    pub sender: Sender,
}

impl ClientConnection {
    pub(super) fn refuse(mut self, why: &str) {
        tracing::warn!("refused {}: {why}", self.party.name);
        self.sender
            .send(Message::new(&Instruction::Refuse(why.into())));
    }

    /// Whether `self` is the same process as `earlier`, which has lost its connection.
    pub(super) fn resumes(&self, earlier: &ClientConnection) -> bool {
        self.registration.public_key == earlier.registration.public_key
    }
}

pub(super) const TAKEN: &str = "a client of this name is connected already";

pub(super) enum Event {
    Connected(Box<ClientConnection>),
    Replied(ConnectionId, Reply),
    Disconnected(ConnectionId, ConnectionError),
}

pub(super) struct ConnectionManager {
    events: Receiver<Event>,
    _acceptor: Acceptor,
}

impl ConnectionManager {
    pub(super) fn open(
        listener: TcpListener,
        credentials: &Credentials,
        plan: &TrainingPlan,
        timeouts: Timeouts,
    ) -> Result<ConnectionManager, Error> {
        let (queue, events) = mpsc::sync_channel(4 * MAX_CLIENTS);
        let (invitation, calls) = (
            Message::new(&Instruction::Invite(plan.clone())),
            AtomicU64::new(0),
        );
        let serve = move |channel: Channel| {
            let (connection_id, name) = (
                ConnectionId(calls.fetch_add(1, Ordering::Relaxed)),
                channel.peer.name.clone(),
            );
            if let Err(error) =
                serve_connection(channel, connection_id, &invitation, &queue, timeouts)
            {
                tracing::warn!("{name} did not join: {error}");
            }
        };
        let _acceptor = Acceptor::open(listener, credentials.clone(), timeouts.timeout, serve)?;
        Ok(ConnectionManager { events, _acceptor })
    }

    pub(super) fn next(&self, limit: Duration) -> Option<Event> {
        self.events.recv_timeout(limit).ok()
    }

    /// Waits for all of the plan's clients. One whose file does not go with the others' is refused.
    pub(super) fn register_all(
        &self,
        plan: &TrainingPlan,
        wait: Duration,
    ) -> Result<(Configuration, Vec<ClientConnection>), Error> {
        let (mut connections, mut since) = (Vec::<ClientConnection>::new(), Instant::now());
        while connections.len() < plan.clients {
            let left = wait.saturating_sub(since.elapsed());
            let names = || {
                connections
                    .iter()
                    .map(|connection| &*connection.party.name)
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            ensure!(
                !left.is_zero(),
                run,
                "only {} of {} clients came within {} s ({}); --wait allows longer",
                connections.len(),
                plan.clients,
                wait.as_secs_f64(),
                names()
            );
            match self.next(left) {
                Some(Event::Connected(connection)) => {
                    connections.retain(|earlier| !connection.resumes(earlier));
                    match check_fit(plan, &connections, &connection) {
                        Err(error) => connection.refuse(&error.to_string()),
                        Ok(()) => {
                            let (name, rows) =
                                (&connection.party.name, connection.registration.info.rows);
                            tracing::info!(
                                "{name} joined with {rows} rows ({} of {})",
                                connections.len() + 1,
                                plan.clients
                            );
                            connections.push(*connection);
                            since = Instant::now();
                        }
                    }
                }
                Some(Event::Disconnected(connection_id, error)) => {
                    for connection in connections
                        .extract_if(.., |connection| connection.connection_id == connection_id)
                    {
                        tracing::warn!("{} left before the start: {error}", connection.party.name);
                    }
                }
                Some(Event::Replied(..)) | None => {}
            }
        }
        // The result must not depend on who came first.
        connections.sort_by(|a, b| a.party.name.cmp(&b.party.name));
        match draft(plan, connections.iter()) {
            Ok(config) => Ok((config, connections)),
            Err(error) => {
                self.disconnect(
                    connections,
                    &Message::new(&Instruction::Refuse(error.to_string())),
                    Duration::from_secs(1),
                );
                Err(error)
            }
        }
    }

    /// Sends a last message, and gives the callers some time to read it and hang up.
    pub(super) fn disconnect(
        &self,
        connections: Vec<ClientConnection>,
        last: &Message,
        limit: Duration,
    ) {
        let part = |mut connection: ClientConnection| {
            connection.sender.send(last.clone());
            connection.connection_id
        };
        let (mut open, start): (Vec<_>, _) =
            (connections.into_iter().map(part).collect(), Instant::now());
        while !open.is_empty()
            && let Some(event) = limit
                .checked_sub(start.elapsed())
                .and_then(|left| self.next(left))
        {
            open.retain(|&connection_id| !matches!(event, Event::Disconnected(gone, _) if gone == connection_id));
        }
    }
}

fn draft<'a>(
    plan: &TrainingPlan,
    connections: impl Iterator<Item = &'a ClientConnection>,
) -> Result<Configuration, Error> {
    let clients = connections.map(|connection| (&connection.party, &connection.registration.info));
    Configuration::draft(plan, &clients.collect::<Vec<_>>())
}

/// Whether a newcomer's file goes with those of the clients so far.
fn check_fit(
    plan: &TrainingPlan,
    connections: &[ClientConnection],
    new: &ClientConnection,
) -> Result<(), Error> {
    ensure!(
        connections
            .iter()
            .all(|connection| connection.party.name != new.party.name),
        usage,
        "{TAKEN}"
    );
    // With room for one more, the draft does not ask for all that a whole federation needs.
    let roomy = TrainingPlan {
        clients: usize::MAX,
        ..plan.clone()
    };
    let mut distinct: Vec<&ClientConnection> = Vec::new();
    for connection in connections {
        let info = &connection.registration.info;
        let mut earlier = distinct.iter().map(|other| &other.registration.info);
        if !earlier.any(|other| other.columns == info.columns && other.labels == info.labels) {
            distinct.push(connection);
        }
    }
    draft(&roomy, distinct.into_iter().chain([new])).map(drop)
}

/// Runs one connection. The error is for one that ends before its client has applied.
fn serve_connection(
    channel: Channel,
    connection_id: ConnectionId,
    invitation: &Message,
    events: &SyncSender<Event>,
    timeouts: Timeouts,
) -> Result<(), ConnectionError> {
    let Channel {
        peer: party,
        mut reader,
        writer,
        ..
    } = channel;
    let mut sender = Sender::start(writer, timeouts)?;
    sender.send(invitation.clone());
    reader.set_deadline(Some(Instant::now() + timeouts.wait.max(timeouts.timeout)));
    let registration: Registration = reader.receive(DESCRIPTION_LIMIT)?.0;
    if !registration.public_key.is_of(&party) || registration.serial > MAX_SERIAL {
        return Err(ConnectionError::Refused(
            "its application is not sound".into(),
        ));
    }
    reader.set_deadline(None);
    let mut event = Event::Connected(Box::new(ClientConnection {
        connection_id,
        party,
        registration,
        sender,
    }));
    while events.send(event).is_ok() {
        event = match reader.receive(REPLY_LIMIT) {
            Ok((reply, _)) => Event::Replied(connection_id, reply),
            Err(error) => {
                let _ = events.send(Event::Disconnected(connection_id, error));
                break;
            }
        };
    }
    Ok(())
}
