//! Connections as they come and go, turned into one stream of events.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use crate::config::{Configuration, DatasetInfo};
use crate::error::{ensure, ensure_usage};
use crate::identity::Party;
use crate::net::{Acceptor, Channel, ConnectionError, Message, Sender, Timeouts};
use crate::protocol::{DESCRIPTION_LIMIT, Instruction, REPLY_LIMIT, Registration, Reply};
use crate::{Credentials, Error, MAX_CLIENTS, TrainingPlan};

/// No honest client has seen this many sums, and the serial must have room to rise.
const MAX_SERIAL: u64 = 1 << 48;
/// How long clients get to read a last message and hang up.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ConnectionId(u64);

/// A client on one connection.
pub(super) struct ClientConnection {
    pub id: ConnectionId,
    pub party: Party,
    pub registration: Registration,
    pub sender: Sender,
}

impl ClientConnection {
    pub(super) fn refuse(mut self, why: &str) {
        tracing::warn!("refused {}: {why}", self.party.name);
        self.sender.send(refusal(why));
    }

    fn description(&self) -> (&Party, &DatasetInfo) {
        (&self.party, &self.registration.info)
    }

    /// Whether `self` is the same process as `earlier`, which has lost its connection.
    pub(super) fn resumes(&self, earlier: &ClientConnection) -> bool {
        self.registration.public_key == earlier.registration.public_key
    }
}

fn refusal(why: &str) -> Message {
    Message::new(&Instruction::Refuse(why.into()))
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
        let invitation = Message::new(&Instruction::Invite(plan.clone()));
        let next_id = AtomicU64::new(0);
        let serve = move |channel: Channel| {
            let id = ConnectionId(next_id.fetch_add(1, Ordering::Relaxed));
            let name = channel.peer.name.clone();
            if let Err(error) = serve_connection(channel, id, &invitation, &queue, timeouts) {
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
        let (mut joined, mut since) = (Vec::<ClientConnection>::new(), Instant::now());
        let wanted = plan.clients;
        while joined.len() < wanted {
            let left = wait.saturating_sub(since.elapsed());
            ensure!(
                !left.is_zero(),
                "only {} of {wanted} clients came within {} s ({}); --wait allows longer",
                joined.len(),
                wait.as_secs_f64(),
                Vec::from_iter(joined.iter().map(|it| &*it.party.name)).join(", ")
            );
            match self.next(left) {
                Some(Event::Connected(new)) => {
                    joined.retain(|earlier| !new.resumes(earlier));
                    if let Err(error) = check_fit(plan, &joined, &new) {
                        new.refuse(&error.to_string());
                        continue;
                    }
                    let (name, rows) = (&new.party.name, new.registration.info.rows);
                    let count = joined.len() + 1;
                    tracing::info!("{name} joined with {rows} rows ({count} of {wanted})");
                    joined.push(*new);
                    since = Instant::now();
                }
                Some(Event::Disconnected(id, error)) => {
                    for gone in joined.extract_if(.., |it| it.id == id) {
                        tracing::warn!("{} left before the start: {error}", gone.party.name);
                    }
                }
                Some(Event::Replied(..)) | None => {}
            }
        }
        // The result must not depend on who came first.
        joined.sort_by(|a, b| a.party.name.cmp(&b.party.name));
        match Configuration::draft(plan, joined.iter().map(ClientConnection::description)) {
            Ok(config) => Ok((config, joined)),
            Err(error) => {
                self.disconnect(joined.into_iter(), &error.to_string());
                Err(error)
            }
        }
    }

    /// Sends some clients away with a reason.
    pub(super) fn disconnect(&self, clients: impl Iterator<Item = ClientConnection>, why: &str) {
        let refuse = |mut client: ClientConnection| {
            client.sender.send(refusal(why));
            client.id
        };
        let (mut open, start) = (Vec::from_iter(clients.map(refuse)), Instant::now());
        while !open.is_empty()
            && let Some(left) = LINGER.checked_sub(start.elapsed())
            && let Some(event) = self.next(left)
        {
            open.retain(|&id| !matches!(event, Event::Disconnected(gone, _) if gone == id));
        }
    }
}

/// Whether a newcomer's file goes with those of the clients so far.
fn check_fit(
    plan: &TrainingPlan,
    joined: &[ClientConnection],
    new: &ClientConnection,
) -> Result<(), Error> {
    let is_taken = joined.iter().any(|it| it.party.name == new.party.name);
    ensure_usage!(!is_taken, "{TAKEN}");
    // With room for one more, the draft does not ask for all that a whole federation needs.
    let roomy = TrainingPlan {
        clients: usize::MAX,
        ..plan.clone()
    };
    let mut distinct: Vec<(_, &DatasetInfo)> = Vec::new();
    for (party, info) in joined.iter().map(ClientConnection::description) {
        if !(distinct.iter()).any(|(_, it)| it.columns == info.columns && it.labels == info.labels)
        {
            distinct.push((party, info));
        }
    }
    distinct.push(new.description());
    Configuration::draft(&roomy, distinct).map(drop)
}

/// Runs one connection. The error is for one that ends before its client has registered.
fn serve_connection(
    channel: Channel,
    id: ConnectionId,
    invitation: &Message,
    events: &SyncSender<Event>,
    timeouts: Timeouts,
) -> Result<(), ConnectionError> {
    let (party, mut reader) = (channel.peer, channel.reader);
    let mut sender = Sender::start(channel.writer, timeouts)?;
    sender.send(invitation.clone());
    reader.set_deadline(Some(Instant::now() + timeouts.wait.max(timeouts.timeout)));
    let registration: Registration = reader.receive(DESCRIPTION_LIMIT)?.0;
    if !registration.public_key.is_of(&party) || registration.serial > MAX_SERIAL {
        return ConnectionError::refused("its registration is not sound");
    }
    reader.set_deadline(None);
    let mut event = Event::Connected(Box::new(ClientConnection {
        id,
        party,
        registration,
        sender,
    }));
    while events.send(event).is_ok() {
        event = match reader.receive(REPLY_LIMIT) {
            Ok((reply, _)) => Event::Replied(id, reply),
            Err(error) => {
                let _ = events.send(Event::Disconnected(id, error));
                break;
            }
        };
    }
    Ok(())
}
