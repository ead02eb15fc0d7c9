//! Each peer posts what it has at every stage, and fetches the posts of others.
//!
//! A peer posts before it fetches, so the one that is furthest behind can always go on.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::identity::Party;
use crate::net::{Acceptor, Channel, ConnectionError, Message, Reader, Sender, Timeouts};
use crate::protocol::INSTRUCTION_LIMIT;
use crate::{Credentials, Error};

const RETRY: Duration = Duration::from_millis(50);
const REQUEST_LIMIT: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    Hello,
    Moments(u8),
    Smoothness,
    Round(u32),
    Final,
    Score,
    Gradient,
    /// It needs nothing more.
    Done,
}

#[derive(Default)]
struct Posts {
    held: BTreeMap<Stage, Message>,
    closed: bool,
}

enum PeerState {
    Unconnected,
    Open(Box<(Party, Reader, Sender)>),
    Gone,
}

pub(super) struct Mailbox<'a> {
    posts: Arc<(Mutex<Posts>, Condvar)>,
    addresses: &'a [String],
    peers: Vec<PeerState>,
    credentials: &'a Credentials,
    timeouts: Timeouts,
    _acceptor: Acceptor,
}

impl<'a> Mailbox<'a> {
    pub(super) fn open(
        listener: TcpListener,
        addresses: &'a [String],
        credentials: &'a Credentials,
        timeouts: Timeouts,
    ) -> Result<Self, Error> {
        let posts = Arc::<(Mutex<Posts>, Condvar)>::default();
        let served = Arc::clone(&posts);
        let serve = move |channel| drop(answer(channel, &served, timeouts));
        Ok(Mailbox {
            _acceptor: Acceptor::open(listener, credentials.clone(), timeouts.timeout, serve)?,
            peers: addresses.iter().map(|_| PeerState::Unconnected).collect(),
            posts,
            addresses,
            credentials,
            timeouts,
        })
    }

    pub(super) fn post(&self, stage: Stage, message: Message) {
        self.change(|posts| {
            posts.held.insert(stage, message);
            // A neighbour is never more than one round behind.
            if let Stage::Round(round @ 2..) = stage {
                posts.held.remove(&Stage::Round(round - 2));
            }
        });
    }

    fn change(&self, change: impl FnOnce(&mut Posts)) {
        change(&mut self.posts.0.lock().unwrap_or_else(PoisonError::into_inner));
        self.posts.1.notify_all();
    }

    /// Connects to a peer, which may not have started yet, and says who it is.
    pub(super) fn connect(&mut self, peer: usize) -> Result<Party, Error> {
        let (address, start) = (&self.addresses[peer], Instant::now());
        loop {
            let channel = Channel::connect(address, self.credentials, self.timeouts.timeout);
            let start_sender =
                |it: Channel| Ok((Sender::start(it.writer, self.timeouts)?, it.peer, it.reader));
            match channel.and_then(start_sender) {
                Ok((sender, party, reader)) => {
                    self.peers[peer] = PeerState::Open(Box::new((party.clone(), reader, sender)));
                    return Ok(party);
                }
                Err(ConnectionError::Lost(_)) if start.elapsed() < self.timeouts.wait => {
                    thread::sleep(RETRY)
                }
                Err(error) => {
                    return Err(Error::run(format!("no peer {peer} at {address}: {error}")));
                }
            }
        }
    }

    /// Waits for a peer's post, and has `read` check it. `None` if the peer has left.
    pub(super) fn fetch<M: DeserializeOwned, T>(
        &mut self,
        peer: usize,
        stage: Stage,
        read: impl FnOnce(M, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let PeerState::Open(open) = &mut self.peers[peer] else {
            return None;
        };
        let (party, reader, sender) = &mut **open;
        sender.send(Message::new(&stage));
        let post = (reader.receive(INSTRUCTION_LIMIT)).map_err(|error| error.to_string());
        let parse =
            |(message, numbers)| read(message, numbers).ok_or("its post is malformed".into());
        match post.and_then(parse) {
            Ok(value) => return Some(value),
            Err(_) if stage == Stage::Done => {}
            Err(why) => tracing::warn!("{} has left: {why}", party.name),
        }
        self.peers[peer] = PeerState::Gone;
        None
    }
}

impl Drop for Mailbox<'_> {
    fn drop(&mut self) {
        self.change(|posts| posts.closed = true);
    }
}

/// Serves one peer. For a round that is no longer held it gets the next that is.
///
/// Heartbeats go out only while it waits: a peer that is no neighbour reads nothing for a whole
/// run.
fn answer(
    mut channel: Channel,
    (posts, changed): &(Mutex<Posts>, Condvar),
    timeouts: Timeouts,
) -> Result<(), ConnectionError> {
    loop {
        let (stage, _): (Stage, _) = channel.reader.receive(REQUEST_LIMIT)?;
        let next = |posts: &Posts| posts.held.range(stage..).next().map(|it| it.1.clone());
        let is_early = |posts: &mut Posts| !posts.closed && next(posts).is_none();
        let message = loop {
            let held = posts.lock().unwrap_or_else(PoisonError::into_inner);
            let (held, _) = changed
                .wait_timeout_while(held, timeouts.heartbeat(), is_early)
                .unwrap_or_else(PoisonError::into_inner);
            match next(&held) {
                Some(message) => break message,
                None if held.closed => return Ok(()),
                None => drop(held),
            }
            channel.writer.heartbeat()?;
        };
        channel.writer.send(&message)?;
    }
}
