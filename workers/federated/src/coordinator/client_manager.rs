//! Which clients are connected and available, and what they have answered.

use std::time::{Duration, Instant};

use super::connection_manager::{ClientConnection, ConnectionId, ConnectionManager, Event, TAKEN};
use crate::Error;
use crate::bytes::{Digest, Hex};
use crate::config::{ClientId, Configuration};
use crate::error::ensure;
use crate::net::{Message, Timeouts};
use crate::protocol::{Answer, Reply};
use crate::secure::{Cohort, SignedKey};

/// A client that is dropped from this many sums in a row, though connected, is sent away.
const MAX_FAILURES: u32 = 3;
const NEEDS_ALL: &str = "; a sum without a client would reveal that client's part of the sums \
                         before, which a new run with --threshold accepts";
const OTHER_ROWS: &str =
    "its rows are not those with which this run began; give it the same file, or start a new run";

struct ConnectedClient {
    connection: ClientConnection,
    /// It is loading its rows, or still training for a round that went on without it.
    busy: bool,
    /// It takes part in the current sum.
    taking_part: bool,
    answer: Option<Answer>,
    failures: u32,
    /// It has the final model.
    finished: bool,
    /// Another process of the same client. It takes over if this one turns out to be dead.
    standby: Option<ClientConnection>,
}

impl ConnectedClient {
    fn name(&self) -> &str {
        &self.connection.party.name
    }
}

pub(super) struct ClientManager<'a> {
    connections: ConnectionManager,
    config: &'a Configuration,
    timeouts: Timeouts,
    clients: Vec<Option<ConnectedClient>>,
    /// What a newcomer is told: the configuration, and later the scaling.
    setup: Vec<Message>,
    serial: u64,
    /// That of the rows with which each client began.
    pub fingerprints: Vec<Option<Digest>>,
}

impl<'a> ClientManager<'a> {
    pub(super) fn new(
        connections: ConnectionManager,
        config: &'a Configuration,
        setup: Message,
        timeouts: Timeouts,
    ) -> ClientManager<'a> {
        ClientManager {
            connections,
            config,
            timeouts,
            clients: config.ids().map(|_| None).collect(),
            setup: vec![setup],
            serial: 0,
            fingerprints: vec![None; config.members.len()],
        }
    }

    pub(super) fn admit(&mut self, mut connection: ClientConnection) {
        let Some(id) = self.config.id_of(&connection.party) else {
            return connection.refuse("the federation has started, with other clients");
        };
        let rows = connection.registration.info.rows;
        let known = self.config.member(id).rows;
        if rows != known {
            return connection.refuse(&format!(
                "it began with {known} rows, and now has {rows}; give it the same file"
            ));
        }
        let slot = &mut self.clients[id.index()];
        if let Some(client) = slot
            && !connection.resumes(&client.connection)
        {
            return (client.standby.replace(connection)).map_or((), |it| it.refuse(TAKEN));
        }
        (self.setup.iter()).for_each(|message| connection.sender.send(message.clone()));
        *slot = Some(ConnectedClient {
            connection,
            busy: true,
            taking_part: false,
            answer: None,
            failures: 0,
            finished: false,
            standby: None,
        });
    }

    /// Tells all clients something, and each that comes later.
    pub(super) fn broadcast(&mut self, message: Message) {
        for client in self.clients.iter_mut().flatten() {
            client.connection.sender.send(message.clone());
        }
        self.setup.push(message);
    }

    /// Takes one event, if it comes within `limit`.
    fn handle_event(&mut self, limit: Duration) -> bool {
        match self.connections.next(limit) {
            None => return false,
            Some(Event::Connected(connection)) => {
                tracing::info!("{} has connected", connection.party.name);
                self.admit(*connection);
            }
            Some(Event::Replied(connection, reply)) => {
                if let Some(index) = self.index_of(connection) {
                    self.handle_reply(index, reply);
                }
            }
            Some(Event::Disconnected(connection, error)) => {
                if let Some(index) = self.index_of(connection)
                    && let Some(client) = self.clients[index].take()
                {
                    if !client.finished {
                        tracing::warn!("lost {}: {error}", client.name());
                    }
                    client.standby.into_iter().for_each(|it| self.admit(it));
                }
                for client in self.clients.iter_mut().flatten() {
                    client.standby.take_if(|it| it.id == connection);
                }
            }
        }
        true
    }

    fn index_of(&self, connection: ConnectionId) -> Option<usize> {
        (self.config.ids()).position(|id| self.connection_id(id) == Some(connection))
    }

    fn handle_reply(&mut self, index: usize, Reply { serial, answer }: Reply) {
        if let Answer::Loaded(Some(fingerprint)) = answer
            && *self.fingerprints[index].get_or_insert(fingerprint) != fingerprint
            && let Some(client) = self.clients[index].take()
        {
            client.connection.refuse(OTHER_ROWS);
        }
        let Some(client) = &mut self.clients[index] else {
            return;
        };
        if let Some(standby) = client.standby.take() {
            standby.refuse(TAKEN);
        }
        (client.busy, client.finished) = (false, matches!(answer, Answer::Finished(_)));
        match answer {
            Answer::Loaded(_) => {}
            // This may come after the switch's news of it, and after the sum has ended.
            Answer::Absent => {
                client.taking_part &= serial != self.serial;
                client.failures = 0;
            }
            _ if serial != self.serial => {}
            answer => client.answer = Some(answer),
        }
    }

    /// Takes the events that have come.
    pub(super) fn poll(&mut self) {
        for _ in 0..4 * self.clients.len() {
            if !self.handle_event(Duration::ZERO) {
                break;
            }
        }
    }

    fn client(&self, id: ClientId) -> Option<&ConnectedClient> {
        self.clients[id.index()].as_ref()
    }

    pub(super) fn connected(&mut self) -> Vec<ClientId> {
        self.poll();
        let is_connected = |&id: &ClientId| self.client(id).is_some();
        self.config.ids().filter(is_connected).collect()
    }

    /// The clients that could start on a sum.
    pub(super) fn available(&mut self) -> Vec<ClientId> {
        self.poll();
        let is_available = |&id: &ClientId| self.client(id).is_some_and(|client| !client.busy);
        self.config.ids().filter(is_available).collect()
    }

    /// Waits while any connected client is busy, and for `grace` while any is not connected.
    pub(super) fn wait_for_stragglers(&mut self, grace: Duration, longest: Option<Duration>) {
        let start = Instant::now();
        while longest.is_none_or(|longest| start.elapsed() < longest.max(grace)) {
            let busy = self.clients.iter().flatten().any(|client| client.busy);
            if !busy && (self.clients.iter().all(Option::is_some) || start.elapsed() >= grace) {
                break;
            }
            self.handle_event(self.timeouts.heartbeat());
        }
    }

    /// Waits until enough clients are available for a sum, and returns all that are.
    pub(super) fn wait_for_quorum(&mut self) -> Result<Vec<ClientId>, Error> {
        let plan = &self.config.plan;
        match plan.needs_all_clients() {
            true => self.wait_for(plan.quorum(), NEEDS_ALL),
            false => self.wait_for(plan.quorum(), ""),
        }
    }

    /// The same for so many. `reason` ends the error if they stay away.
    pub(super) fn wait_for(&mut self, needed: usize, reason: &str) -> Result<Vec<ClientId>, Error> {
        let (mut since, mut told) = (Instant::now(), false);
        loop {
            let (available, connected) = (self.available(), self.clients.iter().flatten().count());
            if available.len() >= needed {
                return Ok(available);
            } else if connected >= needed {
                since = Instant::now();
            } else if !std::mem::replace(&mut told, true) {
                tracing::warn!(
                    "waiting for clients: {connected} are connected, and a round needs {needed}"
                );
            }
            let wait = self.timeouts.wait;

            ensure!(
                since.elapsed() < wait,
                "a round needs {needed} clients, but these did not come back within {} s: {}{reason}",
                wait.as_secs_f64(),
                self.config.names(|&id| self.client(id).is_none())
            );
            self.handle_event(self.timeouts.heartbeat());
        }
    }

    /// Starts a new sum among some available clients, and returns its serial.
    pub(super) fn begin(&mut self, selected: &[ClientId]) -> u64 {
        for (id, slot) in self.config.ids().zip(&mut self.clients) {
            if let Some(client) = slot {
                (client.taking_part, client.answer) = (selected.contains(&id), None);
                self.serial = self.serial.max(client.connection.registration.serial);
            }
        }
        self.serial += 1;
        self.serial
    }

    pub(super) fn takes_part(&self, id: ClientId) -> bool {
        self.client(id).is_some_and(|client| client.taking_part)
    }

    fn public_key(&self, id: ClientId) -> Option<SignedKey> {
        Some(self.client(id)?.connection.registration.public_key)
    }

    /// Those of some connected clients, if the sums are secure.
    pub(super) fn public_keys(&self, ids: &[ClientId]) -> Vec<SignedKey> {
        let wanted = ids.iter().filter(|_| self.config.plan.secure);
        wanted.filter_map(|&id| self.public_key(id)).collect()
    }

    pub(super) fn cohort(&self, ids: Vec<ClientId>) -> Cohort {
        let public_keys = self.public_keys(&ids);
        Cohort { ids, public_keys }
    }

    /// What tells one process of a client from the next.
    pub(super) fn process_key(&self, id: ClientId) -> Option<Hex<32>> {
        self.public_key(id).map(|public_key| public_key.key)
    }

    pub(super) fn connection_id(&self, id: ClientId) -> Option<ConnectionId> {
        Some(self.client(id)?.connection.id)
    }

    /// Sends to a client, whether or not it takes part in the current sum.
    pub(super) fn send(&mut self, id: ClientId, message: Message) {
        if let Some(client) = &mut self.clients[id.index()] {
            client.connection.sender.send(message);
        }
    }

    /// Sends each of `ids` that still takes part its instruction, and waits for the answers: for
    /// `limit`, or as long as they are alive. One that gives none that `accept` takes is left out
    /// of the rest of the sum.
    pub(super) fn request<T>(
        &mut self,
        ids: &[ClientId],
        limit: Option<Duration>,
        instruction: impl Fn(ClientId) -> Message,
        accept: impl Fn(ClientId, Answer) -> Option<T>,
    ) -> Vec<(ClientId, T)> {
        for &id in ids {
            if let Some(client) = &mut self.clients[id.index()]
                && client.taking_part
            {
                client.answer = None;
                client.connection.sender.send(instruction(id));
            }
        }
        let (start, mut waiting, mut answers) = (Instant::now(), ids.to_vec(), Vec::new());
        loop {
            waiting.retain(|&id| {
                let Some(client) = self.clients[id.index()].as_mut() else {
                    return false;
                };
                let Some(answer) = client.answer.take().filter(|_| client.taking_part) else {
                    return client.taking_part;
                };
                let accepted = accept(id, answer);
                if accepted.is_none() {
                    tracing::warn!("{} gave a malformed answer", client.name());
                    client.taking_part = false;
                }
                answers.extend(accepted.map(|value| (id, value)));
                false
            });
            let left = limit.map(|limit| limit.saturating_sub(start.elapsed()));
            let left = left.unwrap_or(self.timeouts.timeout);
            if waiting.is_empty() || left.is_zero() {
                break;
            }
            self.handle_event(left);
        }
        for id in waiting {
            if let Some(client) = &mut self.clients[id.index()] {
                tracing::warn!("{} is late, and is left out of this sum", client.name());
                (client.taking_part, client.busy) = (false, true);
            }
        }
        answers.sort_by_key(|&(id, _)| id);
        answers
    }

    /// Leaves out a client whose vector did not reach the switch.
    pub(super) fn record_failure(&mut self, id: ClientId, cause: &wiresum_collective::Error) {
        let slot = &mut self.clients[id.index()];
        if let Some(client) = slot.as_mut().filter(|client| client.taking_part) {
            (client.taking_part, client.failures) = (false, client.failures + 1);
            tracing::debug!("{} is left out of this sum: {cause}", client.name());
        }
        if let Some(client) = slot.take_if(|client| client.failures >= MAX_FAILURES) {
            client.connection.refuse(&format!(
                "its packets did not reach the switch in {MAX_FAILURES} rounds; check its --switch and \
                 --key-file, and that UDP gets through. Last: {cause}"
            ));
        }
    }

    pub(super) fn reset_failures(&mut self, id: ClientId) {
        if let Some(client) = &mut self.clients[id.index()] {
            client.failures = 0;
        }
    }

    /// Sends all clients away with a reason.
    pub(super) fn disconnect(self, why: &str) {
        let clients = self.clients.into_iter().flatten().map(|it| it.connection);
        self.connections.disconnect(clients, why);
    }
}
